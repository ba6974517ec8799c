"""Each theme's colours. All are among xterm's 256, which is what SSH and tmux usually give."""

from __future__ import annotations

from typing import NamedTuple


class Colours(NamedTuple):
    background: str
    raised: str
    highlight: str
    border: str
    muted: str
    text: str
    bright: str
    accent: str
    trained: tuple[str, str, str]
    """From a full loss weight down to a small one."""
    special: str
    warning: str
    error: str
    lanes: tuple[str, ...]
    heat: tuple[str, ...]
    """From low to high."""
    spectrogram: tuple[str, ...] = ()
    """From quiet to loud. By default the same as `heat`."""
    loss: tuple[str, str, str] = ("#5f5f00", "#875f00", "#af0000")
    """The backgrounds of tokens whose loss is high, higher and highest."""
    gain: tuple[str, str, str] = ("#00005f", "#0000af", "#005fd7")
    """The same for values of the other sign, such as a positive advantage."""
    dark: bool = True
    underline_trained: bool = False
    trained_background: str | None = None


_EMBER = ("#00005f", "#5f0087", "#870087", "#af005f", "#d75f5f", "#ff875f", "#ffaf5f", "#ffffaf")
DARK = Colours(
    background="#121212",
    raised="#262626",
    highlight="#303030",
    border="#4e4e4e",
    muted="#949494",
    text="#d0d0d0",
    bright="#eeeeee",
    accent="#af87ff",
    trained=("#87d787", "#5faf87", "#5f8787"),
    special="#87afd7",
    warning="#ffaf5f",
    error="#ff5f87",
    lanes=("#5fafff", "#d787d7", "#d7af5f", "#5fd7d7", "#ff875f", "#afafff"),
    heat=("#5f5f87", "#5f5fd7", "#875fd7", "#af5fd7", "#d75faf", "#ff8787", "#ffaf5f", "#ffff87"),
    spectrogram=_EMBER,
)
LIGHT = Colours(
    background="#ffffff",
    raised="#eeeeee",
    highlight="#e4e4e4",
    border="#b2b2b2",
    muted="#626262",
    text="#303030",
    bright="#080808",
    accent="#5f00d7",
    trained=("#005f00", "#008700", "#5f875f"),
    special="#005faf",
    warning="#875f00",
    error="#af0000",
    lanes=("#005fd7", "#af00af", "#af5f00", "#008787", "#d7005f", "#5f5fd7"),
    heat=("#d7d7ff", "#afafff", "#af87ff", "#af5fd7", "#af5f87", "#af005f", "#87005f", "#5f005f"),
    loss=("#ffffaf", "#ffd787", "#ff8787"),
    gain=("#d7ffff", "#afd7ff", "#87afff"),
    dark=False,
    trained_background="#d7ffd7",
)
# Blue against orange and yellow, which stay apart in all three kinds of colour blindness.
COLOUR_BLIND = DARK._replace(
    accent="#ffffff",
    trained=("#5fd7ff", "#5fafd7", "#5f87af"),
    special="#d7afd7",
    warning="#ffff5f",
    error="#ff8700",
    lanes=("#ffaf00", "#0087ff", "#d7afd7", "#00af87", "#ffff87", "#d75f00"),
    heat=("#005f87", "#5f5f87", "#5f87af", "#8787af", "#afaf87", "#d7af5f", "#d7d75f", "#ffff5f"),
    loss=("#444444", "#5f5f00", "#875f00"),
    spectrogram=(),
    underline_trained=True,
)

COLOURS = {"dark": DARK, "light": LIGHT, "colour-blind": COLOUR_BLIND}
REASONING_ROLES = ("trained", *(f"{kind}-{n}" for kind in ("loss", "gain") for n in (1, 2, 3)))
"""Each has a second form, `ROLE reasoning`, which is in italics."""
LANE_COLOURS = len(DARK.lanes)
HEAT_LEVELS = len(DARK.heat)
SPECTROGRAM_LEVELS = HEAT_LEVELS + 1  # The lowest is silence.
