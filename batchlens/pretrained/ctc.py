"""CTC vocabularies, such as wav2vec2's, which transformers keeps in no `tokenizer.json`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from batchlens.core.errors import BatchlensError
from batchlens.pretrained.chat_template import token_text

_DEFAULTS = {"bos": "<s>", "eos": "</s>", "unk": "<unk>", "pad": "<pad>"}


def ctc_json(vocab_json: str, config: Mapping[str, Any]) -> str:
    """From `vocab.json` to `tokenizer.json`. It decodes labels, so repeats are not merged."""
    vocabulary = json.loads(vocab_json)
    if any(isinstance(value, dict) for value in vocabulary.values()):  # One for each language.
        vocabulary = vocabulary.get(str(config.get("target_lang"))) or {}
        if not vocabulary:
            raise BatchlensError("it has several languages, and `target_lang` names none of them")
    if not vocabulary or not all(type(value) is int for value in vocabulary.values()):
        raise BatchlensError("it is not a mapping from letters to ids")
    fold = str.lower if config.get("do_lower_case") else str
    ids = {fold(text) if len(text) == 1 else text: number for text, number in vocabulary.items()}
    for number, entry in (config.get("added_tokens_decoder") or {}).items():
        if (text := token_text(entry)) and int(number) not in ids.values():
            ids[text] = int(number)
    named = {role: _special_token(role, config, ids) for role in _DEFAULTS}
    for text in named.values():
        ids.setdefault(text, max(ids.values()) + 1)
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [{"id": ids[t], "content": t, "special": True, **flags} for t in named.values()]
    model = {"type": "WordLevel", "vocab": ids, "unk_token": named["unk"]}
    return json.dumps({"version": "1.0", "added_tokens": added, "model": model, **_steps(config)})


def _special_token(role: str, config: Mapping[str, Any], ids: Mapping[str, int]) -> str:
    """A vocabulary that comes alone may spell it `[PAD]`, as the fine-tuning guides do."""
    other = f"[{role.upper()}]"
    return token_text(config.get(f"{role}_token")) or (other if other in ids else _DEFAULTS[role])


def _steps(config: Mapping[str, Any]) -> dict[str, Any]:
    if "Phoneme" in str(config.get("tokenizer_class")):  # Spaces separate the phonemes.
        return {"pre_tokenizer": {"type": "WhitespaceSplit"}}
    delimiter = token_text(config.get("word_delimiter_token")) or "|"
    normalizers = [{"type": "Lowercase"}] if config.get("do_lower_case") else []
    normalizers.append(_replace(" ", delimiter))
    letters = {"pattern": {"Regex": "."}, "behavior": "Isolated", "invert": False}
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Split", **letters},
        "decoder": _replace(delimiter, " "),
    }


def _replace(old: str, new: str) -> dict[str, Any]:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}
