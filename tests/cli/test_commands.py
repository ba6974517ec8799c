import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import batchlens
from batchlens.demo.text import FAULTS
from tests.support.data import (
    GPT2,
    SENTENCES,
    SMOL,
    T5,
    chat_rows,
    hf,
    numbered_rows,
    save_dataset,
    save_lines,
)


def test_show_json(cli, sft):
    shown = cli("show", sft, "--json").json
    assert (shown["source"], shown["split"], shown["count"]) == (str(sft), "train", 50)
    assert [sample["index"] for sample in shown["samples"]] == [0, 1, 2, 3, 4]
    row = chat_rows(3)[2]
    kept = [label for label in row["labels"] if label != -100]
    expected = {
        "input": hf(SMOL).decode(row["input_ids"]),
        "target": hf(SMOL).decode(kept),
        "input_length": len(row["input_ids"]),
        "label_length": len(row["labels"]),
        "ignored": len(row["labels"]) - len(kept),
        "unique_labels": len(set(kept)),
        "identical": False,
    }
    sample = shown["samples"][2]
    assert sample.items() >= expected.items()
    assert sample["fields"]["labels"] == {"dtype": "int64", "shape": [len(row["labels"])]}


def test_show_prints_each_fact(cli):
    row = hf(T5)("translate: good morning", text_target="bon bon jour")
    save_dataset("d", [{**row, "labels": [*row["labels"], -100, -100]}], tokenizer=T5)
    out = cli("show", "d").out
    total, distinct = len(row["labels"]) + 2, len(set(row["labels"]))
    for line in (
        "d · train · 1 sample · d · seq2seq",
        "input     translate: good morning</s>",
        "target    bon bon jour</s>",
        f"lengths   input {len(row['input_ids'])}, labels {total}",
        f"distinct  {distinct} label tokens",
        f"ignored   2 of {total} labels",
        "identical no",
    ):
        assert line in out


@pytest.mark.parametrize(("name", "verdict"), [(GPT2, "right here"), (T5, "a fault here")])
def test_show_says_whether_identical_labels_are_a_fault(cli, name, verdict):
    rows = [{"input_ids": ids, "labels": ids} for ids in hf(name)(SENTENCES)["input_ids"]]
    words = ("show", save_lines("a.jsonl", rows), "--tokenizer", name)
    assert cli(*words, "--json").json["samples"][0]["identical"] is True
    assert verdict in cli(*words).out


def test_a_copy_task_is_seen_through_its_padding(cli):
    row = {"input_ids": [50, 60, 1, 0], "attention_mask": [1, 1, 1, 0], "labels": [50, 60, 1, -100]}
    out = cli("show", save_lines("a.jsonl", [row]), "--tokenizer", T5).out
    assert "apart from padding: the labels equal the input. That is a fault" in out


def test_indices_in_the_order_given_and_a_source_after_them(cli, sft):
    shown = cli("show", "--json", "--split", "test", "--idx", "3", "1", "8:20", sft).json
    assert [sample["index"] for sample in shown["samples"]] == [3, 1, 8, 9]


def test_skip_special(cli, sft):
    sample = cli("show", sft, "--json", "--skip-special").json["samples"][0]
    assert sample["input"] == hf(SMOL).decode(
        chat_rows(1)[0]["input_ids"], skip_special_tokens=True
    )


def test_without_a_tokenizer_ids_are_shown(cli):
    path = save_lines("a.jsonl", numbered_rows(1))
    assert "--tokenizer" in cli("show", path).out
    assert "input     0 «5 6 7 »" in cli("show", path).out
    sample = cli("show", path, "--json").json["samples"][0]
    assert (sample["input"], sample["target_ids"]) == (None, [5, 6, 7])


def test_data_is_printed_as_text(cli):
    text = "[/INST] [bold]x[/bold] \x1b]0;title\x07 \x9b2J"
    row = {"input_ids": hf(GPT2)(text)["input_ids"], "[red]\x1b[1m": "\u202e:smile:"}
    out = cli("show", save_lines("[b]\x1b.jsonl", [row]), "--tokenizer", GPT2).out
    assert "[/INST] [bold]x[/bold] ⟨ESC⟩]0;title⟨U+0007⟩ ⟨U+009B⟩2J" in out
    assert "[red]⟨ESC⟩[1m str  ⟨U+202E⟩:smile:" in out
    assert "\x1b" not in out


def test_a_bad_sample_is_shown_among_the_good_and_fails_an_export(cli):
    Path("a.jsonl").write_text('{"input_ids": [1]}\nnope\n{"input_ids": [2]}\n')
    samples = cli("show", "a.jsonl", "--json").json["samples"]
    assert ["error" in sample for sample in samples] == [False, True, False]
    assert cli("show", "a.jsonl", "--idx", 1).status == 2
    assert cli("export", "a.jsonl", "--idx", "0:3").status == 2
    assert not Path("collator_dump.json").exists()


