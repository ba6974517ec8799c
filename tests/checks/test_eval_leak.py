"""`eval-leak`: each kind of held-out data, against leaks and their look-alikes."""

import json
from pathlib import Path

import datasets
import pytest

import batchlens
from tests.support.data import BERT, GPT2, SMOL, T5, hf, save_dataset, save_lines, write_code
from tests.support.rules import EOS, causal, chat, report_on

QUESTIONS = [
    "A baker sells 14 loaves a day at $2.5 each. How much does she earn in a week?",
    "Which river runs through Zürich?",
    "Mara's train leaves at 9:15 and takes 50 minutes.\nWhen does it arrive?",
    "What is 12 + 30",
    "一个水池有两个进水管，同时打开需要几小时注满？",
]
HELD_OUT = [
    {"id": f"test-{n}", "question": q, "answer": f"It is {n}."} for n, q in enumerate(QUESTIONS)
]
LOOK_ALIKES = [
    "A baker sells 15 loaves a day at $2.5 each. How much does she earn in a week?",
    "Which river runs through Zürich and then Baden?",
    "Mara's train leaves at 9:15 and takes 50 minutes.\nHow far does it go?",
    "What is 12 + 30 + 4",
    "What is 12 + 30.5",
    "What is 12 - 30",
    "What is 12 + 300",
    "一个水池有三个进水管，同时打开需要几小时注满？",
]
SYSTEM = "You are a careful tutor. Think step by step, and put the final answer in a box."
LEAKS = list(range(len(LOOK_ALIKES), len(LOOK_ALIKES) + len(QUESTIONS)))


def turns(question, answer="It is 0."):
    return [("system", SYSTEM), ("user", question), ("assistant", answer)]


def messages(*pairs):
    return {"messages": [{"role": role, "content": text} for role, text in pairs]}


def gpt2(text):
    return hf(GPT2)(text)["input_ids"]


FORMS = {
    "chat": lambda q, a: messages(*turns(q, a)),
    "sharegpt": lambda q, a: {
        "conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]
    },
    "other names": lambda q, a: {"uid": a, "Problem": q, "Solution": a, "source": "web"},
    "unknown names": lambda q, a: {"frage": q, "antwort": a},
    "pair": lambda q, a: {"prompt": q, "chosen": a, "rejected": "No."},
    "template": lambda q, a: {
        "prompt": f"Solve this problem.\nProblem: {q}\nShow your work.",
        "completion": a,
    },
    "document": lambda q, a: {"text": f"Question: {q}\nAnswer: {a}"},
}
TOKENIZED = {
    "chat": (SMOL, lambda q, a: chat(turns(q, a))),
    "no labels": (SMOL, lambda q, a: {"input_ids": chat(turns(q, a))["input_ids"]}),
    "masked": (GPT2, lambda q, a: causal([*gpt2(f"{q}\n"), *gpt2(a), EOS], len(gpt2(f"{q}\n")))),
    "document": (GPT2, lambda q, a: causal([*gpt2(f"Question: {q}\nAnswer: {a}"), EOS])),
}


def training(form, change=str):
    return [form(q, "Let me see.") for q in (*LOOK_ALIKES, *map(change, QUESTIONS))]


def held_out(form):
    return [form(q, f"It is {n}.") for n, q in enumerate(QUESTIONS)]


def leaks(data, against, tokenizer=None):
    report = report_on(data, tokenizer, against=against, select=["eval-leak"])
    assert not report.left_out
    return [place.index for finding in report.findings for place in finding.where]


def respaced(text):
    return f"  {text.upper().replace(' ', '  ').replace('?', ' ?')}\n"


@pytest.mark.parametrize("ours", FORMS)
@pytest.mark.parametrize("theirs", FORMS)
def test_raw_in_raw_whatever_the_form_the_answer_the_case_and_the_spacing(ours, theirs):
    assert leaks(training(FORMS[ours], respaced), held_out(FORMS[theirs])) == LEAKS


