"""See what your model is really fed."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from batchlens.api import Data, browse, check, open
    from batchlens.checks.finding import Finding
    from batchlens.checks.report import Report
    from batchlens.core.errors import BatchlensError
    from batchlens.core.sample import Sample
    from batchlens.runs.recorder.tap import lightning_callback, tap

__version__ = "0.2.0"
__all__ = ["BatchlensError", "Data", "Finding", "Report", "Sample", "browse", "check", "open"]
__all__ += ["lightning_callback", "tap"]

_MODULES = {
    "BatchlensError": "core.errors",
    "Data": "api",
    "Finding": "checks.finding",
    "Report": "checks.report",
    "Sample": "core.sample",
    "browse": "api",
    "check": "api",
    "lightning_callback": "runs.recorder.tap",
    "open": "api",
    "tap": "runs.recorder.tap",
}


def __getattr__(name: str) -> Any:
    # `import batchlens` must import nothing else: it also runs inside training scripts.
    if name not in _MODULES:
        raise AttributeError(f"module 'batchlens' has no attribute {name!r}")
    return getattr(import_module(f"batchlens.{_MODULES[name]}"), name)
