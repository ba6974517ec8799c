"""The texts of a sample, raw or tokenized, each with the part that it plays."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from xxhash import xxh3_64_intdigest

from batchlens.checks.content import BOOKKEEPING_NAME, MEDIA_FILE
from batchlens.core.chat_format import ASSISTANT
from batchlens.core.conventions.convention import Convention, Role
from batchlens.core.reading.raw_text import chat_of
from batchlens.core.reading.sample import Reading, Track
from batchlens.core.reading.turns import BlockTurns, find_spelled_markers, find_turns
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array
from batchlens.loaders.samples.record import is_sentence

Kind: TypeAlias = Literal["turn", "prompt", "document", "context", "answer", "system"]
"""A `turn` is a user's. A `document` may hold both a prompt and its answer."""

_PROMPT_NAME = re.compile(
    r"(.*_)?(question|problem|prompt|query|instruction|input)s?(_?(\d|text|content|statement))?"
    r"|premise|hypothesis|sentence_?[12ab]|turns|q"
)
_DOCUMENT_NAME = re.compile(r"text|content|sentence|document|article|body")
_ANSWER_NAME = re.compile(
    r"(.*_)?(answer|solution|response|completion|output|target|label|chosen|rejected|summary"
    r"|highlight|rationale|explanation|reasoning|reference|truth|generation)s?(_.*|\d)?|a|code"
)
_SYSTEM_NAME = re.compile(r"system(_.*)?|tools|functions|meta(data)?|.*(type|category|template)")
_MEDIA_NAME = re.compile(r"(.+_)?(image|img|audio|video)s?(_?\d|_path|_file|_url)?")
_SPEAKERS: dict[str, Kind] = {
    **dict.fromkeys(("user", "human", "prompter"), "turn"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys((ASSISTANT, "gpt", "model"), "answer"),
}
_PLACEHOLDER = re.compile(r"<(image|audio|video)>")
_MIN_STREAM_TOKENS = 32  # A window may start or end with a scrap of a document.


class Passage(NamedTuple):
    kind: Kind
    text: str


def field_passages(sample: Sample) -> list[Passage]:
    """If no field is named like a prompt, the first that looks like one is the document."""
    named = [each for name, value in sample.fields.items() for each in _walk(name, value, None)]
    passages = [passage for _, passage in named]
    if any(passage.kind in ("turn", "prompt") for passage in passages):
        return passages
    ranks = {
        (
            not _DOCUMENT_NAME.fullmatch(name),
            passage.kind == "answer",
            not is_sentence(passage.text),
            n,
        )
        for n, (name, passage) in enumerate(named)
        if passage.kind == "context" or (passage.kind == "answer" and is_sentence(passage.text))
    }
    if ranks:
        best = min(ranks)[-1]
        passages[best] = passages[best]._replace(kind="document")
    return passages


def _snake_case(name: object) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[ -]", "_", str(name)).lower()


def _kind_of(name: str) -> Kind:
    if _SYSTEM_NAME.fullmatch(name):
        return "system"
    if _PROMPT_NAME.fullmatch(name):
        return "prompt"
    return "answer" if _ANSWER_NAME.fullmatch(name) else "context"


def _walk(key: object, value: Any, outer: Kind | None) -> Iterator[tuple[str, Passage]]:
    """A nested text plays the part of the outermost name that says one."""
    if not isinstance(value, str | list | dict):
        return
    name = _snake_case(key)
    kind = _kind_of(name) if outer in (None, "context") else outer
    if isinstance(value, str):
        is_label = BOOKKEEPING_NAME.fullmatch(name) or MEDIA_FILE.search(value)
        if value.strip() and (is_sentence(value) or not is_label):
            yield name, Passage(kind, _PLACEHOLDER.sub("", value))
    elif chat := chat_of(value):
        for message in chat:
            speaker = _SPEAKERS.get(message["role"].lower(), "context")
            yield name, Passage(speaker, _PLACEHOLDER.sub("", _content(message.get("content"))))
    elif isinstance(value, dict):
        for inner, part in value.items():
            yield from _walk(inner, part, kind)
    elif name == "tokens" and all(isinstance(word, str) for word in value):
        yield "text", Passage("context", " ".join(value))
    else:
        for part in value:
            yield from _walk(key, part, "turn" if name == "turns" else outer)


def _content(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(map(_content, content))
    text = content.get("text") if isinstance(content, dict) else content
    return text if isinstance(text, str) else ""


def media_of(sample: Sample, convention: Convention) -> frozenset[int]:
    """A hash of each picture or clip. The same question about another one is another prompt."""
    values = [sample.get(convention.roles.get(Role.FEATURES, ""))]
    for name, value in sample.fields.items():
        is_file = isinstance(value, str) and MEDIA_FILE.search(value) and not is_sentence(value)
        if is_file or _MEDIA_NAME.fullmatch(_snake_case(name)):
            values += value if isinstance(value, list) else [value]
    return frozenset(xxh3_64_intdigest(raw) for raw in map(_media_bytes, values) if raw)


def _media_bytes(value: Any) -> bytes:
    if isinstance(value, dict):  # As `datasets` stores them.
        return next(
            filter(None, (_media_bytes(value.get(k)) for k in ("bytes", "array", "path"))), b""
        )
    if isinstance(value, str):
        return value.rpartition("/")[2].encode(errors="replace")
    if isinstance(value, np.ndarray):
        return value.astype(np.float32).tobytes() if value.dtype.kind in "iuf" else b""
    return value if isinstance(value, bytes) else b""


def spelled(ids: Array, tokenizer: Tokenizer | None, skip_special: bool = True) -> str:
    """Without a tokenizer, each id is a word."""
    if tokenizer is None:
        return " ".join(map(str, ids.tolist()))
    if (unknown := tokenizer.specials.unk) is not None and unknown not in tokenizer.specials.eos:
        ids = ids[ids != unknown]
    return tokenizer.decode(ids, skip_special)


def token_passages(reading: Reading, tokenizer: Tokenizer | None) -> list[list[Passage]]:
    """Those of each sample that the row holds, which are several if it is packed."""
    samples: list[list[Passage]] = []
    for track in reading.tracks:
        turns = _turns(track, tokenizer) if tokenizer else None
        for span in _documents(track, tokenizer, turns):
            parts = list(_turn_spans(turns, span)) or list(_loss_spans(reading, track, span))
            texts = ((k, spelled(track.ids[at][~track.padding[at]], tokenizer)) for k, at in parts)
            samples.append([Passage(kind, text) for kind, text in texts if text.strip()])
    return samples if len(reading.tracks) == 1 else [[p for each in samples for p in each]]


def _turns(track: Track, tokenizer: Tokenizer) -> BlockTurns:
    return find_turns(track.row, tokenizer, lambda: find_spelled_markers(track.row, tokenizer))


def _documents(track: Track, tokenizer: Tokenizer | None, turns: BlockTurns | None) -> list[slice]:
    first, end = int(track.row.first[0]), int(track.row.end[0])
    edges = {first, end, *track.row.boundaries.tolist()}
    is_stream = len(edges) == 2 and not (turns and turns.speakers.any()) and not _is_masked(track)
    if tokenizer is None or not is_stream:
        return [slice(a, b) for a, b in pairwise(sorted(edges))]
    edges.update((track.row.find(tokenizer.specials.eos) + 1).tolist())
    spans = [slice(a, b) for a, b in pairwise(sorted(edges))]
    long = [span for span in spans if span.stop - span.start >= _MIN_STREAM_TOKENS]
    return long if len(spans) > 1 and long else [slice(first, end)]


def _is_masked(track: Track) -> bool:
    """It trains an answer and not its prompt. No first token is trained."""
    return 0 < int(track.trained.sum()) < track.tokens - len(track.row.document_starts)


def _turn_spans(turns: BlockTurns | None, span: slice) -> Iterator[tuple[Kind, slice]]:
    if turns is None or not turns.spoken_by("user", "human").any():
        return
    for speaker, body, stop in zip(turns.speakers, turns.bodies, turns.stops, strict=True):
        if span.start <= body < span.stop:
            yield _SPEAKERS.get(turns.names[speaker], "context"), slice(int(body), int(stop))


def _loss_spans(reading: Reading, track: Track, span: slice) -> Iterator[tuple[Kind, slice]]:
    is_first = track is reading.tracks[0]
    if not _is_masked(track):
        has_prompt = len(reading.tracks) > 1 and reading.tracks[0].weights is None
        yield ("prompt" if is_first else "answer") if has_prompt else "document", span
        return
    changes = span.start + 1 + np.flatnonzero(np.diff(track.trained[span]))
    for start, stop in pairwise([span.start, *changes.tolist(), span.stop]):
        yield "answer" if track.trained[start] else "turn", slice(start, stop)
