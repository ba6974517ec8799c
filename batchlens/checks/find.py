"""Find the samples of a split that match a query."""

from __future__ import annotations

import difflib
import re
import sys
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from batchlens.checks import expression
from batchlens.checks.expression import MEASURES, OF_FINDINGS, Name, Search, parts_of
from batchlens.checks.options import Options
from batchlens.checks.parallel import mapped
from batchlens.checks.registry import rule_named
from batchlens.checks.report import Finding
from batchlens.checks.scan import scan_of
from batchlens.checks.searching import SearchedRows
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Place
from batchlens.checks.walk import Headway, Step, collated_convention
from batchlens.core.block import Stretch
from batchlens.core.block_reading import BlockReading
from batchlens.core.convention import Convention, Task
from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.frozen import frozen, frozen_value
from batchlens.core.values import leaves
from batchlens.loaders.dataset import Dataset

_NAMING_SAMPLES = 64
_PREFIX = re.compile(r"(text|regex|re|ids?|event|where):\s*(.*)", re.DOTALL)
_LOOKS_LIKE_EXPRESSION = re.compile(
    rf"[(\s]*(not\s+)?[(\s]*(({'|'.join(expression.SEARCHES)}|field)\(|"
    rf"[\w.]+(\s*[-+*/%]\s*[\w.]+)*\s*([<>]=?|[=!]=)\s*\S|.+\sin\s+(findings|text|events)\b|"
    rf"[\w.]+\s+(not\s+)?in\s+[(\[])"
)


@frozen_value
class Query:
    test: Any
    sort: Any = None
    ignore_case: bool = False
    collated: bool = False
    """Whether to search what the collator returns."""

    @property
    def parts(self) -> list[Name | Search]:
        return [*parts_of(self.test), *parts_of(self.sort)]


class Match(NamedTuple):
    place: Place
    length: float
    trained: float
    key: Any = None
    """Its value of the query's `sort`."""


class Found(NamedTuple):
    matches: Sequence[Match]
    """The new ones."""
    headway: Headway
    checking: bool = False
    """The rules are still running, since the query asks about findings."""


def term(kind: str, *wanted: Any) -> Search:
    try:
        return expression.search(kind, *wanted)
    except ValueError as error:
        raise BatchlensError(f"Cannot search for that: {error}.") from None


def ids_term(text: str) -> Search:
    words = text.replace(",", " ").strip("[] ").split()
    return term(
        "ids", *(int(word) if re.fullmatch(r"-?\d{1,18}", word) else word for word in words)
    )


def typed_query(text: str) -> tuple[Query, str]:
    """What one line of the app's search box asks for, and that in words."""
    kind, rest = "text", text
    if prefix := _PREFIX.fullmatch(text):
        kind, rest = {"re": "regex", "id": "ids"}.get(prefix[1], prefix[1]), prefix[2]
    elif len(text) > 2 and text[0] == text[-1] == "/":
        kind, rest = "regex", text[1:-1]
    elif len(text) > 2 and text[0] == text[-1] == '"' and '"' not in text[1:-1]:
        rest = text[1:-1]
    elif _LOOKS_LIKE_EXPRESSION.match(text) or text.strip() in OF_FINDINGS:
        kind = "where"
    test = (
        expression.parse(rest)
        if kind == "where"
        else ids_term(rest)
        if kind == "ids"
        else term(kind, rest)
    )
    words = {
        "where": "an expression",
        "regex": "a regular expression",
        "ids": "token ids",
        "event": "an event type",
    }
    any_case = kind == "text" and rest.islower()
    return Query(test, ignore_case=any_case), words.get(kind, "text" + ", in any case" * any_case)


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
    for name in sorted({part.name for part in named if not part.is_field} - fields.keys()):
        close = difflib.get_close_matches(name, [*own, *fields], n=1)
        hint = (
            f"Did you mean {close[0]}?" if close else f"The names are {', '.join([*own, *fields])}."
        )
        raise BatchlensError(f"There is no field {name}.", f"{hint} Put text in quotes.")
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


def _vet(query: Query, dataset: Dataset, convention: Convention) -> None:
    _vet_fields(query, dataset)
    names = {p.name for p in query.parts if isinstance(p, Name) and not p.is_field}
    kinds = {part.kind for part in query.parts if isinstance(part, Search)}
    has_tokens = convention.task not in (Task.EVENTS, Task.PARITY, Task.UNKNOWN)
    if kinds & {"text", "regex"} and has_tokens and dataset.tokenizer is None:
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
    if "event" in kinds and not convention.is_events:
        raise BatchlensError("These samples hold no events.", "Search for text or ids.")
    for part in query.parts:
        if (
            isinstance(part, Search)
            and part.kind == "has"
            and rule_named(part.wanted[0]).name != part.wanted[0]
        ):
            raise BatchlensError(f"The rule is spelled {rule_named(part.wanted[0]).name}.")


