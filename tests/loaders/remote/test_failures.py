"""A store that fails, or lacks what was asked for."""

from pathlib import Path

import pytest

from batchlens.core.errors import StoreError
from batchlens.files.remote import backends
from batchlens.files.remote.path import connect
from batchlens.files.remote.url import Url
from batchlens.loaders.file import data_file
from tests.support import writers
from tests.support.app import running
from tests.support.remote_files import FOREVER, IDS, NAMES, train, write


def test_a_connection_that_drops_is_tried_again(site):
    split = train(site.publish(write("a.parquet", IDS[:800])))
    site.relay.drops, site.relay.drops_after = 2, site.relay.sent + 50_000
    assert split.sample(500)["input_ids"].tolist() == IDS[500].tolist()
    assert not site.relay.drops and not split.is_down


@pytest.mark.parametrize("name", NAMES)
def test_an_outage_is_not_kept_as_damage(http, name):
    split = train(http.publish(write(name)))
    for index in (2500, 1500):  # While counting, and then while reading.
        split.reaches(index - 1000)
        getattr(split, "_cache", {}).clear()
        split.store._blocks.clear()
        http.relay.drops = FOREVER
        with pytest.raises(StoreError, match="Cannot reach"):
            split.sample(index)
        assert split.is_down and split.damage is None
        http.relay.drops = 0
        assert split.sample(index)["input_ids"].tolist() == IDS[index].tolist()
    assert split.count() == len(IDS) and not split.is_down


def test_a_server_that_hangs_is_given_up(site, cli, monkeypatch):
    monkeypatch.setattr(backends, "TIMEOUT_SECONDS", 0.2)
    site.relay.hangs = True
    result = cli("show", site.publish("a.jsonl"))
    assert result.status == 2 and "the server does not answer" in result.err


def test_a_backend_that_never_returns_is_left_behind(http):
    http.relay.hangs = True
    url = connect(Url.parse(http.publish("a.jsonl")))
    with pytest.raises(StoreError, match="does not answer"):
        url.store._request(url, lambda: url.store._backend.info(url), seconds=0.05)


@pytest.mark.parametrize("rows", [slice(None, None, -1), slice(10), None])
def test_an_object_that_is_replaced_or_removed_says_so(site, rows):
    split = train(site.publish(write("a.parquet", IDS[:800])))
    if rows is not None:
        site.publish(write("a.parquet", IDS[:800][rows]))
    elif site.bucket:
        site.client.delete_object(Bucket=site.bucket, Key="a.parquet")
    else:
        Path("a.parquet").unlink()
    with pytest.raises(StoreError, match="has changed since it was opened"):
        split.sample(500)


def test_what_is_missing_is_named(site, cli):
    for name, message in [("a.jsonl", "a.jsonl does not exist"), ("*.pt", "No file matches")]:
        result = cli("show", site.publish(name))
        assert result.status == 2 and message in result.err


def test_a_server_without_ranges_is_refused_unless_the_file_is_tiny(http, cli):
    http.server.ranges = False
    result = cli("show", http.publish(write("a.parquet")))
    assert result.status == 2 and "does not send parts of a file" in result.err
    assert cli("show", http.publish(write("b.jsonl", IDS[:2])), "--json").json["samples"]


def test_a_missing_backend_names_its_package(s3, cli, monkeypatch):
    def lacking(*_, **__):
        raise ImportError("Install s3fs to access S3")

    monkeypatch.setattr("fsspec.core.url_to_fs", lacking)
    assert "pip install s3fs" in cli("show", s3.publish("a.pt")).err
    assert "Unknown URL scheme" in cli("show", "nonsense://a/b").err


async def test_the_app_reads_little_and_recovers_with_r(http):
    url = http.publish(write("a.jsonl"))
    async with running(url) as ui:
        assert not ui.session.dataset.split.complete and ui.session.shown.reading
        assert http.relay.sent < Path("a.jsonl").stat().st_size / 5
        http.relay.drops = FOREVER
        await ui.press("end")
        assert "r resumes counting" in ui.text and "cannot be read" not in ui.text
        await ui.press("r")
        assert "Cannot reach" in ui.pane("text") and "r tries again" in ui.pane("text")
        http.relay.drops = 0
        await ui.press("r", "end")
        assert ui.session.shown.index == 3999 and ui.session.shown.reading


def test_an_outage_does_not_make_half_a_pair_a_token_stream(http):
    writers.indexed("a.bin", [{"input_ids": [1, 2]}])
    file = data_file(connect(Url.parse(http.publish("a.bin"))))
    http.relay.drops = FOREVER
    with pytest.raises(StoreError, match="Cannot reach"):
        file.with_suffix(".idx")
