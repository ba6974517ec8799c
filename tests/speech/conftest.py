"""One project, trained and exported once for all the tests that only read it."""

import io
import json
import logging
import shutil
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from batchlens.cli.main import main
from tests.support.data import WHISPER
from tests.support.speech import TAUGHT, recordings, train_adapter

CONFIG = f"model:\n  id: {WHISPER}\npaths:\n  models: models\nlanguage_tokens:\n  bambara: en\n"


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Each adapter learns words of its own for the same clip. That of Fula has a name."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "configs").mkdir()
    (folder / "configs/base_config.yaml").write_text(CONFIG)
    card, reading = recordings("cards")[0], recordings("librivox")[1]
    for language, name in (("bambara", "default"), ("fula", "fula")):
        examples = [(card, TAUGHT[language]), (reading, f" {reading.text}")]
        train_adapter(folder / "adapters" / language, examples, 16, name)
    return folder


@pytest.fixture(scope="session")
def exported(trained):
    """What one run printed, in which a broken language stands between the two."""
    shutil.copytree(trained / "adapters/bambara", trained / "broken")
    (trained / "broken/adapter_model.safetensors").write_bytes(b"cut short")
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as out:
        patch.chdir(trained)
        # With pytest's handler on it, torch would log a stack for every traced operation.
        patch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
        patch.setenv("DOGON_ADAPTER_PATH", "broken")
        status = main(["onnx", "export", "--languages", "bambara,dogon,wolof,fula"])
    return status, out.getvalue()


@pytest.fixture
def project(trained):
    """The adapters and the config, in this test's own folder."""
    for name in ("adapters", "configs"):
        shutil.copytree(trained / name, name)


@pytest.fixture
def models(project, trained, exported):
    """Links, since the graphs are large. Whatever is written replaces its link."""
    shutil.copytree(trained / "models", "models", copy_function=lambda a, b: Path(b).symlink_to(a))


@pytest.fixture
def report():
    return lambda language: json.loads(
        Path(f"models/onnx/{language}/export_report.json").read_text()
    )
