"""A cluster that starts and ends, and workers that die, stall or differ from the driver."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from batchlens.core.errors import BatchlensError
from batchlens.scan.executors.ray import executor, worker
from batchlens.scan.executors.ray.cluster import connected
from tests.support.data import GPT2, save_lines, write_code
from tests.support.ray_sources import ON_RAY, shards
from tests.support.rules import documents
from tests.support.scans import scan

ROOT = Path(__file__).parents[3]


def before_each_step(monkeypatch, before):
    """Workers call `before` on each range."""
    real = executor._tasks

    def tasks(cluster, function, walk):
        return real(cluster, lambda step: before(step.stored) or function(step), walk)

    monkeypatch.setattr(executor, "_tasks", tasks)


def stalling(monkeypatch, index):
    """The first worker to reach the sample writes its id in the file, and stays there."""
    file = Path("stalled").absolute()

    def stall(block_range):
        if block_range.start <= index < block_range.stop and not file.exists():
            file.with_suffix(".new").write_text(str(os.getpid()))
            file.with_suffix(".new").rename(file)
            for _ in range(2000):
                time.sleep(0.05 * file.exists())

    before_each_step(monkeypatch, stall)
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
        process = psutil.Process(int(file.read_text()))
        assert psutil.Process() in process.parents()
        process.send_signal(signal.SIGKILL)
        return process

    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill)
        on_ray = cli(*words, "--engine", "ray")
    wait_until(lambda: not killing.result().is_running())
    assert on_ray.out == cli(*words).out


def test_a_task_that_kills_every_worker_ends_the_scan_and_leaves_stdout_alone(
    ray, cli, monkeypatch
):
    monkeypatch.setattr("batchlens.scan.executors.ray.cluster._RETRIES", 0)
    before_each_step(monkeypatch, lambda _: os.kill(os.getpid(), signal.SIGKILL))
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
        wait_until(lambda: file.exists() and running.progress.done)
        seen = running.progress
        os.kill(os.getpid(), signal.SIGINT)
        return seen

    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
        seen = pool.submit(interrupt)
        running.finish()
    assert 0 < seen.result().done <= 100 < seen.result().total
    assert not running.finished
    file.unlink()  # The stalled task goes on.
    wait_until(lambda: ray.available_resources().get("CPU") == 2)


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda: Path("a.jsonl").unlink(), "a.jsonl does not exist"),
        (lambda: save_lines("a.jsonl", documents(2)), "train ends before sample 23"),
    ],
)
def test_a_worker_that_sees_other_data_says_so(ray, monkeypatch, change, why):
    real = executor._tasks

    def tasks(*arguments):
        calls = list(real(*arguments))
        change()
        return calls

    monkeypatch.setattr(executor, "_tasks", tasks)
    with pytest.raises(BatchlensError, match=f"worker on .* cannot read the data: {why}"):
        scan(save_lines("a.jsonl", documents()), engine="ray").finish()


def test_a_worker_with_another_version_says_so(ray, monkeypatch):
    monkeypatch.setattr(worker, "_code_digest", lambda: "another")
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


# Python runs this in each process of the cluster. It logs and refuses every other host, before a
# name is resolved or a packet is sent.
HOST_GUARD = """
    import os, socket, sys

    def log(line):
        with open(os.environ["HOST_LOG"], "a") as file:
            print(line, file=file)

    def guard(event, arguments):
        if event == "socket.connect" and isinstance(arguments[1], tuple):
            host = arguments[1][0]
        elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
            host = arguments[0]
        else:
            return
        if host not in (None, "", "localhost", "127.0.0.1", "::1", socket.gethostname()):
            log(f"refused {host}")
            raise OSError(f"The test refuses {host}")

    log("guarded")
    sys.addaudithook(guard)
"""


def test_the_command_starts_a_cluster_that_contacts_no_other_host_and_ends_it(private_ray, cli):
    """Left to itself, Ray asks the metadata addresses of three clouds where it is running."""
    words = ["check", shards(), "--tokenizer", GPT2, "--json"]
    expected, log = cli(*words).out, Path("hosts.log").absolute()
    write_code(HOST_GUARD, "guard/sitecustomize.py")
    paths = os.pathsep.join([str(Path("guard").absolute()), str(ROOT)])
    running, started = command(*words, "--engine", "ray", PYTHONPATH=paths, HOST_LOG=log), set()
    with ThreadPoolExecutor() as pool:
        output = pool.submit(running.communicate)
        while not output.done():
            with suppress(psutil.NoSuchProcess):
                started |= set(running.children(recursive=True))
            time.sleep(0.2)
    assert output.result() == (expected, "")
    assert started
    lines = log.read_text().splitlines()
    assert set(lines) == {"guarded"} and len(lines) > 2  # The driver, and Ray's own processes.
    assert list(private_ray.glob("ray/*/logs/raylet.out"))
    assert not list(private_ray.glob("ray/*/logs/dashboard.log"))
    wait_until(lambda: not any(map(is_alive, started)))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_an_unreachable_cluster_is_named(private_ray):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        source = save_lines("a.jsonl", documents())
        _, err = command("stats", source, "--engine", "ray", RAY_ADDRESS=address).communicate()
    assert f"Cannot reach a Ray cluster at {address}: connection refused" in err
