"""Find a project's datasets and collators by reading its source. None of it is run."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from batchlens.scaffold.classes import (
    ClassHierarchy,
    constructor,
    is_abstract,
    methods_of,
    parameters_of,
)
from batchlens.scaffold.modules import ParsedModule, import_roots, imported_packages, read_modules
from batchlens.scaffold.project import (
    Parameter,
    ProjectSymbols,
    Symbol,
    module_path,
    name_words,
    nearest_first,
)

_NEVER_INSTANTIATED = re.compile(r".*(Enum|Error|Exception|Protocol|TypedDict)")
_BARE_DATASETS = {"Dataset", "IterableDataset", "Generic", "ABC", "object"}
_FACTORY_VERBS = {"build", "create", "get", "make"}


def discover(folder: Path) -> ProjectSymbols:
    modules = list(read_modules(folder))
    roots, hierarchy = import_roots(modules), ClassHierarchy(modules)
    calls = Counter(name for module in modules for name in module.calls)

    def symbol(
        module: ParsedModule, name: str, parameters: Iterable[Parameter] = (), samples: bool = False
    ) -> Symbol:
        root = next(parent for parent in module_path(module.path).parents if parent in roots)
        return Symbol(name, module.path, root, tuple(parameters), samples)

    def rank(found: Symbol) -> tuple[bool, int]:
        return found.name.startswith(("_", "Base")), -calls[found.name]

    classes, declared, duck_typed, collators = [], [], [], []
    for cls in hierarchy.classes:
        mro = hierarchy.mro(cls)
        external, methods = hierarchy.external_bases(mro), methods_of(mro)
        if any(map(_NEVER_INSTANTIATED.fullmatch, external)) or is_abstract(methods):
            continue
        found = symbol(cls.module, cls.node.name, constructor(mro))
        classes.append(found)
        names = " ".join([*external, *(ancestor.node.name for ancestor in mro)]).lower()
        if any(base.endswith("Dataset") for base in external):
            if methods.keys() & {"__getitem__", "__iter__"} or external - _BARE_DATASETS:
                declared.append(found)
        elif {"__len__", "__getitem__"} <= methods.keys():
            if "keys" not in methods and not any(base.endswith("Mapping") for base in external):
                duck_typed.append(found)
        elif "collat" in names and ("__call__" in methods or "collat" in str(external).lower()):
            collators.append(found)
    for module in modules:
        for node in module.body:
            if isinstance(node, ast.FunctionDef) and "collat" in node.name.lower():
                parameters = parameters_of(node.args, module)
                if _FACTORY_VERBS & set(name_words(node.name)[:1]):
                    collators.append(symbol(module, node.name, parameters))
                elif parameters:
                    collators.append(symbol(module, node.name, parameters[1:], samples=True))

    datasets = [*sorted(declared, key=rank), *sorted(duck_typed, key=rank)]
    chosen = datasets[0] if datasets else None
    constants = [symbol(module, name) for module in modules for name in module.constants]
    return ProjectSymbols(
        datasets=tuple(datasets),
        collators=tuple(nearest_first(sorted(collators, key=rank), chosen)),
        classes=tuple(classes),
        constants=tuple(constants),
        event_names=_event_names(nearest_first(constants, chosen)),
        uses_torch="torch" in imported_packages(modules),
    )


def _event_names(constants: list[Symbol]) -> Symbol | None:
    event = "event( type)?( name)?s?"
    for pattern in (f"(event )?(type )?id to {event}|event (type )?id to name", f"{event} to id"):
        for constant in constants:
            if re.fullmatch(pattern, " ".join(name_words(constant.name))):
                return constant
    return None
