"""The list of rollouts: its groups, columns and orders, and two rollouts side by side."""

import re

import pytest

import batchlens
from batchlens.tui.attach import browser as attach
from batchlens.tui.state.table import TableSettings
from tests.support.app import attached, choose, headings, listed, running
from tests.support.data import SMOL, ours, save_lines
from tests.support.rollouts import sampled, verl_batch, write_trl_log, write_verl_log

SHUFFLE = [n * 5 % 12 for n in range(12)]
BY_PROMPT = [0, 3, 5, 10, 1, 6, 8, 11, 2, 4, 7, 9]


def shuffled(step=1):
    return [sampled(step)[n] for n in SHUFFLE]


def line_with(ui, text):
    return next(line for line in ui.pane("samples").splitlines() if text in line)


def in_verl(size=(160, 45), rollouts=None, **options):
    return running(verl_batch(rollouts or shuffled()), size, tokenizer=ours(SMOL), **options)


@pytest.mark.parametrize("size", [(160, 45), (80, 24)])
async def test_rollouts_open_grouped_by_prompt(size):
    async with in_verl(size) as ui:
        assert listed(ui) == BY_PROMPT and "1 of 3 groups flat" in ui.pane("samples")
        assert "1.00 ± 0.50" in line_with(ui, "What is 1 plus 0?")
        assert "∅" in line_with(ui, "What is 1 plus 1?") and ui.pane("samples").count("∅") == 1
        assert ui.pane("samples").count("What is") == 3
        assert re.search(r" 0 +1\.50 +\+0\.50 +\d+ .*It is 1\.", line_with(ui, "▸"))
        assert re.search(r" 7 +0\.00 +-0\.88 +32✂ .*Let me think", line_with(ui, "✂"))
        await ui.press("j", "n")
        assert ui.navigator.index == 1
        await ui.press("enter")
        assert "1 flat group of 3" in ui.text
        await ui.press("j", "j", "enter", "a")
        assert ui.navigator.selection == set(BY_PROMPT[8:])
        await ui.press("escape", "escape")
        assert not ui.navigator.selection and listed(ui) == BY_PROMPT


async def test_the_first_frame_does_not_wait_for_the_groups():
    async with in_verl(settle=False) as ui:
        ui.session.painted = False
        await ui.settle()
        ui.session.painted = False
        await ui.press("r")
        assert ui.navigator.matches is None and "It is 1." in ui.pane("samples")
        ui.session.after_first_frame()
        await ui.settle()
        assert listed(ui) == BY_PROMPT


async def test_a_sort_orders_the_groups_and_the_rollouts_in_them():
    async with in_verl() as ui:
        await choose(ui, "S", "completion_length")
        assert listed(ui)[0] == 7 and set(listed(ui)[:4]) == set(BY_PROMPT[8:])
        await choose(ui, "S", "group_mean")
        assert listed(ui) == [*BY_PROMPT[4:8], *BY_PROMPT[:4], *BY_PROMPT[8:]]
        assert "mean↓" in headings(ui)
        await ui.press("escape", "/")
        await ui.enter("reward < group_mean")
        assert listed(ui) == [n for n, each in enumerate(shuffled()) if each.advantage < 0]
        await choose(ui, "B", "prompt_group")
        assert "2 of 4 reward 1.00" in line_with(ui, "What is 1 plus 0?")
        await ui.press("escape", "escape")
        assert listed(ui) == BY_PROMPT
        await ui.press("B", "enter", "r")
        assert ui.navigator.matches is None
        await choose(ui, "B", "prompt_group")
        assert listed(ui) == BY_PROMPT


async def test_the_flag_sorts_across_the_groups():
    async with in_verl(table=TableSettings.parse((), "reward")) as ui:
        assert listed(ui) == sorted(range(12), key=lambda n: shuffled()[n].reward)
        await ui.press("escape")
        assert listed(ui) == BY_PROMPT