def _asks_for_findings(part: Name | Search) -> bool:
    return (
        part.kind == "has"
        if isinstance(part, Search)
        else part.name in OF_FINDINGS and not part.is_field
    )


@frozen
class _Searcher:
    query: Query
    setting: Setting
    findings: Sequence[Finding]

    def __call__(self, stretch: Stretch) -> list[Match]:
        query, setting = self.query, self.setting
        readings = [BlockReading(b, setting.convention, setting.specials) for b in stretch.blocks]
        groups: list[tuple[Any, BlockReading | None]] = [(r.whole.indices, r) for r in readings]
        groups += [(np.array(sorted(stretch.failures)), None)] * bool(stretch.failures)
        matches: dict[int, Match] = {}
        for indices, reading in groups:
            rows = SearchedRows(
                indices, reading, setting.tokenizer, self.findings, query.ignore_case
            )
            matches = {m.place.index: m for m in reversed(_matches(query, rows))} | matches
        return [matches[index] for index in sorted(matches)]


def find(dataset: Dataset, query: Query, options: Options) -> Generator[Found, None, None]:
    """Matches come in index order, a stretch at a time."""
    if options.engine == "ray":
        yield from _find_on_ray(dataset, query, options)
        return
    collated = collated_convention(dataset) if query.collated else None
    convention = collated or dataset.convention
    _vet(query, dataset, convention)
    findings = yield from _findings(dataset, query, options)
    search = _Searcher(query, Setting(convention, tokenizer=dataset.tokenizer), findings)

    def look(step: Step) -> Found:
        stretch = step.collated or step.stored
        return Found(search(stretch), Headway.of(dataset, stretch.stop, options.limit))

    for found in mapped(look, options.walk(dataset, 0, collated), options.workers):
        yield found
        dataset.split.release(found.headway.done)


def _find_on_ray(dataset: Dataset, query: Query, options: Options) -> Generator[Found, None, None]:
    from batchlens.checks.distributed.cluster import connected
    from batchlens.checks.distributed.shipment import require_openable
    from batchlens.checks.distributed.spread import gathered

    require_openable(dataset)
    _vet(query, dataset, dataset.convention)
    setting = Setting(dataset.convention, tokenizer=dataset.tokenizer)
    with connected() as cluster:
        findings = yield from _findings(dataset, query, options)
        search = _Searcher(query, setting, findings)
        with closing(gathered(cluster, dataset, options, search)) as results:
            for reached, matches in results:
                yield Found(matches, Headway.of(dataset, reached, options.limit))


def _findings(
    dataset: Dataset, query: Query, options: Options
) -> Generator[Found, None, list[Finding]]:
    """Those of the split, if the query asks about them."""
    if not any(map(_asks_for_findings, query.parts)):
        return []
    if dataset.split.on_demand:
        raise BatchlensError(
            "An iterable cannot be read twice.", "`check --json` lists its findings."
        )
    # A report lists only the first samples of a finding. If that cuts one, it takes another.
    for most in (options.most, sys.maxsize):
        scan = scan_of(dataset, replace(options, most=most, split=None))
        with closing(scan.steps()) as steps:
            yield from (Found((), scan.headway, checking=True) for _ in steps)
        findings = [f for f in scan.report().findings if f.split == dataset.split_name]
        if all(not f.hits or f.count == len(f.hits.indices) for f in findings):
            break
    return findings


def _matches(query: Query, rows: SearchedRows) -> list[Match]:
    with np.errstate(all="ignore"):
        if not len(hits := np.flatnonzero(expression.truth(expression.evaluate(query.test, rows)))):
            return []
        keys = expression.evaluate(query.sort, rows)
    columns = (rows.indices, rows.value("length"), rows.value("trained"), keys)
    return [
        Match(rows.places.get(index, Place(index)), *values)
        for index, *values in zip(*(column[hits].tolist() for column in columns), strict=True)
    ]


def ordered(matches: Sequence[Match], keys: Sequence[Any], descending: bool = False) -> list[Match]:
    """Numbers, then texts, then those with no value. Ties stay in index order."""
    ranked: dict[int, list[tuple[Any, Match]]] = {0: [], 1: [], 2: []}
    for key, match in zip(keys, matches, strict=True):
        rank = (
            1 if isinstance(key, str) else 0 if isinstance(key, int | float) and key == key else 2
        )
        ranked[rank].append((key if rank < 2 else 0, match))
    groups = (
        sorted(group, key=lambda pair: pair[0], reverse=descending) for group in ranked.values()
    )
    return [match for group in groups for _, match in group]
