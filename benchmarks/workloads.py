"""The data that the benchmarks run on, written once by the real libraries."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
OPENING = "Lighthouses"
"""The first word of every text row: once it is on screen, a sample has been decoded."""
WIDTH = 512


@cache
def _corpus() -> tuple[Any, Any]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    prose = " ".join(" ".join(topics.values()).split())
    return np.array(tokenizer(prose, verbose=False)["input_ids"]), tokenizer(OPENING)["input_ids"]


def text_columns(rows: int, width: int = WIDTH) -> dict[str, Any]:
    corpus, opening = _corpus()
    corpus = np.resize(corpus, max(len(corpus), 2 * width)).astype(np.int32)
    starts = np.random.default_rng(0).integers(0, len(corpus) - width, rows)
    ids = np.lib.stride_tricks.sliding_window_view(corpus, width)[starts]
    ids[:, : len(opening)] = opening
    labels = ids.astype(np.int64)
    labels[:, : width // 4] = -100
    return {"input_ids": ids, "attention_mask": np.ones(ids.shape, np.int8), "labels": labels}


def _dataset(rows: int) -> Any:
    import datasets
    import pyarrow as pa

    datasets.disable_progress_bars()
    offsets = pa.array(np.arange(rows + 1, dtype=np.int32) * WIDTH)
    columns = text_columns(rows)
    table = pa.table({k: pa.ListArray.from_arrays(offsets, v.ravel()) for k, v in columns.items()})
    return datasets.Dataset(table, fingerprint=f"text-{rows}")


def _save(content: Any, path: Path) -> None:
    import torch

    def tensors(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(tensors, value))
        return {name: torch.tensor(array) for name, array in value.items()}

    torch.save(tensors(content), path)


def _rows(rows: int, width: int = WIDTH) -> list[dict[str, Any]]:
    columns = text_columns(rows, width)
    return [{name: column[row] for name, column in columns.items()} for row in range(rows)]


def _json_lines(path: Path) -> None:
    lines = (json.dumps({k: v.tolist() for k, v in row.items()}) + "\n" for row in _rows(20_000))
    path.write_text("".join(lines))


def _event_batch(path: Path, rows: int) -> None:
    """Rows of 16,000 events. Each feature tensor is zero except at events of its kind."""
    random = np.random.default_rng(0)
    kinds = random.integers(1, 31, (rows, 16_000))
    offsets = np.cumsum(random.exponential(2.0, kinds.shape), axis=1)
    batch = {
        "event_type_ids": kinds,
        "timestamps_float": 1.76e9 + offsets,
        "relative_ts": offsets[..., None].astype(np.float32),
        "attention_mask": np.ones_like(kinds),
    }
    for kind in range(1, 18):
        values = random.normal(size=(*kinds.shape, (4, 8, 12, 25)[kind % 4])).astype(np.float32)
        batch[f"kind{kind}_numerical_features"] = np.where((kinds == kind)[..., None], values, 0)
    for kind in range(1, 25):
        name = f"kind{kind}_{'indices' if kind <= 10 else 'ids'}"
        batch[name] = random.integers(1, 200, kinds.shape) * (kinds == kind)
    _save(batch, path)


_WRITERS: dict[str, Callable[[Path], None]] = {
    "text": lambda path: _dataset(200_000).save_to_disk(path),
    "text-tenth": lambda path: _dataset(20_000).save_to_disk(path),
    "text.parquet": lambda path: _dataset(200_000).to_parquet(path),
    "columns.pt": lambda path: _save(text_columns(100_000), path),
    "dicts.pt": lambda path: _save(_rows(20_000), path),
    "text.jsonl": _json_lines,
    "long.pt": lambda path: _save(_rows(40, 131_072), path),
    "events.pt": lambda path: _event_batch(path, 2),
    "long-events.pt": lambda path: _event_batch(path, 20),
}


def workload(folder: Path, name: str, write: Callable[[Path], None] | None = None) -> Path:
    path = folder / name
    if not path.exists():
        draft = folder / "draft" / name
        shutil.rmtree(draft.parent, ignore_errors=True)
        draft.parent.mkdir(parents=True)
        (write or _WRITERS[name])(draft)
        draft.rename(path)
    return path
