from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchlens.core.printable import percent
from batchlens.core.ragged import runs
from batchlens.core.reading.sample import read
from batchlens.views.collator_changes import compare
from batchlens.views.grid import grid_of, outline
from batchlens.views.summary import list_entry
from batchlens.views.tensor_stats import batch_stats, sample_stats
from batchlens.views.timeline import Lane, cell_edges, lanes
from batchlens.views.token_table import TokenTable
from tests.support.data import BERT, GPT2, SMOL, chat_rows, hf, readings


def lines(stats):
    return {s.path: f"{s.kind} {' · '.join(note.text for note in s.notes)}" for s in stats}


def test_stats_respect_the_role():
    row = {
        "input_ids": np.array([10, 49107, 10, 0, 0], np.int32),
        "attention_mask": [1, 1, 1, 0, 0],
        "labels": [-100, 49107, 10, -100, -100],
        "meta": {"source": "web", "score": np.float32(0.1)},
    }
    assert lines(sample_stats(readings([row])[0])) == {
        "input_ids": "int32[5] 10…49,107 · 2 distinct · 2 pad",
        "attention_mask": "int64[5] 3 on · 2 off",
        "labels": "int64[5] 2 trained · 3 ignored · 2 distinct · 10…49,107",
        "meta.source": "str web",
        "meta.score": "float32 0.1",
    }


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, ml_dtypes.bfloat16])
def test_float_stats(dtype):
    values = np.zeros((8, 4), dtype)
    values[0] = -1, 1, 1, 3
    values[7, 0], values[7, 2], values[3, 1] = np.nan, np.nan, -np.inf
    assert lines(sample_stats(readings([{"f": values}])[0]))["f"] == (
        f"{np.dtype(dtype).name}[8,4] 2 NaN at [7,0] · 1 inf at [3,1] · -1 ▁ █ ▁  ▁ 3"
        " · μ 0.138 σ 0.628 · 4 nonzero (12%)"
    )


def test_close_times_and_huge_values_keep_their_range():
    row = {"t": 1.76e9 + np.arange(20.0), "big": np.array([-1.7e308, 1.7e308] * 5)}
    stats = lines(sample_stats(readings([row])[0]))
    assert "1760000000 " in stats["t"]
    assert " 1760000019" in stats["t"]
    assert "σ 1.7e+308" in stats["big"]


def test_batch_stats_over_ragged_rows():
    rows = [{"input_ids": [5, 6], "w": [1.0] * 9}, {"input_ids": [7], "w": [2.0, float("nan")]}]
    stats = lines(batch_stats(readings(rows)))
    assert stats["input_ids"] == "int64[2,*] 5…7 · 3 distinct"
    assert "1 NaN at [1,1]" in stats["w"]


def test_lanes_of_a_chat():
    row = chat_rows(1)[0]
    (reading,) = readings([row], SMOL)
    found = {lane.name: lane for lane in lanes(reading)}
    assert list(found) == ["system", "user", "assistant", "trained"]
    user = row["input_ids"][found["user"].starts[0] : found["user"].stops[0]]
    assert hf(SMOL).decode(user) == "<|im_start|>user\nQuestion 0?<|im_end|>\n"
    assert found["trained"].count == sum(label != -100 for label in row["labels"])
    assert list_entry(reading).preview == "Question 0?"


def test_chat_markers_spelled_in_ordinary_pieces():
    ids = hf(GPT2)("[INST] Hi [/INST] Hello there [INST] Bye [/INST] Bye")["input_ids"]
    found = lanes(readings([{"input_ids": ids}], GPT2)[0])
    assert [(lane.name, len(lane.starts)) for lane in found] == [("user", 2), ("assistant", 2)]


@given(st.lists(st.booleans(), min_size=1, max_size=200), st.integers(1, 80))
def test_coverage_is_the_share_of_each_cell(flags, cells):
    edges = cell_edges(0, len(flags), cells)
    shares = Lane("a", "trained", *runs(np.array(flags))).coverage(edges)
    expected = [np.mean(flags[edges[n] : max(edges[n + 1], edges[n] + 1)]) for n in range(cells)]
    assert shares == pytest.approx(expected)


def test_one_token_in_a_million_is_neither_lost_nor_rounded_away():
    lane = Lane("a", "trained", np.array([777_777]), np.array([777_778]))
    assert np.count_nonzero(lane.coverage(cell_edges(0, 10**6, 50))) == 1
    assert (percent(1e-6), percent(0)) == ("<1%", "0%")


def test_token_table_of_pre_shifted_labels():
    ids = hf(GPT2)("one two three four")["input_ids"]
    row = {"tokens": ids[:-1], "labels": ids[1:], "loss_mask": [0.0, 1.0, 0.5]}
    table = TokenTable(readings([row], GPT2)[0])
    assert table.columns == ["pos", "id", "piece", "label", "label piece", "loss_mask"]
    rows = table.rows(0, 0, 10)
    second = [note.text for note in rows[1]]
    assert second == ["1", str(ids[1]), "Ġtwo", str(ids[2]), "Ġthree", "1.0"]
    tones = [(row[2].tone, row[3].tone) for row in rows[:3]]
    assert tones == [("text", "muted"), ("text", "trained"), ("trained", "trained")]


def test_grid_addresses():
    cube = grid_of(np.arange(24).reshape(2, 3, 4))
    assert (cube.rows, cube.columns, cube.address(4, 2), cube.row(4)[2]) == (6, 4, (1, 1, 2), 18)
    ragged = grid_of([np.arange(2), None, np.arange(5)])
    assert (ragged.rows, ragged.columns, ragged.address(1, 4)) == (2, 5, (2, 4))
    vector = grid_of(np.arange(25))
    assert (vector.rows, vector.row(2).tolist()) == (3, [20, 21, 22, 23, 24])
    assert grid_of(["a"]) is None
    assert outline([{"a": np.arange(2000)}]) == [f"0: {{'a': {list(range(2000))}}}"]


def test_a_masked_row_keeps_its_masks_in_the_preview_and_may_draw_none():
    ids = hf(BERT)("the cat sat")["input_ids"]
    masked = {"input_ids": [*ids[:2], 103, *ids[3:]], "labels": [-100, -100, ids[2], -100, -100]}
    first, second = map(
        list_entry, readings([masked, {"input_ids": ids, "labels": [-100] * 5}], BERT)
    )
    assert (first.preview, second.share, second.broken) == ("the [MASK] sat", 0, False)


def test_a_mixed_list_is_not_cast():
    assert "9007199254740993" in lines(sample_stats(readings([{"a": [2**53 + 1, 0.5]}])[0]))["a"]


def test_a_type_of_event_that_the_collator_drops_is_named_and_counted():
    records = [{"type": name, "time": at} for at, name in enumerate(["Buy", "Reply", "Reply"])]
    (before,) = readings([{"events": records}])
    (after,) = readings([{"event_type_ids": [1], "times": [0.0], "events": records}])
    after = read(after.sample, replace(after.convention, event_names={1: "Buy", 2: "Reply"}))
    assert ("dropped every Reply event (2 in all)", "warning") in compare(before, after).notes