@pytest.mark.parametrize("name", TOKENIZED)
def test_either_side_may_be_tokenized(name):
    tokenizer, form = TOKENIZED[name]
    assert leaks(training(form), HELD_OUT, tokenizer) == LEAKS
    assert leaks(training(FORMS["chat"]), held_out(form), tokenizer) == LEAKS
    assert leaks(training(form), held_out(form), tokenizer) == LEAKS


def test_held_out_ids_are_read_with_their_own_tokenizer():
    save_dataset(Path("test"), held_out(TOKENIZED["masked"][1]), GPT2)
    assert leaks(training(TOKENIZED["chat"][1]), "test", SMOL) == LEAKS


def test_without_a_tokenizer_ids_are_compared_with_ids_only():
    form = TOKENIZED["chat"][1]
    assert leaks(training(form), held_out(form)) == LEAKS
    with pytest.raises(batchlens.BatchlensError, match="--tokenizer"):
        leaks(training(form), HELD_OUT)


@pytest.mark.parametrize("name", [BERT, T5])
def test_a_tokenizer_that_loses_accents_or_braces_hides_nothing(name):
    texts = ["Is the café in Zürich open on {day}?", "Is the café in Basel open on {day}?"]
    rows = [{"input_ids": hf(name)(text)["input_ids"], "label": 1} for text in texts]
    assert leaks(rows, [{"sentence": texts[0], "label": 0}], name) == [0]


def test_packed_rows_on_either_side():
    def packed(rows):
        whole = {name: [x for row in rows for x in row[name]] for name in ("input_ids", "labels")}
        return whole | {"position_ids": [n for row in rows for n in range(len(row["labels"]))]}

    rows = training(TOKENIZED["chat"][1])
    assert leaks([packed(rows[:4]), packed(rows[4:9])], HELD_OUT, SMOL) == [1]
    assert leaks(training(FORMS["pair"]), [packed(held_out(TOKENIZED["chat"][1]))], SMOL) == LEAKS


def test_an_instruction_needs_its_input():
    task = "Multiply the following number by itself, and then add one to the result."
    rows = [{"instruction": task, "input": str(n), "output": "7"} for n in (6, 7, 77)]
    rows += [messages(("user", f"{task} {n}"), ("assistant", "7")) for n in ("7", "7 + 1")]
    assert leaks(rows, [{"instruction": task, "input": "7", "output": "50"}]) == [1, 3]


def test_a_shared_passage_premise_or_stem_is_no_leak():
    passage, stem = " ".join(QUESTIONS[:3]), "Which of the following statements is true?"
    theirs = [
        {"context": passage, "question": "Who takes the train that morning?"},
        {"premise": passage, "hypothesis": "The baker works all week."},
        {"question": stem, "choices": ["Cats bark", "Dogs bark"], "answer": 1},
    ]
    ours = [
        {"context": passage, "question": "Who bakes the bread?"},
        {"premise": passage, "hypothesis": "The baker rests on Sunday."},
        messages(("user", f"{stem}\nA. Fish fly\nB. Birds fly"), ("assistant", "B")),
        messages(("user", f"{stem}\nA. Cats bark\nB. Dogs bark"), ("assistant", "B")),
    ]
    assert leaks(ours + theirs, theirs) == [3, 4, 5, 6]


def test_greetings_and_shared_examples_are_no_leak():
    shots = [
        ("user", "Hi!"),
        ("assistant", "Hello."),
        *turns("What is seven times eight, please?")[1:],
    ]
    form = lambda q, a: messages(*shots, *turns(q, a)[1:])  # noqa: E731
    assert leaks(training(form), held_out(form)) == LEAKS


def test_the_first_turn_of_a_benchmark_is_a_leak():
    theirs = [{"question_id": 81, "category": "math", "turns": [QUESTIONS[0], "Now double it."]}]
    assert leaks(training(FORMS["chat"]), theirs) == LEAKS[:1]


