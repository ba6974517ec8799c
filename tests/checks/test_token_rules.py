"""Tokens, packing and duplicates."""

import numpy as np
import pytest
import torch
import transformers

from tests.support.data import BERT, GPT2, SMOL, T5, hf
from tests.support.rules import (
    EOS,
    IM_END,
    causal,
    chats,
    documents,
    faults,
    finding,
    padded,
    places,
    planted,
    put,
    report_on,
    texts,
)
from tests.support.trainers import encoded, flattened, translations

BART = "facebook/bart-large-cnn"


def test_double_bos():
    rows = [causal([EOS, *row["input_ids"]]) for row in documents()]
    rows = planted(
        rows, lambda row: padded(causal([EOS, *row["input_ids"]]), 60, EOS, left=True), 7
    )
    assert faults(rows, GPT2) == {"double-bos": [7]}
    twice = [dict(hf(BERT)(f"[CLS] {text}")) for text in texts(2)]
    assert places(finding("double-bos", twice, BERT)) == [(0, "input_ids", 1), (1, "input_ids", 1)]


def test_double_bos_opens_a_document():
    rows = [
        {"input_ids": [EOS] * (1 + (n == 2)) + r["input_ids"]} for n, r in enumerate(documents(4))
    ]
    assert faults(transformers.DataCollatorWithFlattening()(rows), GPT2) == {"double-bos": [0]}


def test_double_bos_look_alikes():
    unmasked = [{"input_ids": [EOS] * n + row["input_ids"]} for n, row in enumerate(documents(6))]
    assert faults(unmasked, GPT2) == {}
    rows = [dict(hf(BART)(a, b, text_target=b)) for a, b in zip(texts(), texts()[1:], strict=False)]
    assert faults([{**row, "labels": [2, *row["labels"]]} for row in rows], BART) == {}


@pytest.mark.parametrize("masked", [True, False])
def test_repeated_stop(masked):
    rows = [causal(row["input_ids"][:-1]) for row in chats()]
    rows = planted(rows, lambda row: causal([*row["input_ids"], IM_END]), 3, 4)
    rows = [{k: v for k, v in row.items() if masked or k != "attention_mask"} for row in rows]
    assert faults(rows, SMOL) == {"repeated-stop": [3, 4]}


def test_an_end_of_turn_and_then_an_end_of_text_is_no_repeat():
    assert faults([causal([*row["input_ids"][:-1], 0]) for row in chats()], SMOL) == {}


@pytest.mark.parametrize(
    "text", ["Bye<|endoftext|>", 'said "(<|endoftext|>)".', "a.<|endoftext|>\n"]
)
def test_special_tokens_as_text_whatever_the_edges_merge_with(text):
    def spelled(n):
        return causal([*hf(GPT2)(f"{n} {text}", split_special_tokens=True)["input_ids"], EOS])

    rows = documents(40)
    rows[6] = spelled(6)
    assert faults(rows, GPT2) == {}
    assert faults(rows, GPT2, notes=True) == {"special-token-as-text": [6]}
    rows = list(map(spelled, range(4)))
    assert faults(rows, GPT2) == {"special-token-as-text": [0, 1, 2, 3]}
    assert "<" in finding("special-token-as-text", rows, GPT2).excerpt.marked


def as_pieces(text, name=GPT2):
    return causal(hf(name)(text, split_special_tokens=True)["input_ids"])


@pytest.mark.parametrize(("name", "stop"), [(GPT2, "<|endoftext|>"), (SMOL, "<|im_end|>\n")])
def test_a_spelled_stop_is_one_fault(name, stop):
    rows = [as_pieces(text + stop, name) for text in texts()]
    assert faults(rows, name) == {"special-token-as-text": list(range(24))}


def test_one_spelled_stop_is_no_quotation_and_hides_no_missing_one():
    rows = planted(documents(40), lambda _: as_pieces("The end.<|endoftext|>"), 6)
    assert faults(rows, GPT2) == {"special-token-as-text": [6]}
    rows[7], rows[8] = as_pieces("So.<|endoftext|> no"), as_pieces("So.<|ENDOFTEXT|>")
    assert faults(rows, GPT2) == {"special-token-as-text": [6, 7], "eos-missing": [7, 8]}


def test_a_stream_with_spelled_separators_is_one_fault():
    ids = as_pieces("<|endoftext|>".join(texts(200)))["input_ids"]
    rows = [{"input_ids": np.array([n, *ids[n:][:1023]])} for n in range(1000)]
    assert list(faults(rows, GPT2)) == ["special-token-as-text"]


