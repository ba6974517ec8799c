"""Refuse a query that this data cannot answer, since zero matches would look like an answer."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from batchlens.checks.registry import rule_named
from batchlens.checks.setting import Setting
from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.reading.sample import Reading
from batchlens.core.rollouts import measures
from batchlens.core.values import flattened, is_float, leaves
from batchlens.loaders.dataset import Dataset
from batchlens.search import expression
from batchlens.search.class_names import with_class_ids
from batchlens.search.evaluation import NUMBER, TEXT, FieldUse
from batchlens.search.expression import (
    FINDING_COUNTS,
    LOSS_MEASURES,
    MEASURES,
    SEQ2SEQ_LENGTHS,
    Name,
    Search,
)
from batchlens.search.query import Query

_SAMPLES_FOR_NAMES = 64
LOSS = "loss"
_ROLLOUT_HINTS = {
    measures.REWARD: "If a field holds it, name it with --field reward=NAME.",
    measures.ADVANTAGE: "If a field holds it, name it with --field advantage=NAME.",
    measures.ENDED: "It takes a field such as finish_reason, or token ids and their --tokenizer.",
    measures.LOGPROB_GAP: "It takes the log-probabilities of both the sampler and the trainer.",
}


def _built_ins(dataset: Dataset) -> tuple[str, ...]:
    return (*MEASURES, *FINDING_COUNTS, *([] if dataset.request.scores is None else [LOSS]))


def asks_for_scores(query: Query, dataset: Dataset) -> bool:
    return dataset.request.scores is not None and LOSS in query.bare_names


def _first_rows(query: Query, dataset: Dataset) -> Iterator[Reading]:
    for index in range(_SAMPLES_FOR_NAMES):
        if dataset.can_read_ahead and dataset.split.reaches(index):
            with suppress(SampleError):
                if query.collated:
                    yield from dataset.collated_rows(dataset.batch_at(index))
                else:
                    yield dataset.reading(index)


def _first_values(query: Query, dataset: Dataset, wanted: set[str]) -> dict[str, Any]:
    """A value of each field, from as few samples as it takes to see what the wanted ones hold."""
    values: dict[str, Any] = {}
    for row in _first_rows(query, dataset) if wanted else ():
        for path, value in leaves(row.sample.fields):
            values[path] = values[path] if _shows_type(values.get(path)) else value
        if all(_shows_type(values.get(name)) for name in wanted):
            break
    return values


def _rollout_names(query: Query, dataset: Dataset, convention: Convention) -> list[str]:
    """The measures that the first rollouts have, from as few as show those that the query names."""
    if not convention.rollouts:
        return []
    names: dict[str, Any] = {}
    for row in _first_rows(query, dataset):
        names |= measures.measures_of(row)
        if all(name in names for name in query.bare_names if measures.is_measure(name)):
            break
    return [*names, *measures.GROUP_MEASURES]


def _shows_type(value: Any) -> bool:
    """An array of one element may stand for a number, or be a short row."""
    is_ambiguous = isinstance(value, np.ndarray) and value.ndim and value.size < 2
    return value is not None and not is_ambiguous


def preferring_fields(query: Query, dataset: Dataset, convention: Convention) -> Query:
    """The query with names such as `input_length` read as fields, if the data has them."""
    used = query.bare_names.intersection(SEQ2SEQ_LENGTHS)
    if convention.rollouts:
        named = query.bare_names.intersection(measures.ROLLOUT_MEASURES | measures.GROUP_MEASURES)
        known = _rollout_names(query, dataset, convention)
        used |= named - {name for name in known if measures.outranks_field(name)}
    stored = used.intersection(_first_values(query, dataset, used))
    test, sort = (expression.as_fields(node, stored) for node in (query.test, query.sort))
    return replace(query, test=test, sort=sort)


def naming_classes(query: Query, dataset: Dataset, convention: Convention) -> Query:
    """The query with the id of each class that it names."""
    names = (part for part in query.parts if isinstance(part, Name))
    fields = {part.name for part in names if part.is_field or part.name not in _built_ins(dataset)}
    classes = {path: named for path in fields if (named := convention.classes_of(path))}
    for path, value in _first_values(query, dataset, set(classes)).items():
        if (numbers := flattened(value)) is not None and is_float(numbers) and numbers.size > 1:
            classes.pop(path, None)  # It holds a flag for each class, and no ids.
    test, sort = (with_class_ids(node, classes) for node in (query.test, query.sort))
    return replace(query, test=test, sort=sort)


def _validate_fields(query: Query, dataset: Dataset, convention: Convention) -> None:
    """A misspelled name, or an array used as one value, would silently match nothing."""
    names = (part for part in query.parts if isinstance(part, Name))
    built_ins = (*_built_ins(dataset), *_rollout_names(query, dataset, convention))
    named = [part for part in names if part.is_field or part.name not in built_ins]
    fields = _first_values(query, dataset, {part.name for part in named})
    known = [*built_ins, *fields]
    if name := min(query.bare_names.difference(known), default=""):
        if name == LOSS:
            hint = "Pass --scores with the folder that `batchlens score` wrote."
            raise BatchlensError("These samples have no loss.", hint)
        if convention.rollouts and name in measures.ROLLOUT_MEASURES:
            raise BatchlensError(f"These rollouts have no {name}.", _ROLLOUT_HINTS.get(name, ""))
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The names are {', '.join(known)}."
        raise BatchlensError(
            f"There is no field {name}.",
            f'{hint} Put text in quotes, and write field("{name}") if only later samples have it.',
        )
    for name, is_field in ((part.name, part.is_field) for part in named):
        numbers = isinstance(value := fields.get(name), np.ndarray) and value.size > 1
        if (numbers or isinstance(value, list | dict)) and any(
            expression.misuses(node, name, numbers) for node in (query.test, query.sort)
        ):
            written = f'field("{name}")' if is_field else name
            raise BatchlensError(
                f"{name} holds many values, and the expression needs one there.",
                f"Write `1 in {written}` for one of them, ids(1, 2) for a run of token ids, "
                'text("…") for decoded text, or length for the count of tokens.'
                if numbers
                else f'Write `"a" in {written}` for one of them, or text("…") for stored text.',
            )


def validate(query: Query, dataset: Dataset, setting: Setting) -> None:
    convention = setting.rendered or setting.convention
    _validate_fields(query, dataset, setting.convention)
    names, kinds = query.bare_names, query.search_kinds
    if kinds & {"text", "regex"} and convention.has_tokens and dataset.tokenizer is None:
        raise BatchlensError(
            "Searching text needs a tokenizer.", "Name one with --tokenizer, or T in the app."
        )
    counted = sorted(names.intersection(MEASURES) - {"index"}) + list(kinds & {"ids"})
    if counted and convention.task is Task.UNKNOWN:
        raise BatchlensError(
            f"These samples hold no token ids, so they have no {counted[0]}.",
            "For text, name a tokenizer with --tokenizer, or search your collator's rows with "
            "--collate and --stage batch. "
            "If a field holds ids, name it with --field input=NAME.",
        )
    if "target_length" in names and convention.task is not Task.SEQ2SEQ:
        raise BatchlensError(
            "These samples are not seq2seq, so they have no target_length.",
            "trained_tokens counts the tokens that are trained.",
        )
    if (
        "input_length" in names
        and convention.task is Task.SEQ2SEQ
        and Role.INPUT not in convention.roles
    ):
        raise BatchlensError(
            "The input of these samples is not tokens, so they have no input_length.",
            "target_length counts the tokens of the target.",
        )
    if (trained := names.intersection(LOSS_MEASURES)) and not convention.has_loss:
        raise BatchlensError(
            f"These samples have no labels or loss mask, so they have no {min(trained)}.",
            "If a collator makes the labels, search its rows with --collate and --stage batch. "
            "If a field holds them, name it with --field labels=NAME.",
        )
    if "event" in kinds and not convention.is_events:
        raise BatchlensError("These samples hold no events.", "Search for text or ids.")
    for name in _rules_in(query):
        if (exact := rule_named(name).name) != name:
            raise BatchlensError(f"The rule is spelled {exact}.")


def _rules_in(query: Query) -> list[str]:
    return [p.wanted[0] for p in query.parts if isinstance(p, Search) and p.kind == "has"]


def shadowed_fields(query: Query, dataset: Dataset) -> list[str]:
    """The built-in names in a query that are also fields of the first sample."""
    with suppress(SampleError):
        if used := query.bare_names.intersection(_built_ins(dataset)).difference(SEQ2SEQ_LENGTHS):
            return sorted(used.intersection(dataset.split.sample(0).fields))
    return []


def require_comparable(uses: Collection[FieldUse]) -> None:
    """Refuse a field whose values never had the type that the expression expects."""
    agreed = {(use.field, use.expected) for use in uses if use.actual == use.expected}
    for name, actual, expected in sorted(uses):
        if (name, expected) not in agreed:
            hints = {
                TEXT: "Put the value in quotes.",
                NUMBER: "Write a number, True or False without quotes. For a class, use its id, "
                "or pass a --model whose id2label names it.",
            }
            raise BatchlensError(
                f"{name} holds {actual}, but the expression expects {expected}.",
                hints.get(actual, "Only numbers and text can be compared."),
            )


def require_fields_seen(query: Query, dataset: Dataset, seen: Collection[str]) -> None:
    """`field("…")` is checked after the search, since only later samples may have the field."""
    unseen = {p.name for p in query.parts if isinstance(p, Name) and p.is_field} - set(seen)
    if unseen and (unseen := unseen - _first_values(query, dataset, unseen).keys()):
        raise BatchlensError(f"No sample has a field {min(unseen)}.", "Check its spelling.")


def require_rules_ran(query: Query, skipped: Mapping[str, str]) -> None:
    for rule in _rules_in(query):
        if rule in skipped:
            raise BatchlensError(f"The rule {rule} cannot run on this data ({skipped[rule]}).")
