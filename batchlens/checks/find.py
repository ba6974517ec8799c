"""Find the samples of a split that match a query."""

from __future__ import annotations

import sys
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from batchlens.checks import expression
from batchlens.checks.expression import OF_FINDINGS, Name, Search
from batchlens.checks.options import Options
from batchlens.checks.parallel import mapped
from batchlens.checks.query import Query
from batchlens.checks.report import Finding
from batchlens.checks.scan import scan_of
from batchlens.checks.searching import SearchedRows
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Place
from batchlens.checks.vetting import vet
from batchlens.checks.walk import Headway, Step, collated_convention
from batchlens.core.block import Stretch
from batchlens.core.block_reading import BlockReading
from batchlens.core.errors import BatchlensError
from batchlens.core.frozen import frozen
from batchlens.loaders.dataset import Dataset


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
    vet(query, dataset, convention)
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
    vet(query, dataset, dataset.convention)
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
