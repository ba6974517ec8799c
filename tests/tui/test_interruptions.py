"""Signals, a stalled or dropped line, resizing: the terminal stays sane, and no process is left."""

import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.support.data import write_code
from tests.support.terminal import Terminal

BATCHLENS = Path(sys.executable).with_name("batchlens")
# The other screen, a hidden cursor, the mouse and bracketed paste are on after "h", or off.
SWITCHES = {b"1049": b"l", b"25": b"h", b"1000": b"l", b"1003": b"l", b"1004": b"l"}


@pytest.fixture(autouse=True)
def slow_pipeline():
    write_code("""
        import time
        class Rows:
            def __len__(self): return 100_000
            def __getitem__(self, i):
                time.sleep(0.002)
                return {"input_ids": [7000 + i, 42]}
    """)


def is_sane(terminal):
    last = {mode: terminal.output.rpartition(b"\x1b[?" + mode)[2][:1] for mode in SWITCHES}
    return last == SWITCHES


def at_prompt(terminal, words):
    terminal.send(f"{words}; echo done-$((6 * 7))\n")
    before = terminal.output.count(b"done-42")
    terminal.wait_for(lambda: terminal.output.count(b"done-42") > before)


@contextmanager
def scanning(launcher=""):
    """The app under a real shell, with the user's code and a scan of it in further processes."""
    with Terminal(["bash", "--norc", "--noediting", "-i"], (100, 30), {"PS1": "$ "}) as terminal:
        at_prompt(terminal, "true")
        terminal.cooked = terminal.modes
        terminal.send(f"{launcher} {BATCHLENS} lens.py:Rows --scan\n")
        terminal.wait_for("7000 42")
        shell = psutil.Process(terminal.process.pid)
        (app,) = shell.children()
        terminal.wait_for(lambda: any(child.children() for child in app.children()))
        terminal.wait_for(lambda: "scan " in terminal.text and "scan 0 " not in terminal.text)
        family = shell.children(recursive=True)
        try:
            yield terminal, app
            while any(map(is_alive, family)):  # pytest's timeout ends a vain wait.
                terminal.read(0.05)
        finally:
            for process in filter(is_alive, family):
                process.kill()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def ended(terminal, app):
    terminal.wait_for(lambda: not is_alive(app))
    at_prompt(terminal, "echo status=$?")
    assert is_sane(terminal)
    assert terminal.modes == terminal.cooked
    assert b"Traceback" not in terminal.output
    return int(terminal.output.rpartition(b"status=")[2].split()[0])


def test_ctrl_c():
    with scanning() as (terminal, app):
        terminal.send("/\x03")
        assert ended(terminal, app) == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_closes_it_in_order(number):
    with scanning() as (terminal, app):
        terminal.send("e")
        terminal.wait_for("Exported")
        app.send_signal(number)
        assert ended(terminal, app) == 128 + number
        assert b"batch-train-0-7.json" in terminal.output.rpartition(b"\x1b[?1049l")[2]


@pytest.mark.parametrize("launcher", ["", "env --ignore-signal=HUP"])
def test_a_dropped_connection_leaves_no_process(launcher):
    with scanning(launcher) as (terminal, app):
        terminal.send("j" * 20)
        terminal.hang_up()
        while is_alive(app):
            terminal.read(0.05)


def suspend(terminal, app):
    terminal.send("\x1a")
    terminal.wait_for(lambda: app.status() == psutil.STATUS_STOPPED)
    at_prompt(terminal, "printf '\\033[2J'")
    assert is_sane(terminal)
    assert "7000 42" not in terminal.text


def test_suspend_then_background_then_foreground():
    with scanning() as (terminal, app):
        suspend(terminal, app)
        at_prompt(terminal, "bg; sleep 0.5")
        terminal.wait_for(lambda: app.status() == psutil.STATUS_STOPPED)
        assert is_sane(terminal)
        terminal.send("fg\n")
        terminal.wait_for(lambda: "7000 42" in terminal.text and "4 Tensors" in terminal.text)
        terminal.send("jq")
        assert ended(terminal, app) == 0


def test_a_suspended_app_can_be_killed():
    with scanning() as (terminal, app):
        suspend(terminal, app)
        at_prompt(terminal, "kill %1")
        ended(terminal, app)


def test_being_stopped_and_continued_does_not_make_raw_mode_the_usual_one():
    with Terminal([BATCHLENS, "lens.py:Rows"]) as terminal:
        cooked = terminal.modes
        terminal.wait_for("7000 42")
        assert terminal.modes != cooked
        for number in (signal.SIGSTOP, signal.SIGCONT):
            os.kill(terminal.process.pid, number)
        terminal.send("j")
        terminal.wait_for("#1 ")
        terminal.send("q")
        assert terminal.wait_for_exit() == 0
        assert terminal.modes == cooked


def test_resizing_down_to_nothing_and_back(sft):
    with Terminal([BATCHLENS, sft], (160, 45)) as terminal:
        terminal.wait_for("Answer 0.")
        for size in [(80, 24), (20, 5), (1, 1), (300, 90), (100, 30)]:
            terminal.resize(*size)
            terminal.read(0.5, quiet=0.1)
        terminal.wait_for(lambda: terminal.text.endswith("q Quit "))
        assert all(line[-1] in "│┃╮╯" for line in terminal.text.splitlines()[1:-1])
        terminal.send("q")
        assert terminal.wait_for_exit() == 0


def test_a_script_gets_its_signal_handlers_back():
    script = (
        "import batchlens, signal\n"
        "signal.signal(signal.SIGTERM, lambda *_: print('saving a checkpoint'))\n"
        "handlers = lambda: [signal.getsignal(number) for number in signal.Signals]\n"
        "before = handlers()\n"
        "batchlens.browse([{'input_ids': [41, 42]}])\n"
        "print('restored', handlers() == before)"
    )
    with Terminal([sys.executable, "-c", script]) as terminal:
        terminal.wait_for("41 42")
        terminal.process.terminate()
        assert terminal.wait_for_exit() == 0
    assert b"saving a checkpoint\r\nrestored True" in terminal.output


def test_a_held_key_on_a_stalled_line_queues_no_frames(sft):
    with Terminal([BATCHLENS, sft]) as terminal:
        terminal.wait_for("Answer 0.")
        terminal.flow(False)
        for _ in range(40):
            terminal.send("j")
            terminal.read(0.03)
        terminal.send("e")
        terminal.wait_for(Path("batch-train-40-47.json").exists)
        seen = len(terminal.output)
        terminal.flow(True)
        terminal.wait_for("#40 · ")
        terminal.wait_for(lambda: not terminal.read(0.3))
    frames = {row for row in range(41) if b"#%d\x1b" % row in terminal.output[seen:]}
    assert 40 in frames
    assert len(frames) < 8
