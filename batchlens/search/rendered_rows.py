"""Raw rows as an expression sees them: their stored fields, and the tokens that we make of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from batchlens.checks.finding import Finding
from batchlens.core.reading.block import BlockReading
from batchlens.core.reading.rendering import RenderedRows, render_block
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array
from batchlens.search.block_values import SearchedRows
from batchlens.search.expression import MEASURES, Name, Search


class SearchedRendering(SearchedRows):
    """Text is looked for in the tokens, and then in the fields. `tokens` is None if it failed."""

    def __init__(
        self,
        stored: BlockReading,
        tokens: RenderedRows | None,
        tokenizer: Tokenizer,
        findings: Sequence[Finding],
        ignore_case: bool,
    ) -> None:
        indices = stored.all_rows.indices
        super().__init__(indices, stored, tokenizer, findings, ignore_case)
        self._tokens = SearchedRows(indices, tokens, tokenizer, (), ignore_case)

    def value(self, name: str, is_field: bool = False) -> Array:
        if name in MEASURES and not is_field:
            return self._tokens.value(name)
        return super().value(name, is_field)

    def unread(self, part: Name | Search) -> Array:
        if isinstance(part, Search):
            needs_tokens = part.kind == "ids"
        else:
            needs_tokens = part.name in MEASURES and not part.is_field
        return self._tokens.unread(part) if needs_tokens else super().unread(part)

    def search(self, kind: str, wanted: tuple[Any, ...]) -> Array:
        if kind == "has":
            return super().search(kind, wanted)
        found = self._tokens.search(kind, wanted)
        self.places = self._tokens.places | self.places
        return found if kind == "ids" else found | super().search(kind, wanted)


def searched_renderings(
    stored: BlockReading, tokenizer: Tokenizer, findings: Sequence[Finding], ignore_case: bool
) -> Iterator[SearchedRendering]:
    block = stored.all_rows
    readings, failures = render_block(block, tokenizer)
    groups = [(tokens.stored, tokens) for tokens in readings]
    failed = [(block.filter(np.isin(block.indices, list(failures))), None)] if failures else []
    for rows, tokens in (*groups, *failed):
        reading = BlockReading(rows, stored.convention, stored.specials)
        yield SearchedRendering(reading, tokens, tokenizer, findings, ignore_case)
