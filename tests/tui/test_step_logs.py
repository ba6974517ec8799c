import json

import numpy as np
import pytest

from batchlens.cli import browse
from batchlens.cli.main import main
from batchlens.tui.attach import browser as attach
from tests.support.app import attached
from tests.support.rollouts import WRITERS, sampled, write_verl_log


@pytest.fixture(autouse=True)
def polled_by_hand(monkeypatch):
    monkeypatch.setattr(attach, "POLL_SECONDS", 3600)


async def poll(ui):
    ui.app.browser.run.poll()
    await ui.settle()


def title(ui):
    return ui.pane("curve").splitlines()[0]


def mean_reward(step):
    return float(np.mean([each.reward for each in sampled(step)]))


async def test_steps_are_followed_as_they_are_written_and_can_be_stepped_through():
    for step in (2, 9):
        write_verl_log("run", sampled(step))
    async with attached() as ui:
        assert f"Reward · step 9 · reward {mean_reward(9):.4g}" in title(ui)
        assert "What is 9 plus" in ui.pane("text") and "following" in title(ui)
        whole = (path := write_verl_log("run", sampled(10))).read_bytes()
        for size, step, rows in [(9, 9, 12), (whole.index(b"\n") + 9, 10, 1), (len(whole), 10, 12)]:
            path.write_bytes(whole[:size])
            await poll(ui)
            assert f"step {step} " in title(ui) and ui.session.dataset.split.known == rows
        assert f"reward {mean_reward(10):.4g}" in title(ui) and not ui.notices
        await ui.press("[", "[")
        assert "step 2 " in title(ui) and "What is 2 plus" in ui.pane("text")
        write_verl_log("run", sampled(11))
        await poll(ui)
        assert "step 2 " in title(ui) and "paused" in title(ui)


async def test_a_collapse_of_the_reward_is_marked():
    for step in range(1, 25):
        write_verl_log("run", sampled(step, collapsed=step >= 20))
    async with attached() as ui:
        await ui.press("<")
        assert "step 20 · ▼ reward 0" in title(ui)


@pytest.mark.parametrize("name", WRITERS)
def test_attach_finds_the_logs_and_prints_their_metrics(name, capsys):
    for step in (9, 10):
        WRITERS[name]("out/logs", sampled(step))
    assert main(["attach", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["ranks"][0]["kept"] == [9, 10]
    if name in ("TRL batch", "prime-rl"):
        assert summary["metrics"]["logprob_gap"]["values"] == [1 / 256] * 2
    else:
        rewards = {"steps": [9, 10], "values": [mean_reward(9), mean_reward(10)]}
        assert summary["metrics"]["reward"] == rewards


@pytest.mark.parametrize(("flags", "on_curve"), [([], True), (["--idx", "3"], False)])
def test_the_folder_opens_on_its_curve_unless_a_row_is_named(flags, on_curve, monkeypatch):
    write_verl_log("run", sampled())
    launched = []
    monkeypatch.setattr(browse, "has_terminal", lambda: True)
    monkeypatch.setattr(browse, "launch", lambda *arguments, **_: launched.append(arguments[-1]))
    main(["run", *flags])
    assert launched == [on_curve]
