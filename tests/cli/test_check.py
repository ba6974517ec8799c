"""`check`, `rules` and `stats`."""

import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import batchlens
from batchlens.checks.registry import rules
from batchlens.demo import demo_folder
from batchlens.demo.text import FAULTS
from tests.support.data import GPT2, T5, save_dataset, save_lines, write_code
from tests.support.events import batch
from tests.support.rules import EOS, causal, cut, documents, padded, texts
from tests.support.terminal import Terminal


@pytest.fixture
def demo():
    with demo_folder() as folder:
        yield folder


def test_the_demos_faults_as_json(cli, demo):
    result = cli("check", demo, "--json")
    report = json.loads(result.out)
    assert (result.status, result.err, report["scanned"]) == (1, "", 3200)
    assert {f["where"][0]["index"]: f["rule"] for f in report["findings"]} == FAULTS
    untrained = next(f for f in report["findings"] if f["rule"] == "no-targets")
    assert [untrained[key] for key in ("severity", "split", "count")] == ["error", "train", 1]
    assert untrained["where"] == [{"index": 5, "field": "labels", "position": None}]
    assert {"rule": "vocab-mismatch", "why": "needs --model"} in report["skipped"]
    assert sorted(report["checked"] + [s["rule"] for s in report["skipped"]]) == sorted(rules())


def test_the_printed_report(cli, demo):
    out = cli("check", demo, "--select", "eos-masked").out
    assert "✖ eos-masked · train · 1 sample\n" in out
    assert "  where #11 · in labels[63]\n" in out
    assert "linear time.«<|im_end|>»↵" in out
    assert "  fix   Make the trained span include the stop token" in out


def test_a_clean_report_says_what_was_checked_and_skipped(cli, sft):
    result = cli("check", sft)
    assert result.status == 0
    _, _, verdict, *rest, sampled = result.out.splitlines()
    assert verdict == "No findings in the tokens and labels of all 60 samples."
    assert sampled == "tokenizer-mismatch ran on a spread of 44 samples."
    assert len(rest) <= 2 and "3 (needs --model)" in rest[0] and "empty-data" not in result.out
    result = cli("check", sft, "--verbose")
    assert "Checked: not-checked, empty-data," in result.out
    assert "Skipped (needs --model): vocab-mismatch, too-long, stop-mismatch." in result.out


def test_no_labels_is_not_passed_off_as_healthy_labels(cli):
    rows = [{"input_ids": row["input_ids"]} for row in documents()]
    words = ["check", save_dataset("data", rows, tokenizer=GPT2)]
    (note,) = json.loads(cli(*words, "--json").out)["notes"]
    assert "no labels" in note
    assert "--collate" in note
    assert "have no labels" not in cli(*words, "--select", "double-bos").out
    assert "have no labels" not in cli("check", save_dataset("labelled", documents(), GPT2)).out
    write_code("""
        def collate(rows):
            ids = [list(row["input_ids"][:4]) for row in rows]
            return {"input_ids": ids, "labels": ids}
    """)
    assert "have no labels" not in cli(*words, "--collate", "lens.py:collate").out


def test_a_selected_rule_says_when_another_took_its_samples(cli):
    rows = documents()
    rows[3]["input_ids"][2] = rows[3]["labels"][2] = 70_000
    words = ["check", save_dataset("data", rows, tokenizer=GPT2), "--json", "--select"]
    report = json.loads(cli(*words, "bad-label").out)
    assert report["findings"] == []
    assert "--select id-out-of-range lists them" in report["notes"][0]
    assert json.loads(cli(*words, "bad-label,id-out-of-range").out)["notes"] == []
    assert json.loads(cli(*words, "double-bos").out)["notes"] == []


def test_a_long_report_tells_each_fix_once_and_ends_with_the_rules(cli):
    rows = documents(60)
    for row in rows[::20]:
        row["labels"][-1] = -100
    splits = {"train": rows[:20], "validation": rows[20:40], "test": rows[40:]}
    out = cli("check", save_dataset("data", splits, tokenizer=GPT2)).out
    assert (out.count("✖ eos-masked"), out.count("Make the trained span")) == (3, 1)
    assert "To fix: eos-masked.\n" in out
    assert "mel-shape" not in out


