"""How a split is read, and why: for `explain` and for its screen in the app."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rich.cells import cell_len

from batchlens.core.conventions.convention import (
    LOSS_MASKS,
    PAIR_SIDES,
    Convention,
    MaskOn,
    Role,
    Task,
)
from batchlens.core.conventions.roles import (
    LABEL_SOURCE_MASKS,
    REWARD_PARTS,
    ROLLOUT_NAMES,
    is_named,
    other_purpose,
    usual_role,
)
from batchlens.core.printable import visible
from batchlens.core.reading.sample import read
from batchlens.core.sample import Sample
from batchlens.core.values import leaves, type_label

_Line = list[tuple[str, str]]  # Texts, each with its colour role.
_LABEL_CELLS, _MIN_TEXT_CELLS = 10, 20
_HEADINGS = ("Field", "Role", "Type")
_HINT = "If this is wrong, correct it with --field ROLE=NAME, --convention or --mask-on."
_STORED = "The source stored its convention"
_MASK_POSITIONS = {
    MaskOn.TOKEN: "Entry t of a mask is about token t.",
    MaskOn.PREDICTING: "Entry t of a mask is about token t+1.",
    MaskOn.RESPONSE: "A mask's last entry is about the row's last token.",
}
_SUBJECTS = {
    Task.SEQ2SEQ: "A token of the target",
    Task.PREFERENCE: "A token of either answer",
    Task.COMPLETION: "A token of the completion",
}


class FieldReading(NamedTuple):
    path: str
    type: str
    role: Role | None
    why: str


class Explanation(NamedTuple):
    convention: Convention
    fields: list[FieldReading]
    """Those with a role first."""
    rollout: Mapping[str, str] = {}
    """For RL rollouts: how each of their values is read."""

    @classmethod
    def of(cls, sample: Sample, convention: Convention) -> Explanation:
        types = {path: type_label(value) for path, value in leaves(sample.everything)}
        types |= {path: "missing" for path in convention.roles.values() if path not in types}
        fields = [
            FieldReading(path, kind, convention.role_of(path), _why(path, convention))
            for path, kind in types.items()
        ]
        fields.sort(key=lambda field: field.role is None)
        if not convention.rollouts:
            return cls(convention, fields)
        from batchlens.views.rollout_facts import rollout_sources

        return cls(convention, fields, dict(rollout_sources(read(sample, convention))))

    def facts(self) -> Iterator[tuple[str, str]]:
        """What stands above the fields, each under its label."""
        convention, rationale = self.convention, self.convention.rationale
        yield "reading", str(convention)
        layout = f"{rationale.layout}. {rationale.summary}" if rationale else _STORED
        yield "layout", f"{layout.replace('`', '')}."
        if rationale is not None and rationale.why:
            yield "evidence", f"{rationale.why[0].upper()}{rationale.why[1:]}."
        if loss := _loss(convention):
            yield "loss", loss
        yield from self.rollout.items()
        yield from (("unsure", doubt) for doubt in convention.doubts)

    def lines(self, width: int) -> list[_Line]:
        lines: list[_Line] = []
        for label, text in self.facts():
            role = {"reading": "heading", "unsure": "warning"}.get(label, "text")
            lines += _hanging([(label.ljust(_LABEL_CELLS), "muted")], text, role, width)
        rows = [(visible(f.path), f.role.value if f.role else "none", f.type) for f in self.fields]
        sizes = [max(map(cell_len, column)) + 2 for column in zip(_HEADINGS, *rows, strict=True)]

        def cells(texts: Sequence[str], *roles: str) -> _Line:
            padded = (
                text + " " * (n - cell_len(text)) for text, n in zip(texts, sizes, strict=True)
            )
            return list(zip(padded, roles, strict=True))

        lines += [[], [*cells(_HEADINGS, *["heading"] * 3), ("Why", "heading")]]
        for row, field in zip(rows, self.fields, strict=True):
            start = cells(row, "text", "share" if field.role else "muted", "type")
            lines += _hanging(start, field.why, "muted", width)
        return [*lines, [], *_hanging([], _HINT, "muted", width)]

    def as_json(self) -> dict[str, Any]:
        convention, rationale = self.convention, self.convention.rationale
        return {
            "convention": str(convention),
            "layout": rationale and rationale.layout,
            "evidence": (rationale and rationale.why) or None,
            "loss": _loss(convention),
            **({"rollout": dict(self.rollout)} if self.rollout else {}),
            "notes": list(convention.doubts),
            "fields": [
                {"name": path, "type": kind, "role": role and role.value, "why": why}
                for path, kind, role, why in self.fields
            ],
        }


def _hanging(start: _Line, text: str, role: str, width: int) -> list[_Line]:
    """The text wrapped beside `start`, or below it if there is little room."""
    used = sum(cell_len(part) for part, _ in start)
    indent = used if used + _MIN_TEXT_CELLS <= width else _LABEL_CELLS
    rows = textwrap.wrap(
        visible(text), max(width - indent, _MIN_TEXT_CELLS), break_on_hyphens=False
    )
    lines = [[(" " * indent, role), (row, role)] for row in rows]
    return [[*start, lines[0][1]], *lines[1:]] if rows and indent == used else [start, *lines]


def _why(path: str, convention: Convention) -> str:
    if (rows := convention.of_rows) is not None and (side := path.partition("."))[0] in PAIR_SIDES:
        half = "first" if side[0] == "chosen" else "second"
        return f"the {half} half of {side[2]}" if rows.role_of(side[2]) else _why(side[2], rows)
    rationale, role = convention.rationale, convention.role_of(path)
    if rationale is not None and path in rationale.fields:
        return rationale.fields[path]
    if role is not None and rationale is None:
        return _STORED.lower()
    if role in ROLLOUT_NAMES:
        return "its name in RL rollouts"
    if role is not None:
        return "its usual name" if usual_role(path) is role else "its name in this layout"
    if convention.rollouts and path.startswith(REWARD_PARTS):
        return "a part of the reward"
    if Role.LABELS in convention.roles and is_named(path, *LABEL_SOURCE_MASKS):
        return "the loss reads only the labels that were made from it"
    if purpose := other_purpose(path):
        return purpose
    if (usual := usual_role(path)) is None:
        return ""
    if usual in convention.roles:
        return f"{convention.roles[usual]} has the role {usual.value}"
    return f"named like {usual.value}, but of another type or turned off"


def _loss(convention: Convention) -> str | None:
    """The rule that says which tokens are trained, in the names of the fields."""
    roles, task = convention.roles, convention.task
    if task is Task.CLASSIFICATION:
        return "The loss is on the label of the whole sample."
    if not convention.has_tokens:
        return None
    if not convention.has_loss:
        return "The data does not say which tokens are trained."
    shifted = "the label before it" if convention.shifted else "its label"
    tests = {
        **dict.fromkeys((Role.LABELS, Role.CHOSEN_LABELS), f"{shifted} is not {convention.ignore}"),
        **dict.fromkeys((*LOSS_MASKS, Role.COMPLETION_MASK, Role.SAMPLE_MASK), "{} is not 0"),
        **dict.fromkeys((Role.IGNORE_MASK, Role.DROP_FLAG), "{} is 0"),
        Role.CHOSEN_LOSS_MASK: "its loss mask is not 0",
        Role.PROMPT_LENGTH: "it comes after the first {} tokens",
        Role.RESPONSE_LENGTH: "it is one of the last {} tokens",
    }
    if task is Task.COMPLETION:
        del tests[Role.LABELS]  # That is a label of the whole sample.
    conditions = [test.format(roles[role]) for role, test in tests.items() if role in roles]
    condition = " and ".join(conditions) or "it is not padding"
    sentences = [f"{_SUBJECTS.get(task, 'A token')} is trained if {condition}."]
    if convention.mask_on is not None and roles.keys() & LOSS_MASKS:
        sentences.append(_MASK_POSITIONS[convention.mask_on])
    if task is Task.CAUSAL:
        unit = "document" if convention.skips_document_starts else "row"
        sentences.append(f"A {unit}'s first token never is.")
    return " ".join(sentences)
