"""A clean result means that everything was checked."""

import json
import lzma
import shutil
from itertools import product
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.numpy import save_file

import batchlens
from tests.support.data import GPT2, hf, save_dataset, save_lines, write_code
from tests.support.events import batch, samples
from tests.support.rules import documents, faults, texts

COMMANDS = [["check"], ["check", "--select", "no-targets"], ["stats"], ["find", "--ids", "7", "7"]]


def run_json(cli, *words):
    result = cli(*words, "--json")
    return result.status, json.loads(result.out)


def left_out(source, **options):
    return [(each.what, each.count) for each in batchlens.check(source, **options).left_out]


def write(name, content=b"some bytes"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)


def ids(n):
    return [n + 10, 5, 6, 8, 9]


@pytest.mark.parametrize("command", COMMANDS)
def test_broken_rows_reach_the_json_and_the_status(cli, command):
    path = save_lines("a.jsonl", documents(10))
    status, output = run_json(cli, *command, path)
    assert (status, output["complete"], output["left_out"]) == (0, True, [])
    path.write_text(path.read_text() + "{broken\n" * 990)
    status, output = run_json(cli, *command, path)
    assert (status, output["complete"]) == (1, False)
    assert output["left_out"] == [
        {"what": "samples of train", "why": "they cannot be read", "count": 990}
    ]


def test_broken_rows_are_reported_once_and_counted_in_the_verdict(cli):
    rows = [*documents(8), {"input_ids": [5, 6, 7], "labels": [5]}, {"text": "no ids"}]
    path = save_lines("a.jsonl", rows)
    assert faults(path) == {"length-mismatch": [8], "unreadable-sample": [9]}
    assert sorted(faults(path, select=["no-targets"])["not-checked"]) == [8, 9]
    assert "of 8 of 10 samples; not checked: " in cli("check", path).out
    report = batchlens.check(path, select=["no-targets"], ignore=["not-checked"])
    assert (report.ok, report.complete) == (True, False)


def test_find_does_not_take_an_unread_row_for_a_match(cli):
    path = save_lines("a.jsonl", [{"lang": "en"}, {"lang": "fr"}, {}])
    path.write_text(path.read_text() + "{broken\n")
    for where, expected in (("not lang == 'en'", [1, 2]), ("lang is None", [2])):
        status, output = run_json(cli, "find", path, "--where", where)
        assert (status, output["indices"]) == (1, expected)
    assert run_json(cli, "find", path, "--where", "index < 2 and lang == 'en'")[0] == 0
    assert "0 of the 3 samples searched" in cli("find", path, "--where", "lang == 'de'").err


@pytest.mark.parametrize("command", COMMANDS)
def test_a_file_that_was_not_read_reaches_the_json_and_the_status(cli, command):
    save_lines("d/train-0.jsonl", documents()[:8]), save_lines("d/train-1.jsonl", documents()[8:])
    assert run_json(cli, *command, "d")[0] == 0
    datasets.Dataset.from_list(documents(2)).to_parquet("d/train-2.parquet")
    status, output = run_json(cli, *command, "d")
    assert (status, output["complete"]) == (1, False)
    assert [(each["what"], each["count"]) for each in output["left_out"]] == [
        ("train-2.parquet", 1)
    ]


@pytest.mark.parametrize(
    "name",
    [
        *("part-2.jsonl.xz", "part-2.h5", "part-00002", "more/labels.csv", "_part.jsonl"),
        *("_extra/part.jsonl", "test.txt", "part-2.jsonl.incomplete"),
    ],
)
def test_whatever_may_be_data_is_named(name):
    save_lines("d/part-0.jsonl", documents()[:8]), save_lines("d/part-1.jsonl", documents()[8:])
    write(f"d/{name}", lzma.compress(b"{}"))
    assert left_out("d") == [(name, 1)]
    assert [each.what for each in batchlens.open("d").left_out] == [name]


