"""Python imports this when it starts."""

import importlib
import importlib.machinery
import importlib.util
import sys
import types
from pathlib import Path

if __name__ == "sitecustomize":
    here = Path(__file__).resolve().parent
    sys.path[:] = [each for each in sys.path if Path(each).resolve() != here]
    if sys.version_info >= (3, 10):  # noqa: UP036 (This is the user's Python, not ours.)
        package = sys.modules["_batchlens_child"] = types.ModuleType("_batchlens_child")
        package.__path__ = [str(here.parent.parent)]
        importlib.import_module("_batchlens_child.dry_run.guard").guard_subprocess()
    # The environment may have a module of this name too.
    if (hidden := importlib.machinery.PathFinder.find_spec(__name__)) and hidden.loader:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))
