"""Thousands of seeded keys on each kind of data, and a long browse."""

import asyncio
import gc
import math
import sys
from pathlib import Path
from random import Random

import numpy as np
import psutil
import pytest

from batchlens.demo import demo_folder
from batchlens.demo.speech import write_tokenizer
from batchlens.loaders.pipeline.code import Code
from batchlens.tui.keymap import DEFAULT_KEYS, FIXED_KEYS
from batchlens.tui.screens.export import DropDialog, ExportDialog
from batchlens.tui.screens.pickers import TokenizerDialog
from tests.support.app import DEMO, attached, running
from tests.support.data import SMOL, chat_rows
from tests.support.rollouts import sampled, slime_dump
from tests.support.runs import record

PRESSES = 2000
SIZES = [(80, 24), (160, 45), (100, 30), (40, 12), (12, 4)]
# Those that would end the test, and those that start a process, which are pressed less often.
LEFT_OUT = {"q", "ctrl+c", "ctrl+z", "ctrl+p"}
COSTLY = ["r", "F"]
KEYS = [
    *sorted({*DEFAULT_KEYS.values(), *FIXED_KEYS} - LEFT_OUT - {*COSTLY}),
    *["escape", "enter"] * 4,
    "é",
]
ODD = [
    {"input_ids": [], "labels": []},
    {"input_ids": [5, 70_000, -3], "labels": [-100]},
    {"input_ids": [1] * 5000, "labels": [-100] * 5000, "note": "[/INST]\x1b[2J\u202e👨‍👩‍👧"},
    {"input_ids": "text", "weights": [[math.nan, 1.0], [math.inf]]},
    {},
]


def pairs():
    rows = [row["input_ids"] for row in chat_rows(12)]
    return [
        {"prompt_input_ids": ids[:9], "chosen_input_ids": ids[9:], "rejected_input_ids": ids[-4:]}
        for ids in rows
    ]


def speech():
    write_tokenizer(Path("tiny"))
    code = Code("batchlens.demo.speech:collate")
    return running("batchlens.demo.speech:Clips", code=code, tokenizer="tiny")


def chats():
    with demo_folder() as folder:
        return running(folder)


def run():
    for rank in (0, 1):
        record(steps=60, losses={20: 9.0, 40: math.nan}, keep=6, rank=rank)
    return attached()


def rollouts():
    rows = [row | {"rollout_id": 1} for row in slime_dump(sampled(tools=True), True)["samples"]]
    rewards = (math.nan, math.inf, None, "high", {"score": -1e30})
    odd = [rows[0] | {"reward": reward} for reward in rewards]
    return running([*rows, *odd, rows[5] | {"tokens": []}, *ODD], tokenizer=SMOL)


KINDS = {
    "chats": chats,
    "seq2seq": lambda: running(
        [{"input_ids": r["input_ids"], "labels": r["input_ids"][-5:]} for r in chat_rows(20)],
        tokenizer=SMOL,
    ),
    "pairs": lambda: running(pairs(), tokenizer=SMOL),
    "odd rows": lambda: running({"train": chat_rows(3) + ODD, "test": []}, tokenizer=SMOL),
    "untokenized": lambda: running([{"text": f"Row {n}\n" * n} for n in range(30)]),
    "events": lambda: running(**DEMO),
    "speech": speech,
    "parity": lambda: running(Path(__file__).parents[1] / "speech/parity_version_1.json"),
    "run": run,
    "rollouts": rollouts,
}


@pytest.mark.parametrize("kind", KINDS)
async def test_random_keys_raise_nothing(kind, databases_down, monkeypatch):
    random, screens, notices = Random(kind), set(), []
    async with KINDS[kind]() as ui:
        monkeypatch.setattr(ui.app, "notify", lambda text, **_: notices.append(text))
        for _ in range(PRESSES):
            key = random.choice(COSTLY if random.random() < 0.003 else KEYS)
            screens.add(type(ui.app.screen))
            # What is typed there would be a path to write, or a name to download.
            if key == "enter" and isinstance(
                ui.app.screen, DropDialog | ExportDialog | TokenizerDialog
            ):
                key = "escape"
            ui.send(key)
            await asyncio.sleep(0)
            while (ui.app.message_queue_size or ui.app.key_queue.pending) and ui.app.is_running:
                await asyncio.sleep(0.001)
            if random.random() < 0.005:
                await ui.pilot.resize_terminal(*random.choice(SIZES))
            if random.random() < 0.02:
                width, height = ui.app.screen.size  # The last line has a place that quits.
                await ui.pilot.click(offset=(random.randrange(width), random.randrange(height - 1)))
        await ui.settle()
        assert ui.app.is_running
    assert len(screens) >= 5
    assert not [text for text in notices if "Unexpected" in text]


@pytest.mark.parametrize("keys", ["jjjjjjjkk", "2jjjjllllhh", "3++llllLLL", "4jj2JJJJ]]]"])
async def test_a_burst_ends_on_the_screen_that_single_keys_do(sft, keys):
    async with running(sft, (80, 24)) as ui:
        await ui.press(*keys)
        one_by_one = ui.text
    async with running(sft, (80, 24)) as ui:
        for key in keys:
            ui.send(key)
        await ui.settle()
        assert ui.text == one_by_one


async def test_memory_stays_flat_over_a_long_browse():
    rows = np.random.default_rng(0).integers(9, 40_000, (15_000, 64))

    async def memory_after(pages):
        for _ in range(pages):
            await ui.press("pagedown")
        gc.collect()
        return sys.getallocatedblocks(), psutil.Process().memory_info().rss

    async with running({"input_ids": rows}, (100, 60), stage="sample", tokenizer=SMOL) as ui:
        await memory_after(80)  # Each cache has filled by then.
        early, late = await memory_after(1), await memory_after(150)
        assert ui.navigator.index > 12_000
    assert late[0] - early[0] < 15_000  # Keeping every row of the list would take 40,000.
    assert late[1] - early[1] < 20 << 20
