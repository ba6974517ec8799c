"""What `show` prints on a terminal."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

from rich.text import Text

from batchlens.core.conventions.convention import NO_TOKENS, PAIR_SIDES, Task
from batchlens.core.conventions.roles import may_hold_pictures
from batchlens.core.errors import SampleError
from batchlens.core.printable import counted, visible, visible_lines
from batchlens.core.reading.sample import Track
from batchlens.core.times import format_time
from batchlens.export.console import LiteralConsole
from batchlens.export.shown_samples import ShownSample, doubts
from batchlens.loaders.dataset import Dataset
from batchlens.views.labelled_text import TextPart, labelled_texts
from batchlens.views.note import Note
from batchlens.views.passage import Passage, Piece, PieceKind
from batchlens.views.series import plot_lines, series_of
from batchlens.views.spans import answer_text, marked
from batchlens.views.summary import SampleSummary
from batchlens.views.table_row import needs_no_tokens
from batchlens.views.tensor_stats import sample_stats

_MAX_LISTED_LABELS = 12
_MARGIN = 12
_PLOT_CELLS, _PLOT_LINES = 66, 8
# The most that is printed whole, and how much of each end is printed of more.
_LIMITS = {"token": (1 << 18, 1000), "character": (1 << 20, 4000), "text": (2000, 20)}
_STYLES = {"text": "", "muted": "dim", "trained": "green", "warning": "yellow", "error": "red"}


def print_samples(dataset: Dataset, shown: Sequence[ShownSample]) -> None:
    console = LiteralConsole()
    facts = visible(" · ".join(dataset.describe().values()))
    console.print(Text.assemble((visible(dataset.request.name), "bold"), f" · {facts}"))
    pictures = [_pictures(dataset, entry) for entry in shown]
    for notice in filter(None, (_notice(dataset, shown, any(pictures)), *doubts(shown))):
        console.print(Text(visible(notice), "yellow"))
    is_plain = console.color_system is None or console.no_color
    for entry, own_pictures in zip(shown, pictures, strict=True):
        collated = f", collated in a batch of {entry.batch_size}" if entry.batch_size else ""
        console.print(Text(f"\nSample {entry.index}{collated}", "bold magenta"))
        for label, text in _sample_rows(dataset, entry, own_pictures, is_plain):
            indented = Text("\n" + " " * _MARGIN).join(text.split("\n"))
            console.print(Text.assemble((f"  {label}".ljust(_MARGIN), "dim"), indented))


def _notice(dataset: Dataset, shown: Sequence[ShownSample], has_pictures: bool) -> str | None:
    """Why the samples are not shown as decoded tokens."""
    readings = [e.content.reading for e in shown if isinstance(e.content, SampleSummary)]
    has_pictures = has_pictures and not any(r.tracks for r in readings)
    is_collated = dataset.collator and dataset.request.stage != "sample"
    if dataset.convention.task is Task.UNKNOWN and not is_collated:
        from batchlens.core.reading import raw_text

        is_expected = has_pictures or any(map(needs_no_tokens, readings))
        return raw_text.notice(*readings) or (None if is_expected else NO_TOKENS)
    if has_pictures:
        return None
    if dataset.tokenizer is None and dataset.convention.task not in (Task.EVENTS, Task.PARITY):
        return "Showing ids. Name a tokenizer with --tokenizer NAME_OR_PATH."
    return None


def _sample_rows(
    dataset: Dataset, entry: ShownSample, pictures: list[str], is_plain: bool
) -> Iterator[tuple[str, Text]]:
    if entry.changes is not None:
        yield "collator", Text("\n").join(map(_note, entry.changes.notes))
    if origin := dataset.split.origin(entry.index):
        yield "recorded", Text(str(origin))
    if isinstance(content := entry.content, SampleError):
        lines = map(visible, [str(content), *content.detail.splitlines()])
        yield "error", Text("\n".join(lines), "red")
    else:
        yield from _content_rows(content, is_plain)
        if pictures:
            yield "pictures", Text("\n".join(map(visible, pictures)))
    if entry.loss is not None:
        yield "loss", Text(f"{entry.loss:.3f}")
    if entry.context is not None:
        from batchlens.export.context import context_sections

        for label, rows in context_sections(entry.context):
            yield label, Text("\n").join(Text().join(map(_note, row)) for row in rows)


def _pictures(dataset: Dataset, entry: ShownSample) -> list[str]:
    if isinstance(summary := entry.content, SampleError):
        return []
    if not may_hold_pictures(summary.reading.sample):
        return []
    from batchlens.loaders.pictures import gallery_in

    return list(map(str, gallery_in(dataset, summary.reading, longest=1).pictures))


def _note(note: Note) -> Text:
    return Text(visible(note.text), _STYLES[note.tone])


def _content_rows(summary: SampleSummary, is_plain: bool) -> Iterator[tuple[str, Text]]:
    reading, facts = summary.reading, summary.as_json(with_tokens=False)
    for problem in reading.problems:
        yield "problem", Text(visible(problem), "red")
    if (events := reading.events) is not None:
        yield "events", Text(visible(", ".join(f"{n} {c:,}" for n, c in events.counts.items())))
        from batchlens.views.event_summary import event_sections, rounding_notes

        yield from (("times", _note(note)) for note in rounding_notes(reading, events))
        count = facts["events_after_cutoff"]
        late = f", with {counted(count, 'event')} after it" if events.late.any() else ""
        yield "cutoff", Text(format_time(events.cutoff, date=True) + late, "red" if late else "")
        for label, rows in event_sections(reading, events).items():
            yield label, Text("\n").join(Text("  ").join(map(_note, row)) for row in rows)
    if "text" in facts:
        yield from _text_rows(list(labelled_texts(reading)))
    if reading.has_options:
        yield from ((f"{t.name} ", _passage(summary, t, is_plain)) for t in reading.tracks)
    elif summary.source is not None:
        yield "input", _passage(summary, summary.source, is_plain)
    if answer := answer_text(reading):
        yield "answer", Text(visible(answer), "green")
    if (series := series_of(reading)) is not None:
        plot = plot_lines(series, _PLOT_CELLS, _PLOT_LINES)
        yield "series", Text("\n").join(Text().join(map(_note, line)) for line in plot)
    if reading.convention.rollouts and (completion := reading.track("completion")) is not None:
        yield "target", _passage(summary, completion, is_plain)  # With what tools returned.
    elif summary.labels is not None:
        yield "target", _target(summary) or Text("(none)", "red")
    if summary.answer is not None and reading.label_text is not None:
        yield "label", Text(visible(reading.label_text))
    if (rejected := reading.track("rejected")) is not None and rejected is not summary.source:
        yield "rejected", _passage(summary, rejected, is_plain)
    if reading.convention.rollouts:
        from batchlens.views.rollout_facts import rollout_rows

        yield from ((label, _note(note)) for label, note in rollout_rows(reading))
    if reading.tracks:
        stored = facts["input_length"], facts["label_length"]
        lengths = f"input {stored[0]:,}, labels {stored[1]:,}"
        if reading.target is not None and reading.tokens != sum(stored):
            lengths += f"; without padding {facts['input_tokens']:,} and {facts['target_tokens']:,}"
        yield "lengths", Text(lengths)
    if summary.answer is not None:
        listed = _distinct_labels(summary)
        yield "distinct", Text(f"{facts['unique_labels']:,} label tokens{listed}")
        yield "ignored", Text(f"{facts['ignored']:,} of {facts['label_length']:,} labels")
        yield "identical", Text(*_identical_verdict(summary))
    lines = []
    for stats in sample_stats(reading):
        notes = Text(" · ").join(map(_note, stats.notes))
        lines.append(Text.assemble(f"{visible(stats.path)} ", (f"{stats.kind}  ", "cyan"), notes))
    yield "fields", Text("\n").join(lines)


def _left_out(count: int, noun: str) -> Text:
    return Text(f"⟨{counted(count, noun)} left out; --json has them all⟩", "yellow")


def _abridged(length: int, noun: str, part: Callable[[int, int], Text]) -> Text:
    """`part(0, length)` or, if that is far more than anyone reads, its two ends."""
    most, each_end = _LIMITS[noun]
    if length <= most:
        return part(0, length)
    gap = _left_out(length - 2 * each_end, noun)
    return Text("\n").join([part(0, each_end), gap, part(length - each_end, length)])


def _text_rows(texts: list[tuple[str, list[TextPart]]]) -> Iterator[tuple[str, Text]]:
    most, each_end = _LIMITS["text"]
    if len(texts) > most:
        yield from _text_rows(texts[:each_end])
        yield "", _left_out(len(texts) - 2 * each_end, "text")
        texts = texts[-each_end:]
    for title, parts in texts:
        field, *speaker = title.split(" · ")
        label = speaker[0] if speaker and not field.startswith(tuple(PAIR_SIDES)) else field
        yield visible(label) + " ", Text().join(map(_text_part, parts))


def _text_part(part: TextPart) -> Text:
    def between(start: int, stop: int) -> Text:
        return Text(visible_lines(part.text[start:stop]), "cyan" if part.span else "")

    return _abridged(len(part.text), "character", between)


def _target(summary: SampleSummary) -> Text:
    if summary.answer is None or (kept := summary.kept) is None:
        return Text(visible_lines(summary.target_text() or ""), "green")

    def between(start: int, stop: int) -> Text:
        text = summary.target_text(slice(start, stop))
        ids = " ".join(map(str, kept[start:stop].tolist())) if text is None else ""
        return Text(visible_lines(text or ids), "green")

    return _abridged(len(kept), "token", between)


def _passage(summary: SampleSummary, track: Track, is_plain: bool) -> Text:
    passage = Passage(summary.reading, track, summary.skip_special)

    def between(start: int, stop: int) -> Text:
        parts = marked(summary.reading, passage.pieces(start, stop))
        return _styled((p for p, _ in parts if p.position < len(track.stored)), is_plain)

    return _abridged(len(passage), "token", between)


def _styled(stored: Iterable[Piece], is_plain: bool) -> Text:
    """Without colour, `«»` enclose each trained span."""
    text = Text()
    pieces = (piece for piece in stored if piece.text and piece.kind is not PieceKind.LABEL)
    for is_trained, span in groupby(pieces, lambda piece: bool(piece.weight)):
        words = Text()
        for kind, run in groupby(span, lambda piece: piece.kind):
            style = {PieceKind.SPECIAL: "bold", PieceKind.PADDING: "dim"}.get(kind, "")
            style += " green" if is_trained else ""
            words.append(visible_lines("".join(piece.text for piece in run)), style)
        if is_trained and is_plain:
            line = words.plain.removesuffix("\n")
            words = Text(f"«{line}»{words.plain[len(line) :]}")
        text.append(words)
    return text


def _distinct_labels(summary: SampleSummary) -> str:
    tokenizer, convention = summary.reading.tokenizer, summary.reading.convention
    tokens = list(dict.fromkeys([] if summary.kept is None else summary.kept.tolist()))
    if tokenizer is None or convention.task is Task.TAGGING:
        names = list(map(convention.class_name, tokens[:_MAX_LISTED_LABELS]))
    else:
        names = [f'"{tokenizer.spelling(token)}"' for token in tokens[:_MAX_LISTED_LABELS]]
    more = " …" if len(tokens) > _MAX_LISTED_LABELS else ""
    return visible(f": {' '.join(names)}{more}") if names else ""


def _identical_verdict(summary: SampleSummary) -> tuple[str, str]:
    """Whether the labels equal the input, and whether that is a fault in this convention."""
    if not summary.identical and not summary.identical_unpadded:
        return "no: the labels differ from the input", ""
    convention = summary.reading.convention
    same = "yes" if summary.identical else "apart from padding"
    if convention.task is Task.CAUSAL and not convention.shifted:
        return f"{same}: the labels equal the input, which is right here, since the loss shifts", ""
    return f"{same}: the labels equal the input. That is a fault here: it teaches copying", "red"
