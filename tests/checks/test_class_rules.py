"""Tags, answer spans and class order, on the output of real tokenizers and collators."""

import random
from functools import cache

import datasets
import pytest
import transformers

from tests.support.data import BERT, GPT2, SENTENCES, T5, hf, save_lines
from tests.support.rules import faults, finding, planted, report_on, texts
from tests.support.trainers import encoded

NAMES = ["Quillonby", "Marrowgate", "Thistlewaite", "Paris"]
ALL = list(range(24))


def sentence(n):
    """Its words, and their tags: 0 is O, 1 is B and 2 is I."""
    words = SENTENCES[n % 8].replace(",", " ,").replace(".", " .").split()
    words, tags = [NAMES[n % 3], *words], [1] + [0] * len(words)
    at = 2 + n % 7
    words[at:at], tags[at:at] = ["unflappably", "met", "Ossington", NAMES[n % 4]], [0, 0, 1, 2]
    if n % 4 == 1:
        words, tags = [*words, "U.S.", "1996-08-22"], [*tags, 1, 0]
    return words, tags


def by_piece(later):
    """A tag on each word's first piece. `later` makes that of its other pieces from it."""

    def label(tags, words):
        pairs = zip([None, *words], words, strict=False)
        return [
            -100 if w is None else later(tags[w]) if w == last else tags[w] for last, w in pairs
        ]

    return label


@cache
def for_words(name, side):
    options = {"add_prefix_space": True, "pad_token": "<|endoftext|>"} if name == GPT2 else {}
    return transformers.AutoTokenizer.from_pretrained(name, padding_side=side, **options)


def tagged(label, name=BERT, side="right", collate=True):
    tokenizer, rows = for_words(name, side), []
    for words, tags in map(sentence, ALL):
        row = tokenizer(words, is_split_into_words=True)
        rows.append({**row, "labels": label(tags, row.word_ids())})
    return transformers.DataCollatorForTokenClassification(tokenizer)(rows) if collate else rows


ALIGNED = {
    "first pieces": by_piece(lambda _: -100),
    "every piece": by_piece(lambda tag: tag),
    "B and then I": by_piece(lambda tag: 2 * bool(tag)),
    "X on later pieces": by_piece(lambda _: 3),
    "O on later pieces": by_piece(lambda _: 0),
    "O on special tokens": lambda tags, words: [0 if w is None else tags[w] for w in words],
    "last pieces": lambda tags, words: by_piece(lambda _: -100)(tags, words[::-1])[::-1],
}


@pytest.mark.parametrize("name", [BERT, GPT2, T5])
def test_aligned_tags_are_quiet(name):
    for scheme, label in ALIGNED.items():
        report = report_on(tagged(label, name), name)
        assert "tags-misaligned" in report.checked, scheme
        assert report.ok, scheme


@pytest.mark.parametrize(
    ("name", "side", "start"),
    [(BERT, "right", [-100]), (BERT, "right", []), (BERT, "left", []), (GPT2, "right", [])],
)
def test_tags_by_word_that_a_collator_pads(name, side, start):
    batch = tagged(lambda tags, _: start + tags, name, side)
    assert faults(batch, name) == {"tags-misaligned": ALL}


def test_a_few_such_rows_among_aligned_ones():
    batch, by_word = tagged(ALIGNED["first pieces"]), tagged(lambda tags, _: [-100, *tags])
    batch["labels"][[2, 7]] = by_word["labels"][[2, 7]]
    assert faults(batch, BERT) == {"tags-misaligned": [2, 7]}
    tags, tokens = len(sentence(2)[1]), int(batch["attention_mask"][2].sum())
    assert (
        finding("tags-misaligned", batch, BERT).note == f"it has {tags} tags, and {tokens} tokens"
    )


def test_tags_by_word_before_a_collator():
    rows = tagged(lambda tags, _: tags, collate=False)
    assert faults(rows, BERT) == {"tags-misaligned": ALL}
    assert faults([{**row, "word_ids": [None, 0]} for row in rows], BERT) == {}


def test_tags_by_word_that_are_padded_with_o():
    rows = tagged(lambda tags, words: [0, *tags, *[0] * len(words)][: len(words)], collate=False)
    found = finding("tags-misaligned", rows, BERT)
    assert found.count > 3
    assert found.note.endswith("starts inside a word")


def test_lists_of_classes_are_no_tags():
    rows = [dict(hf(BERT)(f"{NAMES[n % 3]} said {n} things")) for n in ALL]
    assert faults([{**row, "labels": [0, 1, 1, 0]} for row in rows], BERT) == {}
    assert faults(encoded(labels=lambda n: [5, 0, 17][: 1 + n % 3]), BERT) == {}


