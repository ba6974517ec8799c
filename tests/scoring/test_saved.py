"""`--scores` beside its source, in `find`, `drop` and `show`."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx

from tests.support.data import save_lines
from tests.support.scoring import own_loss, ragged_rows, saved_model

ROWS = [row | {"loss": -1.0} for row in ragged_rows(12)]
SCORES = ("--scores", "scores")


@pytest.fixture
def losses(score):
    model = saved_model()
    save_lines("d.jsonl", ROWS)
    score("--out", "scores", "--limit", 10)
    return [own_loss(model, input_ids=r["input_ids"], labels=r["labels"]) for r in ROWS[:10]]


def test_loss_is_a_column(cli, losses):
    order = sorted(range(10), key=lambda index: -losses[index])
    found = cli("find", "d.jsonl", *SCORES, "--sort", "loss", "--reverse", "--json")
    assert found.json["indices"] == [*order, 10, 11]
    assert 'field("loss")' in found.err
    hard = f"loss > {losses[order[3]] + 0.001}"
    found = cli("find", "d.jsonl", *SCORES, "--where", hard)
    assert (found.status, found.out.split()) == (1, [str(index) for index in sorted(order[:3])])
    assert "2 samples of train: they have no score" in found.err
    assert (
        cli("find", "d.jsonl", *SCORES, "--where", 'field("loss") < 0', "--json").json["count"]
        == 12
    )
    assert cli("drop", "d.jsonl", *SCORES, "--where", hard, "--out", "clean.jsonl").status == 0
    kept = list(map(json.loads, Path("clean.jsonl").read_text().splitlines()))
    assert kept == [row for index, row in enumerate(ROWS) if index not in order[:3]]


def test_show_gives_each_loss(cli, losses):
    samples = cli("show", "d.jsonl", *SCORES, "--idx", 9, 10, "--json").json["samples"]
    assert [sample["loss"] for sample in samples] == [approx(losses[9], rel=1e-4), None]
    assert f"{losses[0]:.3f}" in cli("show", "d.jsonl", *SCORES).out


def test_they_fit_the_same_rows_in_another_format(cli, losses):
    pq.write_table(pa.Table.from_pylist(ROWS[:10]), "d.parquet")
    assert cli("find", "d.parquet", *SCORES, "--where", "loss > 0", "--json").json["count"] == 10


@pytest.mark.parametrize("rows", [ROWS[1:], ROWS[:5], [*ROWS[:4], ROWS[11], *ROWS[5:]]])
def test_they_are_refused_once_the_data_has_changed(cli, losses, rows):
    save_lines("d.jsonl", rows)
    result = cli("drop", "d.jsonl", *SCORES, "--where", "loss > 5", "--out", "clean.jsonl")
    assert (result.status, Path("clean.jsonl").exists()) == (2, False)
    assert "do not fit this data" in result.err


def test_a_folder_without_scores_and_loss_without_a_folder(cli):
    save_lines("d.jsonl", ragged_rows())
    assert "--scores" in cli("find", "d.jsonl", "--where", "loss > 1").err
    assert "holds no scores" in cli("find", "d.jsonl", "--scores", ".", "--sort", "loss").err


def test_a_folder_of_version_1_opens(cli):
    folder = Path(__file__).with_name("version_1")
    flags = [folder / "rows.jsonl", "--scores", folder / "scores", "--json"]
    samples = cli("show", *flags).json["samples"]
    expected = json.loads((folder / "losses.json").read_text())
    assert [sample["loss"] for sample in samples] == approx(expected, rel=1e-4)
