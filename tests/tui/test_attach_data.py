"""`attach --data` in the app: from a spike's rows to the file's samples, and to a copy of it."""

import json
from pathlib import Path

import pytest

from batchlens.tui.attach import browser as attach
from tests.support.app import attached
from tests.support.data import save_lines
from tests.support.recorded_chats import CALM, chat, ids_of, pack, prose, record, record_chats

pytestmark = pytest.mark.slow

JUNK = [chat(prose(n), "Accept all cookies?") for n in ("one", "two")]


@pytest.fixture(autouse=True)
def polled_by_hand(monkeypatch):
    monkeypatch.setattr(attach, "POLL_SECONDS", 3600)


async def test_samples_stay_selected_from_step_to_step_and_are_exported_or_dropped():
    record_chats(JUNK, [CALM[0], JUNK[1], CALM[1]], high={1: slice(None)})
    lines = Path("data.jsonl").read_text().splitlines()
    async with attached((80, 24), "data.jsonl") as ui:
        await ui.press("*")
        assert "data.jsonl #1" in ui.pane("text")
        await ui.press("a", "[")
        assert "data.jsonl #25" in ui.pane("text") and "✓" not in ui.pane("samples")
        await ui.press("space", "]")
        assert "✓▸" in ui.pane("samples")
        await ui.press("E")
        await ui.enter("some.jsonl")
        await ui.press("X", "enter")
        some, rest = (path.read_text().splitlines() for path in ui.exported)
        assert list(map(json.loads, some)) == [JUNK[1], CALM[23]]
        assert rest == [lines[0], *lines[2:25]]
        await ui.press("escape", "escape", "X")
        assert ui.notices[-1].startswith("Select the samples to drop first")


@pytest.mark.parametrize("keys", [(), ("*", "escape")], ids=["at once", "after the ranking"])
async def test_the_suspects_can_be_selected_from_any_view(keys):
    record_chats(JUNK, [CALM[0], JUNK[1], CALM[1]], high={1: slice(None)})
    async with attached((80, 24), "data.jsonl") as ui:
        await ui.press(*keys, "a")
        assert ui.notices[-1].startswith("Selected 1 sample of data.jsonl: 1.")


async def test_a_pack_gives_its_suspect_and_a_row_that_is_not_in_the_file_nothing():
    save_lines("data.jsonl", [JUNK[0], *CALM])
    members = list(map(ids_of, [CALM[0], JUNK[0], CALM[1]]))
    high = slice(len(members[0]), len(members[0]) + len(members[1]))
    record([pack(ids_of(c)) for c in CALM], [pack(*members), pack(ids_of(JUNK[1]))], high={0: high})
    async with attached(data="data.jsonl", step=24) as ui:
        assert f"data.jsonl #0: tokens {high.start}-{high.stop - 1}, loss " in ui.pane("text")
        await ui.press("#")
        assert "▲ data.jsonl #0" in ui.text and "  data.jsonl #2" in ui.text
        await ui.press("escape", "space", "j", "space")
        assert "no sample of data.jsonl matches" in ui.pane("text")
        assert ui.navigator.selection == {0} and "is not selected" in ui.notices[-1]
        await ui.press("X")
        assert "Write all but 1 sample: 0" in ui.text


async def test_a_file_that_cannot_be_opened_is_reported_and_reloading_tries_again():
    record_chats([], CALM[:2])
    async with attached(data="later.jsonl", step=24) as ui:
        assert "✖" in ui.pane("text") and "later.jsonl" in ui.pane("text")
        save_lines("later.jsonl", [CALM[0]] * 2 + CALM[1:])
        await ui.press("r", "g", ":")
        await ui.enter("0")
        assert "later.jsonl #0-1 (2 copies)" in ui.pane("text")
