"""Folders of several datasets, and formats that other packages add."""

from pathlib import Path

import pytest

import batchlens
from batchlens.loaders.formats import registry
from tests.support.app import running
from tests.support.data import numbered_rows, save_dataset, save_lines, write_code

ROWS = numbered_rows(4)


def test_commands_name_the_choices(cli):
    for name in ("sft/train.jsonl", "dpo/data/0.jsonl", "loose.jsonl", "logs/run.log"):
        save_lines(f"d/{name}", ROWS)
    result = cli("check", "d")
    assert result.status == 2
    assert "d holds several datasets: dpo, loose.jsonl, sft." in result.err
    assert len(batchlens.open("d/**/*.jsonl", split="other")) == 8


def test_split_picks_one_of_several_saved_datasets(cli):
    save_dataset("d/v1", ROWS)
    save_dataset("d/v2", ROWS[:2])
    assert "v1, v2" in cli("show", "d").err
    assert cli("show", "d", "--split", "v2", "--json").json["count"] == 2


@pytest.mark.parametrize(
    "folders", [("rank0", "rank1"), ("lang=en", "lang=de"), ("2024-01", "2024-02"), ("0f", "a1")]
)
def test_parts_of_one_dataset_are_no_choice(folders):
    for folder in folders:
        save_lines(f"d/{folder}/a.jsonl", ROWS)
    assert len(batchlens.open("d")) == 8


async def test_the_app_opens_a_picker_and_comes_back_to_it():
    save_lines("d/chat/a.jsonl", numbered_rows(9, 700))
    save_dataset("d/code", numbered_rows(3, 800))
    async with running("d") as ui:
        assert "enter open" in ui.text
        await ui.press("enter", "end")
        assert "708 5 6 7" in ui.pane("text")
        await ui.press("space", "D", "j", "enter")
        assert "d/code" in ui.text
        assert "800 5 6 7" in ui.pane("text")
        assert not ui.navigator.selection


def test_a_package_adds_a_format(cli, monkeypatch):
    write_code("Name: words\nVersion: 1\n", "site/words-1.dist-info/METADATA")
    write_code(
        "[batchlens.formats]\nwords = words_format\n", "site/words-1.dist-info/entry_points.txt"
    )
    write_code(
        """
        from batchlens.loaders.source import Source
        from batchlens.loaders.splits import RecordSplit

        SUFFIXES = (".words",)

        def open_file(file, stage):
            words = file.read(0, file.size).split()
            return Source.of("words", RecordSplit([list(word) for word in words]))
        """,
        "site/words_format.py",
    )
    monkeypatch.syspath_prepend(str(Path("site").absolute()))
    registry.plugin_formats.cache_clear()
    try:
        batchlens.open(save_lines("a.jsonl", ROWS))
        assert not registry.plugin_formats.cache_info().misses
        for name in ("d/0.words", "d/1.WORDS", "a.csv"):
            write_code("ab cde", name)
        assert cli("show", "d", "--json").json["samples"][3]["input_ids"] == [99, 100, 101]
        assert cli("show", "a.csv", "--format", "words", "--json").json["count"] == 2
    finally:
        registry.plugin_formats.cache_clear()
