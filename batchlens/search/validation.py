"""Refuse a query that this data cannot answer, since no match would look like a result."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from batchlens.checks.registry import rule_named
from batchlens.checks.setting import Setting
from batchlens.core.conventions.convention import Task
from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.values import leaves
from batchlens.loaders.dataset import Dataset
from batchlens.search import expression
from batchlens.search.evaluation import NUMBER, TEXT, Use
from batchlens.search.expression import MEASURES, OF_FINDINGS, Name, Search
from batchlens.search.query import Query

_NAMING_SAMPLES = 64


def _first_values(query: Query, dataset: Dataset, wanted: set[str]) -> dict[str, Any]:
    """A value of each field, from as few samples as it takes to see what the wanted ones hold."""
    values: dict[str, Any] = {}
    for index in range(_NAMING_SAMPLES):
        if all(_is_telling(values.get(name)) for name in wanted):
            break
        if dataset.reads_freely and dataset.split.reaches(index):
            with suppress(SampleError):
                rows = (
                    dataset.collated_rows(dataset.batch_at(index))
                    if query.collated
                    else [dataset.reading(index)]
                )
                for path, value in (leaf for row in rows for leaf in leaves(row.sample.fields)):
                    values[path] = values[path] if _is_telling(values.get(path)) else value
    return values


def _is_telling(value: Any) -> bool:
    """An array of one element may stand for a number, or be a short row."""
    return value is not None and not (
        isinstance(value, np.ndarray) and value.ndim and value.size < 2
    )


def _vet_fields(query: Query, dataset: Dataset) -> None:
    """A misspelled name would match nothing, and look like a clean result. So would an array."""
    own = (*MEASURES, *OF_FINDINGS)
    named = [p for p in query.parts if isinstance(p, Name) and (p.is_field or p.name not in own)]
    fields = _first_values(query, dataset, {part.name for part in named})
    for name in sorted(query.bare_names.difference(own, fields)):
        close = difflib.get_close_matches(name, [*own, *fields], n=1)
        hint = (
            f"Did you mean {close[0]}?" if close else f"The names are {', '.join([*own, *fields])}."
        )
        raise BatchlensError(
            f"There is no field {name}.",
            f'{hint} Put text in quotes, and write field("{name}") if only later samples have it.',
        )
    for name, is_field in ((part.name, part.is_field) for part in named):
        numbers = isinstance(value := fields.get(name), np.ndarray) and value.size > 1
        if (numbers or isinstance(value, list | dict)) and any(
            expression.misuses(node, name, numbers) for node in (query.test, query.sort)
        ):
            spelled = f'field("{name}")' if is_field else name
            raise BatchlensError(
                f"{name} holds many values, and the expression needs one there.",
                f"Write `1 in {spelled}` for one of them, ids(1, 2) for a run of token ids, "
                'text("…") for decoded text, or length for the count of tokens.'
                if numbers
                else f'Write `"a" in {spelled}` for one of them, or text("…") for stored text.',
            )


def vet(query: Query, dataset: Dataset, setting: Setting) -> None:
    convention = setting.convention
    _vet_fields(query, dataset)
    names, kinds = query.bare_names, query.search_kinds
    if kinds & {"text", "regex"} and convention.has_tokens and dataset.tokenizer is None:
        raise BatchlensError(
            "Searching text needs a tokenizer.", "Name one with --tokenizer, or T in the app."
        )
    counted = sorted(names.intersection(MEASURES) - {"index"}) + ["ids"] * ("ids" in kinds)
    if counted and convention.task is Task.UNKNOWN:
        raise BatchlensError(
            f"These samples hold no token ids, so they have no {counted[0]}.",
            "For text, search your collator's rows with --collate and --stage batch. "
            "If a field holds ids, name it with --field input=NAME.",
        )
    if (trained := names & {"trained", "trained_tokens"}) and not setting.has_loss:
        raise BatchlensError(
            f"These samples have no labels or loss mask, so they have no {min(trained)}.",
            "If a collator makes the labels, search its rows with --collate and --stage batch. "
            "If a field holds them, name it with --field labels=NAME.",
        )
    if "event" in kinds and not convention.is_events:
        raise BatchlensError("These samples hold no events.", "Search for text or ids.")
    for part in query.parts:
        if (
            isinstance(part, Search)
            and part.kind == "has"
            and rule_named(part.wanted[0]).name != part.wanted[0]
        ):
            raise BatchlensError(f"The rule is spelled {rule_named(part.wanted[0]).name}.")


def shadowed_fields(query: Query, dataset: Dataset) -> list[str]:
    """The measures in a query whose names the first sample has as fields too."""
    with suppress(SampleError):
        if own := query.bare_names.intersection((*MEASURES, *OF_FINDINGS)):
            return sorted(own.intersection(dataset.split.sample(0).fields))
    return []


def require_comparable(uses: Collection[Use]) -> None:
    """A field whose values were never of the type that the expression gives it."""
    agreed = {(use.field, use.wanted) for use in uses if use.held == use.wanted}
    for name, held, wanted in sorted(uses):
        if (name, wanted) not in agreed:
            hints = {
                TEXT: "Put the value in quotes.",
                NUMBER: "Write a number, True or False without quotes. A class goes by its number.",
            }
            raise BatchlensError(
                f"{name} holds {held}, and the expression takes it for {wanted}.",
                hints.get(held, "Only numbers and text can be compared."),
            )


def require_seen(query: Query, dataset: Dataset, seen: Collection[str]) -> None:
    """After a search. `field("…")` is not refused before, since only later samples may have it."""
    unseen = {p.name for p in query.parts if isinstance(p, Name) and p.is_field} - set(seen)
    if unseen and (unseen := unseen - _first_values(query, dataset, unseen).keys()):
        raise BatchlensError(f"No sample has a field {min(unseen)}.", "Check its spelling.")


def require_run(query: Query, skipped: Mapping[str, str]) -> None:
    for part in query.parts:
        if isinstance(part, Search) and part.kind == "has" and (rule := part.wanted[0]) in skipped:
            raise BatchlensError(f"The rule {rule} cannot run on this data ({skipped[rule]}).")
