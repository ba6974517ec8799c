"""Started by its path, with the descriptor of its connection as the only argument."""

import importlib
import os
import sys
import types
from pathlib import Path

if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036 (This is the user's Python, not ours.)
        sys.exit(f"batchlens runs code in Python 3.10 or later, and {sys.executable} is older")
    here = Path(__file__).resolve().parent
    own = [str(Path.cwd())] if os.environ.pop("_BATCHLENS_OWN_MODULES", "1") else []
    sys.path[:] = [*own, *(p for p in sys.path if Path(p).resolve() != here)]
    package = sys.modules["_batchlens_child"] = types.ModuleType("_batchlens_child")
    package.__path__ = [str(here)]
    descriptor = int(sys.argv.pop())  # The user's argparse must see no arguments.
    importlib.import_module("_batchlens_child.serve").serve(descriptor)
