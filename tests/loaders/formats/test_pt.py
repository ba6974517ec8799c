import collections
import dataclasses
import datetime as dt
import io
import os
import pickle
import subprocess
import sys
import zipfile
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import ml_dtypes
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import TensorDataset, random_split

import batchlens
from batchlens import BatchlensError
from batchlens.core.values import Opaque, container_of, normalise
from batchlens.loaders.discovery.local import open_path
from batchlens.loaders.file import LocalFile
from batchlens.loaders.formats.pt import layouts
from batchlens.loaders.formats.pt.archive import ZipDirectory
from tests.support.data import GPT2, assert_same, hf, plain

OLD_DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64),
]
NEW_DTYPES = [torch.float8_e4m3fn, torch.float8_e5m2]
if hasattr(torch, "uint16"):  # Not in torch 2.2, which `make test-oldest` has.
    NEW_DTYPES += [torch.uint16, torch.uint32, torch.uint64]


def saved(content, **options):
    torch.save(content, "a.pt", **options)
    return batchlens.open("a.pt")


def value(content, **options):
    return saved([{"value": content}], **options)[0]["value"]


@st.composite
def views(draw, dtypes):
    shape = draw(st.lists(st.integers(0, 4), max_size=3))
    base = (torch.arange(200) * 0.37 % 11).to(draw(st.sampled_from(dtypes)))
    strides = [draw(st.integers(0, 9)) for _ in shape]
    return [base.as_strided(shape, strides, draw(st.integers(0, 20))), base[3:5]]


def nests(dtypes):
    leaves = views(dtypes) | st.integers() | st.floats() | st.text() | st.binary() | st.none()
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
        max_leaves=5,
    )


@given(nests(OLD_DTYPES + NEW_DTYPES))
def test_equals_torch_load(content):
    assert_same(value(content), normalise(torch.load("a.pt", weights_only=False)[0]["value"]))


@given(nests(OLD_DTYPES))
def test_the_old_layout_equals_torch_load(content):
    loaded = value(content, _use_new_zipfile_serialization=False)
    assert_same(loaded, normalise(torch.load("a.pt", weights_only=False)[0]["value"]))


@pytest.mark.parametrize("dtype", OLD_DTYPES + NEW_DTYPES)
def test_every_dtype_keeps_its_name_and_values(dtype):
    tensor = (torch.arange(6) / 2).reshape(2, 3).to(dtype).T
    array = value(tensor)
    assert (f"torch.{array.dtype.name}", array.tolist()) == (str(dtype), tensor.tolist())


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_tensors_in_a_plain_pickle(protocol):
    rows = [{"input_ids": torch.arange(9)[2::3], "mel": np.eye(2, 3, dtype="f4").T}]
    Path("a.pkl").write_bytes(pickle.dumps(rows, protocol))
    assert_same(batchlens.open("a.pkl")[0], normalise(rows[0]))


def test_tensors_saved_on_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    assert value(torch.tensor([1.5], dtype=torch.bfloat16)).tolist() == [1.5]
    assert b"cuda:3" in Path("a.pt").read_bytes()


Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Example:
    input_ids: list
    label: int


@pytest.mark.parametrize(
    "content",
    [
        np.arange(6, dtype=">i2").reshape(2, 3),
        np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        np.array(["a", "日本"]),
        np.array([[1], "b"], dtype=object),
        np.array(["2026-01-02T03:04:05"], "datetime64[ms]"),
        np.array([(1, 2.5)], dtype=[("a", "i1"), ("b", "f8")]),
        np.array([1.5], ml_dtypes.bfloat16),
        np.empty((0, 3), "u2"),
        np.float32(0.1),
        np.str_("text"),
        dt.datetime(2026, 1, 2, 3, 4, 5, 6, dt.timezone.utc),
        dt.datetime(2026, 7, 1, tzinfo=ZoneInfo("Africa/Bamako")),
        dt.date(2026, 1, 2),
        dt.timedelta(days=-1, seconds=5),
        Decimal("1.10"),
        collections.OrderedDict(a=1),
        collections.defaultdict(list, a=[1]),
        collections.Counter("aab"),
        {3},
        torch.Size([2, 3]),
        torch.nn.Parameter(torch.ones(2)),
        torch.tensor([1 + 2j]).conj(),
        transformers.BatchFeature({"input_features": np.ones((2, 2))}),
    ],
    ids=lambda content: type(content).__name__,
)
def test_what_real_caches_hold(content):
    assert_same(value(content), normalise(content))


