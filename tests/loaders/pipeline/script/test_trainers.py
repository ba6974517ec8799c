"""`--script` gives the batch that the trainer itself would have been given first."""

import json
import runpy
from pathlib import Path

import pytest

import batchlens
from batchlens.core.errors import BatchlensError
from batchlens.loaders.pipeline.script import parse_script
from tests.support import scripts
from tests.support.data import SENTENCES, plain, write_code
from tests.support.scripts import exported, first_batch, make_project

pytestmark = pytest.mark.slow
STEP = "transformers.Trainer.training_step"
SFT_SETTINGS = "output_dir: out\nper_device_train_batch_size: 3\nmax_length: 64\nbf16: false\n"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return scripts.save_models(tmp_path_factory.mktemp("models"))


def opened(command, **options):
    return batchlens.open(parse_script(command), **options)


@pytest.mark.parametrize("settings", ["", "packing: true"], ids=["padded", "packed"])
def test_sft(models, settings):
    make_project(models, scripts.SFT)
    Path("sft.yaml").write_text(f"{SFT_SETTINGS}assistant_only_loss: true\n{settings}")
    data = opened("train.py --config sft.yaml")
    dataset = data._dataset
    assert (data.splits, dataset.batch_size, dataset.max_length) == (["train", "eval"], 3, 64)
    assert (dataset.model().embedding, dataset.model().shifts) == (49152, True)
    assert not {"messages", "source"} & set(data[0])
    assert "train.py:19" in dataset.source.notes[0]
    ours, target = exported(data, range(3)), dataset.collated_rows([0])[0]
    dataset.process.close()
    assert not Path("finished").exists() and not Path("out").exists()
    assert ours == first_batch("train.py --config sft.yaml", STEP)
    assert "Question" not in target.tokenizer.decode(target.tracks[0].ids[target.tracks[0].trained])


def test_dpo_with_lora(models):
    make_project(models, scripts.DPO)
    data = opened("train.py")
    assert exported(data, range(3)) == first_batch("train.py", STEP)
    assert data._dataset.model().embedding == 49152


@pytest.mark.parametrize(
    "source", [parse_script("train.py"), "train.py:build"], ids=["script", "build"]
)
def test_seq2seq(models, source):
    make_project(models, scripts.SEQ2SEQ)
    data = batchlens.open(source)
    assert data.splits == ["train", "eval_news", "eval_web"]
    assert not Path("out").exists()
    ours = exported(data, range(3))
    assert ours == first_batch("train.py", STEP)
    assert "decoder_input_ids" in ours
    assert data.describe(0)["input"].startswith(SENTENCES[0])


def test_a_live_trainer_is_left_as_it_was(models):
    make_project(models, scripts.SEQ2SEQ)
    trainer = runpy.run_path("train.py")["build"]()
    assert exported(batchlens.open(trainer), range(3)) == first_batch("train.py", STEP)
    listed = batchlens.open(
        trainer, split="eval_web"
    )  # A list, whose columns the collator removes.
    assert exported(listed, [0, 1]) == {
        name: value.tolist()
        for name, value in trainer.data_collator(
            [{k: v for k, v in row.items() if k != "text"} for row in trainer.eval_dataset["web"]]
        ).items()
    }
    assert listed._dataset.collator == "DataCollatorForSeq2Seq"
    assert (trainer.accelerator._dataloaders, trainer.state.global_step) == ([], 0)
    assert "text" in trainer.train_dataset.column_names
    assert not [each.rule for each in batchlens.check(trainer).findings if each.severity == "error"]
    trainer.model.resize_token_embeddings(100)
    assert "vocab-mismatch" in str(batchlens.check(trainer))


def test_lightning(models):
    make_project(models, scripts.LIGHTNING)
    text = Path("train.py").read_text()
    on_gpus = "accelerator='gpu', devices=8, strategy='ddp', precision='16-mixed'"
    Path("big.py").write_text(text.replace("logger=False", on_gpus))
    data = opened("big.py")
    assert (data.splits, len(data), data._dataset.batch_size) == (["train", "val"], 6, 3)
    assert data.describe(0)["input"] == SENTENCES[0]
    assert data._dataset.model().shifts
    assert not Path("lightning_logs").exists()
    step = "lightning.pytorch.strategies.Strategy.training_step"
    assert exported(data, range(3)) == first_batch("train.py", step)


