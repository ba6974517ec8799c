"""A project's Python files, parsed, and the folders that its imports start from."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from batchlens.scaffold.project import is_identifier, module_path

MAX_FILE_BYTES = 1_000_000
_SKIPPED_FOLDERS = {"__pycache__", "build", "dist", "node_modules", "site-packages", "venv"}
_ENVIRONMENT_FILES = ("pyvenv.cfg", "conda-meta")
_TESTS = re.compile(r"tests?|test_.*|.*_tests?|conftest")


class ParsedModule:
    """The top level of one file."""

    def __init__(self, path: Path, tree: ast.Module) -> None:
        self.path = path
        self.body = tree.body
        self.imports: dict[str, str] = {}
        self.calls: list[str] = []
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                self.imports |= {alias.asname or alias.name: alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                origin = "." * node.level + (f"{node.module}." if node.module else "")
                self.imports |= {a.asname or a.name: origin + a.name for a in node.names}
            elif isinstance(node, ast.Call):
                self.calls.append(last_name(node.func))
                self.calls += [last_name(k.value) for k in node.keywords if k.arg == "collate_fn"]
        self.constants: dict[str, ast.expr] = {}
        for node in self.body:
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                self.constants |= {t.id: node.value for t in targets if isinstance(t, ast.Name)}

    def defines(self, name: str) -> bool:
        definitions = (n for n in self.body if isinstance(n, ast.ClassDef | ast.FunctionDef))
        return name in self.constants or any(node.name == name for node in definitions)


def last_name(node: ast.expr) -> str:
    while isinstance(node, ast.Call):
        node = node.func
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def read_modules(folder: Path) -> Iterator[ParsedModule]:
    for parent, folders, files in os.walk(folder):
        here = Path(parent)
        if here != folder and any(mark in files or mark in folders for mark in _ENVIRONMENT_FILES):
            folders.clear()
            continue
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name in _SKIPPED_FOLDERS or _TESTS.fullmatch(name))
        )
        for name in sorted(name for name in files if name.endswith(".py")):
            path = (here / name).relative_to(folder)
            # A dot in a file's name cannot be spelled as a module.
            if "." in path.stem or _TESTS.fullmatch(path.stem):
                continue
            if str(path) not in ("lens.py", "__init__.py") and (tree := _parse(folder / path)):
                yield ParsedModule(path, tree)


def _parse(path: Path) -> ast.Module | None:
    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Bad escapes in the user's strings.
            return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def imported_packages(modules: list[ParsedModule]) -> set[str]:
    return {origin.partition(".")[0] for module in modules for origin in module.imports.values()}


def import_roots(modules: list[ParsedModule]) -> set[Path]:
    """The folders that the project's own imports start from."""
    by_path = {module_path(module.path): module for module in modules}
    src_is_imported = "src" in imported_packages(modules)
    roots = {Path()}
    for module in modules:
        for folder in module.path.parents[:-1]:
            is_src = folder.name == "src" and folder not in by_path and not src_is_imported
            if is_src or not is_identifier(folder.name):
                roots.add(folder)
        # Scripts import their neighbours by bare name. Asking that the neighbour defines the name
        # keeps a file called datasets.py from being taken for the library.
        for origin in module.imports.values():
            *parts, name = origin.split(".")
            if parts and parts[0] and Path(*parts) not in by_path:
                for folder in module.path.parents:
                    other = by_path.get(folder.joinpath(*parts))
                    if other and other is not module and other.defines(name):
                        roots.add(folder)
    return roots
