"""A tapped Trainer records the loss of each token, and trains exactly as it would without."""

import numpy as np
import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy

import batchlens
from batchlens.loaders.opening import open_dataset
from batchlens.loaders.request import Request, RunPart
from batchlens.runs.losses import row_loss, token_losses
from tests.support.data import SMOL, hf

OPTIONS = {"report_to": [], "use_cpu": True, "disable_tqdm": True, "output_dir": "out"}
OPTIONS |= {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 2, "max_steps": 2}
OPTIONS |= {"save_strategy": "no", "learning_rate": 0.01}
SIZE = {"vocab_size": 64, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
SIZE |= {"intermediate_size": 8, "initializer_range": 1.0, "pad_token_id": 0}
IDS = np.random.default_rng(0).integers(3, 64, (12, 10)).tolist()
ROWS = [{"input_ids": ids, "labels": [-100] * 2 + ids[2:]} for ids in IDS]


def llama(kind=transformers.LlamaForCausalLM):
    transformers.set_seed(0)
    return kind(transformers.LlamaConfig(**SIZE))


def plain(model, rows=ROWS, kind=transformers.Trainer, **options):
    return kind(model, transformers.TrainingArguments(**OPTIONS, **options), train_dataset=rows)


def sft(model, **options):
    import datasets
    import trl

    tokenizer = hf(SMOL)
    rows = [{name: row[name][: 5 + n % 5] for name in row} for n, row in enumerate(ROWS)]
    collator = trl.trainer.sft_trainer.DataCollatorForLanguageModeling(0)
    return trl.SFTTrainer(
        model,
        trl.SFTConfig(**OPTIONS, bf16=False, **options),
        collator,
        datasets.Dataset.from_list(rows),
        processing_class=tokenizer,
    )


def recorded(trainer, step=1):
    batchlens.tap(trainer, "run").train()
    return list(batchlens.open("run", step=step))


def has_losses(rows):
    assert rows
    return any("token_loss" in row or "sample_loss" in row for row in rows)


@pytest.mark.parametrize("make", [plain, pytest.param(sft, marks=pytest.mark.slow)])
def test_each_token_has_the_loss_of_the_model_and_training_is_unchanged(make):
    (untapped := make(llama())).train()
    recorded(tapped := make(llama()))
    assert all(map(torch.equal, untapped.model.parameters(), tapped.model.parameters()))
    assert not tapped.model._forward_hooks

    step, start = open_dataset(Request("run", part=RunPart(1)), None), llama()
    assert step.split.count() == 6
    for row in map(step.reading, range(6)):
        ids, labels = (torch.tensor(row.sample[name]) for name in ("input_ids", "labels"))
        logits = start(ids[None]).logits[0, :-1].detach()
        expected = [0, *cross_entropy(logits, labels[1:], reduction="none").tolist()]
        assert token_losses(row, row.tracks[0]) == pytest.approx(expected, abs=1e-4)
        assert row_loss(row.sample) == pytest.approx(cross_entropy(logits, labels[1:]).item(), 1e-4)


def test_a_classifier_has_a_loss_for_each_row():
    kind = transformers.LlamaForSequenceClassification
    rows = [{"input_ids": ids, "labels": ids[0] % 2} for ids in IDS]
    for row in recorded(plain(llama(kind), rows)):
        ids, label = torch.tensor(row["input_ids"][None]), torch.tensor([int(row["labels"])])
        assert row["sample_loss"] == pytest.approx(llama(kind)(ids, labels=label).loss.item(), 1e-4)


def test_offloaded_activations_are_not_fetched():
    """TRL's offloading hands each tensor back only once."""

    class Offloading(transformers.Trainer):
        def compute_loss(self, *args, **kwargs):
            with torch.autograd.graph.saved_tensors_hooks(lambda tensor: [tensor], list.pop):
                return super().compute_loss(*args, **kwargs)

    assert not has_losses(recorded(plain(llama(), kind=Offloading)))


def test_two_forward_passes_give_no_losses():
    class Twice(transformers.Trainer):
        def compute_loss(self, model, inputs, **_):
            flipped = {name: tensor.flip(0) for name, tensor in inputs.items()}
            return model(**inputs).loss + model(**flipped).loss

    assert not has_losses(recorded(plain(llama(), kind=Twice)))


def test_a_loss_that_is_not_the_models_cross_entropy_is_not_split():
    assert not has_losses(recorded(plain(llama(), label_smoothing_factor=0.1)))


@pytest.mark.slow
def test_dft_is_not_taken_for_cross_entropy():
    assert not has_losses(recorded(sft(llama(), loss_type="dft")))


@pytest.mark.slow
def test_a_compiled_model_trains_as_before():
    options = {"torch_compile": True, "torch_compile_backend": "eager"}
    (untapped := plain(llama())).train()
    assert has_losses(recorded(tapped := plain(llama(), **options)))
    assert all(map(torch.allclose, untapped.model.parameters(), tapped.model.parameters()))
