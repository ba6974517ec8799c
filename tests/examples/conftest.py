"""The example event project, imported and with a cache of samples."""

import subprocess
import sys
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from tests.support.event_project import EVENTS, PROJECT


@pytest.fixture(scope="module")
def project():
    stems = [path.stem for path in PROJECT.glob("*.py")]
    # Only the project's own modules are forgotten: torch's cannot be imported a second time.
    shadowed = {stem: sys.modules.pop(stem) for stem in stems if stem in sys.modules}
    try:
        with patch.object(sys, "path", [str(PROJECT), *sys.path]):
            return SimpleNamespace(**{stem: import_module(stem) for stem in stems})
    finally:
        for stem in stems:
            sys.modules.pop(stem, None)
        sys.modules.update(shadowed)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    words = [PROJECT / "make_cache.py", folder, "--samples", "11", "--events", str(EVENTS)]
    subprocess.run([sys.executable, *words], check=True, capture_output=True)
    return folder
