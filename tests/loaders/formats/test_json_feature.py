"""The `Json` feature is read as `datasets` reads it."""

import json
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Features, Json, LargeList, List, Value

import batchlens
from batchlens.files import strict_json
from tests.support.chats import QUESTION, call
from tests.support.data import write_code

FEATURES = Features(
    meta=Json(),
    source=Json(),
    messages=List(Json()),
    nest={"inner": LargeList({"any": Json(), "text": Value("string")})},
    raw=Json(decode=False),
)
ROWS = [
    {
        "meta": {"year": 2020 + number} if number else None,
        "source": ["web", 7, "book"][number],
        "messages": [QUESTION, call({"hours": [number, 2.5]})],
        "nest": {"inner": [{"any": {"a": [number]}, "text": '{"stays": "text"}'}, None]},
        "raw": {"b": number},
    }
    for number in range(3)
]


def store(form, rows=ROWS, features=FEATURES):
    datasets.disable_progress_bars()
    data = datasets.Dataset.from_list(rows, features)
    if form == "parquet":
        data.to_parquet("a.parquet")
    else:
        data.save_to_disk("a.saved")
    return f"a.{form}", list(data)


def spelled(rows):
    """As text, where 1 is not 1.0."""
    return [json.dumps(json.loads(strict_json.dumps(dict(row)))) for row in rows]


@pytest.fixture(params=["parquet", "saved"])
def form(request):
    return request.param


def test_samples_and_what_a_collator_gets(cli, form):
    path, expected = store(form)
    assert spelled(batchlens.open(path)) == spelled(expected)
    write_code("import json\ndef collate(rows):\n    return {'got': list(map(json.dumps, rows))}")
    exported = cli("export", path, "--idx", "0:3", "--collate", "lens:collate", "--out", "-")
    assert exported.json["got"] == spelled(expected)


def test_a_dataset_object():
    data = datasets.Dataset.from_list(ROWS, FEATURES)
    assert spelled(batchlens.open(data)) == spelled(data)


@pytest.mark.parametrize(
    ("expression", "found"),
    [("meta.year > 2021", "2"), ("source == 'web'", "0"), ("source == 7", "1")],
)
def test_find(cli, form, expression, found):
    assert cli("find", store(form)[0], "--where", expression).out.split() == [found]


@pytest.mark.parametrize("feature", [Json(), List(Json())], ids=["whole", "items"])
def test_ids_are_checked(cli, form, feature):
    rows = [{"input_ids": [5, 6, n], "labels": [-100, 6, n]} for n in (7, 8, 7)]
    path, _ = store(form, rows, Features(input_ids=feature, labels=feature))
    assert cli("find", path, "--where", "has('duplicate-samples')").out.split() == ["2"]


def test_duplicates_are_equal_values_however_they_are_spelled(cli, form):
    spellings = ['{"role":"user","content":"é"}', '{"content": "\\u00e9", "role": "user"}']
    path, _ = store(form, [{"messages": [s]} for s in spellings], Features(messages=List(Json())))
    assert cli("find", path, "--where", "has('duplicate-samples')").out.split() == ["1"]


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_a_subset_loads_unchanged(cli, form, suffix):
    path, expected = store(form, [row | {"source": "web"} for row in ROWS])
    assert cli("export", path, "--idx", "1,2", "--out", f"out.{suffix}").status == 0
    if suffix == "jsonl":
        assert spelled(map(json.loads, Path("out.jsonl").read_text().splitlines())) == spelled(
            expected[1:]
        )
    else:
        loaded = datasets.Dataset.from_parquet("out.parquet", cache_dir="cache")
        assert (loaded.features, spelled(loaded)) == (FEATURES, spelled(expected[1:]))


def test_text_that_is_not_json_costs_one_row():
    pq.write_table(pa.table({"meta": pa.array(["{}", "{"], pa.json_())}), "a.parquet")
    data = batchlens.open("a.parquet")
    assert data[0]["meta"] == {}
    with pytest.raises(batchlens.BatchlensError, match="a Json field holds text that is not JSON"):
        data[1]
