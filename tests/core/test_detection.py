"""The evidence that chooses a layout, and the flags that state one."""

import numpy as np
import pytest
import torch
import transformers

import batchlens
from batchlens.core.conventions.convention import Role, Task
from batchlens.core.errors import BatchlensError
from tests.support.data import BERT, GPT2, SENTENCES, SMOL, T5, hf, ours, write_code
from tests.support.rules import EOS, chats, faults, report_on, texts

PROMPT, ANSWER = [10, 11, 12], [13, 14, 15]


def opened(data, tokenizer=None, **options):
    return batchlens.open(data, tokenizer=tokenizer and ours(tokenizer), **options)


def targets(data):
    return [data.describe(index)["target"] for index in range(len(data))]


def masked_chats(place=lambda mask: mask, name="loss_mask"):
    """Chats of several turns, and their answers."""
    rows, answers = [], []
    for chat in chats(6):
        mask = [int(label != -100) for label in chat["labels"]]
        rows.append({"input_ids": chat["input_ids"], name: place(mask)})
        answers.append(hf(SMOL).decode([label for label in chat["labels"] if label != -100]))
    return rows, answers


def one_early(mask):
    return [*mask[1:], 0]


@pytest.mark.parametrize(
    ("place", "flag"),
    [
        (one_early, "--convention aligned"),
        (lambda mask: mask[1:], "--convention aligned"),
        (lambda mask: mask[mask.index(1) :], "--mask-on token"),
    ],
)
def test_the_edges_of_the_turns_tell_where_a_mask_stands(place, flag):
    rows, answers = masked_chats(place)
    assert targets(opened(rows, SMOL)) == answers
    report = report_on(rows, SMOL)
    assert report.ok and not report.findings
    assert [flag in note for note in report.notes] == [True]


def test_a_mask_on_its_tokens_needs_no_note():
    rows, answers = masked_chats()
    assert targets(opened(rows, SMOL)) == answers
    assert not report_on(rows, SMOL).notes


def test_an_early_mask_is_a_fault_where_the_loss_reads_it_aligned():
    rows, _ = masked_chats(one_early)
    assert faults(rows, SMOL, convention="aligned") == {"mask-misaligned": [*range(6)]}
    assert not report_on(rows, SMOL, convention="aligned").notes
    of_trl, _ = masked_chats(one_early, "completion_mask")
    assert faults(of_trl, SMOL) == {"mask-misaligned": [*range(6)]}
    too_short, _ = masked_chats(lambda mask: mask[:-1])
    assert faults(too_short, SMOL) == {"length-mismatch": [*range(6)]}


def plain_rows(place, quote=""):
    rows = []
    for n, text in enumerate(texts(6)):
        prompt = hf(GPT2)(f"Question {n}\nAnswer:")["input_ids"]
        answer = [*hf(GPT2)(f" {quote}Well, {text}")["input_ids"], EOS]
        mask = [0] * len(prompt) + [1] * len(answer)
        rows.append({"input_ids": prompt + answer, "loss_mask": place(mask)})
    return rows


@pytest.mark.parametrize("quote", ["", '{"'])
def test_without_a_template_the_end_of_the_prompt_tells(quote):
    early = opened(plain_rows(one_early, quote), GPT2)
    assert targets(early) == [f" {quote}Well, {text}<|endoftext|>" for text in texts(6)]
    without_stop = plain_rows(lambda mask: [*mask[:-1], 0], quote)
    assert faults(without_stop, GPT2) == {"eos-masked": [*range(6)]}


def test_a_mask_whose_start_tells_nothing_gets_both_readings():
    rows = [
        {"input_ids": [*ids, EOS], "loss_mask": [0, 0, 0] + [1] * (len(ids) - 3) + [0]}
        for ids in hf(GPT2)(SENTENCES)["input_ids"]
    ]
    report = report_on(rows, GPT2)
    assert [finding.rule for finding in report.findings] == ["eos-masked"]
    assert "read as aligned" in report.notes[0] and "--convention pre-shifted" in report.notes[0]
    assert faults(rows, GPT2, convention="pre-shifted") == {}


