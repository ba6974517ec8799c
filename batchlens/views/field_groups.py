"""Group many fields by their names, with the broken and the all-zero ones first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix

from batchlens.core.values import flattened
from batchlens.views.tensor_stats import FieldStats, Note

_MIN_FIELDS_TO_GROUP = 13
_MIN_GROUP_SIZE = 3


@dataclass(frozen=True, eq=False)
class FieldGroup:
    name: str
    """A pattern, such as `*_ids` or `meta.*`."""
    fields: Sequence[FieldStats]

    @property
    def notes(self) -> list[Note]:
        start, _, end = self.name.partition("*")

        def names(fields: Sequence[FieldStats]) -> str:
            return ", ".join(field.path.removeprefix(start).removesuffix(end) for field in fields)

        broken = [field for field in self.fields if _has_error(field)]
        zero, notes = [field for field in self.fields if field.all_zero], []
        if broken:
            notes.append(Note(f"{len(broken)} not finite: {names(broken)}", "error"))
        if zero:
            notes.append(Note(f"{len(zero)} all zero: {names(zero)}", "warning"))
        if all(flattened(field.value) is not None for field in self.fields):
            return notes or [Note("none is all zero", "muted")]
        return notes or [Note(names(self.fields), "muted")]


def _has_error(field: FieldStats) -> bool:
    return any(note.tone == "error" for note in field.notes)


def grouped(stats: Sequence[FieldStats]) -> list[FieldStats | FieldGroup]:
    """Nested fields group by their parent, others by their last word. Groups come first."""
    if len(stats) < _MIN_FIELDS_TO_GROUP:
        return list(stats)
    families: dict[str, list[FieldStats]] = {}
    for field in stats:
        parent, dot, _ = field.path.partition(".")
        family = f"{parent}.*" if dot else f"*_{field.path.rpartition('_')[2]}"
        families.setdefault("" if field.role else family, []).append(field)
    groups = []
    for name, fields in families.items():
        if name and len(fields) >= _MIN_GROUP_SIZE:
            ending = commonprefix([field.path[::-1] for field in fields])[::-1]  # noqa: RUF071
            name = f"*{ending[ending.index('_') :]}" if name[0] == "*" and "_" in ending else name
            order = sorted(fields, key=lambda field: (not _has_error(field), not field.all_zero))
            groups.append(FieldGroup(name, order))
    inside = {field.path for group in groups for field in group.fields}
    groups.sort(key=lambda group: -sum(field.all_zero for field in group.fields))
    return [*groups, *(field for field in stats if field.path not in inside)]
