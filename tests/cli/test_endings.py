"""Output that cannot be written, and output that a terminal would act on."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.data import numbered_rows, save_lines


def run(line):
    command = f"{sys.executable} -m batchlens {line}"
    return subprocess.run(command, shell=True, capture_output=True, text=True)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    "words", ["show a.jsonl", "check a.jsonl --json", "export a.jsonl --out -"]
)
def test_a_full_output_is_not_our_bug(words):
    save_lines("a.jsonl", numbered_rows(3))
    done = run(f"{words} > /dev/full")
    assert done.returncode == 2
    assert done.stderr.startswith("batchlens: Cannot write the output: no space left on device.")
    assert run(f"{words} > /dev/full 2>&1").returncode == 2


def test_an_unbuffered_output_that_is_cut_short_fails():
    save_lines("a.jsonl", numbered_rows(2000))
    line = f"ulimit -f 4; {sys.executable} -uBm batchlens export a.jsonl --idx 0: --out - > out"
    done = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert done.returncode == 2 and "Cannot write the output: file too large" in done.stderr


def test_a_closed_output():
    done = run("rules >&-")
    assert done.returncode == 2 and "Standard output is closed" in done.stderr


@pytest.mark.parametrize("words", [["show", "--json"], ["export", "--out", "-"]])
def test_json_holds_no_character_that_a_terminal_acts_on(cli, words):
    text = "a\x9b2J\x1b[0m\x7f\x85\u202eé"
    out = cli(*words, save_lines("a.jsonl", [{"text": text, "\x9d": 1}] * 2)).out
    assert out.replace("\n", "").isprintable() and "é" in out
    assert json.dumps(text) in json.dumps(json.loads(out))
