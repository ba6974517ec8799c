"""`hf://` against a hub of the test's own."""

import json
import subprocess
import sys

import pytest

from tests.support.hub import hub_environment, hub_server

pytestmark = pytest.mark.slow
ROWS, WIDTH = 2000, 512


def shard(first):
    rows = ({"input_ids": [first + row] * WIDTH} for row in range(ROWS))
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def run(hub, *words):
    command = [sys.executable, "-m", "batchlens", *words, "--json"]
    done = subprocess.run(command, env=hub_environment(hub, "hf"), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("place", ["", "@main/data", "/data/*.jsonl"])
def test_a_scan_lists_each_folder_once_and_fetches_each_byte_once(place):
    files = {"data/train-0.jsonl": shard(1), "data/train-1.jsonl": shard(5001)}
    with hub_server(files) as hub:
        found = run(hub, "find", f"hf://datasets/org/name{place}", "--ids", "5007")
    assert (found["scanned"], found["indices"]) == (2 * ROWS, [ROWS + 6])
    assert hub.requests.pop("info") <= 4 < hub.requests.pop("read")
    assert max(hub.requests.values()) == 1
    assert hub.sent < 1.1 * sum(map(len, files.values()))


def test_a_push_while_it_reads_changes_nothing():
    with hub_server({"data/a.jsonl": shard(1)}, {"data/a.jsonl": shard(9001)}) as hub:
        shown = run(hub, "show", "hf://datasets/org/name/data/a.jsonl", "--idx", str(ROWS - 1))
    assert hub.main == max(hub.commits)
    assert shown["samples"][0]["input_ids"] == [ROWS] * WIDTH
