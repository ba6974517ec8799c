"""Find the samples of a split that match a query."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from batchlens.checks.finding import Finding
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Place, Tally
from batchlens.core.conventions.convention import Convention
from batchlens.core.conventions.roles import TOKEN_ROLES
from batchlens.core.coverage import LeftOut, samples_left_out
from batchlens.core.errors import BatchlensError
from batchlens.core.reading.block import BlockReading
from batchlens.core.rollouts.measures import GROUP_MEASURES
from batchlens.core.values import Array
from batchlens.loaders.dataset import Dataset
from batchlens.scan.executors import executor_for
from batchlens.scan.options import Options
from batchlens.scan.raw_split import RawSplit
from batchlens.scan.source_scan import new_scan
from batchlens.scan.unchecked import fields_without_role, gaps_in
from batchlens.scan.walk import ScanProgress, WalkStep, unreached
from batchlens.search.block_values import SEVERITIES_OF, SearchedRows
from batchlens.search.evaluation import Evaluation
from batchlens.search.expression import LOSS_MEASURES, MEASURES, Name, Search
from batchlens.search.query import Query
from batchlens.search.rendered_rows import searched_renderings
from batchlens.search.rollout_groups import RolloutGroups, rollout_groups
from batchlens.search.validation import (
    LOSS,
    asks_for_scores,
    naming_classes,
    preferring_fields,
    require_comparable,
    require_fields_seen,
    require_rules_ran,
    validate,
)

if TYPE_CHECKING:
    from batchlens.scoring.saved import SavedScores

M = TypeVar("M")
_UNSCORED = "unscored"
_UNREAD, _MISTYPED, _USES, _SEEN = "unread", "mistyped", "uses", "fields seen"


class Match(NamedTuple):
    place: Place
    length: float
    trained: float
    key: Any = None
    """Its value of the query's `sort`."""


class SearchUpdate(NamedTuple):
    matches: Sequence[Match]
    """The matches since the last update."""
    progress: ScanProgress
    checking: bool = False
    """An earlier pass is running, since the query asks about findings or groups of rollouts."""
    left_out: Sequence[LeftOut] = ()
    """What was not searched. Only the last update has it."""
    findings: Sequence[Finding] = ()
    """Those of the split, if the query asks about them. Only the last update has them."""
    notes: Sequence[str] = ()
    """If batchlens made the searched tokens from raw text, the last update says so."""
    keys: Sequence[tuple[Array, Array]] = ()
    """With `only_keys`: indices, in any order, and their values of the query's `sort`."""


def find(
    dataset: Dataset, query: Query, options: Options, only_keys: bool = False
) -> Generator[SearchUpdate, None, None]:
    """Matches come in index order, a few at a time.

    `only_keys`: give every row's sort key in arrays, which is much faster than a match for each.
    """
    executor = executor_for(dataset, options)
    collated = (dataset.collated_convention or Convention()) if query.collated else None
    setting = Setting(
        collated or dataset.convention,
        tokenizer=dataset.tokenizer,
        switched_off=dataset.request.overrides.switched_off,
    )
    query = preferring_fields(query, dataset, setting.convention)
    query = naming_classes(query, dataset, setting.convention)
    raw = RawSplit.of(dataset) if query.reads_tokens and not query.collated else RawSplit()
    setting, walk = raw.applied_to(setting), options.walk(dataset, 0, collated)
    walk = replace(walk, rows=min(walk.rows, raw.step_rows))
    validate(query, dataset, setting)
    total, reached, scores = Tally(), 0, _scores(dataset, query)
    with executor.running():
        findings = (yield from _findings(dataset, query, options)) if query.needs_findings else []
        groups = None
        if setting.convention.rollouts and not query.bare_names.isdisjoint(GROUP_MEASURES):
            for update in rollout_groups(walk, executor, options.limit):
                if isinstance(update, RolloutGroups):
                    groups = update
                else:
                    yield SearchUpdate((), update, checking=True)
        search = partial(_search_step, query, only_keys, setting, findings, scores, groups)
        with closing(executor.map(search, walk)) as results:
            for reached, (matches, keys, tally) in results:
                total.merge(tally)
                require_comparable(total.counter(_USES))
                yield SearchUpdate(
                    matches, ScanProgress.of(dataset, reached, options.limit), keys=keys
                )
    if reached > total.number(_UNREAD):
        require_fields_seen(query, dataset, total.counter(_SEEN))
    left_out = _left_out(dataset, query, total, raw.is_rendered)
    left_out += unreached(dataset, reached, options.limit)
    progress = ScanProgress.of(dataset, reached, options.limit)
    yield SearchUpdate((), progress, left_out=left_out, findings=findings, notes=raw.notes)


