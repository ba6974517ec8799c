"""Healthy data, as real trainers and collators lay it out."""

from functools import cache

import datasets
import numpy as np
import torch
import transformers
from trl import pack_dataset
from trl.trainer.dpo_trainer import DataCollatorForPreference
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling as SftCollator

from tests.support.data import BERT, GPT2, SMOL, T5, WHISPER, chat_rows, hf
from tests.support.rules import EOS, IM_END, chats, documents, padded, stream, texts

PAD = 0


def lm(side):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL, pad_token="<|endoftext|>")
    tokenizer.padding_side = side
    rows = [{"input_ids": row["input_ids"]} for row in chats()]
    return transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)(rows)


def translations(**options):
    pairs = zip(texts(), reversed(texts()), strict=True)
    return [dict(hf(T5)(a, text_target=b, **options)) for a, b in pairs]


def with_decoder_inputs():
    model = transformers.T5ForConditionalGeneration(
        transformers.T5Config(vocab_size=8, d_model=4, num_layers=1, decoder_start_token_id=0)
    )
    return transformers.DataCollatorForSeq2Seq(hf(T5), model)(translations())


def encoded(**labels):
    return [{**hf(BERT)(t), **{k: f(n) for k, f in labels.items()}} for n, t in enumerate(texts())]


def masked_lm():
    torch.manual_seed(0)
    rows = encoded() + [dict(hf(BERT)(word)) for word in ("yes", "no", "so")]
    return transformers.DataCollatorForLanguageModeling(hf(BERT))(rows)


def tagging():
    rows = [
        {**r, "labels": [-100, *(t % 5 for t in r["input_ids"][1:-1]), -100]} for r in encoded()
    ]
    return transformers.DataCollatorForTokenClassification(hf(BERT))(rows)


def flattened(**options):
    rows = [{key: row[key] for key in ("input_ids", "labels")} for row in chats()]
    return transformers.DataCollatorWithFlattening(**options)(rows)


def trl_rows():
    return [
        {"input_ids": row["input_ids"], "completion_mask": [int(t >= 0) for t in row["labels"]]}
        for row in chat_rows(24)
    ]


def trl_packs(strategy):
    rows = datasets.Dataset.from_list([{k: r[k] for k in ("input_ids", "labels")} for r in chats()])
    return pack_dataset(rows, 200, strategy=strategy)


def pairs():
    def ids(text):
        return hf(SMOL)(text)["input_ids"]

    return [
        {
            "prompt_ids": ids(f"Question {n}?"),
            "chosen_ids": ids(f" Well, {text}<|im_end|>"),
            "rejected_ids": ids(f" Well, no idea about {n}.<|im_end|>"),
        }
        for n, text in enumerate(texts())
    ]


def rollouts():
    for pair in pairs():
        prompt, answer = pair["prompt_ids"], pair["chosen_ids"]
        left, right = 8 - len(prompt), 48 - len(answer)
        yield (
            [IM_END] * left + prompt,
            [0] * left + [1] * len(prompt),
            answer + [IM_END] * right,
            [1] * len(answer) + [0] * right,
        )


def grpo():
    names = ("prompt_ids", "prompt_mask", "completion_ids", "completion_mask")
    batch = dict(zip(names, map(torch.tensor, zip(*rollouts(), strict=True)), strict=True))
    tools = torch.ones_like(batch["completion_mask"])
    tools[:, 3:6] = 0
    return {**batch, "tool_mask": tools, "advantages": torch.linspace(-1, 1, 24)}


def verl(halves):
    return [
        {"input_ids": p + r, "attention_mask": pm + rm, "response_mask": rm}
        | ({"prompts": p, "responses": r} if halves else {})
        for p, pm, r, rm in rollouts()
    ]


def torchtune():
    return [
        {
            "tokens": row["input_ids"],
            "mask": [label < 0 for label in row["labels"]],
            "labels": [*row["labels"][1:], -100],
        }
        for row in chats()
    ]


def torchtune_packs():
    packs = []
    for rows in zip(*[iter(torchtune())] * 2, strict=True):
        lengths = [len(row["tokens"]) for row in rows]
        room = 160 - sum(lengths)
        packs.append(
            {
                "tokens": [t for row in rows for t in row["tokens"]] + [PAD] * room,
                "labels": [t for row in rows for t in row["labels"]] + [-100] * room,
                "input_pos": [*range(lengths[0]), *range(lengths[1] + room)],
                "seq_lens": [*lengths, room],
            }
        )
    return packs


