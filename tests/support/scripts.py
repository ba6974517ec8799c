"""Training scripts as users write them, and what each one's own loader gives."""

import json
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from tests.support.data import SENTENCES, SMOL, T5, hf, save_lines, write_code

SFT = """
    from dataclasses import dataclass

    from datasets import load_dataset
    from trl import SFTConfig, SFTTrainer, TrlParser

    @dataclass
    class Arguments:
        model: str = "model"

    if __name__ == "__main__":
        own, config = TrlParser((Arguments, SFTConfig)).parse_args_and_config()
        data = load_dataset("json", data_files="chats.jsonl", cache_dir="cache")["train"]
        data = data.train_test_split(4, seed=1)
        trainer = SFTTrainer(
            own.model, config, train_dataset=data["train"], eval_dataset=data["test"]
        )
        try:
            trainer.train()
        finally:
            open("finished", "w").close()
"""
DPO = """
    from datasets import load_dataset
    from peft import LoraConfig
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from trl import DPOConfig, DPOTrainer

    data = load_dataset("json", data_files="pairs.jsonl", cache_dir="cache")["train"]
    DPOTrainer(
        AutoModelForCausalLM.from_pretrained("model"),
        args=DPOConfig("out", per_device_train_batch_size=3, bf16=False),
        train_dataset=data,
        processing_class=AutoTokenizer.from_pretrained("model"),
        peft_config=LoraConfig(task_type="CAUSAL_LM"),
    ).train()
"""
SEQ2SEQ = f"""
    import transformers
    from datasets import Dataset

    def build():
        tokenizer = transformers.AutoTokenizer.from_pretrained("t5")
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained("t5")
        data = Dataset.from_dict({{"text": {SENTENCES}}}).map(
            lambda row: tokenizer(row["text"], text_target=row["text"][len(row["text"]) // 2 :])
        )
        return transformers.Seq2SeqTrainer(
            model,
            transformers.Seq2SeqTrainingArguments(
                "out", per_device_train_batch_size=3, per_device_eval_batch_size=2
            ),
            transformers.DataCollatorForSeq2Seq(tokenizer, model, pad_to_multiple_of=8),
            data.select(range(4)),
            {{"news": data.select([4, 5]), "web": data.select([6, 7]).to_list()}},
            processing_class=tokenizer,
        )

    if __name__ == "__main__":
        build().train()
"""
LIGHTNING = f"""
    import lightning as L
    import transformers
    from torch.utils.data import DataLoader

    class Texts(L.LightningDataModule):
        def setup(self, stage):
            self.tokenizer = transformers.AutoTokenizer.from_pretrained("model")
            self.rows = [dict(self.tokenizer(text)) for text in {SENTENCES}]

        def collate(self, rows):
            batch = self.tokenizer.pad(rows, return_tensors="pt")
            batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
            return batch

        def train_dataloader(self):
            return DataLoader(self.rows[:6], self.trainer.max_epochs, collate_fn=self.collate)

        def val_dataloader(self):
            return DataLoader(self.rows[6:], 2, collate_fn=self.collate)

    class Module(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = transformers.AutoModelForCausalLM.from_pretrained("model")

        def training_step(self, batch):
            return self.model(**batch).loss

        def validation_step(self, batch):
            pass

        def configure_optimizers(self):
            pass

    L.Trainer(max_epochs=3, logger=False).fit(Module(), Texts())
"""
PLAIN = f"""
    import argparse

    import torch
    from tokenizers import Tokenizer
    from torch.utils.data import DataLoader

    def collate(rows):
        ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True)
        return {{"input_ids": ids, "labels": ids.masked_fill(ids == 0, -100)}}

    def main():
        parser = argparse.ArgumentParser()
        parser.add_argument("--batch-size", type=int, required=True)
        parser.add_argument("--prefix", default="")
        args = parser.parse_args()
        tokenizer = Tokenizer.from_file("model/tokenizer.json")
        rows = [tokenizer.encode(args.prefix + text).ids for text in {SENTENCES}]
        train_loader = DataLoader(rows[:6], args.batch_size, collate_fn=collate)
        val_loader = DataLoader(rows[6:], 2, collate_fn=collate)
        model = torch.nn.Sequential(torch.nn.Embedding(49152, 4), torch.nn.Linear(4, 49152))
        optimizer = torch.optim.SGD(model.parameters())
        for batch in train_loader:
            model(batch["input_ids"]).sum().backward()
            optimizer.step()

    if __name__ == "__main__":
        main()
"""
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}"
    "{% else %}{{ m.content }}<|im_end|>{% endif %}{{ '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def save_models(folder):
    """A tiny Llama in `model` and a tiny T5 in `t5`, with real tokenizers."""
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=49152, num_attention_heads=2, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder / "model")
    hf(SMOL).save_pretrained(folder / "model")
    (folder / "model" / "chat_template.jinja").write_text(_TEMPLATE)
    sizes = {"d_model": 8, "d_ff": 8, "d_kv": 4, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(decoder_start_token_id=0, **sizes)
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder / "t5")
    hf(T5).save_pretrained(folder / "t5")
    return folder


def make_project(models, script):
    for name in ("model", "t5"):
        Path(name).symlink_to(models / name)
    write_code(script, "train.py")
    questions = [[{"role": "user", "content": f"Question {n}?"}] for n in range(20)]
    answers = [[{"role": "assistant", "content": text}] for text in SENTENCES]
    chats = [{"messages": q + answers[n % 8], "source": "web"} for n, q in enumerate(questions)]
    save_lines("chats.jsonl", chats)
    pairs = zip(questions, answers, answers[1:], strict=False)
    save_lines("pairs.jsonl", [{"prompt": q, "chosen": a, "rejected": b} for q, a, b in pairs])


class _ReachedError(BaseException):
    pass


def first_batch(command, method):
    """Really runs the script here, unshuffled, and takes the batch that `method` is called with."""
    import torch
    import transformers

    def reached(*args, **kwargs):
        raise _ReachedError(next(each for each in args[1:] if hasattr(each, "keys")))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(_ReachedError) as caught:
        patch.setattr(sys, "argv", shlex.split(command))
        patch.setattr(transformers.Trainer, "_get_train_sampler", lambda *_: None)
        patch.setattr(method, reached)
        runpy.run_path(sys.argv[0], run_name="__main__")
    return {name: torch.as_tensor(value).tolist() for name, value in caught.value.args[0].items()}


def exported(data, indices):
    dump = json.loads(data.export("out.json", indices, all=True).read_text())
    return {name: dump[name] for name in dump["_batchlens"]["fields"]}
