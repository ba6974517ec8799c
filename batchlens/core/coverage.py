"""What a result does not cover. One record goes to the report, the JSON, the app and the status."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from batchlens.core.printable import counted


@dataclass(frozen=True)
class LeftOut:
    kind: Literal["file", "folder", "key", "sample", "field"]
    what: str
    """The names of the files, folders or keys; `samples of train`; or the field's name."""
    why: str
    """A clause that follows a colon."""
    count: int
    """How many were left out. For a field, how many samples have it."""
    split: str = ""
    hint: str = ""
    was_scanned: bool = False
    """These samples are included in the scan's count of samples."""

    @property
    def brief(self) -> str:
        return f"the field {self.what}" if self.kind == "field" else counted(self.count, self.kind)

    def __str__(self) -> str:
        if self.kind == "field":
            subject = f"{self.brief}, in {counted(self.count, 'sample')} of {self.split}"
        elif self.kind == "sample":
            subject = f"{self.brief} of {self.split}"
        else:
            subject = f"{self.brief} ({self.what})"
        return f"Left out {subject}: {self.why}. {self.hint}".rstrip()

    def as_json(self) -> dict[str, Any]:
        return {"what": self.what, "why": self.why, "count": self.count}


def samples_left_out(
    split: str, count: int, why: str, hint: str = "", was_scanned: bool = False
) -> LeftOut:
    return LeftOut("sample", f"samples of {split}", why, count, split, hint, was_scanned)


def first_names(names: Sequence[str], count: int | None = None, most: int = 3) -> str:
    """`a, b, c and 12 more`. `count` is the total, if `names` holds only the first ones."""
    more = (count or len(names)) - most
    listed = ", ".join(names[:most])
    return f"{listed} and {more:,} more" if more > 0 else listed