def _scores(dataset: Dataset, query: Query) -> SavedScores | None:
    if not asks_for_scores(query, dataset):
        return None
    from batchlens.scoring.saved import SavedScores

    (scores := SavedScores.of(dataset)).spot_check(dataset)
    return scores


def _search_step(
    query: Query,
    only_keys: bool,
    setting: Setting,
    findings: Sequence[Finding],
    scores: SavedScores | None,
    prompts: RolloutGroups | None,
    step: WalkStep,
) -> tuple[list[Match], list[tuple[Array, Array]], Tally]:
    block_range, tally = step.collated or step.stored, Tally()
    readings = [BlockReading(b, setting.convention, setting.specials) for b in block_range.blocks]
    groups: list[SearchedRows] = []
    tokenizer, ignore_case = setting.tokenizer, query.ignore_case
    for reading in readings:
        tally.merge(fields_without_role(reading, setting, max_listed=1))
        if setting.rendered and tokenizer:
            groups += searched_renderings(reading, tokenizer, findings, ignore_case)
        else:
            indices = reading.all_rows.indices
            groups.append(SearchedRows(indices, reading, tokenizer, findings, ignore_case))
    if failed := sorted({*step.stored.failures, *block_range.failures}):
        groups.append(SearchedRows(np.array(failed), None, tokenizer, findings, ignore_case))
    matches: dict[int, Match] = {}
    keys = []
    if scores is not None:
        scores.require_unchanged(each for block in step.stored.blocks for each in block.samples())
    for rows in groups:
        if scores is not None:
            rows.columns[LOSS] = scores.column(rows.indices)
        if prompts is not None:
            for name in query.bare_names.intersection(GROUP_MEASURES):
                rows.columns[name] = prompts.column(name, rows.indices)
        if only_keys:
            keys.append((rows.indices, _sort_keys(query, rows, tally)))
            continue
        for match in _matches(query, rows, tally):
            matches.setdefault(match.place.index, match)  # A collator may make several rows of one.
    return [matches[index] for index in sorted(matches)], keys, tally


def _left_out(dataset: Dataset, query: Query, tally: Tally, is_rendered: bool) -> list[LeftOut]:
    split = dataset.split_name
    left_out = dataset.source.left_out_of([split])
    if count := tally.number(_UNREAD):
        hint = "`batchlens check` says why."
        why = "they cannot be read or tokenized" if is_rendered else "they cannot be read"
        left_out.append(samples_left_out(split, count, why, hint, True))
    if count := tally.number(_UNSCORED):
        hint = "`batchlens score` adds them, or says why not."
        left_out.append(samples_left_out(split, count, "they have no score", hint, True))
    if count := tally.number(_MISTYPED):
        why = "their value has a type that cannot be compared, such as text with a number"
        left_out.append(samples_left_out(split, count, why, was_scanned=True))
    names = query.bare_names - {"index"}
    needs_loss = names.intersection(LOSS_MEASURES) or query.needs_findings
    needs_tokens = query.search_kinds or names.intersection(MEASURES)
    return left_out + [
        gap.left_out
        for gap in gaps_in(tally, split, query.collated)
        if needs_loss or (needs_tokens and gap.role in TOKEN_ROLES)
    ]


