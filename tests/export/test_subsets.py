"""A subset, loaded by its usual library, equals its source. Or it is refused, with the cause."""

import datetime as dt
import json
import pickle
import re
import tempfile
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from datasets import Array2D, ClassLabel, Features, List, Value
from hypothesis import given, settings
from hypothesis import strategies as st

import batchlens
from batchlens import BatchlensError
from tests.support.data import save_lines, write_code

datasets.disable_progress_bars()
WORDS = st.text('ab é\n"', max_size=3)
SCALARS = {
    "bool": st.booleans(),
    "int8": st.integers(-128, 127),
    "uint64": st.integers(0, 2**64 - 1),
    "float32": st.floats(width=32, allow_nan=False),
    "float64": st.floats(allow_nan=False),
    "string": WORDS,
    "binary": st.binary(max_size=3),
    "date32": st.dates(),
}


def _record(members):
    return (
        {name: feature for name, (feature, _) in members.items()},
        st.fixed_dictionaries({name: values for name, (_, values) in members.items()}),
    )


_MATRICES = st.lists(st.lists(st.integers(0, 9), min_size=2, max_size=2), min_size=2, max_size=2)
FEATURES = st.recursive(  # Each with a strategy for its values.
    st.sampled_from(
        [(Value(name), values | st.none()) for name, values in SCALARS.items()]
        + [(ClassLabel(names=["no", "yes"]), st.integers(0, 1))]
    ),
    lambda inner: (
        inner.map(lambda each: (List(each[0]), st.lists(each[1], max_size=2)))
        | st.dictionaries(st.sampled_from("pq"), inner, min_size=1).map(_record)
    ),
    max_leaves=3,
) | st.just((Array2D((2, 2), "int16"), _MATRICES))
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("pq"), inner),
    max_leaves=4,
)
PYTHON_VALUES = st.recursive(
    JSON_VALUES | st.binary(max_size=2) | st.dates() | st.decimals(0, 9, places=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([1, "1"]), inner),
    max_leaves=3,
)


def listed(value):
    if isinstance(value, torch.Tensor):
        return value.tolist()
    if isinstance(value, dict):
        return {key: listed(part) for key, part in value.items()}
    return list(map(listed, value)) if isinstance(value, list) else value


def loaded(path):
    """The rows, and the features if the format has any."""
    if path.suffix == ".pt":
        return listed(torch.load(path)), None
    if path.suffix == ".jsonl":
        return list(map(json.loads, path.read_bytes().splitlines())), None
    with tempfile.TemporaryDirectory() as cache:
        data = datasets.Dataset.from_parquet(str(path), cache_dir=cache, keep_in_memory=True)
    return list(data), data.features


def exported(source, suffix, indices):
    """None for a refusal, which must name the field and leave no file."""
    Path(f"out{suffix}").unlink(missing_ok=True)
    try:
        return loaded(batchlens.open(source).export(f"out{suffix}", indices))
    except BatchlensError as error:
        assert "cannot hold the field" in str(error) and not Path(f"out{suffix}").exists()
        return None


@settings(max_examples=40)
@given(st.dictionaries(st.sampled_from("abc"), FEATURES, min_size=1).map(_record), st.data())
def test_a_subset_of_a_dataset_has_its_rows_and_features(columns, data):
    features, rows = columns
    whole = datasets.Dataset.from_list(
        data.draw(st.lists(rows, min_size=2, max_size=3)), Features(features)
    )
    indices = data.draw(st.lists(st.integers(0, len(whole) - 1), min_size=1, max_size=3))
    wanted = list(whole.select(indices))
    with tempfile.TemporaryDirectory() as folder:
        whole.save_to_disk(f"{folder}/saved", num_shards=2)
        whole.to_parquet(f"{folder}/a.parquet")
        source = data.draw(st.sampled_from([whole, f"{folder}/saved", f"{folder}/a.parquet"]))
        assert exported(source, ".parquet", indices) == (wanted, whole.features)
        for suffix, lacking in ((".jsonl", "date|binary|uint64|float"), (".pt", "date")):
            result = exported(source, suffix, indices)
            assert result == (wanted, None) or (not result and re.search(lacking, str(features)))


@given(st.lists(st.fixed_dictionaries({"a": JSON_VALUES}), min_size=2, max_size=3))
def test_a_subset_of_json_lines_has_its_rows(rows):
    source = save_lines("a.jsonl", rows)
    exported(source, ".jsonl", range(len(rows)))
    assert Path("out.jsonl").read_bytes() == source.read_bytes()
    assert exported(source, ".pt", range(len(rows)))[0] == rows
    assert (exported(source, ".parquet", range(len(rows))) or [rows])[0] == rows


@given(st.lists(st.fixed_dictionaries({"a": PYTHON_VALUES}), min_size=2, max_size=3))
def test_a_subset_of_pickled_samples_has_their_values(rows):
    torch.save(rows, "a.pt")
    for suffix in (".jsonl", ".parquet", ".pt"):
        assert (exported("a.pt", suffix, range(len(rows))) or [rows])[0] == rows


def call(**arguments):
    return {"messages": [{"role": "assistant", "tool_calls": [{"arguments": arguments}]}]}