def megatron():
    ids = np.array(stream(33))
    return {
        "tokens": ids[:, :-1],
        "labels": ids[:, 1:],
        "loss_mask": (ids[:, :-1] != EOS).astype(np.float32),
        "position_ids": np.tile(np.arange(32), (24, 1)),
        "attention_mask": np.tile(~np.tri(32, dtype=bool), (24, 1, 1, 1)),
    }


def olmo():
    rows = []
    for ids in stream():
        ends = sorted({at + 1 for at, token in enumerate(ids) if token == EOS} | {32})
        lengths = np.diff([0, *ends]).tolist()
        rows.append({"input_ids": ids, "label_mask": [True] * 32, "doc_lens": [*lengths, 0]})
    return rows


def whisper():
    random = np.random.default_rng(0)
    extract = transformers.WhisperFeatureExtractor.from_pretrained(WHISPER)
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        WHISPER, language="en", task="transcribe"
    )
    return [
        {
            "input_features": extract(random.normal(size=8000), sampling_rate=16000).input_features[
                0
            ],
            "labels": tokenizer(text)["input_ids"],
        }
        for text in texts(4)
    ]


HEALTHY = {
    "documents": (documents, GPT2),
    "chats": (chats, SMOL),
    "chats with no tokenizer": (chats, None),
    "a template's own chats": (lambda: chat_rows(24), SMOL),
    "padded right": (lambda: lm("right"), SMOL),
    "padded left": (lambda: lm("left"), SMOL),
    "padded left with the BOS": (
        lambda: [padded(r, 48, EOS, left=True) for r in documents()],
        GPT2,
    ),
    "padded with the EOS": (lambda: transformers.DataCollatorForSeq2Seq(hf(SMOL))(chats()), SMOL),
    "ids alone": (lambda: [{"input_ids": row["input_ids"][:-1]} for row in documents()], GPT2),
    "chunks": (lambda: [{"input_ids": ids, "labels": ids} for ids in stream()], GPT2),
    "shift_labels": (
        lambda: [{"input_ids": i[:-1], "shift_labels": i[1:]} for i in stream()],
        GPT2,
    ),
    "seq2seq": (translations, T5),
    "seq2seq with short targets": (
        lambda: [dict(hf(T5)(" ".join([text] * 12), text_target="yes")) for text in texts()],
        T5,
    ),
    "seq2seq batch": (lambda: transformers.DataCollatorForSeq2Seq(hf(T5))(translations()), T5),
    "seq2seq with decoder inputs": (with_decoder_inputs, T5),
    "masked LM": (masked_lm, BERT),
    "classification": (lambda: encoded(label=lambda n: n % 3), BERT),
    "regression": (lambda: encoded(label=lambda n: n / 7 - 2), BERT),
    "classification batch": (
        lambda: transformers.DataCollatorWithPadding(hf(BERT))(encoded(label=lambda n: n % 2)),
        BERT,
    ),
    "tagging": (tagging, BERT),
    "flattened": (flattened, SMOL),
    "flattened with offsets": (lambda: flattened(return_flash_attn_kwargs=True), SMOL),
    "flattened with numbers": (lambda: flattened(return_seq_idx=True), SMOL),
    "TRL rows": (trl_rows, SMOL),
    "TRL batch": (lambda: SftCollator(pad_token_id=IM_END)(chats()), SMOL),
    "TRL packs": (lambda: trl_packs("bfd"), SMOL),
    "TRL wrapped packs": (lambda: trl_packs("wrapped"), SMOL),
    "TRL packed batch": (
        lambda: SftCollator(pad_token_id=IM_END, padding_free=True, pad_to_multiple_of=64)(
            list(trl_packs("bfd"))
        ),
        SMOL,
    ),
    "pairs": (pairs, SMOL),
    "pair batch": (lambda: DataCollatorForPreference(pad_token_id=IM_END)(pairs()), SMOL),
    "KTO": (
        lambda: [
            {"prompt_ids": p["prompt_ids"], "completion_ids": p["chosen_ids"], "label": n % 2 == 0}
            for n, p in enumerate(pairs())
        ],
        SMOL,
    ),
    "GRPO": (grpo, SMOL),
    "verl": (lambda: verl(True), SMOL),
    "a response mask alone": (lambda: verl(False), SMOL),
    "torchtune": (torchtune, SMOL),
    "torchtune packs": (torchtune_packs, SMOL),
    "Megatron": (megatron, GPT2),
    "nanoGPT": (lambda: [{"x": np.uint16(i[:-1]), "y": [-1, *i[2:]]} for i in stream()], GPT2),
    "OLMo": (olmo, GPT2),
    "Whisper": (whisper, WHISPER),
}


@cache
def healthy(name):
    """The data and the name of its tokenizer. Tests share it, so they must not change it."""
    make, tokenizer = HEALTHY[name]
    return make(), tokenizer