def _findings(
    dataset: Dataset, query: Query, options: Options
) -> Generator[SearchUpdate, None, list[Finding]]:
    """Scan the source, with updates, and return the findings in this split."""
    if dataset.split.on_demand:
        hint = "`check --json` lists its findings."
        raise BatchlensError("An iterable cannot be read twice.", hint)
    # The usual scan may be cached, but lists only a finding's first samples. If need be, list all.
    for max_listed in (options.max_listed, sys.maxsize):
        scan = new_scan(dataset, replace(options, max_listed=max_listed, split=None))
        with closing(scan.steps()) as steps:
            yield from (SearchUpdate((), scan.progress, checking=True) for _ in steps)
        require_rules_ran(query, (report := scan.report()).skipped)
        findings = [f for f in report.findings if f.split == dataset.split_name]
        if all(not f.hits or f.count == len(f.hits.indices) for f in findings):
            break
    return findings


def _sort_keys(query: Query, rows: SearchedRows, tally: Tally) -> Array:
    evaluation = Evaluation(rows)
    with np.errstate(all="ignore"):
        keys = evaluation.value(query.sort)
    tally.add(_USES, evaluation.uses)
    tally.add(_SEEN, Counter(evaluation.fields_seen))
    return keys.astype(np.float64) if set(map(type, keys)) == {float} else keys


def _matches(query: Query, rows: SearchedRows, tally: Tally) -> list[Match]:
    evaluation = Evaluation(rows)
    with np.errstate(all="ignore"):
        is_match, unknown = evaluation.decide(query.test)
        mistyped = unknown & evaluation.mistyped
        keys = evaluation.value(query.sort)
    tally.add(_MISTYPED, len(np.unique(rows.indices[mistyped])))
    unscored = unknown & ~mistyped & (rows.unread(Name(LOSS)) if LOSS in rows.columns else False)
    tally.add(_UNSCORED, len(np.unique(rows.indices[unscored])))
    tally.add(_UNREAD, len(np.unique(rows.indices[unknown & ~mistyped & ~unscored])))
    tally.add(_USES, evaluation.uses)
    tally.add(_SEEN, Counter(evaluation.fields_seen))
    if not len(hits := np.flatnonzero(is_match)):
        return []
    columns = (rows.indices, rows.value("length"), rows.value("trained"), keys)
    return [
        Match(rows.places.get(index, Place(index)), *values)
        for index, *values in zip(*(column[hits].tolist() for column in columns), strict=True)
    ]


def reasons_for(
    query: Query, findings: Sequence[Finding], indices: Sequence[int]
) -> dict[str, list[int]]:
    """For each rule that the query asks about, those of these samples that it flagged."""
    names = {
        part.wanted[0] for part in query.parts if isinstance(part, Search) and part.kind == "has"
    }
    severities = {each for name in query.bare_names for each in SEVERITIES_OF.get(name, ())}
    reasons: dict[str, list[int]] = {}
    for finding in findings:
        if finding.hits is not None and (finding.rule in names or finding.severity in severities):
            flagged = np.intersect1d(finding.hits.indices, indices).astype(np.int64).tolist()
            reasons[finding.rule] = sorted({*reasons.get(finding.rule, ()), *flagged})
    return {rule: flagged for rule, flagged in reasons.items() if flagged}


def sort_matches(matches: Sequence[M], keys: Sequence[Any], descending: bool = False) -> list[M]:
    """Numbers, then texts, then those with no value. Ties stay in index order."""
    pairs = list(zip(keys, matches, strict=True))
    numbers = [pair for pair in pairs if _is_number(pair[0])]
    texts = [pair for pair in pairs if isinstance(pair[0], str)]
    others = [match for key, match in pairs if not (_is_number(key) or isinstance(key, str))]
    groups = (sorted(group, key=itemgetter(0), reverse=descending) for group in (numbers, texts))
    return [match for group in groups for _, match in group] + others


def _is_number(key: Any) -> bool:
    return isinstance(key, int | float) and key == key  # NaN counts as no value.
