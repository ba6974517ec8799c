"""The text of lens.py: the needed statements as a function, with its parameters and imports."""

from __future__ import annotations

import ast
import builtins
import re
from pathlib import Path
from textwrap import indent

from batchlens.scaffold.modules import Project, is_identifier
from batchlens.scaffold.slicing import needed_by
from batchlens.scaffold.syntax import Definition, expression, free_names, last_name, stores
from batchlens.scaffold.trace import Trace

CLIENTS = ("clickhouse_client", "neo4j_driver")
_WRITES = re.compile(r"save.*|dump|write(_\w+)?|to_(csv|json|parquet)|rmtree|unlink")
# An option of this kind that defaults to None is there to be given on the command line.
_NEEDS_VALUE = re.compile(r"(?!cache_dir)(.*_)?(path|files?|dir|root|data|name|csv|json|manifest)")


class Lens:
    def __init__(self) -> None:
        self.unknown: list[str] = []
        self.defaults: dict[str, str] = {}
        self.writers: set[str] = set()  # The project's functions that it calls, and that save.
        self._functions: list[str] = []
        self._origins: dict[str, str] = {}
        self._roots: set[Path] = set()

    def add_function(self, title: str, trace: Trace, result: ast.expr) -> None:
        body = needed_by(trace, ast.Return(result))
        options = _fill_namespaces(trace, body)
        names = [name for statement in body for name in free_names(statement)]
        local = [name.id for name in names if name not in trace.imports]
        bound = stores(*body) | vars(builtins).keys()
        defaults = {
            n: trace.defaults.get(n) for n in local if n in trace.defaults or n not in bound
        }
        defaults |= options
        for name, default in defaults.items():
            read = free_names(default) if default else []
            if all(each in trace.imports or hasattr(builtins, each.id) for each in read):
                names += read
            else:
                defaults[name] = None  # It is worked out from values that only the script has.
        for each in (each for each in dict.fromkeys(names) if each in trace.imports):
            self._import(each, *trace.imports[each], taken={*local, *defaults, title})

        required = [name for name, default in defaults.items() if default is None]
        known = {name: ast.unparse(default) for name, default in defaults.items() if default}
        self.unknown += [name for name in required if name not in (*CLIENTS, *self.unknown)]
        self.defaults |= known
        lines = [f"{n}," if n in CLIENTS else f"{n},  # UNKNOWN" for n in required]
        lines += [f"{name}={default}," for name, default in known.items()]
        signature = "\n" + indent("\n".join(lines), "    ") + "\n" if lines else ""
        text = indent("\n".join(map(_statement_text, body)), "    ")
        self.writers |= _writers(trace.project, body)
        self._functions.append(f"def {title}({signature}):\n{text}")

    def _import(self, name: ast.Name, origin: str, roots: set[Path], taken: set[str]) -> None:
        self._roots |= roots
        if origin.startswith("import "):
            self._origins[origin] = origin
            return
        while name.id in taken or self._origins.setdefault(name.id, origin) != origin:
            name.id += "_"

    def text(self, heading: str) -> str:
        lines = set()
        for name, origin in self._origins.items():
            package, _, last = origin.rpartition(".")
            line = f"from {package} import {last}" if package else f"import {last}"
            lines.add(origin if " " in origin else line if name == last else f"{line} as {name}")
        paths = [
            f"sys.path.insert(0, str(Path(__file__).parent / {root.as_posix()!r}))"
            for root in sorted(self._roots - {Path()})
        ]
        setup = "\n".join(["import sys\nfrom pathlib import Path\n", *paths]) if paths else ""
        imports = "\n".join(sorted(lines, key=lambda line: (line.startswith("from"), line)))
        top = "\n\n".join(filter(None, [heading, setup, imports]))
        return "\n\n\n".join([top, *self._functions]) + "\n"


def _statement_text(statement: ast.stmt) -> str:
    """A long call gets a line for each argument."""
    text, call = ast.unparse(statement), getattr(statement, "value", None)
    if isinstance(statement, Definition):
        return f"\n{text}\n"
    if len(text) > 96 and isinstance(call, ast.Tuple):
        items = "".join(f"    {ast.unparse(each)},\n" for each in call.elts)
        return f"{text.removesuffix(ast.unparse(call))}(\n{items})"
    if len(text) <= 96 or not isinstance(call, ast.Call):
        return text
    given = "".join(f"    {ast.unparse(each)},\n" for each in (*call.args, *call.keywords))
    return f"{text.removesuffix(ast.unparse(call))}{ast.unparse(call.func)}(\n{given})"


def _writers(project: Project, body: list[ast.stmt]) -> set[str]:
    called = {last_name(n) for each in body for n in ast.walk(each) if isinstance(n, ast.Call)}
    found = set()
    for module in project.modules:
        for call in (call for call in module.calls if _WRITES.fullmatch(last_name(call))):
            around = [getattr(node, "name", "") for node in module.ancestors(call)]
            names = [name for name in around if name]
            found |= called & {*names[1:2]} if names[:1] == ["__init__"] else called & {*names[:1]}
    return found


def _fill_namespaces(trace: Trace, body: list[ast.stmt]) -> dict[str, ast.expr | None]:
    """Give each stand-in for parsed options those that are used. Returns their defaults."""
    nodes = [node for statement in body for node in ast.walk(statement)]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    owners = {node.value for node in attributes}
    defaults: dict[str, ast.expr | None] = {}
    for call, (variable, options) in trace.namespaces.items():
        if call not in nodes:
            continue
        at = next(n for n, statement in enumerate(body) if call in ast.walk(statement))
        earlier = stores(*body[:at])
        own = [node for node in attributes if ast.unparse(node.value) == variable]
        written = {node.attr for node in own if isinstance(node.ctx, ast.Store)} - options.keys()
        used = [node.attr for node in own if isinstance(node.ctx, ast.Load)]
        reads = (n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load))
        inside = nodes
        if any(node.id == variable and node not in owners for node in reads):  # It is handed on.
            inside = _reachable(trace.project, nodes)
            words = {getattr(n, "attr", None) or str(getattr(n, "value", "")) for n in inside}
            takes_all = any(last_name(n) in ("vars", "asdict", "__dict__") for n in inside)
            used += [name for name in options if name in words or takes_all]
        tests = (getattr(n, "test", n if isinstance(n, ast.BoolOp) else None) for n in inside)
        tested = {last_name(node) for test in tests if test for node in ast.walk(test)}
        for name in filter(is_identifier, dict.fromkeys(n for n in used if n not in written)):
            module, default = options.get(name, (None, None))
            is_none = default and ast.unparse(default) == "None"
            if is_none and name not in tested and _NEEDS_VALUE.fullmatch(name):
                default = None
            # batchlens gives `tokenizer` the loaded object, and the option is its name.
            is_taken = name == "tokenizer" or name in defaults or name in earlier
            parameter = f"{name}_option" if is_taken else name
            defaults[parameter] = (
                trace.adopt(module, default, set()) if module and default else None
            )
            call.keywords.append(ast.keyword(name, expression(parameter)))
    return defaults


def _reachable(project: Project, nodes: list[ast.AST]) -> list[ast.AST]:
    """These nodes, and those of the project's classes and functions that they may call."""
    found, seen = list(nodes), set()
    for node in found:
        if (name := last_name(node)) not in seen:
            seen.add(name)
            found += [n for _, each in project.definitions.get(name, []) for n in ast.walk(each)]
    return found