@pytest.mark.parametrize("write", [write_trl_log, write_verl_log])
async def test_a_log_of_text_has_the_parts_of_its_rewards(write):
    async with running(str(write(".", shuffled()))) as ui:
        assert listed(ui) == BY_PROMPT and {"chars", "correct", "format"} < set(headings(ui))
        assert "─ What is 1 plus 1? ─" in line_with(ui, "teaches nothing")
        assert re.search(r"1\.50 .* 1\.00 +0\.50 .*It is 1\.", line_with(ui, "▸"))


async def test_the_groups_so_far_are_shown_until_the_grouping_is_cancelled():
    rows = [{"prompt": f"{n % 600}", "completion": "", "reward": 1, "step": 1} for n in range(1200)]
    async with running(rows, settle=False) as ui:
        lists, show = [], ui.navigator.set_default_matches

        def cancel_at_first(matches):
            show(matches)
            if matches is not None:
                lists.append(listed(ui))
                ui.app.browser.action_cancel()

        ui.navigator.set_default_matches = cancel_at_first
        await ui.settle()
        assert lists[0][:3] == [0, 600, 1] and lists[0][-2:] == [1198, 1199]
        assert ui.navigator.matches is None and "group" not in ui.pane("samples")


@pytest.mark.slow
async def test_a_large_log_is_grouped_in_another_process():
    rows = [
        {"prompt": f"Say {n % 500}.", "completion": str(n), "reward": n % 3, "step": 1}
        for n in range(2000)
    ]
    async with running(save_lines("a.jsonl", rows)) as ui:
        assert listed(ui)[:5] == [0, 500, 1000, 1500, 1]


async def test_two_rollouts_open_where_they_part_under_their_rewards():
    working = "Let us see.\n" * 40
    rows = [
        {"prompt": "Add 2 and 2.", "completion": f"{working}So it is {n}.", "step": 1}
        | {"reward": float(n == 4), "advantage": (n == 4) - 0.5}
        for n in (4, 5)
    ]
    async with running(rows, (80, 24)) as ui:
        assert "So it is 5." in ui.pane("samples")
        await ui.press("P", "j", "P")
        assert re.search(r"reward 1\.00 · adv \+0\.50.*reward 0\.00 · adv -0\.50", ui.text)
        assert re.search(r"So it is 4\..*≠.*So it is 5\.", ui.text)


async def test_a_log_has_the_same_measures_with_a_tokenizer():
    async with running(str(write_trl_log(".", sampled())), tokenizer=ours(SMOL)) as ui:
        assert "chars" in headings(ui) and "teaches nothing" in ui.pane("samples")
        await ui.press("P", "j", "P")
        assert re.search(r"completion_length 8 +≠ completion_length 13", ui.text)
        assert re.search(r"It is 1\..*≠.*That makes 2\.", ui.text)


async def test_a_comparison_has_measures_in_place_of_their_fields():
    async with in_verl(rollouts=sampled()) as ui:
        await ui.press("P", "j", "P")
        assert re.search(r"reward +1\.5 +≠ reward +0\.5", ui.text)
        assert "old_log_probs" not in ui.text


async def test_each_step_of_a_run_is_grouped_and_following_goes_on(monkeypatch):
    monkeypatch.setattr(attach, "POLL_SECONDS", 3600)

    def recorded(step):
        batch = verl_batch(shuffled(step))
        return batch | {"uid": batch["uid"].tolist()}

    with batchlens.tap(map(recorded, range(2)), "run") as loader:
        steps = iter(loader)
        next(steps)
        loader.log(loss=0.0)
        loader.flush()
        async with attached() as ui:
            assert listed(ui) == BY_PROMPT
            next(steps)
            loader.log(loss=0.0)
            loader.flush()
            ui.app.browser.run.poll()
            await ui.settle()
            assert ui.session.dataset.split_name == "step 1" and listed(ui) == BY_PROMPT
            await ui.press("[")
            assert ui.session.dataset.split_name == "step 0" and listed(ui) == BY_PROMPT
