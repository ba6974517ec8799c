"""The project's classes, read from source: what each inherits, and its constructor's parameters."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from batchlens.scaffold.modules import ParsedModule, last_name
from batchlens.scaffold.project import Parameter, module_path, shared_depth


class ClassDefinition(NamedTuple):
    module: ParsedModule
    node: ast.ClassDef


class ClassHierarchy:
    def __init__(self, modules: list[ParsedModule]) -> None:
        self.classes = [
            ClassDefinition(module, node)
            for module in modules
            for node in module.body
            if isinstance(node, ast.ClassDef)
        ]
        parts = {part for module in modules for part in module_path(module.path).parts}
        self._project_packages = {"", *parts}  # A relative import starts with "".
        self._by_name: dict[str, list[ClassDefinition]] = defaultdict(list)
        for cls in self.classes:
            self._by_name[cls.node.name].append(cls)

    def mro(self, cls: ClassDefinition) -> list[ClassDefinition]:
        """The class and its ancestors in the project, in the order that methods are looked up."""

        def ancestors(
            child: ClassDefinition, descendants: list[ClassDefinition]
        ) -> Iterator[ClassDefinition]:
            yield child
            for base in self._bases(child):
                if isinstance(base, ClassDefinition) and base not in descendants:
                    yield from ancestors(base, [*descendants, child])

        # An ancestor that two bases share comes after both.
        return list(dict.fromkeys(reversed(list(ancestors(cls, [])))))[::-1]

    def external_bases(self, mro: list[ClassDefinition]) -> set[str]:
        return {base for cls in mro for base in self._bases(cls) if isinstance(base, str)}

    def _bases(self, cls: ClassDefinition) -> Iterator[ClassDefinition | str]:
        for base in cls.node.bases:
            head, *rest = ast.unparse(base).partition("[")[0].split(".")
            *origin, name = [*cls.module.imports.get(head, head).split("."), *rest]
            others = [other for other in self._by_name.get(name, []) if other != cls]
            if origin and origin[0] not in self._project_packages:
                others = []
            home = cls.module.path
            yield max(
                others,
                key=lambda other: (
                    len(set(origin) & set(module_path(other.module.path).parts)),
                    shared_depth(other.module.path, home),
                ),
                default=name,
            )


def methods_of(mro: list[ClassDefinition]) -> dict[str, ast.FunctionDef]:
    nodes = (node for cls in reversed(mro) for node in cls.node.body)
    return {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}


def is_abstract(methods: dict[str, ast.FunctionDef]) -> bool:
    decorators = (last_name(mark) for method in methods.values() for mark in method.decorator_list)
    ends = (methods[name].body[-1] for name in methods.keys() & {"__getitem__", "__call__"})
    raised = (last_name(end.exc) for end in ends if isinstance(end, ast.Raise) and end.exc)
    return "abstractmethod" in decorators or "NotImplementedError" in raised


def constructor(mro: list[ClassDefinition]) -> list[Parameter]:
    for place, cls in enumerate(mro):
        if method := methods_of([cls]).get("__init__"):
            own = parameters_of(method.args, cls.module)[1:]
            taken = {parameter.name for parameter in own}
            return own + [p for p in _forwarded(method, mro[place + 1 :]) if p.name not in taken]
        if _is_dataclass(cls):
            ancestors = filter(_is_dataclass, reversed(mro[place:]))
            return list({p.name: p for ancestor in ancestors for p in _fields(ancestor)}.values())
    return []


def _forwarded(method: ast.FunctionDef, ancestors: list[ClassDefinition]) -> list[Parameter]:
    """The parent's parameters that `super().__init__(**kwargs)` leaves to the caller."""
    for call in ast.walk(method) if method.args.kwarg else ():
        if isinstance(call, ast.Call) and last_name(call.func) == "__init__":
            named = {argument.arg for argument in call.keywords}
            given = [a for a in call.args if not isinstance(a, ast.Starred)]
            positional = sum(last_name(argument) != "self" for argument in given)
            if None in named:
                return [p for p in constructor(ancestors)[positional:] if p.name not in named]
    return []


def _is_dataclass(cls: ClassDefinition) -> bool:
    return any(last_name(mark) in ("dataclass", "define") for mark in cls.node.decorator_list)


def _fields(cls: ClassDefinition) -> Iterator[Parameter]:
    for node in cls.node.body:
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
        yield _parameter(node.target.id, node.annotation, default, cls.module)


def parameters_of(arguments: ast.arguments, module: ParsedModule) -> list[Parameter]:
    positional = [*arguments.posonlyargs, *arguments.args]
    unset: list[ast.expr | None] = [None] * (len(positional) - len(arguments.defaults))
    defaults = [*unset, *arguments.defaults, *arguments.kw_defaults]
    return [
        _parameter(each.arg, each.annotation, default, module, each in arguments.posonlyargs)
        for each, default in zip([*positional, *arguments.kwonlyargs], defaults, strict=True)
    ]


def _parameter(
    name: str,
    annotation: ast.expr | None,
    default: ast.expr | None,
    module: ParsedModule,
    positional_only: bool = False,
) -> Parameter:
    if isinstance(default, ast.Name):
        default = module.constants.get(default.id, default)
    literal = repr(default.value) if isinstance(default, ast.Constant) else None
    hint = ast.unparse(annotation).strip("'") if annotation else ""
    return Parameter(name, hint, default is None, literal, positional_only)