def test_a_field_remembers_how_it_was_stored():
    sample = saved([{"a": [1, 2], "b": np.arange(2), "c": torch.arange(2)}])[0]
    assert [container_of(sample[name]) for name in "abc"] == ["list", "array", "tensor"]


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    "content",
    [
        Calls(os.mkdir, "ran"),
        Calls(subprocess.call, ["mkdir", "ran"]),
        Calls(eval, "__import__('os').mkdir('ran')"),
        Calls(getattr, Calls(Path, "ran"), "mkdir"),
    ],
)
def test_pickled_code_is_shown_and_never_run(content):
    assert isinstance(value(content), Opaque)
    inner = io.BytesIO()
    torch.save(content, inner, _use_new_zipfile_serialization=False)
    assert isinstance(value(Calls(torch.storage._load_from_bytes, inner.getvalue())), Opaque)
    assert not Path("ran").exists()


def test_no_module_that_a_file_names_is_imported():
    Path("a.pkl").write_bytes(b"\x80\x02}X\x01\x00\x00\x00acthis\ns\n)Rs.")
    assert repr(batchlens.open("a.pkl")[0]["a"]) == "this.s"
    assert "this" not in sys.modules


def rewritten(change, **options):
    with zipfile.ZipFile("a.pt") as old, zipfile.ZipFile("b.pt", "w", **options) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return batchlens.open("b.pt")


def test_a_tensor_that_points_outside_its_storage_costs_only_its_sample():
    saved([{"input_ids": torch.arange(9)} for _ in range(2)])
    data = rewritten(lambda name, content: content[:-8] if name.endswith("data/1") else content)
    assert len(data[0]["input_ids"]) == 9
    with pytest.raises(BatchlensError, match="points outside its storage"):
        data[1]


def test_a_tensor_that_expands_beyond_reason_is_refused():
    with pytest.raises(BatchlensError, match="expands to over 1 GB"):
        value(torch.zeros(1).expand(10**6, 10**6))


def test_a_file_that_was_zipped_again():
    saved([{"input_ids": torch.arange(9)}])
    data = rewritten(lambda _, content: content, compression=zipfile.ZIP_DEFLATED)
    assert data[0]["input_ids"].tolist() == list(range(9))


def test_a_value_that_contains_itself():
    loop = []
    loop.append(loop)
    with pytest.raises(BatchlensError, match="contains itself"):
        value(loop)


IDS = torch.arange(10, 22).reshape(3, 4)
ONES = torch.ones_like(IDS)
AS_INPUT = [{"input_ids": row} for row in IDS.tolist()]


def beside_ids(name, values):
    return [{**row, name: value} for row, value in zip(AS_INPUT, values, strict=True)]


@pytest.mark.parametrize(
    ("content", "stage", "expected"),
    [
        (IDS, "batch", AS_INPUT),
        (list(IDS), "sample", AS_INPUT),
        (IDS.tolist(), "sample", AS_INPUT),
        (IDS[0], "sample", AS_INPUT[:1]),
        ({"input_ids": IDS}, "batch", AS_INPUT),
        ({"input_ids": IDS.numpy()}, "batch", AS_INPUT),
        ({"input_ids": IDS.tolist()}, "sample", AS_INPUT),
        ({"input_ids": IDS[0]}, "sample", AS_INPUT[:1]),
        ({"data": AS_INPUT, "version": 3}, "sample", AS_INPUT),
        ([{"input_ids": IDS[:2]}, {"input_ids": IDS[2:]}], "batch", AS_INPUT),
        (transformers.BatchEncoding({"input_ids": IDS}), "batch", AS_INPUT),
        ((IDS, IDS + 1), "batch", beside_ids("labels", (IDS + 1).tolist())),
        ([IDS, IDS[:, 0]], "batch", beside_ids("labels", IDS[:, 0].tolist())),
        ([(r, 1) for r in IDS], "sample", beside_ids("labels", [1] * 3)),
        (TensorDataset(IDS, ONES), "batch", beside_ids("attention_mask", ONES.tolist())),
        ([Example(r, 1) for r in IDS.tolist()], "sample", beside_ids("label", [1] * 3)),
        ([Point(r, r) for r in IDS], "sample", beside_ids("labels", IDS.tolist())),
    ],
)
def test_shapes(content, stage, expected):
    assert [plain(sample) for sample in saved(content)] == expected
    assert open_path(Path("a.pt")).stage == stage


def test_a_dict_of_splits():
    data = saved({"val": AS_INPUT[:1], "train": {"input_ids": IDS}, "tokenizer": "gpt2"})
    assert (data.splits, data.split, len(data)) == (["val", "train"], "train", 3)
    assert "tokenizer" in open_path(Path("a.pt")).notes[0]
    assert saved({"en": AS_INPUT, "de": AS_INPUT}).splits == ["en", "de"]


