"""The list's columns, order, groups and previews, and what is kept across a restart."""

from collections import Counter
from random import Random

import datasets
import pytest

from batchlens.tui.state.table import TableSettings
from tests.support.app import choose, headings, listed, running
from tests.support.data import SMOL, T5, chat_row, chat_rows, hf, ours, save_lines

SOURCES = Random(0).choices(["web", "books", "[/code]"], [5, 3, 1], k=40)
ROWS = [
    {
        "input_ids": list(range(5, 9 + n * 7 % 13)),
        "id": 2**62 + n * 17 % 40,
        "source": source,
        "meta": {"unit price": (n * 11 % 40) / 8 if n % 10 else None},
    }
    for n, source in enumerate(SOURCES)
]


def restarted(source, columns=(), sort=None, reverse=False, **options):
    return running(source, table=TableSettings.parse(columns, sort, reverse), **options)


async def test_columns_are_suggested_chosen_and_named():
    async with running(ROWS, (200, 30)) as ui:
        assert headings(ui)[:3] == ["#", "len", "source"] and "id" not in headings(ui)
        await ui.press("C", "j", "space", "end", "up", "enter")
        assert "source" not in headings(ui)
        await ui.press("C", "0")
        assert "source" in headings(ui)
    async with restarted(ROWS, "id, sorce,length") as ui:
        assert headings(ui) == ["#", "id", "sorce", "len"]
        assert str(ROWS[3]["id"]) in ui.pane("samples")
        assert "Did you mean source?" in ui.notices[0]


async def test_the_list_widens_for_columns_that_would_be_cut():
    async with restarted(ROWS, "source,id", size=(80, 24)) as ui:
        assert str(ROWS[3]["id"]) in ui.pane("samples")
        await ui.press("C", "0")
        assert ui.app.browser.samples.size.width == 28


async def test_the_list_widens_for_a_preview_that_would_be_a_word_long():
    rows = [{"input_ids": list(range(100, 1400)), "labels": list(range(100, 1400))}] * 5000
    async with running(rows, (80, 24)) as ui:
        assert "100 101 102 1" in ui.pane("samples")


async def test_a_table_fills_the_list_with_its_columns():
    rows = [{f"feature_{k}": n * k + 0.5 for k in range(9)} for n in range(5)]
    async with running(rows) as ui:
        assert headings(ui)[:3] == ["#", "feature_0", "feature_1"]
        await ui.press(*"l" * 9)
        assert headings(ui) == ["‹", "#", "feature_8"] and "32.5" in ui.pane("samples")


async def test_sorting_by_a_field_and_by_an_expression():
    prices = {n: row["meta"]["unit price"] for n, row in enumerate(ROWS) if n % 10}
    async with running(ROWS) as ui:
        await choose(ui, "S", "unit price")
        assert listed(ui) == [*sorted(prices, key=prices.get, reverse=True), 0, 10, 20, 30]
        assert ui.navigator.index == listed(ui)[0]
        await ui.press("S", "enter")
        assert listed(ui) == [*sorted(prices, key=prices.get), 0, 10, 20, 30]
        await choose(ui, "S", "id")  # As floats, these would all be equal.
        assert listed(ui) == sorted(range(40), key=lambda n: -ROWS[n]["id"])
        await choose(ui, "S", "length % 5")
        assert listed(ui) == sorted(range(40), key=lambda n: -(len(ROWS[n]["input_ids"]) % 5))
        assert "value↓" in headings(ui)
        await ui.click("source")
        assert listed(ui) == sorted(range(40), key=SOURCES.__getitem__)
        await choose(ui, "S", "lenght")
        assert "Did you mean length?" in ui.notices[-1]
        await ui.press("escape")
        assert ui.navigator.matches is None


@pytest.mark.slow
async def test_the_flag_sorts_a_file_in_another_process_and_after_a_reload():
    expected = sorted(range(40), key=lambda n: -len(ROWS[n]["input_ids"]))
    async with restarted(save_lines("a.jsonl", ROWS), sort="length", reverse=True) as ui:
        assert (listed(ui), ui.navigator.index) == (expected, expected[0])
        save_lines("a.jsonl", [*ROWS, {"input_ids": [5] * 99}])
        await ui.press("r")
        assert listed(ui) == [40, *expected]


async def test_groups_of_the_matches():
    sizes = Counter(SOURCES[10:]).most_common()
    members = [[n for n in range(10, 40) if SOURCES[n] == name] for name, _ in sizes]
    async with running(ROWS, (80, 24)) as ui:
        await ui.press("/")
        await ui.enter("index > 9")
        await choose(ui, "B", "source")
        assert listed(ui) == [n for group in members for n in group]
        assert f"─ {sizes[0][0]} · {sizes[0][1]} · {sizes[0][1] / 30:.0%}" in ui.pane("samples")
        await ui.press("N", "a")
        assert ui.navigator.selection == set(members[-1]) and "─ [/code]" in ui.pane("samples")
        await ui.press("enter", "j", "enter")
        assert ui.navigator.index == members[1][0]
        await choose(ui, "S", "id")
        by_id = [sorted(group, key=lambda n: -ROWS[n]["id"]) for group in members]
        assert listed(ui) == [n for group in by_id for n in group]
        await ui.press("escape")
        assert listed(ui) == list(range(10, 40))


