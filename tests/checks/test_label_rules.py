"""Labels, stop tokens, padding and turns."""

import numpy as np
import pytest
import transformers
from trl.trainer.dpo_trainer import DataCollatorForPreference

from tests.support import events
from tests.support.data import BERT, GPT2, SMOL, T5, chat_rows, hf
from tests.support.rules import (
    EOS,
    IM_END,
    causal,
    chat,
    chats,
    cut,
    dialogue,
    documents,
    faults,
    finding,
    padded,
    places,
    planted,
    put,
    stream,
    texts,
)
from tests.support.trainers import encoded, megatron, pairs, torchtune, translations, trl_rows

ALL = list(range(24))


def unlabelled(row):
    row["labels"] = [-100] * len(row["labels"])


def test_no_targets_from_masking():
    rows = planted(chats(), unlabelled, 3, 17)
    assert faults(rows, SMOL) == {"no-targets": [3, 17]}
    found = finding("no-targets", rows, SMOL)
    assert places(found)[0] == (3, "labels", None)
    assert "truncated" not in found.message


def test_no_targets_from_truncation():
    rows = planted(chats(), lambda _: cut(chat([("user", "word " * 200)]), 128), 3)
    assert faults(rows, SMOL) == {"no-targets": [3]}
    assert "truncated: it ends at the longest length, 128" in finding("no-targets", rows).message


def test_no_targets_under_a_loss_mask_and_in_seq2seq():
    rows = planted(trl_rows(), lambda r: {**r, "completion_mask": [0] * len(r["input_ids"])}, 5)
    assert faults(rows, SMOL) == {"no-targets": [5]}
    assert faults(planted(translations(), unlabelled, 2), T5) == {"no-targets": [2]}


def target(*ids):
    return lambda row: {**row, "labels": list(ids)}


def test_a_target_that_is_only_the_stop_token():
    rows = planted(translations(), target(*hf(T5)(text_target="")["input_ids"]), 0, 7)
    assert faults(rows, T5) == {"no-targets": [0, 7]}
    assert "only its stop token" in finding("no-targets", rows, T5).message
    for pad in (-100, 0):
        batch = transformers.DataCollatorForSeq2Seq(hf(T5), label_pad_token_id=pad)(rows)
        assert places(finding("no-targets", batch, T5)) == [(0, "labels", 0), (7, "labels", 0)]
    silent = planted(chats(), lambda _: chat([("user", "Well?"), ("assistant", "\n")]), 4)
    assert faults(silent, SMOL) == {"no-targets": [4]}


def test_a_short_target_is_not_an_empty_one():
    for text in ("yes", "<extra_id_0>"):
        rows = planted(translations(), target(*hf(T5)(text_target=text)["input_ids"]), 3)
        assert faults(rows, T5) == {}


def test_empty_labels():
    batch = transformers.DataCollatorForSeq2Seq(hf(T5))(translations())
    cases = [
        (planted(translations(), target(), 2), [2]),
        ({**batch, "labels": batch["labels"][:, :0]}, ALL),
    ]
    for rows, expected in cases:
        assert faults(rows, T5) == {"no-targets": expected}
        assert "The labels are empty." in finding("no-targets", rows, T5).message


@pytest.mark.parametrize("shape", [(3, 0), (3, 0, 4)])
def test_empty_labels_of_events(shape):
    fields = {**events.batch(), "labels": np.ones(shape), "labels_mask": np.ones(shape)}
    assert faults(fields) == {"no-targets": [0, 1, 2]}
    del fields["labels_mask"]
    assert faults(fields) == {"no-targets": [0, 1, 2]}


def test_one_copied_target_among_many_is_a_warning():
    rows = [{"input_ids": [n + 600, 700, 800, 1], "labels": [n + 900, 50, 1]} for n in range(200)]
    rows = planted(rows, lambda row: {**row, "labels": row["input_ids"]}, 150)
    assert faults(rows, T5) == {"copy-task": [150]}


def test_filler_rows_are_not_untrained():
    fillers = [padded(causal([]), 8, IM_END), causal([IM_END], prompt=1)]
    assert faults(chats() + fillers, SMOL) == {}


