"""The shades of a spectrogram. A cell is two of them: an upper half block on its background."""

from __future__ import annotations

from itertools import product

from batchlens.themes.colours import COLOUR_BLIND, Colours

LEVELS = 9
# Each is lighter than the one before, or on a light theme darker. All are among xterm's 256.
_EMBERS = ("#00005f", "#5f0087", "#870087", "#af005f", "#d75f5f", "#ff875f", "#ffaf5f", "#ffffaf")


def shade_role(upper: int, lower: int) -> str:
    return f"heat-{upper}-{lower}"


def shade_styles(colours: Colours) -> dict[str, str]:
    plain = colours.dark and colours is not COLOUR_BLIND
    ramp = (
        colours.raised if not colours.dark else "#080808",
        *(_EMBERS if plain else colours.heat),
    )
    pairs = product(range(LEVELS), repeat=2)
    return {shade_role(upper, lower): f"{ramp[upper]} on {ramp[lower]}" for upper, lower in pairs}
