"""A release of Textual that drops a private name which we use must fail here, and plainly."""

import ast
import inspect
import re
from pathlib import Path

import pytest
from textual.app import App
from textual.drivers.linux_driver import LinuxDriver

import batchlens.tui

TUI = Path(batchlens.tui.__file__).parent
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@pytest.mark.parametrize(
    ("owner", "use"),
    [
        (App, "def _handle_exception(self, error"),
        (App, "self._exit_renderables.append("),
        (LinuxDriver, "WriterThread(self._file)"),
    ],
)
def test_textual_still_has_the_private_name(owner, use):
    is_there = use in inspect.getsource(owner)
    assert is_there, f"{owner.__name__} has no `{use}` any more: see tui/textual_internals.py"


def test_no_other_module_uses_a_private_name_that_it_does_not_define():
    for path in set(TUI.rglob("*.py")) - {TUI / "textual_internals.py"}:
        nodes = list(ast.walk(ast.parse(source := path.read_text())))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        defined = {node.name for node in nodes if isinstance(node, FUNCTIONS)}
        defined |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
        used = {node.attr for node in attributes if re.match("_[a-z]", node.attr)}
        assert used <= defined | {"_replace"}, path
        assert not re.search(
            r"^from (textual|rich)\S* import .*\b_|(textual|rich)\._", source, re.M
        )
