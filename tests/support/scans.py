"""Rows with planted faults, and a scan of them."""

from batchlens.loaders.opening import open_with_tokenizer
from batchlens.loaders.request import Request
from batchlens.scan.options import Options
from batchlens.scan.source_scan import new_scan
from tests.support.data import GPT2, ours
from tests.support.rules import EOS, causal, cut, documents, padded, planted, put

CHANGES = {
    "none": lambda row: row,
    "untrained": lambda row: {**row, "labels": [-100] * len(row["labels"])},
    "eos": put(-1, -100, "labels"),
    "chopped": lambda row: cut(row, -1),
    "cut": lambda row: cut(causal(row["input_ids"][:-1] * 4), 48),
    "short labels": lambda row: {**row, "labels": row["labels"][:-2]},
    "empty": lambda row: causal([]),
    "id": put(1, 70000, "input_ids", "labels"),
    "label": put(2, -1, "labels"),
    "bos": lambda row: causal([EOS, EOS, *row["input_ids"]]),
    "padded": lambda row: padded(row, 44, EOS),
    "padding trained": lambda row: padded(row, 44, EOS, label=EOS),
    "hole": put(3, 0, "attention_mask"),
    "null": put(3, None, "input_ids"),
    "no mask": lambda row: {**row, "attention_mask": None},
    "copy": lambda row: documents(1)[0],
    "nan": lambda row: {**row, "score": float("nan")},
    "no score": lambda row: {**row, "score": None},
}


def scan(source, **options):
    dataset = open_with_tokenizer(Request(source, tokenizer=ours(GPT2)))
    return new_scan(dataset, Options(**{"cache": False, "with_stats": True, **options}))


def result(source, **options):
    done = scan(source, **options).finish()
    report = {**done.report().as_json(), "source": None}
    return report, [overview.as_json() for overview in done.overviews()]


def faulty(changes):
    rows = documents(len(changes) + 8)
    for index, name in enumerate(changes, 8):
        rows = planted(rows, CHANGES[name], index)
    return [{"score": n / 2, **row} for n, row in enumerate(rows)]
