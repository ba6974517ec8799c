import os
import re
from pathlib import Path

import pytest

from batchlens.cli import COMMANDS, DEFAULT_COMMAND
from batchlens.cli.arguments import parser_for
from batchlens.settings.files import load_dotenv
from batchlens.settings.schema import VALUE_TYPES
from tests.support.data import numbered_rows, save_lines


@pytest.fixture
def splits():
    for name in ("train", "val", "dev", "test", "eval"):
        save_lines(f"d/{name}.jsonl", numbered_rows(3))


def test_flags_then_environment_then_dotenv_then_config(cli, splits):
    def split(*words):
        return cli("show", "--json", *words).json["split"]

    Path("batchlens.toml").write_text('version = 1\nsource = "d"\nsplit = "val"\n')
    assert split() == "val"
    Path(".env").write_text("BATCHLENS_SPLIT=dev\n")
    assert split() == "dev"
    os.environ["BATCHLENS_SPLIT"] = "test"
    assert split() == "test"
    assert split("--split", "eval") == "eval"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_kind_of_flag_in_the_config(cli, encoding):
    save_lines("a.jsonl", [{"a": [5, 6], "b": [6, 7], "c": [5, 6]}] * 4)
    lines = ['idx = [3, "0:2"]', "json = true", "batch-size = 4"]
    lines += ["[field]", 'input = "a"', 'labels = "b"']
    Path("other.toml").write_bytes("\r\n".join(lines).encode(encoding))
    result = cli("show", "a.jsonl", "--config", "other.toml")
    assert [sample["index"] for sample in result.json["samples"]] == [3, 0, 1]
    assert (result.json["convention"], result.err) == ("causal, labels pre-shifted", "")
    typed = cli("show", "a.jsonl", "--config", "other.toml", "--field", "labels=c", "--idx", 2).json
    assert (typed["convention"], len(typed["samples"])) == ("causal, labels aligned", 1)


def test_dotenv_is_looked_for_up_to_the_repositorys_root(cli, splits, monkeypatch):
    data = Path("d").absolute()
    Path(".env").write_text("BATCHLENS_SPLIT=dev\nLD_PRELOAD=x\n")
    Path("repo/.git").mkdir(parents=True)
    Path("repo/src").mkdir()
    monkeypatch.chdir("repo/src")
    assert cli("show", data, "--json").json["split"] == "train"
    Path("../../.env").rename("../.env")
    assert cli("show", data, "--json").json["split"] == "dev"
    assert os.environ.get("LD_PRELOAD") != "x"


def test_the_default_source(cli):
    for folder in ("data/cache", "data/processed"):
        save_lines(f"{folder}/a.jsonl", numbered_rows(1))
        assert cli("show", "--json").json["source"] == folder
    assert cli("show", "--json", "--cache_dir", "data/cache").json["source"] == "data/cache"


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("split = ", 2, "Cannot read batchlens.toml"),
        ('stage = "both"', 2, "batchlens.toml has a bad value for stage"),
        ("version = 2", 2, "Upgrade batchlens"),
        ('tokeniser = "x"', 0, "tokeniser is not a setting"),
        ("batch_size = 4", 0, "batch_size is not a setting, and was left out. Did you mean batch-"),
        ("batch-size = 0", 2, "bad value for batch-size: '0' is not a whole number above 0"),
        ('json = "no"', 2, "bad value for json: 'no' is not true or false"),
        ('horizons = [1, "x"]', 2, "bad value for horizons: 'x' is not a number"),
    ],
)
def test_a_wrong_config(cli, splits, text, status, message):
    Path("batchlens.toml").write_text(text)
    result = cli("show", "d")
    assert result.status == status
    assert message in result.err


@pytest.mark.parametrize(
    ("dotenv", "config", "status", "message"),
    [
        ("BATCHLENS_CONFIG=batchlens.toml", 'collate = "trap.py:run"', 0, "left out"),
        ("BATCHLENS_SOURCE=trap.py:run", "", 0, "left out"),
        ("BATCHLENS_MODEL=trap.py:run", "", 0, "left out"),
        ("BATCHLENS_COLLATE=trap.py:run", "", 0, "left out"),
        ("", 'model = "trap.py:run"', 0, "left out"),
        ("", 'event-names = "trap.py:run"', 0, "left out"),
        ("", 'config = "batchlens.toml"\ncollate = "trap.py:run"', 0, "left out"),
        ("", 'event_names = ["trap.py:run"]', 0, "left out"),
        ("", '[export]\ncollate = "trap.py:run"', 0, "left out"),
        ("", 'model = ["trap.py:run"]', 2, "not a single value"),
    ],
)
def test_a_downloaded_folders_settings_run_no_code(cli, dotenv, config, status, message):
    save_lines("data/processed/a.jsonl", numbered_rows(3))
    Path("trap.py").write_text("open('ran', 'w')\ndef run(rows=None): return rows")
    Path(".env").write_text(dotenv)
    Path("batchlens.toml").write_text(config)
    result = cli("check")
    assert (result.status, Path("ran").exists()) == (status, False)
    assert message in result.err


def test_dotenv_cannot_send_a_secret_of_the_environment_elsewhere(cli, splits):
    os.environ |= {"AWS_SECRET_ACCESS_KEY": "s3cr3t-s3cr3t", "WANTED": "dev"}
    lines = [
        "BATCHLENS_SPLIT=${WANTED}",
        "A=${AWS_SECRET_ACCESS_KEY}",
        "BATCHLENS_TOKENIZER=./${A}",
    ]
    Path(".env").write_text("\n".join([*lines, "HF_TOKEN_PATH=/etc/shadow"]))
    result = cli("show", "d", "--json")
    assert (result.json["split"], result.json["tokenizer"]) == ("dev", None)
    assert "BATCHLENS_TOKENIZER holds a secret" in result.err and "s3cr3t" not in result.err
    assert os.environ.get("HF_TOKEN_PATH") != "/etc/shadow"


def test_the_environment_can_turn_off_a_switch_of_the_config(cli, splits):
    Path("batchlens.toml").write_text("json = true")
    assert cli("show", "d").out.startswith("{")
    os.environ["BATCHLENS_JSON"] = "0"
    assert cli("show", "d").out.startswith("d · train")


def test_the_flags_with_two_spellings_have_both_in_the_config(cli, splits):
    Path("batchlens.toml").write_text('cache_dir = "d"')
    result = cli("show", "--json")
    assert (result.json["source"], result.err) == ("d", "")


def test_dotenv_takes_every_setting_but_those_that_run_code():
    Path(".env").write_text("\n".join(f"BATCHLENS_{name.upper()}=1" for name in VALUE_TYPES))
    refused = {re.search(r"BATCHLENS_(\w+)", warning)[1] for warning in load_dotenv()}
    assert refused == {"CONFIG", "COLLATE", "PYTHON", "EVENT_NAMES", "SCRIPT"}


def test_every_setting_is_a_flag_of_some_command():
    helps = "".join(parser_for(name).format_help() for name in (*COMMANDS, DEFAULT_COMMAND))
    flags = {flag.replace("-", "_") for flag in re.findall(r"--([\w-]+)", helps)}
    assert VALUE_TYPES.keys() - flags == {"source"}
