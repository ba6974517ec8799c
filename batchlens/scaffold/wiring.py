"""Calls to a project's constructors, with their arguments wired as far as names tell."""

from __future__ import annotations

import re
from collections import defaultdict

from batchlens.scaffold.imports import Imports
from batchlens.scaffold.project import (
    Parameter,
    Project,
    Symbol,
    nearest_first,
    words,
)

FILLED = ("cache_dir", "max_seq_len", "tokenizer", "clickhouse_client", "neo4j_driver")
_WIDTH = 100
_Arguments = dict[str, list[tuple[Symbol, Parameter]]]


class Wiring:
    """One generated function: the calls in its body, and the arguments that they leave open."""

    def __init__(
        self, project: Project, imports: Imports, arguments: _Arguments | None = None
    ) -> None:
        self.body: list[str] = []
        self.arguments: _Arguments = defaultdict(list) if arguments is None else arguments
        self.wired = False  # Whether any value is more than an argument passed on.
        self._project = project
        self._imports = imports
        self._built: set[str] = set()

    def build(self, variable: str, symbol: Symbol, within: tuple[Symbol, ...] = ()) -> None:
        passed = []
        for parameter in symbol.parameters:
            value = self._value(parameter, (*within, symbol))
            if value is None:
                continue
            self.wired |= value != parameter.name
            if parameter.positional_only:
                passed.append(value)
            elif parameter.name in FILLED and not (parameter.required or parameter.literal):
                # Its default cannot be copied here, so it is left in force unless one is given.
                name = parameter.name
                passed.append(f'**({{}} if {name} is None else {{"{name}": {value}}})')
            else:
                passed.append(f"{parameter.name}={value}")
        name = self._imports.name(symbol)
        if not symbol.takes_samples:
            self.body += _call(f"{variable} = {name}", passed, indent="    ")
        elif passed:
            self._imports.standard.add("from functools import partial")
            self.body += _call(f"{variable} = partial", [name, *passed], indent="    ")
        else:
            self.body.append(f"    {variable} = {name}")
        self._built.add(variable)

    def function(self, name: str, *first: str) -> str:
        defaults = {argument: self._default(argument) for argument in self.arguments}
        optional = [f"{argument}={default}" for argument, default in defaults.items() if default]
        signature = _call(f"def {name}", [*first, *self.required(), *optional], ":")
        return "\n".join([*signature, *self.body])

    def required(self) -> dict[str, str]:
        askers = {}
        for name, [(symbol, parameter), *_] in self.arguments.items():
            if self._default(name) is None:
                askers[name] = f"{parameter.annotation}, for {symbol.name}".removeprefix(", ")
        return askers

    def _default(self, name: str) -> str | None:
        uses = [parameter for _, parameter in self.arguments[name]]
        for parameter in uses:
            if parameter.literal and parameter.literal != "None":
                return re.sub(r"""^'([^'"]*)'$""", r'"\1"', parameter.literal)
        return None if any(parameter.required for parameter in uses) else "None"

    def _value(self, parameter: Parameter, within: tuple[Symbol, ...]) -> str | None:
        name, annotation, owner = parameter.name, parameter.annotation, within[-1]
        if name == "device":
            return self._torch('device("cpu")') if annotation == "torch.device" else '"cpu"'
        if name not in FILLED:
            if not parameter.required:
                return None
            if name in self._built:
                return name
            if annotation == "torch.dtype" or (name == "dtype" and self._is_torch(annotation)):
                return self._torch("float32")
            if constant := self._constant(name, owner):
                return self._imports.name(constant, avoiding=name)
            if part := self._class(parameter, within):
                self.wired = True
                self.build(name, part, within)
                return name
        self.arguments[name].append((owner, parameter))
        if annotation in ("Path", "pathlib.Path") and parameter.literal != "None":
            self._imports.standard.add("from pathlib import Path")
            return f"Path({name})"
        return name

    def _is_torch(self, annotation: str) -> bool:
        return not annotation and self._project.uses_torch

    def _torch(self, attribute: str) -> str:
        self._imports.libraries.add("import torch")
        return f"torch.{attribute}"

    def _constant(self, name: str, owner: Symbol) -> Symbol | None:
        def meaning(text: str) -> list[str]:
            return [word for word in words(text) if word not in ("type", "name")]

        # A plain setting in another file may stand in a script, which importing would start.
        for constant in nearest_first(self._project.constants, owner):
            if "to" in words(name) and meaning(constant.name) == meaning(name):
                return constant
            if constant.name == name.upper() and constant.path == owner.path:
                return constant
        return None

    def _class(self, parameter: Parameter, within: tuple[Symbol, ...]) -> Symbol | None:
        classes = nearest_first((c for c in self._project.classes if c not in within), within[-1])
        hinted = re.sub(r"Optional\[(.*)\]", r"\1", parameter.annotation).split("|")
        names = {hint.strip(" '").rpartition(".")[2] for hint in hinted}
        exact = [found for found in classes if found.name in names]
        # An annotation such as `BaseFetcher` may name an interface, and `str` rules a class out.
        noun = words(parameter.name)[-1:]
        is_open = names & {"", "Any", "object"} or any(words(n)[-1:] == noun for n in names)
        alike = [found for found in classes if words(found.name)[-1:] == noun]
        is_foreign = "." in parameter.annotation or "Path" in names
        return next(iter(exact or (alike if noun and is_open and not is_foreign else [])), None)


def _call(start: str, arguments: list[str], end: str = "", indent: str = "") -> list[str]:
    line = f"{indent}{start}({', '.join(arguments)}){end}"
    if len(line) <= _WIDTH:
        return [line]
    return [f"{indent}{start}(", *(f"{indent}    {a}," for a in arguments), f"{indent}){end}"]
