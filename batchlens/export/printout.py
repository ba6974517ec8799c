"""What `show` prints on a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import Console
from rich.text import Text

from batchlens.core.conventions.convention import NO_TOKENS, Task
from batchlens.core.errors import SampleError
from batchlens.core.printable import counted, visible, visible_lines
from batchlens.core.reading.sample import Track
from batchlens.core.times import clock
from batchlens.export.shown_samples import Entry
from batchlens.loaders.dataset import Dataset
from batchlens.views.event_targets import targets
from batchlens.views.passage import Kind, Passage
from batchlens.views.summary import Digest
from batchlens.views.tensor_stats import Note, sample_stats

_LISTED_LABELS = 12
_MARGIN = 12
_TONES = {"text": "", "muted": "dim", "trained": "green", "warning": "yellow", "error": "red"}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with a status of 1.


def print_samples(dataset: Dataset, shown: Sequence[Entry]) -> None:
    console = _Console(highlight=False, soft_wrap=True)
    facts = visible(" · ".join(dataset.describe().values()))
    console.print(Text.assemble((visible(dataset.request.name), "bold"), f" · {facts}"))
    if dataset.convention.task is Task.UNKNOWN and (
        not dataset.collator or dataset.request.stage == "sample"
    ):
        from batchlens.core.reading import raw_text

        readings = (e.content.reading for e in shown if isinstance(e.content, Digest))
        console.print(Text(raw_text.notice(*readings) or NO_TOKENS, "yellow"))
    elif dataset.tokenizer is None and dataset.convention.task not in (Task.EVENTS, Task.PARITY):
        console.print(
            Text("Showing ids. Name a tokenizer with --tokenizer NAME_OR_PATH.", "yellow")
        )
    for index, content, changes, size, context in shown:
        console.print(
            Text(
                f"\nSample {index}" + f", collated in a batch of {size}" * bool(size),
                "bold magenta",
            )
        )
        if isinstance(content, SampleError):
            lines = map(visible, [str(content), *content.detail.splitlines()])
            parts = [("error", Text("\n".join(lines), "red"))]
        else:
            parts = list(_entries(content))
        if origin := dataset.split.origin(index):
            parts.insert(0, ("recorded", Text(str(origin))))
        if changes is not None:
            parts.insert(0, ("collator", Text("\n").join(map(_note, changes.notes))))
        if context is not None:
            from batchlens.export.context import printed

            for name, rows in printed(context):
                parts.append((name, Text("\n").join(Text().join(map(_note, r)) for r in rows)))
        for name, text in parts:
            indented = Text("\n" + " " * _MARGIN).join(text.split("\n"))
            console.print(Text.assemble((f"  {name}".ljust(_MARGIN), "dim"), indented))


def _note(note: Note) -> Text:
    return Text(visible(note.text), _TONES[note.tone])


def _entries(digest: Digest) -> Iterator[tuple[str, Text]]:
    reading, facts = digest.reading, digest.as_json()
    for problem in reading.problems:
        yield "problem", Text(visible(problem), "red")
    if (events := reading.events) is not None:
        yield "events", Text(visible(", ".join(f"{n} {c:,}" for n, c in events.counts.items())))
        late = f", with {counted(facts['events_after_cutoff'], 'event')} after it" * bool(
            events.late.any()
        )
        yield "cutoff", Text(clock(events.cutoff, date=True) + late, "red" if late else "")
        if rows := targets(reading):
            yield "targets", Text("\n").join(Text("  ").join(map(_note, row)) for row in rows)
    for part in facts.get("text", ()):
        yield visible(part["title"].split(" · ")[-1]) + " ", Text(visible_lines(part["text"]))
    if digest.source is not None:
        yield "input", _passage(digest, digest.source)
    if digest.labels is not None:
        target = facts["target"] or " ".join(map(str, facts.get("target_ids") or []))
        yield "target", Text(visible_lines(target), "green") if target else Text("(none)", "red")
    if (rejected := reading.track("rejected")) is not None and rejected is not digest.source:
        yield "rejected", _passage(digest, rejected)
    if reading.tracks:
        yield "lengths", Text(f"input {facts['input_length']:,}, labels {facts['label_length']:,}")
    if digest.answer is not None:
        yield "distinct", Text(f"{facts['unique_labels']:,} label tokens{_distinct(digest)}")
        yield "ignored", Text(f"{facts['ignored']:,} of {facts['label_length']:,} labels")
        yield "identical", Text(*_verdict(digest))
    lines = [
        Text.assemble(
            f"{visible(stats.path)} ",
            (f"{stats.kind}  ", "cyan"),
            Text(" · ").join(map(_note, stats.notes)),
        )
        for stats in sample_stats(reading)
    ]
    yield "fields", Text("\n").join(lines)


def _passage(digest: Digest, track: Track) -> Text:
    passage, text = Passage(digest.reading, track, digest.skip_special), Text()
    pieces = (p for p in passage.pieces(0, len(passage)) if p.position < len(track.stored))
    for (kind, trained), run in groupby(pieces, lambda piece: (piece.kind, bool(piece.weight))):
        if kind is not Kind.LABEL:
            style = {Kind.SPECIAL: "bold", Kind.PADDING: "dim"}.get(kind, "")
            words = visible_lines("".join(piece.text for piece in run))
            text.append(words, f"{style} green" if trained else style)
    return text


def _distinct(digest: Digest) -> str:
    tokenizer, convention = digest.reading.tokenizer, digest.reading.convention
    tokens = list(dict.fromkeys([] if digest.kept is None else digest.kept.tolist()))
    if tokenizer is None or convention.task is Task.TAGGING:
        names = list(map(convention.class_name, tokens[:_LISTED_LABELS]))
    else:
        names = [f'"{tokenizer.spelling(token)}"' for token in tokens[:_LISTED_LABELS]]
    more = " …" if len(tokens) > _LISTED_LABELS else ""
    return visible(f": {' '.join(names)}{more}") if names else ""


def _verdict(digest: Digest) -> tuple[str, str]:
    """Whether the labels equal the input, and whether that is a fault in this convention."""
    if not digest.identical and not digest.identical_unpadded:
        return "no: the labels differ from the input", ""
    convention = digest.reading.convention
    same = "yes" if digest.identical else "apart from padding"
    if convention.task is Task.CAUSAL and not convention.shifted:
        return f"{same}: the labels equal the input, which is right here, since the loss shifts", ""
    return f"{same}: the labels equal the input. That is a fault here: it teaches copying", "red"