def test_copy_task_where_the_loss_does_not_shift():
    same = [{**row, "labels": row["input_ids"]} for row in translations()]
    assert faults(same, T5) == {"copy-task": ALL}
    assert faults(transformers.DataCollatorForSeq2Seq(hf(T5))(same), T5) == {"copy-task": ALL}
    assert faults([{**r, "labels": r["input_ids"]} for r in encoded()], BERT) == {"copy-task": ALL}
    nano = [{"x": ids, "y": ids} for ids in stream()]
    assert faults(nano, GPT2) == {"copy-task": ALL}
    assert faults(nano, GPT2, convention="aligned") == {}
    shifted = [{"x": ids[:-1], "y": ids[1:]} for ids in stream()]
    assert faults(planted(shifted, lambda r: {**r, "y": r["x"]}, 9), GPT2) == {"copy-task": [9]}


def test_pre_shifted_labels_under_transformers_names():
    rows = [{"input_ids": r["input_ids"][:-1], "labels": r["labels"][1:]} for r in documents()]
    assert faults(rows, GPT2) == {"label-shift": ALL}
    assert finding("label-shift", rows, GPT2).severity == "warning"
    assert finding("label-shift", rows, model=GPT2).severity == "error"
    assert faults(rows, GPT2, convention="pre-shifted") == {}
    assert faults(megatron(), model=GPT2) == {}


@pytest.mark.parametrize("by", [-2, -1, 1, 5])
def test_labels_that_match_neither_way(by):
    def rolled(row):
        return {**row, "labels": np.roll(row["labels"], by).tolist()}

    assert faults(planted(documents(), rolled, 10, 12), GPT2) == {"label-shift": [10, 12]}
    assert faults(list(map(rolled, documents())), GPT2)["label-shift"] == ALL


def test_one_stray_label_is_a_warning():
    found = finding("label-shift", planted(documents(), put(4, 11, "labels"), 7), GPT2)
    assert (found.severity, places(found)) == ("warning", [(7, "labels", 4)])


def test_bad_labels():
    rows = planted(chats(), put(2, -1, "labels"), 6)
    assert faults(rows, SMOL) == {"bad-label": [6]}
    assert places(finding("bad-label", rows)) == [(6, "labels", 2)]
    past = planted(translations(), put(1, 40000, "labels"), 4)
    assert faults(past, T5) == faults(past, model=T5) == {"bad-label": [4]}
    assert finding("bad-label", past, T5).severity == "warning"
    assert finding("bad-label", past, T5, model=T5).severity == "error"


def test_minus_one_throughout_raises_one_rule_unless_it_is_the_ignore_value():
    rows = [padded(row, 99, IM_END, label=-1) for row in chats()]
    rows = [{**row, "labels": [max(label, -1) for label in row["labels"]]} for row in rows]
    assert faults(rows, SMOL) == {"bad-label": ALL}
    assert faults(rows, SMOL, ignore_index=-1) == {}


def test_class_labels():
    assert faults(encoded(label=lambda n: -1 if n == 3 else n % 2), BERT) == {"bad-label": [3]}
    assert faults({"test": encoded(label=lambda n: -1)}, BERT) == {}


def test_the_lm_collator_masks_the_eos_when_it_is_the_pad_token():
    rows = [{"input_ids": row["input_ids"]} for row in chats()]
    batch = transformers.DataCollatorForLanguageModeling(hf(SMOL), mlm=False)(rows)
    assert faults(batch, SMOL) == {"eos-masked": ALL}


def test_eos_masked_points_at_the_token():
    at = chats()[4]["labels"].index(IM_END)
    found = finding("eos-masked", planted(chats(), put(at, -100, "labels"), 4), SMOL)
    assert places(found) == [(4, "labels", at)]
    assert found.excerpt.marked == "<|im_end|>"
    found = finding("eos-masked", planted(torchtune(), put(at - 1, -100, "labels"), 4), SMOL)
    assert places(found) == [(4, "labels", at - 1)]
    assert found.excerpt.marked == "<|im_end|>"


def test_eos_missing():
    def chopped(row):
        return cut(row, -1)

    assert faults(planted(documents(), chopped, 1, 8), GPT2) == {"eos-missing": [1, 8]}
    assert faults(list(map(chopped, documents())), GPT2) == {"eos-missing": ALL}
    rows = planted(translations(), lambda r: {**r, "labels": r["labels"][:-1]}, 6)
    assert faults(rows, T5) == {"eos-missing": [6]}
    rows = planted(pairs(), lambda r: {**r, "rejected_ids": r["rejected_ids"][:-1]}, 3)
    assert places(finding("eos-missing", rows, SMOL))[0][:2] == (3, "rejected_ids")


