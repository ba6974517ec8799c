import json
import os
import re
from pathlib import Path
from random import Random

import pytest

from batchlens.loaders.pipeline.code import Code
from tests.support.app import DEMO, running
from tests.support.data import SMOL, chat_rows, numbered_rows, save_dataset, write_code


async def test_c_makes_the_masked_eos_obvious_and_e_exports_what_was_shown():
    save_dataset("d", [{"input_ids": row["input_ids"]} for row in chat_rows(9)], tokenizer=SMOL)
    code = Code("transformers:DataCollatorForLanguageModeling", arguments={"mlm": False})
    async with running("d", (80, 24), code=code) as ui:
        assert "#0 stored" in ui.pane("text")
        await ui.press("c")
        assert "✖ masked the EOS label <|im_end|> × 3" in ui.pane("text").splitlines()[1]
        assert "labels aligned" in ui.text.splitlines()[0]
        await ui.press("2", "z")
        assert ui.style("north.<|im_end|>", 8).color == ui.style("Face<|im_end|>", 8).color
        assert ui.style("north.<|im_end|>", 8).color != ui.style("<|im_start|>user").color
        await ui.press("e")
        dump = json.loads(ui.exported[0].read_text())
        assert dump["labels"][0] == ui.session.reading.sample["labels"].tolist()


async def test_c_without_a_collator_says_how_to_name_one():
    async with running(numbered_rows(2)) as ui:
        await ui.press("c")
        assert "--collate" in ui.notices[0]


def versioned(number, tail=""):
    write_code(f"NUMBER = {number}{tail}", "numbers_of/mine.py")


@pytest.mark.parametrize("watch", [False, True])
async def test_reloading_keeps_the_cursor_and_the_process_also_through_an_error(watch):
    write_code("""
        import os
        from numbers_of import mine
        ROWS = [{"input_ids": [mine.NUMBER, n], "pid": os.getpid()} for n in range(20)]
    """)
    versioned(111)
    async with running("lens.py:ROWS", start=13, code=Code(watch=watch)) as ui:
        pid = ui.session.reading.sample["pid"]
        for number, tail, shown in [
            (222, "", "222 13"),
            (0, " +", "mine.py:1 in"),
            (333, "", "333 13"),
        ]:
            versioned(number, tail)
            await ui.press(*[] if watch else ["r"])
            await ui.until(shown)
        assert ui.session.reading.sample["pid"] == pid
    assert not list(Path().rglob("*.pyc"))


async def test_a_hang_shows_progress_and_can_be_cancelled():
    write_code("""
        import time
        class Data:
            def __len__(self): return 200
            def __getitem__(self, index):
                print("[/fetching]", index)
                while index == 199: time.sleep(1)
                return {"input_ids": [index + 1000]}
    """)
    async with running("lens.py:Data") as ui:
        ui.navigator.go_to(199)
        await ui.until(lambda: re.search(r"Reading sample 199… \d+ s · x cancels", ui.text))
        await ui.press("x")
        assert "Your code was cancelled" in ui.pane("text")
        assert "while index == 199" in ui.pane("text")
        await ui.press("k")
        assert "1198" in ui.pane("text")
        await ui.press("o")
        assert "[/fetching] 1" in ui.text


async def test_the_frame_is_up_while_imports_load():
    os.mkfifo("gate")
    write_code("open('gate').read()", "slow_library.py")
    write_code("import slow_library\nROWS = [{'input_ids': [77]}]")
    async with running("lens.py:ROWS", settle=False) as ui:
        await ui.until("Loading your code: importing slow_library")
        assert "4 Tensors" in ui.text
        Path("gate").write_text("")
        await ui.until("#0 · 1 token")


async def test_an_iterable_is_read_only_a_little_ahead():
    write_code(
        "import itertools\ndef stream(): return ({'input_ids': [n]} for n in itertools.count())"
    )
    async with running("lens.py:stream") as ui:
        assert "64+ samples" in ui.text
        await ui.press("end", "end", ":")
        await ui.enter("500")
        assert (ui.navigator.index, ui.session.reader.count) == (500, 564)
        await ui.press("home", "e")
        assert json.loads(ui.exported[0].read_text())["input_ids"][7] == [7]


