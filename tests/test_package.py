import json
import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
import torch

from tests.support.data import SMOL, chat_rows, hf, save_lines
from tests.support.terminal import Terminal

ROOT = Path(__file__).parent.parent
FOLDERS = ("batchlens", "loaders", "themes", "tui")
PIP = (sys.executable, "-m", "pip")


def copy_of_the_source(source):
    for folder in FOLDERS:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=ignore)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    return source


@pytest.fixture(scope="module")
def unplugged():
    """What to put before a command so that it has no network, where the system allows that."""
    words = ["unshare", "--map-root-user", "--net"]
    works = shutil.which("unshare") and subprocess.run([*words, "true"]).returncode == 0
    return words if works else []


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """The versions that pip picks for a user. Here, transformers and constraints.txt hold back."""
    folder = tmp_path_factory.mktemp("wheels")
    source = copy_of_the_source(tmp_path_factory.mktemp("source"))
    subprocess.run([*PIP, "wheel", "--quiet", "--wheel-dir", folder, source], check=True)
    return folder


@pytest.fixture(scope="module")
def install(wheels, unplugged, tmp_path_factory):
    def into_a_new_environment(*words):
        folder = tmp_path_factory.mktemp("environment")
        venv.create(folder, symlinks=True)
        # With PYTHONPATH, the working tree would stand in for what is installed.
        there = [*unplugged, "env", "-u", "PYTHONPATH", f"PATH={folder}/bin:{os.defpath}"]
        pip = [*there, *PIP, "--isolated", "--python", folder, "install", "--quiet"]
        subprocess.run([*pip, "--no-index", "--find-links", wheels, *words], check=True)
        return there

    return into_a_new_environment


@pytest.fixture(scope="module")
def base(install):
    """What to put before a command to run it in the base install, made from the wheels alone."""
    return install("batchlens")


@pytest.mark.timeout(900)
def test_the_base_install_is_light(base):
    script = "import importlib.metadata as m; print(*m.packages_distributions())"
    installed = set(subprocess.check_output([*base, "python", "-c", script], text=True).split())
    assert installed & {"textual", "torch", "transformers", "datasets", "pandas"} == {"textual"}


@pytest.mark.parametrize(
    ("kind", "first", "key", "then"),
    [
        ("text", "Multiply by", "!", "eos-masked"),
        ("events", "SessionStart", "c", "#0 collated"),
        ("speech", "The ferry leaves", "c", "Collator: cut the start token"),
        ("vision", "⟨picture 1 × 56⟩", "v", "Export PNG"),
        ("run", "2 spikes", "<", "spike 2 of 2"),
        ("rl", "▼ collapse", "*", "▼ reward"),
    ],
)
def test_the_base_install_runs_every_demo(base, kind, first, key, then):
    with Terminal([*base, "batchlens", "demo", kind]) as terminal:
        terminal.wait_for(first)
        assert then not in terminal.text
        terminal.send(key)
        terminal.wait_for(then)
        terminal.send("\x03")
        assert terminal.wait_for_exit() == 0


def test_a_tokenizer_can_be_brought_along(base):
    from huggingface_hub import snapshot_download

    snapshot_download(SMOL, allow_patterns=["*.json", "*.jinja"], local_dir="smol")
    save_lines("data/a.jsonl", [{"messages": [{"role": "user", "content": "Anyone there?"}]}])
    command = [*base, "batchlens", "show", "data", "--tokenizer", "smol", "--json"]
    (sample,) = json.loads(subprocess.check_output(command))["samples"]
    assert sample["input"].endswith("<|im_start|>user\nAnyone there?<|im_end|>\n")


def test_the_tap_needs_nothing_but_numpy(install, base):
    script = (
        "import batchlens, numpy\n"
        "loader = batchlens.tap([{'input_ids': numpy.array([[41, 42]])}], 'run')\n"
        "for batch in loader: loader.log(loss=1.5)"
    )
    job = [*install("--no-deps", "batchlens", "numpy"), "python", "-c", script]
    subprocess.run(job, check=True)
    exported = subprocess.check_output([*base, "batchlens", "export", "run", "--out", "-"])
    assert json.loads(exported)["input_ids"] == [[41, 42]]


def test_the_wheel_holds_everything_under_one_name_and_runs(tmp_path):
    source = copy_of_the_source(tmp_path / "source")
    # By way of the source distribution, which is where symlinks tend to get lost.
    subprocess.run([sys.executable, "-m", "build", source], check=True, capture_output=True)
    (wheel,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = (path for folder in FOLDERS for path in (source / folder).rglob("*") if path.is_file())
    names = {path.relative_to(source).as_posix().removeprefix("batchlens/") for path in files}
    assert packed == {f"batchlens/{name}" for name in names}
    assert "batchlens/themes/app.tcss" in packed
    script = (
        "import batchlens.tui.app as app; print(app.__file__, app.BatchlensApp.CSS_PATH.is_file())"
    )
    found = subprocess.check_output([sys.executable, "-c", script], cwd="site", text=True)
    assert found.split() == [str(Path("site/batchlens/tui/app.py").absolute()), "True"]


def modules_after(script, *words):
    report = "; import sys, json; print(json.dumps(list(sys.modules)), file=sys.stderr)"
    command = [sys.executable, "-c", script + report, *words]
    return set(json.loads(subprocess.run(command, capture_output=True, check=True).stderr))


def test_importing_batchlens_imports_nothing_else():
    assert "numpy" not in modules_after("import batchlens")


@pytest.mark.parametrize("kind", ["folder", "pt", "parquet", "jsonl"])
def test_browsing_imports_no_heavy_library(kind, sft):
    import datasets

    rows = chat_rows(3)
    torch.save([hf(SMOL).pad(row, return_tensors="pt") for row in rows], "a.pt")
    datasets.Dataset.from_list(rows).to_parquet("a.parquet")
    save_lines("a.jsonl", rows)
    script = (
        "import asyncio, sys; sys.path.append(sys.argv[1]);"
        "from tests.support.app import browse_once;"
        "asyncio.run(browse_once(*sys.argv[2:]))"
    )
    modules = modules_after(script, ROOT, sft if kind == "folder" else f"a.{kind}", SMOL)
    assert "textual" in modules
    assert not modules & {
        "torch",
        "transformers",
        "datasets",
        "pandas",
        "huggingface_hub",
        "ml_dtypes",
    }
