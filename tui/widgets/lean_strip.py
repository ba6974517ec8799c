"""A line that sends only what changes from one style to the next, which halves a frame's bytes."""

from __future__ import annotations

from functools import lru_cache

from rich.color import ColorSystem
from rich.console import COLOR_SYSTEMS, Console
from rich.style import Style
from textual.strip import Strip


class LeanStrip(Strip):
    def render(self, console: Console) -> str:
        system = COLOR_SYSTEMS[console.color_system or "truecolor"]
        parts: list[str] = []
        current = Style.null()
        for text, style, _ in self:
            if text and style is not None:
                codes, current = _transition(current, style, text.isspace(), system)
                parts += codes, text
        return "".join(parts) + "\x1b[m"


def _has_attributes(style: Style) -> bool:
    return bool(style.bold or style.dim or style.italic or style.underline or style.reverse)


@lru_cache(4096)
def _transition(old: Style, new: Style, blank: bool, system: ColorSystem) -> tuple[str, Style]:
    """The escape sequence, and the style in effect after it."""
    has_attributes = _has_attributes(old) or _has_attributes(new)
    if old == new or (blank and not has_attributes and old.bgcolor == new.bgcolor):
        return "", old
    if has_attributes or (old.color and not new.color) or (old.bgcolor and not new.bgcolor):
        return f"\x1b[0;{Strip.render_ansi(new, system)}m".replace(";m", "m"), new
    colours = Style(
        color=new.color if new.color != old.color else None,
        bgcolor=new.bgcolor if new.bgcolor != old.bgcolor else None,
    )
    return f"\x1b[{Strip.render_ansi(colours, system)}m" if colours else "", new
