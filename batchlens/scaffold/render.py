"""The text of lens.py and batchlens.toml, with constructors wired as far as names tell."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from batchlens.core.printable import visible
from batchlens.scaffold.discover import (
    Parameter,
    Project,
    Symbol,
    is_identifier,
    nearest_first,
    words,
)

LENS = "lens.py"
CONFIG = "batchlens.toml"
FILLED = ("cache_dir", "max_seq_len", "tokenizer", "clickhouse_client", "neo4j_driver")
_WIDTH = 100
_HEADING = f'''"""What batchlens runs. This is a first guess: make it build what training does.

batchlens fills these arguments by name:
{", ".join(FILLED)},
and any given by `--set NAME=VALUE` or under [set] in {CONFIG}.
"""'''
_PLACEHOLDER = [
    "    # Return a dataset, a DataLoader, a list of samples or a mapping of splits.",
    f'    raise NotImplementedError("Build your dataset in pipeline(), in {LENS}.")',
]


@dataclass(frozen=True)
class Scaffold:
    files: dict[str, str]
    to_set: dict[str, str]  # Each argument that only the user knows, with what asks for it.
    to_flag: tuple[str, ...]  # Those that batchlens fills, but only if it is given a flag.


def render(project: Project) -> Scaffold:
    imports = _Imports()
    pipeline, collating = _Wiring(project, imports), _Wiring(project, imports)
    settings = {"source": f"{LENS}:pipeline"}
    dataset = project.datasets[0] if project.datasets else None
    collator = project.collators[0] if project.collators else None

    if dataset is None:
        pipeline.body += _PLACEHOLDER
    else:
        pipeline.build("dataset", dataset)
        if collator and project.uses_torch:
            imports.libraries.add("from torch.utils.data import DataLoader")
            pipeline.build("collator", collator)
            pipeline.body += ["    return DataLoader(dataset, batch_size=4, collate_fn=collator)"]
        else:
            pipeline.body += ["    return dataset"]
    definitions = [pipeline.function("pipeline")]

    if collator and not (dataset and project.uses_torch):
        if _needs_wiring(project, collator):
            collating.build("self.collate", collator)
            call = "def __call__(self, samples):\n    return self.collate(samples)"
            methods = f"{collating.function('__init__', 'self')}\n\n{call}"
            definitions.append("class Collator:\n" + re.sub(r"(?m)^(?=.)", "    ", methods))
            settings["collate"] = f"{Path(LENS).stem}:Collator"
        else:
            _Wiring(project, _Imports(), collating.arguments).build("_", collator)
            settings["collate"] = imports.reference(collator)
    if project.event_names:
        settings["event-names"] = imports.reference(project.event_names)

    required = collating.required() | pipeline.required()
    to_set = {name: asker for name, asker in required.items() if name not in FILLED}
    top = "\n\n".join(filter(None, [_HEADING, *imports.blocks(), _alternatives(project)]))
    return Scaffold(
        files={LENS: "\n\n\n".join([top, *definitions]) + "\n", CONFIG: _config(settings, to_set)},
        to_set=to_set,
        to_flag=tuple(name for name in FILLED[:3] if name in required),
    )


def _needs_wiring(project: Project, collator: Symbol) -> bool:
    """batchlens can call a plain collate function, and build a class from its arguments' names."""
    if collator.takes_samples:
        return any(p.required or p.name in FILLED for p in collator.parameters)
    trial = _Wiring(project, _Imports())
    trial.build("_", collator)
    return collator not in project.classes or trial.wired


def _config(settings: dict[str, str], to_set: dict[str, str]) -> str:
    lines = ["version = 1", *(f"{key} = {_quoted(value)}" for key, value in settings.items())]
    if to_set:
        lines += ["", "# These have no default. Uncomment each, and give it a value.", "[set]"]
        lines += [f"# {name} =   # {visible(asker)}" for name, asker in to_set.items()]
    return "\n".join(lines) + "\n"


def _alternatives(project: Project) -> str:
    lines = []
    for noun, found in (("datasets", project.datasets), ("collators", project.collators)):
        if found[1:]:
            lines += [f"# Other {noun}:", *(f"#   {visible(str(other))}" for other in found[1:])]
    return "\n".join(lines)


def _quoted(text: str) -> str:
    """A string as Python writes it, and for any ordinary text as TOML does."""
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)


def _call(start: str, arguments: list[str], end: str = "", indent: str = "") -> list[str]:
    line = f"{indent}{start}({', '.join(arguments)}){end}"
    if len(line) <= _WIDTH:
        return [line]
    return [f"{indent}{start}(", *(f"{indent}    {a}," for a in arguments), f"{indent}){end}"]


class _Imports:
    def __init__(self) -> None:
        self.standard: set[str] = set()
        self.libraries: set[str] = set()
        self._names: dict[Symbol, str] = {}
        self._for_settings: set[Symbol] = set()

    def name(self, symbol: Symbol, avoiding: str = "") -> str:
        if symbol not in self._names:
            taken = {"Collator", "DataLoader", "Path", "collator", "dataset", "pipeline", avoiding}
            name = symbol.name
            while name in taken or name in self._names.values():
                name += "_"
            self._names[symbol] = name
        return self._names[symbol]

    def reference(self, symbol: Symbol) -> str:
        """For the settings. What is not on the path without lens.py is reached through it."""
        if symbol.root == Path() and all(map(is_identifier, symbol.module.split("."))):
            return f"{symbol.module}:{symbol.name}"
        if symbol not in self._names:
            self._for_settings.add(symbol)
        return f"{Path(LENS).stem}:{self.name(symbol)}"

    def blocks(self) -> list[str]:
        standard, own, dynamic = set(self.standard), [], []
        for symbol, name in self._names.items():
            note = f"  # {CONFIG} names it." if symbol in self._for_settings else ""
            if all(map(is_identifier, symbol.module.split("."))):
                alias = f" as {name}" if name != symbol.name else ""
                own.append(f"from {symbol.module} import {symbol.name}{alias}{note}")
            else:
                standard.add("from importlib import import_module")
                dynamic.append(f"{name} = import_module({_quoted(symbol.module)}).{symbol.name}")
        paths = [
            f"sys.path.insert(0, str(Path(__file__).parent / {_quoted(root.as_posix())}))"
            for root in sorted({symbol.root for symbol in self._names} - {Path()})
        ]
        if paths:
            standard |= {"import sys", "from pathlib import Path"}
        groups = (standard, self.libraries, paths, own, dynamic)
        return ["\n".join(sorted(g, key=lambda s: (s.startswith("from"), s))) for g in groups]


_Arguments = dict[str, list[tuple[Symbol, Parameter]]]


class _Wiring:
    """One generated function: the calls in its body, and the arguments that they leave open."""

    def __init__(
        self, project: Project, imports: _Imports, arguments: _Arguments | None = None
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
