"""A project's own Python files, parsed, and what their names refer to. Nothing is run."""

from __future__ import annotations

import ast
import keyword
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from batchlens.scaffold.syntax import Definition, is_main_guard, last_name, stores, walk_scope

LENS = "lens.py"
MAX_FILE_BYTES = 1_000_000
_SKIPPED = re.compile(
    r"\..*|__pycache__|build|dist|node_modules|wandb|(site|dist)-packages|__pypackages__|venv"
    r"|python\d\.\d+|.*\.egg|tests?|test_.*|.*_tests?|conftest"
)


class Module:
    def __init__(self, path: Path, tree: ast.Module) -> None:
        self.path, self.tree = path, tree
        self.parents = {kid: node for node in ast.walk(tree) for kid in ast.iter_child_nodes(node)}
        self.calls = [node for node in self.parents if isinstance(node, ast.Call)]
        self.imports: dict[str, str] = {}  # "np": "numpy". A relative one starts with dots.
        for node in self.parents:
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = ""
                if isinstance(node, ast.ImportFrom):
                    prefix = "." * node.level + (f"{node.module}." if node.module else "")
                for alias in node.names:
                    name = prefix + "*" if alias.name == "*" else alias.asname or alias.name
                    self.imports.setdefault(name, prefix + alias.name)
        self.defined = {name: s for s in tree.body if not is_main_guard(s) for name in stores(s)}

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            yield (node := self.parents[node])

    def origin(self, node: ast.expr) -> str:
        """`torch.utils.data.DataLoader`, however it was imported."""
        if isinstance(node, ast.Attribute):
            return f"{self.origin(node.value)}.{node.attr}"
        return self.imports.get(node.id, node.id) if isinstance(node, ast.Name) else "?"

    @cached_property
    def is_importable(self) -> bool:
        """False for a script that would start its work, or read its command line, on import."""
        for statement in (s for s in self.tree.body if not is_main_guard(s)):
            if isinstance(statement, ast.For | ast.While):
                return False
            for call in (node for node in walk_scope(statement) if isinstance(node, ast.Call)):
                runs_own = isinstance(statement, ast.Expr) and last_name(call) in self.defined
                starts = r"parse_.*args.*|(get|parse)_args|DataLoader|.*Trainer|train|fit|main|Fire"
                if runs_own or re.fullmatch(starts, last_name(call)):
                    return False
        return is_identifier(self.path.stem)


class Project:
    def __init__(self, folder: Path) -> None:
        self.modules = list(_read_modules(folder))
        self._by_path = {_module_path(module.path): module for module in self.modules}
        self.packages = {o.partition(".")[0] for m in self.modules for o in m.imports.values()}
        self.definitions: dict[str, list[tuple[Module, Definition]]] = defaultdict(list)
        self.calls: dict[str, list[tuple[Module, ast.Call]]] = defaultdict(list)
        self.roots = {Path()}  # The folders that the project's own imports start from.
        relative = (m for m in self.modules if any(o[0] == "." for o in m.imports.values()))
        packages = {*self._by_path, *(module.path.parent for module in relative)}
        for module in self.modules:
            for node in module.tree.body:
                if isinstance(node, Definition):
                    self.definitions[node.name].append((module, node))
            for call in module.calls:
                self.calls[module.origin(call.func).rpartition(".")[2]].append((module, call))
            for parent in module.path.parents[:-1]:
                is_src = parent.name == "src" and "src" not in self.packages
                is_src &= parent not in packages
                if is_src or not is_identifier(parent.name):
                    self.roots.add(parent)
        for module in self.modules:
            found = (self.find(module, o) for o in module.imports.values() if o[0] != ".")
            self.roots |= {each[0] for each in found if each}

    def find(self, module: Module, origin: str) -> tuple[Path, Module] | None:
        """The project's module that an import refers to, and the folder that it starts from."""
        parts = origin.lstrip(".").split(".")
        level = len(origin) - len(origin.lstrip("."))
        roots = module.path.parents[level - 1 : level] if level else module.path.parents
        for root in [*roots, *([] if level else sorted(self.roots))]:
            if (whole := self._by_path.get(root.joinpath(*parts))) and whole is not module:
                return root, whole
            # Asking that it has the name keeps a datasets.py from being taken for the library.
            owner = self._by_path.get(root.joinpath(*parts[:-1])) if level or parts[1:] else None
            if owner and owner is not module and parts[-1] in ("*", *owner.defined, *owner.imports):
                return root, owner
        return None

    def address(self, path: Path) -> tuple[Path, str]:
        """The folder to put on `sys.path`, and the dotted name from there."""
        path = _module_path(path)
        root = next((parent for parent in path.parents if parent in self.roots), Path())
        return root, ".".join(path.relative_to(root).parts)

    def definition(self, module: Module, callee: ast.expr) -> tuple[Module, Definition] | None:
        """The project's class or function that this module means by a name."""
        origin = module.origin(callee)
        head, name = origin.partition(".")[0], origin.rpartition(".")[2]
        imported = ast.unparse(callee).partition(".")[0] in module.imports
        found = self.find(module, origin) or self.find(module, head)
        if not found and (imported or "." in origin):
            return None
        home = found[1] if found else module
        return min(self.definitions.get(name, []), key=lambda d: d[0] is not home, default=None)

    def lineage(self, module: Module, cls: ast.ClassDef) -> list[tuple[Module, ast.ClassDef]]:
        """The class, and then its ancestors in the project."""
        classes = [(module, cls)]
        for home, child in classes:
            for found in (self.definition(home, base) for base in child.bases):
                if found and isinstance(found[1], ast.ClassDef) and found not in classes:
                    classes.append((found[0], found[1]))
        return classes


def is_identifier(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def _module_path(path: Path) -> Path:
    is_package = path.name == "__init__.py" and is_identifier(path.parent.name)
    return path.parent if is_package else path.with_suffix("")


def _read_modules(folder: Path) -> Iterator[Module]:
    for parent, folders, files in os.walk(folder):
        here, names = Path(parent), {*folders, *files}
        installed = {name for each in folders for name in _installed(here / each)}
        is_environment = names & {"pyvenv.cfg", "conda-meta"} or installed
        if is_environment and here != folder:
            folders.clear()
            continue
        folders[:] = sorted(n for n in folders if not (_SKIPPED.fullmatch(n) or n in installed))
        for path in (here / name for name in sorted(files) if name.endswith(".py")):
            # A dot in a file's name cannot be spelled as a module.
            if "." in path.stem or path.name in installed or _SKIPPED.fullmatch(path.stem):
                continue
            relative = path.relative_to(folder)
            if str(relative) not in (LENS, "__init__.py") and (tree := _parse(path)):
                yield Module(relative, tree)


def _installed(folder: Path) -> set[str]:
    """If this is the metadata of an installed package, the names that it put beside itself."""
    if folder.suffix != ".dist-info" and not os.path.lexists(folder / "installed-files.txt"):
        return set()
    try:
        record = (folder / "RECORD").read_text(errors="replace")
    except OSError:
        record = ""
    return {folder.name.partition("-")[0], *re.findall(r"(?m)^[^/,\n]+", record)}


def _parse(path: Path) -> ast.Module | None:
    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Bad escapes in the user's strings.
            return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None