async def test_one_rare_event_among_16000_is_seen_and_reached():
    async with running(start=1, **DEMO) as ui:
        assert "16,000 events" in ui.pane("events")
        assert " more " in ui.pane("timeline")
        assert "Refund" in ui.pane("timeline")
        await ui.press("3", "z")
        for clock in (False, True):
            lane = next(line for line in ui.pane("timeline").splitlines() if "Refund" in line)
            assert (lane.count("▆"), "by time" in ui.text, "cutoff┴" in ui.text) == (1, clock, True)
            await ui.press("w")
        await ui.click("Refund")
        await ui.press(".", "z", "c")
        assert "! cut off 4,000 events: 16,000 → 12,000" in ui.pane("events")
        assert re.search(r" \d+→\d+ ", ui.pane("timeline"))
        await ui.press("4", "enter")
        assert "review_features" in ui.pane("tensors").splitlines()[2]


async def test_events_after_the_cutoff_and_the_event_under_the_cursor():
    async with running(start=3, stage="batch", **DEMO) as ui:
        assert "✖ 41 events after the cutoff, from #459 on" in ui.pane("events")
        await ui.press("2", "j", "j", ".")
        assert "ProductView #3" in ui.pane("events")
        await ui.press("enter")
        assert "product_indices" in ui.text
        assert "→ teal-rucksack" in ui.text
        assert "productview_features [0]=86.5" in ui.text
        await ui.press("escape", "end")
        assert "after the cutoff" in ui.pane("events").splitlines()[4]


async def test_an_event_shows_its_dead_features_and_the_key_bar_follows():
    async with running(**DEMO) as ui:
        await ui.press("c", "/", *"event: Review")
        ui.send("enter")
        await ui.until(lambda: ui.navigator.matches and ui.navigator.matches.items)
        await ui.press("x")  # Only the first match is needed.
        assert "c Stored" in ui.text
        await ui.press("2", "enter")
        assert "review_features all zero" in ui.text
        await ui.press("escape", "space")
        assert "Export ✓" in ui.text


@pytest.mark.parametrize(
    ("width", "shown"), [(80, "abcdefg… 7"), (200, "a_long_key=abcdefghij n=7")]
)
async def test_a_narrow_payload_column_keeps_the_values(width, shown):
    event = {"event_type": "A_long_event_type", "timestamp": 5, "a_long_key": "abcdefghij", "n": 7}
    async with running([{"event_sequence": [event]}], (width, 24)) as ui:
        assert shown in ui.pane("events")


ODD = [
    {"event_sequence": [{"event_type": "[/b]\x1b", "timestamp": 5, "deep": {"a": [1, 2]}}, {}, 7]},
    {"event_sequence": [], "labels": None},
    {
        "event_sequence": [{"timestamp": float("inf")}, {"timestamp": 1e300}],
        "t_cutoff": "soon",
        "labels": "x",
    },
    {
        "event_sequence": [{"event_type": 3, "timestamp": 1.7e9}] * 3,
        "t_cutoff": 0,
        "labels": [[1.0], []],
    },
    {"event_type_ids": [0, 0], "timestamps": [1.0]},
    {"text": "no events"},
]


@pytest.mark.parametrize("options", [DEMO, {"source": ODD}], ids=["demo", "odd"])
async def test_random_keys_on_events(options):
    random = Random(1)
    keys = [*"jkhlJJKKccwwzb1233334HL++-.,0", "enter", "escape", "end", "home", "pagedown", "space"]
    async with running(size=(80, 24), **options) as ui:
        for step in range(250):
            if step % 50 == 49:
                await ui.pilot.resize_terminal(random.randint(20, 170), random.randint(5, 45))
            elif step % 10 == 9 and options is not DEMO:
                await ui.pilot.click(offset=tuple(random.randrange(n - 1) for n in ui.app.size))
            await ui.press(random.choice(keys))
            assert ui.session.shown.error is None
            assert {strip.cell_length for strip in ui.strips} == {ui.app.size.width}