def test_a_random_split():
    part = random_split(TensorDataset(IDS), [2, 1], torch.Generator().manual_seed(0))[0]
    assert [plain(s)["input_ids"] for s in saved(part)] == [row[0].tolist() for row in part]


def test_what_a_tokenizer_returns_for_each_sample():
    data = saved([hf(GPT2)(text, return_tensors="pt") for text in ("one two", "three")])
    assert data[0]["input_ids"].shape == (1, 2)
    assert batchlens.open("a.pt", tokenizer=GPT2).describe(1)["input"] == "three"


def test_an_event_sample_is_not_taken_for_columns():
    sample = {"event_sequence": [{"event_type": "a"}, {"event_type": "b"}], "labels": torch.ones(2)}
    assert len(saved(sample)) == 1


def test_many_rows_are_a_dataset_unless_they_carry_whole_batch_fields():
    ids = torch.ones(257, 2, dtype=torch.long)
    for extra, stage in [({}, "sample"), ({"cu_seq_lens": torch.arange(3)}, "batch")]:
        saved({"input_ids": ids, **extra})
        assert open_path(Path("a.pt")).stage == stage
    assert batchlens.open("a.pt", stage="sample")[5].batch is None
    assert batchlens.open("a.pt")[5]["cu_seq_lens"].tolist() == [0, 1, 2]


def long_list(kind, count):
    shared = torch.arange(7)
    make = {
        "tensors": lambda n: {"input_ids": torch.arange(n, n + 5), "labels": shared[n % 7 :]},
        "lists": lambda n: {"input_ids": [*range(n, n + 1001)], "tags": [["e("], []], "n": "e"},
        "tuples": lambda n: (torch.arange(n, n + 5), torch.ones(5, dtype=torch.int64)),
    }[kind]
    return [make(n) for n in range(count)]


class PurePickler:
    """As dill does, it appends a last lone item by another opcode."""

    __name__, Pickler = "pure", pickle._Pickler


@pytest.mark.parametrize("kind", ["tensors", "lists", "tuples"])
@pytest.mark.parametrize(("count", "module"), [(2000, pickle), (2001, PurePickler())])
def test_a_long_list_is_read_as_it_is_counted(kind, count, module, monkeypatch):
    monkeypatch.setattr(layouts, "LONG_PICKLE_BYTES", 1000)
    torch.save(rows := long_list(kind, count), "a.pt", pickle_module=module)
    split = open_path(Path("a.pt")).splits["train"]
    assert split.sample(3)["input_ids"][0] == 3
    assert (split.known, split.complete) == (1000, False)
    assert (split.count(), split.damage) == (count, None)
    for n in (999, 1000, 1999, count - 1):
        expected = list(rows[n]) if kind == "tuples" else list(rows[n].values())
        assert split.sample(n)["input_ids"].tolist() == list(expected[0])
        if kind == "tensors":
            assert split.sample(n)["labels"].tolist() == expected[1].tolist()


def test_a_long_list_of_batches_is_still_batches(monkeypatch):
    monkeypatch.setattr(layouts, "LONG_PICKLE_BYTES", 1000)
    torch.save([{"input_ids": torch.full((2, 3), n)} for n in range(1500)], "a.pt")
    source = open_path(Path("a.pt"))
    assert (source.stage, source.splits["train"].count()) == ("batch", 3000)


def test_damage_late_in_a_long_list_costs_only_what_follows(monkeypatch):
    monkeypatch.setattr(layouts, "LONG_PICKLE_BYTES", 1000)
    torch.save([{"input_ids": [n] * 300, "name": f"row {n}"} for n in range(5000)], "a.pt")
    raw = Path("a.pt").read_bytes()
    Path("a.pt").write_bytes(raw.replace(b"row 2500r", b"row 2500\xff"))
    split = open_path(Path("a.pt")).splits["train"]
    assert (split.count(), split.sample(1999)["name"]) == (2001, "row 1999")
    assert "damaged" in split.damage.cause


def test_the_directory_equals_that_of_zipfile_also_past_4_gb(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1000)  # It then writes these as it would at 4 GB.
    with zipfile.ZipFile("a.zip", "w") as written:
        written.comment = b"a comment"
        for n in range(9000):
            written.writestr(f"é/{n}", b"x" * (n % 1500), zipfile.ZIP_DEFLATED * (n % 2))
    archive = ZipDirectory(LocalFile(Path("a.zip")))
    with zipfile.ZipFile("a.zip") as reference:
        assert list(archive.names()) == reference.namelist()
        for name in reference.namelist()[::97]:
            with archive.open(name, archive.find(name)) as stream:
                assert stream.read() == reference.read(name)
