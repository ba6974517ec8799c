"""The installed command on a real pseudo-terminal."""

import json
import re
import sys
from pathlib import Path

import pytest

from tests.support.terminal import Terminal

BATCHLENS = Path(sys.executable).with_name("batchlens")
LEAVES_THE_SCREEN = b"\x1b[?1049l"


def test_browse_export_and_quit(sft):
    with Terminal([BATCHLENS, sft, "--idx", "9"], (80, 24)) as terminal:
        terminal.wait_for("Answer 9.")
        terminal.send("eq")  # Quitting at once must not lose the export.
        assert terminal.wait_for_exit() == 0
    path = Path("batch-train-8-15.json").absolute()
    assert json.loads(path.read_text())["sample_indices"] == [*range(8, 16)]
    assert bytes(path) in terminal.output.rpartition(LEAVES_THE_SCREEN)[2]
    assert b"38;2;" not in terminal.output


def test_no_color():
    with Terminal([BATCHLENS, "demo"], env={"NO_COLOR": "1"}) as terminal:
        terminal.wait_for("Multiply by")
        y, line = next(
            row for row in enumerate(terminal.text.splitlines()) if "Multiply by" in row[1]
        )
        assert terminal.screen.buffer[y][line.index("Multiply by")].underscore
        assert "┏━ 1 Samples" in terminal.text
        for key, title in (
            ("E", "Export 8 samples"),
            ("\x1b", "3 Timeline"),
            ("?", "Find and sort"),
        ):
            terminal.send(key)
            terminal.wait_for(lambda title=title: title in terminal.text)
            while terminal.read(0.3):
                pass
        terminal.send("\x03")
        assert terminal.wait_for_exit() == 0
    codes = {
        code
        for match in re.findall(rb"\x1b\[([\d;]*)m", terminal.output)
        for code in match.split(b";")
    }
    assert codes <= {b"", b"0", b"1", b"2", b"3", b"4", b"7", b"39", b"49"}


def test_a_missing_path_is_a_plain_message():
    with Terminal([sys.executable, "-m", "batchlens", "nowhere"]) as terminal:
        assert terminal.wait_for_exit() == 2
    assert "batchlens: nowhere does not exist." in terminal.text


def test_browse_from_a_script():
    script = "import batchlens; print('got', *batchlens.browse([{'input_ids': [41, 42]}]))"
    with Terminal([sys.executable, "-c", script]) as terminal:
        terminal.wait_for("41 42")
        terminal.send("eq")
        assert terminal.wait_for_exit() == 0
    assert b"got " + bytes(Path("batch-train-0.json").absolute()) in terminal.output


@pytest.mark.parametrize("debug", [[], ["--debug"]])
def test_a_crash_prints_no_local_variables(sft, debug):
    script = (
        "from batchlens.tui.screens.browser import Browser; from batchlens.cli.main import run\n"
        "def fail(self): private = 'user' + 'data'; raise ValueError('boom')\n"
        "Browser.action_tokens = fail; run()"
    )
    with Terminal([sys.executable, "-c", script, sft, *debug]) as terminal:
        terminal.wait_for("Answer 0.")
        terminal.send("t")
        assert terminal.wait_for_exit() == 2
    after = terminal.output.rpartition(LEAVES_THE_SCREEN)[2]
    assert b"Unexpected ValueError: boom" in after
    assert (b"Traceback" in after, b"userdata" in after) == (bool(debug), False)


def test_keys_that_come_in_one_burst_take_effect_in_order(sft):
    with Terminal([BATCHLENS, sft]) as terminal:
        terminal.wait_for("Answer 0.")
        terminal.send(":37\reEseq.json\rseq")
        assert terminal.wait_for_exit() == 0
    names = {path.name for path in Path().iterdir()}
    assert names == {"batch-train-32-39.json", "seq.json", "batch-test-0-7.json"}
