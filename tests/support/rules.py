"""Healthy data to plant faults in, and a check's findings in a form that is easy to compare."""

import copy

import batchlens
from tests.support.data import GPT2, SENTENCES, SMOL, hf, ours

IM_START, IM_END, NEWLINE = 1, 2, 198
EOS = 50256


def report_on(data, tokenizer=None, **options):
    tokenizer = ours(tokenizer) if isinstance(tokenizer, str) else tokenizer
    return batchlens.check(data, tokenizer=tokenizer, **options)


def faults(data, tokenizer=None, notes=False, **options):
    """Each rule that fired, with its samples. So an exact comparison also shows the quiet ones."""
    found = {}
    for finding in report_on(data, tokenizer, **options).findings:
        if notes or finding.severity != "info":
            found.setdefault(finding.rule, []).extend(place.index for place in finding.where)
    return found


def finding(rule, data, tokenizer=None, **options):
    (only,) = report_on(data, tokenizer, select=[rule], **options).findings
    return only


def places(finding):
    return [(place.index, place.field, place.position) for place in finding.where]


def texts(count=24):
    return [f"{n}. {SENTENCES[n % 8]}{' Indeed.' * (n % 5)}" for n in range(count)]


def documents(count=24):
    """GPT-2 documents that end in an EOS, trained whole."""
    return [causal([*hf(GPT2)(text)["input_ids"], EOS]) for text in texts(count)]


def causal(ids, prompt=0):
    labels = [-100] * prompt + ids[prompt:]
    return {"input_ids": list(ids), "attention_mask": [1] * len(ids), "labels": labels[: len(ids)]}


def chat(turns, trained=("assistant",)):
    row = {"input_ids": [], "labels": []}
    for speaker, text in turns:
        head = hf(SMOL)(f"<|im_start|>{speaker}\n")["input_ids"]
        body = hf(SMOL)(f"{text}<|im_end|>")["input_ids"]
        row["input_ids"] += [*head, *body, NEWLINE]
        row["labels"] += [-100] * len(head) + [t if speaker in trained else -100 for t in body]
        row["labels"] += [-100]
    return {**row, "attention_mask": [1] * len(row["labels"])}


def dialogue(n):
    answer = texts(n + 1)[n]
    return [
        ("user", f"Tell me fact {n}."),
        ("assistant", answer),
        ("user", "Thanks, and another one please?"),
        ("assistant", SENTENCES[(n + 3) % 8]),
    ]


def chats(count=24):
    return [chat(dialogue(n)) for n in range(count)]


def padded(row, width, pad, label=-100, left=False):
    fills = {"input_ids": pad, "attention_mask": 0, "labels": label}
    room = width - len(row["input_ids"])
    return {k: [fills[k]] * room + v if left else v + [fills[k]] * room for k, v in row.items()}


def cut(row, length):
    return {name: values[:length] for name, values in row.items()}


def planted(rows, change, *indices):
    """`change` edits a row in place, or returns a new one."""
    rows = copy.deepcopy(rows)
    for index in indices:
        rows[index] = change(rows[index]) or rows[index]
    return rows


def put(position, value, *fields):
    def change(row):
        for field in fields:
            row[field][position] = value

    return change


def stream(width=32, count=24):
    ids = [token for row in documents(3 * count) for token in row["input_ids"]]
    return [ids[n * width : (n + 1) * width] for n in range(count)]


COLLATORS = """
    import itertools, os
    import numpy as np

    def padding(samples, pad=2, append=False):
        rows = [{k: list(v) + [pad] * append for k, v in s.items()} for s in samples]
        if any(row["input_ids"][0] == 13 for row in rows):
            raise ValueError("unlucky")
        width = max(len(row["labels"]) for row in rows)
        def column(name, fill):
            return np.array([row[name] + [fill] * (width - len(row[name])) for row in rows])
        mask = np.array([np.arange(width) < len(row["labels"]) for row in rows])
        return {"input_ids": column("input_ids", pad), "labels": column("labels", -100),
                "attention_mask": mask}

    def stacking(samples):
        return {"input_ids": np.stack([s["input_ids"] for s in samples])}

    def joining(samples):
        return padding([{k: s["prompt_ids"] + s["completion_ids"] for k in ("input_ids", "labels")}
                        for s in samples])

    class Data:
        def __len__(self):
            return 40
        def __getitem__(self, index):
            if index == 7:
                raise KeyError("gone")
            if index == 9:
                os.abort()
            labels = [-100, 5, 6] if index != 30 else [-100] * 3
            return {"input_ids": [index, 5, 6], "labels": labels}

    def endless():
        for n in itertools.count():
            yield {"input_ids": [n, 5, 6], "labels": [-100, 5 if n != 300 else -1, 6]}

    class Crashes(Data):
        def __getitem__(self, index):
            os.abort()
"""
