"""Generate calls to a project's constructors, guessing each argument from its name."""

from __future__ import annotations

import re
from collections import defaultdict

from batchlens.scaffold.imports import Imports
from batchlens.scaffold.project import Parameter, ProjectSymbols, Symbol, name_words, nearest_first

SUPPLIED = ("cache_dir", "max_seq_len", "tokenizer", "clickhouse_client", "neo4j_driver")
"""The arguments that batchlens passes to the user's code by name."""
_WIDTH = 100


class FunctionBuilder:
    """One generated function: the calls in its body, and the parameters that those need."""

    def __init__(self, project: ProjectSymbols, imports: Imports) -> None:
        self.body: list[str] = []
        self.arguments: dict[str, list[tuple[Symbol, Parameter]]] = defaultdict(list)
        self.builds_values = False  # Whether any value is more than an argument passed on.
        self._project = project
        self._imports = imports
        self._built: set[str] = set()

    def build(self, variable: str, symbol: Symbol, callers: tuple[Symbol, ...] = ()) -> None:
        passed = []
        for parameter in symbol.parameters:
            value = self._value(parameter, (*callers, symbol))
            if value is None:
                continue
            self.builds_values |= value != parameter.name
            if parameter.positional_only:
                passed.append(value)
            elif parameter.name in SUPPLIED and not (parameter.required or parameter.literal):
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
        needed_by = {}
        for name, [(symbol, parameter), *_] in self.arguments.items():
            if self._default(name) is None:
                needed_by[name] = f"{parameter.annotation}, for {symbol.name}".removeprefix(", ")
        return needed_by

    def _default(self, name: str) -> str | None:
        uses = [parameter for _, parameter in self.arguments[name]]
        for parameter in uses:
            if parameter.literal and parameter.literal != "None":
                return re.sub(r"""^'([^'"]*)'$""", r'"\1"', parameter.literal)
        return None if any(parameter.required for parameter in uses) else "None"

    def _value(self, parameter: Parameter, callers: tuple[Symbol, ...]) -> str | None:
        name, annotation, owner = parameter.name, parameter.annotation, callers[-1]
        if name == "device":
            return self._torch('device("cpu")') if annotation == "torch.device" else '"cpu"'
        if name not in SUPPLIED:
            if not parameter.required:
                return None
            if name in self._built:
                return name
            is_bare_dtype = name == "dtype" and not annotation
            if annotation == "torch.dtype" or (is_bare_dtype and self._project.uses_torch):
                return self._torch("float32")
            if constant := self._constant(name, owner):
                return self._imports.name(constant, avoiding=name)
            if part := self._class(parameter, callers):
                self.builds_values = True
                self.build(name, part, callers)
                return name
        self.arguments[name].append((owner, parameter))
        if annotation in ("Path", "pathlib.Path") and parameter.literal != "None":
            self._imports.standard.add("from pathlib import Path")
            return f"Path({name})"
        return name

    def _torch(self, attribute: str) -> str:
        self._imports.libraries.add("import torch")
        return f"torch.{attribute}"

    def _constant(self, name: str, owner: Symbol) -> Symbol | None:
        def meaning(text: str) -> list[str]:
            return [word for word in name_words(text) if word not in ("type", "name")]

        # Take a plain constant only from the same file: importing another might run a script.
        for constant in nearest_first(self._project.constants, owner):
            if "to" in name_words(name) and meaning(constant.name) == meaning(name):
                return constant
            if constant.name == name.upper() and constant.path == owner.path:
                return constant
        return None

    def _class(self, parameter: Parameter, callers: tuple[Symbol, ...]) -> Symbol | None:
        classes = nearest_first((c for c in self._project.classes if c not in callers), callers[-1])
        hints = re.sub(r"Optional\[(.*)\]", r"\1", parameter.annotation).split("|")
        names = {hint.strip(" '").rpartition(".")[2] for hint in hints}
        matches = [found for found in classes if found.name in names]
        # An annotation such as `BaseFetcher` may name an interface, and `str` rules a class out.
        noun = name_words(parameter.name)[-1:]
        is_untyped = names & {"", "Any", "object"}
        is_interface = any(name_words(name)[-1:] == noun for name in names)
        is_foreign = "." in parameter.annotation or "Path" in names
        if not matches and noun and (is_untyped or is_interface) and not is_foreign:
            matches = [found for found in classes if name_words(found.name)[-1:] == noun]
        return matches[0] if matches else None


def _call(start: str, arguments: list[str], end: str = "", indent: str = "") -> list[str]:
    line = f"{indent}{start}({', '.join(arguments)}){end}"
    if len(line) <= _WIDTH:
        return [line]
    return [f"{indent}{start}(", *(f"{indent}    {a}," for a in arguments), f"{indent}){end}"]
