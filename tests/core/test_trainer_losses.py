"""A token is marked as trained exactly when the real trainer's loss has a gradient for it."""

from functools import cache, partial
from typing import Any, NamedTuple

import datasets
import pytest
import torch
import transformers
import trl

from tests.support import losses
from tests.support.data import BERT, GPT2, SENTENCES, SMOL, T5, hf

pytestmark = pytest.mark.xdist_group("trainer_losses")

QUIET = {"report_to": [], "use_cpu": True, "output_dir": "out", "per_device_train_batch_size": 4}
PLAIN = {**QUIET, "bf16": False, "gradient_checkpointing": False}
QUESTIONS = ["Why?", "What is copper for?", "Is the train late today?", "Name a colour."]
CHOSEN = ["It is warm.", "For pans, and for wire.", "No.", "It is a dark red."]
REJECTED = ["It is not known why.", "Soup.", "Perhaps it is.", "It is a cat."]
TRIPLES = list(zip(QUESTIONS, CHOSEN, REJECTED, strict=True))
TEXTS = [f"{question} {answer}" for question, answer, _ in TRIPLES]
ANSWERS = list(zip(QUESTIONS, CHOSEN, strict=True))
EXTRACTS = [(text, " ".join(text.split()[: 3 + n])) for n, text in enumerate(SENTENCES[:4])]
ASSISTANT_TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content + '<|im_end|>' }}{% endgeneration %}"
    "{% else %}{{ m.content + '<|im_end|>' }}{% endif %}{{ '\n' }}{% endfor %}"
)


class Case(NamedTuple):
    tokenizer: str
    batch: dict
    batch_samples: list
    rows: Any = None
    """The trainer's dataset, if that already says what is trained."""
    row_samples: Any = None


def gradient(trainer, batch, layer):
    """The ids that the model got, their attention mask, and which positions have a gradient.

    The gradient is taken at the output of `layer`.
    """
    model, calls, outputs = trainer.model.train(), [], []

    def keep_output(_module, _args, output):
        if output.requires_grad:  # The reference model's pass and KTO's KL pass have none.
            outputs.append(output)

    def keep_call(_module, args, kwargs):
        if torch.is_grad_enabled():
            calls.append(
                (kwargs.get("input_ids", *args[:1] or [None]), kwargs.get("attention_mask"))
            )

    trainer.current_gradient_accumulation_steps = 1  # The training loop sets it.
    with (
        model.get_submodule(layer).register_forward_hook(keep_output),
        model.base_model.register_forward_pre_hook(keep_call, with_kwargs=True),
    ):
        loss = trainer.compute_loss(model, dict(batch))
    ((ids, attention),), (slopes,) = calls, torch.autograd.grad(loss, outputs)
    assert slopes.isfinite().all()
    return ids, [None] * len(ids) if attention is None else attention, slopes.ne(0).any(dim=-1)


def predicted(trainer, batch):
    """TRL never builds the logits. The head's input has a gradient at the same positions."""
    rows = list(zip(*gradient(trainer, batch, "model.norm"), strict=True))
    assert not any(moved[-1] for _, _, moved in rows)
    return [losses.next_tokens(ids, moved[:-1], attention) for ids, attention, moved in rows]


def llama(tokenizer, kind=transformers.LlamaForCausalLM, **options):
    transformers.set_seed(0)
    size = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        num_hidden_layers=1,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        **size,
        **options,
    )
    return kind(config)


@cache
def tokenizer_of(name, side="right", **options):
    """A copy of its own, since trainers change theirs."""
    return transformers.AutoTokenizer.from_pretrained(name, padding_side=side, **options)


def trainer_of(model, collator):
    arguments = transformers.TrainingArguments(**QUIET)
    return transformers.Trainer(model, arguments, data_collator=collator)


def causal(side):
    tokenizer = tokenizer_of(GPT2, side, pad_token="~")
    rows = [tokenizer(text + tokenizer.eos_token) for text in TEXTS]
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    batch = dict(collator(rows))
    return Case(
        GPT2, batch, losses.singles(predicted(trainer_of(llama(tokenizer), collator), batch))
    )


def with_masked_prompts(side):
    """The pad token is the EOS, and one EOS of each row is trained."""
    tokenizer, rows = tokenizer_of(GPT2, side, pad_token="<|endoftext|>"), []
    for question, answer, _ in TRIPLES:
        prompt, ids = tokenizer.encode(question), tokenizer.encode(f" {answer}<|endoftext|>")
        rows.append({"input_ids": prompt + ids, "labels": [-100] * len(prompt) + ids})
    collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    batch = dict(collator(rows))
    samples = losses.singles(predicted(trainer_of(llama(tokenizer), collator), batch))
    return Case(GPT2, batch, samples, rows, samples)


