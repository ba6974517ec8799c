"""Choose what lens.py builds, and write it."""

from __future__ import annotations

import ast
from pathlib import Path
from typing import NamedTuple

from batchlens.core.errors import BatchlensError
from batchlens.core.printable import visible
from batchlens.scaffold.guessing import build, event_names, find_classes
from batchlens.scaffold.loaders import find_loaders, trace_loader
from batchlens.scaffold.modules import LENS, Project
from batchlens.scaffold.render import Lens
from batchlens.scaffold.syntax import last_name
from batchlens.scaffold.trace import Trace

_HEADING = '''"""What batchlens runs. It comes from your source: make it build what training does.

batchlens fills each parameter by name, from `--set NAME=VALUE` or [set] in batchlens.toml.
One that is marked UNKNOWN has no default, so nothing runs until you give it a value.
"""'''
_TEMPLATE = f"""

def pipeline():
    # Return a dataset, a DataLoader, a list of samples or a mapping of splits.
    raise NotImplementedError("Build your dataset in pipeline(), in {LENS}.")
"""


class Plan(NamedTuple):
    text: str
    found: dict[str, str]  # What it was made from, by label.
    settings: dict[str, str]  # What runs it, by the setting's name.
    unknown: list[str]
    defaults: dict[str, str]
    writers: list[str]  # The functions that it calls and that write files.


def plan(folder: Path, script: Path | None) -> Plan:
    project, lens = Project(folder), Lens()
    trace = Trace(project)
    found: dict[str, str] = {}
    settings: dict[str, str] = {}
    loaders = find_loaders(project)
    others = [f"{module.path}:{call.lineno}" for module, call in loaders]
    if script:
        loaders = [each for each in loaders if each[0].path.resolve() == script.resolve()]
        if not loaders:
            hint = f"There is one at {others[0]}." if others else "Run `batchlens init` alone."
            raise BatchlensError(f"No DataLoader or Trainer was found in {script}.", hint)
    if loaders:
        module, call = loaders[0]
        found[last_name(call)] = f"{module.path}:{call.lineno}"
        others.remove(found[last_name(call)])
        lens.add_function("pipeline", trace, trace_loader(trace, module, call))
        settings["source"] = f"{LENS}:pipeline"
    else:
        datasets, collators = find_classes(project)
        others = [f"{module.path}:{node.name}" for module, node in datasets[1:] + collators[1:]]
        for label, classes in (("Dataset", datasets), ("Collator", collators)):
            if classes:
                found[label] = f"{classes[0][0].path}:{classes[0][1].name}"
        if datasets:
            result = build(trace, "dataset", datasets[0])
            if collators and "torch" in project.packages:
                collate = ast.keyword("collate_fn", build(trace, "collator", collators.pop(0)))
                size = ast.keyword("batch_size", ast.Constant(4))
                loader = trace.library("torch.utils.data.DataLoader")
                result, collators = ast.Call(loader, [result], [size, collate]), []
            lens.add_function("pipeline", trace, result)
            settings["source"] = f"{LENS}:pipeline"
        if collators:
            trace = Trace(project)
            lens.add_function("make_collator", trace, build(trace, "collator", collators[0]))
            settings["collate"] = f"{LENS}:make_collator"
    if settings and (names := event_names(project)):
        found["Event names"] = settings["event-names"] = f"{names[0].path}:{names[1]}"

    listed = "".join(f"\n#   {visible(other)}" for other in others[:10])
    text = lens.text(f"{_HEADING}\n\n# Also found:{listed}" if others else _HEADING)
    template = "" if "source" in settings else _TEMPLATE
    return Plan(text + template, found, settings, lens.unknown, lens.defaults, sorted(lens.writers))