@pytest.mark.parametrize("kind", ["parquet", "datasets"])
def test_what_usually_lies_beside_data_is_not(kind):
    data = datasets.Dataset.from_list(documents())
    if kind == "parquet":
        data.to_parquet("d/data/train-00000-of-00001.parquet")
    else:
        data.save_to_disk("d")
        datasets.load_from_disk("d").map(dict)  # It leaves its cache there.
    hf(GPT2).save_pretrained("d")
    batchlens.open("d").export("d/look.json")
    write("d/_SUCCESS", b""), write("d/images/1.jpg")
    write("d/label2id.json", b'{"no": 0, "yes": 1}')
    write("d/manifest.json", b'[{"file": "a"}, {"file": "b"}]')
    for name in ("README.md", "LICENSE", ".gitattributes", "prepare.py", "notes.txt"):
        write(f"d/{name}")
    for name in ("AUTHORS", "SHA256SUMS", "Dockerfile", "train_log.txt", "job.sbatch", "a.dvc"):
        write(f"d/{name}")
    write("d/checkpoint-5/optimizer.pt"), write("d/__pycache__/x.pyc"), write("d/DONE")
    report = batchlens.check("d")
    assert (report.ok, report.complete, report.scanned) == (True, True, 24)


@pytest.mark.parametrize("saved", ["d/train", "d"])
def test_loose_files_beside_a_saved_dataset(saved):
    save_dataset(saved, documents())
    save_lines("d/validation.jsonl", documents(2))
    assert left_out("d") == [("validation.jsonl", 1)]
    assert left_out("d/*" if saved != "d" else "d") == [("validation.jsonl", 1)]


def test_a_glob_names_the_folders_that_it_passed_over():
    save_lines("d/a.jsonl", documents()[:8]), save_lines("d/more/b.jsonl", documents()[8:])
    assert left_out("d/*") == [("more/b.jsonl", 1)]
    assert left_out("d/**") == left_out("d/*.jsonl") == []


@pytest.mark.parametrize("name", ["readme_qa.jsonl", "license_texts.jsonl", "batch-eu-1.json"])
def test_a_shard_is_read_whatever_its_name(name):
    save_lines("d/a.jsonl", documents()[:8])
    save_lines(
        f"d/{name}", [{**row, "labels": [-100] * len(row["labels"])} for row in documents(2)]
    )
    assert len(faults("d")["no-targets"]) == 2


@pytest.mark.parametrize("first", [0, 1])
def test_a_missing_shard(first):
    for n in range(first, first + 4):
        save_lines(f"d/train-{n:05}-of-00004-{n}a.jsonl", documents()[n::5])
    save_lines("d/test-00000-of-00001.jsonl", [{"input_ids": ids(1), "labels": ids(1)}])
    assert left_out("d") == left_out("d/train-0000[01]*") == []
    Path("d/train-00002-of-00004-2a.jsonl").unlink()
    assert left_out("d") == left_out("d/train*") == [("train-00002-of-00004", 1)]
    assert left_out("d", split="test") == []


def test_samples_under_another_key_of_a_file():
    torch.save({"data": documents(), "held_out": documents(2), "seed": 1}, "a.pt")
    assert left_out("a.pt") == [("held_out", 1)]
    torch.save({name: torch.arange(60).reshape(5, 12) for name in ("train", "holdout")}, "b.pt")
    assert left_out("b.pt") == [("holdout", 1)]


def test_a_second_part_that_was_appended_to_a_file(cli):
    (shard,) = save_dataset("d", documents()).glob("*.arrow")
    write("twice.arrow", shard.read_bytes() * 2)
    assert "another stream" in cli("check", "twice.arrow").out
    with Path("twice.npy").open("wb") as stream:
        np.save(stream, np.eye(4, dtype=int)), np.save(stream, np.eye(4, dtype=int))
    assert "several arrays in a row" in cli("check", "twice.npy").err


