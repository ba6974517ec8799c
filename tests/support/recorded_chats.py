"""A file of chats, and a run whose spike is made of some of them."""

import random

import numpy as np

import batchlens
from tests.support.chats import turn
from tests.support.data import SENTENCES, SMOL, hf, save_lines

WORDS = " ".join(SENTENCES).split()


def prose(seed, words=14):
    return " ".join(random.Random(str(seed)).choices(WORDS, k=words))


def chat(*texts, **fields):
    roles = ["user", "assistant"] * len(texts)
    return {"messages": list(map(turn, roles, texts)), **fields}


CALM = [chat(prose(("q", n), 6), prose(n, 10 + n % 7)) for n in range(24)]


def ids_of(row, template=None):
    options = {"tools": row.get("tools"), "chat_template": template, "return_dict": False}
    return hf(SMOL).apply_chat_template(row["messages"], **options)


def pack(*sequences, positions=True):
    ids = np.concatenate(sequences)[None]
    row = {"input_ids": ids, "labels": ids, "attention_mask": np.ones_like(ids)}
    if positions and sequences[1:]:
        row["position_ids"] = np.concatenate([np.arange(len(each)) for each in sequences])[None]
    return row


def record(calm, rows, tokenizer=SMOL, high=None):
    """One calm step for each of `calm`, and then a spike whose micro-batches are `rows`.

    `high`: by row, the slice of tokens with a high loss. Without it no token losses are logged.
    """
    steps = [*([row] for row in calm), rows, calm[:1]]
    batches = [row for step in steps for row in step]
    with batchlens.tap(batches, "run", tokenizer=tokenizer and hf(tokenizer)) as loader:
        recorded = iter(loader)
        for step, micro_batches in enumerate(steps):
            for number in range(len(micro_batches)):
                losses = np.full(next(iter(next(recorded).values())).shape, 2 + step % 3 / 20)
                if micro_batches is rows and high:
                    losses[0, high.get(number, slice(0))] = 9
                loader.log(step=step, token_loss=None if high is None else losses, loss=None)
            if high is None:
                loader.log(step=step, loss=9 if micro_batches is rows else 2)


def record_chats(rows, spike, encode=ids_of, **options):
    """The file has `rows` first, and then the calm ones."""
    save_lines("data.jsonl", [*rows, *CALM])
    record([pack(encode(row)) for row in CALM], [pack(encode(row)) for row in spike], **options)
