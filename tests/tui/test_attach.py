import json
import math
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import batchlens
from batchlens.runs.curve import StepWindow, curve, non_finite_cells
from batchlens.themes.palette import palette
from batchlens.tui.attach import browser as attach
from batchlens.tui.state.table import TableSettings
from tests.support.app import attached, listed
from tests.support.runs import batch, calm, record
from tests.support.terminal import Terminal


@pytest.fixture(autouse=True)
def polled_by_hand(monkeypatch):
    monkeypatch.setattr(attach, "POLL_SECONDS", 3600)


async def poll(ui):
    ui.app.browser.run.poll()
    await ui.settle()


def title(ui):
    return ui.pane("curve").splitlines()[0]


def lane_of(ui):
    return ui.pane("curve").splitlines()[-2]


def poisoned(step, rank):
    rows = batch(step, rank)
    if (step, rank) == (20, 1):
        rows["input_ids"][2, 3:] = rows["labels"][2, 3:] = 777
    if step == 57:
        rows["labels"][1] = -100
    return rows


@pytest.fixture
def two_ranks():
    record(steps=60, make=poisoned, losses={20: 9.0, 21: 5.0}, keep=6, rank=1)
    record(steps=60, make=poisoned, losses={40: math.nan}, keep=6, rank=0)


@pytest.mark.parametrize("size", [(160, 45), (80, 24)])
async def test_a_few_keys_lead_from_the_curve_to_the_row_and_its_export(size, two_ranks):
    async with attached(size) as ui:
        assert "step 59, rank 0" in title(ui) and "finished" in title(ui)
        lane = lane_of(ui)
        assert 0 < lane.index("▲") < lane.index("✖") < lane.index("!")
        assert all(name in ui.text for name in ("Samples", "Input", "Timeline", "Tensors", "spike"))
        await ui.press("<")
        assert "step 40, rank 0 · ✖ loss NaN" in title(ui)
        await ui.press("<")
        assert "step 20, rank 1 · ▲ loss 9" in title(ui)
        assert "by outlier" in ui.pane("samples")
        assert "#2" in ui.pane("text") and "% rare tokens, usually" in ui.pane("text")
        await ui.press("e")
        (path,) = ui.exported
        assert path.name == "batch-step-20-0-3.json"
        assert json.loads(path.read_text())["input_ids"] == poisoned(20, 1)["input_ids"].tolist()


async def test_moving_through_steps_spikes_and_ranks(two_ranks):
    async with attached(step=20, rank=1) as ui:
        for keys, step, rank in [
            *[("", 20, 1), ("]", 21, 1), ("]", 54, 1), ("[[[", 19, 1), ("R", 19, 0)],
            *[(">", 20, 1), (">", 40, 0), (">", 20, 1), ("5G", 59, 1), ("h", 58, 1), ("f", 59, 1)],
        ]:
            await ui.press(*keys)
            assert f"step {step}, rank {rank}" in title(ui)
            assert f"{100 + step} {100 + rank} " in ui.pane("text")
        await ui.press("@")
        await ui.enter("30")
        assert "step 21, rank 1" in title(ui)
        assert "Step 30 was not kept. The nearest kept steps are 21 and 54." in ui.notices
        await ui.pilot.click(
            offset=(lane_of(ui).index("✖"), len(ui.pane("curve").splitlines()) - 1)
        )
        await ui.settle()
        assert "step 40, rank 0" in title(ui)
        await ui.press("R")
        assert "Step 40 was not kept" in ui.pane("text")
        await ui.press("]", "?")
        assert "step 54, rank 1" in title(ui)
        assert "Previous spike" in ui.text and "Previous batch" not in ui.text


