"""The engine `ray`, on a cluster of this machine: the same reports as the local engine's."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import datasets
import psutil
import pytest
import torch

import batchlens
from batchlens.checks.distributed import partitions, scanning, shipment
from batchlens.checks.distributed.cluster import connected
from batchlens.checks.options import Options
from batchlens.checks.scan import scan_of
from batchlens.core.errors import BatchlensError
from batchlens.loaders import folder
from batchlens.loaders.opening import open_with_tokenizer
from batchlens.loaders.request import Request
from batchlens.storage.cache import cache_folder
from tests.checks.cases import documents
from tests.checks.test_event_rules import samples
from tests.checks.test_scan import CHANGES, faulty, result, scan
from tests.data import GPT2, save_dataset, save_lines, write_code
from tests.stores import http_server

ROOT = Path(__file__).parents[2]
ON_RAY = {"engine": "ray", "block_rows": 3}


@pytest.fixture(scope="module")
def private_ray():
    """Ray keeps to the loopback address, a token and a folder of ours, and seeks no cluster."""
    folder = tempfile.mkdtemp(prefix="ray")  # The paths of its sockets must be short.
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "RAY_ADDRESS": "local",
            "RAY_TMPDIR": folder,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(200 << 20),
            "RAY_worker_niceness": "0",
        }.items():
            patch.setenv(name, value)
        yield Path(folder)
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="module")
def ray(private_ray):
    """Its workers have an empty home, and so no tokenizer of their own."""
    import ray

    with pytest.MonkeyPatch.context() as patch:
        for name in ("HOME", "HF_HOME", "BATCHLENS_CACHE_DIR"):
            patch.setenv(name, str(private_ray))
        patch.setenv("HF_HUB_OFFLINE", "1")
        with connected(num_cpus=2):
            patch.undo()
            yield ray


@pytest.fixture(autouse=True)
def many_partitions(monkeypatch):
    monkeypatch.setattr(partitions, "_SAMPLES_A_PARTITION", 50)


def splits():
    rows = faulty(list(CHANGES) * 8)
    return {
        "train": [*rows, *rows[60:20:-3]],
        "validation": rows[90:110],
        "test": [*rows[::-9], *rows[100:104] * 2],
    }


def shards(folder="data"):
    """JSON Lines, with an empty shard and a broken line."""
    for name, rows in splits().items():
        for first in range(0, len(rows), 15):
            save_lines(f"{folder}/{name}-{first}.jsonl", rows[first : first + 15])
    Path(folder, "train-31.jsonl").touch()
    with Path(folder, "train-45.jsonl").open("a") as file:
        file.write("{broken\n")
    return folder


def saved():
    return save_dataset("data", splits(), num_shards={"train": 5, "validation": 1, "test": 2})


def parquet():
    for name, rows in splits().items():
        datasets.Dataset.from_list(rows).to_parquet(f"data/{name}.parquet", batch_size=7)
    return "data"


def tensors():
    torch.save(splits(), "data.pt")
    return "data.pt"


def test_an_unlabelled_split_meets_its_labelled_twins_in_one_partition(ray):
    rows = [{"input_ids": [n, 5, 6], "label": n % 2} for n in range(150)]
    save_lines("data/train.jsonl", rows)
    save_lines("data/test.jsonl", [{"input_ids": row["input_ids"]} for row in rows[::3]])
    (found,) = batchlens.check("data", select=["split-overlap"], engine="ray").findings
    assert (found.split, found.count) == ("test", 50)


@pytest.mark.parametrize("save", [shards, saved, parquet, tensors])
def test_the_report_and_the_stats_are_the_local_ones(ray, save):
    source = save()
    expected = result(source)
    fired = [finding["rule"] for finding in expected[0]["findings"]]
    assert len(set(fired)) > 8
    assert (fired.count("duplicate-samples"), fired.count("split-overlap")) == (2, 3)
    assert result(source, **ON_RAY) == expected


@pytest.mark.parametrize(
    "options", [{"limit": 70}, {"most": 4}, {"rules": frozenset({"no-targets"})}]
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
    theirs = cli(*words, "--engine", "ray")
    kept = set(cache_folder().rglob("*"))
    local = cli(*words)
    assert (theirs.status, theirs.out) == (local.status, local.out)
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


def looking_through(monkeypatch, before):
    """Workers call `before` on each stretch."""
    real = scanning.tasks_over

    def tasks_over(cluster, dataset, options, look):
        return real(cluster, dataset, options, lambda stretch: before(stretch) or look(stretch))

    monkeypatch.setattr(scanning, "tasks_over", tasks_over)


def stalling(monkeypatch, index):
    """The first worker to reach the sample writes its id in the file, and stays there."""
    file = Path("stalled").absolute()

    def stall(stretch):
        if stretch.start <= index < stretch.stop and not file.exists():
            file.with_suffix(".new").write_text(str(os.getpid()))
            file.with_suffix(".new").rename(file)
            for _ in range(2000):
                time.sleep(0.05 * file.exists())

    looking_through(monkeypatch, stall)
    return file


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("It did not happen.")


def test_a_killed_worker_changes_nothing(ray, cli, monkeypatch):
    words = ["check", shards(), "--tokenizer", GPT2, "--json"]
    file = stalling(monkeypatch, 100)

    def kill():
        wait_until(file.exists)
        worker = psutil.Process(int(file.read_text()))
        assert psutil.Process() in worker.parents()
        worker.send_signal(signal.SIGKILL)
        return worker

    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill)
        theirs = cli(*words, "--engine", "ray")
    wait_until(lambda: not killing.result().is_running())
    assert theirs.out == cli(*words).out


def test_a_task_that_kills_every_worker_ends_the_scan_and_leaves_stdout_alone(
    ray, cli, monkeypatch
):
    monkeypatch.setattr("batchlens.checks.distributed.cluster._RETRIES", 0)
    looking_through(monkeypatch, lambda _: os.kill(os.getpid(), signal.SIGKILL))
    failed = cli("check", save_lines("a.jsonl", documents()), "--json", "--engine", "ray")
    assert (failed.status, failed.out) == (2, "")
    assert "workers kept dying" in failed.err


def test_ray_prints_no_death_of_a_worker_while_we_are_connected(ray, capfd, monkeypatch):
    """The news comes on another thread, and may come after the task has failed."""
    monkeypatch.setattr(ray._private.worker, "_worker_logs_enabled", True)
    with connected():
        with pytest.raises(ray.exceptions.WorkerCrashedError):
            ray.get(
                ray.remote(max_retries=0)(lambda: os.kill(os.getpid(), signal.SIGKILL)).remote()
            )
        time.sleep(1)
        assert capfd.readouterr().out == ""


def test_progress_is_shown_and_ctrl_c_ends_the_scan(ray, monkeypatch):
    file, running = stalling(monkeypatch, 100), scan(shards(), **ON_RAY)

    def interrupt():
        wait_until(lambda: file.exists() and running.headway.done)
        seen = running.headway
        os.kill(os.getpid(), signal.SIGINT)
        return seen

    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
        seen = pool.submit(interrupt)
        running.finish()
    assert 0 < seen.result().done <= 100 < seen.result().total
    assert not running.complete
    file.unlink()  # The stalled task goes on.
    wait_until(lambda: ray.available_resources().get("CPU") == 2)


def test_hashes_reach_neither_the_driver_nor_any_one_task(ray, monkeypatch):
    fetched, held, real_get, real_submit = [], [], ray.get, scanning.Cluster.submit

    def submit(cluster, task, *arguments, **options):
        if task in (partitions._partition, partitions._compare):
            held.append([each for each in arguments if isinstance(each, ray.ObjectRef)])
        return real_submit(cluster, task, *arguments, **options)

    monkeypatch.setattr(scanning.Cluster, "submit", submit)
    monkeypatch.setattr(ray, "get", lambda ref: fetched.append(real_get(ref)) or fetched[-1])
    done = scan(shards(), **ON_RAY).finish()
    assert fetched and b"Hashes" not in ray.cloudpickle.dumps(fetched)
    assert len(held) > 8
    for refs in held:
        # A result that Ray has sent to the driver is on no node.
        assert all(at["node_ids"] for at in ray.experimental.get_object_locations(refs).values())
        assert sum(len(parcel.hashes.values()) for parcel in real_get(refs)) < done.scanned / 2


def test_a_worker_opens_only_its_own_shards_and_the_first(monkeypatch):
    for number in range(9):
        save_lines(f"data/{number}.jsonl", documents(4))
    sent = shipment.Shipment.of(open_with_tokenizer(Request("data")), 8)
    sent = replace(sent, shard_rows=[4] * 9, look=lambda stretch: stretch.stop)
    opened, real = set(), folder.open_file
    monkeypatch.setattr(folder, "open_file", lambda *a: opened.add(a[0].stem) or real(*a))
    assert list(sent.looks(24, 32)) == [28, 32]
    assert opened == {"0", "6", "7"}


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda: Path("a.jsonl").unlink(), "a.jsonl does not exist"),
        (lambda: save_lines("a.jsonl", documents(2)), "train ends before sample 23"),
    ],
)
def test_a_worker_that_sees_other_data_says_so(ray, monkeypatch, change, why):
    real = scanning.tasks_over

    def tasks_over(*arguments):
        calls = list(real(*arguments))
        change()
        return calls

    monkeypatch.setattr(scanning, "tasks_over", tasks_over)
    with pytest.raises(BatchlensError, match=f"worker on .* cannot read the data: {why}"):
        scan(save_lines("a.jsonl", documents()), engine="ray").finish()


def test_a_worker_with_another_version_says_so(ray, monkeypatch):
    monkeypatch.setattr(shipment, "_edition", lambda: "another")
    with pytest.raises(BatchlensError, match="another version of batchlens"):
        scan(save_lines("a.jsonl", documents()), engine="ray").finish()


def command(*words, **environment):
    paths = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    return psutil.Popen(
        [sys.executable, "-m", "batchlens", *map(str, words)],
        env={**os.environ, "PYTHONPATH": paths, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_a_worker_without_batchlens_says_so(ray):
    write_code("import sys; sys.modules['batchlens'] = None", "bare/sitecustomize.py")
    paths = [str(Path("bare").absolute()), str(Path(ray.__file__).parents[1])]
    job = {"runtime_env": {"env_vars": {"PYTHONPATH": os.pathsep.join(paths)}}}
    running = command(
        *("check", save_lines("a.jsonl", documents()), "--engine", "ray"),
        RAY_ADDRESS=ray.get_runtime_context().gcs_address,
        RAY_JOB_CONFIG_JSON_ENV_VAR=json.dumps(job),
    )
    out, err = running.communicate()
    assert (running.returncode, out) == (2, ""), err
    assert "A Ray worker cannot import batchlens" in err


def test_the_command_starts_a_cluster_with_no_api_server_and_ends_it(private_ray, cli):
    words = ["check", shards(), "--tokenizer", GPT2, "--json"]
    running, started = command(*words, "--engine", "ray"), set()
    with ThreadPoolExecutor() as pool:
        output = pool.submit(running.communicate)
        while not output.done():
            with suppress(psutil.NoSuchProcess):
                started |= set(running.children(recursive=True))
            time.sleep(0.2)
    assert output.result() == (cli(*words).out, "")
    assert started
    assert list(private_ray.glob("ray/*/logs/raylet.out"))
    assert not list(private_ray.glob("ray/*/logs/dashboard.log"))
    wait_until(lambda: not any(map(is_alive, started)))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_an_unreachable_cluster_is_named(private_ray):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        source = save_lines("a.jsonl", documents())
        _, err = command("stats", source, "--engine", "ray", RAY_ADDRESS=address).communicate()
    assert f"Cannot reach a Ray cluster at {address}: connection refused" in err


@pytest.fixture
def no_ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["check", "a.jsonl"], "batchlens[ray]"),
        (["stats", "lens.py:rows"], "your own code"),
        (["find", "lens.py:rows", "--ids", "1"], "your own code"),
        (["check", "a.jsonl", "--collate", "lens.py:collate"], "a collator"),
        (["check", "a.jsonl", "--context"], "cannot ask the databases"),
    ],
)
def test_what_cannot_run_on_ray_is_refused(no_ray, cli, words, why):
    save_lines("a.jsonl", documents())
    write_code("rows = [{'input_ids': [1, 2]}]\ndef collate(rows): return rows[0]")
    refused = cli(*words, "--engine", "ray")
    assert refused.status == 2
    assert why in refused.err


def test_objects_tables_runs_and_unknown_engines_are_refused(no_ray):
    live = open_with_tokenizer(Request(documents()))
    table = replace(live, request=Request("clickhouse:db.events"))
    run = replace(live, request=Request("run"), source=replace(live.source, changing=True))
    for dataset, why in ((live, "an object"), (table, "a database table"), (run, "recorded run")):
        with pytest.raises(BatchlensError, match=why):
            scan_of(dataset, Options(engine="ray"))
    with pytest.raises(BatchlensError, match="no engine 'spark'"):
        Options(engine="spark")
