"""The reader's project: real data and code, under the names that the pages use."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from pathlib import Path
from textwrap import dedent

import datasets
import torch
import transformers

import batchlens
from batchlens.demo import demo_folder
from tests.support import databases, stores
from tests.support.data import (
    GPT2,
    SENTENCES,
    SMOL,
    T5,
    chat_row,
    chat_rows,
    hf,
    save_dataset,
    save_lines,
    write_code,
)
from tests.support.docs.pages import ROOT, Page
from tests.support.pictures import halves
from tests.support.rules import documents, stream
from tests.support.speech import recordings, train_adapter
from tests.support.trainers import translations

_LEFT_BEHIND = shutil.ignore_patterns("data", "runs", "build", "__pycache__", "*.egg-info")
_COLLATOR = """
    def collate(rows):
        width = max(len(row["input_ids"]) for row in rows)
        fills = {"input_ids": 2, "attention_mask": 0, "labels": -100}
        return {
            name: [row[name] + [fill] * (width - len(row[name])) for row in rows]
            for name, fill in fills.items()
        }
"""
_CAPITALS = (
    *(("France", "Paris"), ("Kenya", "Nairobi"), ("Peru", "Lima"), ("Nepal", "Kathmandu")),
    *(("Mali", "Bamako"), ("Norway", "Oslo"), ("Canada", "Ottawa"), ("Vietnam", "Hanoi")),
)
_PROCESSOR = """
    import json

    class DataProcessor:
        def load_processed_data(self, path):
            with open(f"{path}/train.jsonl") as lines:
                return {"train": [json.loads(line) for line in lines]}
