"""Tab, pressed in the real shells on a pseudo-terminal."""

import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from batchlens.checks.registry import rules
from batchlens.cli import COMMANDS, browse, show
from tests.support.terminal import Terminal

# Ctrl+T moves the line to a file, so that nothing has to be read off the screen.
STARTUP = {
    "bash": r"""
        move() { echo "$READLINE_LINE" >> ~/lines; READLINE_LINE=; }
        bind -x '"\C-t": move'
        set -u
        PS1='ready> '
    """,
    "zsh": r"""
        move() { print -r -- "$BUFFER" >> ~/lines; BUFFER=; }
        zle -N move; bindkey -e; bindkey '^T' move
        PS1='ready> '
    """,
    "fish": r"""
        bind \ct 'commandline >> ~/lines; commandline ""'
        function fish_prompt; echo 'ready> '; end
    """,
}
START = {
    "bash": "bash --noprofile --rcfile ~/.bashrc",
    "zsh": "zsh --no-globalrcs",
    "fish": "fish --init-command 'source ~/.fishrc'",
}
TYPED = {
    "chec\t": "check",
    "compl\tz\t": "completion zsh",
    "onnx pa\t": "onnx parity",
    "onnx --threads 2 ex\t": "onnx --threads 2 export",
    "onnx export pa\t": "onnx export pa",
    "demo --scan sp\t": "demo --scan speech",
    "demo --theme light ev\t": "demo --theme light events",
    "--them\tcol\t": "--theme colour-blind",
    "--theme=li\t": "--theme=light",
    "show --them\t": "show --them",
    "show --cach\t": "show --cache-dir",
    "show --format parq\t": "show --format parquet",
    "show --convention seq\t": "show --convention seq2seq",
    "show --field loss_m\tweights": "show --field loss_mask=weights",
    "show --field=loss_m\tweights": "show --field=loss_mask=weights",
    "stats --engine r\t": "stats --engine ray",
    "rules eos-ma\t": "rules eos-masked",
    "check --select no-ta\t--js\t": "check --select no-targets --json",
    "check --ignore no-targets,eos-ma\t": "check --ignore no-targets,eos-masked",
    "check --ignore=no-targets,eos-ma\t": "check --ignore=no-targets,eos-masked",
    "check --select no-targets batch.\t": "check --select no-targets batch.pt",
    "batch.\t": "batch.pt",
    "my\ttr\t": "'my data/train set.jsonl'",
    "show my\\ d\ttr\t": "show 'my data/train set.jsonl'",
    "show 'my data/tr\t": "show 'my data/train set.jsonl'",
    "show ~/notes\t": "show ~/notes.txt",
    "show --field input=ids batch.\t": "show --field input=ids batch.pt",
    "show --idx 3 20:28 batch.\t": "show --idx 3 20:28 batch.pt",
    "show --ignore-index -1 batch.\t": "show --ignore-index -1 batch.pt",
    "show --tokenizer=batch.\t": "show --tokenizer=batch.pt",
    "show batch.pt batch.\t": "show batch.pt batch.pt",
    "--split check --them\t": "--split check --theme",
    "show chec\t": "show chec",
    "attach run\te\t": "attach runs/exp1",
    "show --cache-dir run\te\t": "show --cache-dir runs/exp1",
    "rules > batch.\t": "rules > batch.pt",
}
# shtab knows that a flag takes several words only in bash. There, paths are offered for any value.
TYPED_IN = {
    "bash": {"check --select no-ta\teos-ma\t--js\t": "check --select no-targets eos-masked --json"},
    "zsh": {"show --split batch.\t": "show --split batch."},
    "fish": {"show --split batch.\t": "show --split batch."},
}


@pytest.fixture(params=START)
def shell(request):
    if request.param != "bash" and not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    return request.param


@contextmanager
def prompt(shell, script, load="source ~/script", place="script"):
    """batchlens is on PATH there, as a program that fails the test if Tab starts it."""
    home = Path("../home").resolve()
    for name, text in {
        place: script,
        f".{shell}rc": f"{load}\n{STARTUP[shell]}",
        "lines": "",
        "notes.txt": "",
        "bin/batchlens": "#!/bin/sh\ntouch ~/started",
        # Else fish starts to read every manual page, in the background.
        ".local/share/fish/generated_completions/none": "",
    }.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    (home / "bin/batchlens").chmod(0o755)
    env = dict.fromkeys(("HOME", "ZDOTDIR"), str(home)) | {"INPUTRC": "/dev/null"}
    env |= {"XDG_CONFIG_HOME": f"{home}/.config", "XDG_DATA_HOME": f"{home}/.local/share"}
    # Opening the terminal again makes it the controlling one, which fish insists on.
    command = f'PATH=~/bin:$PATH; exec {START[shell]} <>"$(tty)"'
    with Terminal(["sh", "-c", command], (200, 100), env | {"TERM": "vt100"}) as terminal:
        terminal.wait_for("ready>")

        def press(keys):
            (home / "lines").write_text("")
            terminal.send(f"batchlens {keys}\x14")
            terminal.wait_for(lambda: (home / "lines").read_text().endswith("\n"))
            return [word.rstrip("/") for word in shlex.split((home / "lines").read_text())[1:]]

        yield press, terminal
    assert not (home / "started").exists()


def test_tab_completes(shell, cli):
    for name in ("batch.pt", "my data/train set.jsonl", "runs/exp1/status.json", "runs/empty.txt"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    typed = TYPED | TYPED_IN[shell]
    with prompt(shell, cli("completion", shell).out) as (press, terminal):
        found = {keys: press(keys) for keys in typed}
    assert found == {keys: shlex.split(line) for keys, line in typed.items()}
    assert b"batchlens:" not in terminal.output  # How the shells begin an error in a function.


def test_the_first_word_is_a_command_or_a_path(shell, cli):
    Path("shards").mkdir()
    with prompt(shell, cli("completion", shell).out) as (_, terminal):
        terminal.send("batchlens \t\t")
        terminal.wait_for(lambda: all(word in terminal.text for word in (*COMMANDS, "shards/")))


def test_a_new_flag_and_a_new_rule_need_no_other_change(shell, cli, monkeypatch):
    def configure(parser, before=show.configure):
        before(parser)
        parser.add_argument("--flavour", choices=["plain"], help="it's `$(exit)` \\ [a]: b")

    monkeypatch.setattr(show, "configure", configure)
    monkeypatch.setitem(rules(), "zebra-stripes", None)
    with prompt(shell, cli("completion", shell).out) as (press, _):
        assert press("show --fla\t\t") == ["show", "--flavour", "plain"]
        assert press("rules zeb\t") == ["rules", "zebra-stripes"]


@pytest.mark.parametrize(
    ("shell", "place", "load"),
    [
        ("zsh", "site/_batchlens", "fpath+=(~/site); autoload -Uz compinit; compinit -u"),
        ("fish", ".config/fish/completions/batchlens.fish", ""),
    ],
    indirect=["shell"],
)
def test_the_shell_can_load_it_at_the_first_tab(shell, place, load, cli):
    with prompt(shell, cli("completion", shell).out, load, place) as (press, _):
        assert press("doct\t") == ["doctor"]


def test_the_help_lists_every_command():
    assert [name for name in COMMANDS if f"  batchlens {name} " not in browse.__doc__] == []


def test_other_commands_import_neither_shtab_nor_rich_for_a_pipe():
    script = "import sys, batchlens.cli.main as m; m.main(['rules']); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "batchlens.cli.rules" in modules
    assert not {"shtab", "rich"} & set(modules)
