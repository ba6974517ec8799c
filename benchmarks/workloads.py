"""The data that the benchmarks run on, written once by the real libraries."""

from __future__ import annotations

import gzip
import json
import shutil
import struct
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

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


def _lists(rows: int) -> list[dict[str, list[int]]]:
    return [{name: part.tolist() for name, part in row.items()} for row in _rows(rows)]


def _lines(rows: int, path: Path) -> None:
    with gzip.open(path, "wt", 1) if path.suffix == ".gz" else path.open("w") as file:
        for row in _rows(rows):
            print(json.dumps({name: part.tolist() for name, part in row.items()}), file=file)


def _arrow(rows: int, path: Path) -> None:
    from pyarrow import feather

    feather.write_feather(_dataset(rows).data.table, path, "uncompressed", chunksize=1000)


def _safetensors(rows: int, path: Path) -> None:
    from safetensors.numpy import save_file

    save_file(text_columns(rows), path)


def _csv(rows: int, path: Path) -> None:
    import pandas as pd

    pd.DataFrame(_lists(rows)).to_csv(path, index=False)


def _megatron(rows: int, path: Path) -> None:
    text_columns(rows)["input_ids"].astype("<u2").tofile(path.parent.parent / f"{path.stem}.bin")
    numbers = np.arange(rows + 1, dtype="<i8")
    head = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, rows, rows + 1)
    parts = np.full(rows, WIDTH, "<i4"), numbers[:-1] * 2 * WIDTH, numbers
    path.write_bytes(head + b"".join(part.tobytes() for part in parts))


def _webdataset(rows: int, path: Path) -> None:
    import webdataset

    with path.open("wb") as stream, webdataset.TarWriter(stream) as sink:
        for number, row in enumerate(_rows(rows)):
            sink.write({"__key__": f"{number:06}", **{f"{k}.npy": v for k, v in row.items()}})


def _event_batch(rows: int, length: int = 16_000) -> dict[str, Any]:
    """Each feature tensor is zero except at events of its kind."""
    random = np.random.default_rng(0)
    kinds = random.integers(1, 31, (rows, length))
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
    return batch


def _windows(rows: list[dict[str, Any]], count: int, path: Path) -> None:
    """Of each row, `count` views. torch stores a row once, so a small file keeps a scan busy."""
    import torch

    whole = [{name: torch.tensor(part) for name, part in row.items()} for row in rows]
    spans = (slice(start, start - count) for start in range(count))
    torch.save([{k: v[span] for k, v in row.items()} for span in spans for row in whole], path)


def _event_rows(length: int) -> list[dict[str, Any]]:
    batch = _event_batch(20, length)
    return [{name: column[row] for name, column in batch.items()} for row in range(20)]


class Format(NamedTuple):
    title: str
    rows: int
    write: Callable[[int, Path], object]


FORMATS = {
    "text": Format("`datasets` folder", 200_000, lambda n, p: _dataset(n).save_to_disk(p)),
    "text.arrow": Format("Arrow file", 100_000, _arrow),
    "text.parquet": Format("Parquet", 200_000, lambda n, p: _dataset(n).to_parquet(p)),
    "columns.pt": Format("`.pt` of columns", 100_000, lambda n, p: _save(text_columns(n), p)),
    "dicts.pt": Format("`.pt` list of dicts", 20_000, lambda n, p: _save(_rows(n), p)),
    "text.safetensors": Format("safetensors", 100_000, _safetensors),
    "text.npz": Format("`.npz`", 100_000, lambda n, p: np.savez(p, **text_columns(n))),
    "text.npy": Format("`.npy`", 100_000, lambda n, p: np.save(p, text_columns(n)["input_ids"])),
    "text.idx": Format("Megatron", 200_000, _megatron),
    "tokens.bin": Format(
        "token stream", 200_000, lambda n, p: text_columns(n)["input_ids"].astype("<u2").tofile(p)
    ),
    "text.jsonl": Format("JSON Lines", 20_000, _lines),
    "text.jsonl.gz": Format("JSON Lines, gzip", 20_000, _lines),
    "text.json": Format("JSON array", 20_000, lambda n, p: p.write_text(json.dumps(_lists(n)))),
    "text.csv": Format("CSV", 20_000, _csv),
    "text.tar": Format("WebDataset", 20_000, _webdataset),
}
_WRITERS: dict[str, Callable[[Path], object]] = {
    **{name: partial(each.write, each.rows) for name, each in FORMATS.items()},
    **{f"tenth-{name}": partial(each.write, each.rows // 10) for name, each in FORMATS.items()},
    "large.jsonl": partial(_lines, 100_000),
    "long-text.pt": lambda path: _windows(_rows(40, 131_072 + 250), 250, path),
    "long-events.pt": lambda path: _windows(_event_rows(16_000 + 40), 40, path),
    "events.pt": lambda path: _save(_event_batch(2), path),
}


def workload(folder: Path, name: str, write: Callable[[Path], object] | None = None) -> Path:
    path = folder / name
    if not path.exists():
        draft = folder / "draft" / name
        shutil.rmtree(draft.parent, ignore_errors=True)
        draft.parent.mkdir(parents=True)
        (write or _WRITERS[name])(draft)
        draft.rename(path)
    return path
