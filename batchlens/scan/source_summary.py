"""What `attach --data` says: a row's samples in the source, and the command that drops some."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from batchlens.core.coverage import LeftOut
from batchlens.core.errors import BatchlensError
from batchlens.core.indices import format_indices
from batchlens.core.printable import counted, shortened, visible
from batchlens.export.copy.plan import suggested_path
from batchlens.loaders.dataset import Dataset
from batchlens.runs.format.folder import StepId
from batchlens.runs.matching.members import (
    Member,
    StepMembers,
    highest_loss,
    indices_to_drop,
    source_indices,
    suspects_in,
)

Span: TypeAlias = tuple[str, str]
_LISTED_CANDIDATES = 8
_LISTED_MEMBERS = 12


def name_of(member: Member, source: str) -> str:
    if not member.indices:
        return f"no sample of {source} matches"
    text = f"{source} #{format_indices(member.indices, _LISTED_CANDIDATES)}"
    if (count := len(member.indices)) == 1:
        return text
    return f"{text} ({count:,} {'copies' if member.are_copies else 'candidates'})"


def describe_member(member: Member, source: str) -> str:
    """For one of a pack."""
    loss = "" if member.loss is None else f", loss {member.loss:.3g}".replace("nan", "NaN")
    return f"{name_of(member, source)}: tokens {member.positions[0]}-{member.positions[-1]}{loss}"


def describe_row(members: Sequence[Member], source: str) -> Iterator[tuple[str, str]]:
    """Lines, each with an excerpt if it has one. Of a pack with suspects, only those."""
    if len(members) == 1:
        yield name_of(members[0], source), ""
    elif suspects := suspects_in(members):
        for member in suspects:
            yield f"{describe_member(member, source)}, in a pack of {len(members)}", member.excerpt
    elif members:
        names = [_brief(member) for member in members[:_LISTED_MEMBERS]]
        names += ["…"] if members[_LISTED_MEMBERS:] else []
        highest = highest_loss(members)
        note = f" (highest loss: {_brief(highest)})" if highest else ""
        yield f"a pack of {len(members)} from {source}{note}: {', '.join(names)}", ""


def _brief(member: Member) -> str:
    if len(member.indices) > 2:
        return f"{len(member.indices):,} matches"
    return " or ".join(f"#{index}" for index in member.indices) or "no match"


@dataclass(frozen=True, eq=False)
class SourceRows:
    source: Dataset
    steps: Mapping[StepId, StepMembers]
    left_out: Sequence[LeftOut]

    @property
    def name(self) -> str:
        return visible(self.source.request.name)

    @property
    def _members(self) -> list[Member]:
        return [member for rows in self.steps.values() for each in rows.values() for member in each]

    @property
    def to_drop(self) -> list[int]:
        return indices_to_drop(suspects_in(self._members))

    @property
    def drop_command(self) -> str | None:
        """None if there is nothing to drop, or `drop` cannot write this source."""
        if not (indices := self.to_drop):
            return None
        try:
            out = suggested_path(self.source, Path())
        except BatchlensError:
            return None
        split = ["--split", self.source.split_name] if len(self.source.source.splits) > 1 else []
        flags = [*split, "--idx", *map(str, indices), "--out", str(out)]
        return shlex.join(["batchlens", "drop", self.source.request.name, *flags])

    def as_json(self) -> dict[str, Any]:
        return {
            "source": self.source.request.name,
            "split": self.source.split_name,
            "suspects": self.to_drop,
            "drop_command": self.drop_command,
            "left_out": [each.as_json() for each in self.left_out],
        }

    def of_row(self, step_id: StepId, row: int) -> Sequence[Member]:
        return self.steps.get(step_id, {}).get(row, ())

    def has_suspect(self, step_id: StepId, row: int) -> bool:
        return any(member.is_suspect for member in self.of_row(step_id, row))

    def row_json(self, step_id: StepId, row: int) -> dict[str, Any]:
        members = self.of_row(step_id, row)
        return {
            "source_indices": source_indices(members),
            "members": [m.as_json() for m in members],
        }

    def row_lines(self, step_id: StepId, row: int, width: int) -> Iterator[Span]:
        members = self.of_row(step_id, row)
        for text, excerpt in describe_row(members, self.name):
            yield text, "error" if suspects_in(members) else "type"
            if excerpt:
                yield shortened(visible(f"…{excerpt}"), width), "text"

    def closing_lines(self) -> Iterator[list[Span]]:
        members, indices = self._members, self.to_drop
        if not any(member.indices for member in members):
            text = f"No row of a spike is in {self.name}. Is it the data that the job read?"
            yield from [[(text, "warning")]] if members else ()
            return
        if command := self.drop_command:
            text = f"To write {self.name} without {counted(len(indices), 'suspect')}:"
            yield from ([(text, "muted")], [(f"  {visible(command)}", "text")])
        elif indices:
            yield [(f"The suspects in {self.name}: {', '.join(map(str, indices))}.", "text")]
        suspects = suspects_in(members)
        if unclear := {member.indices for member in suspects if not member.are_copies}:
            text = f"Left out {counted(len(unclear), 'suspect')} with candidates that differ."
            yield [(f"{text} Look at those with `batchlens show`.", "warning")]
        if missing := sum(not member.indices for member in suspects):
            yield [(f"Found no match in {self.name} for {counted(missing, 'suspect')}.", "warning")]
        if not suspects:
            text = "No sample stands out from its step, so there is none to drop."
            if any(member.loss is None for member in members):
                text += " Logging token_loss would tell more."
            yield [(text, "muted")]
