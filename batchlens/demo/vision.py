"""The vision demo: chats about pictures, laid out as Qwen2-VL's are, with two faults planted."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from batchlens.core.values import Array
from batchlens.demo.scenes import Scene

TRUNCATED, CHANNELS_SWAPPED = 7, 12
"""The first has lost some placeholders. The second is BGR, which only looking at it shows."""

_COUNT = 24
_PATCH, _MERGE, _FRAMES = 14, 2, 2
_MEAN, _STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_SIZES = ((224, 196), (168, 224), (280, 168))
_PAD, _START, _END, _IMAGE = "<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|image_pad|>"
_SPECIAL = (_PAD, _START, _END, "<|vision_start|>", "<|vision_end|>", _IMAGE)
_PIECE = re.compile(r"<\|\w+\|>| ?\w+|\W")


def _scenes(index: int) -> list[Scene]:
    return [Scene.numbered(index), *([Scene.numbered(index + 25)] if index % 4 == 2 else [])]


def _exchanges(index: int) -> list[tuple[str, str]]:
    scene, *others = _scenes(index)
    if others:
        return [
            ("How do these two differ?", f"The first shows {scene}. The second shows {others[0]}.")
        ]
    return [
        ("What is in this picture?", f"It shows {scene}."),
        (f"What colour is the {scene.subject}?", f"The {scene.subject} is {scene.paint}."),
    ]


_TEXTS = ["user\nassistant", *(t for n in range(_COUNT) for pair in _exchanges(n) for t in pair)]
_WORDS = sorted({word for text in _TEXTS for word in _PIECE.findall(text)})
_IDS = {piece: number for number, piece in enumerate((*_WORDS, *_SPECIAL))}


def write_processor(folder: Path) -> None:
    from tokenizers import Tokenizer, decoders, models

    tokenizer = Tokenizer(models.WordLevel({word: _IDS[word] for word in _WORDS}))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens(list(_SPECIAL))
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"eos_token": _END, "pad_token": _PAD})
    )
    config = {"image_mean": _MEAN, "image_std": _STD, "merge_size": _MERGE}
    (folder / "preprocessor_config.json").write_text(json.dumps(config))


def _encode(text: str) -> list[int]:
    return [_IDS[piece] for piece in _PIECE.findall(text)]


def _patches(pixels: Array) -> Array:
    high, wide = (side // _PATCH // _MERGE for side in pixels.shape[:2])
    values = ((pixels / 255 - _MEAN) / _STD).astype(np.float32)
    frames = np.stack([values] * _FRAMES).reshape(
        _FRAMES, high, _MERGE, _PATCH, wide, _MERGE, _PATCH, 3
    )
    return frames.transpose(1, 4, 2, 5, 7, 0, 3, 6).reshape(-1, 3 * _FRAMES * _PATCH**2)


class Chats:
    """Every fourth has two pictures."""

    def __len__(self) -> int:
        return _COUNT

    def __getitem__(self, index: int) -> dict[str, Any]:
        if not 0 <= index < _COUNT:
            raise IndexError(index)
        images = [scene.draw(*_SIZES[scene.seed % 3]) for scene in _scenes(index)]
        if index == CHANNELS_SWAPPED:
            images = [pixels[..., ::-1] for pixels in images]
        patches = list(map(_patches, images))
        counts = [len(rows) // _MERGE**2 - 9 * (index == TRUNCATED) for rows in patches]
        shown = "".join(f"<|vision_start|>{_IMAGE * count}<|vision_end|>\n" for count in counts)
        ids: list[int] = []
        labels: list[int] = []
        for question, answer in _exchanges(index):
            prompt = _encode(
                f"{_START}user\n{'' if ids else shown}{question}{_END}\n{_START}assistant\n"
            )
            reply = _encode(answer + _END)
            ids += [*prompt, *reply, _IDS["\n"]]
            labels += [*[-100] * len(prompt), *reply, -100]
        grids = [(1, pixels.shape[0] // _PATCH, pixels.shape[1] // _PATCH) for pixels in images]
        return {
            "input_ids": ids,
            "labels": labels,
            "pixel_values": np.concatenate(patches),
            "image_grid_thw": np.array(grids),
        }


def collate(samples: Sequence[dict[str, Any]]) -> dict[str, Array]:
    """The patches of all rows go into one list, which has no axis for the batch."""
    lengths = np.array([len(sample["input_ids"]) for sample in samples])
    is_real = np.arange(lengths.max()) < lengths[:, None]
    batch = {"attention_mask": is_real.astype(np.int64)}
    for name, padding in (("input_ids", _IDS[_PAD]), ("labels", -100)):
        batch[name] = np.full(is_real.shape, padding)
        batch[name][is_real] = np.concatenate([sample[name] for sample in samples])
    for name in ("pixel_values", "image_grid_thw"):
        batch[name] = np.concatenate([sample[name] for sample in samples])
    return batch
