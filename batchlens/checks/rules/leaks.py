"""Held-out data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from batchlens.checks.inspection import Inspection
from batchlens.checks.leaks.held_out import Candidate, HeldOut, SampleText
from batchlens.checks.leaks.passages import field_passages, media_of, spelled, token_passages
from batchlens.checks.rule import NeedsOption, Rule, SplitTallies, Violation
from batchlens.checks.setting import Setting
from batchlens.core.coverage import first_names
from batchlens.core.reading.sample import read

_SOURCES = "eval-leak/sources"


def _leaks(block: Inspection, held_out: HeldOut, row: int) -> list[Candidate]:
    """Stored ids are what is trained on, so they go before any text that was kept beside them."""
    reading, convention = block.reading, block.convention
    tokenizer = None if held_out.by_ids else block.setting.tokenizer
    reads_ids = bool(reading.tracks) and (tokenizer is not None or held_out.by_ids)
    media = media_of(reading.block.sample(row), convention) if held_out.by_media else frozenset()
    if reads_ids:
        passages = []
        texts = [spelled(track.unpadded_ids(row), tokenizer, False) for track in reading.tracks]
    else:
        passages = field_passages(reading.block.sample(row))
        texts = [passage.text for passage in passages]
    if not (candidates := held_out.candidates("\n".join(texts), media)):
        return []
    if reads_ids:
        packed = token_passages(read(reading.block.sample(row), convention, tokenizer), tokenizer)
        passages = [passage for sample in packed for passage in sample]
    text = SampleText(passages)
    return [candidate for candidate in candidates if text.has(candidate.prompt)]


class EvalLeak(Rule):
    """A sample that has a prompt of the `--against` data, whatever its answer, case, spacing,
    template or column names. Either side may be raw or tokenized.

    Why: The evaluation then measures memory, and looks better than the model is.

    Fix: `batchlens drop` with the same `--against` writes the data without them.

    Quiet: A shared system prompt, template or answer; the same instruction with another input,
    passage or picture; a short prompt inside a longer sentence; the source's own evaluation splits.
    A paraphrase is not found.
    """

    name = "eval-leak"
    severity = "error"
    after_collator = False

    def lacks(self, setting: Setting) -> str | None:
        if setting.held_out is None:
            return NeedsOption("needs --against")
        is_held_out = setting.split not in setting.held_out.splits
        return "skips the splits that are for evaluation" if is_held_out else None

    def look(self, block: Inspection) -> None:
        held_out = block.setting.held_out
        assert held_out is not None
        rows = range(len(block.reading.block))
        leaks = {row: found for row in rows if (found := _leaks(block, held_out, row))}
        firsts = [found[0] for found in leaks.values()]

        def note(number: int) -> str:
            source, prompt = firsts[number]
            quote = f', "{prompt.quote}"' if prompt.quote and not held_out.by_ids else ""
            return f"that of #{prompt.row} in {source}{quote}"

        block.flag_rows(self.name, list(leaks), note=note)
        sources = (name for found in leaks.values() for name in {each.source for each in found})
        block.tally.add(_SOURCES, Counter(sources))

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        if hits := tallies.found.hits(self.name):
            counts = sorted(tallies.whole.counter(_SOURCES).items(), key=lambda e: (-e[1], e[0]))
            names = [name if len(counts) == 1 else f"{name} ({n:,})" for name, n in counts]
            yield Violation(f"The sample has a prompt of {first_names(names, most=8)}.", hits)
