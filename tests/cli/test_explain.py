"""`explain`, and its screen in the app."""

import torch

from batchlens.tui.keymap import Keymap
from tests.support.app import running
from tests.support.data import SMOL, save_lines, write_code
from tests.support.rules import chats


def early_masks():
    rows = []
    for chat in chats(6):
        mask = [int(label != -100) for label in chat["labels"][1:]]
        rows.append({"input_ids": chat["input_ids"], "loss_mask": [*mask, 0], "[b]uid": "a"})
    return save_lines("sft.jsonl", rows)


def test_each_field_has_its_role_and_the_reason(cli):
    (stage,) = cli("explain", early_masks(), "--tokenizer", SMOL, "--json").json["stages"]
    assert (stage["layout"], stage["convention"]) == ("Loss mask", "causal, loss mask pre-shifted")
    assert stage["evidence"] == "the mask starts one token before the answer in 6 of 6 samples"
    assert "loss_mask is not 0. Entry t of a mask is about token t+1." in stage["loss"]
    assert [(field["name"], field["role"], field["why"]) for field in stage["fields"]] == [
        ("input_ids", "input", "its usual name"),
        ("loss_mask", "loss_mask", "its usual name"),
        ("[b]uid", None, ""),
    ]
    assert stage["notes"] == cli("show", "sft.jsonl", "--tokenizer", SMOL, "--json").json["notes"]
    assert "--convention aligned" in stage["notes"][0]


def test_the_reasons_for_having_no_role(cli):
    ids, mask = torch.tensor([[5, 6, 7]]), torch.tensor([[0, 1, 1]])
    batch = {"a": ids, "labels": ids, "completion_mask": mask, "kl_labels": ids, "targets": ids}
    torch.save(batch | {"attention_mask": torch.tensor([[-1e9, 0, 0]])}, "batch.pt")
    printed = " ".join(cli("explain", "batch.pt", "--field", "input=a").out.split())
    for line in (
        "a input int64[3] named with --field",
        "completion_mask none int64[3] the loss reads only the labels that were made from it",
        "kl_labels none int64[3] KTO's mismatched answer",
        "targets none int64[3] labels has the role labels",
        "attention_mask none float32[3] an additive mask",
    ):
        assert line in printed


def test_a_collator_adds_a_stage(cli):
    write_code("""
        def collate(rows):
            ids = [row["input_ids"] for row in rows]
            return {"x": [row[:9] for row in ids], "y": [row[1:10] for row in ids]}
    """)
    stages = cli("explain", early_masks(), "--collate", "lens:collate", "--json").json["stages"]
    assert [(each["stage"], each["layout"]) for each in stages] == [
        ("sample", "Loss mask"),
        ("batch", "nanoGPT"),
    ]


async def test_one_key_explains_the_sample_on_screen():
    async with running(early_masks(), tokenizer=SMOL, size=(80, 24)) as app:
        assert "Two readings fit this data. Press i" in app.text
        await app.press("i")
        assert "pass --convention aligned" in " ".join(app.text.replace("│", "").split())
        assert "[b]uid" in app.text
        await app.press("i")
        assert "How the data is read" not in app.text


def test_a_key_table_that_uses_i_keeps_it():
    keys = Keymap.parse({"up": "i"})
    assert keys["up"] == "i" and keys["explain"] != "i"
    assert Keymap.parse({"up": "i", "explain": "I"})["explain"] == "I"
