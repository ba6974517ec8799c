"""Stores that serve the working directory."""

import uuid
from pathlib import Path

import pytest

from batchlens.files.remote import store
from tests.support import stores


@pytest.fixture(autouse=True)
def no_retry_delays(monkeypatch):
    monkeypatch.setattr(store, "RETRY_DELAYS", (0, 0, 0))
    monkeypatch.setattr(store, "COOLDOWN_SECONDS", 0)


@pytest.fixture
def http(isolated):
    with stores.http_server(Path.cwd()) as server, stores.serving(stores.Relay(server)) as relay:
        yield stores.Site(server, relay)


@pytest.fixture(scope="module")
def s3_server():
    with stores.s3_server() as server:
        yield server


@pytest.fixture
def s3(s3_server, isolated):
    with stores.serving(stores.Relay(s3_server)) as relay:
        yield stores.Site(s3_server, relay, uuid.uuid4().hex)


@pytest.fixture(params=["http", "s3"])
def site(request):
    return request.getfixturevalue(request.param)