def test_text_that_only_resembles_a_special_token():
    near = ["<|endoftext", "< | endoftext | >", "<|ENDOFTEXT|>", "a <| b |> c"]
    rows = [causal([*hf(GPT2)(text)["input_ids"], EOS]) for text in near]
    assert faults(rows, GPT2, notes=True) == {}


def test_unknown_tokens():
    rows = translations()
    rows[5] = dict(hf(T5)("Write a set.", text_target="It is {1, 2}."))
    rows[6] = dict(hf(T5)(f"{texts()[6]} {{", text_target="A brace."))
    assert faults(rows, T5) == {"unknown-tokens": [5]}
    assert places(finding("unknown-tokens", rows, T5))[0][1] == "labels"
    often = [dict(hf(T5)(f"{text} 日 x 本", text_target=str(n))) for n, text in enumerate(texts(4))]
    assert faults(often, T5) == {"unknown-tokens": [0, 1, 2, 3]}
    assert "unknown-tokens" in report_on(documents(), GPT2).skipped


def test_attention_hole():
    rows = planted(documents(), put(4, 0, "attention_mask"), 11)
    rows = planted(rows, put(4, -100, "labels"), 11)
    assert places(finding("attention-hole", rows)) == [(11, "attention_mask", 4)]
    both = [padded(padded(row, 50, EOS), 60, EOS, left=True) for row in documents()]
    assert faults(both, GPT2) == {}


@pytest.mark.parametrize("option", ["return_flash_attn_kwargs", "return_seq_idx"])
def test_positions_not_reset(option):
    batch = flattened(**{option: True})
    batch["position_ids"] = torch.arange(batch["input_ids"].shape[1])[None]
    assert faults(batch, SMOL) == {"positions-not-reset": [0]}
    second = len(chats()[0]["labels"])
    assert places(finding("positions-not-reset", batch)) == [(0, "position_ids", second)]


def test_positions_that_count_past_an_eos_alone_are_fine():
    rows = [{**row, "position_ids": list(range(len(row["labels"])))} for row in chats()]
    assert faults(rows, SMOL, notes=True) == {}
    row = {"input_ids": [5, 6, 7, 8, 9], "seq_lengths": [3, 2], "position_ids": [0, 1, 2, 3, 4]}
    assert faults([row]) == {"positions-not-reset": [0]}


def test_a_mask_cancels_packing():
    batch = flattened()
    ones = torch.ones_like(batch["input_ids"])
    assert faults({**batch, "attention_mask": ones}, SMOL) == {"mask-cancels-packing": [0]}
    numbered = (batch["position_ids"] == 0).cumsum(1)
    assert faults({**batch, "attention_mask": numbered}, SMOL) == {}
    blocks = (numbered[:, :, None] == numbered[:, None, :])[:, None].tril()
    assert faults({**batch, "attention_mask": blocks}, SMOL) == {}


@pytest.mark.parametrize("left", [False, True])
def test_positions_that_restart_in_padding_are_no_packing(left):
    rows = [padded(row, 48, EOS, left=left) for row in documents()]
    for row in rows:
        mask = np.array(row["attention_mask"])
        row["position_ids"] = np.where(mask, mask.cumsum() - 1, 1)
    assert faults(rows, GPT2, notes=True) == {}


def test_a_label_that_crosses_documents_is_a_note():
    rows = [{"input_ids": row["input_ids"]} for row in documents(3)]
    batch = transformers.DataCollatorWithFlattening()(rows)
    assert faults(batch, GPT2, notes=True) == {}
    batch["labels"] = batch["input_ids"]
    assert faults(batch, GPT2, notes=True) == {"label-crosses-documents": [0]}
    assert faults(batch, GPT2) == {}


def test_a_stream_with_no_separators():
    text = hf(SMOL)(" ".join(texts(200)), verbose=False)["input_ids"]
    ids = np.array([text[n:][:1000] for n in range(1000)])
    assert faults({"input_ids": ids, "labels": ids}, SMOL) == {"no-separators": []}
    assert "Megatron" not in finding("no-separators", {"input_ids": ids}, SMOL).fix
    ragged = [{"input_ids": np.append(row, row[: n % 9])} for n, row in enumerate(ids)]
    assert "differ in length" in finding("no-separators", ragged, SMOL).fix
    assert faults({"input_ids": ids[:999], "labels": ids[:999]}, SMOL) == {}
    ids[::50, 7] = hf(SMOL).bos_token_id
    assert faults({"input_ids": ids, "labels": ids}, SMOL) == {}


