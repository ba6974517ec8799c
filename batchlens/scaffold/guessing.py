"""For a project that builds no DataLoader or Trainer: its likeliest dataset and collator."""

from __future__ import annotations

import ast
import re

from batchlens.scaffold.modules import Module, Project
from batchlens.scaffold.syntax import Definition, assign, expression, fields, last_name, parameters
from batchlens.scaffold.trace import Trace

Found = tuple[Module, Definition]
_EVENT_NAMES = re.compile(
    r"(?i)(event_?)?(type_?)?id_?(to|2)_?event.*|event\w*?(to|2)_?(id|name)s?"
)


def find_classes(project: Project) -> tuple[list[Found], list[Found]]:
    """The datasets and the collators, likeliest first."""
    datasets: list[Found] = []
    collators: list[Found] = []
    for module, node in (each for found in project.definitions.values() for each in found):
        lineage = project.lineage(module, node) if isinstance(node, ast.ClassDef) else []
        methods = {getattr(each, "name", "") for _, cls in lineage for each in cls.body}
        bases = [
            home.origin(getattr(base, "value", base) if isinstance(base, ast.Subscript) else base)
            for home, cls in lineage
            for base in cls.bases
        ]
        # A helper such as a vocabulary or a buffer can be indexed too, so that is not enough.
        is_dataset = any(name.endswith("Dataset") for name in (node.name, *bases))
        if is_dataset and methods & {"__getitem__", "__iter__"}:
            datasets.append((module, node))
        elif "collat" in node.name.lower() and ("__call__" in methods or not lineage):
            collators.append((module, node))
    parents = {last_name(b) for _, node in datasets + collators for b in getattr(node, "bases", [])}

    def rank(found: Found) -> tuple[bool, bool, int]:
        name = found[1].name
        return (
            name not in project.calls,
            name in parents or name[0] == "_",
            len(found[0].path.parts),
        )

    return sorted(datasets, key=rank), sorted(collators, key=rank)


def event_names(project: Project) -> tuple[Module, str] | None:
    found = [
        (m, name) for m in project.modules for name in m.defined if _EVENT_NAMES.fullmatch(name)
    ]
    usable = [each for each in found if each[0].is_importable and str(each[0].path).isprintable()]
    return min(usable, key=lambda each: not each[1].lower().startswith("id"), default=None)


def build(trace: Trace, variable: str, found: Found, outer: tuple[Found, ...] = ()) -> ast.expr:
    """Make it as the project does, or else with a parameter of `pipeline()` for each argument."""
    module, node = found
    project = trace.project
    is_factory = re.match(r"(build|create|get|make)_", node.name)
    takes_samples = isinstance(node, ast.FunctionDef) and not is_factory
    if not takes_samples and (caller := trace.caller(module, node)):
        value: ast.expr = trace.adopt(*caller, trace.reach(*caller))
    else:
        trace.include(module)
        given = []
        for name, (home, default) in list(_constructor(project, found).items())[takes_samples:]:
            default = default and trace.adopt(home, default, set())
            argument = _argument(trace, name, default, (*outer, found))
            given.append(ast.keyword(name, argument))
        callee = trace.adopt(module, expression(node.name), set())
        value = callee if takes_samples else ast.Call(callee, [], given)
        if takes_samples and given:
            value = ast.Call(trace.library("functools.partial"), [callee], given)
    trace.statements.append(assign(variable, value))
    return expression(variable)


def _argument(
    trace: Trace, name: str, default: ast.expr | None, outer: tuple[Found, ...]
) -> ast.expr:
    if name == "device":
        return ast.Constant("cpu")

    def meaning(text: str) -> str:
        return re.sub(r"_|type|name", "", text.lower().replace("2", "to"))

    for module in trace.project.modules if default is None else ():
        for other, node in module.defined.items():
            if isinstance(node, ast.ClassDef):
                is_part = re.search(r"(?i)(fetcher|reader|store)$", other)
                if is_part and name.endswith(is_part[0].lower()) and (module, node) not in outer:
                    return build(trace, name, (module, node), outer)
            elif meaning(other) == meaning(name) and re.search(r"_to_|2", name):
                trace.include(module)
                return trace.adopt(module, expression(other), set())
    # With no call to go by, `horizons=None` may well be what leaves the labels empty.
    is_empty = default and ast.unparse(default) in ("None", "[]", "()", "{}", "list()", "dict()")
    is_optional = re.search(r"max_|limit|seed|transform|dtype", name)
    trace.defaults.setdefault(name, None if is_empty and not is_optional else default)
    return expression(name)


def _constructor(project: Project, found: Found) -> dict[str, tuple[Module, ast.expr | None]]:
    module, node = found
    if isinstance(node, ast.FunctionDef):
        return {name: (module, default) for name, default in parameters(node).items()}
    taken: dict[str, tuple[Module, ast.expr | None]] = {}
    for home, cls in project.lineage(module, node):
        init = next(
            (n for n in cls.body if isinstance(n, ast.FunctionDef) and n.name == "__init__"), None
        )
        own = dict(list(parameters(init).items())[1:]) if init else {}
        if not init and cls.decorator_list:
            own = fields(cls)
        taken |= {name: (home, default) for name, default in own.items() if name not in taken}
        if init:
            break
    return taken