@pytest.mark.parametrize("all_log", [True, False], ids=["on every rank", "on the first"])
async def test_a_loss_averaged_over_ranks_leads_to_the_rank_with_the_odd_row(all_log, cli):
    for rank in range(3):
        with batchlens.tap((poisoned(step, rank) for step in range(30)), "run", rank=rank) as tap:
            for step, _ in enumerate(tap):
                if all_log or not rank:
                    tap.log(loss=9.0 if step == 20 else calm(step))
    assert "--step 20 --rank 1" in cli("attach").out
    async with attached() as ui:
        await ui.press("<")
        assert "step 20, rank 1" in title(ui) and "#2" in ui.pane("text")


async def test_the_sort_flag_holds_from_step_to_step():
    def scored(step):
        return batch(step) | {"level": np.roll(np.arange(4), step)}

    with batchlens.tap(map(scored, range(9)), "run") as loader:
        next(loader), loader.log(loss=2.0), loader.flush()
        async with attached(table=TableSettings.parse((), "level", reverse=True)) as ui:
            assert listed(ui) == [3, 2, 1, 0]
            next(loader), loader.log(loss=2.0), loader.flush()
            await poll(ui)
            assert "following" in title(ui) and "step 1" in title(ui)
            assert (listed(ui), ui.navigator.index) == ([0, 3, 2, 1], 0)
            await ui.press("[")
            assert listed(ui) == [3, 2, 1, 0]
            await ui.press("escape", "]")
            assert "level ↓" not in ui.pane("samples")


async def test_it_follows_a_live_job_until_it_is_paused():
    with batchlens.tap(map(batch, range(100)), "run", keep=4) as loader:

        def train(steps):
            for _ in range(steps):
                next(loader), loader.log(loss=2.0, lr=0.125)
            loader.flush()

        loader.log(lr=0.125), loader.flush()
        async with attached() as ui:
            await poll(ui)
            assert "No batch has been recorded yet" in ui.text
            train(3), next(loader), loader.flush()
            await poll(ui)
            assert "step 2 · loss 2" in title(ui) and "following · ● running" in title(ui)
            train(10)
            await poll(ui)
            await ui.press("f")
            train(10)
            await poll(ui)
            assert "step 13" in title(ui) and "paused" in title(ui)
            await ui.press("j", "/", *"length > 3", "enter", "e")  # Its file is gone by now.
            assert json.loads(ui.exported[0].read_text())["input_ids"][0][0] == 113
            await ui.press("f", "m", "enter")
            assert "lr · step 23 · lr 0.125" in title(ui)
            loader.close()
            await poll(ui)
            assert "finished" in title(ui)
            shutil.rmtree("run")
            await poll(ui)
            await ui.press("[", "r")
            assert "Cannot read" in ui.pane("curve")


@pytest.mark.parametrize("colour", [True, False])
async def test_rows_are_ranked_and_shaded_by_their_logged_loss(colour, monkeypatch):
    if not colour:
        monkeypatch.setenv("NO_COLOR", "1")
    with batchlens.tap((poisoned(step, 1) for step in range(25)), "run") as loader:
        for step, rows in enumerate(loader):
            loader.log(token_loss=np.where(rows["labels"][:, 1:] == 777, 9.0, calm(step) - 1))
    async with attached() as ui:
        await ui.press(">")
        assert "by loss" in ui.pane("samples")
        assert ui.pane("samples").splitlines()[2][1:].split()[:2] == ["•▸2", "8.31"]
        assert "id 777 · loss 9" in ui.pane("text")
        shaded, calm_token = (ui.style("▌ 120 101 102 777", offset) for offset in (14, 10))
        if colour:
            assert shaded.bgcolor == palette(ui.app.theme)["loss-3"].bgcolor != calm_token.bgcolor
        else:
            assert shaded.reverse and not calm_token.reverse


async def test_a_loss_that_stays_nan_is_drawn_and_said_and_its_start_is_one_key_away():
    record(steps=200, losses={20: 9.0} | dict.fromkeys(range(80, 200), math.nan), keep=4)
    async with attached((80, 24)) as ui:
        pane = ui.pane("curve")
        assert "NaN since step 80" in pane and "╌" * 35 in pane
        assert "▲ spike" in pane and "━ batch kept" in pane and "* Worst" in ui.text
        await ui.press(">", "*")
        assert "step 80 · ✖ loss NaN" in title(ui)


