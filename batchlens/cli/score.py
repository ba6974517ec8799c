"""Compute the loss of every sample and token under a model, and say what stands out.

It takes a causal or seq2seq checkpoint, or a LoRA adapter, and runs it in your interpreter:

  batchlens score data/sft --model out/checkpoint-500 --out scores --device cuda
  batchlens data/sft --scores scores

A run that was stopped resumes. The exit status is 1 if some of the data could not be scored.
"""

from __future__ import annotations

import shlex
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import count, islice, takewhile

from batchlens.cli import arguments, printing, scanning
from batchlens.cli.arguments import CommandLine, Parser
from batchlens.cli.layers import key_of
from batchlens.cli.opening import chosen_indices, count_up_to, opened
from batchlens.cli.stderr import progress, warn
from batchlens.core.errors import BatchlensError
from batchlens.core.indices import IndexRange
from batchlens.core.printable import counted, visible
from batchlens.core.reading import raw_text
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.pipeline.failure import without_secrets
from batchlens.scan.walk import ScanProgress
from batchlens.scoring.destination import destination, prepare
from batchlens.scoring.folder import ScoreFolder
from batchlens.scoring.groups import GroupLabels
from batchlens.scoring.inputs import require_scorable
from batchlens.scoring.model import ScoringModel
from batchlens.scoring.report import ScoreReport
from batchlens.scoring.rows import ModelRow, model_rows
from batchlens.scoring.run import ScoreRun
from batchlens.scoring.standouts import standouts
from batchlens.settings.schema import Settings
from batchlens.views.summary import list_entry

_FIRST_SAMPLES = 32
_LOG_SECONDS = 120
_READING_FLAGS = (
    *("split", "format", "seq_len", "dtype", "step", "rank", "attempt", "collate", "cache_dir"),
    *("max_seq_len", "python", "batch_size", "stage", "convention", "mask_on", "ignore_index"),
    *("tokenizer", "model"),
)


def configure(parser: Parser) -> None:
    arguments.add_source(parser)
    arguments.add_reading(parser, "the samples to score, such as 3 9 20:28 (default: all)")
    parser.start_section("scoring")
    add = parser.add_setting
    add("device", "where the model runs, such as cuda or cuda:1 (default: cpu)", "NAME")
    add("limit", "score only the first N samples", "N")
    add("workers", "the model's CPU threads (default: up to 4)", "N")
    add("by", "summarise the loss by a field, or by length", "FIELD", action="append", nargs=None)
    scanning.add_ignore(parser)
    add("json", "print strict JSON")
    flag = parser.add_argument
    flag("--out", metavar="D", help="the folder for the scores (default: one in the cache)")
    flag("--force", action="store_true", help="let --out replace scores of other data or weights")
    flag("--tokens", action="store_true", help="also print each token's loss, and the guesses")
    flag("--trust-remote-code", action="store_true", help="run the code that the model brings")


def run(args: CommandLine) -> None:
    settings = args.settings
    with opened(settings, IndexRange(0, 3)) as dataset:
        model = ScoringModel(dataset, settings.workers, args.trust_remote_code)
        try:
            _score(args, dataset, model)
        finally:
            model.close()
            if settings.debug:
                print(*map(visible, model.process.output.splitlines()), sep="\n", file=sys.stderr)


def _score(args: CommandLine, dataset: Dataset, model: ScoringModel) -> None:
    settings, groups = args.settings, GroupLabels(args.settings.by)
    folder = destination(dataset, model.name, args.out)
    indices, total = _chosen(settings, dataset)
    notes = _look_at_first(settings, dataset, groups)
    with progress(lambda: _loading(model)):
        manifest = prepare(folder, dataset, model, replace=args.force or args.out is None)
    scoring = ScoreRun(dataset, model, folder, manifest, groups)
    status = _Status(scoring, model, dataset.split_name, total)
    try:
        with progress(status) as is_terminal:
            if not is_terminal:
                scoring.on_progress = status.log
            table = scoring.score(indices)
    except KeyboardInterrupt:
        warn("Stopped. The same command goes on from here.")
        raise
    finally:
        model.close()
    left_out = scoring.left_out()
    if left_out and not len(table.indices):
        raise BatchlensError("No sample could be scored.", "\n".join(map(str, left_out)))
    with progress(lambda: "Summarising…"):
        every = (scores for _, scores in folder.tokens(table, manifest.guesses))
        found = list(standouts(table, every, dataset.tokenizer, manifest.vocabulary))
    tokens = dict(folder.tokens(table, manifest.guesses)) if args.tokens else None
    report = ScoreReport(table, groups.summarise(table), found, tokens, dataset.tokenizer)
    if scoring.tokens and model.holds_all_logits:
        notes.append("This model's logits could not be computed in slices, which took memory.")
    scanning.report_left_out(args, left_out)
    if settings.json:
        about = {"source": dataset.request.name, "split": dataset.split_name, "model": model.name}
        rest = {"out": str(folder.path), "reused": scoring.reused, "notes": notes}
        coverage = {"complete": not left_out, "left_out": [each.as_json() for each in left_out]}
        printing.print_json({**about, **rest, **coverage, **report.as_json()})
        return
    scored = counted(len(table.indices), "sample")
    scored += f" ({scoring.reused:,} from an earlier run)" if scoring.reused else ""
    facts = visible(f" · {dataset.split_name} · {scored} · {model.name}")
    lines = [[(visible(dataset.request.name), "heading"), (facts, "")]]
    lines += [[(visible(note), "warning")] for note in notes]
    lines += [[], *report.lines(dict(_previews(dataset, report)), printing.width()), []]
    lines.append([("Open them: ", "muted"), (visible(_opening(settings, dataset, folder)), "")])
    printing.print_lines(lines)


