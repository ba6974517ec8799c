"""How `--script` is read, where it may come from, and the messages for a script without data."""

from pathlib import Path

import pytest

from batchlens.loaders.pipeline.script import parse_script
from tests.support.data import numbered_rows, save_lines, write_code


@pytest.mark.parametrize(
    "command",
    [
        "train.py --name 'a > b'",
        "python -u train.py --name 'a > b'",
        'CUDA_VISIBLE_DEVICES=0 python3.11 train.py \\\n  --name "a > b"',
        "accelerate launch --config_file zero3.yaml -- train.py --name 'a > b'",
        "uv run torchrun --nproc-per-node 8 train.py --name 'a > b'",
        "python -m torch.distributed.run --nnodes 2 train.py --name 'a > b'",
    ],
)
def test_the_command_that_starts_training(command):
    script = parse_script(command)
    assert (script.name, script.arguments) == ("train.py", ["--name", "a > b"])
    assert ("RANK" in script.variables) == ("torch" in command)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (" ", "names no script"),
        ("train.py --name 'a", "no closing quotation"),
        ("train.py > log.txt", "no shell runs it"),
        ("train.py && upload.py", "no shell runs it"),
        ("run.sh", "run.sh is not one"),
        ("torchrun --nnodes 2", "no .py file"),
        ("missing.py", "missing.py does not exist"),
        ("python -m missing.train", "no module missing.train"),
        ("ls", "not a Python program"),
    ],
)
def test_a_command_that_cannot_run(cli, command, message):
    result = cli("show", "--script", command)
    assert result.status == 2 and message in " ".join(result.err.split())


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("def main():\n    pass\nif False:\n    main()\n", ["ended before", "train.py:3"]),
        ("import sys\nsys.exit('no data here')", ["exited before", "train.py:2", "no data here"]),
        ("def load():\n    1 / 0\nload()", ["ZeroDivisionError", "train.py:2 in load"]),
        ("import os\nos.environ['LOCAL_RANK']", ["KeyError", "torchrun"]),
        ("import os\nos._exit(3)", ["exited with status 3"]),
        ("def (", ["SyntaxError", "train.py:1"]),
        (
            "import argparse as a\np = a.ArgumentParser()\np.add_argument('data')\np.parse_args()",
            ["exited with status 2", "train.py:4", "arguments are required: data"],
        ),
    ],
)
def test_a_script_that_gives_no_data(cli, code, expected):
    Path("train.py").write_text(code)
    result = cli("check", "--script", "train.py")
    assert result.status == 2
    assert [part for part in expected if part not in result.err] == [], result.err
    assert "runpy" not in result.err and "dry_run" not in result.err


@pytest.mark.parametrize("command", ["src/my train.py", "python -m src.job"])
def test_it_runs_as_python_would_run_it(cli, command):
    code = "import sys; sys.exit(f'{__name__} {sys.path[0]} {sys.argv[1:]}')"
    for name in ("src/my train.py", "src/job.py"):
        write_code(code, name)
    first = Path.cwd() if "-m" in command else Path("src").absolute()
    assert f"__main__ {first} []" in cli("show", "--script", command).err


def test_variables_before_the_command(cli):
    write_code("import os, sys; sys.exit(os.environ['RANK'] + os.environ['SIZE'])", "lib/own.py")
    write_code("import own", "train.py")
    assert "0xl" in cli("show", "--script", "PYTHONPATH=lib SIZE=xl torchrun train.py").err


def test_a_downloaded_settings_file_runs_no_script(cli):
    Path("train.py").write_text("open('ran', 'w')")
    Path("batchlens.toml").write_text('script = "train.py"\n')
    Path(".env").write_text("BATCHLENS_SCRIPT=train.py\n")
    save_lines("rows.jsonl", numbered_rows(2))
    assert cli("show", "rows.jsonl").status == 0
    assert "--config" in cli("show").err
    assert cli("show", "rows.jsonl", "--config", "batchlens.toml").status == 0
    assert not Path("ran").exists()
    cli("show", "--config", "batchlens.toml")
    assert Path("ran").exists()


def test_a_typed_script_replaces_the_source_of_the_settings(cli):
    Path("train.py").write_text("open('ran', 'w')")
    Path("batchlens.toml").write_text('source = "rows.jsonl"\ntokenizer = "missing/"\n')
    save_lines("rows.jsonl", numbered_rows(2))
    assert "not both" in cli("show", "rows.jsonl", "--script", "train.py").err
    assert not Path("ran").exists()
    assert "ended before" in cli("show", "--script", "train.py").err


def test_a_script_named_as_data(cli):
    Path("train.py").write_text("open('ran', 'w')")
    result = cli("show", "train.py")
    assert result.status == 2 and "--script" in result.err and not Path("ran").exists()