def test_json_files_that_describe_the_data_do_not_outvote_it():
    datasets.Dataset.from_list(documents()).to_parquet("d/train.parquet")
    write("d/label2id.json", b'{"no": 0}'), write("d/summary.json", b'{"rows": 24}')
    write("d/classes.json", b'["no", "yes"]')
    report = batchlens.check("d")
    assert (report.scanned, report.complete) == (24, True)


@pytest.mark.parametrize("command", COMMANDS)
def test_what_is_left_out_can_be_accepted(cli, command):
    save_lines("d/shard_1_of_2.jsonl", documents())
    assert run_json(cli, *command, "d")[0] == 1
    status, output = run_json(cli, *command, "d", "--ignore", "not-checked")
    assert (status, output["left_out"][0]["what"]) == (0, "shard_0_of_2")


@pytest.mark.parametrize(
    ("store", "name"),
    [*product([save_lines, save_dataset], ["labels", "loss_mask"]), (save_lines, "input_ids")],
)
def test_a_field_that_first_appears_late(store, name, cli):
    late = {"labels": [-100] * 5, "loss_mask": [0] * 5, "input_ids": [5, 6, 7, 8, 9]}[name]
    base = "text" if name == "input_ids" else "input_ids"
    rows = [
        {base: f"Row {n}" if base == "text" else ids(n), name: late if n >= 600 else None}
        for n in range(1000)
    ]
    if store is save_lines:
        rows = [{key: value for key, value in row.items() if value is not None} for row in rows]
    source = store("a.jsonl" if store is save_lines else "d", rows)
    assert left_out(source) == [(name, 400)]
    assert faults(source, select=["empty-data"]) == {"not-checked": list(range(600, 1000))}
    if name != "input_ids":  # What the finding suggests works.
        assert f"--field {name}={name}" in str(*batchlens.check(source).left_out)
        assert faults(source, fields={name: name})["no-targets"] == list(range(600, 1000))
        assert left_out(source, fields={name: ""}) == []


@pytest.mark.parametrize(
    ("name", "values", "is_flagged"),
    [
        ("policy_mask", [0, 1, 1, 1], True),
        ("answer_mask", [1, 1], True),
        ("train_on", [False, False, True, True, True], True),
        ("w", [0.0, 0.0, 0.5, 1.0, 1.0], True),
        ("gold", [-100, -100, 6, 8, 9], True),
        ("keyword_mask", [0] * 5, True),
        ("sentiment_labels", [0] * 5, True),
        ("loss_type_mask", [0] * 5, True),
        ("loss_mask", [0, None, 1, 1, 1], True),
        ("special_tokens_mask", [1, 0, 0, 0, 1], False),
        ("image_mask", [0, 1, 1, 0, 0], False),
        ("global_attention_mask", [1, 0, 0, 0, 0], False),
        ("token_level_scores", [0.0, 0.0, 0.0, 0.0, 1.0], False),
        ("pos", [0, 1, 7, 3, 0], False),
        ("topics", [0, 1, 0], False),
        ("weight", 0.5, False),
    ],
)
@pytest.mark.parametrize("store", [save_lines, save_dataset])
def test_a_mask_under_a_name_that_we_do_not_know(store, name, values, is_flagged):
    rows = [{"input_ids": ids(n), name: values} for n in range(9)]
    source = store("a.jsonl" if store is save_lines else "d", rows)
    assert left_out(source) == ([(name, 9)] if is_flagged else [])


def test_a_mask_that_some_rows_lack_or_that_a_class_label_hides():
    rows = [{"input_ids": ids(n), "loss_mask": [0, 0, 1, 1, 1]} for n in range(9)]
    parts = rows, [{"input_ids": ids(n)} for n in range(9, 12)]
    joined = datasets.concatenate_datasets(list(map(datasets.Dataset.from_list, parts)))
    assert faults(joined) == {"not-checked": [9, 10, 11]}
    labelled = [row | {"label": True} for row in rows]
    assert left_out(labelled) == [("loss_mask", 9)]
    assert left_out(labelled, fields={"labels": ""}) == []


