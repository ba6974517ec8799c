"""A model's chat templates: found, chosen and called as transformers does it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.errors import BatchlensError
from batchlens.files.text import read_json_object, read_text

_DEFAULT_FILE, _PROCESSOR_FILE = "chat_template.jinja", "chat_template.json"
TEMPLATE_FILES = (_DEFAULT_FILE, _PROCESSOR_FILE)
NAMED_TEMPLATES_FOLDER = "additional_chat_templates"
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


class ChatTemplates(NamedTuple):
    sources: Mapping[str, str]
    """The Jinja text of each template by its name, such as `default` or `tool_use`."""
    tokens: Mapping[str, str]
    """The text of each named special token, such as `eos_token`. Templates read them."""
    of_processor: bool = False
    """The model has a processor, as those for pictures and sound do."""

    def render(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: list[Any] | None = None,
        add_generation_prompt: bool = False,
        options: Mapping[str, Any] | None = None,
    ) -> str:
        """What `apply_chat_template(..., tokenize=False, **options)` returns."""
        from batchlens.pretrained import template_sandbox

        values = {
            **self.tokens,
            "documents": None,
            "tools": tools,
            "add_generation_prompt": add_generation_prompt,
            **(options or {}),
            "messages": [_normalized(message) for message in messages],
        }
        values = _plain(values)
        source = self._choose(values.pop("chat_template", None), values["tools"] is not None)
        return template_sandbox.render(source, values)

    def names_role(self, role: str) -> bool:
        quoted = (f"'{role}'", f'"{role}"') if role.strip() else ()
        return any(name in source for name in quoted for source in self.sources.values())

    def _choose(self, name: Any, has_tools: bool) -> str:
        if name is None:
            name = "tool_use" if has_tools and "tool_use" in self.sources else "default"
        # transformers would run an unknown name as a template, but it may have come from data.
        if not isinstance(name, str) or name not in self.sources:
            raise BatchlensError(
                f"The tokenizer has no chat template named {str(name)[:40]!r}. "
                f"It has: {', '.join(sorted(self.sources)) or 'none'}."
            )
        return self.sources[name]


def _plain(value: Any) -> Any:
    """In JSON's types. The sandbox would let a template call an array's `tofile`."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    is_plain = value is None or isinstance(value, str | int | float)
    return value if is_plain else f"<{type(value).__name__}>"


def _normalized(message: Mapping[str, Any]) -> dict[str, Any]:
    """Without null keys, and with its reasoning under both names that templates read."""
    kept = {key: value for key, value in message.items() if value is not None}
    if (reasoning := next((kept[key] for key in _REASONING_KEYS if key in kept), None)) is None:
        return kept
    return {"thinking": reasoning, **kept, "reasoning_content": reasoning}


def chat_templates(config: Mapping[str, Any]) -> ChatTemplates | None:
    """From a tokenizer's configuration. None if it has no template."""
    stored = config.get("chat_template")
    if isinstance(stored, list):
        stored = {str(t.get("name")): t.get("template") for t in stored if isinstance(t, dict)}
    named = stored if isinstance(stored, dict) else {"default": stored}
    sources = {name: text for name, text in named.items() if isinstance(text, str)}
    of_processor = "Processor" in str(config.get("processor_class"))
    return ChatTemplates(sources, named_tokens(config), of_processor) if sources else None


def template_config(folder: Path) -> dict[str, Any]:
    """What a folder's template files replace in its tokenizer's configuration."""
    # Only a processor has this file, and TRL loads the processor where there is one.
    if stored := read_json_object(folder / _PROCESSOR_FILE).get("chat_template"):
        return {"chat_template": stored}
    files = {file.stem: file for file in (folder / NAMED_TEMPLATES_FOLDER).glob("*.jinja")}
    sources = {}
    for name, file in ({"default": folder / _DEFAULT_FILE} | files).items():
        with suppress(OSError, ValueError):
            sources[name] = read_text(file)
    return {"chat_template": sources} if sources else {}


def named_tokens(config: Mapping[str, Any]) -> dict[str, str]:
    """The text of each special token that has a name, such as `eos_token` or `image_token`."""
    entries = {name: entry for name, entry in config.items() if name.endswith("_token")}
    for key in ("model_specific_special_tokens", "extra_special_tokens"):
        if isinstance(extra := config.get(key), dict):
            entries |= extra
    return {name: text for name, entry in entries.items() if (text := token_text(entry))}


def token_text(entry: Any) -> str | None:
    text = entry.get("content") if isinstance(entry, dict) else entry
    return text if isinstance(text, str) else None