@pytest.mark.parametrize(
    ("more", "fields", "options", "trained"),
    [
        ({"m": [0, 0, 1, 1, 0, 1]}, {"loss_mask": "m"}, {"mask_on": "predicting"}, [13, 14]),
        ({"m": [0, 0, 1, 1, 0]}, {"loss_mask": "m"}, {"convention": "pre-shifted"}, [13, 14]),
        ({"m": [1, 0, 1]}, {"loss_mask": "m"}, {"mask_on": "response"}, [13, 15]),
        (
            {"m": [1, 1, 0], "k": [1, 1, 1, 0, 1, 1]},
            {"loss_mask": "m", "extra_mask": "k"},
            {"mask_on": "response"},
            [14],
        ),
        ({"n": 2}, {"response_length": "n"}, {}, [14, 15]),
        ({"n": 2}, {"prompt_length": "n"}, {}, [12, 13, 14, 15]),
        ({"n": 2, "skip": True}, {"response_length": "n", "drop_flag": "skip"}, {}, []),
        (
            {"y": [11, 12, 13, 14, 15, -100], "m": [0, 0, 0, 1, 0, 1]},
            {"labels": "y", "loss_mask": "m"},
            {"mask_on": "token"},
            [13, 15],
        ),
        (
            {"completion_mask": [0, 0, 0, 1, 1, 1], "tool_mask": [1, 1, 1, 1, 0, 1]},
            {},
            {},
            [13, 15],
        ),
        ({"labels": [-100] * 3 + ANSWER, "response_length": 1}, {}, {}, ANSWER),
    ],
)
def test_flags_state_a_layout(more, fields, options, trained, tmp_path):
    data = opened([{"input_ids": PROMPT + ANSWER, **more}], fields=fields, **options)
    facts = data.describe(0)
    assert (facts["target_ids"], facts["trained"]) == (trained, len(trained))
    assert "problems" not in facts
    again = batchlens.open(data.export(tmp_path / "out.json", 0))
    assert again.describe(0)["target_ids"] == trained


def test_an_unknown_mask_position_is_refused():
    with pytest.raises(BatchlensError, match=r"no mask position 'next'.*token, predicting"):
        opened([{"input_ids": PROMPT}], mask_on="next")


def test_a_mask_that_covers_the_padding_trains_it():
    rows = [
        {"input_ids": [*PROMPT, 13 + n, 0, 0], "attention_mask": [1] * 4 + [0] * 2}
        for n in range(3)
    ]
    masked = [row | {"loss_mask": [0, 0, 0, 1, 1, 1]} for row in rows]
    assert faults(masked) == {"padding-supervised": [0, 1, 2]}


def test_a_mask_must_be_as_long_as_its_response():
    rows = [
        {"tokens": [n, *PROMPT, *ANSWER], "response_length": 3, "loss_mask": [1] * (3 - (n == 2))}
        for n in range(4)
    ]
    assert faults(rows) == {"length-mismatch": [2]}


def test_rollouts_may_repeat_and_a_few_may_be_masked():
    row = {"input_ids": PROMPT + ANSWER, "completion_mask": [0, 0, 0, 1, 1, 1]}
    rows = [row, row, row | {"completion_mask": [0] * 6}]
    assert faults(rows).keys() == {"duplicate-samples", "no-targets"}
    rollouts = [each | {"advantages": 0.5} for each in rows]
    assert faults(rollouts) == {} and faults(rollouts, notes=True) == {"no-targets": [2]}
    assert faults(rollouts[2:]) == {"no-targets": [0]}


def test_labels_that_split_the_vote_get_both_readings():
    streams = hf(GPT2)(texts(8))["input_ids"]
    rows = [
        {"input_ids": s[:-1], "labels": s[1:] if n > 4 else s[:-1]} for n, s in enumerate(streams)
    ]
    (doubt,) = opened(rows, GPT2).convention.doubts
    assert doubt.startswith("Read as aligned") and "--convention pre-shifted" in doubt


def test_the_guess_for_a_pipeline_is_the_same_at_every_index(cli):
    write_code("""
        class Rows:
            def __len__(self):
                return 300
            def __getitem__(self, n):
                labels = [5, 1] if n == 250 else [900 + n, 2000, 7, 1]
                ids = [3000 + n, 800, 61, 4000, 1, 0, 0, 0]
                return {"input_ids": ids, "labels": labels + [-100] * (8 - len(labels))}
        def collate(rows):
            import numpy as np
            return {name: np.array([row[name] for row in rows]) for name in rows[0]}
    """)
    for more in ([], ["--collate", "lens:collate"]):
        for index in ("0", "250"):
            shown = cli("show", "lens:Rows", "--idx", index, "--json", *more).json
            assert shown["convention"] == "seq2seq"
            assert shown["samples"][0]["target_ids"][-1] == 1


def test_short_targets_are_no_tags_with_a_seq2seq_tokenizer():
    rows = [
        dict(hf(T5)(text, text_target="a", padding="max_length", max_length=32))
        for text in SENTENCES
    ]
    assert opened(rows, T5).convention.task is Task.SEQ2SEQ


