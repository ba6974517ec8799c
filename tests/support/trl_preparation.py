"""The ids that TRL's own trainers prepare for raw rows."""

import copy
import tempfile
from functools import cache

import datasets
import trl
from transformers import LlamaConfig, LlamaForCausalLM, LlamaForSequenceClassification

from tests.support.data import SMOL, hf


@cache
def _trainer(kind):
    """A real trainer, which is only ever asked to prepare data."""
    datasets.disable_progress_bars()
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}
    config = LlamaConfig(vocab_size=len(hf(SMOL)), num_hidden_layers=1, num_labels=1, **sizes)
    model = LlamaForSequenceClassification if kind == "Reward" else LlamaForCausalLM
    options = {"use_cpu": True, "bf16": False, "report_to": []}
    extra = {"ref_model": model(config)} if kind in ("DPO", "KTO") else {}
    row = {"prompt": "a", "chosen": "b", "rejected": "c", "completion": "d"}
    if kind == "GRPO":
        extra = {"reward_funcs": lambda completions, **_: [0.0] * len(completions)}
    else:
        options["max_length"] = None
    if kind == "KTO":
        options["loss_type"] = "apo_zero_unpaired"  # The default borrows answers from other rows.
        del row["completion"]
    with tempfile.TemporaryDirectory() as folder:
        return getattr(trl, f"{kind}Trainer")(
            model(config),
            args=getattr(trl, f"{kind}Config")(folder, **options),
            train_dataset=datasets.Dataset.from_list([row]),
            processing_class=hf(SMOL),
            **extra,
        )


def prepared(kind, data, tokenizer):
    """For each row, its one or two sequences. `data` is a list of rows, or a `Dataset`."""
    if kind == "GRPO":
        prompts = [row["prompt"] for row in data]
        return [[ids] for ids in _using(kind, tokenizer)._tokenize_prompts(prompts)[0]]
    rows = prepared_rows(kind, data, tokenizer)
    answers = ("input_ids", "completion_ids", "chosen_ids", "rejected_ids")
    return [[row.get("prompt_ids", []) + row[k] for k in answers if k in row] for row in rows]


def _using(kind, tokenizer):
    trainer = _trainer(kind)
    trainer.processing_class = tokenizer
    trainer._tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
    return trainer


def prepared_rows(kind, data, tokenizer, **options):
    """With all their columns. `options` replace those of the trainer's config."""
    trainer = _using(kind, tokenizer)
    arguments = copy.copy(trainer.args)
    vars(arguments).update(options)
    # A stream is not fingerprinted, which would pickle the tokenizer at every step.
    stream = datasets.IterableDataset.from_generator(_rows, gen_kwargs={"rows": tuple(data)})
    more = (False, None) if kind == "SFT" else ()
    return list(trainer._prepare_dataset(stream, tokenizer, arguments, *more, "eval"))


def _rows(rows):
    yield from copy.deepcopy(rows)  # TRL changes ShareGPT messages in place.
