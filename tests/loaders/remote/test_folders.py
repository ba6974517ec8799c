"""Remote folders are told apart, and their companion files found, as local ones are."""

from pathlib import Path

import pytest

import batchlens
from batchlens import BatchlensError
from batchlens.core.errors import StoreError
from tests.support import writers
from tests.support.data import numbered_rows, plain, save_lines
from tests.support.remote_files import FOREVER, IDS
from tests.support.shards import unpack


def test_configs_stay_apart(http):
    save_lines("repo/de/train.jsonl", numbered_rows(2))
    save_lines("repo/af/train.jsonl", numbered_rows(3))
    with pytest.raises(BatchlensError, match="several datasets: af, de"):
        batchlens.open(url := http.publish("repo"))
    Path("repo/README.md").write_text(
        "---\nconfigs:\n- {config_name: all, data_files: '*/*'}\n---\n"
    )
    assert len(batchlens.open(url)) == len(batchlens.open(f"{url}/all")) == 5


@pytest.mark.parametrize("name", ["mds-zstd", "merged", "litdata-json", "datatrove"])
def test_folders_of_shards(http, name):
    here = list(map(plain, batchlens.open(unpack(name))))
    assert list(map(plain, batchlens.open(http.publish(name)))) == here


def test_hdf5_is_read_by_ranges_and_an_outage_is_no_damage(http):
    writers.hdf5("a.h5", [{"input_ids": ids} for ids in IDS], chunks=(50, 256))
    data = batchlens.open(http.publish("a.h5"))
    assert data[3999]["input_ids"].tolist() == IDS[3999].tolist()
    assert http.relay.sent < Path("a.h5").stat().st_size / 5
    http.relay.drops = FOREVER
    with pytest.raises(StoreError):
        data[2000]
    http.relay.drops = 0
    assert data[2000]["input_ids"].tolist() == IDS[2000].tolist()
