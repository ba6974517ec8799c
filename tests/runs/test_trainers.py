"""The real Trainers, and two ranks under torchrun."""

import csv
import pickle
from pathlib import Path

import pytest
import torch
import transformers

import batchlens
from tests.support.data import SENTENCES, SMOL, hf
from tests.support.runs import (
    batch,
    curve,
    first_ids,
    job_on_two_ranks,
    kept,
    pinned,
    run_state,
)

ROWS = [{name: ids[0].tolist() for name, ids in batch(n).items()} for n in range(22)]
QUIET = {"report_to": [], "use_cpu": True, "disable_tqdm": True, "output_dir": "out"}


@pytest.fixture(autouse=True)
def one_thread():
    """More only wait for one another, at this size."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def tiny_model(vocabulary=200):
    transformers.set_seed(0)
    size = {"n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": 1, "eos_token_id": 2}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=vocabulary, **size))


def trainer_for(seen=None, **options):
    """22 rows make 11 batches, so an epoch's fourth step has two micro-batches and not three."""

    class Watched(transformers.Trainer):
        def compute_loss(self, model, inputs, **more):
            if model.training and seen is not None:
                rows = seen.setdefault(self.state.global_step + 1, [])
                rows += (inputs["input_ids"][:, 0] - 100).tolist()
            return super().compute_loss(model, inputs, **more)

    usual = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 3}
    usual |= {"num_train_epochs": 2, "eval_strategy": "steps", "eval_steps": 3, "save_steps": 6}
    arguments = transformers.TrainingArguments(**QUIET, **usual, **options)
    return Watched(tiny_model(), arguments, train_dataset=ROWS, eval_dataset=ROWS[:2])


def logged(trainer, name="loss"):
    return {line["step"]: line[name] for line in trainer.state.log_history if name in line}


def test_a_trainer_is_recorded_by_its_own_steps_and_trains_as_before(caplog):
    plain, seen = trainer_for(logging_steps=1), {}
    plain.train()
    tapped = batchlens.tap(batchlens.tap(trainer_for(seen, logging_steps=4), "old"), "run")
    tapped.train()
    assert all(map(torch.equal, plain.model.parameters(), tapped.model.parameters()))
    assert curve() == pytest.approx(logged(plain), rel=1e-6)
    assert kept() == [1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 5, 5, 6, 6, 6, 7, 7, 7, 8, 8]
    assert {step: first_ids(step=step) for step in range(1, 9)} == seen
    assert curve(name="grad_norm") == logged(tapped, "grad_norm")
    assert not [name for name in run_state().metrics if name.startswith(("eval", "train"))]
    assert (run_state().state, Path("old").exists()) == ("finished", False)

    resumed = batchlens.tap(trainer_for(logging_steps=4), "run")
    resumed.train(resume_from_checkpoint="out/checkpoint-6")
    assert {step: first_ids(step=step, attempt=2) for step in (7, 8)} == {7: seen[7], 8: seen[8]}
    assert (len(kept()), curve()) == (27, pytest.approx(logged(plain), rel=1e-6))
    assert "batchlens:" not in caplog.text


@pytest.mark.parametrize("kind", ["SFT", "DPO"])
def test_a_trl_trainer_brings_its_tokenizer(kind, cli):
    import datasets
    import trl

    rows = [{"text": text} for text in SENTENCES]
    more = {}
    if kind == "DPO":
        rows = [{"prompt": text, "chosen": " Yes.", "rejected": " No."} for text in SENTENCES]
        more = {"ref_model": tiny_model(len(hf(SMOL)))}
    options = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "bf16": False}
    options |= {"max_steps": 2, "logging_steps": 1, "save_strategy": "no"}
    trainer = getattr(trl, f"{kind}Trainer")(
        tiny_model(len(hf(SMOL))),
        args=getattr(trl, f"{kind}Config")(**QUIET, **options, gradient_checkpointing=False),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=hf(SMOL),
        **more,
    )
    batchlens.tap(trainer, "run").train()
    assert (kept(), curve()) == ([1, 1, 2, 2], pytest.approx(logged(trainer), rel=1e-6))
    shown = cli("show", "run", "--idx", "0:", "--json").json
    assert shown["tokenizer"].endswith("SmolLM2-135M-Instruct")
    assert all(any(text in row["input"] for row in shown["samples"]) for text in SENTENCES)


