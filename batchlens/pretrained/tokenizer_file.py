"""A `tokenizer.json` and the files beside it, loaded without transformers."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any

from batchlens.core.chat_format import ChatFormat, Header, Seam
from batchlens.core.errors import BatchlensError, reason
from batchlens.core.tokenizer import SpecialTokens, Tokenizer, is_ctc, token_ids
from batchlens.files.cache import DiskCache
from batchlens.files.text import read_json_object, to_utf8
from batchlens.pretrained.chat_template import (
    chat_templates,
    template_config,
    token_text,
)
from batchlens.pretrained.generation import generation_stops, generation_stops_of

VOCABULARY_FILE = "vocab.json"
CONFIG_FILES = ("config.json", "special_tokens_map.json", "tokenizer_config.json")
_ROLES = ("bos", "eos", "pad", "unk", "mask", "sep", "cls")
# Older configs name no special tokens, because the tokenizer's class had defaults.
_DEFAULT_TOKENS = {
    "pad": ("[PAD]", "<pad>"),
    "mask": ("[MASK]", "<mask>"),
    "eos": ("</s>", "<|endoftext|>"),
    "bos": ("<s>", "[CLS]"),
    "unk": ("[UNK]", "<unk>"),
}
_ENCODER_DECODERS = (
    *("T5", "MT5", "ByT5", "UMT5", "Bart", "MBart"),
    *("Marian", "Pegasus", "Nllb", "M2M100", "Whisper"),
)
_MAX_EMPTY_STEPS = 16
# Raise the version when `template_probe.py` would give another result.
_CHAT_FORMATS = DiskCache("chat-formats", version=2)


class FastTokenizer(Tokenizer):
    """Decodes with the `tokenizers` library, as transformers does."""

    def __init__(
        self,
        name: str,
        backend: Any,
        config: Mapping[str, Any],
        stops: Iterable[int],
        source: bytes | None = None,
    ) -> None:
        """`stops` are the generation config's. `source` is the JSON, if `backend` only decodes."""
        self.name, self._backend, self._config, self._source = name, backend, config, source
        self._named_specials, self._generation_stops = _specials(backend, config), tuple(stops)
        self.chat_templates = chat_templates(config)
        self.encoder_decoder = config.get(
            "is_encoder_decoder", str(config.get("tokenizer_class")).startswith(_ENCODER_DECODERS)
        )

    @cached_property
    def chat_format(self) -> ChatFormat:
        if (known := self._known_chat_format) is not None:
            return known
        from batchlens.pretrained.template_probe import probe

        assert self.chat_templates is not None
        found = probe(self.chat_templates, list(self._named_specials.added))
        _CHAT_FORMATS.put(self._template_key, found)
        return found

    @cached_property
    def _known_chat_format(self) -> ChatFormat | None:
        """From the cache. Importing jinja2 and compiling a template would delay each start."""
        if self.chat_templates is None:
            return ChatFormat()
        with suppress(TypeError, ValueError):  # Not cached, or damaged.
            headers, stops, seams, *flags = _CHAT_FORMATS.get(self._template_key)
            headers = (Header(speaker, tuple(parts), *rest) for speaker, parts, *rest in headers)
            return ChatFormat(tuple(headers), tuple(stops), tuple(map(Seam._make, seams)), *flags)
        return None

    @property
    def _template_key(self) -> list[Any]:
        return [*(self.chat_templates or ()), sorted(self._named_specials.added)]

    def for_first_frame(self) -> Tokenizer:
        if "chat_format" in vars(self) or self._known_chat_format is not None:
            return self
        quick = copy(self)
        quick.chat_format = ChatFormat()
        return quick

    @cached_property
    def specials(self) -> SpecialTokens:
        named = self._named_specials
        if is_ctc(self._config):  # A CTC model does not generate, and its labels have no EOS.
            return named
        ends = frozenset(named.added[t] for t in self.chat_format.stops if t in named.added)
        return named._replace(turn_ends=ends).with_generation_stops(self._generation_stops)

    @cached_property
    def size(self) -> int:
        return int(self._backend.get_vocab_size(with_added_tokens=True))

    @cached_property
    def base_size(self) -> int:
        return int(self._backend.get_vocab_size(with_added_tokens=False))

    @cached_property
    def fingerprint(self) -> str:
        specials = self.specials
        stops = specials.stops, specials.eos, specials.turn_ends, specials.generation_stops
        roles = specials.pad, specials.bos, specials.unk, specials.mask
        sets = [sorted(each) for each in (*stops, specials.ids)], sorted(specials.added.items())
        rest = roles, sets, self.chat_format, self.encoder_decoder, self.chat_templates
        source = self._source or self._backend.to_str().encode()
        return hashlib.sha256(source + ascii(rest).encode()).hexdigest()

    def piece(self, token: int) -> str | None:
        return self._backend.id_to_token(token) if 0 <= token < 2**32 else None

    @cached_property
    def _encoder(self) -> Any:
        """A copy, since the backend may be the user's, whose settings must not change."""
        encoder = _parse(self._source.decode() if self._source else self._backend.to_str())
        if self._source is not None:
            _add_configured_tokens(encoder, self._config)
        encoder.no_truncation()
        encoder.no_padding()
        return encoder

    def encode(self, text: str, add_special: bool) -> list[int]:
        """Not as a batch, which starts threads, so that a later fork would print a warning."""
        with self._encoding():
            return list(self._encoder.encode(text, add_special_tokens=add_special).ids)

    def encode_batch(self, texts: Sequence[str], add_special: bool) -> list[list[int]]:
        from batchlens.pretrained.word_cache import encode_batch

        with self._encoding():
            return encode_batch(self._encoder, texts, add_special)

    @contextmanager
    def _encoding(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise BatchlensError(f"{self.short_name} failed: {reason(error)}.") from error

    def token_ends(self, text: str, add_special: bool) -> list[int]:
        offsets = self._encoder.encode(text, add_special_tokens=add_special).offsets
        return [end for _, end in offsets]

    @cached_property
    def eos_text(self) -> str | None:
        """What a trainer appends to plain text."""
        defaults = (text for text in _DEFAULT_TOKENS["eos"] if text in self.specials.added)
        return token_text(self._config.get("eos_token")) or next(defaults, None)

    def _decode(self, tokens: list[int], skip_special: bool) -> str:
        return str(self._backend.decode(tokens, skip_special_tokens=skip_special))

    def _stream(self, skip_special: bool) -> Callable[[int], str]:
        from tokenizers.decoders import DecodeStream

        stream, empty_steps = DecodeStream(skip_special_tokens=skip_special), 0

        def step(token: int) -> str:
            nonlocal stream, empty_steps
            try:
                text = stream.step(self._backend, token) or ""
                empty_steps = 0 if text else empty_steps + 1
            except Exception:  # The library raises a bare Exception when a decoder rewrites text.
                text, empty_steps = "", _MAX_EMPTY_STEPS
            if empty_steps >= _MAX_EMPTY_STEPS:  # Else each step would decode a longer run.
                stream, empty_steps = DecodeStream(skip_special_tokens=skip_special), 0
            return text

        return step


def read_config(folder: Path) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for part in CONFIG_FILES:
        config |= {k: v for k, v in read_json_object(folder / part).items() if v is not None}
    return config | template_config(folder)


def read_tokenizer(name: str, file: Path, folder: Path) -> FastTokenizer:
    """Load `file`, with the special tokens that the configuration in `folder` names."""
    config = read_config(folder)
    try:
        text = to_utf8(file.read_bytes())
        if file.name == VOCABULARY_FILE:
            from batchlens.pretrained.ctc import ctc_json

            config.setdefault("tokenizer_class", "Wav2Vec2CTCTokenizer")
            text = ctc_json(text.decode(), config).encode()
        backend = _parse_for_decoding(text)
    except Exception as error:
        raise BatchlensError(
            f"{file} is not a readable tokenizer: {reason(error)}.",
            "Save it again, or name another with --tokenizer.",
        ) from error
    _add_configured_tokens(backend, config)
    return FastTokenizer(name, backend, config, generation_stops(folder), text)


def tokenizer_from_json(name: str, text: str, config: Mapping[str, Any]) -> FastTokenizer:
    """A live tokenizer of another process. A CTC tokenizer's `text` is its vocabulary."""
    backend = _parse_ctc(text, config) if is_ctc(config) else _parse(text)
    return FastTokenizer(name, backend, config, generation_stops_of(name))


def _parse(text: str) -> Any:
    import tokenizers

    return tokenizers.Tokenizer.from_str(text)


def _parse_for_decoding(text: bytes) -> Any:
    """Half of a BPE tokenizer's loading goes to its merges, which only encoding needs."""
    import orjson
    from tokenizers import AddedToken, models

    parts = orjson.loads(text)
    if "merges" not in (model := parts["model"]):
        return _parse(text.decode())
    empty = {"model": model | {"vocab": {}, "merges": []}, "added_tokens": []}
    backend = _parse(orjson.dumps(parts | empty).decode())
    backend.model = models.WordLevel(model["vocab"], "")
    options = ({k: v for k, v in token.items() if k != "id"} for token in parts["added_tokens"])
    backend.add_tokens([AddedToken(**each) for each in options])
    return backend


def _parse_ctc(text: str, config: Mapping[str, Any]) -> Any:
    from batchlens.pretrained.ctc import ctc_json

    return _parse(ctc_json(text, config))


def adopt_tokenizer(tokenizer: Any) -> Tokenizer:
    """Wrap a tokenizer or processor object of transformers, or one of `tokenizers`."""
    if isinstance(tokenizer, Tokenizer):
        return tokenizer
    from batchlens.core.live_tokenizer import LiveTokenizer

    live = LiveTokenizer.of(tokenizer)
    backend = _parse_ctc(live.to_json() or "", live.config) if is_ctc(live.config) else live.backend
    if not hasattr(backend, "id_to_token"):
        raise BatchlensError(
            f"A {type(backend).__name__} cannot be used as a tokenizer.",
            "Pass a fast tokenizer, a hub name or a folder.",
        )
    name = live.name or live.config["tokenizer_class"]
    return FastTokenizer(name, backend, live.config, generation_stops_of(live.name))


def _add_configured_tokens(backend: Any, config: Mapping[str, Any]) -> None:
    """Add the tokens that only the config lists, as transformers does, so that the ids agree."""
    from tokenizers import AddedToken

    listed = config.get("added_tokens_decoder") or {}
    for _, entry in sorted(listed.items(), key=lambda item: (len(item[0]), item[0])):
        if (text := token_text(entry)) and backend.token_to_id(text) is None:
            backend.add_tokens([AddedToken(text, special=bool(entry.get("special")))])
    named = [config.get(f"{role}_token") for role in _ROLES]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        extra = config.get(key) or []
        named += extra.values() if isinstance(extra, dict) else extra
    special = {t.content for t in backend.get_added_tokens_decoder().values() if t.special}
    if missing := [text for text in map(token_text, named) if text and text not in special]:
        backend.add_special_tokens(missing)


def _specials(backend: Any, config: Mapping[str, Any]) -> SpecialTokens:
    tokens = backend.get_added_tokens_decoder()
    added = {token.content: number for number, token in tokens.items()}

    def ids(role: str) -> tuple[int, ...]:
        if text := token_text(config.get(f"{role}_token")):
            return token_ids(backend.token_to_id(text))
        if (number := config.get(f"{role}_token_id")) is not None:
            return token_ids(number)
        return token_ids([added.get(text) for text in _DEFAULT_TOKENS[role]])

    return SpecialTokens(
        ids=frozenset(number for number, token in tokens.items() if token.special),
        pad=next(iter(ids("pad")), None),
        mask=next(iter(ids("mask")), None),
        eos=frozenset(ids("eos")),
        added=added,
        bos=next(iter(ids("bos")), None),
        unk=next(iter(ids("unk")), None),
    )
