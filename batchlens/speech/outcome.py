"""What became of one language, as JSON and as the report that stays beside its model."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batchlens.core.errors import BatchlensError
from batchlens.files.atomic import replacing
from batchlens.speech.adapters import MissingAdapterError
from batchlens.speech.layout import REPORT, RESULTS
from batchlens.speech.parity import results_file
from batchlens.speech.parity.results import Parity

REPORT_VERSION = 1
_EXIT = {"failed": 1, "incomplete": 2, "error": 2}


@dataclass(frozen=True)
class Outcome:
    language: str
    folder: Path | None = None
    export: Mapping[str, Any] | None = None
    """What the model was made from, and how it came out."""
    parity: Parity | None = None
    notes: tuple[str, ...] = ()
    error: BatchlensError | None = None
    foreign: bool = False
    """Only a default brought the language in, and the project has no sign of it."""

    @property
    def status(self) -> str:
        if self.error is not None:
            return "skipped" if isinstance(self.error, MissingAdapterError) else "error"
        return self.parity.verdict if self.parity else "not validated"

    @property
    def exit_status(self) -> int:
        return _EXIT.get(self.status, 0)

    def as_json(self) -> dict[str, Any]:
        return {
            "language": self.language,
            "status": self.status,
            "validated": self.status == "passed",
            "folder": self.folder and str(self.folder),
            "export": self.export,
            "parity": self.parity and results_file.summary(self.parity),
            "notes": list(self.notes),
            "error": self.error and str(self.error),
        }

    def save(self, folder: Path) -> None:
        if self.parity is not None:
            with replacing(folder / RESULTS) as stream:
                stream.write(results_file.write_parity(self.parity))
        with replacing(folder / REPORT) as stream:
            report = {"version": REPORT_VERSION, **self.as_json()}
            stream.write(json.dumps(report, indent=2).encode() + b"\n")
