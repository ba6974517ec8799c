"""The same ids in each format that is read by ranges in its own way."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from batchlens.files.remote.url import Url
from batchlens.loaders.discovery.remote import open_url
from tests.support.data import save_lines

FOREVER = 10**6
IDS = np.random.default_rng(0).integers(5, 50_000, (4000, 256))
NAMES = ["a.arrow", "a.feather", "a.parquet", "a.pt", "a.jsonl"]


def write(name, ids=IDS):
    table = pa.table({"input_ids": list(ids)})
    if name.endswith(".parquet"):
        pq.write_table(table, name, row_group_size=200, use_dictionary=False, compression="none")
    elif name.endswith(".jsonl"):
        save_lines(name, table.to_pylist())
    elif name.endswith(".pt"):
        import torch

        torch.save({"input_ids": torch.from_numpy(ids)}, name)
    else:
        with (pa.ipc.new_stream if name.endswith(".arrow") else pa.ipc.new_file)(
            name, table.schema
        ) as writer:
            writer.write_table(table, 200)
    return name


def train(url):
    return open_url(Url.parse(url)).splits["train"]
