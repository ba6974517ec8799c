"""A scan of remote data is kept for as long as none of its files changes."""

import json
import os
from pathlib import Path

import pytest

from batchlens.scan.executors import local
from tests.support import writers
from tests.support.remote_files import FOREVER, IDS, write


def test_a_scan_stops_at_an_outage_resumes_and_is_then_cached(site, cli, monkeypatch):
    monkeypatch.setattr(local, "_forked", pytest.fail)
    Path("shards").mkdir()
    for n in range(4):
        write(f"shards/{n}.parquet", IDS[n * 1000 : (n + 1) * 1000])
    url, size = site.publish("shards"), IDS.nbytes
    site.relay.drops, site.relay.drops_after = FOREVER, size * 3 // 4
    stopped = cli("check", url, "--json", "--workers", 2)
    assert (stopped.status, stopped.out) == (2, "") and "Cannot reach" in stopped.err
    site.relay.drops = site.relay.sent = 0
    resumed = json.loads(cli("check", url, "--json", "--workers", 2).out)
    assert site.relay.sent < size * 0.85
    from_disk = json.loads(cli("check", "shards", "--json", "--workers", 1).out)
    assert resumed == from_disk | {"source": url}
    site.relay.sent = 0
    assert json.loads(cli("check", url, "--json").out) == resumed and site.relay.sent < size / 5
    write("shards/3.parquet", IDS[:10])
    assert json.loads(cli("check", site.publish("shards"), "--json").out)["scanned"] == 3010


def test_no_scan_is_cached_without_a_version(http, cli):
    http.server.versions = False
    url = http.publish(write("a.arrow", IDS[:10]))
    assert json.loads(cli("check", url, "--json").out)["scanned"] == 10
    assert not list(Path(os.environ["BATCHLENS_CACHE_DIR"]).glob("scans/*"))


@pytest.mark.parametrize("name", ["data/b.bin", "data/b.idx", "data/*.idx", "d*/*.bin", "data"])
def test_a_change_in_either_half_of_a_pair_is_seen(site, cli, name):
    def publish(half, *rows):
        writers.indexed("new.idx", [{"input_ids": ids} for ids in rows])
        for suffix in half:
            Path(f"new{suffix}").replace(f"data/b{suffix}")
        url = site.publish(name)
        cached, fresh = (cli("check", url, "--json", *more).out for more in ([], ["--no-cache"]))
        assert cached == fresh
        return fresh

    Path("data").mkdir()
    writers.indexed("data/a.idx", [{"input_ids": [20, 21, 22]}])
    first = publish([".bin", ".idx"], [5, 6, 7], [8, 9, 10])
    assert list(Path(os.environ["BATCHLENS_CACHE_DIR"]).glob("scans/*"))
    doubled = publish([".bin"], [5, 6, 7], [5, 6, 7])
    assert first != doubled != publish([".idx"], [5, 6], [7, 5], [6, 7])
