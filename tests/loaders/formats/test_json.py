import json
import math
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import batchlens
from batchlens import BatchlensError
from batchlens.loaders.discovery.local import open_path
from batchlens.loaders.formats.json import document, lines
from tests.support.data import numbered_rows, plain, save_lines

ROWS = numbered_rows(5)
LINES = [json.dumps(row) for row in ROWS]
BOM = "\ufeff"


def rows_of(text, name="data.jsonl", **options):
    Path(name).write_bytes(text.encode())
    return [plain(sample) for sample in batchlens.open(name, **options)]


@pytest.fixture
def tiny_windows(monkeypatch):
    """Every boundary that a large file has, in a small one."""
    monkeypatch.setattr(document, "WINDOW", 16)
    monkeypatch.setattr(lines, "WINDOW", 16)
    monkeypatch.setattr(document, "MAX_EAGER_BYTES", 8)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.txt"])
@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        BOM + "\r\n".join(LINES) + "\r\n",
        "\r".join(LINES),
        "\n \n" + "\n\n\t\n".join(LINES) + "\n\n",
        "".join(f"{BOM}{line}\n" for line in LINES),
        BOM + "\r\n" + json.dumps(ROWS, indent=1).replace("\n", "\r\n") + "\r\n\r\n",
        "[\n" + ",\n".join(LINES) + "\n]",
        "[" + ",\n".join(LINES) + "]",
        "[" + "\n,".join(LINES) + "]",
        json.dumps({"version": 2, "data": ROWS}, indent=1),
    ],
)
def test_files_as_people_save_them(text, name):
    assert rows_of(text, name) == ROWS


def test_one_line_is_one_sample():
    assert rows_of(LINES[0] + "\n") == rows_of(LINES[0], "a.json") == ROWS[:1]
    assert rows_of('{"words": ["a", "b"], "tags": [0, 1]}') == [
        {"words": ["a", "b"], "tags": [0, 1]}
    ]


def test_arrays_with_no_name_are_input_ids():
    expected = [{"input_ids": [1, 2]}, {"input_ids": [3]}]
    assert rows_of("[1, 2]\n[3]\n") == rows_of("[[1, 2], [3]]", "a.json") == expected
    assert rows_of("[1, 2]", "a.json") == expected[:1]


def test_values_that_orjson_refuses_or_changes():
    (row,) = rows_of('{"a": [NaN, -Infinity], "b": 123456789012345678901234, "c": "\\ud800"}\n')
    assert math.isnan(row["a"][0])
    assert (row["a"][1], row["b"], row["c"]) == (-math.inf, 123456789012345678901234, "\ud800")


@pytest.mark.parametrize("bad", [0, 2, 4])
@pytest.mark.parametrize("line", [b'{"input_ids": [1, ', b'{"a": "\xe9"}', b"oops", b"[" * 100_000])
def test_a_bad_line_costs_only_its_index(bad, line):
    lines = [text.encode() for text in LINES]
    lines[bad] = line
    Path("a.jsonl").write_bytes(b"\n".join(lines))
    data = batchlens.open("a.jsonl")
    assert len(data) == 5
    assert [plain(data[n]) for n in range(5) if n != bad] == ROWS[:bad] + ROWS[bad + 1 :]
    with pytest.raises(BatchlensError, match=f"Sample {bad} .* a.jsonl is not valid JSON"):
        data[bad]


TEXT = st.text(st.sampled_from('\\",[]{}: \né\u2028'), max_size=40)
VALUES = st.recursive(
    TEXT | st.integers(0, 9) | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@given(values=st.lists(VALUES, min_size=2, max_size=6), indent=st.sampled_from([None, 1]))
def test_lazy_reading_equals_json_load(tiny_windows, values, indent):
    rows = [{"input_ids": [n, 5], 'a"\\': value} for n, value in enumerate(values)]
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    lines = "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    assert rows_of(lines) == rows
    for content in (rows, columns, {"train": rows}, {"train": columns}):
        assert rows_of(json.dumps(content, indent=indent), "a.json") == rows


def test_the_first_sample_does_not_wait_for_the_index(tiny_windows):
    split = open_path(save_lines("a.jsonl", numbered_rows(100))).splits["train"]
    split.sample(0)
    assert split.known < 5


def test_the_index_of_a_large_file_is_cached_until_the_file_changes(monkeypatch):
    monkeypatch.setattr(lines, "_CACHED_FROM_BYTES", 0)
    path = save_lines("a.jsonl", ROWS)
    assert len(batchlens.open(path)) == 5
    with monkeypatch.context() as patch:
        patch.setattr(lines.JsonLines, "index_chunk", None)
        assert [plain(sample) for sample in batchlens.open(path)] == ROWS
    assert len(batchlens.open(save_lines(path, ROWS * 2))) == 10


def test_a_file_that_grows_stays_readable():
    data = batchlens.open(save_lines("a.jsonl", numbered_rows(30_000)))
    with Path("a.jsonl").open("a") as stream:
        stream.write(LINES[0] + "\n")
    assert (len(data), data[29_999]["input_ids"][0]) == (30_000, 29_999)


def test_a_record_over_the_limit_is_refused(tiny_windows, monkeypatch):
    monkeypatch.setattr(lines, "MAX_RECORD_BYTES", 100)
    data = batchlens.open(save_lines("a.jsonl", [ROWS[0], {"a": "x" * 500}, ROWS[1]]))
    assert plain(data[2]) == ROWS[1]
    with pytest.raises(BatchlensError, match="over the limit"):
        data[1]


@pytest.mark.parametrize("orient", ["columns", "index", "split", "records"])
def test_what_pandas_writes(orient):
    assert rows_of(pd.DataFrame(ROWS).to_json(orient=orient), "a.json") == ROWS
