"""Healthy batches, damaged at random. Each damage is found, or is one that the data cannot show."""

import random

import pytest
import transformers

from tests.support import losses
from tests.support.damage import (
    CHAT_DAMAGE,
    COUNT,
    FIELD_DAMAGE,
    Draw,
    Fields,
    damaged_chats,
    damaged_fields,
)
from tests.support.data import SMOL
from tests.support.layouts import LAYOUTS, Chats
from tests.support.rules import IM_END, faults
from tests.support.trainers import HEALTHY, healthy

IDS, ATTENTION = "input_ids", "attention_mask"
FIELDS = {
    "SFT batch padded left": Fields(IDS, "labels", ATTENTION),
    "LLaMA-Factory KTO": Fields(IDS, "labels", ATTENTION),
    "verl multi-turn SFT": Fields(IDS, "loss_mask", ATTENTION, "position_ids"),
    "verl SFT": Fields(IDS, "loss_mask", ATTENTION, "position_ids"),
    "one GRPO group": Fields(IDS, "completion_mask", ATTENTION),
    "torchtune SFT": Fields("tokens", "labels"),
    "prime-rl SFT": Fields(IDS, "target_ids"),
    "LLaMA-Factory pair rows": Fields("chosen_input_ids", "chosen_labels"),
}
ROLLOUTS = ("one GRPO group", "OpenRLHF RL", "verl RL", "slime")
NAMES = [*FIELDS, *ROLLOUTS[1:], "axolotl packs", "OpenRLHF DPO batch"]
FEW, ALL = 2, COUNT

NOT_TEMPLATED = ("pairs", "pair batch", "KTO", "GRPO", "verl", "a response mask alone")
"""Their prompts are plain text, which is healthy unless the model is a chat model."""

_HEADER = "the span then starts in the header and ends on the stop, as some trainers mean it to"
_PAD = "with no attention mask, it reads as padding, since it is also the pad token"
CANNOT_SHOW = [
    # The damage, the layouts, the numbers of damaged rows, and why it looks like healthy data.
    ("a cut at the start", NAMES, (FEW, ALL), "trainers that keep the end of a long row do so"),
    ("all fields are padded on the other side", NAMES, (FEW, ALL), "the loss is the same"),
    ("a cut in the prompt", ROLLOUTS, (FEW,), "RL trainers mask aborted rollouts, so it is a note"),
    ("the answers are marked one late", ROLLOUTS, (FEW, ALL), "a sampler may be given a prefix"),
    ("the answers are marked one early", ["OpenRLHF DPO batch"], (FEW, ALL), _HEADER),
    ("the answers are marked one early", ["verl multi-turn SFT"], (FEW, ALL), _HEADER),
    ("the last stop token is doubled", ["torchtune SFT"], (FEW, ALL), _PAD),
    ("the supervision is shifted", ["verl multi-turn SFT"], (FEW, ALL), _HEADER),
    ("the ids are shifted", ["verl multi-turn SFT"], (FEW, ALL), _HEADER),
]
SHOWN_BY_SOME_ROWS = {("the last stop token is doubled", "slime"): "only rows with a mask show it"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    config = transformers.LlamaConfig(vocab_size=49152, architectures=["LlamaForCausalLM"])
    config.save_pretrained(folder)
    transformers.GenerationConfig(eos_token_id=IM_END).save_pretrained(folder)
    return folder


def layouts_for(damage):
    if damage in CHAT_DAMAGE:
        return NAMES
    needs_padding = "attention" in damage or "padded" in damage
    return [name for name, fields in FIELDS.items() if fields.attention or not needs_padding]


def found_in(data, model):
    return faults(losses.save(data, "torch"), SMOL, model=model, ignore=["duplicate-samples"])


def try_damage(damage, name, count, model):
    draw, write = Draw.of(f"{damage}, {name}", count), LAYOUTS[name].write
    if damage in CHAT_DAMAGE:
        data = write(damaged_chats(CHAT_DAMAGE[damage], draw))
    else:
        data = damaged_fields(write(Chats(count=COUNT)), FIELDS[name], FIELD_DAMAGE[damage], draw)
    found = found_in(data, model)
    is_listed = any(d == damage and name in n and count in c for d, n, c, _ in CANNOT_SHOW)
    if count == ALL or (damage, name) not in SHOWN_BY_SOME_ROWS:
        assert bool(found) != is_listed, (name, draw, found)
    blamed = {index for indices in found.values() for index in indices}
    assert blamed <= set(draw.rows), (name, draw, found)


@pytest.mark.parametrize("damage", [*CHAT_DAMAGE, *FIELD_DAMAGE])
def test_in_a_layout_drawn_at_random(damage, model):
    chance = random.Random(damage)
    try_damage(damage, chance.choice(layouts_for(damage)), chance.choice((FEW, ALL)), model)


@pytest.mark.slow
@pytest.mark.parametrize("damage", [*CHAT_DAMAGE, *FIELD_DAMAGE])
def test_in_each_layout(damage, model):
    for name in layouts_for(damage):
        for count in (FEW, ALL):
            try_damage(damage, name, count, model)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_that_is_not_damaged_raises_nothing_against_the_model(name, model):
    layout = LAYOUTS[name]
    source = losses.save(layout.write(Chats(count=COUNT)), layout.file)
    assert faults(source, SMOL, model=model) == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in HEALTHY if HEALTHY[name][1]])
def test_what_real_collators_make_raises_nothing_against_the_model(name):
    data, hub_name = healthy(name)
    expected = ["template-mismatch"] if name in NOT_TEMPLATED else []
    assert list(faults(data, hub_name, model=hub_name)) == expected
