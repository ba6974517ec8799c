"""Small questions about Python's syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Iterable

Definition = ast.ClassDef | ast.FunctionDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=0)


def last_name(node: ast.AST) -> str:
    while isinstance(node, ast.Call):
        node = node.func
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def first_name(node: ast.AST) -> str:
    """`a`, for `a.b[0].c()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def keywords(call: ast.Call) -> dict[str | None, ast.expr]:
    return {each.arg: each.value for each in call.keywords}


def arguments(call: ast.Call, names: Iterable[str]) -> dict[str | None, ast.expr]:
    """By the parameter's name. What is passed as `*args` or `**kwargs` is under None."""
    given: dict[str | None, ast.expr] = {}
    for name, value in zip(names, call.args, strict=False):
        if isinstance(value, ast.Starred):
            return {**given, None: value.value, **keywords(call)}
        given[name] = value
    return given | keywords(call)


def is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)


def walk_scope(node: ast.AST) -> list[ast.AST]:
    """Like `ast.walk`, without the insides of nested functions and classes."""
    nodes = [node]
    for each in nodes:
        if not isinstance(each, Definition | ast.AsyncFunctionDef | ast.Lambda | ast.comprehension):
            nodes += ast.iter_child_nodes(each)
    return nodes


def stores(*nodes: ast.AST) -> set[str]:
    """The names that these statements bind, other than by importing."""
    inner = [each for node in nodes for each in walk_scope(node)]
    names = {n.id for n in inner if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    names |= {n.name for n in inner if isinstance(n, ast.ExceptHandler | Definition) and n.name}
    return names


def free_names(node: ast.AST) -> list[ast.Name]:
    """The names that a node takes from the scope around it."""
    if isinstance(node, ast.Name):
        return [node]
    own: set[str] = set()
    outer: list[ast.Name] = []
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        own = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        outer = free_names(node.args)  # Defaults are read outside.
    elif isinstance(node, Comprehension):
        own = stores(*(each.target for each in node.generators))
        outer = free_names(node.generators[0].iter)
    if isinstance(node, Definition):
        own |= stores(*node.body)
    inner = [name for child in ast.iter_child_nodes(node) for name in free_names(child)]
    return [name for name in inner if name.id not in own or name in outer]


def parameters(function: ast.FunctionDef) -> dict[str, ast.expr | None]:
    """Each parameter's default."""
    given = function.args
    positional = [*given.posonlyargs, *given.args]
    defaults = [*[None] * (len(positional) - len(given.defaults)), *given.defaults]
    pairs = zip([*positional, *given.kwonlyargs], [*defaults, *given.kw_defaults], strict=True)
    return {each.arg: default for each, default in pairs}


def fields(cls: ast.ClassDef) -> dict[str, ast.expr | None]:
    """Each default of a dataclass's constructor."""
    found: dict[str, ast.expr | None] = {}
    for node in cls.body:
        if isinstance(node, ast.AnnAssign) and "ClassVar" not in ast.unparse(node.annotation):
            default = node.value
            if isinstance(default, ast.Call) and last_name(default) == "field":
                options = keywords(default)
                if "init" in options and ast.unparse(options["init"]) == "False":
                    continue
                factory = options.get("default_factory")
                default = ast.Call(factory, [], []) if factory else options.get("default")
            found[last_name(node.target)] = default
    return found