def test_a_second_text_without_tags():
    rows = []
    for words, tags in map(sentence, ALL):
        row = hf(BERT)(words, ["Who", "is", "named", "?"], is_split_into_words=True)
        pairs = zip(row.word_ids(), row.sequence_ids(), strict=True)
        rows.append({**row, "labels": [tags[w] if text == 0 else -100 for w, text in pairs]})
    assert faults(rows, BERT) == {}


def windows(side="right"):
    """Windows with spans from the offsets, and (0, 0) where one lacks the answer."""
    context = " ".join(SENTENCES)
    options = {"truncation": "only_second", "return_overflowing_tokens": True, "stride": 24}
    made = hf(BERT)(
        "What was early?",
        context,
        max_length=48,
        padding="max_length",
        padding_side=side,
        **options,
    )
    rows, start = [], context.index("the train")
    for n, ids in enumerate(made["input_ids"]):
        span = [made.char_to_token(n, at, 1) for at in (start, start + 8)]
        first, last = (0, 0) if None in span else span
        row = {"input_ids": ids, "attention_mask": made["attention_mask"][n]}
        rows.append({**row, "start_positions": first, "end_positions": last})
    return rows


def span(start, end):
    return lambda row: row.update(start_positions=start, end_positions=end)


@pytest.mark.parametrize("side", ["left", "right"])
def test_spans_from_offsets_are_quiet(side):
    rows = windows(side)
    assert {bool(row["end_positions"]) for row in rows} == {False, True}
    assert faults(rows, BERT) == faults(transformers.default_data_collator(rows), BERT) == {}
    assert faults(planted(rows, span(-1, -1), 0), BERT) == {}
    assert "span-out-of-range" in report_on(rows, BERT).checked


@pytest.mark.parametrize(
    ("start", "end", "note"),
    [
        (9, 0, "it starts at 9, after its end at 0"),
        (46, 48, "it is 46 to 48, and the attended tokens are 0 to 47"),
        (-1, 4, "it is -1 to 4, and the attended tokens are 0 to 47"),
    ],
)
def test_a_span_that_is_reversed_or_past_the_row(start, end, note):
    rows = planted(windows(), span(start, end), 1)
    saved = datasets.Dataset.from_list(rows)
    for data in (rows, saved, transformers.default_data_collator(rows)):
        assert faults(data, BERT) == {"span-out-of-range": [1]}
    assert finding("span-out-of-range", rows).note == note


@pytest.mark.parametrize(("side", "at"), [("left", 1), ("right", 47)])
def test_a_span_in_the_padding(side, at):
    rows = windows(side)
    assert not rows[-1]["attention_mask"][at]
    assert faults(planted(rows, span(at, at), -1), BERT) == {"span-out-of-range": [len(rows) - 1]}


def reviews(labels):
    return [
        {"text": text, "label": label}
        for text, label in zip(texts(len(labels)), labels, strict=True)
    ]


def test_a_split_that_is_ordered_by_class():
    data = datasets.Dataset.from_list(reviews(["poor"] * 30 + ["good"] * 20))
    expected = "ordered by their 2 classes: the first 30 are poor, and the last 20 are good."
    named = data.class_encode_column("label")
    tokenized = named.map(lambda row: hf(BERT)(row["text"]), remove_columns="text")
    for each in (save_lines("reviews.jsonl", data), named, tokenized):
        found = finding("sorted-by-label", each)
        assert (found.severity, found.summary) == ("info", f"The samples are {expected}")
    assert faults(named.shuffle(seed=0), notes=True) == {}


@pytest.mark.parametrize(
    "labels",
    [
        [0] * 40,
        [0, 0, 0, 1, 1, 1],
        [0] * 39 + [1],
        [0] * 20 + [1] * 20 + [0] * 20,
        list(range(40)),
        [n // 20 + 0.5 for n in range(40)],
    ],
)
def test_orders_that_say_nothing(labels):
    assert faults(reviews(labels), notes=True) == {}


def test_the_order_is_followed_through_blocks_that_interleave():
    labels = sorted(random.Random(0).choices(range(4), k=60))
    rows = [{"input_ids": [n + 900, 5], "label": label} for n, label in enumerate(labels)]
    rows = planted(rows, lambda row: row.update(scores=[0.5, 2.5]), *range(0, 60, 3))
    assert faults(rows, notes=True) == {"sorted-by-label": []}
    rows[3]["label"], rows[6]["label"], rows[0]["label"] = 9, 9, 9
    assert faults(rows, notes=True) == {}