def test_stats_counts_trained_padding_as_the_list_does(cli):
    row = {"input_ids": [5, 6, 7, 1], "labels": [8, 1, 0, 0, 0, 0]}
    save_lines("t5.jsonl", [row] * 3)
    assert "18 tokens (100% of the targets)" in cli("stats", "t5.jsonl", "--tokenizer", T5).out


def test_an_error_breaks_between_words_on_a_terminal(cli):
    command = [sys.executable, "-m", "batchlens", "check"]
    piped = cli("check").err
    with Terminal(command, size=(40, 24)) as terminal:
        assert terminal.wait_for_exit() == 2
        assert terminal.text.split() == piped.split()
    assert max(map(len, piped.splitlines())) > 40


@pytest.mark.parametrize(
    ("words", "found"),
    [
        (["--select", "double-bos,no-targets"], {"double-bos", "no-targets"}),
        (["--select", "double-bos", "no-targets", "--ignore", "double-bos"], {"no-targets"}),
        (["--ignore", *FAULTS.values()], set()),
        (["--limit", "12"], {"no-targets", "eos-masked"}),
        (["--split", "validation", "--workers", "2", "--engine", "local", "--no-cache"], set()),
    ],
)
def test_choosing(cli, demo, words, found):
    result = cli("check", "--json", *words, demo)
    assert {finding["rule"] for finding in json.loads(result.out)["findings"]} == found
    assert result.status == bool(found)


@pytest.mark.parametrize("command", ["show", "stats", "check"])
def test_a_table_is_not_asked_for_token_ids(cli, command):
    rows = [{"age": 20.5 + n, "height": 1.5 + n / 50, "children": n % 3} for n in range(20)]
    result = cli(command, save_lines("table.jsonl", rows))
    assert "--field input=NAME" not in " ".join((result.out + result.err).split())
    result = cli(command, save_lines("odd.jsonl", [{"a": list(range(9)), **row} for row in rows]))
    assert "--field input=NAME" in " ".join((result.out + result.err).split())


def test_text_that_is_not_tokenized_says_what_was_not_seen(cli, sft):
    save_lines("a.jsonl", [{"text": text} for text in texts()])
    result = cli("check", "a.jsonl", "--tokenizer", GPT2)
    assert result.status == 0
    assert "tokenized by batchlens" in result.out and "--collate" in result.out
    assert "--field input=NAME" in cli("check", "a.jsonl", "--json").json["notes"][0]
    assert "hold no token ids" in cli("stats", "a.jsonl").err
    for words in (["--where", "length > 5"], ["--ids", "13"], ["--sort", "trained"]):
        result = cli("find", "a.jsonl", *words)
        assert result.status == 2 and "hold no token ids" in result.err
    assert cli("find", "a.jsonl", "--text", "Bread", "--where", "index < 9").out == "2\n"
    write_code("def collate(rows): return {'input_ids': [[len(r['text']), 5] for r in rows]}")
    assert cli("check", "a.jsonl", "--collate", "lens.py:collate", "--json").json["notes"] == []
    assert cli("check", sft, "--json").json["notes"] == []


def test_a_report_is_ok_only_if_some_rule_ran(cli, sft):
    assert not batchlens.check(sft, select=["vocab-mismatch"]).ok
    assert batchlens.check(sft, select=["vocab-mismatch", "no-targets"]).ok
    assert cli("check", sft, "--select", "vocab-mismatch,no-targets").status == 0


def test_settings_choose_too_and_other_commands_do_not_mind(cli, demo):
    Path("batchlens.toml").write_text('select = ["truncated"]\nworkers = 1')
    assert cli("check", demo).status == 0
    assert cli("show", demo).err == ""


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--select", "eos-mask"], "Did you mean eos-masked?"),
        (["--select", "vocab-mismatch,mel-shape", "--json"], "vocab-mismatch: needs --model"),
        (["--select", "truncated", "--ignore", "truncated"], "No rule is left"),
        (["--model", "./absent"], "absent"),
        (["--split", "dev"], "no split 'dev'"),
        (["--workers", "0"], "above 0"),
    ],
)
def test_a_check_that_cannot_run(cli, demo, words, message):
    result = cli("check", demo, *words)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