"""


def model():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=len(hf(SMOL)), num_hidden_layers=1, **sizes)
    return transformers.LlamaForCausalLM(config)


def collator():
    return transformers.DataCollatorForSeq2Seq(hf(SMOL))


def record_run(folder):
    """Four ranks. A row of junk makes the loss spike on two of them."""
    spikes = {0: (41_191, 5.0), 3: (41_200, 9.5)}
    rows = iter(chat_rows(4 * 24 * 3))
    junk = chat_row("Accept all cookies?", "Accept | Reject | Settings | " * 5)
    for rank in range(4):
        steps = {step: [(next(rows), 2.0) for _ in range(3)] for step in range(41_180, 41_204)}
        if rank in spikes:
            step, loss = spikes[rank]
            steps[step][1] = (junk, loss)
        batches = [collator()([row for row, _ in pairs]) for pairs in steps.values()]
        with batchlens.tap(batches, folder, tokenizer=hf(SMOL), rank=rank) as loader:
            for _, (step, pairs) in zip(loader, steps.items(), strict=True):
                loader.log(sample_loss=[loss for _, loss in pairs], step=step)


def write_common(folder):
    """What every page finds."""
    rows = chat_rows(4400)
    save_dataset(folder / "data/sft", {"train": rows[:4350], "test": rows[4350:]}, SMOL)
    save_dataset(folder / "data/train", rows[:50], SMOL)
    unlabelled = [{"input_ids": row["input_ids"]} for row in rows[:8]]
    save_dataset(folder / "data/chats", unlabelled, SMOL)
    save_dataset(folder / "data/corpus", documents(), GPT2)
    save_dataset(folder / "data/t5", translations(), T5)
    save_lines(folder / "data/processed/train.jsonl", rows[:8])
    save_lines(folder / "data/verl.jsonl", map(_as_verl_writes, rows[:8]))
    photos = {"image": [halves(64, 48)] * 8, "label": [0, 1] * 4}
    datasets.Dataset.from_dict(photos).to_parquet(folder / "photos.parquet")
    with demo_folder() as demo:
        shutil.copytree(demo, folder / "data/demo")
    torch.save(dict(collator()(rows[:4])), folder / "batch.pt")
    torch.tensor(stream(64, 24) * 4, dtype=torch.int32).numpy().tofile(folder / "train.bin")
    record_run(folder / "runs/exp1")
    for part in (model(), hf(SMOL)):
        part.save_pretrained(folder / "runs/exp1/checkpoint-500")


def _as_verl_writes(row):
    mask = [int(label != -100) for label in row["labels"][1:-1]]
    return {"input_ids": row["input_ids"][:-1], "loss_mask": [*mask, 0], "data_source": "notes"}


def write_event_cache(folder):
    script = ROOT / "examples/events/make_cache.py"
    subprocess.run([sys.executable, "-B", script, folder, "--events", "400"], check=True)


def _event_code(request):
    shutil.copytree(ROOT / "examples/events", ".", ignore=_LEFT_BEHIND, dirs_exist_ok=True)
    shutil.copytree(request.getfixturevalue("event_cache"), "data/cache")


@contextmanager
def _event_project(request):
    _event_code(request)
    yield


@contextmanager
def _raw_chats(request):
    turns = [{"user": f"Question {n}?", "assistant": text} for n, text in enumerate(SENTENCES)]
    chats = [[{"role": role, "content": text} for role, text in each.items()] for each in turns]
    save_lines("chats.jsonl", [{"messages": chat} for chat in chats])
    os.environ["HF_DATASETS_CACHE"] = str(Path("datasets-cache").absolute())
    yield


@contextmanager
def _training_script(request):
    """That of the page about scripts, with a collator."""
    files = {block.file: block.text for block in Page("docs/scripts.md").blocks}
    Path("train.py").write_text(files["train.py"] + dedent(_COLLATOR))
    Path("sft.yaml").write_text(files["sft.yaml"])
    with _raw_chats(request):
        yield


@contextmanager
def _pipelines(request):
    _event_code(request)
    Path("batchlens.toml").unlink()
    write_code(_PROCESSOR, "src/data.py")
    yield


@contextmanager
def _collator(request):
    write_code(_COLLATOR, "train.py")
    yield


@contextmanager
def _renamed_labels(request):
    splits = datasets.load_from_disk("data/sft", keep_in_memory=True)
    for name, split in splits.items():
        splits[name] = split.add_column("target_ids", split.data["labels"].to_pylist())
    splits.save_to_disk("data/sft")
    yield


@contextmanager
def _clone(request):
    shutil.copytree(ROOT / "examples", "examples", ignore=_LEFT_BEHIND)
    yield


@contextmanager
def _plugin(request):
    """The page's own pip command, into a folder of ours."""
    source = shutil.copytree(ROOT / "examples/plugin", "plugin", ignore=_LEFT_BEHIND)
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site"]
    subprocess.run([*pip, f"./{source}"], check=True, capture_output=True)
    paths = [str(Path("site").absolute()), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    yield


@contextmanager
def _databases(request):
    client, graph = map(request.getfixturevalue, ("clickhouse", "bolt"))
    start = datetime(2025, 3, 14, 9, tzinfo=timezone.utc)
    events = [("acme", start + timedelta(minutes=10 * n), "Trade") for n in range(6)]
    for name in ("events", "trades"):
        columns = "account String, at DateTime, kind String"
        databases.create(client, columns, events, "(account, at)", name)
    rows = [(n, row["input_ids"]) for n, row in enumerate(documents())]
    databases.create(client, "id UInt32, input_ids Array(Int32)", rows, "id", "tokenized")
    graph.execute_query(
        "CREATE (:Account {address: 'acme', demo: true})-[:OWNS {since: $since}]->"
        "(:Wallet {address: 'wallet-7', demo: true})",
        since=start,
    )
    kept = events[:2] + events[3:5]  # One is missing, and the last is after the cutoff.
    cached = [{"timestamp": at.timestamp(), "event_type": kind} for _, at, kind in kept]
    sample = {"event_sequence": cached, "entity": "acme", "cutoff": "2025-03-14T09:30:00Z"}
    save_lines("cached.jsonl", [sample])
    yield


@contextmanager
def _stores(request):
    import boto3

    save_dataset("site/sft", chat_rows(8), SMOL)
    save_lines("site/train.jsonl", chat_rows(8))
    for number in range(2):
        shard = datasets.Dataset.from_list(chat_rows(16)[number::2])
        shard.to_parquet(f"site/shards/train-{number}.parquet")
    with stores.http_server("site") as web, stores.s3_server() as s3:
        os.environ["TEST_SITE"] = f"http://127.0.0.1:{web.server_address[1]}"
        stores.point_at(s3.server_address[1])
        client = boto3.Session().client("s3", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
        client.create_bucket(Bucket="bucket")
        for path in filter(Path.is_file, Path("site").rglob("*")):
            key = str(path.relative_to("site"))
            client.put_object(Bucket="bucket", Key=key, Body=path.read_bytes())
        yield


@contextmanager
def _ray(request):
    with tempfile.TemporaryDirectory(prefix="ray") as folder:  # Its sockets need short paths.
        os.environ["RAY_TMPDIR"] = folder
        yield


@contextmanager
def _speech(request):
    clip = recordings("cards")[0]
    Path("clips").mkdir()
    shutil.copy(clip.path, "clips/001.wav")
    train_adapter("adapters/bambara", [(clip, " I ni sɔ̀gɔmà")], 12)
    yield


@contextmanager
def _chats_to_score(request):
    """Two sources, and one garbled answer."""
    from huggingface_hub import snapshot_download

    snapshot_download(SMOL, allow_patterns=["*config.json", "model.safetensors"])
    sums = [(f"What is {n} plus 7?", f"The sum of {n} and 7 is {n + 7}.") for n in range(10, 22)]
    facts = [(f"What is the capital of {a}?", f"The capital of {a} is {b}.") for a, b in _CAPITALS]
    facts[2] = facts[2][0], "Accept cookies | Sign in | Subscribe &nbsp;&raquo; Skip to menu 404"
    rows = [
        {"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]}
        | {"source": source}
        for source, pairs in (("sums", sums), ("geography", facts))
        for q, a in pairs
    ]
    save_lines("chats.jsonl", rows)
    yield


# What a page finds besides, for as long as it runs.
EXTRAS = {
    "README.md": _training_script,
    "docs/checking.md": _collator,
    "docs/databases.md": _databases,
    "docs/events.md": _event_project,
    "docs/export.md": _pipelines,
    "docs/guide.md": _renamed_labels,
    "docs/machines.md": _ray,
    "docs/pipelines.md": _pipelines,
    "docs/remote.md": _stores,
    "docs/scoring.md": _chats_to_score,
    "docs/scripts.md": _raw_chats,
    "docs/speech.md": _speech,
    "examples/events/README.md": _clone,
    "examples/plugin/README.md": _plugin,
    "examples/training/README.md": _clone,
}


def _trainer():
    options = {"max_steps": 2, "report_to": [], "save_strategy": "no", "use_cpu": True}
    arguments = transformers.TrainingArguments("out", disable_tqdm=True, **options)
    return transformers.Trainer(model(), arguments, collator(), chat_rows(16))


def _lightning_module():
    import lightning

    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return self.net(**batch).loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    module = Module()
    module.net = model()
    return module


# The variables that a `python` block may use without making them.
VARIABLES = {
    "batchlens": lambda: batchlens,
    "tokenizer": lambda: hf(SMOL),
    "model": model,
    "collator": collator,
    "dataset": lambda: chat_rows(16),
    "batch": lambda: collator()(chat_rows(4)),
    "loader": lambda: torch.utils.data.DataLoader(chat_rows(16), 4, collate_fn=collator()),
    "optimizer": lambda: torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1),
    "trainer": _trainer,
    "policy_loss": lambda: lambda batch, rewards: 0.01,
    "generate": lambda: lambda batch: (batch, [1.0, 0.0, 1.0, 1.0], [0, 0, 1, 1]),
    "module": _lightning_module,
    "samples": lambda: recordings("cards")[0].samples,
}
