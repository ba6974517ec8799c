"""What may be named, what it may return, and how its arguments are filled."""

import json
import os
import subprocess
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import batchlens
from tests.support.data import GPT2, hf, numbered_rows, plain, save_lines, write_code

ROWS = [{"input_ids": [5, 6]}, {"input_ids": [7]}]
KINDS = f"""
    import collections, dataclasses
    ROWS = {ROWS}

    class Indexed:
        def __len__(self): return 2
        def __getitem__(self, index): return ROWS[index]
        def __call__(self): raise AssertionError("an instance is not called")

    class Stream:
        def __iter__(self): return iter(ROWS)

    class Processor:
        def __init__(self, skip=0): self.skip = skip
        def load(self): return {{"train": ROWS[self.skip:], "test": None}}, None
        @staticmethod
        def static(): return ROWS

    @dataclasses.dataclass
    class Example:
        input_ids: list

    def generator(): yield from ROWS
    def examples(): return [Example(**row) for row in ROWS]
    def named(): return [collections.namedtuple("Row", "input_ids")(**row) for row in ROWS]
    def columns(): return {{"input_ids": [[5, 6], [7]]}}
    instance = Indexed()
"""


OBJECTS = ["ROWS", "Indexed", "instance", "Stream", "Processor.load", "Processor.static"]
FUNCTIONS = ["generator", "examples", "named", "columns"]


@pytest.mark.parametrize("name", OBJECTS + FUNCTIONS)
def test_what_may_be_named(name):
    write_code(KINDS)
    assert [plain(sample) for sample in batchlens.open(f"lens.py:{name}")] == ROWS


@pytest.mark.parametrize("place", ["src.loaders", "src/loaders.py", "odd dir/json.py"])
def test_modules_and_files_import_their_neighbours(place):
    write_code(KINDS, "src/kinds.py")
    write_code("", "src/__init__.py")
    write_code("from .kinds import ROWS", "src/loaders.py")
    write_code(KINDS, "odd dir/beside.py")
    write_code("from beside import ROWS", "odd dir/json.py")
    assert len(batchlens.open(f"{place}:ROWS")) == 2


def test_arguments_are_filled_by_name(cli):
    write_code("""
        def pipeline(cache_dir, max_seq_len, flag, items, path, tokenizer, kept="default", **rest):
            return [{"got": repr([cache_dir, max_seq_len, flag, items, path, kept, rest]),
                     "input_ids": tokenizer("Hello")["input_ids"]}]
    """)
    hf(GPT2)
    Path("batchlens.toml").write_text("[set]\nitems = [{a = 1}]\nflag = true\nspare = 1")
    words = ["--cache_dir", "007", "--max_seq_len", 9, "--set", "flag=false", "--set", "path=a/b"]
    result = cli("export", "lens.py:pipeline", *words, "--tokenizer", GPT2, "--out", "-")
    assert result.json["got"] == ["['007', 9, False, [{'a': 1}], 'a/b', 'default', {}]"]
    assert result.json["decoded"][0]["input"] == "Hello"
    assert result.err == "batchlens: Your code has no argument spare.\n"


@pytest.mark.parametrize("word", ["False", "True", "None"])
def test_a_value_may_be_spelled_as_in_python(cli, word):
    write_code("def pipeline(flag=3):\n    return [{'got': repr(flag)}]")
    dump = cli("export", "lens.py:pipeline", f"--set=flag={word}", "--out", "-").json
    assert dump["got"] == [word]


def test_splits_with_a_tokenizer_and_a_data_loader(cli):
    write_code(f"""
        import torch, datasets, transformers
        from torch.utils.data import DataLoader, IterableDataset, get_worker_info
        calls = []

        class Data(torch.utils.data.Dataset):
            def __len__(self): return 7
            def init_fetcher(self): calls.append("fetcher")
            def __getitem__(self, index):
                return {{"input_ids": torch.tensor([index]), "calls": str(calls)}}

        class Endless(IterableDataset):
            def __iter__(self):
                while True: yield {{"input_ids": [15496]}}

        def start(worker): calls.append(type(get_worker_info().dataset).__name__)

        def pipeline():
            loader = DataLoader(Data(), 3, shuffle=True, num_workers=9, worker_init_fn=start)
            stored = datasets.Dataset.from_list({ROWS})
            splits = {{"train": loader, "endless": Endless(), "val": stored}}
            splits["lazy"] = stored.to_iterable_dataset()
            return splits, transformers.AutoTokenizer.from_pretrained("{GPT2}")
    """)
    dataset = batchlens.open("lens.py:pipeline")._dataset
    batch = dataset.collated(dataset.batch_at(4)).batch
    assert plain(batch.columns) == {
        "input_ids": [[3], [4], [5]],
        "calls": ["['Data', 'fetcher']"] * 3,
    }
    endless = batchlens.Data(replace(dataset, split_name="endless"))
    assert endless.describe(20)["input"] == endless.describe(2)["input"] == "Hello"
    assert endless._dataset.split.known == 21
    for name in ("val", "lazy"):
        assert [plain(s) for s in batchlens.Data(replace(dataset, split_name=name))] == ROWS