def test_a_mask_that_the_collator_turns_into_labels_is_covered():
    source = save_lines("a.jsonl", [{"input_ids": ids(n), "on": [0, 0, 1, 1, 1]} for n in range(9)])
    write_code("""
        import numpy as np
        def collate(rows):
            ids, on = (np.array([row[name] for row in rows]) for name in ("input_ids", "on"))
            return {"input_ids": ids, "labels": np.where(on, ids, -100)}
    """)
    assert left_out(source) == [("on", 9)]
    assert left_out(source, collate="lens.py:collate") == []


def chat(text, **more):
    return {
        "messages": [{"role": "user", "content": text}, {"role": "assistant", "content": "Yes."}]
    } | more


@pytest.mark.parametrize(
    "make",
    [
        lambda text, n: chat(text, id=n),
        lambda text, n: chat(text, extra_info={"index": n, "split": str(n), "question": text}),
        lambda text, n: chat(text, annotator=f"number {n}", score=n / 2, meta={"row": n}),
        lambda text, n: {"text": text, "url": f"https://example.com/{n}", "crawl": f"c{n}"},
        lambda text, n: {"prompt": text, "chosen": "Yes.", "rejected": "No.", "source": str(n)},
        lambda text, n: {"premise": text, "hypothesis": "It is so.", "label": 1, "idx": n},
        lambda text, n: {
            "problem": text,
            "solution": "4",
            "qid": n,
            "questionId": n,
            "url": str(n),
        },
    ],
)
def test_a_leak_is_found_behind_columns_that_differ(make):
    save_lines("d/train.jsonl", [make(text, n) for n, text in enumerate(texts()[:12])])
    save_lines("d/test.jsonl", [make(text, 100 + n) for n, text in enumerate(texts()[10:])])
    assert faults("d") == {"split-overlap": [0, 1]}


