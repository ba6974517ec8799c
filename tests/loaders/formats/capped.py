"""Reads files for test_damage.py, with 400 MB of address space to spare. Prints JSON."""

import json
import os
import random
import resource
import sys
from pathlib import Path

os.environ |= {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}
SPARE_BYTES = 400 << 20


def first_error(name):
    """After reading all of it, by index and as a scan does. Others than ours are raised."""
    from batchlens.core.block import BlockSpec
    from batchlens.core.errors import BatchlensError
    from batchlens.loaders.opening import open_dataset
    from batchlens.loaders.request import Request

    errors = []
    try:
        dataset = open_dataset(Request(name), None)
        split, start = dataset.split, 0
        for index in filter(split.reaches, range(8)):
            try:
                dataset.reading(index)
            except BatchlensError as error:
                errors.append(error)
        while split.reaches(start):
            assert split.known < 1 << 20, "It believes a count that its bytes cannot hold."
            block_range = split.read_range(start, sys.maxsize, BlockSpec({"input_ids"}))
            for block in block_range.blocks:
                read_whole(block)
            start = block_range.stop
    except BatchlensError as error:
        errors.append(error)
    for error in errors:
        while error is not None:
            # pyarrow's subclass passes: it reserves what a page claims, and never touches it.
            assert type(error) is not MemoryError, "It tried to allocate past the cap."
            error = error.__cause__
    return str(errors[0]) if errors else ""


def read_whole(block):
    """A block leaves its values in the file until a rule asks for them."""
    for column in block.columns.values():
        assert len(column.values) == column.layout.offsets[-1]
    for name in block.sample(len(block) - 1):
        assert len(block.cells(name)) == len(block)


def mutated(content, rng):
    if rng.random() < 0.2:
        return content[: rng.randrange(len(content))]
    data = bytearray(content)
    for _ in range(rng.choice((1, 1, 2, 6))):
        at = rng.randrange(min(len(data), rng.choice((64, 256, len(data), len(data)))))
        new = rng.choice((rng.randbytes(1), rng.randbytes(1), b"\xff\xff\xff\x7f", b"\0", b"9"))
        data[at : at + len(new)] = new
    return bytes(data)


def mutate(name, rounds):
    content, refused, faults = Path(name).read_bytes(), [], []
    for seed in range(rounds):
        Path(name).write_bytes(mutated(content, random.Random(f"{name} {seed}")))
        try:
            refused += filter(None, [first_error(name)])
        except Exception as error:
            faults.append(f"seed {seed}: {error!r}")
    Path(name).write_bytes(content)
    return {"refused": refused, "faults": faults}


def main(mode, *words):
    import psutil
    import pyarrow  # noqa: F401 (Its libraries are mapped before the cap is worked out.)

    first_error("missing")
    cap = psutil.Process().memory_info().vms + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    if mode == "read":
        print(json.dumps({name: first_error(name) for name in words}))
    else:
        print(json.dumps({name: mutate(name, int(words[0])) for name in words[1:]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
