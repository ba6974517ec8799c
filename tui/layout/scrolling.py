"""The arithmetic of scrolling."""

from __future__ import annotations


def clamp(value: int, low: int, high: int) -> int:
    """`low` wins if the bounds cross, as they do for an empty list."""
    return max(min(value, high), low)


def scrolled(top: int, row: int, height: int, count: int) -> range:
    """The rows in view, after the least scroll from `top` that shows `row`."""
    top = clamp(clamp(top, row - height + 1, row), 0, count - height)
    return range(top, min(top + height, count))


def extent_of(in_view: range, count: int) -> tuple[float, float]:
    """For the scroll bar."""
    return (in_view.start / count, in_view.stop / count) if count else (0, 1)
