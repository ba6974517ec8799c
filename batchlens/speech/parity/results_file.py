"""The results of a parity run: JSON, with the run under `_batchlens_parity` and a clip a line."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from batchlens.core.errors import BatchlensError, reason
from batchlens.files import strict_json
from batchlens.speech.parity.results import SIDES, ClipResult, Parity, word_diff

KEY = "_batchlens_parity"
VERSION = 1
_RUN_FIELDS = ("language", "model", "adapter", "data", "tolerance", "sizes", "left_out")


def summary(parity: Parity) -> dict[str, Any]:
    """The totals are for other readers of the JSON. batchlens recomputes them from the clips."""
    return {
        "verdict": parity.verdict,
        **{name: getattr(parity, name) for name in _RUN_FIELDS},
        "left_out": list(parity.left_out),
        **({"mismatches": list(parity.mismatches)} if parity.mismatches else {}),
        "clips": len(parity.clips),
        "words": parity.words,
        "wer": {side: parity.wer(side) for side in SIDES},
        "cer": {side: parity.cer(side) for side in SIDES},
        "wer_points": parity.points,
        "wer_relative": parity.relative,
        "identical_clips": parity.identical,
        "logit_difference": parity.logit_difference,
        "seconds": {side: parity.seconds(side) for side in SIDES},
    }


def write_parity(parity: Parity) -> bytes:
    """Worst clip first."""
    header = strict_json.dumps({"version": VERSION, **summary(parity)})
    clips = sorted(parity.clips, key=lambda clip: clip.sort_key, reverse=True)
    lines = (strict_json.dumps({**asdict(clip), "notes": list(clip.notes)}) for clip in clips)
    return b'{\n"%s":%s,\n"clips":[\n%s\n]\n}\n' % (KEY.encode(), header, b",\n".join(lines))


def read_parity(content: dict[str, Any], name: str) -> Parity:
    header = content[KEY]
    version = header.get("version") if isinstance(header, dict) else None
    if version != VERSION:
        raise BatchlensError(
            f"{name} holds parity results of version {version!r}, and this batchlens reads "
            f"{VERSION}.",
            "Upgrade batchlens.",
        )
    try:
        clips = [ClipResult.of(fields) for fields in content["clips"]]
        mismatches = tuple(map(str, header.get("mismatches", ())))
        run = {part: header[part] for part in _RUN_FIELDS}
        parity = Parity(**run, clips=clips, mismatches=mismatches)
        # Damage should show here, and not while a pane is drawn.
        summary(parity)
        for clip in clips:
            word_diff(clip)
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise BatchlensError(
            f"{name} holds damaged parity results ({reason(error)}).",
            "Run `batchlens onnx parity` again.",
        ) from error
    return parity
