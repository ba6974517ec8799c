import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

from tests.data import SMOL, chat_rows, hf, save_lines

ROOT = Path(__file__).parent.parent
FOLDERS = ("batchlens", "loaders", "themes", "tui")


@pytest.fixture
def source(tmp_path):
    source = tmp_path / "source"
    for folder in FOLDERS:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=ignore)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    return source


@pytest.mark.timeout(900)
def test_the_base_install_decodes_with_the_versions_that_pip_picks(source):
    """Here, transformers and constraints.txt hold back what a user would get."""
    subprocess.run([sys.executable, "-m", "venv", "base"], check=True)
    subprocess.run(["base/bin/python", "-m", "pip", "install", "--quiet", source], check=True)
    script = (
        "import batchlens, batchlens.demo\n"
        "with batchlens.demo.demo_folder() as folder:\n"
        "    print(batchlens.open(folder).describe(0)['input'])"
    )
    shown = subprocess.check_output(["base/bin/python", "-I", "-c", script], text=True)
    assert shown.startswith("<s><|im_start|>user")


def test_the_wheel_holds_everything_under_one_name_and_runs(source):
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
        "from tests.tui.driver import browse_once;"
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
