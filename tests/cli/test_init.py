import json
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest
import tomli

EXAMPLE = Path(__file__).parents[2] / "examples" / "events"
ROWS = """
class Rows:
    def __len__(self): return 2
    def __getitem__(self, index): return {"x": index}
"""
# Importing the real torch would take seconds in each test.
TORCH = """
class Dataset: pass
class DataLoader:
    def __init__(self, dataset, batch_size, collate_fn):
        self.dataset, self.collate_fn = dataset, collate_fn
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
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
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


def test_the_example_project_is_wired_whole(init):
    pytest.importorskip("torch")
    left_out = shutil.ignore_patterns("lens.py", "batchlens.toml", "data")
    shutil.copytree(EXAMPLE, ".", ignore=left_out, dirs_exist_ok=True)
    subprocess.run([sys.executable, "make_cache.py", "cache", "--events", "200"], check=True)
    out = init({})
    assert "dataset.py:EventDataset" in out
    assert "collator.py:EventCollator" in out
    assert "run: batchlens --cache-dir FOLDER\n" in out
    assert settings() == {
        "version": 1,
        "source": "lens.py:pipeline",
        "event-names": "vocabulary:ID_TO_EVENT",
    }
    loader = "lens.pipeline(clickhouse_client=0, neo4j_driver=0, cache_dir='cache', max_seq_len=50)"
    assert evaluate(f"next(iter({loader}))['event_type_ids'].shape") == [4, 50]


def test_the_source_is_not_run(init):
    assert "rows.py:Rows" in init({"rows.py": "open('ran', 'w')\n" + ROWS})
    assert not Path("ran").exists()


def test_what_is_not_the_projects_own_code_is_skipped(init):
    places = ["env/lib/rows.py", ".old/rows.py", "tests/rows.py", "test_rows.py"]
    unusable = {"huge.py": ROWS + "#" * 1_000_000, "broken.py": ROWS + "(", "nul.py": ROWS + "\0"}
    out = init({**dict.fromkeys(places, ROWS), **unusable, "env/pyvenv.cfg": ""})
    assert out.count("none found") == 2
    assert "template" in out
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
    assert "\x1b" not in init({path: ROWS + "ID_TO_EVENT = {0: 'pad'}"})
    module, name = settings()["event-names"].split(":")
    names = f"__import__('importlib').import_module({module!r}).{name}"
    assert evaluate(f"[lens.pipeline()[1], {names}]") == [{"x": 1}, {"0": "pad"}]


@pytest.mark.parametrize(
    ("folder", "origin"), [("src/shop", "shop."), ("src", "src."), ("scripts", ""), ("shop", ".")]
)
def test_the_projects_own_imports_keep_working(init, folder, origin):
    child = f"from {origin}base import BaseRows\nclass Sales(BaseRows): pass"
    base = ROWS.replace("Rows", "BaseRows")
    init({f"{folder}/base.py": base, f"{folder}/sales.py": child})
    assert evaluate("type(lens.pipeline()).__name__") == "Sales"
    assert f"#   {folder}/base.py:BaseRows" in Path("lens.py").read_text()


def test_inherited_and_dataclass_constructors_are_wired(init):
    write({"venv/torch/utils/data.py": TORCH, "venv/torch/__init__.py": ""})
    Path("torch").symlink_to("venv/torch")
    source = """
        from dataclasses import dataclass, field
        from pathlib import Path
        from typing import ClassVar
        from torch.utils.data import Dataset as TorchDataset

        LONGEST = 64
        LABEL2ID = {"a": 1}

        class Dataset(TorchDataset):
            def __init__(self, root: Path, kind, cache_dir=Path("kept"), shuffle=True):
                self.seen = [root.name, kind, str(cache_dir), shuffle]
            def __getitem__(self, index):
                raise NotImplementedError

        class Clicks(Dataset):
            def __init__(self, split: str, /, **kwargs):
                super().__init__(kind=split, **kwargs)
            def __getitem__(self, index):
                return self.seen

        @dataclass
        class Padding:
            label2id: dict
            max_seq_len: int = LONGEST

        @dataclass
        class ClickCollator(Padding):
            device: str = "cuda"
            count: ClassVar[int]
            cache: dict = field(init=False)
            extras: list = field(default_factory=list)
            def __call__(self, samples):
                return [self.label2id, self.max_seq_len, self.device]
    """
    out = init({"clicks.py": source})
    assert "  split  (str, for Clicks)\n  root  (Path, for Clicks)\n" in out
    assert "[set]\n# split =" in Path("batchlens.toml").read_text()
    assert settings()["set"] == {}
    given = "lens.pipeline(split='a', root='b/c'"
    assert evaluate(f"{given}).dataset[0]") == ["c", "a", "kept", True]
    assert evaluate(f"{given}, cache_dir='d').dataset[0][2]") == "d"
    assert evaluate(f"{given}).collate_fn([])") == [{"a": 1}, 64, "cpu"]


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("def collate(samples): ...", "rows:collate"),
        ("class Collate:\n def __init__(s, pad): ...\n def __call__(s, x): ...", "rows:Collate"),
    ],
)
def test_without_torch_the_settings_name_the_collator(init, source, named):
    out = init({"rows.py": ROWS + source})
    assert settings()["collate"] == named
    assert ("pad" in out) == ("pad" in source)
    assert evaluate("len(lens.pipeline())") == 2


@pytest.mark.parametrize(
    "source",
    [
        "def collate(samples, pad): return [*samples, pad]",
        "def make_collator(pad): return lambda samples: [*samples, pad]",
    ],
)
def test_a_collator_that_batchlens_cannot_build_is_wrapped(init, source):
    init({"rows.py": ROWS + source})
    assert settings()["collate"] == "lens:Collator"
    assert evaluate("lens.Collator(pad=0)([1])") == [1, 0]


def test_classes_that_need_each_other_do_not_loop(init):
    reader = (
        "    def __init__(self, reader): pass\nclass Reader:\n    def __init__(self, rows): pass"
    )
    assert "  rows  (for Reader)" in init({"rows.py": ROWS + reader})
    assert evaluate("len(lens.pipeline(rows=None))") == 2
