"""Raw chats."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import Rule, SplitTallies, Violation
from batchlens.checks.setting import Setting
from batchlens.core.chats.encoder import TemplateRefusalError, TextEncoder
from batchlens.core.chats.faults import ChatFault, Kind, chat_fault, ends_in_answer, pair_fault
from batchlens.core.errors import reason
from batchlens.core.reading.raw_text import chat_of

MALFORMED = "malformed-chat"
"""The key of the rows that have a fault, whatever the other rows hold."""
MAYBE_MALFORMED = f"{MALFORMED}/maybe"
_ANSWERED, _LISTS, _REFUSED = "answered chats", "chats as lists", f"{MALFORMED}/refused"
_MESSAGES = {
    Kind.NO_TURN: "The chat or its prompt has no turn.",
    Kind.NOT_A_LIST: "The chat is not a list of turns, as the others are.",
    Kind.UNKNOWN_ROLE: "A turn's role is unknown.",
    Kind.NO_CONTENT: "A turn has no content.",
    Kind.EMPTY_ANSWER: "An answer is empty.",
    Kind.NO_ANSWER: "The row has no answer, although others do.",
}
_ONLY_AMONG = {Kind.NO_ANSWER: _ANSWERED, Kind.NOT_A_LIST: _LISTS}
_FIXES = {
    Kind.UNKNOWN_ROLE: "Rename it to `system`, `user`, `assistant` or `tool`. If your template "
    "knows the role, name its tokenizer with --tokenizer.",
    Kind.NOT_A_LIST: "If it is JSON text, parse it. Otherwise drop the row.",
}


class MalformedChat(Rule):
    """A raw chat with no turn, no answer, an empty or null answer, or an unknown role. It needs no
    tokenizer. With one, it also finds a chat that the template refuses.

    Why: Templates raise on some of these, leave a turn out, or write `None`. An empty answer
    teaches the model to say nothing, and a row without an answer teaches it nothing.

    Fix: Repair the rows where they were made, or drop them.

    Quiet: A null content beside tool calls; data that holds only prompts throughout; ShareGPT's
    `from` with `human` and `gpt`; a role that the template names; empty RL rollouts. An empty side
    of a pair is left to `pair-without-signal`.
    """

    name = MALFORMED
    severity = "error"
    after_collator = False

    def lacks(self, setting: Setting) -> str | None:
        return "needs raw chats" if setting.raw is None or setting.raw.is_document else None

    def look(self, block: Inspection) -> None:
        usual, knows_role = block.setting.raw, partial(_template_names, block.setting)
        assert usual is not None
        found: dict[tuple[Kind, str], dict[int, ChatFault]] = defaultdict(dict)
        answered = lists = 0
        for sample in block.reading.block.samples():
            row, form = sample.everything, usual.of_row(sample)
            if not form.answers:
                continue
            if fault := chat_fault(row, form.prompts, form.answers, knows_role):
                found[fault.kind, fault.path][sample.index] = fault
            else:
                answered += ends_in_answer(row[form.answers[0]])
            lists += isinstance(row.get(form.answers[0]), list)
        block.tally.add(_ANSWERED, answered)
        block.tally.add(_LISTS, lists)
        for (kind, path), faults in found.items():
            for key in (_key(kind), MAYBE_MALFORMED if kind in _ONLY_AMONG else MALFORMED):
                block.flag_samples(key, [*faults], path, note=faults[min(faults)].note)
        self._flag_refusals(block)

    def _flag_refusals(self, block: Inspection) -> None:
        failures = block.rendering.failures if block.rendering else {}
        refused = {n: e for n, e in failures.items() if isinstance(e, TemplateRefusalError)}
        block.skip_flagged(MALFORMED)
        block.skip_flagged(MAYBE_MALFORMED)
        notes = [reason(error).partition(": ")[2] for error in refused.values()]
        for key in (_REFUSED, MALFORMED):
            block.flag_samples(key, [*refused], note=notes.__getitem__)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        for kind, message in _MESSAGES.items():
            is_usual = kind in _ONLY_AMONG and not tallies.whole.number(_ONLY_AMONG[kind])
            if (hits := tallies.found.hits(_key(kind))) and not is_usual:
                yield Violation(message, hits, fix=_FIXES.get(kind))
        if hits := tallies.found.hits(_REFUSED):
            fix = "Change the chat as the template asks, or drop it."
            yield Violation("The chat template refuses the chat.", hits, fix=fix)


def _key(kind: Kind) -> str:
    return f"{MALFORMED}/{kind.value}"


def _template_names(setting: Setting, role: str) -> bool:
    tokenizer = setting.tokenizer
    templates = tokenizer.chat_templates if isinstance(tokenizer, TextEncoder) else None
    return templates is not None and templates.names_role(role)


def flag_raw_pairs(block: Inspection, key: str) -> None:
    """The stored pairs whose sides are equal, or of which one is empty."""
    usual = block.setting.raw
    assert usual is not None
    found: dict[str, dict[int, str]] = defaultdict(dict)
    for sample in block.reading.block.samples():
        paths = usual.of_row(sample).answers
        sides = [chat_of(value) or value for value in map(sample.get, paths)]
        is_readable = len(sides) == 2 and all(isinstance(s, str) or chat_of(s) for s in sides)
        if is_readable and (fault := pair_fault(*sides)):
            found[paths[0]][sample.index] = fault
    for path, faults in found.items():
        block.flag_samples(key, [*faults], path, note=[*faults.values()].__getitem__)
