"""Lists of numbers, printable text and indices."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchlens.core.errors import BatchlensError
from batchlens.core.indices import IndexRange, format_indices, parse_indices
from batchlens.core.printable import visible
from batchlens.core.values import normalise


@pytest.mark.parametrize("value", [[1, True], [2**70, 1], [2**53 + 1, 0.5], [1, None], [1, "a"]])
def test_a_list_that_an_array_would_change_stays_a_list(value):
    assert repr(normalise(value)) == repr(value)


@given(st.text(st.characters(codec=None)))
def test_no_control_character_survives(text):
    assert not any(unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") for c in visible(text))


def test_control_characters_are_named_and_emoji_left_whole():
    assert visible("a\x1b[0m\r\n\x9b\u202e👨‍👩‍👧") == "a⟨ESC⟩[0m⟨CR⟩↵⟨U+009B⟩⟨U+202E⟩👨‍👩‍👧"


def test_indices():
    assert parse_indices(["3,9", "20:28", "5:"]) == [
        IndexRange(*ends) for ends in [(3, 4), (9, 10), (20, 28), (5, None)]
    ]
    assert format_indices([3, 9, 10, 11, 5]) == "3, 9-11, 5"
    for word in ("x", "3:3", "1.5", "1:2:3"):
        with pytest.raises(BatchlensError):
            parse_indices([word])