def test_browsing_without_a_terminal_is_show(cli, sft):
    assert cli(sft, "--idx", 7).out == cli("show", sft, "--idx", 7).out


def test_a_glob_that_the_shell_expanded(cli):
    paths = [save_lines(f"d/{n}.jsonl", numbered_rows(2, start=2 * n)) for n in (10, 2, 5)]
    shown = cli("show", *paths[:2], "--json").json
    assert [sample["input_ids"][0] for sample in shown["samples"]] == [4, 5, 20, 21]


def test_export_defaults(cli, sft):
    assert "Wrote 1 sample to collator_dump.json" in cli("export", sft).err
    assert json.loads(Path("collator_dump.json").read_text())["sample_indices"] == [0]
    torch.save({"input_ids": torch.ones(3, 2).long()}, "batch.pt")
    assert cli("export", "batch.pt", "--out", "-").json["batch_size"] == 3
    assert cli("export", sft, "--out", "new/b.json", "--json").json["path"] == "new/b.json"


@pytest.mark.parametrize(
    ("words", "cause", "step"),
    [
        (["show", "nowhere"], "nowhere does not exist", "Check the path"),
        (["nowhere"], "nowhere does not exist", "Check the path"),
        ([], "Name the data", "batchlens demo"),
        (["show", "a.jsonl", "--idx", "3"], "Index 3 is out of range", "from 0 to 2"),
        (["export", "a.jsonl", "--idx", "-1"], "Index -1 is out of range", "from 0 to 2"),
        (["show", "a.jsonl", "--idx", "x"], "'x' is not an index", "20:28"),
        (["show", "a.jsonl", "--tokenizer", "./none"], "./none does not exist", "tokenizer.json"),
        (["show", "a.jsonl", "--format", "xml"], "no format 'xml'", "parquet"),
        (["show", "a.jsonl", "--field", "input"], "not of the form NAME=VALUE", "--help"),
        (["show", "a.jsonl", "--field", "input=x", "--json"], "no field 'x'", "input_ids, labels"),
        (["show", "a.jsonl", "--field", "input=x"], "no field 'x'", "input_ids, labels"),
        (["a.jsonl", "--batch-size", "0"], "above 0", "--help"),
        (["export", "a.jsonl", "--out", "a.jsonl/b.json"], "Cannot write a.jsonl/b.json", "--out"),
        (["export", "a.jsonl", "--out", "/proc/b.json"], "Cannot write /proc/b.json", "--out"),
        (["export", "a.jsonl", "--out", "."], "is a folder", "Name a file"),
    ],
)
def test_bad_input(cli, words, cause, step):
    save_lines("a.jsonl", numbered_rows(3))
    result = cli(*words)
    assert (result.status, result.out) == (2, "")
    first, second = result.err.splitlines()
    assert cause in first
    assert step in second


def test_debug_prints_a_traceback(cli):
    assert "Traceback" in cli("show", "nowhere", "--debug").err


def test_a_closed_pipe_is_no_error(sft):
    command = [sys.executable, "-m", "batchlens", "show", sft, "--idx", "0:50", "0:50"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 0)


def test_the_demo_has_its_faults_and_is_a_real_datasets_folder(cli):
    import datasets

    os.environ["HF_HUB_OFFLINE"] = "1"
    shown = cli("demo", "--json", "--idx", 0, *FAULTS).json
    healthy, *faulty = shown["samples"]
    by_fault = dict(zip(FAULTS.values(), faulty, strict=True))
    assert (shown["count"], shown["convention"]) == (3000, "causal, labels aligned")
    assert healthy["target"].endswith("<|im_end|>")
    assert by_fault["no-targets"]["trained"] == 0
    assert "<|im_end|>" not in by_fault["eos-masked"]["target"]
    assert by_fault["double-bos"]["input"].startswith("<s><s>")
    assert by_fault["padding-supervised"]["target"].endswith("<pad>")
    assert "⟨32000⟩" in by_fault["id-out-of-range"]["input"]
    leaky = by_fault["prompt-supervised"]
    assert leaky["target"].count("<|im_end|>") == leaky["input"].count("<|im_start|>assistant") + 1
    loaded = datasets.load_from_disk(shown["source"])["validation"][3]["labels"]
    assert loaded == batchlens.open(shown["source"], split="validation")[3]["labels"].tolist()


def test_the_demo_runs_without_a_cache(cli):
    os.environ["BATCHLENS_CACHE_DIR"] = "/proc/none"
    assert cli("demo", "--json").json["count"] == 3000
