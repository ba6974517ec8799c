"""The results of `batchlens onnx parity` as a source: a clip is a sample, the worst one first."""

from __future__ import annotations

from dataclasses import asdict

from batchlens.core.conventions.convention import Convention, Task
from batchlens.core.printable import counted
from batchlens.loaders.source import Source
from batchlens.loaders.splits import RecordSplit
from batchlens.speech.parity.results import Parity

_NAMED = 3


def parity_source(parity: Parity) -> Source:
    # The file has them in order, so that an index means the same there and here.
    records = [{"extra_errors": clip.extra_errors, **asdict(clip)} for clip in parity.clips]
    lacking = f"The WER lacks {counted(len(parity.left_out), 'clip')}"
    named = " ".join(parity.left_out[:_NAMED]) + " …" * (len(parity.left_out) > _NAMED)
    rates = f"WER {parity.wer('pytorch'):.1f}% in PyTorch, {parity.wer('onnx'):.1f}% in ONNX"
    return Source(
        "parity",
        {parity.language: RecordSplit(records)},
        notes=(*parity.mismatches, *[f"{lacking}: {named}"] * bool(parity.left_out)),
        convention=Convention(Task.PARITY),
        origin=f"{parity.language}, {parity.verdict}: {rates}"
        + f". {lacking}." * bool(parity.left_out),
    )