@pytest.mark.parametrize("file", [".env", "batchlens.toml"])
def test_a_downloaded_folder_cannot_name_a_model_to_run(cli, file):
    write_code("open('ran', 'w')")
    save_lines("a.jsonl", [causal([5, 6])])
    Path(file).write_text(f'{"BATCHLENS_MODEL" if file == ".env" else "model"} = "lens.py:Model"')
    assert cli("check", "a.jsonl").status == 0
    assert not Path("ran").exists()


def test_control_characters_in_the_data_do_not_reach_the_terminal(cli):
    save_lines("a.jsonl", [{"input_ids": [1, 2], "\x1b[2Jscore": float("nan")}])
    for command in ("check", "stats"):
        out = cli(command, "a.jsonl").out
        assert "⟨ESC⟩[2Jscore" in out
        assert "\x1b" not in out


def test_progress_on_a_terminal():
    write_code("""
        import time
        class Data:
            def __len__(self):
                return 40
            def __getitem__(self, index):
                time.sleep(0.05)
                return {"input_ids": [index, 5]}
    """)
    with Terminal([sys.executable, "-m", "batchlens", "check", "lens.py:Data"]) as terminal:
        terminal.wait_for("Scanning train ━")
        assert terminal.wait_for_exit() == 0
        assert "Scanning" not in terminal.text


def test_rules_are_listed_and_explained(cli):
    listed = cli("rules").out
    assert all(f" {name} " in listed for name in rules())
    assert "never learns to stop" in " ".join(cli("rules", "eos-masked").out.split())
    assert cli("rules", "nope").status == 2
    for rule in cli("rules", "--json").json["rules"]:
        assert all(rule[key] for key in ("finds", "why", "fix")), rule


def test_the_rule_reference_is_up_to_date(cli):
    page = Path(__file__).parents[2] / "docs" / "rules.md"
    assert page.read_text() == cli("rules", "--markdown").out, "Run `make docs`."


def test_stats_agree_with_plain_arithmetic(cli):
    rows = [cut(causal(row["input_ids"], prompt=n % 6), 24) for n, row in enumerate(documents(40))]
    splits = {"train": [padded(row, 32, EOS) for row in rows], "test": documents(50)[45:]}
    save_dataset("data", splits, GPT2)
    train, test = cli("stats", "data", "--json").json["splits"]
    lengths = np.array([len(row["labels"]) for row in rows])
    assert (train["samples"], train["tokens"], test["samples"]) == (40, lengths.sum(), 5)
    assert train["length"]["p50"] == np.percentile(lengths, 50, method="inverted_cdf")
    assert sum(bin["count"] for bin in train["length"]["histogram"]) == 40
    assert train["padding_share"] == pytest.approx(1 - lengths.mean() / 32)
    assert train["truncated_share"] == np.mean([row["input_ids"][-1] != EOS for row in rows])
    trained = [sum(label >= 0 for label in row["labels"][1:]) for row in rows]
    assert train["trained_tokens"] == sum(trained)
    assert train["trained_share"]["tenths"][9] == np.count_nonzero(trained / lengths > 0.9)
    (commonest,) = Counter(t for row in rows for t in row["input_ids"]).most_common(1)
    assert train["common_tokens"][0] == {"id": commonest[0], "text": ".", "count": commonest[1]}
    assert all(
        title in cli("stats", "data").out for title in ("Length in tokens", "Trained share", "██")
    )


def test_stats_of_events(cli):
    torch.save(batch(labels=((0, 0), np.nan)), "a.pt")
    Path("names.json").write_text('["__PAD__", "Trade", "Pool"]')
    (split,) = cli("stats", "a.pt", "--event-names", "names.json", "--json").json["splits"]
    assert (split["event_counts"], split["padding_share"]) == ({"Trade": 7, "Pool": 2}, 0.25)
    assert split["floats"]["labels"] == {"min": 1, "max": 1, "non_finite": 1}
    assert split["floats"]["timestamps_float"]["min"] == 1_760_000_000