def test_an_endless_iterable_is_shown_without_a_count(cli):
    write_code(
        "import itertools\ndef stream(): return ({'input_ids': [n]} for n in itertools.count())"
    )
    shown = cli("show", "lens.py:stream", "--json", "--idx", 30, 2).json
    assert (shown["count"], [s["input_ids"] for s in shown["samples"]]) == (None, [[30], [2]])
    assert "may have no end" in cli("show", "lens.py:stream", "--idx", "3:").err


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("none.py:x", "none.py does not exist"),
        ("no.such:x", "There is no module no.such"),
        ("lens.py", "Name what to run, as in lens.py:pipeline"),
        ("lens.py:pipelin", "there is no 'pipelin'.*It has needy, nothing"),
        (
            "lens.py:needy",
            "Nothing supplies cache_dir, depth to needy.*--cache-dir D --set depth=VALUE",
        ),
        ("lens.py:nothing", "returned None, so there is no data"),
        ("lens.py:pair", "returned None, so there is no data"),
        ("lens.py:hollow", "is empty: it holds no samples"),
        ("lens.py:number", "of type int, not samples"),
    ],
)
def test_what_cannot_be_run(spec, message):
    write_code("""
        def needy(cache_dir, depth): pass
        def nothing(): pass
        def pair(): return None, None
        def hollow(): return {"train": []}
        number = 3
    """)
    with pytest.raises(batchlens.BatchlensError, match=message):
        batchlens.open(spec)


@pytest.fixture
def other_environment(tmp_path):
    """It has NumPy, and neither batchlens nor any other library."""
    folder = tmp_path / "theirs"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for part in Path(np.__file__).parent.parent.glob("numpy*"):
        (site / part.name).symlink_to(part)
    return folder


@pytest.mark.parametrize("how", ["--python", "VIRTUAL_ENV", "CONDA_PREFIX"])
def test_an_environment_without_batchlens(cli, other_environment, how):
    write_code("""
        import importlib.util, sys, numpy
        def pipeline(clickhouse_client, neo4j_driver):
            ours = list(filter(importlib.util.find_spec, ("batchlens", "torch", "wire")))
            about = f"{sys.prefix} {ours} {sys.argv[1:]}"
            return [{"input_ids": numpy.arange(2, dtype="u2"), "about": about}]
        def collate(samples): return {k: numpy.array([s[k] for s in samples]) for k in samples[0]}
    """)
    os.environ.pop("PYTHONPATH", None)  # It may lead to this checkout.
    words = [how, other_environment] if how == "--python" else []
    os.environ.update({} if words else {how: str(other_environment)})
    dump = cli("export", "lens.py:pipeline", "--collate", "lens:collate", "--out", "-", *words).json
    assert dump["about"] == [f"{other_environment} [] []"]
    assert dump["_batchlens"]["fields"]["input_ids"] == {"dtype": "uint16", "shape": [1, 2]}


def test_a_library_that_the_interpreter_lacks(cli, other_environment):
    write_code("import torch")
    error = cli("show", "lens.py:x", "--python", other_environment).err
    assert f"It ran in {other_environment}/bin/python" in error
    assert "not a Python interpreter" in cli("show", "lens.py:x", "--python", "./none").err


def test_database_clients_are_real_and_connect_on_first_use(cli, databases_down):
    write_code("""
        import clickhouse_driver, neo4j
        class Data:
            def __init__(self, clickhouse_client, neo4j_driver):
                assert isinstance(clickhouse_client, clickhouse_driver.Client)
                assert isinstance(neo4j_driver, neo4j.Driver)
                self.client, self.driver = clickhouse_client, neo4j_driver
            def __len__(self): return 4
            def __getitem__(self, index):
                link = self.client.connection
                if index == 1: self.client.execute("SELECT 1")
                if index == 2: self.driver.execute_query("RETURN 1")
                if index == 3: raise ValueError(f"cannot log in with {link.password}")
                return {"to": f"{link.user}@{link.hosts[0]}"}
    """)
    result = cli("show", "lens.py:Data", "--debug")
    assert f"me@('127.0.0.1', {databases_down})" in result.out
    for text in ("NetworkError", "ServiceUnavailable", "cannot log in with ***"):
        assert text in result.out
    assert "hunter22" not in result.out + result.err


def test_the_http_port_is_named_and_never_tried(cli, databases_down):
    write_code("def pipeline(clickhouse_client): clickhouse_client.execute('SELECT 1')")
    os.environ["CLICKHOUSE_NATIVE_PORT"] = "8123"
    assert "which is its HTTP port" in cli("show", "lens.py:pipeline").err


def test_a_configs_code_runs_only_for_its_own_source(cli):
    save_lines("a.jsonl", numbered_rows(2))
    write_code(f"ROWS = {ROWS}\ndef collate(samples): return {{'ran': [1] * len(samples)}}")
    Path("batchlens.toml").write_text('source = "a.jsonl"\ncollate = "lens:collate"')
    Path(".env").write_text("BATCHLENS_COLLATE=lens:collate")
    for words in ([], ["lens:ROWS"], ["a.jsonl", "--config", "batchlens.toml"]):
        assert cli("export", "--out", "-", *words).json["ran"] == [1]
    result = cli("export", "a.jsonl", "--out", "-")
    assert "ran" not in json.loads(result.out)
    assert "names code (collate), which was left out" in result.err
