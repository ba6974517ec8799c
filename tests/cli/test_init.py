import json
import random
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest
import tomli

EXAMPLE = Path(__file__).parents[2] / "examples" / "events"
ROWS = """
class RowDataset:
    def __len__(self): return 2
    def __getitem__(self, index): return {"x": index}
"""
# Only the call is under test, and importing the real torch would take seconds each time.
LOADER = """
def DataLoader(dataset, batch_size=1, **options):
    return [dataset, batch_size, options]
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(dedent(text))


def settings():
    return tomli.loads(Path("batchlens.toml").read_text())


def evaluate(expression):
    """In another interpreter, so that the project's modules stay out of this one."""
    code = f"import json, lens; print(json.dumps({expression}, default=repr))"
    done = subprocess.run([sys.executable, "-S", "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr + Path("lens.py").read_text()
    return json.loads(done.stdout)


@pytest.fixture
def init(cli):
    def run(files, *flags):
        write(files)
        result = cli("init", *flags)
        assert (result.status, result.err) == (0, "")
        return result.out

    return run


@pytest.fixture
def script(init):
    """Runs init on a train.py, beside any other files."""

    def run(text, *flags, **others):
        files = {f"{name}.py": source for name, source in others.items()}
        start = "import argparse\nfrom loading import DataLoader\n"
        return init({"loading.py": LOADER, "train.py": start + dedent(text), **files}, *flags)

    return run


def test_the_arguments_are_those_of_the_projects_own_calls(script):
    feed = """
        from loading import DataLoader
        class Window:
            def __len__(self): return 1
            def __getitem__(self, index): ...
        def rows(folder, horizons=None, quantiles=()): return [folder, horizons, quantiles]
        def make_loader(data, size, device, pad=7):
            return DataLoader(data, size, True, num_workers=8, collate_fn=[device, pad])
    """
    out = script(
        """
        import feed
        QUANTILES = [0.1, 0.9]
        def options():
            parser = argparse.ArgumentParser()
            parser.add_argument("-H", "--horizons", nargs="+", default=[30, 60])
            parser.add_argument("--batch-size", dest="size", type=int, default="2")
            parser.add_argument("--out", required=True)
            return parser.parse_args()
        def main():
            args = options()
            val_loader = feed.make_loader(feed.rows("held"), 1, "cuda")
            data = feed.rows("cache", horizons=args.horizons, quantiles=QUANTILES)
            train_loader = feed.make_loader(data, args.size, "cuda:0")
        if __name__ == "__main__":
            main()
        """,
        feed=feed,
    )
    assert "UNKNOWN" not in out
    rows = ["cache", [30, 60], [0.1, 0.9]]
    assert evaluate("lens.pipeline()") == [rows, 2, {"collate_fn": ["cpu", 7]}]
    assert evaluate("lens.pipeline(horizons=[5])[0][1]") == [5]


def test_what_is_unknown_cannot_run_unnoticed(script, cli):
    out = script("""
        parser = argparse.ArgumentParser()
        parser.add_argument("table")
        parser.add_argument("--train-file")
        parser.add_argument("--stats-file")
        args = parser.parse_args()
        def main(config):
            DataLoader([args.table, args.train_file, args.stats_file or "none", config])
    """)
    assert sorted(settings()) == ["set", "version"]
    assert "--set table=VALUE --set train_file=VALUE --set config=VALUE\n" in out
    assert "    table,  # UNKNOWN\n" in Path("lens.py").read_text()
    assert "Nothing supplies table, train_file, config" in cli("show", "lens.py:pipeline").err
    assert evaluate("lens.pipeline(1, 2, 3)[0]") == [1, 2, "none", 3]


def test_changes_are_kept_and_side_effects_are_not(script):
    script("""
        import random
        class Words(list):
            def save(self): open("ran", "w")
        def add_marker(words): words.append("<m>")
        open("ran", "w")
        words = Words()
        for word in ["a", "", "b"]:
            if not word:
                continue
            open("ran", "w")
            words.append(word)
        add_marker(words)
        words.save()
        random.seed(3)
        random.shuffle(words)
        loader = DataLoader(words)
        words.append("late")
    """)
    expected = ["a", "b", "<m>"]
    random.Random(3).shuffle(expected)
    assert evaluate("lens.pipeline()[0]") == expected
    assert not Path("ran").exists()


def test_a_needed_function_that_writes_is_named_and_not_run(script, cli):
    out = script("def prepare(): return open('x', 'w').write('')\nDataLoader(prepare())")
    assert "May write files prepare\n" in out
    assert cli("init", "--force", "--load").status == 2
    assert not Path("x").exists()


@pytest.mark.parametrize(
    "source",
    [
        "def f(a, b): DataLoader([a, b])\ndef g(a, b): f(b, a)\ng(2, 1)",
        "def f(**kw): DataLoader([kw['a'], 2])\nf(a=1)",
        "loaders = {k: DataLoader([k, 2]) for k in (1, 5)}",
        "from config import args\nDataLoader([args.a, 2])",
        "from config import *\nDataLoader([args.a, 2])",
        "a = 2\nfrom config import args\nDataLoader([args.a, a])",
        "from config import args\ndef both(options): return [options.a, 2]\nDataLoader(both(args))",
        "class Run:\n def __init__(self, a):\n  self.a = a\n  DataLoader([self.a, 2])\nRun(1)",
        "class Data:\n def __init__(self, a): self.a = a\n def setup(self, stage): self.b = 2\n"
        " def train_dataloader(self): return DataLoader([self.a, self.b])\nprint(Data(1))",
        "class Data:\n def __init__(self, a): self.a = a\n"
        " def get(self, b): return DataLoader([self.a, b])\ndata = Data(1)\ndata.get(2)",
        "import os.path\nDataLoader([int(os.path.isfile(__file__)), 2])",
    ],
)
def test_values_are_followed_to_where_they_are_given(script, source):
    config = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--a", default=1)
        parser.add_argument("--unused", required=True)
        args, _ = parser.parse_known_args()
    """
    script(source, config=config)
    assert evaluate("lens.pipeline()[0]") == [1, 2]


def test_database_connections_come_from_batchlens(script):
    out = script("""
        from clickhouse_driver import Client
        import neo4j
        DataLoader([Client(password="secret"), neo4j.GraphDatabase.driver("")])
    """)
    assert "UNKNOWN" not in out
    assert evaluate("lens.pipeline(clickhouse_client=1, neo4j_driver=2)[0]") == [1, 2]


def test_the_scripts_tokenizer_comes_with_its_loader(cli):
    source = """
        from torch.utils.data import DataLoader
        from transformers import AutoTokenizer
        words = AutoTokenizer.from_pretrained("t5-small")
        words.add_tokens(["<formal>"])
        train = DataLoader([{"input_ids": [5, 6]}], batch_size=2)
    """
    write({"train.py": source})
    assert cli("init").status == 0
    text = Path("lens.py").read_text()
    assert "words.add_tokens(['<formal>'])" in text and "batch_size=2), words)" in text


def test_another_script_can_be_named(script, cli):
    other = "from loading import DataLoader\nDataLoader('other')"
    assert "train.py:3" in script("DataLoader('own')", evaluate=other)
    assert "#   evaluate.py:2" in Path("lens.py").read_text()
    assert "There is one at train.py:3" in cli("init", "--force", "loading.py").err
    cli("init", "--force", "evaluate.py")
    assert evaluate("lens.pipeline()[0]") == "other"


def test_a_bare_batchlens_opens_what_it_did(init, cli):
    write({"data/processed/train.jsonl": '{"input_ids": [1, 2]}\n'})
    before = cli("show")
    init({"rows.py": "import missing\nID_TO_EVENT = {}" + ROWS})
    after = cli("show")
    assert (after.status, after.out, after.err) == (0, before.out, before.err)


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ("", 0),
        ("import missing", 2),
        ("    def __init__(self, path): ...", 2),
        ("    def __getitem__(self, index): return 1 / 0", 2),
        ("def collate(samples): return 1 / 0", 2),
    ],
)
@pytest.mark.slow
def test_only_a_source_that_loads_is_set(cli, fault, status):
    write({"rows.py": ROWS + fault})
    assert cli("init", "--load").status == status
    assert settings().get("source") == (None if status else "lens.py:pipeline")


def test_the_source_is_not_run(init):
    assert "rows.py:RowDataset" in init({"rows.py": "open('ran', 'w')\n" + ROWS})
    assert not Path("ran").exists()


def test_what_is_not_the_projects_own_code_is_skipped(init):
    places = ["env/rows.py", "conda/rows.py", "deps/lib/rows.py", "x/dist-packages/rows.py"]
    places += ["shipped/rows.py", ".old/rows.py", "tests/rows.py", "test_rows.py"]
    marks = ["env/pyvenv.cfg", "conda/conda-meta/history", "deps/other-1.dist-info/METADATA"]
    files = {
        **dict.fromkeys(places, ROWS),
        **dict.fromkeys(marks, ""),
        "by_pip-1.dist-info/RECORD": "shipped/rows.py,,",
        "helper.py": ROWS.replace("RowDataset", "Vocabulary"),
        "huge.py": ROWS + "#" * 1_000_000,
        "broken.py": ROWS + "(",
        "nul.py": ROWS + "\0",
    }
    assert "template" in init(files)
    assert evaluate("callable(lens.pipeline)")


@pytest.mark.parametrize("name", ["lens.py", "batchlens.toml"])
def test_an_existing_file_is_replaced_only_by_force(cli, init, name):
    write({name: "mine ["})
    result = cli("init")
    assert result.status == 2
    assert name in result.err
    assert "--force" in result.err
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [(name, "mine [")]
    init({}, "--force")
    assert "mine" not in Path(name).read_text()


def test_a_failure_to_write_leaves_nothing(cli):
    Path("batchlens.toml").mkdir()
    assert "Cannot write" in cli("init", "--force").err
    assert [path.name for path in Path().iterdir()] == ["batchlens.toml"]


@pytest.mark.parametrize(
    "path",
    [
        "src/shop/rows.py",
        "src/__init__.py",
        "my-project/rows.py",
        "v1.2/__init__.py",
        "class/rows.py",
        "shop/01-rows.py",
        "odd\x1b[2J\n/rows.py",
    ],
)
def test_any_layout_can_be_imported(init, path):
    assert "\x1b" not in init({path: ROWS})
    assert evaluate("lens.pipeline()[1]") == {"x": 1}


@pytest.mark.parametrize(
    ("folder", "origin"), [("src/shop", "shop."), ("src", "src."), ("scripts", ""), ("shop", ".")]
)
def test_the_projects_own_imports_keep_working(init, folder, origin):
    child = f"from {origin}base import RowDataset\nclass Sales(RowDataset): pass"
    init({f"{folder}/base.py": ROWS, f"{folder}/sales.py": child})
    assert evaluate("type(lens.pipeline()).__name__") == "Sales"


def test_with_no_call_to_go_by_an_empty_default_is_unknown(init):
    constructor = "    def __init__(self, horizons=None, max_rows=None, width=3): ..."
    collate = "\ndef collate(samples, pad=0): return [*samples, pad]"
    out = init({"rows.py": ROWS + constructor + collate})
    assert "lens.py:pipeline --collate lens.py:make_collator --set horizons=VALUE\n" in out
    assert evaluate("lens.make_collator(pad=5)([1])") == [1, 5]


@pytest.mark.slow
def test_the_example_project_is_wired_whole(init, cli):
    pytest.importorskip("torch")
    left_out = shutil.ignore_patterns("lens.py", "batchlens.toml", "data")
    shutil.copytree(EXAMPLE, ".", ignore=left_out, dirs_exist_ok=True)
    subprocess.run([sys.executable, "make_cache.py", "cache", "--events", "200"], check=True)
    command = "lens.py:pipeline --event-names vocabulary.py:ID_TO_EVENT --cache-dir"
    assert f"run: batchlens {command} FOLDER\n" in init({})
    result = cli("show", *command.split(), "cache", "--stage", "batch", "--json")
    assert "Trade" in result.json["samples"][0]["event_counts"]


@pytest.mark.slow
def test_a_trainer_gives_its_batches(init, cli):
    pytest.importorskip("transformers")
    source = """
        from dataclasses import dataclass, field
        import datasets, tokenizers, transformers as hf

        @dataclass
        class Options:
            n: int = field(default=4)

        def main():
            parser = hf.HfArgumentParser((Options, hf.TrainingArguments))
            options, training = parser.parse_args_into_dataclasses()
            words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"_": 0, "a": 1}, "_"))
            tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="_")
            model = open("missing weights")
            rows = datasets.Dataset.from_dict({"text": ["a"], "input_ids": [[1]], "labels": [[1]]})
            collator = hf.DataCollatorForSeq2Seq(tokenizer, model, pad_to_multiple_of=options.n)
            hf.Seq2SeqTrainer(model, training, collator, rows).train()
    """
    init({"train.py": source})
    batch = cli("export", "lens.py:pipeline", "--out", "-")
    assert batch.status == 0, batch.err
    assert "[[1,-100,-100,-100]]" in "".join(batch.out.split())