RANDOM = np.random.default_rng(0)
NOT_TOKENS = {
    "words and tags": [
        {"tokens": text.split(), "pos_tags": [7, 22] * 7, "ner_tags": [0, 3] * 7}
        for text in SENTENCES
    ],
    "answer spans": [
        {"context": text, "answers": {"text": ["a", "b", "c"], "answer_start": [177, 177, 403]}}
        for text in SENTENCES
    ],
    "ratings": [{"user": n, "stars": RANDOM.integers(1, 6, 20).tolist()} for n in range(9)],
    "purchases": [{"basket": RANDOM.integers(0, 40_000, 30).tolist()} for _ in range(9)],
    "sensor": [{"adc": RANDOM.integers(1900, 2100, 64).tolist(), "label": 1} for _ in range(9)],
    "counts": [{"sales": (RANDOM.pareto(0.6, 64)).astype(int).tolist()} for _ in range(9)],
    "times": [{"ids": np.arange(n, 5000, 97).tolist()} for n in range(9)],
    "colour pictures": (torch.ones(9, 3, 8, 8, dtype=torch.uint8).cumsum(0), torch.arange(9)),
    "grey pictures": (RANDOM.integers(0, 256, (9, 8, 8)), np.arange(9)),
    "game moves": [
        {"actions": RANDOM.integers(0, 4, 12), "action_mask": np.ones(12)} for _ in range(9)
    ],
    "series with targets": (RANDOM.normal(size=(9, 12)), RANDOM.integers(0, 2, (9, 12))),
    "codes and measurements": (RANDOM.integers(0, 7, (9, 12)), RANDOM.normal(size=(9, 12))),
    "a mask of gaps": [{"x": RANDOM.normal(size=8), "mask": [1, 0, 1, 1] * 2} for _ in range(9)],
    "pixels as a list": [{"x": RANDOM.integers(0, 256, 64).tolist(), "y": n} for n in range(9)],
    "flat pictures": {"x": RANDOM.integers(0, 256, (9, 64), np.uint8), "y": np.arange(9)},
}


@pytest.mark.parametrize("tokenizer", [None, GPT2])
@pytest.mark.parametrize("name", NOT_TOKENS)
def test_other_integers_are_shown_as_they_are(name, tokenizer):
    data = opened(NOT_TOKENS[name], tokenizer)
    assert data.convention.task is Task.UNKNOWN
    assert faults(data) == {}


def test_words_are_shown_in_their_order():
    (text,) = opened(NOT_TOKENS["words and tags"]).describe(1)["text"]
    assert text == {"title": "tokens", "text": SENTENCES[1]}


@pytest.mark.parametrize("name", [GPT2, BERT, T5, SMOL])
def test_real_ids_are_found_under_any_name(name):
    rows = [{"n": [1, 2, 3], "a": ids} for ids in hf(name)(texts())["input_ids"]]
    for tokenizer in (None, name):
        assert opened(rows, tokenizer).convention.roles == {Role.INPUT: "a"}
    assert opened([{"a": PROMPT, "attention_mask": [1, 1, 0]}]).convention.roles[Role.INPUT] == "a"


def test_bytes_with_labels_are_tokens():
    text = np.frombuffer(SENTENCES[0].encode(), np.uint8)
    for rows in ([{"x": text[:-1], "y": text[1:]}], [(text[:-1], text[1:])]):
        assert str(opened(rows).convention).startswith("causal, labels pre-shifted")


@pytest.mark.parametrize(
    "sample",
    [
        {"input_ids": torch.arange(5, 9), "valid": torch.ones(4)},
        {"returns": torch.ones(5), "valid": torch.ones(5, dtype=torch.bool)},
        {"prompt": "Sort a list.", "test": ["assert f([]) == []", "assert f([1]) == [1]"]},
    ],
)
def test_a_field_named_like_a_split_is_a_field(sample):
    data = opened(sample)
    assert (data.splits, len(data), list(data[0])) == (["train"], 1, list(sample))


def test_two_sentences_and_a_class_are_no_preference_pair():
    one, other = (
        hf(BERT)(part, padding=True, return_tensors="pt") for part in (texts(4), SENTENCES[:4])
    )
    parts = (side[name] for side in (one, other) for name in ("input_ids", "attention_mask"))
    assert opened((*parts, torch.ones(4).long()), BERT).convention.task is not Task.PREFERENCE


def test_a_tuple_with_a_mask_of_integers():
    rows, answers = masked_chats()
    batch = transformers.DataCollatorForSeq2Seq(hf(SMOL), label_pad_token_id=0)(
        [{"input_ids": row["input_ids"], "labels": row["loss_mask"]} for row in rows]
    )
    parts = tuple(batch[name] for name in ("input_ids", "attention_mask", "labels"))
    assert targets(opened(parts, SMOL)) == answers


