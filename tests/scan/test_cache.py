"""A cached scan is used only while nothing that decides its result has changed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import batchlens
from batchlens.loaders.opening import open_with_tokenizer
from batchlens.loaders.request import Request
from batchlens.scan import cache
from tests.support.data import GPT2, hf, save_lines
from tests.support.rules import documents


def key(**options):
    return cache.key_for(open_with_tokenizer(Request("a.jsonl", **options)), (), False)


@pytest.mark.parametrize("change", ["pieces", "decoder"])
def test_any_change_to_the_tokenizer_counts(change):
    save_lines("a.jsonl", documents())
    hf(GPT2).save_pretrained("tokenizer")
    before, path = key(), Path("tokenizer/tokenizer.json")
    assert key() == before
    content = json.loads(path.read_text())
    if change == "pieces":
        content["model"]["vocab"] |= {'"': 2, "#": 1}
    else:
        content["decoder"] = None
    path.write_text(json.dumps(content))
    assert key() != before


def test_any_change_to_our_code_counts():
    save_lines("a.jsonl", documents())
    shutil.copytree(Path(batchlens.__file__).parent, "copy/batchlens")

    def cached_scans():
        command = [sys.executable, "-m", "batchlens", "check", "a.jsonl"]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": "copy"}, check=True)
        return len(list(Path(os.environ["BATCHLENS_CACHE_DIR"], "scans").iterdir()))

    assert cached_scans() == cached_scans() == 1
    Path("copy/batchlens/files/strict_json.py").touch()
    assert cached_scans() == 2


def test_a_line_index_is_not_kept_for_another_file_of_the_same_size_and_time(monkeypatch):
    monkeypatch.setattr("batchlens.loaders.formats.json.lines._CACHED_FROM_BYTES", 0)
    for text, count in (('{"a":1}\n' * 4, 4), ('{"a":123456789}\n' * 2, 2)):
        Path("a.jsonl").write_text(text)
        os.utime("a.jsonl", (0, 0))  # As in a container image.
        assert len(batchlens.open("a.jsonl")) == count
