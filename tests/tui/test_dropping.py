"""Selecting the samples of findings and matches, and writing them or all but them."""

import json
from pathlib import Path

import datasets

from tests.support.app import running
from tests.support.data import numbered_rows, save_dataset, save_lines


def rows_with_faults(count, untrained):
    rows = [
        {**row, "labels": row["input_ids"], "n": n} for n, row in enumerate(numbered_rows(count))
    ]
    for n in untrained:
        rows[n]["labels"] = [-100] * len(rows[n]["input_ids"])
    return rows


async def test_findings_and_matches_add_up_and_go_to_either_file():
    lines = Path(save_lines("a.jsonl", rows_with_faults(12, [2, 7]))).read_bytes().splitlines(True)
    Path("a-clean.jsonl").write_text("mine")
    async with running("a.jsonl", (80, 24)) as ui:
        await ui.press("X")
        assert "Select the samples to drop first" in ui.notices[-1]
        await ui.press("!", "space")
        assert "✓✖ no-targets" in ui.text
        await ui.press("escape", "/")
        await ui.enter("n >= 10")
        await ui.press("a")
        assert ui.navigator.selection == {2, 7, 10, 11} and "X Drop" in ui.text
        await ui.press("a")
        assert ui.navigator.selection == {2, 7}
        await ui.press("a", "e", "X")
        assert "Write all but 4 samples: 2, 7, 10-11" in ui.text
        await ui.enter("a.jsonl")
        assert "a.jsonl exists" in ui.text
        await ui.press("escape", "X", "enter")
        chosen, rest = ui.exported
    assert json.loads(chosen.read_text())["sample_indices"] == [2, 7, 10, 11]
    assert rest.name == "a-clean-2.jsonl"
    assert rest.read_bytes() == b"".join(lines[n] for n in (0, 1, 3, 4, 5, 6, 8, 9))


async def test_a_finding_of_another_split_is_dropped_from_that_split():
    rows = rows_with_faults(12, [9])
    save_dataset(Path("sft"), {"train": rows[:8], "test": rows[8:]})
    async with running("sft", scan=True, folder="sft") as ui:
        await ui.until(lambda: ui.session.triage and ui.session.triage.is_complete)
        await ui.press("!", "space", "escape", "X", "enter")
    copy = datasets.load_from_disk("sft-clean")
    assert (list(copy["train"]["n"]), list(copy["test"]["n"])) == ([*range(8)], [8, 10, 11])


async def test_selecting_from_a_partial_scan_says_that_there_may_be_more():
    save_lines("a.jsonl", rows_with_faults(3000, [5, 2999]))
    async with running("a.jsonl") as ui:
        await ui.press("!", "space")
        assert ui.navigator.selection == {5}
        assert "there may be more" in ui.notices[-1] and 'has("no-targets")' in ui.notices[-1]


async def test_samples_in_memory_have_no_file_to_copy():
    async with running(numbered_rows(4)) as ui:
        await ui.press("space", "X")
        assert "no file to copy" in ui.notices[-1]