async def test_groups_have_the_names_of_their_classes():
    features = datasets.Features(
        input_ids=datasets.List(datasets.Value("int32")),
        label=datasets.ClassLabel(names=["negative", "positive"]),
        topic=datasets.ClassLabel(names=["sport", "food"]),
    )
    columns = {"input_ids": [[5, 6, 7]] * 4, "label": [1, 0, 1, 1], "topic": [0, 1, 1, 0]}
    datasets.Dataset.from_dict(columns, features).save_to_disk("d")
    async with running("d") as ui:
        assert "negative  food" in ui.pane("samples")
        await ui.press("B", "enter")
        assert "─ positive · 3 · 75%" in ui.pane("samples")


@pytest.mark.slow
async def test_previews_leave_out_what_the_rows_share():
    texts = ["The house is old.", "A dog barks.", "We left early.", "It rains."]
    rows = [hf(T5)(f"translate English to German: {text}", text_target="Ja.") for text in texts]
    async with running(list(map(dict, rows)), tokenizer=ours(T5)) as ui:
        assert all(f"…{text}" in ui.pane("samples") for text in texts)
    rollouts = [chat_row("Name a colour.", colour) for colour in ("Red.", "Green.", "Blue.")]
    async with running(rollouts, tokenizer=ours(SMOL)) as ui:
        assert "→ Green." in ui.pane("samples")


async def test_a_random_sample_is_another_row_of_the_list():
    async with running(ROWS) as ui:
        await ui.press("/")
        await ui.enter("index in (4, 30)")
        for expected in (30, 4, 30):
            await ui.press("~")
            assert ui.navigator.index == expected


@pytest.mark.slow
async def test_the_place_is_kept_across_a_restart():
    path = save_lines("a.jsonl", ROWS)
    async with restarted(path) as ui:
        await ui.press("space", "j", "space", "escape", "G", "space", "u", "k")
        assert ui.navigator.selection == {0, 1, 39}
    async with restarted(path, "id,source", start=0) as ui:
        assert (ui.navigator.index, headings(ui)) == (0, ["#", "id", "source"])
        await ui.press("G", "k", "C", "space", "enter")
    async with restarted(path) as ui:
        assert (ui.navigator.index, ui.navigator.selection) == (38, {0, 1, 39})
        assert headings(ui) == ["#", "source"]
    save_lines("a.jsonl", ROWS[::-1])
    async with restarted(path) as ui:
        assert not ui.navigator.selection and "the data has changed" in ui.notices[0]


async def test_chats_are_compared_turn_by_turn():
    first = [("user", "Hello."), ("assistant", "Hi."), ("user", "Name a long river in Africa.")]
    second = [("user", "Name a long river in Africa."), ("assistant", "The Nile.")]
    chats = [[{"role": r, "content": text} for r, text in chat] for chat in (first, second)]
    rows = [dict(hf(SMOL).apply_chat_template(chat, return_dict=True)) for chat in chats]
    async with running(rows, tokenizer=ours(SMOL)) as ui:
        await ui.press("P", "j", "P")
        assert "system · the same" in ui.text
        assert ui.find("Hello.")[1] == ui.find("Name a long")[1] < ui.find("user (2)")[1]


async def test_a_pinned_sample_is_compared_with_another():
    rows = [chat_row("What is the capital of Mali?", a) for a in ("It is Bamako.", "It is Paris.")]
    rows += [rows[0], {**rows[0], "labels": rows[0]["input_ids"]}, *chat_rows(1)]
    async with running(rows, (100, 30), tokenizer=ours(SMOL)) as ui:
        await ui.press("P", "j")
        assert "0◆" in ui.pane("samples")
        await ui.press("P")
        (line,) = (line for line in ui.text.splitlines() if "Bamako" in line)
        assert "≠" in line and "Paris" in line
        assert ui.style("Paris").bold and not ui.style("It is").bold
        await ui.press("J")
        assert "no difference" in ui.text
        await ui.press("J")
        assert ui.style("capital").bold  # The same words, but only one side trains them.
        await ui.press("escape", "g", "P")
        assert "◆" not in ui.pane("samples")


def test_a_pipe_says_that_it_does_not_sort(cli):
    save_lines("rows.jsonl", [{"input_ids": [5, 6, 7], "reward": n} for n in range(3)])
    result = cli("rows.jsonl", "--sort", "reward")
    assert result.status == 0 and "batchlens find --sort" in result.err
