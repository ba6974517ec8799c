"""The engine `ray` gives the local engine's reports, and no machine holds all."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import batchlens
from batchlens.files.cache import cache_folder
from batchlens.loaders.discovery import folder
from batchlens.loaders.opening import open_with_tokenizer
from batchlens.loaders.request import Request
from batchlens.scan.executors.ray import duplicates
from batchlens.scan.executors.ray.cluster import Cluster
from batchlens.scan.executors.ray.worker import SplitJob
from batchlens.scan.walk import Walk
from tests.support.data import GPT2, save_lines, write_code
from tests.support.events import samples
from tests.support.ray_sources import ON_RAY, parquet, saved, shards, tensors
from tests.support.rules import documents
from tests.support.scans import result, scan
from tests.support.stores import http_server


@pytest.mark.parametrize("save", [shards, saved, parquet, tensors])
def test_the_report_and_the_stats_are_the_local_ones(ray, save):
    source = save()
    expected = result(source)
    fired = [finding["rule"] for finding in expected[0]["findings"]]
    assert len(set(fired)) > 8
    assert (fired.count("duplicate-samples"), fired.count("split-overlap")) == (2, 3)
    assert result(source, **ON_RAY) == expected


@pytest.mark.parametrize(
    "options", [{"limit": 70}, {"max_listed": 4}, {"rules": frozenset({"no-targets"})}]
)
def test_options_mean_the_same(ray, options):
    source = shards()
    assert result(source, **options, **ON_RAY) == result(source, **options) != result(source)


def test_workers_read_a_url_by_themselves(ray):
    with http_server(Path(saved()).absolute()) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        assert result(url, **ON_RAY) == result(url)
        assert batchlens.check(url, engine="ray").as_json() == batchlens.check(url).as_json()
        assert result(url)[0]["findings"] == result("data")[0]["findings"]


def test_an_empty_split_is_the_same_finding(ray):
    torch.save({"train": documents(), "test": []}, "data.pt")
    expected = result("data.pt")
    assert "empty-data" in [finding["rule"] for finding in expected[0]["findings"]]
    assert result("data.pt", **ON_RAY) == expected


@pytest.mark.parametrize(
    "words",
    [
        ["check"],
        ["stats"],
        ["find", "--text", "Indeed. Indeed", "--sort", "length"],
        ["find", "--split", "test", "--where", 'has("split-overlap") and index > 2'],
    ],
)
def test_commands_print_the_same_and_cache_nothing(ray, cli, words):
    words = [words[0], shards(), *words[1:], "--tokenizer", GPT2, "--json"]
    on_ray = cli(*words, "--engine", "ray")
    kept = set(cache_folder().rglob("*"))
    local = cli(*words)
    assert (on_ray.status, on_ray.out) == (local.status, local.out)
    assert json.loads(local.out).get("count", 1) > 0
    assert "--text" in words or set(cache_folder().rglob("*")) > kept


def test_events_and_a_model_are_judged_the_same(ray, cli):
    events = samples() * 3
    events[5] = {**events[5], "event_sequence": events[5]["event_sequence"][::-1]}
    torch.save(events, "events.pt")
    write_code('{"architectures": ["ForCausalLM"], "vocab_size": 900}', "model/config.json")
    for words in (["events.pt"], [shards(), "--model", "model"]):
        local = cli("check", *words, "--json")
        assert local.status == 1
        assert cli("check", *words, "--json", "--engine", "ray").out == local.out


def test_hashes_reach_neither_the_driver_nor_any_one_task(ray, monkeypatch):
    fetched, task_inputs, real_get, real_submit = [], [], ray.get, Cluster.submit

    def submit(cluster, task, *arguments, **options):
        if task in (duplicates._partition, duplicates._compare):
            task_inputs.append([each for each in arguments if isinstance(each, ray.ObjectRef)])
        return real_submit(cluster, task, *arguments, **options)

    monkeypatch.setattr(Cluster, "submit", submit)
    monkeypatch.setattr(ray, "get", lambda ref: fetched.append(real_get(ref)) or fetched[-1])
    done = scan(shards(), **ON_RAY).finish()
    assert fetched and b"Hashes" not in ray.cloudpickle.dumps(fetched)
    assert len(task_inputs) > 8
    for refs in task_inputs:
        # A result that Ray has sent to the driver is on no node.
        assert all(at["node_ids"] for at in ray.experimental.get_object_locations(refs).values())
        assert sum(len(each.hashes.values()) for each in real_get(refs)) < done.scanned / 2


def test_a_worker_opens_only_its_own_shards_and_the_first(monkeypatch):
    for number in range(9):
        save_lines(f"data/{number}.jsonl", documents(4))
    job = SplitJob.of(Walk(open_with_tokenizer(Request("data")), rows=8), lambda step: None)
    job = replace(job, shard_rows=[4] * 9)
    opened, real = set(), folder.open_file
    monkeypatch.setattr(folder, "open_file", lambda *a: opened.add(a[0].stem) or real(*a))
    assert [stop for stop, _ in job.results(24, 32)] == [28, 32]
    assert opened == {"0", "6", "7"}


def test_an_unlabelled_split_meets_its_labelled_twins_in_one_partition(ray):
    rows = [{"input_ids": [n, 5, 6], "label": n % 2} for n in range(150)]
    save_lines("data/train.jsonl", rows)
    save_lines("data/test.jsonl", [{"input_ids": row["input_ids"]} for row in rows[::3]])
    (found,) = batchlens.check("data", select=["split-overlap"], engine="ray").findings
    assert (found.split, found.count) == ("test", 50)
