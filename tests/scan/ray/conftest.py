"""A Ray cluster of this machine."""

import secrets
import shutil
import tempfile
from pathlib import Path

import pytest

from batchlens.scan.executors.ray import duplicates
from batchlens.scan.executors.ray.cluster import connected

TOKEN = secrets.token_hex()  # Ray reads it once in a process, however many clusters that starts.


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
            "RAY_AUTH_TOKEN": TOKEN,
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
    monkeypatch.setattr(duplicates, "_SAMPLES_PER_PARTITION", 50)
