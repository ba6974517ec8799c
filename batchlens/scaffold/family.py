"""The project's classes, and what each inherits."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from batchlens.scaffold.modules import Module, last_name
from batchlens.scaffold.project import (
    module_path,
    shared_depth,
)


@dataclass(frozen=True)
class Class:
    module: Module
    node: ast.ClassDef


class Family:
    def __init__(self, modules: list[Module]) -> None:
        self.members = [
            Class(module, node)
            for module in modules
            for node in module.body
            if isinstance(node, ast.ClassDef)
        ]
        self._ours = {"", *(part for m in modules for part in module_path(m.path).parts)}
        self._named: dict[str, list[Class]] = defaultdict(list)
        for member in self.members:
            self._named[member.node.name].append(member)

    def lineage(self, member: Class) -> list[Class]:
        """The class and its ancestors in the project, in the order that methods are looked up."""

        def climb(child: Class, below: list[Class]) -> Iterator[Class]:
            yield child
            for base in self._bases(child):
                if isinstance(base, Class) and base not in below:
                    yield from climb(base, [*below, child])

        # An ancestor that two bases share comes after both.
        return list(dict.fromkeys(reversed(list(climb(member, [])))))[::-1]

    def outside_bases(self, lineage: list[Class]) -> set[str]:
        return {base for member in lineage for base in self._bases(member) if isinstance(base, str)}

    def _bases(self, member: Class) -> Iterator[Class | str]:
        for base in member.node.bases:
            head, *rest = ast.unparse(base).partition("[")[0].split(".")
            *origin, name = [*member.module.imports.get(head, head).split("."), *rest]
            others = [other for other in self._named.get(name, []) if other != member]
            if origin and origin[0] not in self._ours:
                others = []
            home = member.module.path
            yield max(
                others,
                key=lambda other: (
                    len(set(origin) & set(module_path(other.module.path).parts)),
                    shared_depth(other.module.path, home),
                ),
                default=name,
            )


def methods_of(lineage: list[Class]) -> dict[str, ast.FunctionDef]:
    nodes = (node for member in reversed(lineage) for node in member.node.body)
    return {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}


def is_abstract(methods: dict[str, ast.FunctionDef]) -> bool:
    marks = (last_name(mark) for method in methods.values() for mark in method.decorator_list)
    endings = (methods[name].body[-1] for name in methods.keys() & {"__getitem__", "__call__"})
    raised = (last_name(end.exc) for end in endings if isinstance(end, ast.Raise) and end.exc)
    return "abstractmethod" in marks or "NotImplementedError" in raised
