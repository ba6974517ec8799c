"""Exports equal a direct call of the real collators, and the changes are described correctly."""

import json
from importlib import import_module

import datasets
import numpy as np
import pytest
import torch

import batchlens
from tests.support.data import (
    BERT,
    SENTENCES,
    SMOL,
    T5,
    chat_rows,
    hf,
    save_dataset,
    save_lines,
    write_code,
)


def texts(name):
    return [dict(hf(name)(text)) for text in SENTENCES]


def unlabelled_chats():
    return [{"input_ids": row["input_ids"]} for row in chat_rows(4)]


def pairs():
    ids = hf(SMOL)(SENTENCES)["input_ids"]
    return [{"prompt_ids": a, "chosen_ids": a[:3], "rejected_ids": a[3:]} for a in ids]


CASES = {
    "seq2seq": (
        "transformers:DataCollatorForSeq2Seq",
        T5,
        {"pad_to_multiple_of": 8},
        lambda: [dict(hf(T5)(text, text_target=text[: n * 7])) for n, text in enumerate(SENTENCES)],
    ),
    "causal": (
        "transformers:DataCollatorForLanguageModeling",
        SMOL,
        {"mlm": False},
        unlabelled_chats,
    ),
    "masked": (
        "transformers:DataCollatorForLanguageModeling",
        BERT,
        {"seed": 7},
        lambda: texts(BERT),
    ),
    "padding": (
        "transformers:DataCollatorWithPadding",
        BERT,
        {},
        lambda: [{**row, "label": n % 2} for n, row in enumerate(texts(BERT))],
    ),
    "flattening": (
        "transformers:DataCollatorWithFlattening",
        None,
        {"return_flash_attn_kwargs": True},
        lambda: chat_rows(4),
    ),
    "sft-packed": (
        "trl.trainer.sft_trainer:DataCollatorForLanguageModeling",
        None,
        {"pad_token_id": 2, "padding_free": True},
        lambda: [
            {"input_ids": r["input_ids"], "seq_lengths": [9, len(r["input_ids"]) - 9]}
            for r in chat_rows(4)
        ],
    ),
    "preference": (
        "trl.trainer.dpo_trainer:DataCollatorForPreference",
        None,
        {"pad_token_id": 2},
        pairs,
    ),
}
PACKED = "causal, packed, labels aligned", "packed into one row with the others, from position 58"
EXPECTED = {
    "seq2seq": ("seq2seq", "target: padded with"),
    "causal": ("causal, labels aligned", "masked the EOS label <|im_end|> × 3"),
    "masked": ("masked LM", "replaced"),
    "padding": ("classification", "dropped label"),
    "flattening": PACKED,
    "sft-packed": PACKED,
    "preference": ("preference", "dropped prompt_ids"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_export_equals_a_direct_call(case):
    spec, tokenizer, arguments, make = CASES[case]
    rows, indices = make(), [3, 0, 2]
    data = batchlens.open(
        save_dataset("d", rows), tokenizer=tokenizer, collate=spec, arguments=arguments
    )
    dump = json.loads(data.export("out.json", indices).read_text())
    module, name = spec.split(":")
    given = {**arguments, **({"tokenizer": hf(tokenizer)} if tokenizer else {})}
    expected = getattr(import_module(module), name)(**given)([rows[index] for index in indices])
    assert list(dump["_batchlens"]["fields"]) == list(expected)
    for key, value in expected.items():
        assert dump[key] == torch.as_tensor(value).tolist()
        if torch.is_tensor(value):
            assert f"torch.{dump['_batchlens']['fields'][key]['dtype']}" == str(value.dtype)
    assert (dump["sample_indices"], dump["_batchlens"]["collator"]) == (indices, spec)
    reading, changes = data._dataset.collated_reading(0, indices)
    convention, expected_note = EXPECTED[case]
    assert str(reading.convention) == str(batchlens.open("out.json").convention) == convention
    assert any(expected_note in note.text for note in changes.notes), changes.notes
    serious = [note.text for note in changes.notes if note.tone in ("error", "warning")]
    assert len(serious) == (case == "causal"), serious


def changes(cli, body, row):
    write_code(f"""
        def collate(samples):
            ids, labels = samples[0]["input_ids"], samples[0]["labels"]
            return {body}
    """)
    words = ("show", save_lines("a.jsonl", [row]), "--collate", "lens:collate", "--json")
    return cli(*words).json["samples"][0]["changes"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("[ids], [labels]", ["nothing changed"]),
        ("[ids[:4]], [labels[:4]]", ["cut off 2 tokens at the end, 2 of them trained"]),
        ("[ids[2:]], [labels[2:]]", ["cut off 2 tokens at the start"]),
        ("[ids], [ids]", ["unmasked 2 labels that the sample ignores"]),
        ("[ids], [labels[:-1] + [-100]]", ['masked 1 label: "15" × 1']),
        ("[ids], [labels[:-1] + [77]]", ["changed 1 label"]),
        (
            "[ids], [labels[1:] + [-100]]",
            ["was causal, labels aligned, and now reads as causal, labels pre-shifted"],
        ),
        (
            "[ids + [0] * 3], [labels + [-100] * 3]",
            ["padded with 3 × id 0, with no mask to say so"],
        ),
        ("[[1] + ids], [[-100] + labels]", ["added 1 token"]),
        (
            "dict(input_ids=[[0] + ids], labels=[[-100] + labels], attention_mask=[[0] + [1] * 6])",
            ["padded with 1 token on the left", "added attention_mask"],
        ),
        (
            "dict(input_ids=[ids + [0]], labels=[labels + [0]], attention_mask=[[1] * 6 + [0]])",
            ["1 padding token trained", "padded with 1 token on the right", "added attention_mask"],
        ),
    ],
)
def test_what_the_collator_changed(cli, body, expected):
    row = {"input_ids": [10, 11, 12, 13, 14, 15], "labels": [-100, -100, -100, 13, 14, 15]}
    assert changes(cli, body, row) == expected


def test_a_files_samples_arrive_as_its_library_would_give_them(cli):
    write_code("""
        def describe(value):
            parts = value.values() if isinstance(value, dict) else value
            return f"{type(value).__name__} {[type(part).__name__ for part in parts]}"
        def collate(samples): return {"kinds": list(map(describe, samples))}
    """)
    row = {"input_ids": torch.ones(2).long(), "b": np.ones(2), "c": [1, 2], "d": 3}
    torch.save([row], "dicts.pt")
    torch.save([(row["input_ids"], 1)], "tuples.pt")
    stored = datasets.Dataset.from_list([{"input_ids": [1, 2], "n": 3, "text": "a"}])
    stored.save_to_disk("plain")
    stored.with_format("torch", ["input_ids", "n"]).save_to_disk("formatted")
    for source, kinds in {
        "dicts.pt": "dict ['Tensor', 'ndarray', 'list', 'int']",
        "tuples.pt": "tuple ['Tensor', 'int']",
        "plain": "dict ['list', 'int', 'str']",
        "formatted": "dict ['Tensor', 'Tensor']",
    }.items():
        dump = cli("export", source, "--collate", "lens:collate", "--out", "-").json
        assert dump["kinds"] == [kinds]


@pytest.mark.parametrize(
    "name", ["as_tuple", "as_dataclass", "as_array", "make", "Made", "instance", "asks", "same"]
)
def test_what_a_collator_may_be_and_return(cli, name):
    write_code("""
        import dataclasses, numpy
        @dataclasses.dataclass
        class Batch:
            input_ids: object
        def as_array(samples): return numpy.array([sample["input_ids"] for sample in samples])
        def as_tuple(samples): return as_array(samples), numpy.zeros(len(samples))
        def as_dataclass(samples): return Batch(as_array(samples))
        def make(max_seq_len): return as_array
        def asks(samples, max_seq_len): return as_array(samples)[:, :max_seq_len]
        def same(samples): return samples
        class Made:
            def __call__(self, samples): return as_array(samples)
        instance = Made()
    """)
    path = save_lines("a.jsonl", [{"input_ids": [5, 6]}, {"input_ids": [7, 8]}])
    words = ("--collate", f"lens:{name}", "--max-seq-len", 2, "--idx", 1, 0, "--out", "-")
    assert cli("export", path, *words).json["input_ids"] == [[7, 8], [5, 6]]


def test_a_collator_that_fails_drops_rows_or_returns_nothing(cli):
    write_code("""
        def fails(samples): return samples[0]["nope"]
        def nothing(samples): pass
        def drops(samples): return {"input_ids": [s["input_ids"] for s in samples[1:]]}
    """)
    path = save_lines("a.jsonl", [{"input_ids": [n]} for n in range(3)])
    failed = cli("export", path, "--collate", "lens:fails")
    assert "KeyError: 'nope'.\n  lens.py:2 in fails" in failed.err
    assert "returned None, not a batch" in cli("show", path, "--collate", "lens:nothing").err
    assert "made 2 rows from 3 samples" in cli("show", path, "--collate", "lens:drops").out
    assert "does not name a collator" in cli("show", path, "--collate", "drops").err
    assert cli("show", path, "--collate", "lens:fails", "--stage", "sample").status == 0


def test_a_loaders_collator_keeps_its_own_arguments_and_gets_batch_encodings(cli):
    write_code("""
        import functools, torch, transformers
        def collate(samples, max_seq_len):
            ids = [sample.pop("input_ids")[:max_seq_len] for sample in samples]
            kinds = [type(sample).__name__ for sample in samples]
            return transformers.BatchEncoding({"input_ids": ids, "kind": kinds})
        rows = [transformers.BatchEncoding({"input_ids": [5, 6, 7]})]
        def pipeline(max_seq_len):
            bound = functools.partial(collate, max_seq_len=2)
            return torch.utils.data.DataLoader(rows, collate_fn=bound)
    """)
    dump = cli("export", "lens:pipeline", "--max-seq-len", 1, "--idx", 0, 0, "--out", "-").json
    assert (dump["input_ids"], dump["kind"][0]) == ([[5, 6]] * 2, "BatchEncoding")


def test_rows_that_were_sorted_are_matched_to_their_samples(cli):
    write_code("""
        def by_length(samples):
            samples.sort(key=lambda sample: -len(sample["input_ids"]))
            return {"input_ids": [sample["input_ids"] for sample in samples]}
        def time_major(samples): return {"input_ids": [[5] * len(samples)] * 8}
    """)
    path = save_lines("a.jsonl", [{"input_ids": [5, 6]}, {"input_ids": [5, 6, 7, 8]}])
    words = (path, "--idx", 0, 1, "--collate")
    first = cli("show", *words, "lens:by_length", "--json").json["samples"][0]
    assert (first["input_ids"], first["changes"]) == ([5, 6], ["moved to row 1 of the batch"])
    assert cli("export", *words, "lens:by_length", "--out", "-").json["sample_indices"] == [1, 0]
    assert "made 8 rows from 2 samples" in cli("show", *words, "lens:time_major").out


def test_what_a_collator_did_to_events_and_their_targets(cli):
    write_code("""
        def collate(samples):
            rows = [sample["event_sequence"][::-1] for sample in samples[::-1]]
            return {"event_type_ids": [[1] * len(row) for row in rows],
                    "timestamps": [[event["timestamp"] for event in row] for row in rows],
                    "labels_mask": [[0, 0]] * len(rows)}
    """)
    events = [[{"timestamp": first + n} for n in range(3)] for first in (10, 20)]
    path = save_lines("a.jsonl", [{"event_sequence": e, "labels_mask": [1, 1]} for e in events])
    shown = cli("show", path, "--collate", "lens:collate", "--json").json["samples"][0]
    assert shown["changes"][:3] == [
        "changed the values of labels_mask",
        "the events are no longer in time order",
        "moved to row 1 of the batch",
    ]
