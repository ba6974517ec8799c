"""A tokenizer or processor object of transformers, taken apart without importing the library."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from batchlens.core.tokenizer import is_ctc

_CTC_SETTINGS = ("word_delimiter_token", "do_lower_case")


class LiveTokenizer(NamedTuple):
    name: str
    """The folder or hub model that it was loaded from, or ""."""
    backend: Any
    """A `tokenizers.Tokenizer`, or else the object itself."""
    config: dict[str, Any]
    """As in `tokenizer_config.json`."""

    @classmethod
    def of(cls, given: Any) -> LiveTokenizer:
        tokenizer = getattr(given, "tokenizer", given)
        config = dict(getattr(tokenizer, "special_tokens_map", {}))
        config["tokenizer_class"] = type(tokenizer).__name__
        # A processor's template goes before its tokenizer's.
        templates = (getattr(owner, "chat_template", None) for owner in (given, tokenizer))
        config["chat_template"] = next(filter(None, templates), None)
        if is_ctc(config):
            config |= {key: getattr(tokenizer, key, None) for key in _CTC_SETTINGS}
        name = str(getattr(tokenizer, "name_or_path", "") or "")
        return cls(name, getattr(tokenizer, "backend_tokenizer", tokenizer), config)

    def to_json(self) -> str | None:
        """Its `tokenizer.json`, or for CTC its `vocab.json`. Other slow tokenizers have neither."""
        if is_ctc(self.config):
            return json.dumps(self.backend.get_vocab())
        return str(self.backend.to_str()) if hasattr(self.backend, "to_str") else None
