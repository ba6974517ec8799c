"""The parameters of a function or of a constructor, from its source."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from batchlens.scaffold.family import Class, methods_of
from batchlens.scaffold.modules import Module, last_name
from batchlens.scaffold.project import (
    Parameter,
)


def constructor(lineage: list[Class]) -> list[Parameter]:
    for place, member in enumerate(lineage):
        if method := methods_of([member]).get("__init__"):
            own = parameters_of(method.args, member.module)[1:]
            taken = {parameter.name for parameter in own}
            return own + [
                p for p in _forwarded(method, lineage[place + 1 :]) if p.name not in taken
            ]
        if _is_dataclass(member):
            ancestors = filter(_is_dataclass, reversed(lineage[place:]))
            return list({p.name: p for ancestor in ancestors for p in _fields(ancestor)}.values())
    return []


def _forwarded(method: ast.FunctionDef, ancestors: list[Class]) -> list[Parameter]:
    """The parent's parameters that `super().__init__(**kwargs)` leaves to the caller."""
    for call in ast.walk(method) if method.args.kwarg else ():
        if isinstance(call, ast.Call) and last_name(call.func) == "__init__":
            named = {argument.arg for argument in call.keywords}
            given = [a for a in call.args if not isinstance(a, ast.Starred)]
            placed = sum(last_name(argument) != "self" for argument in given)
            if None in named:
                return [p for p in constructor(ancestors)[placed:] if p.name not in named]
    return []


def _is_dataclass(member: Class) -> bool:
    return any(last_name(mark) in ("dataclass", "define") for mark in member.node.decorator_list)


def _fields(member: Class) -> Iterator[Parameter]:
    for node in member.node.body:
        if not (isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)):
            continue
        default = node.value
        if re.search(r"\b(ClassVar|KW_ONLY)\b", ast.unparse(node.annotation)):
            continue
        if isinstance(default, ast.Call) and last_name(default) == "field":
            options = {option.arg: option.value for option in default.keywords}
            if "init" in options and ast.unparse(options["init"]) == "False":
                continue
            has_factory = options.keys() & {"default_factory", "factory"}
            default = default if has_factory else options.get("default")
        yield _parameter(node.target.id, node.annotation, default, member.module)


def parameters_of(arguments: ast.arguments, module: Module) -> list[Parameter]:
    placed = [*arguments.posonlyargs, *arguments.args]
    unset: list[ast.expr | None] = [None] * (len(placed) - len(arguments.defaults))
    defaults = [*unset, *arguments.defaults, *arguments.kw_defaults]
    return [
        _parameter(each.arg, each.annotation, default, module, each in arguments.posonlyargs)
        for each, default in zip([*placed, *arguments.kwonlyargs], defaults, strict=True)
    ]


def _parameter(
    name: str,
    annotation: ast.expr | None,
    default: ast.expr | None,
    module: Module,
    positional_only: bool = False,
) -> Parameter:
    if isinstance(default, ast.Name):
        default = module.constants.get(default.id, default)
    literal = None
    if isinstance(default, ast.Constant):
        literal = repr(default.value)
    hint = ast.unparse(annotation).strip("'") if annotation else ""
    return Parameter(name, hint, default is None, literal, positional_only)
