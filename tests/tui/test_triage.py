"""Findings, search and the overview in the app."""

import json
import re
from pathlib import Path

import psutil
import pytest
import transformers

import batchlens
from batchlens.demo import demo_folder
from batchlens.demo.text import FAULTS
from batchlens.loaders.pipeline.code import Code
from batchlens.pretrained.tokenizer_search import load_tokenizer
from tests.support.app import running
from tests.support.data import GPT2, SMOL, T5, ours, save_dataset, save_lines, write_code
from tests.support.events import START, event, samples
from tests.support.rules import COLLATORS, causal, chats, planted, put, stream


@pytest.fixture
def demo():
    with demo_folder() as folder:
        yield folder


def header(ui):
    return ui.text.splitlines()[0]


def listed(ui):
    return [match.place.index for match in ui.navigator.matches.items]


async def find(ui, text):
    await ui.press("/")
    await ui.enter(text)


async def test_the_small_scan_is_partial_and_one_key_scans_all(demo):
    async with running(demo) as ui:
        assert header(ui).endswith("3 errors  1 warning  partial scan")
        rows = ui.pane("samples").splitlines()[2:]
        assert ["✖" in rows[5], "✖" in rows[6], " ! " in rows[18]] == [True, False, True]
        await ui.press("!")
        assert "partial: 1,000 samples · F scans all" in ui.text
        await ui.press("F")
        assert "Findings · all 3,200 samples" in ui.text
        assert all(rule in ui.text for rule in FAULTS.values())
        assert header(ui).endswith("3 errors  3 warnings")
    async with running(demo) as ui:  # From the cache.
        assert header(ui).endswith("3 errors  3 warnings")


@pytest.mark.parametrize("size", [(160, 45), (80, 24)])
async def test_enter_lands_on_each_of_the_demos_faults(demo, size):
    landed = {}
    async with running(demo, size, scan=True) as ui:
        for row in range(len(FAULTS)):
            await ui.press("!", *"j" * row, "enter")
            session, at = ui.session, ui.navigator
            token = session.reading.tracks[0].ids[at.position]
            landed[at.index] = at.matches.title, session.dataset.tokenizer.spelling(token)
    assert {index: rule for index, (rule, _) in landed.items()} == FAULTS
    assert [landed[index][1] for index in (11, 26, 2310)] == ["<|im_end|>", "<pad>", "⟨32000⟩"]


async def test_the_samples_of_a_partial_finding_are_not_passed_off_as_all(demo):
    async with running(demo) as ui:
        await ui.press("!", "enter")
        assert "1/1 so far" in ui.pane("samples")
        await ui.press("F", "!", "enter")
        assert "1/1 esc shows all" in ui.pane("samples")


async def test_trained_padding_is_counted_apart():
    rows = [{"input_ids": [5, 6, 7, 1], "labels": [8, 1, 0, 0, 0, 0]}]
    async with running(rows, tokenizer=ours(T5)) as ui:
        assert "4 tokens in, 2 out + 4 padding" in ui.pane("text")
        heading, row = ui.pane("samples").splitlines()[1:3]
        assert (re.findall(r"\w+", heading), re.findall(r"\d+", row)[:3]) == (
            ["in", "out"],
            ["0", "4", "2"],
        )


async def test_the_sample_on_screen_is_checked_at_once(demo):
    async with running(demo, start=1207) as ui:
        assert "! prompt-supervised: A user or system turn is trained" in ui.pane("text")
        assert header(ui).endswith("3 errors  2 warnings  partial scan")
        await ui.press("j")
        assert "prompt-supervised" not in ui.pane("text")


async def test_one_chunk_is_judged_by_what_the_others_are_like():
    async with running([causal(ids) for ids in stream()], tokenizer=ours(GPT2)) as ui:
        await ui.press("j")
        assert header(ui).endswith("no faults found")
        assert "eos-missing" not in ui.text


