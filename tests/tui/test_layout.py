from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.color import Color, ColorSystem

from batchlens.core.printable import visible
from batchlens.themes import THEME_NAMES
from batchlens.themes.colours import COLOURS
from batchlens.themes.palette import NO_COLOUR, palette
from batchlens.tui.layout.lines import fitted, width_of
from batchlens.tui.layout.wrap import Word, wrap

FAMILY = "👨‍👩‍👧"
TEXTS = st.lists(
    st.sampled_from(["a", " ", "word", "\n", "日本", FAMILY, "e\u0301", "\x1b", "\t"])
).map("".join)


@given(st.lists(TEXTS, max_size=8), st.integers(2, 30))
def test_wrapping_loses_nothing_and_fits(texts, width):
    lines = [
        "".join(w.text for w in line) for line in wrap([Word(t, "text") for t in texts], width)
    ]
    assert "".join(lines) == visible("".join(texts))
    assert all(cell_len(line) <= width and "↵" not in line[:-1] for line in lines)


def test_an_emoji_of_several_tokens_stays_whole():
    words = [Word(char, "text", position) for position, char in enumerate(f"a{FAMILY}b")]
    assert wrap(words, 4) == [[Word("a", "text", 0), Word(FAMILY, "text", 1), Word("b", "text", 6)]]


@given(st.lists(st.tuples(TEXTS, st.sampled_from(["text", "muted"]))), st.integers(1, 30))
def test_a_fitted_line_has_exactly_its_width(spans, width):
    assert width_of(fitted(spans, width)) == width


def luminance(colour):
    channels = [c / 255 for c in colour.get_truecolor()]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("theme", THEME_NAMES)
def test_themes_survive_256_colours_and_can_be_read(theme):
    assert tuple(COLOURS) == THEME_NAMES
    for role, style in palette(theme).items():
        for colour in filter(None, (style.color, style.bgcolor)):
            number = colour.downgrade(ColorSystem.EIGHT_BIT).number
            shown = Color.from_ansi(number).get_truecolor()
            # Rich moves the lighter greys by one step.
            assert tuple(shown) == pytest.approx(tuple(colour.get_truecolor()), abs=10), role
        if style.color and role != "border" and not role.startswith("heat"):
            low, high = sorted(map(luminance, (style.color, style.bgcolor)))
            least = 3 if role.startswith(("lane", "trained-")) else 4.5
            assert (high + 0.05) / (low + 0.05) >= least, role


def test_without_colour_the_marks_of_the_text_still_differ():
    styles = palette(NO_COLOUR)
    roles = (
        "text",
        "special",
        "trained",
        "trained-mid",
        "trained-low",
        "trained-special",
        "cursor",
    )
    assert all(styles[a] != styles[b] for a, b in combinations(roles, 2))