@pytest.mark.parametrize(
    "make",
    [
        lambda n: chat("What is this?", images=[f"{n}.jpg"]),
        lambda n: {"prompt": "Name a number.", "chosen": "Two.", "rejected": str(n)},
        lambda n: {"prompt": "Name a number.", "gold": str(n)},
        lambda n: {"text": "Good morning.", "audio_path": f"{n}.wav"},
        lambda n: {"question": "Is it so?", "passage": texts()[n], "answer": "yes"},
        lambda n: {"source": f"Word {n}", "target": "It is not known to me."},
        lambda n: {"instruction": "Spell it.", "word": f"w{n}", "output": "No."},
        lambda n: chat("What do these say?", documents=[{"text": texts()[n]}]),
        lambda n: {"sentence": "Good morning.", "path": f"{n}.mp3"},
        lambda n: {"text": "The food was good.", "aspect": f"dish{n}", "label": 1},
        lambda n: {"caption": "A dog on a beach.", "url": f"https://example.com/{n}"},
        lambda n: chat(texts()[n], ratings=[4, 5, 3][: 2 + n // 8]) if n else chat("Hello."),
        lambda n: {"text": "A dog on a beach.", "url": f"https://example.com/{n}.jpg"},
        lambda n: chat("Add them.", extra_info={"note": texts()[0], "numbers": n}),
        lambda n: {"translation": {"en": "It is not known to me.", "id": f"Kata {n}"}},
        lambda n: {"user_id": n, "item_id": 7, "rating": 5},
    ],
)
def test_samples_that_differ_in_content_are_no_duplicates(make):
    assert faults(save_lines("a.jsonl", map(make, range(9)))) == {}


def test_the_verdict_says_what_was_not_looked_at(cli, sft):
    def verdict(*words):
        return cli("check", *words).out.splitlines()[2]

    raw = save_lines("raw.jsonl", map(chat, texts(5)))
    bare = save_lines("bare.jsonl", [{"input_ids": ids(n)} for n in range(5)])
    shutil.copy(raw, save_lines("d/train.jsonl", documents()).with_name("test.jsonl"))
    assert verdict(raw).endswith("stored values of all 5 samples; no token or label was read.")
    assert verdict(bare) == "No findings in the tokens of all 5 samples; no label was read."
    assert verdict("d").endswith("29 samples; no token or label was read in test.")
    assert verdict(sft, "--limit", 4).endswith("tokens and labels of the first 8 samples.")
    assert verdict(sft, "--split", "test").endswith("of test; not checked: the split train.")


def test_tokens_in_a_file_that_is_named_like_weights():
    save_lines("d/train.jsonl", documents())
    save_file({"score.weight": np.ones((2, 8), np.float32)}, "d/adapter_model.safetensors")
    write("d/broken_model.safetensors")
    assert left_out("d") == []
    save_file({"input_ids": np.full((2, 8), 300)}, "d/reward_model.safetensors")
    assert left_out("d") == [("reward_model.safetensors", 1)]


def test_labels_that_only_the_names_of_folders_hold():
    rows = [{"input_ids": ids(n), "label": n % 2, "day": n % 3} for n in range(9)]
    table = pa.Table.from_pylist(rows)
    pq.write_to_dataset(table, "by_label", partition_cols=["day", "label"])
    assert left_out("by_label") == [("label", 1)]
    pq.write_to_dataset(table, "by_day", partition_cols=["day"])
    save_lines("kept/label=0/part-0.jsonl", rows[::2])
    assert left_out("by_day") == left_out("kept") == []


@pytest.mark.parametrize("printed", [str, lambda row: str(np.array(row)), json.dumps])
@pytest.mark.parametrize("store", [save_lines, save_dataset])
@pytest.mark.parametrize(("name", "row"), [("labels", [-100] * 5), ("loss_mask", [False] * 5)])
def test_labels_or_a_mask_that_were_stored_as_text(name, row, store, printed):
    rows = [{"input_ids": ids(n), name: printed(row)} for n in range(9)]
    source = store("a.jsonl" if store is save_lines else "d", rows)
    assert left_out(source) == [("samples of train", 9)]


def test_labels_stand_in_for_a_missing_mask_and_not_for_a_broken_one():
    masks = [[1] * 5] * 6 + [None, str([0] * 5), [0, None, 0, 0, 0]]
    rows = [{"input_ids": ids(n), "labels": ids(n), "loss_mask": m} for n, m in enumerate(masks)]
    assert faults(save_lines("a.jsonl", rows))["not-checked"] == [7, 8]


@pytest.mark.parametrize("label", ["[18, 25]", "1", "1.5", "true", "2024-01-01"])
def test_a_class_may_be_named_with_numbers(label):
    report = batchlens.check([{"input_ids": ids(n), "label": label} for n in range(9)])
    assert report.complete


@pytest.mark.parametrize(
    ("name", "values", "is_flagged"),
    [
        ("targets", [-100] * 5, True),
        ("targets", [-100, 5, 6, 8, 9], False),
        ("targets", [5, 6, 8, 9, -100], False),
        ("shift_labels", [5, 6, 8, 9, -100], False),
        ("ner_tags", [0, 1], False),
        ("label", 1, False),
    ],
)
def test_a_second_field_of_labels(name, values, is_flagged):
    rows = [{"input_ids": ids(n), "labels": [-100, 5, 6, 8, 9], name: values} for n in range(9)]
    assert left_out(save_lines("a.jsonl", rows)) == ([(name, 9)] if is_flagged else [])


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (documents, ["--model", "a tokenizer", "a collator", "a tokenizer or --model"]),
        (batch, ["--event-names"]),
        (samples, ["--context"]),
    ],
)
def test_skipped_rules_are_listed_under_the_option_that_would_turn_them_on(make, options, cli):
    rows = make()
    if make is documents:
        rows = [row | {"image_grid_thw": [1, 2, 2]} for row in rows]
    torch.save(rows, "a.pt")
    out = cli("check", "a.pt", "--verbose").out
    assert all(f"Skipped (needs {option}" in out for option in options), out
    assert "Skipped (not for this data)" in out and "needs preference pairs" not in out
