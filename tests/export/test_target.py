"""What `--out` may replace."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import batchlens
from batchlens import BatchlensError
from tests.support import writers
from tests.support.data import numbered_rows, save_dataset, save_lines, write_code

ROWS = numbered_rows(4)
COMMANDS = [["export"], ["find", "--where", "index < 2"]]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def hub_snapshot():
    """As the hub's cache lays a dataset out."""
    Path("snapshot").mkdir()
    for n in range(2):
        save_lines(f"blobs/{n}", ROWS)
        Path(f"snapshot/train-{n}.jsonl").symlink_to(f"../blobs/{n}")


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("name", ["optimizer.pt", "train-1.jsonl", "config.json", "a.parquet"])
def test_another_file_is_replaced_only_by_force(cli, command, name):
    save_lines("train-0.jsonl", ROWS)
    Path(name).write_text('{"mine": true}')
    result = cli(*command, "train-0.jsonl", "--out", name)
    assert (result.status, Path(name).read_text()) == (2, '{"mine": true}')
    assert "--force" in result.err
    assert cli(*command, "train-0.jsonl", "--out", name, "--force").status == 0
    assert batchlens.open(name)[0]["input_ids"].tolist() == ROWS[0]["input_ids"]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("name", ["lens.py", "new.bin", "dump", "a.json.gz"])
def test_an_unknown_suffix_is_refused_even_by_force(cli, command, name):
    save_lines("a.jsonl", ROWS)
    write_code("x = 1")
    before = contents()
    result = cli(*command, "a.jsonl", "--out", name, "--force")
    assert (result.status, contents()) == (2, before)
    assert "It writes .json, .jsonl, .parquet, .pt" in result.err


@pytest.mark.parametrize(
    ("source", "out"),
    [
        (["snapshot"], "snapshot/train-1.jsonl"),
        (["snapshot/*.jsonl"], "snapshot/train-1.jsonl"),
        (["snapshot/train-0.jsonl", "snapshot/train-1.jsonl"], "snapshot/train-1.jsonl"),
        (["snapshot"], "hard-link.jsonl"),
        (["snapshot/train-0.jsonl"], "link.json"),
        (["saved"], "saved/state.json"),
        (["dump.json"], "dump.json"),
        (["workers"], "workers/empty.jsonl"),
        (["lens.py:rows", "--cache-dir", "cache"], "cache/0.pt"),
    ],
)
def test_a_file_of_the_source_is_never_replaced(cli, source, out):
    hub_snapshot()
    os.link("blobs/1", "hard-link.jsonl")
    Path("link.json").symlink_to("blobs/0")
    save_dataset("saved", ROWS)
    batchlens.open(ROWS).export("dump.json")
    save_lines("workers/a.jsonl", ROWS), save_lines("workers/empty.jsonl", [])
    Path("cache").mkdir(), torch.save(ROWS[0], "cache/0.pt")
    write_code(f"def rows(cache_dir): return {ROWS}")
    before = contents()
    result = cli("export", *source, "--out", out, "--force")
    assert result.status == 2 and "part of the data being read" in result.err
    assert {path: path.read_bytes() for path in before} == before


def test_the_tokens_of_a_megatron_pair_survive_also_behind_a_link(cli):
    writers.indexed(Path("a.idx"), ROWS)
    Path("link.json").symlink_to("a.bin")
    before = contents()
    for out in ("a.bin", "link.json"):
        assert cli("export", "a.idx", "--out", out, "--force").status == 2
    assert contents() == before


def test_an_earlier_export_and_an_empty_file_are_replaced(cli):
    save_lines("d/a.jsonl", ROWS)
    Path("empty.pt").touch()
    assert cli("export", "d", "--out", "empty.pt").status == 0
    for index in (1, 2):  # In the data's own folder, and after jq has laid it out anew.
        assert cli("export", "d", "--idx", index, "--out", "d/mine.json").status == 0
        dump = json.loads(Path("d/mine.json").read_text())
        assert dump["sample_indices"] == [index]
        Path("d/mine.json").write_text(json.dumps(dump, indent=2))
    assert len(batchlens.open("d")) == 4


def test_force_from_python_and_never_from_a_setting(cli):
    data = batchlens.open(save_lines("a.jsonl", ROWS))
    Path("b.pt").write_text("mine")
    Path("batchlens.toml").write_text('force = true\nout = "b.pt"')
    os.environ["BATCHLENS_FORCE"] = "1"
    assert cli("export", "a.jsonl").status == 2
    with pytest.raises(BatchlensError, match="force=True"):
        data.export("b.pt")
    assert Path("b.pt").read_text() == "mine"
    assert len(torch.load(data.export("b.pt", [0, 1], force=True))) == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_in_mid_write_leaves_no_draft(number):
    save_lines("a.jsonl", ROWS)
    script = f"""
import shutil, signal
from batchlens.cli.main import run
signal.signal(signal.SIGHUP, signal.SIG_DFL)
shutil.copymode = lambda *_: signal.raise_signal({int(number)})  # The draft is written by then.
run()
"""
    done = subprocess.run([sys.executable, "-c", script, "export", "a.jsonl"], capture_output=True)
    assert (done.returncode, done.stderr) == (128 + number, b"")
    assert [path.name for path in Path().iterdir()] == ["a.jsonl"]


def test_standard_output_by_its_path():
    save_lines("a.jsonl", ROWS)
    line = f"{sys.executable} -m batchlens export a.jsonl --out /dev/stdout > b.json"
    subprocess.run(line, shell=True, check=True)
    assert json.loads(Path("b.json").read_text())["batch_size"] == 1
