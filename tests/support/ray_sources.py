"""The same faulty splits in several formats, and the option that scans them on Ray."""

from pathlib import Path

import datasets
import torch

from tests.support.data import save_dataset, save_lines
from tests.support.scans import CHANGES, faulty

ON_RAY = {"engine": "ray", "block_rows": 3}


def splits():
    rows = faulty(list(CHANGES) * 8)
    return {
        "train": [*rows, *rows[60:20:-3]],
        "validation": rows[90:110],
        "test": [*rows[::-9], *rows[100:104] * 2],
    }


def shards(folder="data"):
    """JSON Lines, with an empty shard and a broken line."""
    for name, rows in splits().items():
        for first in range(0, len(rows), 15):
            save_lines(f"{folder}/{name}-{first}.jsonl", rows[first : first + 15])
    Path(folder, "train-31.jsonl").touch()
    with Path(folder, "train-45.jsonl").open("a") as file:
        file.write("{broken\n")
    return folder


def saved():
    return save_dataset("data", splits(), num_shards={"train": 5, "validation": 1, "test": 2})


def parquet():
    for name, rows in splits().items():
        datasets.Dataset.from_list(rows).to_parquet(f"data/{name}.parquet", batch_size=7)
    return "data"


def tensors():
    torch.save(splits(), "data.pt")
    return "data.pt"