def test_live_lightning(models):
    import lightning

    make_project(models, scripts.LIGHTNING.rpartition("L.Trainer")[0])
    texts = runpy.run_path("train.py")["Texts"]()
    with pytest.raises(BatchlensError, match="no data until `fit`"):
        batchlens.open(trainer := lightning.Trainer(max_epochs=3, logger=False))
    texts.trainer = trainer
    data = batchlens.open(texts)
    assert (data.splits, data.describe(1)["input"]) == (["train", "val"], SENTENCES[1])


def test_a_plain_loop(models, cli, monkeypatch):
    make_project(models, scripts.PLAIN)
    command = "train.py --batch-size 4 --prefix 'Say: '"
    dump = cli("export", "--script", command, "--idx", "0:4", "--out", "-").json
    assert dump["decoded"][0]["input"].startswith(f"Say: {SENTENCES[0]}")
    report = json.loads(cli("check", "--script", command, "--json").out)
    assert list(report["splits"]) == ["train", "val"]

    own = runpy.run_path("train.py")
    batches = []
    monkeypatch.setattr("sys.argv", ["train.py", "--batch-size", "4", "--prefix", "Say: "])
    collate = own["collate"]
    own["main"].__globals__["collate"] = lambda rows: batches.append(collate(rows)) or batches[-1]
    own["main"]()
    assert {name: dump[name] for name in batches[0]} == {
        k: v.tolist() for k, v in batches[0].items()
    }


def test_settings_for_a_gpu_cluster(models, cli):
    """The model has no weights on disk, and each of these settings would fail here."""
    make_project(models, "")
    Path("big").mkdir()
    config = json.loads(Path("model/config.json").read_text())
    config |= {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
    Path("big/config.json").write_text(json.dumps(config | {"vocab_size": 1000}))
    write_code(
        f"""
        import batchlens, torch, transformers
        from torch.utils.data import DataLoader
        from transformers import Trainer, TrainingArguments

        tokenizer = transformers.AutoTokenizer.from_pretrained("model")
        model = transformers.AutoModelForCausalLM.from_pretrained(
            "big", device_map="auto", dtype=torch.bfloat16, attn_implementation="flash_attention_2"
        )
        model.resize_token_embeddings(2000)
        assert model.dtype == torch.bfloat16 and model.cuda().device.type == "meta"
        model.save_pretrained("out/start")
        rows = [tokenizer(text) for text in {SENTENCES}]
        print(next(iter(DataLoader(rows[:1]))))
        args = TrainingArguments(
            "out", fp16=True, tf32=True, deepspeed="ds.json", report_to="wandb", push_to_hub=True,
            torch_compile=True, use_liger_kernel=True, per_device_train_batch_size=5,
        )
        collator = transformers.DataCollatorForLanguageModeling(
            tokenizer, mlm=False, pad_to_multiple_of=64 if args.fp16 else None
        )
        trainer = batchlens.tap(Trainer(model, args, collator, rows, rows), "run")
        print(f"{{trainer.evaluate()['eval_loss']:.2f}}")
        trainer.train(resume_from_checkpoint=True)
        """,
        "train.py",
    )
    data = opened("accelerate launch --num_processes 8 train.py")
    assert (data._dataset.batch_size, data._dataset.model().embedding) == (5, 2000)
    assert len(exported(data, [0])["input_ids"][0]) == 64
    assert not Path("out").exists() and not Path("run").exists()


def test_data_that_a_pretrained_model_makes(models):
    import torch
    import transformers

    make_project(
        models,
        """
        import torch, transformers

        teacher = transformers.AutoModelForCausalLM.from_pretrained("model", device_map="cuda")

        def collate(rows):
            ids = torch.tensor(rows, device="cuda")
            return {"input_ids": ids, "teacher": teacher(ids).logits[:, :, 0].detach()}

        for batch in torch.utils.data.DataLoader([[5, 6, 7]], collate_fn=collate):
            pass
        """,
    )
    logits = transformers.AutoModelForCausalLM.from_pretrained("model")(torch.tensor([[5, 6, 7]]))
    ours = exported(opened("train.py"), [0])["teacher"]
    assert plain(ours)[0] == pytest.approx(logits.logits[0, :, 0].tolist(), abs=1e-6)