def test_eos_missing_inside_a_pack():
    rows = [{"input_ids": row["input_ids"][:-1]} for row in documents()]
    assert faults(transformers.DataCollatorWithFlattening()(rows), GPT2) == {"eos-missing": [0]}


def test_truncated_rows_and_their_share():
    rows = [cut(row, 24) for row in documents()]
    longer = [n for n, row in enumerate(documents()) if len(row["labels"]) > 24]
    assert 0 < len(longer) < 20
    assert faults(rows, GPT2) == {"truncated": longer}
    assert f"{len(longer) / 24:.0%} of the rows" in finding("truncated", rows, GPT2).message
    short = next(n for n in ALL if n not in longer and len(rows[n]["labels"]) < 24)
    rows = planted(rows, lambda row: cut(row, -1), short)
    assert faults(rows, GPT2) == {"truncated": longer, "eos-missing": [short]}


def test_chats_that_are_all_cut_off_are_no_chunks():
    assert faults([cut(row, 24) for row in chats()], SMOL) == {"truncated": ALL}


def test_a_last_short_chunk_is_a_chunk_too():
    assert faults([*map(causal, stream()), causal([5, 6, 7])], GPT2) == {}


def test_padding_supervised():
    rows = [padded(row, 48, EOS) for row in documents()]
    rows = planted(rows, lambda row: {**row, "labels": row["input_ids"]}, 2, 13)
    assert faults(rows, GPT2) == faults(rows) == {"padding-supervised": [2, 13]}
    first = places(finding("padding-supervised", rows, GPT2))[0]
    assert first == (2, "labels", sum(rows[2]["attention_mask"]))


@pytest.mark.parametrize("tokenizer", [T5, None])
def test_seq2seq_labels_padded_with_the_pad_id(tokenizer):
    rows = translations(padding="max_length", max_length=48)
    assert faults(rows, tokenizer) == {"padding-supervised": ALL}


@pytest.mark.parametrize("masked", [False, True])
def test_padding_that_no_mask_marks(masked):
    rows = [causal((row["input_ids"] + [IM_END] * 99)[:99]) for row in chats()]
    rows = [{k: v for k, v in row.items() if masked or k != "attention_mask"} for row in rows]
    assert faults(rows, SMOL) == {"padding-supervised": ALL}


def test_one_closing_eos_may_stand_under_the_padding():
    rows = [padded(cut(row, -1), 48, EOS) for row in documents()]
    for row in rows:
        row["labels"][row["attention_mask"].index(0)] = EOS
    assert faults(rows, GPT2) == {}


def test_prompt_supervised():
    def first_turn_only(row):
        start = next(n for n, label in enumerate(row["labels"]) if label >= 0)
        return causal(row["input_ids"], start)

    rows = planted(chats(), first_turn_only, 5, 6)
    assert faults(rows, SMOL) == {"prompt-supervised": [5, 6]}
    assert finding("prompt-supervised", rows, SMOL).excerpt.marked == "Thanks"
    inverse = [chat(dialogue(n), trained=["user"]) for n in range(3)]
    assert faults(inverse, SMOL) == {"prompt-supervised": [0, 1, 2]}
    assert faults([causal(row["input_ids"]) for row in chats()], SMOL) == {}


def test_prompt_supervised_with_markers_in_ordinary_pieces():
    def row(text, second_is_masked):
        parts = ["### Human: Say a thing.\n### Assistant:", f" {text}\n"]
        parts += ["### Human: And now one more thing, please.\n### Assistant:", " No.<|endoftext|>"]
        ids = [hf(GPT2)(part)["input_ids"] for part in parts]
        labels = [-100] * len(ids[0]) + ids[1] + [-100 if second_is_masked else t for t in ids[2]]
        return {"input_ids": [t for part in ids for t in part], "labels": labels + ids[3]}

    rows = [row(text, n != 2) for n, text in enumerate(texts(6))]
    assert faults(rows, GPT2) == {"prompt-supervised": [2]}


def test_pairs_without_signal():
    rows = planted(pairs(), lambda row: {**row, "rejected_ids": row["chosen_ids"]}, 4)
    rows = planted(rows, lambda row: {**row, "chosen_ids": []}, 9)
    assert faults(rows, SMOL) == {"pair-without-signal": [4, 9]}
    batch = DataCollatorForPreference(pad_token_id=IM_END)(rows[:8])
    assert faults(batch, SMOL) == {"pair-without-signal": [4]}


