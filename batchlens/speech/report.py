"""The result for one language: as JSON, as the report beside its model, and as printed lines."""

from __future__ import annotations

import json
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batchlens.core.errors import BatchlensError
from batchlens.core.printable import counted, visible
from batchlens.files.atomic import write_bytes
from batchlens.speech.adapters import MissingAdapterError
from batchlens.speech.model_folder import REPORT, RESULTS
from batchlens.speech.parity import results_file
from batchlens.speech.parity.results import SIDES, Parity
from batchlens.speech.project import ExportProject

REPORT_VERSION = 1
_EXIT = {"failed": 1, "incomplete": 2, "error": 2}
_SIGNS = {"passed": ("✓", "share"), "skipped": ("-", "muted"), "not validated": ("!", "warning")}
_MAX_LISTED_CLIPS = 20
_Spans = list[tuple[str, str]]
"""One printed line: pieces of text, each with its colour role."""


@dataclass(frozen=True)
class LanguageResult:
    language: str
    folder: Path | None = None
    export: Mapping[str, Any] | None = None
    """The base, the adapter and the sizes, as the report stores them."""
    parity: Parity | None = None
    notes: tuple[str, ...] = ()
    error: BatchlensError | None = None
    unused_default: bool = False
    """A default language that the project does not mention. It is not printed."""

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
            write_bytes(folder / RESULTS, results_file.write_parity(self.parity))
        report = {"version": REPORT_VERSION, **self.as_json()}
        write_bytes(folder / REPORT, json.dumps(report, indent=2).encode() + b"\n")


def _line(text: str, role: str = "text") -> _Spans:
    return [(f"  {visible(text)}", role)]


def _command(text: str, lead: str = "  ") -> _Spans:
    """A line of two spans is never wrapped, so the command can be copied."""
    return [*_line(lead, "muted"), (visible(text), "text")]


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"


def result_lines(
    result: LanguageResult, project: ExportProject, exported: bool, width: int | None
) -> Iterator[_Spans]:
    """Prose is wrapped at `width`."""
    if result.unused_default:
        return
    for line in _report(result, project, exported):
        text, role = line[0]
        if width is None or len(line) > 1 or len(text) <= width:
            yield line
        else:
            parts = textwrap.wrap(
                text, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
            )
            yield from ([(part, role)] for part in parts)


def _report(result: LanguageResult, project: ExportProject, exported: bool) -> Iterator[_Spans]:
    sign, role = _SIGNS.get(result.status, ("✖", "error"))
    folder = f" · {'wrote ' if exported else ''}{result.folder}" if result.folder else ""
    title = f"{sign} {result.language}: {result.status}"
    yield [(visible(title), role), (visible(folder), "muted")]
    if (error := result.error) is not None:
        hint = error.hint.splitlines()  # Any lines after its first are commands.
        yield from map(_line, [error.cause, *error.detail.splitlines(), *hint[:1]])
        yield from (_command(line, "") for line in hint[1:])
    if exported and result.export:
        yield from _export_lines(result.export)
    if result.parity is not None:
        yield from _parity_lines(result.parity)
        if result.parity.mismatches:
            yield from (_line(f"! {text}", "warning") for text in result.parity.mismatches)
            yield _line("So these figures do not measure the export. To export it again:")
            int8 = ["--int8"] if result.export and result.export.get("int8") else []
            yield _command(project.command("export", result.language, *int8))
    yield from (_line(note, "muted") for note in result.notes)
    if result.parity is not None and result.folder is not None:
        results = shlex.quote(str(result.folder / RESULTS))
        yield _command(f"batchlens {results}", "To see the clips, worst first: ")
    elif result.error is None:
        yield _line("Its WER was not measured. To measure it:")
        yield _command(project.command("parity", result.language, "--data", "MANIFEST"))


def _export_lines(export: Mapping[str, Any]) -> Iterator[_Spans]:
    encoder, decoder = _megabytes(export["encoder_bytes"]), _megabytes(export["decoder_bytes"])
    yield _line(f"Encoder {encoder}, {'int8 ' if export['int8'] else ''}decoder {decoder}.")
    yield _line(
        f"On a test tone, logits are within {export['logit_difference']:.2g} of the adapter's."
    )


def _parity_lines(parity: Parity) -> Iterator[_Spans]:
    yield _line(f"{'':8}{'WER':>9}{'CER':>9}{'size':>10}{'time':>10}", "muted")
    for side, name in SIDES.items():
        rates = f"{parity.wer(side):8.2f}%{parity.cer(side):8.2f}%"
        yield _line(
            f"{name:8}{rates}{_megabytes(parity.sizes[side]):>10}{parity.seconds(side):8.1f} s"
        )
    relative = "" if parity.relative is None else f" ({parity.relative:+.1%} of PyTorch's)"
    characters = parity.cer("onnx") - parity.cer("pytorch")
    yield _line(
        f"WER {parity.points:+.2f} points{relative}, tolerance {parity.tolerance:g}. "
        f"CER {characters:+.2f} points.",
        "error" if parity.verdict == "failed" else "heading",
    )
    yield _line(
        f"{counted(parity.words, 'word')}. Identical tokens in {parity.identical:,} of "
        f"{counted(len(parity.clips), 'clip')}. Logits within {parity.logit_difference:.2g}."
    )
    if (worth := 100 / parity.words) > parity.tolerance > 0:
        yield _line(
            f"! One word is worth {worth:.2f} points, more than the tolerance. Use more clips.",
            "warning",
        )
    for note, count in Counter(note for clip in parity.clips for note in clip.notes).items():
        first = next(clip.name for clip in parity.clips if note in clip.notes)
        more = f" and {count - 1:,} more" if count > 1 else ""
        yield _line(f"{first}{more}: {note}.", "muted")
    if parity.left_out:
        yield _line(f"The WER excludes {counted(len(parity.left_out), 'clip')}:", "error")
        yield from (_line(f"  {why}") for why in parity.left_out[:_MAX_LISTED_CLIPS])
        if len(parity.left_out) > _MAX_LISTED_CLIPS:
            yield _line(f"  {RESULTS} lists the rest.")
