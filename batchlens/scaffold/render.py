"""The text of lens.py and batchlens.toml."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from batchlens.core.printable import visible
from batchlens.scaffold.imports import CONFIG, LENS, Imports, quoted
from batchlens.scaffold.project import (
    Project,
    Symbol,
)
from batchlens.scaffold.wiring import FILLED, Wiring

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
    imports = Imports()
    pipeline, collating = Wiring(project, imports), Wiring(project, imports)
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
            Wiring(project, Imports(), collating.arguments).build("_", collator)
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
    trial = Wiring(project, Imports())
    trial.build("_", collator)
    return collator not in project.classes or trial.wired


def _config(settings: dict[str, str], to_set: dict[str, str]) -> str:
    lines = ["version = 1", *(f"{key} = {quoted(value)}" for key, value in settings.items())]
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
