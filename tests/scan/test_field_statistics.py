"""Classes, commonest values and columns in `stats`."""

import json

import datasets
import numpy as np
import pytest

from batchlens.loaders.opening import open_with_tokenizer
from batchlens.loaders.request import Request
from batchlens.scan.options import Options
from batchlens.scan.source_scan import new_scan
from tests.support.data import BERT, hf, save_lines
from tests.support.labelled import reviews, tagged


def overview(source, **options):
    scan = new_scan(open_with_tokenizer(Request(source)), Options(with_stats=True, **options))
    scan.finish()
    return scan.overviews()[0].as_json()


def counts(values):
    return [(each["value"], each["count"]) for each in values["values"]]


@pytest.mark.parametrize("tokenize", [True, False])
def test_class_balance_and_commonest_values(cli, tokenize):
    reviews(tokenize).save_to_disk("data")
    assert "negative 6  67%" in cli("stats", "data").out
    (split,) = json.loads(cli("stats", "data", "--json").out)["splits"]
    assert counts(split["classes"]) == [("negative", 6), ("positive", 3), ("neutral", 0)]
    assert {each["field"]: counts(each) for each in split["common_values"]} == {
        "source": [("web", 8), ("books", 1)]
    }


def test_tags_are_counted_without_the_ignored_ones():
    assert dict(counts(overview(tagged(hf(BERT)))["classes"])) == {
        "O": 10,
        "B-PER": 4,
        "I-PER": 4,
        "B-LOC": 4,
        "I-LOC": 0,
    }


@pytest.mark.parametrize("block_rows", [1, 7, 99])
def test_a_field_that_some_rows_lack(block_rows):
    rows = [{"text": f"row {n}", **({"lang": "fr"} if n % 7 else {})} for n in range(21)]
    (values,) = overview(save_lines("data.jsonl", rows), block_rows=block_rows)["common_values"]
    assert (values["field"], counts(values)) == ("lang", [("fr", 18)])


def test_dead_and_mis_scaled_columns_stand_out(cli):
    features = np.random.default_rng(0).normal(3, 1, (60, 6)) * [1, 1, 0, 1, 5000, 1]
    features[5, 0] = np.nan
    data = {"features": features, "id": np.arange(60) + 10**6, "label": np.arange(60) % 2}
    datasets.Dataset.from_dict(data).save_to_disk("data")
    columns = overview("data", block_rows=7, cache=False)["columns"]
    assert columns == overview("data")["columns"]
    assert [c["name"] for c in columns if c["constant"]] == ["features[2]"]
    assert [c["name"] for c in columns if c["scale"]] == ["features[4]"]
    assert [c["name"] for c in columns if c["non_finite"]] == ["features[0]"]
    assert [c["mean"] for c in columns[1:]] == pytest.approx(np.nanmean(features, 0), 1e-5)
    assert [c["std"] for c in columns[1:]] == pytest.approx(np.nanstd(features, 0), 1e-5)
    assert "× larger" in cli("stats", "data").out


def test_rows_of_unequal_length_have_no_columns():
    rows = [{"height": 0.5, "readings": [0.5 * n] * (2 + n // 4)} for n in range(8)]
    for size in (1, 99):
        names = [column["name"] for column in overview(rows, block_rows=size)["columns"]]
        assert names == ["height"]
