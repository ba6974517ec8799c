"""The scan: the same result however it is cut, from any format, and from the cache."""

import os
import pickle
import subprocess
import sys
from functools import cache
from pathlib import Path

import datasets
import numpy as np
import psutil
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import batchlens
from batchlens.core.values import leaves
from batchlens.files.cache import cache_folder
from batchlens.loaders.opening import open_with_tokenizer
from batchlens.loaders.request import Request
from batchlens.scan.block_scan import BlockScanner
from batchlens.scan.options import Options
from batchlens.scan.source_scan import new_scan
from tests.support.data import GPT2, hf, ours, save_dataset, save_lines
from tests.support.events import batch, samples
from tests.support.rules import EOS, causal, documents, faults, padded, report_on
from tests.support.scans import CHANGES, faulty, result, scan
from tests.support.trainers import HEALTHY
from tests.support.writers import indexed


@settings(max_examples=25)
@given(
    changes=st.lists(st.sampled_from(list(CHANGES)), min_size=10, max_size=40),
    block_rows=st.integers(1, 9),
    workers=st.integers(1, 3),
    record_rows=st.integers(1, 20),
)
def test_findings_depend_on_neither_blocks_nor_workers(changes, block_rows, workers, record_rows):
    rows = faulty(changes)
    table = pa.Table.from_pylist(rows)
    with pa.ipc.new_stream("a.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=record_rows)
    assert result("a.arrow", block_rows=block_rows, workers=workers) == result(rows)


@pytest.mark.parametrize("workers", [1, 2])
def test_every_format_gives_the_same_result(workers):
    rows = faulty(list(CHANGES) * 4)
    save_dataset("shards", rows, num_shards=2)
    datasets.Dataset.from_list(rows).to_parquet("a.parquet", batch_size=7)
    torch.save(rows, "a.pt")
    live = datasets.Dataset.from_list(rows)
    expected = result(rows)
    assert len(expected[0]["findings"]) > 10
    for source in ("shards", "a.parquet", "a.pt", save_lines("a.jsonl", rows), live):
        assert result(source, workers=workers, block_rows=3) == expected, source


def test_stacked_tensors_give_the_same_result_as_their_rows():
    rows = faulty(["untrained", "eos", "id", "bos", "none"] * 60)
    rows = [padded({k: row[k] for k in causal([])}, 48, EOS) for row in rows]
    torch.save({k: torch.tensor([row[k] for row in rows]) for k in rows[0]}, "a.pt")
    assert result("a.pt", block_rows=70) == result(rows)


@pytest.mark.parametrize("block_rows", [1, 9])
def test_a_float_range_includes_the_rows_that_hold_whole_numbers(block_rows):
    rows = [{**causal([5, 6]), "id": n, "score": score} for n, score in enumerate([5, 0.25, -1])]
    _, (stats,) = result(save_lines("a.jsonl", rows), block_rows=block_rows)
    assert stats["floats"] == {"score": {"min": -1, "max": 5, "non_finite": 0}}


def test_counts_are_exact_past_the_listed_thousand():
    ids = np.arange(2500 * 4).reshape(-1, 4)
    (found,) = report_on({"input_ids": ids, "labels": ids * 0 - 100}).findings
    assert (found.count, [place.index for place in found.where]) == (2500, list(range(1000)))


@pytest.fixture
def scanned_starts(monkeypatch):
    """The first index of each range that the rules were given."""
    starts, real = [], BlockScanner.__call__

    def scan_range(scanner, block_range):
        starts.append(block_range.start)
        return real(scanner, block_range)

    monkeypatch.setattr(BlockScanner, "__call__", scan_range)
    return starts


def test_a_second_scan_comes_from_the_cache(scanned_starts):
    save_dataset("data", faulty(list(CHANGES)))
    first = result("data", cache=True)
    scanned_starts.clear()
    assert result("data", cache=True) == first
    assert report_on("data", GPT2).as_json()["findings"] == first[0]["findings"]
    assert not scanned_starts
    for other in ({"cache": False}, {"ignore_index": -1}, {"limit": 9}, {"model": GPT2}):
        report_on("data", GPT2, **other)
        assert scanned_starts.pop() >= 0
        scanned_starts.clear()


def test_changed_data_is_scanned_again():
    path = save_lines("a.jsonl", [causal([5, 6, 7])])
    assert faults(path) == {}
    before = path.stat()
    save_lines(path, [{**causal([5, 6, 7]), "attention_mask": [1, 0, 1]}])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert faults(path)["attention-hole"] == [0]


@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_a_changed_half_of_a_pair_is_scanned_again(case):
    rows, index = documents(), Path(case("a.idx"))
    indexed(index, rows)
    assert faults(index, GPT2) == {}
    with Path(case("a.bin")).open("r+b") as tokens:
        tokens.write(np.uint16(60_000).tobytes())
    assert faults(index, GPT2) == {"id-out-of-range": [0]}


def test_an_interrupted_scan_goes_on_where_it_stopped(scanned_starts):
    save_dataset("data", faulty(list(CHANGES) * 2))
    steps = scan("data", cache=True, block_rows=5).steps()
    for _ in range(3):
        next(steps)
    steps.close()
    scanned_starts.clear()
    resumed = result("data", cache=True, block_rows=5)
    assert scanned_starts[0] == 15
    assert resumed == result("data")


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


@pytest.mark.parametrize(
    "content", [b"", b"\x80\x04junk", pickle.dumps(Touches()), pickle.dumps([1])]
)
def test_a_damaged_cache_costs_only_time(content):
    save_dataset("data", faulty(["eos"]))
    faults("data", GPT2)
    (entry,) = (cache_folder() / "scans").iterdir()
    entry.write_bytes(content)
    assert faults("data", GPT2) == {"eos-masked": [8]}
    assert not Path("touched").exists()


def big(path, rows):
    ids = np.random.default_rng(0).integers(0, 50000, rows * 512, dtype=np.int32)
    column = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * 512, ids)
    table = pa.table({"input_ids": column, "labels": column})
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=1000)
    return path


