"""The style of each role on the screen, and the same colours as Textual themes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, lru_cache

from rich.color import Color
from rich.style import Style
from textual.theme import BUILTIN_THEMES, Theme

from batchlens.themes.colours import COLOURS, DARK, REASONING_ROLES, Colours

NO_COLOUR = "ansi-dark"
"""The theme under NO_COLOR. It keeps the terminal's own two colours."""

# Without colour, these alone tell the roles apart. Any other role is plain.
_MONOCHROME = {
    "brand": "bold reverse",
    "heading": "bold",
    "key": "bold",
    "focus": "bold",
    "row": "reverse",
    "cursor": "reverse",
    "special": "bold",
    "trained": "underline",
    "trained-mid": "underline italic",
    "trained-low": "underline dim",
    "trained-special": "bold underline",
    "trained-padding": "bold underline",
    "label": "italic underline",
    "masked": "bold italic reverse",
    "loss-1": "underline italic",
    "loss-2": "underline bold",
    "loss-3": "underline bold reverse",
    "gain-1": "underline dim",
    "gain-2": "underline dim reverse",
    "gain-3": "underline reverse",
    "tool": "dim",
    "warning": "bold",
    "error": "bold",
}


def _role_styles(c: Colours) -> dict[str, str]:
    line = "underline " if c.underline_trained else ""
    ramp = list(enumerate(("#080808" if c.dark else c.raised, *(c.spectrogram or c.heat))))
    return {
        "text": c.text,
        "tool": c.lanes[2],
        "muted": c.muted,
        "border": c.border,
        "heading": f"bold {c.bright}",
        "accent": c.accent,
        "focus": f"bold {c.accent}",
        "key": f"bold {c.accent}",
        "brand": f"bold {c.background} on {c.accent}",
        "cursor": f"reverse {c.accent}",
        "type": c.special,
        "special": f"{c.special} on {c.raised}",
        "share": c.trained[0],
        "trained": f"{line}{c.trained[0]} on {c.trained_background or c.background}",
        "trained-mid": line + c.trained[1],
        "trained-low": line + c.trained[2],
        "trained-special": f"{line}bold reverse {c.trained[0]}",
        "trained-padding": f"{line}bold reverse {c.error}",
        "masked": f"bold reverse {c.warning}",
        "label": f"{line}bold {c.warning}",
        "warning": c.warning,
        "error": f"bold {c.error}",
        **{f"loss-{n}": f"{line}{c.bright} on {shade}" for n, shade in enumerate(c.loss, 1)},
        **{f"gain-{n}": f"{line}{c.bright} on {shade}" for n, shade in enumerate(c.gain, 1)},
        **{f"lane-{number}": colour for number, colour in enumerate(c.lanes)},
        **{f"heat-{level}": colour for level, colour in enumerate(c.heat)},
        # A cell of a spectrogram shows two levels: an upper half block, and its background.
        **{f"heat-{a}-{b}": f"{upper} on {lower}" for a, upper in ramp for b, lower in ramp},
    }


class _Palette(dict[str, Style]):
    """It also has `pixel UPPER LOWER`: a picture's cell, in `#rrggbb` or numbers of the 256."""

    def __missing__(self, role: str) -> Style:
        kind, *colours = role.split()
        if kind != "pixel":
            raise KeyError(role)
        return Style.from_color(*map(_pixel_colour, colours))


@lru_cache(4096)
def _pixel_colour(name: str) -> Color:
    return (
        Color.from_rgb(*bytes.fromhex(name[1:])) if name[0] == "#" else Color.from_ansi(int(name))
    )


@cache
def palette(theme: str) -> Mapping[str, Style]:
    """By role. `row` and `bar` are laid over a whole line."""
    if theme not in COLOURS:
        roles = [*_role_styles(DARK), "row", "bar"]
        return _with_reasoning({role: Style.parse(_MONOCHROME.get(role, "none")) for role in roles})
    colours = COLOURS[theme]
    base = Style(bgcolor=colours.background)
    styles = {role: base + Style.parse(text) for role, text in _role_styles(colours).items()}
    row, bar = Style(bgcolor=colours.highlight), Style(bgcolor=colours.raised)
    return _Palette(_with_reasoning(styles), row=row, bar=bar)


def _with_reasoning(styles: dict[str, Style]) -> dict[str, Style]:
    return styles | {f"{r} reasoning": styles[r] + Style(italic=True) for r in REASONING_ROLES}


def textual_themes() -> list[Theme]:
    return [BUILTIN_THEMES[NO_COLOUR], *(_textual_theme(name, c) for name, c in COLOURS.items())]


def _textual_theme(name: str, c: Colours) -> Theme:
    return Theme(
        name,
        primary=c.accent,
        accent=c.accent,
        secondary=c.special,
        success=c.trained[0],
        warning=c.warning,
        error=c.error,
        foreground=c.text,
        background=c.background,
        surface=c.raised,
        panel=c.highlight,
        dark=c.dark,
        variables={
            "text-muted": c.muted,
            "border": c.accent,
            "border-blurred": c.border,
            "block-cursor-background": c.accent,
            "block-cursor-foreground": c.background,
            "block-cursor-blurred-background": c.accent,
            "block-cursor-blurred-foreground": c.background,
            "scrollbar": c.border,
            "scrollbar-background": c.background,
        },
    )
