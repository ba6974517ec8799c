"""Class names from the dataset or the model, in expressions and on the samples."""

import datasets
import pytest
import transformers

from batchlens.loaders.opening import open_with_tokenizer
from batchlens.loaders.pipeline.code import Code
from batchlens.loaders.request import Request
from batchlens.search.query import parse_search_box
from tests.support.data import BERT, hf, save_lines, write_code
from tests.support.labelled import MOODS, TAGS, classifier, reviews, tagged

POSITIVE, NEGATIVE = [0, 3, 6], [1, 2, 4, 5, 7, 8]


def found(cli, *words):
    result = cli("find", *words)
    assert result.status == 0, result.err
    return list(map(int, result.out.split()))


@pytest.mark.parametrize("tokenize", [True, False])
def test_names_in_expressions(cli, tokenize):
    reviews(tokenize).save_to_disk("data")
    for where, expected in {
        'label == "positive"': POSITIVE,
        '"positive" != label': NEGATIVE,
        'label in ("neutral", "positive")': POSITIVE,
        'label not in ["positive", 1]': NEGATIVE,
        'field("label") < "neutral" and source == "web"': NEGATIVE,
        "label == 2": POSITIVE,
    }.items():
        assert found(cli, "data", "--where", where) == expected, where
    result = cli("find", "data", "--where", 'label != "Positive"')
    assert (result.status, result.out) == (2, "")
    assert 'no class "Positive"' in result.err
    assert 'Did you mean "positive"?' in result.err


def test_drop_by_name(cli):
    reviews().save_to_disk("data")
    assert cli("drop", "data", "--where", 'label != "positive"', "--out", "kept").status == 0
    assert list(datasets.load_from_disk("kept")["label"]) == [2, 2, 2]


def test_tags_take_the_names_of_the_column_that_they_were_made_from(cli):
    tagged(hf(BERT), every_piece=True).save_to_disk("data")
    assert open_with_tokenizer(Request("data")).convention.classes == tuple(TAGS)
    assert found(cli, "data", "--where", '"B-LOC" in labels') == [0, 2]
    assert found(cli, "data", "--where", '"NUM" not in pos_tags') == [1, 3]
    assert parse_search_box('"B-LOC" in labels')[1] == "an expression"


def test_names_from_the_model(cli):
    save_lines("data.jsonl", reviews())
    where = ("data.jsonl", "--where", 'label == "crane"')
    assert "id2label" in cli("find", *where).err
    model = classifier("model", ["heron", "stork", "crane"])
    assert found(cli, *where, "--model", model) == POSITIVE
    model = classifier("twice", ["crane", "stork", "crane"])
    assert found(cli, *where, "--model", model) == list(range(9))


def test_the_dataset_wins_over_the_model_and_flags_are_named():
    model = classifier("model", ["heron", "stork", "crane"])
    assert open_with_tokenizer(Request(reviews(), model=model)).reading(0).label_text == "positive"
    rows = [{**hf(BERT)("Two tall birds."), "labels": [1.0, 0.0, 1.0]}] * 2
    assert open_with_tokenizer(Request(rows, model=model)).reading(0).label_text == "heron, crane"


def test_names_outlast_a_collator_that_renames_the_label():
    code = Code(transformers.DataCollatorWithPadding(hf(BERT)))
    dataset = open_with_tokenizer(Request(reviews().remove_columns(["text", "source"]), code=code))
    assert [row.label_text for row in dataset.collated_rows([0, 1])] == [MOODS[2], MOODS[0]]


@pytest.mark.slow
def test_names_of_a_dataset_that_code_returns(cli):
    reviews().save_to_disk("data")
    write_code("import datasets\ndata = datasets.load_from_disk('data')")
    assert found(cli, "lens:data", "--where", 'label == "positive"') == POSITIVE
