"""Small datasets as MosaicML's streaming, litdata and datatrove wrote them, and their rows.

Those libraries are heavy, and conflict with ours. So `shards.tar.xz` keeps what streaming 0.13,
litdata 0.2.78 and datatrove 0.10.1 wrote. Where they are installed, this module writes it.
"""

import shutil
import tarfile
import tempfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import torch

ARCHIVE = Path(__file__).with_name("shards.tar.xz")
IDS = [np.arange(300 + n, 303 + 2 * n, dtype="int32") for n in range(12)]
TEXTS = [f"Question {n}: the answer is {n * n}." for n in range(12)]
MDS_CODECS = ("zstd:7", "gz", "bz2", "br", "snappy")
MDS_COLUMNS = {
    "input_ids": "ndarray:int32",
    "any": "ndarray",
    "fixed": "ndarray:uint8:2,3",
    "text": "str",
    "count": "int",
    "score": "float32",
    "meta": "json",
    "pickled": "pkl",
    "blob": "bytes",
    "price": "str_decimal",
    "huge": "str_int",
}
MDS_ROWS = [
    {
        "input_ids": ids,
        "any": np.full((2, 300), n, "float16"),
        "fixed": np.arange(6, dtype="uint8").reshape(2, 3),
        "text": f"é{n}",
        "count": -n,
        "score": np.float32(n / 4),
        "meta": {"tags": ["a", None]},
        "pickled": {"x": np.arange(3)},
        "blob": b"\xff\0",
        "price": Decimal("1.10"),
        "huge": 10**30,
    }
    for n, ids in enumerate(IDS)
]
JSON_ROWS = [{"input_ids": ids.tolist(), "text": f"é{n}"} for n, ids in enumerate(IDS)]
TENSOR_ROWS = [
    {
        "input_ids": torch.tensor(ids).long(),
        "matrix": torch.full((2, 3), n / 2),
        "vector": ids,
        "grid": np.eye(2, dtype="uint8"),
        "text": f"é{n}",
        "count": n,
        "score": 0.5,
        "ok": n > 3,
        "messages": [{"role": "user", "name": None, "weight": 1.5, "seen": True, "turn": n}],
        "nested": {
            "words": ["a", "b"],
            "ids": [n],
            "p": [0.5],
            "on": [True],
            "deep": [[1], [2, 3]],
        },
        "price": Decimal("1.10"),
    }
    for n, ids in enumerate(IDS)
]
LITDATA_ITEMS = {
    "tensors": (TENSOR_ROWS, {}),
    "json": (JSON_ROWS, {}),
    "json-zstd": (JSON_ROWS, {"compression": "zstd"}),
    "batch": (TENSOR_ROWS, {"compression": "zstd", "compression_batch_size": 2}),
    "chunk": (TENSOR_ROWS, {"compression": "zstd", "compression_level": "chunk"}),
    "sample": (TENSOR_ROWS, {"compression": "zstd", "compression_level": "sample"}),
}


def unpack(*folders):
    """Into the working directory. Returns the first."""
    with tarfile.open(ARCHIVE) as archive:
        for member in archive:
            if member.isfile() and Path(member.name).parts[0] in folders:
                Path(member.name).parent.mkdir(parents=True, exist_ok=True)
                Path(member.name).write_bytes(archive.extractfile(member).read())
    return Path(folders[0])


def _write_mds(root):
    from streaming.base.format.mds.writer import MDSWriter
    from streaming.base.util import merge_index

    def write(name, rows, columns=MDS_COLUMNS, **options):
        with MDSWriter(out=f"{root}/{name}", columns=columns, size_limit=8000, **options) as writer:
            for row in rows:
                writer.write(row)

    write("mds", MDS_ROWS)
    for codec in MDS_CODECS:
        write(f"mds-{codec.partition(':')[0]}", MDS_ROWS, compression=codec)
    write("merged/web", MDS_ROWS[:5])
    write("merged/books", MDS_ROWS[5:])
    merge_index([f"{root}/merged/{n}/index.json" for n in ("web", "books")], f"{root}/merged")
    write(
        "foundry", [{"tokens": ids.astype("int64").tobytes()} for ids in IDS], {"tokens": "bytes"}
    )


def _write_litdata(root):
    from litdata.streaming import Cache, TokensLoader

    def write(name, items, chunk_size=5, **options):
        (folder := root / f"litdata-{name}").mkdir()
        cache = Cache(str(folder), chunk_size=chunk_size, **options)
        for index, item in enumerate(items):
            cache[index] = item
        cache.done()
        cache.merge()

    for name, (items, options) in LITDATA_ITEMS.items():
        write(name, items, **options)
    write("tuples", [(torch.tensor(ids), n) for n, ids in enumerate(IDS)])
    write("tokens", map(torch.tensor, IDS), 60, item_loader=TokensLoader())
    zstd = {"compression": "zstd", "compression_level": "chunk"}
    write("tokens-zstd", IDS, 60, item_loader=TokensLoader(), **zstd)


def _write_datatrove(root):
    from datatrove.data import Document
    from datatrove.pipeline.tokens import DocumentTokenizer

    masked = {"no_loss_ranges": [(0, len("Question "))]}
    DocumentTokenizer(
        str(root / "datatrove"),
        "openai-community/gpt2",
        eos_token="<|endoftext|>",
        save_loss_metadata=True,
        shuffle_documents=False,
    ).run(Document(text, text, metadata=masked) for text in TEXTS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for write in (_write_mds, _write_litdata, _write_datatrove):
            write(Path(scratch))
        shutil.make_archive(str(ARCHIVE).removesuffix(".tar.xz"), "xztar", scratch)