def flattened():
    rows = [{"input_ids": hf(GPT2).encode(f"{text}<|endoftext|>")} for text in TEXTS]
    collator = transformers.DataCollatorWithFlattening()
    batch = dict(collator(rows))
    return Case(
        GPT2, batch, losses.singles(predicted(trainer_of(llama(hf(GPT2)), collator), batch))
    )


def seq2seq(side, decoder_inputs=False, pairs=ANSWERS):
    transformers.set_seed(0)
    size = {"d_model": 4, "d_kv": 4, "d_ff": 4, "num_layers": 1, "num_heads": 1, "dropout_rate": 0}
    model = transformers.T5ForConditionalGeneration(
        transformers.T5Config(decoder_start_token_id=0, **size)
    )
    tokenizer = tokenizer_of(T5, side)
    rows = [dict(tokenizer(question, text_target=answer)) for question, answer in pairs]
    collator = transformers.DataCollatorForSeq2Seq(tokenizer, model if decoder_inputs else None)
    batch = dict(collator(rows))
    arguments = transformers.Seq2SeqTrainingArguments(**QUIET)
    trainer = transformers.Seq2SeqTrainer(model, arguments, data_collator=collator)
    *_, moved = gradient(trainer, batch, "lm_head")
    labels = batch["labels"]
    samples = losses.singles(map(losses.sequence, labels, moved, labels != -100))
    return Case(T5, batch, samples, rows, samples)


def encoder_samples(kind, head, collator, batch):
    """An encoder predicts a label at the token's own position."""
    size = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}
    model = kind(transformers.BertConfig(num_hidden_layers=1, num_labels=5, **size))
    _, attention, moved = gradient(trainer_of(model, collator), batch, head)
    return losses.singles(map(losses.sequence, batch["labels"], moved, attention))


def masked_lm(side):
    transformers.set_seed(0)
    tokenizer = tokenizer_of(BERT, side)
    collator = transformers.DataCollatorForLanguageModeling(tokenizer)
    batch = dict(collator([tokenizer(text) for text in SENTENCES]))
    return Case(BERT, batch, encoder_samples(transformers.BertForMaskedLM, "cls", collator, batch))


def tagging(side):
    tokenizer, rows = tokenizer_of(BERT, side), []
    for text in SENTENCES[:4]:
        row = tokenizer(text.split(), is_split_into_words=True)
        words = row.word_ids()  # Only the first piece of a word has a tag.
        tags = [
            -100 if word in (None, before) else word * len(text) % 5
            for before, word in zip([None, *words], words, strict=False)
        ]
        rows.append({**row, "labels": tags})
    collator = transformers.DataCollatorForTokenClassification(tokenizer)
    batch = dict(collator(rows))
    samples = encoder_samples(
        transformers.BertForTokenClassification, "classifier", collator, batch
    )
    return Case(BERT, batch, samples, rows, samples)


def user(text):
    return [{"role": "user", "content": text}]


def assistant(text):
    return [{"role": "assistant", "content": text}]


DOCUMENTS = [{"text": text} for text in TEXTS]
COMPLETIONS = [{"prompt": user(q), "completion": assistant(a)} for q, a, _ in TRIPLES]
DIALOGUES = [
    {"messages": user(q) + assistant(a) + user("Sure?") + assistant(b)} for q, a, b in TRIPLES
]
CHAT_PAIRS = [
    {"prompt": user(q), "chosen": assistant(a), "rejected": assistant(b)} for q, a, b in TRIPLES
]
TEXT_PAIRS = [{"prompt": q, "chosen": f" {a}", "rejected": f" {b}"} for q, a, b in TRIPLES]


def trl_trainer(kind, rows, tokenizer, model=None, options=None, **parts):
    datasets.disable_progress_bars()
    return getattr(trl, f"{kind}Trainer")(
        model or llama(tokenizer),
        args=getattr(trl, f"{kind}Config")(**PLAIN, **options or {}),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=tokenizer,
        **parts,
    )


def sft(rows, name=SMOL, **options):
    template = {"chat_template": ASSISTANT_TEMPLATE} if "assistant_only_loss" in options else {}
    trainer = trl_trainer("SFT", rows, tokenizer_of(name, **template), options=options)
    prepared, collate = list(trainer.train_dataset), trainer.data_collator
    batch = collate(prepared)
    samples = alone = losses.singles(predicted(trainer, batch))
    if len(samples) < len(prepared):  # The collator joined the rows.
        alone = [predicted(trainer, collate([row])) for row in prepared]
    return Case(name, batch, samples, prepared, alone)


