"""What preparing raw text needs of a tokenizer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from batchlens.core.errors import BatchlensError
from batchlens.core.tokenizer import SpecialTokens


class TemplateRefusalError(BatchlensError):
    """A template called `raise_exception`, so it would stop a trainer too."""


class ChatRenderer(Protocol):
    @property
    def tokens(self) -> Mapping[str, str]: ...

    @property
    def of_processor(self) -> bool: ...

    def names_role(self, role: str) -> bool: ...

    def render(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: list[Any] | None = None,
        add_generation_prompt: bool = False,
        options: Mapping[str, Any] | None = None,
    ) -> str: ...


@runtime_checkable
class TextEncoder(Protocol):
    chat_templates: ChatRenderer | None
    eos_text: str | None
    encoder_decoder: bool
    specials: SpecialTokens

    def encode(self, text: str, add_special: bool) -> list[int]: ...

    def encode_batch(self, texts: Sequence[str], add_special: bool) -> list[list[int]]: ...

    def token_ends(self, text: str, add_special: bool) -> list[int]:
        """The character after each token. It is 0 for the special tokens that are added."""
