"""`malformed-chat`, and `pair-without-signal` on raw pairs. Neither needs a tokenizer."""

import datasets
import pytest

from tests.support.chats import (
    ANSWER,
    CHATS,
    FOLLOW_UP,
    QUESTION,
    RESULT,
    SYSTEM,
    THOUGHT,
    WRONG,
    as_parts,
    call,
    stock_template,
    turn,
    with_template,
)
from tests.support.data import SMOL, save_lines
from tests.support.rules import faults, finding, report_on


def asked(n):
    return turn("user", f"What is {n} and one?")


def said(speaker, text):
    return {"from": speaker, "value": text}


FORMS = {
    "messages": lambda n: {"prompt": f"Sum {n}", "messages": [asked(n), ANSWER]},
    "sharegpt": lambda n: {"conversations": [said("human", f"And {n}?"), said("gpt", "More.")]},
    "completion": lambda n: {"prompt": [asked(n)], "completion": [ANSWER]},
    "text completion": lambda n: {"prompt": f"{n} and one is", "completion": " more."},
    "alpaca": lambda n: {"instruction": f"Add one to {n}.", "input": "", "output": "More."},
    "pair": lambda n: {"prompt": [asked(n)], "chosen": [ANSWER], "rejected": [WRONG]},
    "text pair": lambda n: {"prompt": f"{n} is", "chosen": " a number.", "rejected": " a gull."},
    "whole pair": lambda n: {
        "prompt": asked(n)["content"],
        "chosen": [asked(n), ANSWER],
        "rejected": [asked(n), WRONG],
        "messages": [asked(n), ANSWER],
    },
}
GONE = object()


def rows_with(form, at=3, **changes):
    rows = [FORMS[form](n) for n in range(10)]
    rows[at] = {k: v for k, v in (rows[at] | changes).items() if v is not GONE}
    return rows


def chat(*turns):
    return "messages", {"messages": list(turns)}


MALFORMED = {
    "messages is an empty list": chat(),
    "messages is null": ("messages", {"messages": None}),
    "messages is missing": ("messages", {"messages": GONE}),
    "messages is not a list of turns": ("messages", {"messages": '[{"role": "user"}]'}),
    "messages has no assistant turn": chat(SYSTEM, QUESTION),
    "turn 1 is empty": chat(QUESTION, turn("assistant", " \n"), *FOLLOW_UP),
    "turn 2 is empty": chat(*as_parts([SYSTEM, QUESTION, turn("assistant", "")])),
    "turn 1 has a null content": chat(QUESTION, turn("assistant", None, tool_calls=[])),
    "turn 0 has a null content": chat(turn("user", None), ANSWER),
    "turn 1 has no `content`": chat(QUESTION, {"role": "assistant", "text": "Yes."}),
    "turn 1 has only reasoning": chat(QUESTION, turn("assistant", "", thinking=THOUGHT)),
    "turn 1 has the role 'Assistant'": chat(QUESTION, turn("Assistant", "Yes.")),
    "turn 0 has the role 'human'": chat(turn("human", "Why?"), ANSWER),
    "turn 0 has no role": chat({"content": "Why?"}, ANSWER),
    "turn 1 has no role": chat(QUESTION, None, ANSWER),
    "turn 1 has the role 'bard'": (
        "sharegpt",
        {"conversations": [said("human", "Why?"), said("bard", "So.")]},
    ),
    "prompt is an empty list": ("completion", {"prompt": []}),
    "completion is an empty list": ("completion", {"completion": []}),
    "completion is null": ("text completion", {"completion": None}),
    "completion is empty": ("text completion", {"completion": ""}),
    "output is missing": ("alpaca", {"output": GONE}),
    "rejected is null": ("pair", {"rejected": None}),
    "chosen is null": ("whole pair", {"chosen": None}),
    "chosen is an empty list": ("pair", {"chosen": []}),
}


@pytest.mark.parametrize("note", MALFORMED)
def test_a_malformed_row_gives_one_finding_that_names_its_fault(note):
    form, changes = MALFORMED[note]
    for tokenizer, at in ((None, 0), (SMOL, 3)):
        (only,) = report_on(rows_with(form, at, **changes), tokenizer).findings
        assert (only.rule, only.note) == ("malformed-chat", note)
        assert [place.index for place in only.where] == [at]


def test_a_lone_broken_chat_is_found():
    assert faults([{"messages": []}]) == {"malformed-chat": [0]}
    assert faults([{"messages": [{"content": "Why?"}, ANSWER]}]) == {"malformed-chat": [0]}


