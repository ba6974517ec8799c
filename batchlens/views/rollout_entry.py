"""A rollout's line in the list: its measures and its completion, with the prompt set apart."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.conventions.roles import COMPLETION_FIELDS
from batchlens.core.reading.sample import Reading, Track
from batchlens.core.reading.turns import turns
from batchlens.core.rollouts import measures, texts
from batchlens.core.rollouts.block import rollout_of
from batchlens.views.cells import field_cells
from batchlens.views.summary import ListEntry, list_entry, preview_words

_TOKENS = 120
_CHARACTERS = 600
_ENDING_TOKENS = 12
_SEARCHED_PROMPT_TOKENS = 4096


def rollout_cells(reading: Reading) -> dict[str, Any]:
    """Its measures, as an expression gets them."""
    stored, values = field_cells(reading), measures.measures_of(reading)
    return {n: v for n, v in values.items() if measures.outranks_field(n) or stored.get(n) is None}


def rollout_entry(reading: Reading) -> ListEntry:
    entry = list_entry(reading)
    if reading.problems:
        return entry
    cells = {**entry.cells, **rollout_cells(reading)}
    prompt, completion, ending = _from_tokens(reading) if reading.tracks else _from_text(reading)
    shown = {*texts.PROMPT_FIELDS, *COMPLETION_FIELDS, *part_paths(cells)}
    plain = [name for name in entry.plain_fields if name not in shown and _tells(name, cells)]
    step = reading.convention.roles.get(Role.STEP)
    return entry._replace(
        prompt=prompt,
        is_text=not reading.tracks,
        preview=completion[:200] or "(empty)",
        opening=completion,
        ending=ending,
        cells=cells,
        plain_fields=[*plain, step] if step in cells else plain,
        broken=False,  # Trainers clear the mask of a rollout on purpose. The rules judge that.
    )


def _tells(name: str, cells: Mapping[str, Any]) -> bool:
    """Trainers store counters, and copies of the reward, beside a rollout."""
    is_copy = "reward" in name and cells[name] == cells.get(measures.REWARD)
    return not is_copy and type(cells[name]) is not int


def part_paths(cells: Mapping[str, Any]) -> list[str]:
    """The other names that the parts of a reward may be stored under."""
    parts = [name.removeprefix(measures.PART) for name in cells if name.startswith(measures.PART)]
    return [start + part for part in parts for start in ("", "reward.", "reward_parts.")]


def _from_text(reading: Reading) -> tuple[str, str, str]:
    sample = reading.sample
    completion = texts.completion_text(sample.get(texts.completion_field(sample))) or ""
    prompt, opening, ending = (
        " ".join(text.split())
        for text in (
            texts.question_of(sample)[:_CHARACTERS],
            completion[:_CHARACTERS],
            completion[-4 * _ENDING_TOKENS :],
        )
    )
    return prompt, opening, ending


def _from_tokens(reading: Reading) -> tuple[str, str, str]:
    if (track := (rollout := rollout_of(reading)).track) is None:
        return preview_words(reading.tracks[0].unpadded[:_TOKENS], reading), "", ""
    ids = rollout.prompt_ids(0)[-_SEARCHED_PROMPT_TOKENS:]
    found = turns(Track.of_ids("", "", ids.astype(np.int64)).row, reading.tokenizer)
    if question := next((turn for turn in found[::-1] if turn.speaker == "user"), None):
        ids = ids[question.start : question.stop]
    completion = track.ids[rollout.completion]
    return (
        preview_words(ids[:_TOKENS], reading, question is not None),
        preview_words(completion[:_TOKENS], reading),
        preview_words(completion[-_ENDING_TOKENS:], reading),
    )
