import datetime as dt
import json
import re
from decimal import Decimal
from pathlib import Path

import datasets
import ml_dtypes
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import batchlens
from batchlens import BatchlensError
from batchlens.core.values import container_of, normalise
from tests.support.data import SMOL, assert_same, chat_rows, hf, plain, save_lines

DTYPES = ["bool", "int8", "uint16", "int32", "int64", "uint64", "float16", "float32", "float64"]
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
ARRAYS = arrays.arrays(
    st.sampled_from([*DTYPES, "complex64", "datetime64[ns]", "timedelta64[s]"]), SHAPES
) | (arrays.arrays("uint16", SHAPES).map(lambda bits: bits.view(ml_dtypes.bfloat16)))
NAMES = st.text(max_size=4) | st.sampled_from(
    ["input_ids", "labels", "batch_size", "a.b", "decoded"]
)
VALUES = st.recursive(
    ARRAYS
    | st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters(codec=None))
    | st.sampled_from(["NaN", "Infinity", 10**30])
    | st.binary()
    | st.datetimes().map(lambda moment: moment.replace(fold=0))
    | st.dates()
    | st.timedeltas()
    | st.decimals(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(NAMES | st.integers(), inner, max_size=3)
    ),
    max_leaves=5,
)


def exported(content, idx=None, **options):
    path = batchlens.open(content, **options).export("out.json", idx)
    return json.loads(path.read_text(), parse_constant=pytest.fail)


@given(st.lists(st.dictionaries(NAMES, VALUES, max_size=4), min_size=1, max_size=3))
def test_samples_open_again_with_the_same_values_and_dtypes(rows):
    samples = [batchlens.Sample(index, normalise(row)) for index, row in enumerate(rows)]
    data = batchlens.open(samples)
    exported(samples, range(len(rows)))
    assert_same([dict(sample) for sample in data], [dict(s) for s in batchlens.open("out.json")])


@given(st.data(), st.integers(1, 3), VALUES)
def test_a_batch_opens_again_with_the_same_values_and_dtypes(data, size, table):
    def column():
        shape = (size, *data.draw(SHAPES))
        return data.draw(arrays.arrays(st.sampled_from(DTYPES), shape))

    batch = {"input_ids": torch.ones(size, 2).long(), "nested": {"a": column()}, "b": column()}
    batch["table"] = {"value": table, "size": 3}
    exported(batch)
    before, after = batchlens.open(batch), batchlens.open("out.json")
    assert_same([dict(sample) for sample in before], [dict(sample) for sample in after])
    assert (after[0].batch.shared, container_of(after[0]["input_ids"])) == ({"table"}, "tensor")


def test_the_contract(sft):
    rows = chat_rows(10)
    dump = exported(sft, [9, 3])
    assert (dump["batch_size"], dump["sample_indices"]) == (2, [9, 3])
    assert dump["labels"] == [rows[9]["labels"], rows[3]["labels"]]
    assert dump["decoded"][0] == {
        "input": hf(SMOL).decode(rows[9]["input_ids"]),
        "target": hf(SMOL).decode([label for label in rows[9]["labels"] if label != -100]),
    }
    header = dump["_batchlens"]
    assert header["fields"]["attention_mask"] == {"dtype": "int8", "shape": [2, None]}
    keys = ("version", "source", "split", "tokenizer", "collator", "omitted")
    assert [header[key] for key in keys] == [1, str(sft), "train", str(sft), None, []]
    assert batchlens.open("out.json").describe(0)["target"] == dump["decoded"][0]["target"]


def test_a_collated_batch_is_exported_whole_with_its_shared_fields():
    rows = [{"input_ids": row["input_ids"]} for row in chat_rows(3)]
    batch = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)(rows)
    torch.save(batch, "batch.pt")
    dump = exported("batch.pt")
    assert {k: dump[k] for k in batch} == {k: torch.as_tensor(v).tolist() for k, v in batch.items()}
    assert "decoded" not in dump


def test_the_batchs_own_keys_win():
    dump = exported({"input_ids": torch.ones(2, 3).long(), "sample_indices": [70, 71]}, [1])
    assert dump["sample_indices"] == [71]
    assert batchlens.open("out.json")[0]["sample_indices"] == 71


def test_odd_values():
    row = {
        "f": np.array([[np.nan, 0.1], [np.inf, -np.inf]], np.float32),
        "meta": {
            "when": dt.datetime(2026, 1, 2, tzinfo=dt.timezone.utc),
            "t": np.float64(1.76e9 + 0.1),
        },
        "price": Decimal("1.10"),
        "path": Path("a/b"),
    }
    dump = exported([row])
    assert dump["f"] == [[["NaN", float(np.float32(0.1))], ["Infinity", "-Infinity"]]]
    assert dump["meta"] == [{"when": "2026-01-02T00:00:00+00:00", "t": 1.76e9 + 0.1}]
    assert (dump["price"], dump["path"]) == (["1.10"], ["a/b"])
    assert dump["_batchlens"]["fields"]["meta.t"] == {"dtype": "float64", "shape": [1]}