@pytest.mark.filterwarnings("ignore")
def test_lightning_is_recorded_by_its_loggers_steps_and_trains_as_before(caplog):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.losses, self.seen = tiny_model(), [], {}

        def training_step(self, inputs, number):
            output = self.model(**inputs)
            self.losses.append(output.loss.item())
            rows = self.seen.setdefault(self.global_step, [])
            rows += (inputs["input_ids"][:, 0] - 100).tolist()
            self.log("loss", output.loss)
            extras = {"logits": output.logits, "sample_loss": torch.tensor([1.0, 2.0]), "n": number}
            return {"loss": output.loss, **extras}

        def validation_step(self, inputs, number):
            return self.model(**inputs).loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(*callbacks, wrap=lambda trainer: trainer):
        module, collate = Module(), transformers.default_data_collator
        loader = torch.utils.data.DataLoader(ROWS[:12], 2, shuffle=True, collate_fn=collate)
        quiet = {"enable_progress_bar": False, "enable_checkpointing": False}
        trainer = lightning.Trainer(
            **{"accelerator": "cpu", "max_epochs": 2, "accumulate_grad_batches": 2, **quiet},
            logger=lightning.pytorch.loggers.CSVLogger("logs"),
            log_every_n_steps=1,
            callbacks=list(callbacks),
        )
        wrap(trainer).fit(module, loader, loader)
        return module

    module = fit(pickle.loads(pickle.dumps(batchlens.lightning_callback("run"))))
    assert module.losses == fit().losses
    assert module.losses == fit(wrap=lambda trainer: batchlens.tap(trainer, "other")).losses
    means = torch.tensor(module.losses).reshape(6, 2).mean(1).tolist()
    with Path("logs/lightning_logs/version_0/metrics.csv").open() as stream:
        steps = [int(line["step"]) for line in csv.DictReader(stream)]
    assert curve() == curve("other") == pytest.approx(dict(zip(steps, means, strict=True)))
    assert {step: first_ids(step=step) for step in steps} == module.seen
    assert [row["sample_loss"] for row in batchlens.open("run", step=3)] == [1, 2, 1, 2]
    assert (set(run_state().metrics), run_state().state) == ({"loss", "n"}, "finished")
    assert "batchlens:" not in caplog.text


def test_accelerate_still_takes_a_tapped_loader_for_a_loader():
    from accelerate import Accelerator

    loader = torch.utils.data.DataLoader(range(6), 2)
    accelerator = Accelerator(cpu=True)
    assert type(accelerator.prepare(batchlens.tap(loader, "run"))).__name__ == "DataLoaderShard"
    with batchlens.tap(accelerator.prepare(loader), "run") as tapped:
        is_last = [accelerator.gradient_state.end_of_dataloader for _ in tapped]
    assert is_last == [False, False, True]
    assert kept() == [0, 1, 2]


def test_two_ranks_under_torchrun(cli):
    script = """
        import torch, torch.distributed as dist

        def batches():
            for step in range(30):
                rows = torch.tensor(batch(step, dist.get_rank())["input_ids"])
                rows[2, 3:] *= 50 if (step, dist.get_rank()) == (20, 1) else 1
                yield {"input_ids": rows}

        def train(loader):
            torch.manual_seed(0)
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(21, 1))
            optimizer, losses = torch.optim.SGD(model.parameters(), 1e-6), []
            for each in loader:
                by_row = 5 + model(each["input_ids"][:, 3:] / 60).square()[:, 0]
                optimizer.zero_grad(), by_row.mean().backward(), optimizer.step()
                losses.append(by_row.tolist())
                if hasattr(loader, "log"):
                    loader.log(loss=by_row)
            return losses

        loader = batchlens.tap(batches(), "run")  # Before the rank is known.
        dist.init_process_group("gloo")
        losses = train(loader)
        loader.flush()
        assert losses == train(batches())
        dist.destroy_process_group()
    """
    code, _, err = job_on_two_ranks(script)
    assert code == 0, err
    assert pinned(rank=0) == pinned(rank=1) == [17, 18, 19, 20]
    (spike,) = cli("attach", "--json").json["spikes"]
    assert (spike["step"], spike["rank"], spike["rows"][0]["row"]) == (20, 1, 2)
    for rank in range(2):
        exported = cli("export", "run", "--step", 20, "--rank", rank, "--out", "-").json
        assert [row[:2] for row in exported["input_ids"]] == [[120, 100 + rank]] * 4