def test_token_types_in_a_tuple_are_no_loss_mask():
    batch = hf(BERT)(SENTENCES, SENTENCES[::-1], padding=True, return_tensors="pt")
    parts = tuple(batch[name] for name in ("input_ids", "attention_mask", "token_type_ids"))
    for tokenizer in (BERT, None):
        assert opened(parts, tokenizer).describe(0)["trained"] is None


def test_without_a_tokenizer_a_mask_that_ends_on_one_token_is_aligned():
    rows, _ = masked_chats()  # The line break after the last stop token is not trained.
    assert opened(rows).describe(0)["target_ids"][-1] == hf(SMOL).eos_token_id
    assert str(opened(rows).convention) == "causal, loss mask"


def test_a_length_beside_a_full_mask_is_a_statistic():
    rows, answers = masked_chats()
    rows = [
        {"tokens": r["input_ids"], "loss_mask": r["loss_mask"], "response_length": 3} for r in rows
    ]
    assert targets(opened(rows, SMOL)) == answers


def test_a_mask_that_only_a_late_rollout_has():
    rows = [{"tokens": PROMPT + ANSWER, "response_length": 3, "loss_mask": None}] * 600
    data = opened([*rows, rows[0] | {"loss_mask": [1, 0, 1]}])
    assert [data.describe(n)["target_ids"] for n in (0, 600)] == [ANSWER, [13, 15]]


@pytest.mark.parametrize(
    "more",
    [
        {"prompt_len": 3},
        {"mask": [0, 0, 0, 1, 1, 1]},
        {"completion_mask": [1, 1, 1], "advantages": 0.5},
        {"completion_mask": [0, 0, 1, 1, 1], "advantages": 0.5},
        {"responses": ANSWER, "attention_mask": [1] * 6},
        {"input_ids": PROMPT, "response_ids": ANSWER},
        {"labels": [11, 12, *ANSWER, -100], "loss_mask": [0, 0, 1, 1, 1, 0]},
    ],
)
def test_loops_of_ones_own_need_no_flag(more):
    data = opened([{"input_ids": PROMPT + ANSWER, **more}])
    facts = data.describe(0)
    assert (facts["target_ids"], facts["tokens"], facts["input_ids"][:3]) == (ANSWER, 6, PROMPT)
    assert faults(data) == {}


def test_a_mask_that_the_labels_were_not_made_from_gets_a_note():
    row = {"input_ids": PROMPT + ANSWER, "completion_mask": [0, 0, 0, 1, 1, 1]}
    (doubt,) = opened([row | {"labels": row["input_ids"]}]).convention.doubts
    assert "--field loss_mask=completion_mask" in doubt
    assert not opened([row | {"labels": [-100] * 3 + ANSWER}]).convention.doubts


def test_a_few_masked_tokens_with_small_ids_are_no_tags():
    mask, row = hf(BERT).mask_token_id, hf(BERT)(SENTENCES[0])["input_ids"]
    masked = {"input_ids": [*row[:3], mask, *row[4:]], "labels": [-100] * len(row)}
    masked["labels"][3] = hf(BERT).unk_token_id
    assert opened([masked], BERT).convention.task is Task.MASKED_LM


def test_a_correction_of_a_repeated_word_is_no_masked_lm():
    rows = [
        dict(hf(T5)(f"{text} It are red, it are old.", text_target=f"{text} It is red, it is old."))
        for text in SENTENCES
    ]
    assert opened(rows, T5).convention.task is Task.SEQ2SEQ


def test_texts_that_share_only_an_instruction_are_not_silently_paired():
    tasks = ["Translate this sentence into German: ", "Summarize the following text briefly: "]
    tokenizer = hf(SMOL)
    rows = [tasks[n % 2] + text for n, text in enumerate(SENTENCES)]
    eight, four = (
        opened(dict(tokenizer(r, padding=True, return_tensors="pt"))) for r in (rows, rows[:4])
    )
    assert len(eight) == 8
    assert "--convention causal" in four.convention.doubts[0]


def test_one_broken_row_does_not_move_every_mask():
    rows = [
        {"input_ids": [*ids, EOS], "loss_mask": [0, 0, 0] + [1] * (len(ids) - 2)}
        for ids in hf(GPT2)(SENTENCES)["input_ids"]
    ]
    rows[3] = plain_rows(one_early)[0]
    assert faults(rows, GPT2) == {"eos-masked": [3]}


def test_targets_that_are_all_one_stop_token_are_no_classes():
    rows = [{**hf(T5)(text), "labels": [1]} for text in SENTENCES]
    assert faults(rows, T5) == {"no-targets": [*range(8)]}
