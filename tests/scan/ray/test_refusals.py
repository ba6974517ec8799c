"""What cannot run on Ray is refused before Ray is needed."""

import sys
from dataclasses import replace

import pytest

from batchlens.core.errors import BatchlensError
from batchlens.loaders.opening import open_with_tokenizer
from batchlens.loaders.request import Request
from batchlens.scan.options import Options
from batchlens.scan.source_scan import new_scan
from tests.support.data import save_lines, write_code
from tests.support.rules import documents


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
        (["check", "a.jsonl", "--context"], "cannot query the databases"),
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
            new_scan(dataset, Options(engine="ray"))
    with pytest.raises(BatchlensError, match="no engine 'spark'"):
        Options(engine="spark")
