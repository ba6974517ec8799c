"""A block that simdjson parsed holds what its records give when they are read one by one."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchlens.core.block import BlockSpec
from batchlens.core.values import flattened, leaves
from batchlens.files import strict_json
from batchlens.loaders.file import LocalFile
from batchlens.loaders.formats.json.lines import JsonLines
from batchlens.loaders.source import Split

pytest.importorskip("simdjson")
SPEC = BlockSpec({"input_ids", "labels"})
GOOD = '{"input_ids": [5, 6, 7], "labels": [-100, 6, 7], "meta": {"source": "a [1]", "w": 0.5}}'


def split_of(lines):
    Path("a.jsonl").write_text("\n".join(lines))
    return JsonLines(LocalFile(Path("a.jsonl")), 0)


def contents(read_range, count):
    rows, start = {}, 0
    while start < count:
        found = read_range(start, count, SPEC)
        rows |= {index: str(error) for index, error in found.failures.items()}
        for block in found.blocks:
            for row, index in enumerate(block.indices.tolist()):
                sample, columns = block.sample(row), {**block.columns, **block.without_role}
                paths = [path for path, _ in leaves(sample.fields)]
                numbers = [path for path in paths if flattened(sample.get(path)) is not None]
                rows[index] = (
                    strict_json.dumps([sample.fields, [block.cells(path)[row] for path in paths]]),
                    str([columns[path].row(row).tolist() for path in numbers]),
                    [(columns[p].dtype, columns[p].is_vector) for p in SPEC.paths if p in columns],
                )
        start = found.stop
    return rows


def assert_same_as_one_by_one(lines):
    split = split_of(lines)
    one_by_one = contents(lambda *args: Split.read_range(split, *args), split.count())
    assert contents(split.read_range, split.count()) == one_by_one


def test_regular_records_are_not_made_into_samples(monkeypatch):
    split = split_of([GOOD] * 50)
    monkeypatch.setattr(strict_json, "parse", pytest.fail)
    (block,) = split.read_range(0, 50, SPEC).blocks
    assert np.array_equal(block.columns["labels"].values, [-100, 6, 7] * 50)
    assert block.cells("meta.source") == ["a [1]"] * 50


@pytest.mark.parametrize("at", [0, 1])
@pytest.mark.parametrize(
    "odd",
    [
        *(
            GOOD.replace("[5, 6, 7]", ids)
            for ids in (
                *("[]", "[[5, 6, 7]]", "[5, [6], 7]", "[[5, 6], []]", "[5, null]", "[5, 6.5]"),
                *("[5, 6.0]", "[true, 1]", "[NaN]", f"[{2**63}]", f"[{10**30}]", '"5"', "5"),
                *("null", '{"a": [5]}', '[5], "input_ids": [9]', '[5], "more": [9]', '["5"]'),
            )
        ),
        *(GOOD.replace("0.5", w) for w in ("1", f"{2**64 - 1}", '"\\ud800"', "[1, 2]", "1e999")),
        *(GOOD[:-3], "[5, 6]", "7", "{}", GOOD + GOOD, '{"labels": [1], "input_ids": [2]}'),
    ],
)
def test_an_odd_record_among_regular_ones(odd, at):
    assert_same_as_one_by_one([*[GOOD] * at, odd, *[GOOD] * (2 - at)])


_IDS = st.lists(st.integers(-(2**63), 2**63 - 1), max_size=4)
_ROW = st.fixed_dictionaries({"input_ids": _IDS, "labels": _IDS, "text": st.text(max_size=4)})


@given(st.lists(_ROW, min_size=1, max_size=5))
def test_any_ids_and_text(rows):
    assert_same_as_one_by_one(list(map(json.dumps, rows)))