PICTURE = {"type": "image"}
HEALTHY = {
    **{name: rows_with(name) for name in FORMS},
    "tools and reasoning": [row for name, row in CHATS.items() if name != "no tools"],
    "a picture as an answer": [{"messages": [QUESTION, turn("assistant", [PICTURE])]}],
    "an empty system turn": [{"messages": [turn("system", ""), QUESTION, ANSWER]}],
    "reasoning in a turn of its own": [
        {"messages": [QUESTION, turn("assistant", "", thinking=THOUGHT), ANSWER]}
    ],
    "a last turn that is no answer": rows_with("messages", messages=[QUESTION, call(), RESULT]),
    "only prompts": [{"prompt": [asked(n)], "answer": n} for n in range(4)],
    "only prompts, as messages": [
        {"messages": [QUESTION]},
        {"messages": [QUESTION, ANSWER, FOLLOW_UP[0]]},
    ],
    "answers withheld": [{"prompt": f"{n}?", "completion": None} for n in range(4)],
    "a number as an answer": [{"question": "1?", "answer": "one"}, {"question": "2?", "answer": 2}],
    "a transcript": [{"conversation": "Hello. Hello."}, {"conversation": "Goodbye."}],
    "an empty rollout": rows_with("text completion", completion="", advantage=-1.0),
    "cut off while reasoning": [
        {"messages": [QUESTION, turn("assistant", None, thinking=THOUGHT)], "truncated": True}
    ],
    "documents among chats": rows_with("messages", prompt=GONE, messages=None, text="Calm."),
    "sides that only start alike": rows_with("text pair", rejected=" a number. Or a gull."),
    "sides that differ in a call": rows_with(
        "pair", chosen=[call()], rejected=[call({"port": "Tromsø", "hours": [1, 3.5]})]
    ),
    "sides that differ in reasoning": rows_with("pair", rejected=[ANSWER | {"thinking": THOUGHT}]),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_look_alikes(name):
    report = report_on(HEALTHY[name])
    assert "malformed-chat" in report.checked
    assert not report.findings


def test_the_nulls_that_arrow_adds_are_no_faults():
    rows = [CHATS["plain"], CHATS["null content"], CHATS["thinking"], CHATS["system"]]
    rows = [{"messages": row["messages"]} for row in rows]
    datasets.Dataset.from_list([*rows, {"messages": []}]).to_parquet("chats.parquet")
    assert faults("chats.parquet") == {"malformed-chat": [4]}


def test_it_does_not_claim_to_have_checked_other_data():
    for rows in ([{"text": "Calm."}], [{"price": 3.5}], [{"input_ids": [5, 6, 7]}]):
        assert "malformed-chat" in report_on(rows).skipped


def test_the_template_may_know_a_role_or_refuse_a_chat():
    rows = rows_with("messages", messages=[turn("harbour", "Oslo"), QUESTION, ANSWER])
    template = "{% for m in messages %}{{ '@' * (m.role == 'harbour') }}{{ m.content }}{% endfor %}"
    assert faults(rows, SMOL) == {"malformed-chat": [3]}
    assert faults(rows, with_template(template)[1]) == {}

    rows = rows_with("messages", messages=[QUESTION, QUESTION, ANSWER])
    theirs, ours = with_template(stock_template("gemma3"))
    with pytest.raises(Exception, match="must alternate") as refusal:
        theirs.apply_chat_template(rows[3]["messages"])
    assert faults(rows) == {}
    assert faults(rows, ours) == {"malformed-chat": [3]}
    assert finding("malformed-chat", rows, ours).note == str(refusal.value).rstrip(".")


NO_SIGNAL = [
    ("pair", {"rejected": [ANSWER]}, "chosen equals rejected"),
    ("pair", {"rejected": [ANSWER | {"tool_calls": None}]}, "chosen equals rejected"),
    ("pair", {"chosen": [call()], "rejected": [call()]}, "chosen equals rejected"),
    ("pair", {"chosen": [turn("assistant", "")]}, "chosen is empty"),
    ("text pair", {"rejected": " a number."}, "chosen equals rejected"),
    ("text pair", {"chosen": "", "rejected": " "}, "chosen and rejected are empty"),
    ("whole pair", {"rejected": [asked(3), ANSWER]}, "chosen equals rejected"),
    ("whole pair", {"rejected": [asked(3), turn("assistant", "")]}, "rejected is empty"),
]


@pytest.mark.parametrize(("form", "changes", "note"), NO_SIGNAL)
def test_a_raw_pair_without_signal(form, changes, note):
    path = save_lines("pairs.jsonl", rows_with(form, **changes))
    for tokenizer in (None, SMOL):
        assert faults(path, tokenizer) == {"pair-without-signal": [3]}
        assert finding("pair-without-signal", path, tokenizer).note == note


def test_sides_that_only_the_template_makes_equal():
    rows = rows_with("pair", rejected=[turn("assistant", ANSWER["content"] + "\n")])
    assert faults(rows) == {}
    assert faults(rows, with_template(stock_template("llama3"))[1]) == {"pair-without-signal": [3]}
