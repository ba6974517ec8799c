"""Output: styles, progress, control characters, and what happens when it cannot be written."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.data import numbered_rows, save_lines
from tests.support.terminal import Terminal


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


def on_a_terminal(line, env=None, size=(100, 50)):
    with Terminal(["sh", "-c", f"{sys.executable} -m batchlens {line}"], size, env) as terminal:
        terminal.wait_for_exit()
    return terminal


def test_styles_on_a_terminal_leave_the_text_as_it_is(cli):
    save_lines("a.jsonl", [{"input_ids": [1, 2], "[red]:smile:[/x]": float("nan")}])
    coloured = on_a_terminal("check a.jsonl")
    assert b"\x1b[1;31m" in coloured.output and "[red]:smile:[/x]" in coloured.text
    assert coloured.text.split() == cli("check", "a.jsonl").out.split()


@pytest.mark.parametrize(
    ("line", "env"),
    [
        ("rules", {"NO_COLOR": "1"}),
        ("rules", {"TERM": "dumb"}),
        ("rules | cat", {"FORCE_COLOR": "1"}),
    ],
)
def test_output_without_styles(line, env):
    output = on_a_terminal(line, env).output
    assert b"eos-masked" in output and b"\x1b" not in output


def test_progress_fits_a_narrow_terminal_and_makes_way_for_a_warning():
    script = """
from batchlens.cli.stderr import progress, warn
with progress(lambda: "[b]:smile: " + "x" * 99):
    input()
    warn("hi")
"""
    with Terminal(
        [sys.executable, "-c", f"import os; os.system('stty -echo'){script}"], (30, 5)
    ) as terminal:
        terminal.wait_for("[b]:smile: " + "x" * 17 + "…")
        terminal.send("\n")
        assert terminal.wait_for_exit() == 0
        assert terminal.text.strip() == "batchlens: hi"


def test_the_status_of_a_check_outlasts_a_closed_pipe():
    save_lines("a.jsonl", [{"input_ids": [1, 2], "score": float("nan")}])
    command = [sys.executable, "-m", "batchlens", "check", "a.jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 1)
