"""The trainers that do not install: their data is read as the loss in their source reads it."""

import pytest

from tests.support import layouts, losses
from tests.support.data import GPT2, SMOL
from tests.support.layouts import LAYOUTS, Chats
from tests.support.rules import faults

WITH_MASKS = [name for name, layout in LAYOUTS.items() if layout.can_mask_stops]


def saved(name, chats):
    """The file, and what the loss trains in each of its samples."""
    layout = LAYOUTS[name]
    data = layout.write(chats)
    return losses.save(data, layout.file), layout.loss(data)


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_marked_tokens_are_those_that_the_loss_trains(name):
    source, samples = saved(name, Chats())
    assert all(map(all, samples))
    assert losses.marked(source, SMOL) == samples


@pytest.mark.parametrize("name", LAYOUTS)
def test_show_and_export_give_the_trained_tokens(name):
    source, samples = saved(name, Chats())
    first = layouts.olmo(Chats())["input_ids"][:, 0].tolist() if name == "OLMo-core" else None
    losses.assert_shown(source, SMOL, samples, first)


@pytest.mark.parametrize("name", LAYOUTS)
def test_check_finds_nothing(name):
    source, _ = saved(name, Chats())
    losses.assert_clean(source, SMOL)


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_few_rows_of_plain_text_are_read_the_same(name, count):
    source, samples = saved(name, Chats(GPT2, count))
    assert losses.marked(source, GPT2) == samples
    losses.assert_clean(source, GPT2)


@pytest.mark.parametrize("rows", [(2,), tuple(range(6))], ids=["in one row", "in all"])
@pytest.mark.parametrize("name", WITH_MASKS)
def test_a_masked_stop_token_is_found(name, rows):
    source, samples = saved(name, Chats(masked_stops=rows))
    assert losses.marked(source, SMOL) == samples
    found = faults(source, SMOL)
    assert found.get("eos-masked") == list(rows), found


def test_a_sample_that_slime_removes_is_not_trained():
    dump = layouts.slime_rollouts(Chats(), removed=(1, 2))
    samples = layouts.slime_loss(dump)
    assert samples[1:3] == [[{}], [{}]]
    assert losses.marked(losses.save(dump, "torch"), SMOL) == samples


def test_a_row_that_olmo_drops_is_not_trained():
    batch = layouts.olmo(Chats(), dropped=(1,))
    samples = LAYOUTS["OLMo-core"].loss(batch)
    assert samples[1] == [{}]
    assert losses.marked(losses.save(batch, "torch"), SMOL) == samples
