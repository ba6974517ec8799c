"""One picture of a sample."""

from __future__ import annotations

from collections.abc import Mapping, Sized
from dataclasses import dataclass, field

from batchlens.core.values import Array

MAX_PICTURES = 64
MAX_PIXELS = 50_000_000
"""In all the pictures of one sample, or in one exported file."""


@dataclass(frozen=True, eq=False, repr=False)
class Picture:
    source: str
    """Where it is stored, such as `pixel_values[256:512]`."""
    pixels: Array | None = None
    """uint8 `[height, width, 3]`. None if it cannot be shown."""
    size: tuple[int, int] = (0, 0)
    """Its true width and height. `pixels` may be a thumbnail."""
    facts: tuple[str, ...] = ()
    problem: str | None = None
    parts: Mapping[str, Array] = field(default_factory=dict)
    """By name, the overview and the tiles that the model gets, if `pixels` is their mosaic."""
    placeholders: range = range(0)
    """The cursor positions from its first placeholder token to its last."""
    tokens: int = 0
    encoded: bytes | None = None

    @property
    def caption(self) -> str:
        size = [] if self.pixels is None else ["{}×{}".format(*self.size)]
        # A lone placeholder is yet to be expanded, so it does not tell what the picture costs.
        return " · ".join(size + ([f"{self.tokens:,} tokens"] if self.tokens > 1 else []))

    def within(self, track: Sized, offset: int) -> range:
        """`placeholders` as positions in the track that starts at this cursor position."""
        span = range(self.placeholders.start - offset, self.placeholders.stop - offset)
        return span if 0 <= span.start < len(track) else range(0)

    def __str__(self) -> str:
        return " · ".join(filter(None, (self.source, self.caption, *self.facts, self.problem)))
