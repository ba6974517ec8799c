import pytest
import torch

from batchlens.loaders.pipeline.code import Code
from batchlens.themes.palette import palette
from tests.support.app import running
from tests.support.data import save_lines
from tests.support.scoring import own_loss, ragged_rows, saved_model, score_here

ROWS = ragged_rows(5)


@pytest.fixture
def model(monkeypatch, isolated):
    score_here(monkeypatch)
    save_lines("d/train.jsonl", ROWS)
    save_lines("d/test.jsonl", ROWS[::-1])
    return saved_model()


@pytest.fixture
def scored(model, cli):
    """The losses, as transformers gives them."""
    assert cli("score", "d", "--model", "model", "--out", "scores").status == 0
    return [own_loss(model, **row) for row in ROWS]


def listed(ui):
    return [match.place.index for match in ui.navigator.matches.items]


async def test_the_hardest_rows_come_first(scored):
    order = sorted(range(5), key=lambda index: -scored[index])
    assert order != sorted(order)
    async with running("d", scores="scores") as ui:
        assert (listed(ui), ui.navigator.index) == (order, order[0])
        await ui.press("2", "g")
        assert f"mean loss {max(scored):.2f}" in ui.pane("text")
        await ui.press("S")
        assert listed(ui) == order[::-1]
        await ui.press("escape")
        assert all(f"{n}   {loss:.2f}" in ui.pane("samples") for n, loss in enumerate(scored))
        await ui.press("s")
        assert "loss" not in ui.pane("samples") + ui.pane("text") and not ui.notices
        await ui.press("s", "S")
        assert listed(ui) == order
        await ui.press("/")
        await ui.enter(f"loss > {scored[order[3]] + 0.001}")
        await ui.press("S")
        assert listed(ui) == order[:3]


async def test_the_text_is_shaded_and_the_cursor_shows_what_was_expected(scored, model):
    async with running("d", size=(80, 24), scores="scores") as ui:
        row = ROWS[ui.navigator.index]
        with torch.no_grad():
            table = model(torch.tensor([row["input_ids"]])).logits[0].softmax(-1)
        each = -table[:-1].log()[range(len(table) - 1), row["input_ids"][1:]]
        assert ui.navigator.position == 1 + (each * (torch.tensor(row["labels"][1:]) > 0)).argmax()
        await ui.press("2", "g", ".")
        at = ui.navigator.position
        loss, best = -table[at - 1, row["input_ids"][at]].log().item(), table[at - 1].max(0)
        assert loss >= 4
        assert f"loss {loss:.2f} expected id {best.indices} {best.values:.0%}" in ui.pane("text")
        await ui.press("g")
        words = f"{row['input_ids'][at]} {row['input_ids'][at + 1]} "
        assert ui.style(words).bgcolor == palette("dark")[f"loss-{2 + (loss >= 8)}"].bgcolor
        await ui.press("t", "z")
        assert f"{round(loss, 2)}" in ui.pane("text")


async def test_scores_of_other_data_are_refused(scored):
    save_lines("d/train.jsonl", ROWS[1:] + ROWS[:1])
    async with running("d", scores="scores") as ui:
        assert "do not fit this data" in ui.notices[0]
        assert "loss" not in ui.pane("samples") + ui.pane("text")


async def test_one_key_scores_the_sample_as_it_is_shown(model):
    def last_two(rows):
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(r["input_ids"]) for r in rows], True)
        labels = torch.full_like(ids, -100)
        labels[:, 3:5] = ids[:, 3:5]
        return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": labels}

    ids = ROWS[1]["input_ids"][:5]
    async with running("d", model="model", code=Code(last_two)) as ui:
        await ui.press("j", "p", "2", "g")
        stored = f"mean loss {own_loss(model, **ROWS[1]):.2f}"
        assert stored in ui.pane("text")
        await ui.press("c")
        assert "mean loss" not in ui.pane("text")
        await ui.press("p", "g")
        collated = own_loss(model, input_ids=ids, labels=[-100] * 3 + ids[3:])
        assert f"mean loss {collated:.2f}" in ui.pane("text")
        await ui.press("c", "1", "G", "g", "j", "2", "g")
        assert stored in ui.pane("text")


async def test_the_key_says_that_it_needs_a_model(model):
    async with running("d") as ui:
        await ui.press("p")
        assert "--model" in ui.notices[0]
