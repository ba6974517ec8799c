"""What a dry run learns beside the data: the rows that were dropped, and the names of events."""

from pathlib import Path

import pytest

import batchlens
from batchlens.loaders.pipeline.script import parse_script
from tests.support import scripts
from tests.support.data import save_lines, write_code

pytestmark = pytest.mark.slow


def test_rows_that_the_trainer_drops_are_counted_and_the_scripts_own_are_not(tmp_path_factory):
    script = """
        from datasets import load_dataset
        from trl import SFTConfig, SFTTrainer

        data = load_dataset("json", data_files="long.jsonl", cache_dir="cache")["train"]
        data = data.filter(lambda _, index: index > 0, with_indices=True)
        config = SFTConfig("out", max_length=32, bf16=False, assistant_only_loss=True)
        SFTTrainer("model", config, train_dataset=data).train()
    """
    scripts.make_project(scripts.save_models(tmp_path_factory.mktemp("models")), script)
    answer = {"role": "assistant", "content": "Yes."}
    questions = [{"role": "user", "content": "Why? " * n} for n in (1, 2, 3, 4, 50, 60)]
    save_lines("long.jsonl", [{"messages": [question, answer]} for question in questions])
    data = batchlens.open(parse_script("train.py"))
    _, note = data._dataset.source.notes
    assert len(data) == 3 and "dropped 2 of 5 samples" in note


@pytest.mark.parametrize(
    ("variables", "names"),
    [
        ('EVENT_NAMES = {1: "Ride", 2: "Fix"}\nEVENT_TO_ID = {"Ride": 1, "Fix": 2}', True),
        ('EVENT_IDS = {"Ride": 1, "Fix": 2}\nID_TO_EVENT = {0: "Ride", 1: "Fix"}', False),
    ],
    ids=["agreeing", "differing"],
)
def test_event_names_come_from_the_collators_module(variables, names):
    Path("events.py").write_text(f"{variables}\ndef collate(rows):\n    return rows[0]\n")
    write_code(
        """
        from torch.utils.data import DataLoader
        from events import collate

        next(iter(DataLoader([{"event_type_ids": [1, 2]}], collate_fn=collate)))
        """,
        "train.py",
    )
    found = batchlens.open(parse_script("train.py"))._dataset.event_names
    assert found == ({1: "Ride", 2: "Fix"} if names else {})
