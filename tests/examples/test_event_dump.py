"""batchlens on the example project, against a direct call of its collator."""

import json
import shutil
from collections import Counter
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest
import torch

import batchlens
from batchlens.loaders.pipeline.code import Code
from batchlens.loaders.request import EventSettings
from tests.support.app import running
from tests.support.event_project import EVENTS, PROJECT


@pytest.fixture(autouse=True)
def in_the_project(databases_down):
    for path in (*PROJECT.glob("*.py"), PROJECT / "batchlens.toml"):
        shutil.copy(path, ".")


def spelled(value):
    if torch.is_tensor(value):
        return value.tolist()
    if isinstance(value, dict):
        return {key: spelled(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(spelled, value))
    return (
        value.isoformat()
        if isinstance(value, datetime)
        else str(value)
        if isinstance(value, Decimal)
        else value
    )


def test_the_dump(cli, project, cache):
    words = ("--cache_dir", cache, "--idx", 0, 1, "--max_seq_len", 3000, "--out", "dump.json")
    assert cli("export", *words).status == 0
    dump = json.loads(Path("dump.json").read_text(), parse_constant=pytest.fail)
    loader = project.lens.pipeline(None, None, str(cache), 3000)
    samples = [loader.dataset[0], loader.dataset[1]]
    batch = loader.collate_fn(samples)
    omitted = {"embedding_pool", "ohlc_indices", "ohlc_price_tensors"}
    assert set(dump["_batchlens"]["omitted"]) == omitted
    assert not omitted & dump.keys()
    addresses = dump["token_encoder_inputs"].pop("addresses_for_lookup")
    for name in batch.keys() - omitted:
        assert dump[name] == spelled(batch[name]), name
    assert dump["wallet_set_encoder_inputs"] == {
        "holdings_batch": dump["wallet_encoder_inputs"]["holdings_batch"],
        "token_vibe_lookup_keys": addresses,
    }
    assert addresses == batch["token_encoder_inputs"]["_addresses_for_lookup"]
    raw = [sample["event_sequence"] for sample in samples]
    assert (dump["raw_events"], len(raw[0])) == (spelled(raw), EVENTS)
    assert dump["raw_event_counts"] == [Counter(e["event_type"] for e in events) for events in raw]
    names = project.vocabulary.ID_TO_EVENT
    assert dump["event_type_names"] == [[names[n] for n in row] for row in dump["event_type_ids"]]
    tensors = {k: v for k, v in batch.items() if torch.is_tensor(v) and k not in omitted}
    assert (
        dump["nonzero_summary"].items()
        >= {k: v.count_nonzero() for k, v in tensors.items()}.items()
    )
    assert 0 in dump["nonzero_summary"].values()
    again = batchlens.open("dump.json")
    assert again[1]["timestamps_float"].tolist() == batch["timestamps_float"][1].tolist()
    assert again.describe(0)["event_counts"] == Counter(e["event_type"] for e in raw[0][-3000:])


def test_the_cache_alone_gives_the_raw_events(cli, cache):
    Path("batchlens.toml").unlink()
    dump = cli("export", "--cache_dir", cache, "--out", "-").json
    assert len(dump["raw_events"][0]) == sum(dump["raw_event_counts"][0].values()) == EVENTS


def test_what_init_writes_runs(cli, cache):
    assert cli("init", "--force").status == 0
    for source in ([], ["lens.py:pipeline", "--event-names", "vocabulary.py:ID_TO_EVENT"]):
        result = cli("show", *source, "--cache-dir", cache, "--idx", 1, "--json")
        assert "Trade" in result.json["samples"][0]["event_counts"]


async def test_finding_the_one_rare_event_of_a_batch(project, cache):
    events = project.lens.pipeline(None, None, str(cache)).dataset[0]["event_sequence"]
    at, pool = next(found for found in enumerate(events) if found[1]["event_type"] == "PoolCreated")
    code, names = Code(arguments={"cache_dir": str(cache)}), EventSettings("vocabulary:EVENT_TO_ID")
    async with running("lens.py:pipeline", (200, 70), code=code, events=names) as ui:
        await ui.press("c", "3", "z")
        lanes = ui.pane("timeline").splitlines()[1:]
        row = next(n for n, line in enumerate(lanes) if "PoolCreated" in line)
        await ui.press(*"j" * row, ".", "z")
        assert ui.navigator.position == at
        assert f"PoolCreated #{at}" in ui.pane("events")
        assert "pool_created_numerical_features [0]" in ui.pane("events")
        assert f"→ {pool['wallet_address']}"[:20] in ui.pane("events")
        assert "q0.1" in ui.pane("events")
        summary = next(
            line for line in ui.pane("tensors").splitlines() if "*_numerical_features" in line
        )
        assert "all zero" in summary
        assert "supply_lock" in summary
        await ui.press("2", "enter")
        assert "420 s" in ui.text
