"""Tags, answers, options, tables and series on the screen."""

import json

import datasets
import numpy as np
import pytest
import transformers

from batchlens.views.spans import span_text, spans_of, tag_spans
from tests.support.app import running
from tests.support.data import BERT, GPT2, T5, hf, ours, readings
from tests.support.labelled import ANSWER, CONTEXT, ENDINGS, choice, question, reviews, tagged


@pytest.mark.slow
@pytest.mark.parametrize("every_piece", [False, True])
@pytest.mark.parametrize("name", [BERT, GPT2, T5])
def test_spans_cover_whole_words(name, every_piece):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, add_prefix_space=True)
    data = tagged(tokenizer, every_piece)
    reading = readings(data, name)[0]
    words = tokenizer(data[0]["tokens"], is_split_into_words=True).word_to_tokens
    assert [(span.name, span.start, span.stop) for span in spans_of(reading)] == [
        ("PER", words(0).start, words(1).end),
        ("LOC", *words(3)),
        ("LOC", *words(4)),
    ]
    assert span_text(reading, spans_of(reading)[1]).lower() == "thistlewaite"


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-A E-A S-A O I-B I-B", [(0, 2, "A"), (2, 3, "A"), (4, 6, "I-B")]),
        ("B-A I-B", [(0, 1, "A"), (1, 2, "I-B")]),
        ("A A O A", [(0, 2, "A"), (3, 4, "A")]),
        ("NOUN NOUN", [(0, 1, "NOUN"), (1, 2, "NOUN")]),
    ],
)
def test_tagging_schemes(tags, expected):
    classes = tuple(sorted(set(tags.split())))
    spans = tag_spans(list(map(classes.index, tags.split())), classes)
    assert [(span.start, span.stop, span.label) for span in spans] == expected


async def test_tags_are_named_spans_with_a_lane_each():
    async with running(tagged(hf(BERT)), tokenizer=ours(BERT)) as ui:
        assert "[oumar sangare PER] left [thistlewaite LOC] [marrowgate LOC] on" in ui.pane("text")
        assert "→" not in ui.pane("text")
        lanes = [line.strip("│ ").split() for line in ui.pane("timeline").splitlines()[1:3]]
        assert [(lane[0], lane[-1]) for lane in lanes] == [("PER", "1"), ("LOC", "2")]
        assert ui.style("oumar sangare PER").color != ui.style("thistlewaite LOC").color


async def test_an_answer_is_marked_in_its_context():
    async with running([question(), question(False)], (80, 24), tokenizer=ours(BERT)) as ui:
        assert "answer: oumar sangare" in ui.pane("text")
        assert "sangare answer]" in ui.pane("text")
        await ui.press("j")
        assert "none in this window" in ui.pane("text")
        assert "answer]" not in ui.pane("text")


@pytest.mark.parametrize("padding", [False, True])
async def test_each_option_is_shown_where_it_parts_from_the_others(padding):
    rows = [choice(1, CONTEXT * 12, padding=padding)] * 2
    async with running(rows, (80, 24), tokenizer=ours(BERT)) as ui:
        assert all(ending.split()[-1][:-1] in ui.pane("text") for ending in ENDINGS)
        assert "option 1 ✓" in ui.pane("text")
        assert "✖" not in ui.pane("text")


def test_a_label_past_the_options_is_a_problem():
    assert "the options are 0 to 2" in readings([choice(3)], BERT)[0].problems[0]


def _squad(shift):
    answers = {"text": [ANSWER], "answer_start": [CONTEXT.index(ANSWER) + shift]}
    return [{"question": "Who?", "context": CONTEXT, "answers": answers}]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (tagged, "[Oumar Sangaré PER] left [Thistlewaite LOC]"),
        (lambda: reviews(tokenize=False), "label: positive"),
        (lambda: _squad(0), "by [Oumar Sangaré answer] in"),
        (lambda: _squad(1), "O[umar Sangaré  answer, which should be"),
        (lambda: [{"question": "Next?", "choices": ENDINGS, "answer": 1}], "✓ 1  counts the"),
    ],
)
async def test_labels_of_text_that_is_not_tokenized(data, expected):
    async with running(data()) as ui:
        assert expected in ui.pane("text")


async def test_a_table_shows_its_values():
    rows = [{"age": 41, "city": "Oslo", "features": np.array([0.1, -2], np.float32)}] * 2
    async with running(rows, (80, 24)) as ui:
        cells = [line.strip("│ ").split() for line in ui.pane("text").splitlines()[1:5]]
        assert cells == [
            ["age", "41"],
            ["city", "Oslo"],
            ["features[0]", "0.1"],
            ["features[1]", "-2.0"],
        ]


async def test_a_series_is_a_plot_of_history_and_target():
    values = np.column_stack([np.arange(40.0), np.zeros(40)])
    async with running([{"past_values": values[:30], "future_values": values[30:]}] * 2) as ui:
        text = ui.pane("text")
        assert "past_values · 30 steps ┊ future_values · 10" in text
        top, bottom = (
            text.partition(f" {level}┤")[2].split("│")[0].split("┊") for level in (39, 0)
        )
        assert [bool(part.strip()) for part in top] == [False, True]
        assert [bool(part.strip()) for part in bottom] == [True, False]
        assert "all zero" in text.partition("channel 1")[2]
        assert "column 1 all zero" in ui.pane("tensors")


def test_show_marks_them_too(cli):
    tagged(hf(BERT)).save_to_disk("data")
    assert "[oumar sangare PER] left" in cli("show", "data", "--tokenizer", BERT).out
    (sample, *_) = json.loads(cli("show", "data", "--tokenizer", BERT, "--json").out)["samples"]
    assert sample["spans"][0] == {"name": "PER", "start": 1, "stop": 5, "text": "oumar sangare"}


async def test_the_list_names_the_classes_of_any_column():
    data = reviews(tokenize=False).add_column("topic", [1, 0, 1] * 3)
    data = data.cast_column("topic", datasets.ClassLabel(names=["sport", "trade"]))
    async with running(data) as ui:
        assert all(name in ui.pane("samples") for name in ("positive", "negative", "trade"))


ODD_VALUES = {
    "one step": {"past_values": np.ones(1), "future_values": np.ones(1)},
    "no future": {"past_values": np.arange(9), "future_values": np.ones(0)},
    "not finite": {"past_values": np.array([np.inf, np.nan]), "future_values": np.full(3, np.nan)},
    "huge": {"past_values": np.array([[1e308, 1, 2], [-1e308, 2, 5]] * 9)},
    "other widths": {"past_values": np.ones((20, 3)), "future_values": np.ones((5, 2))},
    "channels first": {"start": "2020-01-01", "target": np.arange(60.0).reshape(2, 30)},
    "nulls": {"a": None, "b": [1.5, None, 2], "c": "x\x1b[2J", "d": np.array([True, False])},
    "answer outside": {"input_ids": [5, 6, 7], "start_positions": 9, "end_positions": 2},
}


@pytest.mark.parametrize("row", ODD_VALUES.values(), ids=ODD_VALUES)
async def test_odd_values_are_drawn_and_counted(row):
    async with running([row] * 3, (80, 24)) as ui:
        assert "#0" in ui.pane("text")
        await ui.press("%")
        await ui.until("3 samples ·")
        assert not ui.notices