def test_only_steps_that_are_not_finite_in_a_row_are_drawn_as_lost():
    steps, values = np.arange(0, 100, 10), np.ones(10)
    values[[1, 4, 5, 6]] = math.nan
    assert non_finite_cells(steps, values, StepWindow(0, 99, 100)) == set(range(40, 61))
    assert non_finite_cells(steps, values, StepWindow(50, 69, 20)) == set(range(11))
    assert non_finite_cells(steps, values, StepWindow(70, 89, 20)) == set()


async def test_a_short_screen_has_room_for_the_reasons_and_the_tokens():
    def cut_off(step, rank):
        rows = batch(step, rank)
        if step == 20:
            rows["input_ids"][2, 3:], rows["labels"][2] = 777, -100
        return rows

    record(losses={20: math.nan}, make=cut_off)
    async with attached((80, 24)) as ui:
        await ui.press("*")
        text = " ".join(word for row in ui.pane("text").splitlines() for word in row[1:-1].split())
        assert text.count("usually") == 3 and "…" not in text
        assert "no-targets" in text and "120 100 102 777" in text
        assert "4 Tensors" in ui.text and "input_ids" not in ui.text
        await ui.press("4")
        assert "input_ids" in ui.text


async def test_a_key_gives_the_command_that_finds_the_row_even_while_following():
    record()
    async with attached((80, 24)) as ui:
        await ui.press("j", "#")
        assert "Row #1 in your data" in ui.text
        await ui.press("enter")
        ids = " ".join(map(str, batch(29)["input_ids"][1]))
        assert ui.app.clipboard == f"batchlens find DATA --ids {ids}"
        assert "#1" in ui.pane("text") and "Press # to find it" in ui.pane("text")


async def test_a_row_with_an_index_of_its_own_shows_it():
    record(make=lambda *at: batch(*at) | {"idx": np.arange(4) + 4 * at[0]})
    async with attached((80, 24), step=20) as ui:
        assert f"idx {80 + ui.navigator.index}" in ui.pane("text")


async def test_what_the_tap_could_not_keep_is_said():
    record(steps=3, max_bytes=100)
    async with attached() as ui:
        await poll(ui)
        assert "3 not recorded" in title(ui)
        assert ["max_bytes=100" in notice for notice in ui.notices] == [True]


async def test_the_curve_zooms_in_on_the_step_and_fills_the_screen():
    record(steps=400, losses={200: 9.0}, keep=4)
    async with attached() as ui:
        await ui.press("<", "5", "+", "+", "z")
        assert "Samples" not in ui.text
        assert "┴ 190 " in ui.text and "┴ 0 " not in ui.text
        await ui.press("0", "1")
        assert "Samples" in ui.text and "Loss" not in ui.text
        await ui.press("z")
        assert "┴ 0 " in ui.text


@pytest.mark.parametrize("steps", [5, 30, 100_000])
def test_one_spike_among_any_number_of_steps_reaches_the_top(steps):
    values, window = np.ones(steps), StepWindow(0, steps - 1, 40)
    values[steps // 2], values[-1] = 50, math.nan
    lines = curve(np.arange(steps), values, window, 4, {steps // 2}).lines
    assert lines[0][window.cell(steps // 2)] != " " == lines[0][0] != lines[-1][0]


def test_on_a_terminal_an_idle_run_sends_nothing(two_ranks):
    with Terminal([sys.executable, "-m", "batchlens", "attach"]) as terminal:
        terminal.wait_for("step 59")
        terminal.send("<<")
        terminal.wait_for("rare tokens")
        terminal.wait_for(lambda: "━!━" in terminal.text.replace(" ", ""))
        for _ in range(5):  # Two polls in a row without a byte, once it has settled.
            if not (sent := terminal.read(2.2)):
                break
        assert not sent
        terminal.send("q")
        assert terminal.process.wait(30) == 0
    assert not list(Path().glob("batch-*"))