def dpo(rows, name, **options):
    tokenizer = tokenizer_of(name)
    trainer = trl_trainer("DPO", rows, tokenizer, options=options, ref_model=llama(tokenizer))
    prepared = list(trainer.train_dataset)
    batch = trainer.data_collator(prepared)
    pairs = losses.halves(predicted(trainer, batch))
    # Only the collator truncates.
    return Case(name, batch, pairs, None if "max_length" in options else prepared, pairs)


def kto(rows, name, **options):
    tokenizer = tokenizer_of(name)
    trainer = trl_trainer("KTO", rows, tokenizer, options=options, ref_model=llama(tokenizer))
    prepared = list(trainer.train_dataset)
    batch = trainer.data_collator(prepared)
    samples = losses.singles(predicted(trainer, batch))
    return Case(name, batch, samples, prepared, samples)


def reward(rows, name):
    """No logit predicts a token here. A token counts if the score has a gradient for it."""
    tokenizer = tokenizer_of(name, **({"pad_token": "~"} if name == GPT2 else {}))
    model = llama(tokenizer, transformers.LlamaForSequenceClassification, num_labels=1)
    trainer = trl_trainer("Reward", rows, tokenizer, model)
    prepared = list(trainer.train_dataset)
    batch = trainer.data_collator(prepared)
    ids, attention, moved = gradient(trainer, batch, "model.embed_tokens")
    pairs = losses.halves(list(map(losses.sequence, ids, moved, attention)))
    return Case(name, batch, pairs, prepared, pairs)


def policy_gradient(kind, prompts, options, **parts):
    def distinct_rewards(completions, **_):
        """So that no advantage is 0, which would take the gradient of a whole row away."""
        return [2.0**n for n in range(len(completions))]

    rows, tokenizer = [{"prompt": user(prompt)} for prompt in prompts], tokenizer_of(SMOL, "left")
    options = {"num_generations": prompts.count(prompts[0]), "beta": 0.0, **options}
    trainer = trl_trainer(
        kind, rows, tokenizer, options=options, reward_funcs=distinct_rewards, **parts
    )
    trainer.model.train()
    batch = trainer._prepare_inputs(rows)  # Its collator does nothing: this makes the batch.
    return Case(SMOL, batch, losses.singles(predicted(trainer, batch)))


def grpo(prompts, tools):
    def rollouts(prompts, trainer):
        tokenizer, ids, masks = trainer.processing_class, [], []
        for n, answer in enumerate(CHOSEN):
            parts = [(f"{answer}<|im_end|>", 1)]
            if tools and n % 2:
                output = f"\n<|im_start|>tool\n{n} found<|im_end|>\n<|im_start|>assistant\n"
                parts[:0] = [("search()<|im_end|>", 1), (output, 0)]
            tokens = [(token, on) for text, on in parts for token in tokenizer.encode(text)]
            ids.append([token for token, _ in tokens])
            masks.append([on for _, on in tokens])
        asked = tokenizer.apply_chat_template(prompts, add_generation_prompt=True)["input_ids"]
        found = {"prompt_ids": asked, "completion_ids": ids}
        found["logprobs"] = [[-1.0] * len(row) for row in ids]
        return found | ({"env_mask": masks} if tools else {})

    return policy_gradient("GRPO", prompts, {}, rollout_func=rollouts)


def rloo():
    """The tiny model really samples. The bias makes it stop soon, at different lengths."""
    stop = hf(SMOL).eos_token_id
    sampling = {"sequence_bias": [[[stop], 3.0]], "top_k": 60, "min_new_tokens": 2}
    options = {"max_completion_length": 24, "generation_kwargs": sampling}
    return policy_gradient("RLOO", TWO_GROUPS, options)