def _chosen(settings: Settings, dataset: Dataset) -> tuple[Iterable[int], int | None]:
    """The indices, and their count unless the source is an iterable."""
    split = dataset.split
    if settings.idx:
        chosen = sorted(set(chosen_indices(dataset, settings.idx)))[: settings.limit]
        return chosen, len(chosen)
    if split.on_demand:
        if not settings.limit:
            warn("An iterable may have no end. --limit N stops after N samples.")
        return takewhile(split.reaches, islice(count(), settings.limit)), settings.limit
    count_up_to(split, settings.limit)
    indices = range(split.known)[: settings.limit]
    return indices, len(indices)


def _look_at_first(settings: Settings, dataset: Dataset, groups: GroupLabels) -> list[str]:
    """Refuse what cannot work before the model is loaded. Returns notes on how the data is read."""
    start = min((span.start for span in settings.idx), default=0)
    wanted = range(start, start + (_FIRST_SAMPLES if settings.by else 1))
    found = model_rows(dataset, takewhile(dataset.split.reaches, wanted))
    rows = [row for _, row in found if isinstance(row, ModelRow)]
    groups.require_fields(rows)
    if not rows:
        return []
    require_scorable(reading := rows[0].reading)
    notes = [*reading.convention.doubts]
    if isinstance(reading, raw_text.Rendering):
        notes.append(raw_text.notice(reading) or "")
    if reading.tracks and reading.trained is None:
        notes.append("There are no labels, so every token counts.")
    return notes


def _loading(model: ScoringModel) -> str | None:
    activity = model.process.activity
    return activity and str(activity).replace("your code", model.name)


class _Status:
    """The line of progress."""

    def __init__(self, run: ScoreRun, model: ScoringModel, split: str, total: int | None) -> None:
        self._run, self._model, self._split, self._total = run, model, split, total
        self._started = self._logged = time.monotonic()

    def log(self) -> None:
        """For a job whose output goes to a file."""
        if time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            print(visible(self()), file=sys.stderr, flush=True)

    def __call__(self) -> str:
        run, total = self._run, self._total
        if not run.tokens and (activity := _loading(self._model)):
            return activity
        text = f"Scoring {ScanProgress(self._split, int(run.done), total)}"
        seconds, scored = time.monotonic() - self._started, run.done - run.reused
        if run.tokens:
            text += f" · {run.tokens / seconds:,.0f} tokens/s"
        if run.tokens and total and scored > 0:
            text += f" · {timedelta(seconds=round(seconds * (total - run.done) / scored))} left"
        return text


def _previews(dataset: Dataset, report: ScoreReport) -> Iterator[tuple[int, str]]:
    for index in () if dataset.split.on_demand else report.hardest.indices.tolist():
        with suppress(BatchlensError):
            yield index, list_entry(dataset.reading(index)).preview


def _opening(settings: Settings, dataset: Dataset, folder: ScoreFolder) -> str:
    """The command that shows these scores."""
    script = dataset.request.script
    source = [dataset.request.name] if dataset.request.url else settings.source
    words = ["batchlens", *([] if script else source), "--scores", str(folder.path)]
    flags = [(name, getattr(settings, name)) for name in _READING_FLAGS]
    flags += [("field", f"{role}={name}") for role, name in settings.field.items()]
    flags += [("set", f"{name}={value}") for name, value in settings.set.items()]
    if script is not None:  # Its arguments may hold a secret.
        flags.insert(0, ("script", script.name if script.name == settings.script else "…"))
    for name, value in flags:
        words += [] if value is None else [f"--{key_of(name)}", str(value)]
    return without_secrets(shlex.join(words))
