"""The command line: one module for each command, with `configure(parser)` and `run(args)`."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType

COMMANDS = (
    *("demo", "show", "explain", "export", "check", "stats", "find", "drop", "rules"),
    *("score", "attach", "onnx", "init", "doctor", "completion"),
)
DEFAULT_COMMAND = "browse"


def command_module(name: str) -> ModuleType:
    """Only the command that runs is imported, to keep start-up short."""
    return import_module(f"batchlens.cli.{name}")