@pytest.mark.parametrize("stage", ["batch", "sample"])
def test_embeddings_are_left_out_and_listed(stage):
    batch = {
        "input_ids": torch.ones(2, 3).long(),
        "inputs_embeds": torch.ones(2, 3, 4),
        "side": {
            "text_embedding": torch.ones(2, 4).bfloat16(),
            "embedding_ids": torch.ones(2).long(),
        },
    }
    dump = exported(batch, [0, 1], stage=stage)
    assert dump["_batchlens"]["omitted"] == ["inputs_embeds", "side.text_embedding"]
    assert list(dump["_batchlens"]["fields"]) == ["input_ids", "side.embedding_ids"]
    batchlens.open(batch, stage=stage).export("all.json", all=True)
    assert batchlens.open("all.json")[0]["side.text_embedding"].dtype == ml_dtypes.bfloat16


def test_raw_events_and_nonzero_counts():
    events = [{"event_type": "Trade", "timestamp": 1.5}, {"event_type": "Trade"}, {"timestamp": 2}]
    dump = exported(
        [{"event_sequence": events, "labels": torch.tensor([0.0, 2.0]), "z": np.zeros(2)}]
    )
    assert dump["raw_events"] == [events]
    assert dump["raw_event_counts"] == [{"Trade": 2, "UNKNOWN": 1}]
    assert dump["nonzero_summary"] == {"labels": 1, "z": 0}


def test_an_export_of_version_1_opens():
    data = batchlens.open(Path(__file__).with_name("version_1.json"))
    assert str(data.convention) == "causal, labels aligned"
    assert_same(data[0]["input_ids"], np.array([5, 6, 7], np.int32))
    assert_same(data[1]["weights"], np.array([np.nan, 0.5], ml_dtypes.bfloat16))
    assert data[0]["meta"] == {"when": dt.date(2026, 1, 2), 7: b"\xff"}
    assert "meta" not in data[1]


def test_a_newer_or_edited_export_is_refused_clearly():
    dump = exported(chat_rows(1))
    Path("new.json").write_text(json.dumps({**dump, "_batchlens": {"version": 2}}))
    Path("edited.json").write_text(json.dumps({**dump, "labels": [[1]]}))
    with pytest.raises(BatchlensError, match=r"version 2.*Upgrade"):
        batchlens.open("new.json")
    with pytest.raises(BatchlensError, match="no longer match"):
        batchlens.open("edited.json")


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet", ".pt", ".PARQUET"])
def test_subsets_load_with_the_usual_library(sft, suffix):
    path = batchlens.open(sft).export(f"subset{suffix}", [4, 2])
    if suffix == ".pt":
        rows = [{k: v.tolist() for k, v in row.items()} for row in torch.load(path)]
    else:
        load = datasets.Dataset.from_json if suffix == ".jsonl" else datasets.Dataset.from_parquet
        rows = list(load(str(path), cache_dir="cache"))
    assert rows == [plain(s) for s in batchlens.open(path)] == [chat_rows(5)[n] for n in (4, 2)]
    if suffix != ".jsonl":
        assert batchlens.open(path)[0]["attention_mask"].dtype == np.int8


@given(
    st.dictionaries(st.text(max_size=3), VALUES, max_size=3),
    arrays.arrays(st.sampled_from(DTYPES), SHAPES),
)
def test_torch_loads_any_pt_subset_with_its_safe_default(rest, array):
    rest = {key: value for key, value in rest.items() if "0000000000" not in repr(value)}
    row = {"rest": rest, "array": array, "half": torch.tensor([1.5]).bfloat16()}
    try:
        batchlens.open([row]).export("a.pt", force=True)
    except BatchlensError as error:
        assert re.search("no type for (date|time|Decimal)", str(error))
        return
    (loaded,) = torch.load("a.pt")
    assert_same(loaded["array"].numpy(), array)
    assert loaded["half"].dtype == torch.bfloat16


def test_parquet_keeps_matrices_and_scalars():
    row = {"mel": np.eye(2, dtype=np.float32), "n": np.int16(3), "meta": {"ids": np.ones(2, "u1")}}
    assert_same(
        batchlens.open(batchlens.open([row]).export("a.parquet"))[0], batchlens.open([row])[0]
    )


def test_a_field_that_parquet_cannot_hold_is_named():
    with pytest.raises(BatchlensError, match="Parquet cannot hold the field 'a'"):
        batchlens.open([{"a": 1}, {"a": "b"}]).export("a.parquet", [0, 1])
    assert not list(Path().iterdir())


def test_the_data_itself_is_never_overwritten():
    path = save_lines("d/a.jsonl", chat_rows(3))
    before = path.read_bytes()
    for source in (path, "d", "d/*.jsonl"):
        with pytest.raises(BatchlensError, match="part of the data being read"):
            batchlens.open(source).export(path)
    assert path.read_bytes() == before
