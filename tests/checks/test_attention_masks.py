"""Attention masks, judged by the sequence that the model gets."""

import pytest
import torch
import transformers
from transformers.masking_utils import flash_attention_mask
from transformers.modeling_flash_attention_utils import _is_packed_sequence
from trl.trainer.utils import pad

from tests.support.data import SMOL
from tests.support.rules import IM_END, chats, faults, finding, padded, places, planted, put
from tests.support.trainers import flattened, pairs

GAP = "There is padding between the prompt and its answer."


def parts(**sides):
    """Each part padded by TRL, on its own side. Only row 2 has the longest of each."""
    rows, batch = pairs()[:4], {}
    rows[2] = {name: [500] * 12 + ids for name, ids in rows[2].items()}
    for name, side in sides.items():
        ids = [torch.tensor(row[f"{name.replace('completion', 'chosen')}_ids"]) for row in rows]
        batch[f"{name}_ids"] = pad(ids, IM_END, side)
        batch[f"{name}_mask"] = pad(list(map(torch.ones_like, ids)), 0, side)
    return batch


def as_verl(batch):
    mask = torch.cat([batch["prompt_mask"], batch["completion_mask"]], 1)
    halves = {"prompts": batch["prompt_ids"], "responses": batch["completion_ids"]}
    return {**halves, "attention_mask": mask, "response_mask": batch["completion_mask"]}


@pytest.mark.parametrize("layout", [dict, as_verl])
@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_between_a_prompt_and_its_answer(layout, side):
    assert faults(layout(parts(prompt="left", completion="right")), SMOL) == {}
    batch = layout(parts(prompt=side, completion=side))
    assert faults(batch, SMOL) == {"attention-hole": [0, 1, 3]}
    found = finding("attention-hole", batch, SMOL)
    assert found.summary == GAP
    assert found.note.endswith(f"is padded on the {side}")


def test_a_pair_shares_its_prompt():
    assert faults(parts(prompt="left", chosen="right", rejected="right"), SMOL) == {}
    batch = parts(prompt="left", chosen="right", rejected="left")
    assert finding("attention-hole", batch, SMOL).note == "rejected_ids is padded on the left"


@pytest.mark.parametrize("mask", ["prompt_mask", "completion_mask"])
def test_a_hole_inside_one_part(mask):
    batch = parts(prompt="left", completion="right")
    batch[mask][2, 3] = 0
    assert places(finding("attention-hole", batch, SMOL)) == [(2, mask, 3)]


def test_masks_that_hide_the_whole_prompt_are_for_the_loss():
    batch = parts(prompt="left", completion="right")
    batch["prompt_mask"][:] = batch["completion_mask"][:, 2:4] = 0
    assert "attention-hole" not in faults(batch, SMOL)


def test_a_mask_that_is_padded_like_the_labels():
    rows = [padded(row, 96, IM_END) for row in chats(6)]
    rows = planted(
        rows, lambda r: r.update(attention_mask=[m or -100 for m in r["attention_mask"]]), 4
    )
    assert faults(rows, SMOL) == {"bad-mask": [4]}
    assert places(finding("bad-mask", rows)) == [(4, "attention_mask", 95)]


@pytest.mark.parametrize("tokenizer", [SMOL, None])
def test_a_mask_that_hides_the_start_of_the_text(tokenizer):
    rows = [padded(row, 96, 0, left=True) for row in chats(6)]
    assert faults(rows, tokenizer) == {}
    hidden = planted(chats(6), put(slice(4), [0] * 4, "attention_mask"), 1)
    assert faults(hidden, tokenizer) == {"bad-mask": [1]}
    assert finding("bad-mask", hidden).note == "it hides 4 tokens"


def test_a_mask_of_another_name_may_hide_the_prompt():
    rows = [
        {
            f"{side}_{name}": values
            for side in ("chosen", "rejected")
            for name, values in (
                ("ids", pair["prompt_ids"] + pair[f"{side}_ids"]),
                ("mask", [0] * len(pair["prompt_ids"]) + [1] * len(pair[f"{side}_ids"])),
            )
        }
        for pair in pairs()
    ]
    assert faults(rows, SMOL) == {}


def flash_attention_finds_documents(batch):
    rows, length = batch["input_ids"].shape
    mask = batch["attention_mask"].bool()
    kept = flash_attention_mask(
        batch_size=rows, q_length=length, kv_length=length, attention_mask=mask
    )
    return kept is None and bool(_is_packed_sequence(batch["position_ids"], rows))


@pytest.mark.parametrize(("rows", "padding"), [(1, 0), (2, 0), (1, 3)])
def test_a_mask_that_flash_attention_drops_is_a_warning(rows, padding):
    batch = {name: values.repeat(rows, 1) for name, values in flattened().items()}
    batch["attention_mask"] = torch.ones_like(batch["input_ids"])
    for name, values in batch.items():
        batch[name] = torch.nn.functional.pad(values, (0, padding), value=-100 * (name == "labels"))
    found = finding("mask-cancels-packing", batch, SMOL)
    assert found.count == rows
    is_dropped = flash_attention_finds_documents(batch)
    assert is_dropped == ((rows, padding) == (1, 0))
    assert found.severity == ("warning" if is_dropped else "error")
    assert ("flash attention" in found.summary) == is_dropped


def test_under_other_attention_a_mask_of_ones_does_join_the_documents():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=16, num_hidden_layers=1, use_cache=False, **sizes)
    model, ids = transformers.LlamaModel(config), torch.arange(3, 9)[None]
    packed = {"input_ids": ids, "position_ids": torch.tensor([[0, 1, 2, 0, 1, 2]])}
    alone = model(ids[:, 3:]).last_hidden_state
    for batch in (packed, {**packed, "attention_mask": torch.ones_like(ids)}):
        is_apart = torch.allclose(model(**batch).last_hidden_state[:, 3:], alone, atol=1e-5)
        assert is_apart == ("mask-cancels-packing" not in faults(batch))
