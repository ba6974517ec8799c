"""With a collator both stages are checked, and one cause is reported once."""

import pytest

from tests.support.data import GPT2, SMOL, save_dataset, write_code
from tests.support.rules import (
    COLLATORS,
    IM_END,
    chats,
    cut,
    documents,
    faults,
    padded,
    planted,
    put,
    report_on,
)
from tests.support.trainers import trl_rows


@pytest.fixture(autouse=True)
def code():
    write_code(COLLATORS)


def summary(report):
    return [(f.rule, f.severity, f.collated, f.count) for f in report.findings]


def test_the_lm_collator_loses_the_prompt_mask_and_the_eos():
    save_dataset("data", [padded(row, 96, IM_END) for row in chats(16)], SMOL)
    options = {
        "collate": "transformers:DataCollatorForLanguageModeling",
        "arguments": {"mlm": False},
    }
    report = report_on("data", select=["prompt-mask-lost", "eos-masked"], **options)
    assert summary(report) == [
        ("eos-masked", "error", True, 16),
        ("prompt-mask-lost", "error", True, 16),
    ]
    assert report.findings[1].excerpt.marked == "user"


@pytest.mark.parametrize("collator", ["DataCollatorForSeq2Seq", "DataCollatorWithFlattening"])
def test_collators_that_keep_the_mask_are_quiet(collator):
    save_dataset("data", chats(20), SMOL)
    report = report_on("data", collate=f"transformers:{collator}")
    assert summary(report) == []
    assert "prompt-mask-lost" in report.checked


def test_a_mask_that_a_packing_collator_does_not_read():
    save_dataset("data", trl_rows()[:10], SMOL)
    found = faults("data", collate="transformers:DataCollatorWithFlattening")
    assert found == {"prompt-mask-lost": list(range(10))}


def test_a_prompt_that_is_joined_to_its_completion_unmasked():
    rows = [{"prompt_ids": [n + 20, 5, 6, 7], "completion_ids": [8, 9]} for n in range(3)]
    assert faults(rows, collate="lens.py:joining") == {"prompt-mask-lost": [0, 1, 2]}


def test_a_fault_that_the_collator_passes_on_is_one_finding():
    rows = planted(chats(), put(3, -1, "labels"), 2, 19)
    assert summary(report_on(rows, SMOL, collate="lens.py:padding")) == [
        ("bad-label", "error", False, 2)
    ]


def test_a_fault_that_the_collator_fixes_is_a_note():
    rows = [cut(row, -1) for row in documents()]
    options = {"collate": "lens.py:padding", "arguments": {"pad": 50256, "append": True}}
    report = report_on(rows, GPT2, **options)
    assert summary(report) == [("eos-missing", "info", False, 24)]
    assert "The collator fixes it" in report.findings[0].message
    assert not report_on(rows, GPT2, stage="sample", **options).ok


def test_the_sample_that_makes_the_collator_raise_is_named():
    rows = planted(chats(), put(0, 13, "input_ids"), 10)
    (found,) = report_on(rows, SMOL, collate="lens.py:padding").findings
    assert [place.index for place in found.where] == [10]
    assert "ValueError: unlucky (lens.py:8 in padding)" in found.message
    ragged = faults(documents(10), collate="lens.py:stacking")
    assert ragged["unreadable-sample"][:8] == list(range(8))


def test_a_dataset_that_raises_and_crashes_is_scanned_to_its_end():
    assert faults("lens.py:Data") == {"unreadable-sample": [7, 9], "no-targets": [30]}


def test_code_that_always_crashes_is_given_up_on(cli):
    result = cli("check", "lens.py:Crashes")
    assert result.status == 1
    assert "kept crashing" in " ".join(result.out.split())


def test_an_endless_iterable_up_to_a_limit():
    report = report_on("lens.py:endless", limit=700, collate="lens.py:stacking")
    assert (report.scanned, report.complete) == (700, False)
    assert [(f.rule, f.where[0].index, f.excerpt.marked) for f in report.findings] == [
        ("bad-label", 300, "5")
    ]


def test_a_collator_that_does_not_exist_is_no_finding(cli):
    save_dataset("data", chats(2))
    result = cli("check", "data", "--collate", "lens.py:missing")
    assert (result.status, result.out) == (2, "")