async def test_a_finding_in_another_split_and_its_next_sample():
    rows = planted(chats(30), put(3, -1, "labels"), 22, 27)
    save_dataset("data", {"train": rows[:20], "test": rows[20:]}, SMOL)
    async with running("data") as ui:
        await ui.press("F", "!", "enter")
        assert ui.session.dataset.split_name == "test"
        assert (ui.navigator.index, ui.navigator.position) == (2, 3)
        await ui.press("n")
        assert (ui.navigator.index, ui.navigator.position) == (7, 3)
        await ui.press("escape", "j")
        assert ui.navigator.index == 8


async def test_rows_past_a_findings_list_are_marked_too():
    rows = [
        {**causal([n, 5, 6], 2), "attention_mask": [1, int(n % 9 == 0), 1]} for n in range(1500)
    ]
    async with running(rows) as ui:
        await ui.press("F", "end")
        marks = {int(line[3:8]): " ! " in line for line in ui.pane("samples").splitlines()[2:-1]}
        assert marks == {index: index % 9 > 0 for index in marks}


async def test_an_event_finding_lands_on_the_event():
    async with running(planted(samples(), event(9, timestamp=START + 99), 3)) as ui:
        await ui.press("!", "enter")
        assert (ui.navigator.index, ui.navigator.position) == (3, 9)


async def test_rows_that_were_only_viewed_collated_are_not_called_no_samples():
    write_code("""
        class Data:
            def __len__(self):
                return 500
            def __getitem__(self, index):
                return {"text": str(index)}

        def collate(rows):
            return {"input_ids": [[4, 5]] * len(rows), "labels": [[-100, -100]] * len(rows)}
    """)
    async with running("lens.py:Data", code=Code("lens.py:collate")) as ui:
        await ui.press("c", "%")
        assert "after the collator" in ui.text and " 0 samples" not in ui.text


async def test_user_code_is_asked_only_for_what_is_viewed_until_the_full_scan():
    write_code("""
        class Data:
            def __len__(self):
                return 500
            def __getitem__(self, index):
                print(index, file=open("asked", "a"))
                return {"input_ids": [index, 5], "labels": [-100, -100 if index == 400 else 5]}
    """)
    async with running("lens.py:Data") as ui:
        await ui.press("j", "!")
        assert "partial: 2 samples" in ui.text
        assert max(map(int, Path("asked").read_text().split())) < 50
        await ui.press("F", "enter")
        assert ui.navigator.index == 400


async def test_a_finding_of_the_collator_opens_the_collated_row():
    write_code(COLLATORS)
    save_lines(
        "a.jsonl", [{"prompt_ids": [n + 20, 5, 6, 7], "completion_ids": [8, 9]} for n in range(3)]
    )
    async with running("a.jsonl", code=Code("lens.py:joining")) as ui:
        assert header(ui).endswith("partial scan")
        await ui.press("F", "!", "enter")
        assert "#0 collated" in ui.pane("text")
        assert "✖ prompt-mask-lost" in ui.pane("text")


SLOW = """
    import time
    class Data:
        def __len__(self):
            return 100_000
        def __getitem__(self, index):
            time.sleep(0.02 * (index > 60))
            return {"input_ids": [index, 5]}
"""


def jobs():
    children = psutil.Process().children(recursive=True)
    return [c for c in children if c.status() != "zombie" and "background" in " ".join(c.cmdline())]


async def test_a_scan_shows_progress_and_is_cancelled_with_the_same_key():
    write_code(SLOW)
    async with running("lens.py:Data") as ui:
        ui.send("F")
        await ui.until("scanning train ────────── 0%")
        ui.send("j")
        await ui.until("#1 ·")
        assert jobs()
        await ui.press("F")
        assert (jobs(), "scanning" in ui.text) == ([], False)
        ui.send("F")
        await ui.until("scanning train")
    assert not jobs()


async def test_matches_stream_in_and_stay_when_cancelled():
    write_code(SLOW)
    async with running("lens.py:Data") as ui:
        await ui.press("/", *"index % 7 == 3")
        ui.send("enter")
        await ui.until(lambda: ui.navigator.matches and len(ui.navigator.matches.items) > 5)
        assert "searching 0%" in ui.pane("samples")
        await ui.press("x", "j")
        assert (listed(ui)[:3], ui.navigator.index, jobs()) == ([3, 10, 17], 10, [])
        assert "cancelled" in ui.pane("samples")