def test_duplicates_count_the_copies_padding_aside():
    rows = documents()
    rows += [padded(rows[3], 60, EOS), padded(rows[3], 70, EOS, left=True), rows[9]]
    assert faults(rows, GPT2) == {"duplicate-samples": [24, 25, 26]}
    assert "In #24: it repeats #3" in finding("duplicate-samples", rows).message
    many = [causal([n, n + 1, EOS]) for n in range(200)]
    assert finding("duplicate-samples", [*many, many[0]]).severity == "info"


def test_duplicate_look_alikes():
    same = translations()[0]
    assert faults([{**same, "labels": [n + 5, 1]} for n in range(4)], T5) == {}
    assert faults([{**encoded()[0], "label": n} for n in range(4)], BERT) == {}
    assert faults([causal(documents()[0]["input_ids"], n) for n in (2, 4)], GPT2) == {}
    pictured = [{**documents()[0], "pixel_values": np.full((3, 2, 2), n / 2)} for n in range(3)]
    assert faults(pictured) == {}


def test_untokenized_text_has_duplicates_too():
    assert faults([{"text": text} for text in "abcb"]) == {"duplicate-samples": [3]}


def test_split_overlap_whatever_the_padding_and_the_dtype():
    rows = documents()
    leaked = {k: np.array(v, np.int32) for k, v in padded(rows[2], 64, EOS).items()}
    splits = {"test": [rows[20], leaked, rows[21]], "train": rows[:20]}
    found = finding("split-overlap", splits, GPT2)
    assert (found.split, places(found)) == ("test", [(1, None, None)])
    assert found.message == "The sample is also in train. In #1: it is #2 there."
    assert faults({"test": rows[20:], "train": rows[:20]}, GPT2) == {}


def without(name, **others):
    return lambda row: {**{key: value for key, value in row.items() if key != name}, **others}


def classified():
    return [{**row, "label": n % 2} for n, row in enumerate(encoded())]


def spoken():
    return [
        {"input_features": np.arange(80.0 * 4).reshape(80, 4) + n, "labels": [5, 6 + n, 7]}
        for n in range(24)
    ]


@pytest.mark.parametrize(
    ("make", "withhold", "tokenizer"),
    [
        (classified, without("label"), BERT),
        (classified, without("label", label=-1), BERT),
        (classified, without("label", label=None), BERT),
        (translations, without("labels"), T5),
        (documents, without("labels"), GPT2),
        (spoken, without("labels"), None),
        (lambda: [{"text": text, "label": 1} for text in texts()], without("label"), None),
    ],
)
@pytest.mark.parametrize("unlabelled", ["test", "train"])
def test_split_overlap_where_one_split_withholds_its_labels(make, withhold, tokenizer, unlabelled):
    rows = make()
    splits = {"train": rows[:20], "test": [rows[20], rows[2], rows[21], rows[7]]}
    splits[unlabelled] = list(map(withhold, splits[unlabelled]))
    found = finding("split-overlap", splits, tokenizer)
    assert ([place.index for place in found.where], found.count) == ([1, 3], 2)
    assert found.note == "it is #2 there"


def test_the_same_input_with_another_label_is_no_overlap_and_no_duplicate():
    rows = classified()
    others = [{**rows[2], "label": label} for label in (1, 2)]
    assert faults({"train": rows, "test": others}, BERT) == {}


@pytest.mark.parametrize("pattern", [[7], [7, 8, 9], list(range(20, 30))])
def test_repetition_is_a_note(pattern):
    rows = planted(documents(), lambda _: causal([100, 101, *(pattern * 90)[:90], EOS]), 8)
    assert faults(rows, GPT2, notes=True) == {"repetition": [8]}


@pytest.mark.parametrize("tokenizer", [GPT2, None])
def test_padding_is_no_repetition(tokenizer):
    rows = [padded(row, 400, EOS) for row in documents()]
    assert faults(rows, tokenizer, notes=True) == {}
    assert faults([{"input_ids": row["input_ids"]} for row in rows], tokenizer, notes=True) == {}


def test_a_pandas_index_does_not_hide_duplicates():
    import pandas

    frame = pandas.DataFrame({"text": ["one", "two", "one"]}, index=[4, 9, 11])
    frame.to_parquet("indexed.parquet")
    assert faults("indexed.parquet") == {"duplicate-samples": [2]}