def test_pairs_that_truncation_makes_equal():
    assert faults(pairs()[:3], SMOL, arguments={"max_seq_len": 6}) == {
        "pair-without-signal": [0, 1, 2]
    }
    assert faults(pairs()[:3], SMOL, arguments={"max_seq_len": 9}) == {}
    batch = DataCollatorForPreference(pad_token_id=IM_END, max_length=6)(pairs()[:3])
    assert faults(batch, SMOL)["pair-without-signal"] == [0, 1, 2]


def test_faulty_first_rows_do_not_turn_the_healthy_ones_into_faults():
    def shifted(row):
        return {**row, "labels": [*row["labels"][1:], -100]}

    first = list(range(10))
    assert faults(planted(chats(100), shifted, *first), SMOL) == {"label-shift": first}
    rows = [{"x": ids[:-1], "y": ids[1:]} for ids in stream(count=100)]
    assert faults(planted(rows, lambda r: {**r, "y": r["x"]}, *first)) == {"copy-task": first}


@pytest.mark.parametrize(
    ("width", "prompts", "rule"),
    [(64, 1, "truncated"), (61, 4, "truncated"), (61, 1, "eos-missing")],
)
def test_rows_of_one_length_with_masked_prompts_and_no_stop_are_no_chunks(width, prompts, rule):
    ids = [token for chunk in stream(80) for token in chunk if token != EOS]
    rows = [ids[n * 7 :][:width] for n in ALL]
    assert faults([causal(ids, 5 + n % prompts) for n, ids in enumerate(rows)], GPT2) == {rule: ALL}


def test_chats_that_are_mostly_cut_in_a_prompt_show_the_limit():
    rows = [cut(row, 39) for row in chats()]
    in_answer = [n for n, row in enumerate(rows) if row["labels"][-1] not in (-100, IM_END)]
    assert 0 < len(in_answer) < 12 and {len(row["labels"]) for row in rows} == {39}
    in_prompt = [n for n, row in enumerate(rows) if set(row["labels"][-4:]) == {-100}]
    assert in_prompt and faults(rows, SMOL) == {"truncated": sorted(in_answer + in_prompt)}


def test_chunks_of_a_stream_of_chats_are_not_truncated():
    whole = {key: [n for row in chats(60) for n in row[key]] for key in chats(1)[0]}
    rows = [{key: whole[key][n * 96 :][:96] for key in whole} for n in ALL]
    assert faults(rows, SMOL) == {}


def packs_of(rows, width):
    """Each starts at a chat, and is full in the middle of a later one."""
    joined = (
        {key: [n for row in rows[first:][:6] for n in row[key]] for key in rows[0]} for first in ALL
    )
    return [cut(row, width) for row in joined]


@pytest.mark.parametrize("width", [128, 160, 200])
def test_packs_that_start_at_a_chat_are_not_truncated(width):
    assert faults(packs_of(chat_rows(30), width), SMOL) == {}
    opened = [causal([EOS, *row["input_ids"][:-1], 13, EOS], 4) for row in documents(30)]
    assert "truncated" not in faults(packs_of(opened, width // 2), GPT2)


def test_long_chats_with_one_system_turn_are_no_packs():
    turns = [[("system", "Be brief."), *dialogue(n), ("user", "More.")] for n in ALL]
    rows = [cut(chat([*each, ("assistant", "word " * 99)]), 128) for each in turns]
    assert faults(rows, SMOL) == {"truncated": ALL}


def test_a_stop_that_both_masks_hide_is_pointed_out():
    rows = [padded(cut(row, -1), 48, EOS) for row in documents()]
    assert "may have been masked by its id" in finding("eos-missing", rows, GPT2).message


def test_an_additive_mask_is_not_read_upside_down():
    batch = {k: np.array([padded(r, 48, EOS)[k] for r in documents(4)]) for k in causal([1])}
    batch["attention_mask"] = np.where(batch["attention_mask"], 0, -np.inf)
    assert faults(batch, GPT2) == {}


@pytest.mark.parametrize("count", [4, 300])
def test_a_tuple_has_no_names_to_go_by(count):
    ids = np.random.default_rng(0).integers(1000, 9000, (count, 16))
    x, y = ids[:, :-1], ids[:, 1:]
    assert faults((x, y)) == faults(list(zip(x, y, strict=True))) == {}
    assert "label-shift" in faults({"input_ids": x, "labels": y})