TWO_GROUPS = [QUESTIONS[0]] * 2 + [QUESTIONS[2]] * 2
UNPAIRED = [{**row, "label": n % 3 == 0} for n, row in enumerate(COMPLETIONS)]
PACKED = {"packing": True, "max_length": 24}
CASES = {
    **{
        f"{name}, padded {side}": partial(make, side)
        for side in ("right", "left")
        for name, make in {
            "causal": causal,
            "causal with masked prompts": with_masked_prompts,
            "seq2seq": seq2seq,
            "seq2seq that quotes its input": partial(seq2seq, pairs=EXTRACTS),
            "masked LM": masked_lm,
            "tagging": tagging,
        }.items()
    },
    "causal, flattened": flattened,
    "seq2seq with decoder inputs": partial(seq2seq, "right", decoder_inputs=True),
    "TRL SFT": partial(sft, DOCUMENTS, GPT2),
    "TRL SFT on completions": partial(sft, COMPLETIONS),
    "TRL SFT on assistant turns": partial(sft, DIALOGUES, assistant_only_loss=True),
    "TRL SFT padding-free": partial(sft, COMPLETIONS, padding_free=True, max_length=None),
    "TRL SFT packed": partial(sft, DOCUMENTS, GPT2, **PACKED),
    "TRL SFT packed and padded": partial(sft, DOCUMENTS, GPT2, **PACKED, pad_to_multiple_of=16),
    "TRL SFT wrapped": partial(sft, DOCUMENTS * 2, GPT2, **PACKED, packing_strategy="wrapped"),
    "TRL SFT packed assistant turns": partial(
        sft, DIALOGUES, assistant_only_loss=True, packing=True, max_length=96
    ),
    "TRL DPO": partial(dpo, CHAT_PAIRS, SMOL),
    "TRL DPO on text": partial(dpo, TEXT_PAIRS, GPT2),
    "TRL DPO with stored log-probabilities": partial(
        dpo, TEXT_PAIRS, GPT2, precompute_ref_log_probs=True
    ),
    "TRL DPO keeping the end": partial(
        dpo, CHAT_PAIRS, SMOL, max_length=20, truncation_mode="keep_end"
    ),
    "TRL KTO": partial(kto, UNPAIRED, SMOL),
    "TRL KTO from pairs": partial(kto, TEXT_PAIRS[:2], GPT2, loss_type="apo_zero_unpaired"),
    "TRL reward": partial(reward, CHAT_PAIRS, SMOL),
    "TRL reward with margins": partial(reward, [{**p, "margin": 0.5} for p in TEXT_PAIRS], GPT2),
    "TRL GRPO": partial(grpo, TWO_GROUPS, tools=True),
    "TRL GRPO, one group": partial(grpo, QUESTIONS[:1] * 4, tools=False),
    "TRL RLOO": rloo,
}
# Their rows have no labels, or are not yet what the loss reads.
ONLY_BATCHES = ("causal,", "masked LM", "TRL DPO keeping", "TRL GRPO", "TRL RLOO")
QUICK = ("TRL SFT on completions", "TRL DPO", "TRL KTO", "TRL reward", "TRL GRPO")
STAGES = [
    pytest.param(
        name, stage, id=f"{name}: {stage}", marks=() if name in QUICK else pytest.mark.slow
    )
    for name in CASES
    for stage in (["batch"] if name.startswith(ONLY_BATCHES) else ["batch", "dataset"])
]


@cache
def case(name):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # More only wait for one another, at this size.
    try:
        return CASES[name]()
    finally:
        torch.set_num_threads(threads)


def saved(name, stage):
    """The file, its tokenizer, and what the loss trains in each of its samples."""
    found = case(name)
    if stage == "batch":
        return losses.save(found.batch, "torch"), found.tokenizer, found.batch_samples
    return losses.save(found.rows, "datasets"), found.tokenizer, found.row_samples


@pytest.mark.parametrize(("name", "stage"), STAGES)
def test_the_marked_tokens_are_those_with_a_gradient(name, stage):
    source, tokenizer, samples = saved(name, stage)
    assert any(map(any, samples))
    assert losses.marked(source, tokenizer) == samples


@pytest.mark.parametrize(("name", "stage"), STAGES)
def test_show_and_export_give_the_tokens_with_a_gradient(name, stage):
    found, first, decode = case(name), None, None
    if "labels" in found.batch and name.startswith(("causal", "TRL SFT")):
        first = found.batch["labels"][:, 0].tolist()
        if stage == "dataset":  # The collator masks the first label of a pack.
            first = [-100 if "seq_lengths" in row else row["labels"][0] for row in found.rows]
    if name.startswith("tagging"):
        decode = lambda tags: " ".join(map(str, tags))  # noqa: E731
    losses.assert_shown(*saved(name, stage), first, decode)


@pytest.mark.parametrize(("name", "stage"), STAGES)
def test_check_finds_nothing(name, stage):
    source, tokenizer, _ = saved(name, stage)
    losses.assert_clean(source, tokenizer)
