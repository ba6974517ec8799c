"""The loss of each row, as people write it: padded batches of eight, in the file's order."""

import json
import sys

import torch
from transformers import AutoModelForCausalLM

source, name, threads = sys.argv[1:]
torch.set_num_threads(int(threads))
model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
with open(source) as file:  # noqa: PTH123
    rows = [json.loads(line) for line in file]


def padded(rows, filler):
    return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, filler)


losses = []
with torch.inference_mode():
    for start in range(0, len(rows), 8):
        ids = [row["input_ids"] for row in rows[start : start + 8]]
        labels = padded([row["labels"] for row in rows[start : start + 8]], -100)[:, 1:]
        mask = padded([[1] * len(row) for row in ids], 0)
        logits = model(padded(ids, 0), attention_mask=mask, use_cache=False).logits[:, :-1]
        each = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), labels.flatten(), reduction="none"
        )
        losses += (each.view(labels.shape).sum(1) / (labels != -100).sum(1)).tolist()
print(json.dumps(losses))
