"""The example plug-in, installed by pip and found through its entry points."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PLUGIN = Path(__file__).parents[2] / "examples" / "plugin"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(PLUGIN, folder / "source")
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder / "site"]
    subprocess.run([*install, source], check=True, capture_output=True)
    return folder / "site"


def run(site, *words):
    environment = {**os.environ, "PYTHONPATH": str(site)}
    command = [sys.executable, "-m", *words]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def findings(site, source):
    report = json.loads(run(site, "batchlens", "check", source, "--json").stdout)
    return {f["rule"]: [place["index"] for place in f["where"]] for f in report["findings"]}


def test_its_rule_finds_a_fault_in_its_format(site):
    run(site, "batchlens_frames", "answers.frames")
    assert findings(site, "answers.frames") == {"short-answer": [7]}
    assert "failed extraction" in run(site, "batchlens", "rules", "short-answer").stdout
    assert (
        "not in a format that batchlens knows"
        in run("", "batchlens", "show", "answers.frames").stderr
    )


def test_a_cut_file_under_another_name_loses_only_its_last_frame(site):
    run(site, "batchlens_frames", "answers")
    Path("answers").write_bytes(Path("answers").read_bytes()[:-9])
    assert findings(site, "answers") == {"unreadable-sample": [19], "short-answer": [7]}


@pytest.mark.parametrize("source", ["parts", "parts/*.frames"])
def test_its_files_are_read_together(site, source):
    Path("parts").mkdir()
    for name in "ab":
        run(site, "batchlens_frames", f"parts/{name}.frames")
    assert findings(site, source)["short-answer"] == [7, 27]