def test_one_prompt_for_all_rows_is_a_template():
    task = ("user", "Write a short poem about anything you like.")
    poems = [messages(task, ("assistant", poem)) for poem in (*LOOK_ALIKES[:2], *QUESTIONS)]
    assert leaks(poems[:3], poems[2:]) == [2]


def test_the_same_question_about_another_picture_is_no_leak():
    rows = [{"image": f"val/{n}.jpg", "question": "What colour is the car?"} for n in range(3)]
    other = {"image": "val/1.jpg", "question": "How many cars are there?"}
    assert leaks([*rows, other], [{**rows[1], "image": "1.jpg"}]) == [1]


def test_several_sources_and_the_way_to_a_clean_file(cli):
    save_lines("train.jsonl", training(FORMS["chat"]))
    save_lines("a.jsonl", HELD_OUT[:1])
    datasets.Dataset.from_list(HELD_OUT[1:]).to_parquet("b.parquet")
    against = ["--against", "a.jsonl", "--against", "b.parquet"]
    result = cli("check", *against, "train.jsonl", "--json")
    (found,) = json.loads(result.out)["findings"]
    assert (result.status, [place["index"] for place in found["where"]]) == (1, LEAKS)
    assert "b.parquet (4), a.jsonl (1). In #8: that of #0 in a.jsonl" in found["message"]
    assert leaks("train.jsonl", [Path("a.jsonl"), batchlens.open("b.parquet")]) == LEAKS
    listed = cli("find", "train.jsonl", *against, "--where", 'has("eval-leak")', "--json")
    assert listed.json["indices"] == LEAKS
    assert cli("drop", "train.jsonl", *against, "--idx", 0, "--out", "clean.jsonl").status == 0
    assert len(batchlens.open("clean.jsonl")) == len(LOOK_ALIKES) - 1
    assert cli("check", "clean.jsonl", *against).status == 0


def test_the_cache_follows_the_held_out_file():
    save_lines("train.jsonl", training(FORMS["chat"]))
    assert batchlens.check("train.jsonl").ok
    for n in (0, 1):
        assert leaks("train.jsonl", save_lines("test.jsonl", [HELD_OUT[n]])) == [LEAKS[n]]


def test_only_training_splits_are_compared_with_only_held_out_ones(cli):
    save_lines("data/train.jsonl", training(FORMS["chat"]))
    save_lines("data/test.jsonl", HELD_OUT[:2])
    (found,) = batchlens.check("data", against="data", select=["eval-leak"]).findings
    assert (found.split, [place.index for place in found.where]) == ("train", LEAKS[:2])
    save_lines("one.jsonl", HELD_OUT[:1])
    words = ["data", "--split", "test", "--against", "one.jsonl", "--out", "clean", "--json"]
    assert cli("drop", *words).json["indices"] == [0]


def test_held_out_data_that_was_not_read_is_never_clean(cli):
    save_lines("train.jsonl", training(FORMS["chat"])[:3])
    Path("test.jsonl").write_text(
        f"{json.dumps(HELD_OUT[0])}\n{{broken\n{json.dumps(HELD_OUT[1])}\n"
    )
    result = cli("check", "train.jsonl", "--against", "test.jsonl")
    assert result.status == 1 and "1 sample of test.jsonl" in result.out
    save_lines("numbers.jsonl", [{"x": 1.5}, {"x": 2.5}])
    for name, message in (("numbers.jsonl", "no text"), ("missing.jsonl", "does not exist")):
        result = cli("check", "train.jsonl", "--against", name)
        assert result.status == 2 and message in result.err


def test_held_out_samples_may_come_from_code():
    write_code(f"rows = {HELD_OUT!a}")
    assert leaks(training(FORMS["chat"]), "lens.py:rows") == LEAKS