@pytest.mark.parametrize(
    ("rows", "suffix", "cause"),
    [
        ([call(amount=3), call(city="Ségou")], ".parquet", "without the key 'amount'"),
        ([call(amount=3), call(amount=2.5)], ".parquet", "such as 3.0 for 3"),
        ([{"a": True}, {"a": 2}], ".parquet", "mixes booleans and numbers"),
        ([{"a": 2**53 + 1}, {"a": 0.5}], ".parquet", "cannot hold the field 'a'"),
        ([{"a": b"\xff"}] * 2, ".jsonl", "no type for bytes"),
        ([{"a": {1: "x", "1": "y"}}] * 2, ".jsonl", "the key 1 is not text"),
        ([{1: "x", "1": "y"}] * 2, ".parquet", "the key 1 is not text"),
        ([{"a": np.array([1, np.nan])}] * 2, ".jsonl", "no NaN or infinity"),
        ([{"a": dt.date(2026, 1, 2)}] * 2, ".pt", "no type for date"),
        ([{"a": Decimal("1.10")}] * 2, ".jsonl", "no type for Decimal"),
        ([{"a": SimpleNamespace(x=np.arange(5000))}] * 2, ".jsonl", "types.SimpleNamespace"),
    ],
)
def test_what_a_format_would_change_is_refused(rows, suffix, cause):
    Path("a.pkl").write_bytes(pickle.dumps(rows))
    with pytest.raises(BatchlensError, match=cause):
        batchlens.open("a.pkl").export(f"out{suffix}", [0, 1])


@pytest.mark.parametrize("suffix", [".jsonl", ".pt"])
def test_tool_calls_keep_their_spelling(suffix):
    rows = [call(amount=3, seats=[1, 2]), call(city="Ségou", amount=2.5)]
    datasets.Dataset.from_list(rows, Features({"messages": List(datasets.Json())})).save_to_disk(
        "saved"
    )
    for source in (save_lines("a.jsonl", rows), "saved"):
        exported(source, suffix, [0, 1])
        result = torch.load("out.pt") if suffix == ".pt" else loaded(Path("out.jsonl"))[0]
        assert json.dumps(result) == json.dumps(rows)


def test_empty_lists_and_nulls_take_their_type_from_the_other_rows():
    rows = [{"tags": [], "note": None}, {"tags": ["a"], "note": "b"}]
    source, features = save_lines("a.jsonl", rows), {"tags": List(Value("string"))}
    features["note"] = Value("string")
    assert exported(source, ".parquet", [0, 1]) == (rows, features)
    assert exported(source, ".parquet", [0]) == (rows[:1], features)
    assert torch.load(batchlens.open(source).export("a.pt", [0, 1])) == rows


def test_shards_that_disagree():
    Path("d").mkdir()
    for name, values in (("a", pa.array([1], pa.int8())), ("b", pa.array([1000]))):
        pq.write_table(pa.table({"n": values}), f"d/{name}.parquet")
    assert exported("d", ".parquet", [0, 1])[0] == [{"n": 1}, {"n": 1000}]
    for name, classes in (("a", ["no", "yes"]), ("b", ["yes", "no"])):
        features = Features({"label": ClassLabel(names=classes)})
        datasets.Dataset.from_list([{"label": 0}], features).to_parquet(f"d/{name}.parquet")
    with pytest.raises(BatchlensError, match="different features"):
        batchlens.open("d").export("mixed.parquet", [0, 1])


def test_shards_that_differ_only_in_order_or_in_a_column_of_nulls():
    rows = [{"a": 1, "b": None}, {"b": "x", "a": 2}]
    for n, row in enumerate(rows):
        datasets.Dataset.from_list([row]).to_parquet(f"d/{n}.parquet")
    assert exported("d", ".parquet", [0, 1]) == (rows, {"a": Value("int64"), "b": Value("string")})


def test_a_dataset_from_the_users_code_keeps_its_features(cli):
    write_code("""
        import datasets
        data = datasets.Dataset.from_dict({"label": ["no", "yes"]}).class_encode_column("label")
    """)
    assert cli("export", "lens.py:data", "--idx", 1, "--out", "a.parquet").status == 0
    assert loaded(Path("a.parquet")) == ([{"label": 1}], {"label": ClassLabel(names=["no", "yes"])})


def test_text_in_one_csv_shard_makes_the_column_text_in_all():
    Path("d").mkdir()
    for n in range(20):
        Path(f"d/{n}.csv").write_text(f"n,answer\n{n},{'Paris' if n == 19 else '3.50'}\n")
    assert exported("d", ".jsonl", [0])[0] == [{"n": 0, "answer": "3.50"}]


def test_datasets_loads_json_lines_that_were_written_from_arrow():
    rows = [{"x": [0.5, 1e-7], "n": 2**62, "m": {"s": "é\u2028\x9b"}}] * 2
    path = batchlens.open(datasets.Dataset.from_list(rows)).export("a.jsonl", [0, 1])
    assert list(datasets.Dataset.from_json(str(path), cache_dir="cache")) == rows


@pytest.mark.parametrize("numbers", [3, 40, 50_000])
def test_a_csv_column_of_text_that_starts_with_numbers(numbers):
    Path("a.csv").write_text("answer,price\n" + "3.50,3.50\n" * numbers + "about three,4\n")
    for suffix in (".jsonl", ".parquet", ".pt"):
        assert exported("a.csv", suffix, [0])[0] == [{"answer": "3.50", "price": 3.5}]
    assert json.loads(batchlens.open("a.csv").export("a.json").read_text())["answer"] == ["3.50"]


@pytest.mark.parametrize("is_pickled", [True, False])
def test_an_array_inside_an_object_is_whole_in_the_json_export(is_pickled):
    rows = [{"a": SimpleNamespace(x=np.arange(5000)), 1: "number", "1": "text"}]
    Path("a.pkl").write_bytes(pickle.dumps(rows))
    path = batchlens.open("a.pkl" if is_pickled else rows).export("a.json")
    dump = json.loads(path.read_text())
    assert dump["a"] == [{"class": "types.SimpleNamespace", "state": {"x": list(range(5000))}}]
    assert (dump["1"], dump["1 (int)"]) == (["text"], ["number"])
