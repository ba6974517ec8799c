"""The results of `batchlens onnx parity` as a source: a clip is a sample, the worst one first."""

from __future__ import annotations

from dataclasses import asdict

from batchlens.core.conventions.convention import Convention, Task
from batchlens.core.printable import counted
from batchlens.loaders.source import Source
from batchlens.loaders.splits import RecordSplit
from batchlens.speech.parity.results import Parity

_MAX_NAMED = 3


def parity_source(parity: Parity) -> Source:
    # Keep the file's order, so that an index means the same in both.
    records = [{"extra_errors": clip.extra_errors, **asdict(clip)} for clip in parity.clips]
    rates = f"WER {parity.wer('pytorch'):.1f}% in PyTorch, {parity.wer('onnx'):.1f}% in ONNX"
    origin, notes = f"{parity.language}, {parity.verdict}: {rates}", tuple(parity.mismatches)
    if skipped := parity.left_out:
        warning = f"The WER excludes {counted(len(skipped), 'clip')}"
        names = " ".join(skipped[:_MAX_NAMED]) + (" …" if len(skipped) > _MAX_NAMED else "")
        origin, notes = f"{origin}. {warning}.", (*notes, f"{warning}: {names}")
    splits = {parity.language: RecordSplit(records)}
    return Source("parity", splits, notes=notes, convention=Convention(Task.PARITY), origin=origin)