async def test_find_sort_select_and_export(demo):
    data = batchlens.open(demo)
    described = [data.describe(index) for index in range(len(data))]
    expected = [
        d["index"] for d in described if "Mali is Bamako" in d["input"] and d["tokens"] > 200
    ]
    async with running(demo) as ui:
        await find(ui, 'text("Mali is Bamako") and length > 200')
        assert (listed(ui), ui.navigator.index) == (expected, expected[0])
        ids = ui.session.reading.tracks[0].ids[ui.navigator.position :]
        assert ui.session.dataset.tokenizer.decode(ids).startswith(" Mali is Bamako")
        await ui.press("N")
        assert ui.navigator.index == expected[-1]
        await ui.press("S")
        assert listed(ui) == sorted(expected, key=lambda index: -described[index]["tokens"])
        await ui.press("a", "e")
        assert json.loads(ui.exported[0].read_text())["sample_indices"] == expected


async def test_a_search_of_data_in_memory_and_ones_that_fail():
    async with running(chats(), tokenizer=ours(SMOL)) as ui:
        await find(ui, "TELL me fact 1")
        assert ui.notices[-1] == "No sample matches TELL me fact 1"
        await find(ui, "tell me fact 2")
        assert listed(ui) == [2, 20, 21, 22, 23]
        await find(ui, "lenght > 3")
        assert "Did you mean length?" in ui.notices[-1]
        await find(ui, "/[b](/")
        assert "not a valid regular expression" in ui.text


@pytest.mark.parametrize("size", [(160, 45), (80, 24)])
async def test_the_overview(demo, size):
    async with running(demo, size) as ui:
        await ui.press("%")
        assert "train · 1,000 samples" in ui.text
        assert all(title in ui.text for title in ("Length in tokens", "Trained share"))
        await ui.press("F", "end")
        assert "Overview · all 3,200 samples" in ui.text
        assert "Most common tokens" in ui.text
        await ui.press("escape")
        assert "Input / Target" in ui.text


async def test_a_model_that_cannot_be_read_costs_a_notice(demo):
    async with running(demo, model="./absent") as ui:
        assert "The rules run without the model" in ui.notices[0]
        assert "3 errors" in header(ui)


@pytest.mark.parametrize(("size", "text"), [((160, 45), "1 file left out"), ((80, 24), "left out")])
async def test_the_header_and_a_search_say_what_was_left_out(size, text):
    save_lines("d/a.jsonl", chats()), Path("d/b.jsonl.xz").write_bytes(b"xz")
    async with running("d", size) as ui:
        assert header(ui).endswith(text)
        await find(ui, "ids: 7 7 7")
        assert "Left out 1 file (b.jsonl.xz)" in ui.notices[-1]
        await ui.press("!")
        assert "not-checked" in ui.text and "b.jsonl.xz" in ui.text


async def test_raw_text_is_not_called_free_of_faults():
    async with running(save_lines("a.jsonl", [{"text": "a"}, {"text": "b"}])) as ui:
        assert header(ui).endswith("no tokens or labels to check")
        await ui.press("!")
        assert "no token or label was read" in ui.text


async def test_the_rules_wait_for_a_chat_template_that_the_first_frame_did_not():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    tokenizer.add_tokens(["<who>", "<over>"], special_tokens=True)
    tokenizer.chat_template = (
        "{% for m in messages %}<who>{{ m.role }}\n{{ m.content }}<over>{% endfor %}"
        "{% if add_generation_prompt %}<who>assistant\n{% endif %}"
    )
    tokenizer.save_pretrained("tokenizer")
    rows = [tokenizer(f"<who>user\nHi.<over><who>assistant\n{'No. ' * n}<over>") for n in (1, 2)]
    save_lines("a.jsonl", [{"input_ids": r["input_ids"], "labels": r["input_ids"]} for r in rows])
    assert load_tokenizer("tokenizer").for_first_frame().specials.turn_ends == set()
    async with running("a.jsonl") as ui:
        await ui.until("no faults")
        assert "assistant" in ui.pane("timeline")
    assert (again := load_tokenizer("tokenizer")).for_first_frame() is again
