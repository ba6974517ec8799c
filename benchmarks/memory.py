"""The peak memory of the work that is hardest on it, beside the usual way to do that work."""

from __future__ import annotations

import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from benchmarks.commands import BATCHLENS, Command
from benchmarks.peak import Cost, cost_of, in_turns, print_costs
from benchmarks.workloads import TOKENIZER, text_columns, workload

_LONG_ROWS, _LONG_WIDTH = 80, 1_000_000
_RECORD_BYTES = 60_000_000
_RECORD_TOKENS = 5_000_000  # With labels and a mask, they take about as many bytes.
_MAX_RUNS = 3
_FOUND_SOMETHING = (0, 1)


def _python(code: str, *arguments: str | Path) -> Command:
    return [sys.executable, "-c", code, *arguments]


def _write_long_rows(path: Path) -> None:
    """In one row group, as pyarrow writes them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    offsets = np.arange(_LONG_ROWS + 1, dtype=np.int32) * _LONG_WIDTH
    columns = text_columns(_LONG_ROWS, _LONG_WIDTH)
    lists = {name: pa.ListArray.from_arrays(offsets, v.ravel()) for name, v in columns.items()}
    pq.write_table(pa.table(lists), path)


def long_rows(folder: Path, runs: int) -> None:
    source = workload(folder, "long-rows.parquet", _write_long_rows)
    read = "import sys, pyarrow.parquet as pq; pq.read_table(sys.argv[1])"
    flags = [source, "--tokenizer", TOKENIZER]
    commands: dict[str, Command] = {
        "`pyarrow.parquet.read_table` (baseline)": _python(read, source),
        "`check`, one worker": [BATCHLENS, "check", *flags, "--workers", "1"],
        "`check`, two workers": [BATCHLENS, "check", *flags, "--workers", "2"],
        "`check`, four workers": [BATCHLENS, "check", *flags, "--workers", "4"],
        "`stats`, two workers": [BATCHLENS, "stats", *flags, "--workers", "2"],
    }
    measures = {t: partial(cost_of, command, _FOUND_SOMETHING) for t, command in commands.items()}
    print_costs("80 Parquet rows of a million tokens", in_turns(measures, min(runs, _MAX_RUNS)))


def find_out(folder: Path, runs: int) -> None:
    """Once each, and two at a time: a peak hardly varies, and writing takes one core."""
    source = workload(folder, "text")
    save = "import sys, datasets; datasets.load_from_disk(sys.argv[1]).to_parquet(sys.argv[2])"

    def written(command: Command, suffix: str) -> Cost:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            return cost_of([*command, Path(scratch, f"matches{suffix}")])

    find: Command = [BATCHLENS, "find", source, "--where", "length > 0", "--out"]
    jobs = {f"`find --out` {s}": (find, s) for s in (".json", ".pt", ".jsonl", ".parquet")}
    jobs = {"`datasets`' `to_parquet` (baseline)": (_python(save, source), ".parquet"), **jobs}
    with ThreadPoolExecutor(2) as pool:
        costs = dict(zip(jobs, pool.map(lambda job: written(*job), jobs.values()), strict=True))
    print_costs("All 200,000 rows of 1.3 GB", costs)


def _write_text_record(path: Path) -> None:
    prose = "\n".join(topics.values())
    text = (prose * (_RECORD_BYTES // len(prose) + 1))[:_RECORD_BYTES]
    path.write_text(json.dumps({"text": text}) + "\n")


def _write_token_record(path: Path) -> None:
    row = {name: column[0].tolist() for name, column in text_columns(1, _RECORD_TOKENS).items()}
    path.write_text(json.dumps(row, separators=(",", ":")) + "\n")


def long_record(folder: Path, runs: int) -> None:
    dump = "import sys, json; print(json.load(open(sys.argv[1])))"
    for kind, write in (("text", _write_text_record), ("tokens", _write_token_record)):
        source = workload(folder, f"long-record-{kind}.jsonl", write)
        commands: dict[str, Command] = {
            "`print(json.load(file))` (baseline)": _python(dump, source),
            "`show`": [BATCHLENS, "show", source, "--tokenizer", TOKENIZER],
        }
        measures = {title: partial(cost_of, command) for title, command in commands.items()}
        heading = f"One record of {kind}, {source.stat().st_size / 1e6:.0f} MB"
        print_costs(heading, in_turns(measures, min(runs, _MAX_RUNS)))
        print()
