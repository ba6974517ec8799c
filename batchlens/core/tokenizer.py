"""Decoding: ids to one text, or to a text for each token."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from batchlens.core.chat_format import ChatFormat
from batchlens.core.values import Array

# For a tokenizer that has neither a chat template nor a generation config.
COMMON_TURN_ENDS = (
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<turn|>", "<|tool_response>"),
    *("<|end|>", "<|return|>", "<|call|>"),
)


class SpecialTokens(NamedTuple):
    """The ids of a tokenizer's special tokens."""

    ids: frozenset[int] = frozenset()
    pad: int | None = None
    mask: int | None = None
    stops: frozenset[int] = frozenset()
    """All that may end a target: `eos`, `turn_ends` and `generation_stops`."""
    added: Mapping[str, int] = {}
    """Every added token by its text, special or not."""
    bos: int | None = None
    unk: int | None = None
    eos: frozenset[int] = frozenset()
    turn_ends: frozenset[int] = frozenset()
    """What the chat template writes at the end of an answer or a tool call."""
    generation_stops: frozenset[int] = frozenset()
    """What generation stops on. Empty without a generation config."""

    def with_generation_stops(self, tokens: Iterable[int]) -> SpecialTokens:
        """Sets `stops` too."""
        tokens = frozenset(tokens)
        # A config may keep its class's default id, which is ordinary text in another vocabulary.
        ends = self.turn_ends | tokens.intersection(self.added.values())
        ends = ends or frozenset(self.added[t] for t in COMMON_TURN_ENDS if t in self.added)
        return self._replace(generation_stops=tokens, stops=self.eos | ends)


def token_ids(value: object) -> tuple[int, ...]:
    """From a setting such as `eos_token_id`: one id, a list of them, or null."""
    values = value if isinstance(value, list | tuple) else [value]
    return tuple(token for token in values if type(token) is int and token >= 0)


def is_ctc(config: Mapping[str, Any]) -> bool:
    """Whether a tokenizer's configuration, with its model's, is one for CTC labels."""
    kind = str(config.get("tokenizer_class") or config.get("architectures"))
    return "CTC" in kind or kind == "Wav2Vec2Tokenizer"


def is_word_character(character: str) -> bool:
    """Scripts that have no case often put no spaces between their words, so theirs are not."""
    return character.isdigit() or character.lower() != character.upper()


def undecodable(token: int) -> str:
    return f"⟨{token}⟩"


class Tokenizer(ABC):
    """Decodes any integers. One that is not in the vocabulary comes out as `⟨id⟩`."""

    name: str
    """A hub name or a path: what `--tokenizer` would take."""
    encoder_decoder: bool = False

    @property
    @abstractmethod
    def specials(self) -> SpecialTokens: ...

    @property
    @abstractmethod
    def chat_format(self) -> ChatFormat: ...

    def for_first_frame(self) -> Tokenizer:
        """Itself or, if its chat template is yet to be worked out, a copy that has none."""
        return self

    @property
    @abstractmethod
    def size(self) -> int:
        """With the added tokens."""

    @property
    @abstractmethod
    def base_size(self) -> int:
        """Without them: transformers' `tokenizer.vocab_size`."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """It differs for two tokenizers that could decode or read any ids differently."""

    @abstractmethod
    def piece(self, token: int) -> str | None:
        """The vocabulary's own spelling, such as `Ġthe`."""

    @abstractmethod
    def _decode(self, tokens: list[int], skip_special: bool) -> str: ...

    @abstractmethod
    def _stream(self, skip_special: bool) -> Callable[[int], str]:
        """A function that takes tokens in turn and gives the text that each one completes."""

    @property
    def short_name(self) -> str:
        parts = self.name.removesuffix("/tokenizer.json").rstrip("/").split("/")
        vague = parts[-1].startswith(("checkpoint", "tokenizer"))
        return "/".join(parts[-2:]) if vague else parts[-1]

    def decode(self, ids: Array | Sequence[int], skip_special: bool = False) -> str:
        return "".join(
            "".join(map(undecodable, run)) if is_unknown else self._decode(list(run), skip_special)
            for is_unknown, run in self._runs(ids)
        )

    @cached_property
    def _known(self) -> set[int]:
        return set()

    def unknown(self, tokens: Iterable[int]) -> set[int]:
        """The ids that are not in the vocabulary. It may have gaps, so its size does not tell."""
        new = set(tokens) - self._known
        unknown = {token for token in new if self.piece(token) is None}
        self._known.update(new - unknown)
        return unknown

    def spelling(self, token: int) -> str:
        """One token's text or, if it is only part of a character, its piece."""
        text = self.decode([token])
        return (self.piece(token) or text) if "\ufffd" in text or not text else text

    def texts(self, ids: Array | Sequence[int], skip_special: bool = False) -> list[str]:
        """Each token's part of `decode(ids)`. They join to exactly that text.

        A character that takes several tokens goes to the last of them, and the others get "".
        """
        texts: list[str] = []
        for is_unknown, run in self._runs(ids):
            texts += map(undecodable, run) if is_unknown else self._split(list(run), skip_special)
        return texts

    def _split(self, run: list[int], skip_special: bool) -> list[str]:
        full_text = self._decode(run, skip_special)
        parts = list(map(self._stream(skip_special), run))
        if "".join(parts) == full_text:
            return parts
        # The run ends inside a character, or its decoder rewrote text that it had given out.
        # The full text is right, so the parts only say where to cut it.
        done = 0
        for position, part in enumerate(parts):
            found = full_text.find(part, done, done + len(part) + 8)
            stop = done if found < 0 else found + len(part)
            parts[position], done = full_text[done:stop], stop
        parts[-1] += full_text[done:]
        return parts

    def _runs(self, ids: Array | Sequence[int]) -> Iterator[tuple[bool, Iterator[int]]]:
        """The runs of known and of unknown ids, each after whether its ids are unknown."""
        tokens = ids if isinstance(ids, Sequence) else ids.tolist()
        return groupby(tokens, self.unknown(tokens).__contains__)
