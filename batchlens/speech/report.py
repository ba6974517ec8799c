"""An outcome as lines of text and colour roles."""

from __future__ import annotations

import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from batchlens.core.printable import counted, visible
from batchlens.speech.layout import RESULTS
from batchlens.speech.outcome import Outcome
from batchlens.speech.parity.results import SIDES, Parity
from batchlens.speech.project import Project

_Spans = list[tuple[str, str]]
_SIGNS = {
    "passed": ("✓", "share"),
    "skipped": ("-", "muted"),
    "not validated": ("!", "warning"),
}
_LISTED = 20


def _line(text: str, role: str = "text") -> _Spans:
    return [(f"  {visible(text)}", role)]


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"


def outcome_lines(
    outcome: Outcome, project: Project, exported: bool, width: int | None
) -> Iterator[_Spans]:
    """Prose is broken between words at `width`. A command stays whole, so that it can be copied."""
    if outcome.foreign:
        return
    for line in _report(outcome, project, exported):
        text, role = line[0]
        if width is None or len(line) > 1 or len(text) <= width or "batchlens onnx " in text:
            yield line
        else:
            parts = textwrap.wrap(
                text, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
            )
            yield from ([(part, role)] for part in parts)


def _report(outcome: Outcome, project: Project, exported: bool) -> Iterator[_Spans]:
    sign, role = _SIGNS.get(outcome.status, ("✖", "error"))
    place = f" · {'wrote ' * exported}{outcome.folder}" if outcome.folder else ""
    yield [
        (visible(f"{sign} {outcome.language}: {outcome.status}"), role),
        (visible(place), "muted"),
    ]
    if (error := outcome.error) is not None:
        yield from map(_line, [error.cause, *error.detail.splitlines(), *error.hint.splitlines()])
    if exported and outcome.export:
        yield from _export_lines(outcome.export)
    if outcome.parity is not None:
        yield from _parity_lines(outcome.parity)
        if outcome.parity.mismatches:
            yield from (_line(f"! {text}", "warning") for text in outcome.parity.mismatches)
            yield _line("So these figures do not measure the export. To export it again:")
            int8 = ["--int8"] * bool((outcome.export or {}).get("int8"))
            yield _line(f"  {project.command('export', outcome.language, *int8)}")
    yield from (_line(note, "muted") for note in outcome.notes)
    if outcome.parity is not None and outcome.folder is not None:
        results = shlex.quote(str(outcome.folder / RESULTS))
        yield [
            *_line("To see the clips, worst first: ", "muted"),
            (visible(f"batchlens {results}"), "text"),
        ]
    elif outcome.error is None:
        yield _line("Its WER was not measured. To measure it:")
        yield _line(f"  {project.command('parity', outcome.language, '--data', 'MANIFEST')}")


def _export_lines(export: Mapping[str, Any]) -> Iterator[_Spans]:
    encoder, decoder = _megabytes(export["encoder_bytes"]), _megabytes(export["decoder_bytes"])
    yield _line(f"Encoder {encoder}, {'int8 ' * export['int8']}decoder {decoder}.")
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
        yield _line(f"{first}{f' and {count - 1:,} more' * (count > 1)}: {note}.", "muted")
    if parity.left_out:
        yield _line(f"The WER lacks {counted(len(parity.left_out), 'clip')}:", "error")
        yield from (_line(f"  {why}") for why in parity.left_out[:_LISTED])
        if len(parity.left_out) > _LISTED:
            yield _line(f"  {RESULTS} lists the rest.")
