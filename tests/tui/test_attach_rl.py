"""From a mark in an RL run to the rollout and the token behind it."""

import shutil

import pytest

import batchlens
from batchlens.demo import demo_folder, rl
from tests.support.app import attached
from tests.support.runs import run_state

pytestmark = pytest.mark.slow


def title(ui):
    return ui.pane("curve").splitlines()[0]


def token_at_cursor(ui):
    reading = ui.navigator.shown.reading
    track, position = reading.locate(ui.navigator.position)
    return reading.tokenizer.decode(reading.tracks[track].ids[position : position + 1])


@pytest.mark.parametrize("size", [(160, 45), (80, 24)])
async def test_the_demo_leads_from_the_collapse_to_the_token(size):
    with demo_folder("rl") as folder:
        shutil.copytree(folder, "run")
    assert {spike.step_id.step for spike in run_state().spikes} == {rl.BROKEN_AT}
    async with attached(size) as ui:
        assert "Reward" in title(ui) and "▼ collapse" in ui.pane("curve")
        await ui.press("*")
        assert f"step {rl.BROKEN_AT} · ▼ reward" in title(ui)
        assert token_at_cursor(ui) == rl.WRONG_TOKEN
        assert "sampler and trainer differ" in ui.pane("text") or size == (80, 24)


async def test_a_jump_shows_its_own_curve_and_the_longest_rollout():
    def batch(step):
        lengths = [3 + (step + row) % 2 for row in range(8)]
        lengths[5] = 60 if step == 20 else lengths[5]
        rows = {"prompt_ids": [[9, 10 + row] for row in range(8)], "reward": [0.0, 1.0] * 4}
        return rows | {"completion_ids": [list(range(20, 20 + n)) for n in lengths]}

    with batchlens.tap(map(batch, range(30)), "run") as loader:
        for _ in loader:
            loader.log(loss=0)
    async with attached() as ui:
        await ui.press("<")
        assert "length · step 20 · ▲ length" in title(ui)
        assert (ui.navigator.index, ui.navigator.position) == (5, 61)
        await ui.press("]")
        assert "Reward · step 21" in title(ui)


async def test_a_flat_reward_has_one_level_and_leads_to_the_findings():
    rows = {"prompt_ids": [[9, 10]] * 4, "completion_ids": [[20, 21]] * 4, "reward": [0.0] * 4}
    with batchlens.tap([rows] * 3, "run") as loader:
        for _ in loader:
            loader.log(loss=0)
    async with attached() as ui:
        (line,) = [line for line in ui.pane("curve").splitlines() if "┤" in line]
        assert "0┤" in line and any("\u2800" < dot <= "\u28ff" for dot in line)
        await ui.press("*")
        assert "! lists what the rules found" in ui.text
