"""The text of lens.py and batchlens.toml."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from batchlens.core.printable import visible
from batchlens.scaffold.imports import LENS, Imports, quoted
from batchlens.scaffold.project import ProjectSymbols, Symbol
from batchlens.scaffold.wiring import SUPPLIED, FunctionBuilder
from batchlens.settings.files import CONFIG_NAME

_HEADING = f'''"""What batchlens runs. This is a first guess: make it build what training does.

batchlens fills these arguments by name:
{", ".join(SUPPLIED)},
and any given by `--set NAME=VALUE` or under [set] in {CONFIG_NAME}.
"""'''
_PLACEHOLDER = [
    "    # Return a dataset, a DataLoader, a list of samples or a mapping of splits.",
    f'    raise NotImplementedError("Build your dataset in pipeline(), in {LENS}.")',
]


class Scaffold(NamedTuple):
    lens: str
    config: str
    needs_set: dict[str, str]  # Arguments for `--set`, each with the class that needs it.
    needs_flag: tuple[str, ...]  # Arguments that batchlens supplies only if given their flag.


def render(project: ProjectSymbols) -> Scaffold:
    imports = Imports()
    pipeline, wrapper = FunctionBuilder(project, imports), FunctionBuilder(project, imports)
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
        trial = FunctionBuilder(project, Imports())
        trial.build("_", collator)
        if _needs_wrapper(project, collator, trial):
            wrapper.build("self.collate", collator)
            call = "def __call__(self, samples):\n    return self.collate(samples)"
            methods = f"{wrapper.function('__init__', 'self')}\n\n{call}"
            definitions.append("class Collator:\n" + re.sub(r"(?m)^(?=.)", "    ", methods))
            settings["collate"] = f"{Path(LENS).stem}:Collator"
        else:
            wrapper = trial  # It is not written, but its arguments are still required.
            settings["collate"] = imports.reference(collator)
    if project.event_names:
        settings["event-names"] = imports.reference(project.event_names)

    required = wrapper.required() | pipeline.required()
    needs_set = {name: needed_by for name, needed_by in required.items() if name not in SUPPLIED}
    top = "\n\n".join(filter(None, [_HEADING, *imports.blocks(), _alternatives(project)]))
    lens = "\n\n\n".join([top, *definitions]) + "\n"
    needs_flag = tuple(name for name in SUPPLIED[:3] if name in required)
    return Scaffold(lens, _config(settings, needs_set), needs_set, needs_flag)


def _needs_wrapper(project: ProjectSymbols, collator: Symbol, trial: FunctionBuilder) -> bool:
    """batchlens can call a plain collate function, and build a class from its arguments' names."""
    if collator.takes_samples:
        return any(p.required or p.name in SUPPLIED for p in collator.parameters)
    return collator not in project.classes or trial.builds_values


def _config(settings: dict[str, str], needs_set: dict[str, str]) -> str:
    lines = ["version = 1", *(f"{key} = {quoted(value)}" for key, value in settings.items())]
    if needs_set:
        lines += ["", "# These have no default. Uncomment each, and give it a value.", "[set]"]
        lines += [f"# {name} =   # {visible(needed_by)}" for name, needed_by in needs_set.items()]
    return "\n".join(lines) + "\n"


def _alternatives(project: ProjectSymbols) -> str:
    lines = []
    for noun, found in (("datasets", project.datasets), ("collators", project.collators)):
        if found[1:]:
            lines += [f"# Other {noun}:", *(f"#   {visible(str(other))}" for other in found[1:])]
    return "\n".join(lines)