def test_memory_stays_flat():
    script = (
        "import batchlens, sys; batchlens.check(sys.argv[1]);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    small, large = (
        int(subprocess.check_output([sys.executable, "-c", script, big(f"{rows}.arrow", rows)]))
        for rows in (6000, 60_000)
    )
    assert large - small < 20_000  # Kilobytes. The file is 220 MB larger.


def test_workers_end_with_a_scan_that_is_killed():
    script = (
        "import time\nfrom batchlens.scan.source_scan import Options, new_scan\n"
        "from batchlens.loaders.opening import Request, open_with_tokenizer\n"
        "dataset = open_with_tokenizer(Request('a.arrow'))\n"
        "for n, _ in enumerate(new_scan(dataset, Options(workers=2, block_rows=10)).steps()):\n"
        "    if n == 20: print(flush=True); time.sleep(100)"
    )
    big("a.arrow", 2000)
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        workers = psutil.Process(process.pid).children()
        process.kill()
    assert len(workers) == 2
    alive = psutil.wait_procs(workers, timeout=10)[1]
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)


def test_a_report_prints_as_the_command_does():
    report = batchlens.check(batchlens.open(faulty(["eos"]), tokenizer=hf(GPT2)))
    assert not report.ok
    assert "✖ eos-masked · train · 1 sample" in str(report)
    assert "«<|endoftext|>»" in str(report)


def test_another_package_adds_a_rule():
    Path("mine-1.dist-info").mkdir()
    Path("mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    Path("mine-1.dist-info/entry_points.txt").write_text("[batchlens.rules]\nmine = mine\n")
    Path("mine.py").write_text(
        '"""Mine."""\n'
        "from batchlens.checks.rule import Rule\n"
        "class Odd(Rule):\n"
        '    """A row of odd length.\n\n    Fix: Pad it."""\n'
        '    name, severity, message = "odd", "error", "It is odd."\n'
        "    def look(self, block):\n"
        "        block.flag_rows(self.name, (block.reading.lengths % 2).nonzero()[0])\n"
    )
    save_lines("a.jsonl", [causal([5, 6]), causal([5, 6, 7])])
    done = subprocess.run(
        [sys.executable, "-m", "batchlens", "check", "a.jsonl"], capture_output=True
    )
    assert done.returncode == 1
    assert all(words in done.stdout.decode() for words in ("✖ odd", "where #1", "Pad it."))


CORRUPTIONS = {
    "gone": lambda value: None,
    "empty": lambda value: value[:0],
    "one": lambda value: value[:1],
    "shorter": lambda value: value[:-1],
    "longer": lambda value: np.concatenate([value, value]),
    "reversed": lambda value: value[::-1],
    "zeros": np.zeros_like,
    "ones": np.ones_like,
    "negative": lambda value: value * 0.0 - 100,
    "ignored": lambda value: np.full(value.shape, -100),
    "huge": lambda value: np.full(value.shape, 2**63 + 5, np.uint64),
    "narrow": lambda value: value.astype(np.uint8),
    "flags": lambda value: value != 0,
    "floats": lambda value: value.astype(np.float16),
    "matrix": lambda value: np.stack([value, value]),
    "nested": lambda value: value[None],
    "scalar": lambda value: 3,
    "text": lambda value: "text",
}


@cache
def healthy_rows(name):
    make, tokenizer = {**HEALTHY, **EVENTS}[name]
    data = batchlens.open(make())
    rows = [dict(leaves(s) if data.convention.of_rows else s) for s in data]
    return (rows * 12)[:12], tokenizer and ours(tokenizer)


EVENTS = {"raw events": (samples, None), "collated events": (batch, None)}


@settings(max_examples=150)
@given(name=st.sampled_from([*sorted(set(HEALTHY) - {"Whisper"}), *EVENTS]), data=st.data())
def test_no_corrupt_field_in_any_convention_breaks_a_rule(name, data):
    rows, tokenizer = healthy_rows(name)
    rows = [dict(row) for row in rows]
    arrays = [key for key, value in rows[0].items() if np.ndim(value) and np.size(value)]
    arrays = [key for key in arrays if isinstance(rows[0][key], np.ndarray)] or ["t_cutoff"]
    for _ in range(data.draw(st.integers(1, 4))):
        keys = data.draw(st.sampled_from([arrays, *([key] for key in arrays)]))
        corrupt = CORRUPTIONS[data.draw(st.sampled_from(list(CORRUPTIONS)))]
        for row in data.draw(st.sampled_from([rows, rows[:1], rows[9:10], rows[-1:]])):
            for key in keys:
                is_array = isinstance(row[key], np.ndarray) and row[key].ndim
                with np.errstate(all="ignore"):
                    row[key] = corrupt(np.asarray(row[key])) if is_array else None
    dataset = open_with_tokenizer(Request(rows, tokenizer=tokenizer))
    whole, single = (
        new_scan(dataset, Options(with_stats=True, block_rows=size)).finish() for size in (99, 1)
    )
    assert whole.report().as_json() == single.report().as_json()
    assert [o.as_json() for o in whole.overviews()] == [o.as_json() for o in single.overviews()]


def test_a_named_field_may_be_missing_from_another_split():
    splits = {
        "train": [{"input_ids": [5, 6], "gold": [-100, -100]}],
        "test": [{"input_ids": [7, 8]}],
    }
    assert faults(splits, fields={"labels": "gold"}) == {"no-targets": [0]}
