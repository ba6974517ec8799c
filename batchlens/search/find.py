"""Find the samples of a split that match a query."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchlens.checks.report import Finding
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Place, Tally
from batchlens.core.block import Stretch
from batchlens.core.conventions.convention import Convention
from batchlens.core.conventions.roles import TOKEN_ROLES
from batchlens.core.coverage import LeftOut, samples_left_out
from batchlens.core.errors import BatchlensError
from batchlens.core.reading.block import BlockReading
from batchlens.loaders.dataset import Dataset
from batchlens.scan.executors.local import mapped
from batchlens.scan.options import Options
from batchlens.scan.source_scan import scan_of
from batchlens.scan.unchecked import fields_without_role, gaps_in
from batchlens.scan.walk import Headway, Step, collated_convention, unreached
from batchlens.search.block_values import SearchedRows
from batchlens.search.evaluation import Evaluation
from batchlens.search.expression import MEASURES, OF_FINDINGS
from batchlens.search.query import Query
from batchlens.search.validation import require_comparable, require_run, require_seen, vet

_UNREAD, _MISTYPED, _USES, _SEEN = "unread", "mistyped", "uses", "fields seen"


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
    left_out: Sequence[LeftOut] = ()
    """What was not searched. Only the last one has it."""


class _Searched(NamedTuple):
    matches: list[Match]
    tally: Tally


_Steps: TypeAlias = Generator[Found | tuple[int, list[_Searched]], None, None]
"""Progress of the rules, then the index reached with what was found before it."""


def _asks_for_findings(query: Query) -> bool:
    return "has" in query.search_kinds or not query.bare_names.isdisjoint(OF_FINDINGS)


@dataclass(frozen=True, eq=False)
class _Searcher:
    query: Query
    setting: Setting
    findings: Sequence[Finding]

    def __call__(self, stretch: Stretch) -> list[_Searched]:
        query, setting, tally = self.query, self.setting, Tally()
        readings = [BlockReading(b, setting.convention, setting.specials) for b in stretch.blocks]
        groups: list[tuple[Any, BlockReading | None]] = [(r.whole.indices, r) for r in readings]
        if stretch.failures:
            groups.append((np.array(sorted(stretch.failures)), None))
        matches: dict[int, Match] = {}
        for indices, reading in groups:
            rows = SearchedRows(
                indices, reading, setting.tokenizer, self.findings, query.ignore_case
            )
            matches = {m.place.index: m for m in reversed(_matches(query, rows, tally))} | matches
            if reading is not None:
                tally.absorb(fields_without_role(reading, setting, most=1))
        return [_Searched([matches[index] for index in sorted(matches)], tally)]


def find(dataset: Dataset, query: Query, options: Options) -> Generator[Found, None, None]:
    """Matches come in index order, a stretch at a time."""
    tally, reached = Tally(), 0
    engine = _search_on_ray if options.engine == "ray" else _search_here
    with closing(engine(dataset, query, options)) as steps:
        for step in steps:
            if isinstance(step, Found):
                yield step
                continue
            reached, parts = step
            for part in parts:
                tally.absorb(part.tally)
            require_comparable(tally.counter(_USES))
            matches = [match for part in parts for match in part.matches]
            yield Found(matches, Headway.of(dataset, reached, options.limit))
    if reached > tally.number(_UNREAD):
        require_seen(query, dataset, tally.counter(_SEEN))
    left_out = _left_out(dataset, query, tally) + unreached(dataset, reached, options.limit)
    yield Found((), Headway.of(dataset, reached, options.limit), left_out=left_out)


def _left_out(dataset: Dataset, query: Query, tally: Tally) -> list[LeftOut]:
    split = dataset.split_name
    left_out = dataset.source.left_out_of([split])
    if count := tally.number(_UNREAD):
        hint = "`batchlens check` says why."
        left_out.append(samples_left_out(split, count, "they cannot be read", hint, True))
    if count := tally.number(_MISTYPED):
        why = "a value there cannot be compared, as text cannot with a number"
        left_out.append(samples_left_out(split, count, why, was_scanned=True))
    names = query.bare_names - {"index"}
    needs_loss = names & {"trained", "trained_tokens"} or _asks_for_findings(query)
    needs_tokens = query.search_kinds or names.intersection(MEASURES)
    return left_out + [
        gap.left_out
        for gap in gaps_in(tally, split, query.collated)
        if needs_loss or (needs_tokens and gap.role in TOKEN_ROLES)
    ]


def _setting(dataset: Dataset, query: Query, convention: Convention) -> Setting:
    off = dataset.request.overrides.switched_off
    setting = Setting(convention, tokenizer=dataset.tokenizer, switched_off=off)
    vet(query, dataset, setting)
    return replace(setting)  # Without what it has cached.


def _search_here(dataset: Dataset, query: Query, options: Options) -> _Steps:
    collated = collated_convention(dataset) if query.collated else None
    setting = _setting(dataset, query, collated or dataset.convention)
    search = _Searcher(query, setting, (yield from _findings(dataset, query, options)))

    def look(step: Step) -> tuple[int, list[_Searched]]:
        stretch = step.collated or step.stored
        failures = {**step.stored.failures, **stretch.failures}
        return stretch.stop, search(replace(stretch, failures=failures))

    for reached, searched in mapped(look, options.walk(dataset, 0, collated), options.workers):
        yield reached, searched
        dataset.split.release(reached)


def _search_on_ray(dataset: Dataset, query: Query, options: Options) -> _Steps:
    from batchlens.scan.executors.ray.cluster import connected
    from batchlens.scan.executors.ray.shipment import require_openable
    from batchlens.scan.executors.ray.spread import gathered

    require_openable(dataset)
    setting = _setting(dataset, query, dataset.convention)
    with connected() as cluster:
        search = _Searcher(query, setting, (yield from _findings(dataset, query, options)))
        with closing(gathered(cluster, dataset, options, search)) as results:
            yield from results


def _findings(
    dataset: Dataset, query: Query, options: Options
) -> Generator[Found, None, list[Finding]]:
    """Those of the split, if the query asks about them."""
    if not _asks_for_findings(query):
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
        require_run(query, (report := scan.report()).skipped)
        findings = [f for f in report.findings if f.split == dataset.split_name]
        if all(not f.hits or f.count == len(f.hits.indices) for f in findings):
            break
    return findings


def _matches(query: Query, rows: SearchedRows, tally: Tally) -> list[Match]:
    evaluation = Evaluation(rows)
    with np.errstate(all="ignore"):
        holds, unknown = evaluation.decide(query.test)
        mistyped = unknown & evaluation.mistyped
        keys = evaluation.value(query.sort)
    tally.add(_MISTYPED, len(np.unique(rows.indices[mistyped])))
    tally.add(_UNREAD, len(np.unique(rows.indices[unknown & ~mistyped])))
    tally.add(_USES, evaluation.uses)
    tally.add(_SEEN, Counter(evaluation.fields_seen))
    if not len(hits := np.flatnonzero(holds)):
        return []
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
