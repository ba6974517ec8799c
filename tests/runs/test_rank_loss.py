"""On ranks with uneven answers, each curve is that rank's mean loss for a token."""

import json
from pathlib import Path

import pytest

from tests.support.runs import curve, job_on_two_ranks, run_state

SCRIPT = """
    import torch, transformers
    RANK = int(os.environ["RANK"])
    lengths = np.random.default_rng(0).integers(1, 30, 160)
    ids = np.random.default_rng(1).integers(3, 100, (160, 32)).tolist()
    rows = [
        {"input_ids": row, "labels": [-100] * (32 - n) + row[-n:]} for row, n in zip(ids, lengths)
    ]

    class OwnMean(transformers.Trainer):
        def compute_loss(self, model, inputs, **_):
            return model(**inputs).loss

    def train(name, kind, model):
        sums = {}

        def note(module, arguments, inputs, output):
            labels, logits = inputs["labels"][:, 1:], output.logits.detach()
            losses = torch.nn.functional.cross_entropy(
                logits[:, : labels.shape[1]].transpose(1, 2), labels, reduction="none"
            )
            step = trainer.state.global_step + 1
            own = [float(losses.sum()), int((labels != -100).sum())]
            sums[step] = sums.get(step, 0) + np.array(own)
            if (step, RANK) == (15, 1):
                output.loss = output.loss * 2

        model.register_forward_hook(note, with_kwargs=True)
        arguments = transformers.TrainingArguments(
            "out", per_device_train_batch_size=1, gradient_accumulation_steps=2, max_steps=20,
            learning_rate=0, logging_steps=1, save_strategy="no", report_to=[], use_cpu=True,
            ddp_backend="gloo", disable_tqdm=True, average_tokens_across_devices=True,
        )
        trainer = kind(model, arguments, train_dataset=rows)
        batchlens.tap(trainer, name).train()
        logged = [line["loss"] for line in trainer.state.log_history if "loss" in line]
        means = [total / count for total, count in sums.values()]
        Path(f"{name}-{RANK}.json").write_text(json.dumps({"means": means, "logged": logged}))

    def gpt2():
        size = {"n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": 1, "eos_token_id": 2}
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=100, **size))

    train("scaled", transformers.Trainer, gpt2())
    train("own", OwnMean, gpt2())
"""


def test_two_ranks_with_uneven_answers():
    code, _, err = job_on_two_ranks(SCRIPT)
    assert code == 0, err
    for rank in (0, 1):
        truth = json.loads(Path(f"scaled-{rank}.json").read_text())
        truth["means"][14] *= 1 + rank
        assert list(curve("scaled", rank=rank).values()) == pytest.approx(truth["means"], rel=1e-5)
        assert list(curve("scaled", "loss_all_ranks", rank).values()) == truth["logged"]
    # A loss that ignores the count of tokens is left as the Trainer has it.
    own = zip(*(curve("own", rank=rank).values() for rank in (0, 1)), strict=True)
    logged = json.loads(Path("own-0.json").read_text())["logged"]
    assert [sum(pair) / 2 for pair in own] == pytest.approx(logged, rel=1e-4)
    for name in ("scaled", "own"):
        assert [(s.step_id.step, s.step_id.rank) for s in run_state(name).spikes] == [(15, 1)]
