import pytest

from tests.support.docs.outputs import matches, with_same_cuts

REAL = "a header\none apple\ntwo pears\nthree plums\n"


@pytest.mark.parametrize("shown", [REAL, "...\ntwo pears\n...\n", "...\nthree plums\n"])
def test_an_output_may_be_cut(shown):
    assert matches(shown, REAL)


@pytest.mark.parametrize(
    "shown", ["", "two pears\n...\n", "...\ntwo pears\n", "...\ntwo\n...\n", "...\n2 pears\n...\n"]
)
def test_any_other_difference_is_noticed(shown):
    assert not matches(shown, REAL)


def test_rewriting_keeps_the_cuts():
    assert with_same_cuts("", REAL) == REAL
    assert with_same_cuts("...\n2 pears\n...\n", REAL) == "...\ntwo pears\n...\n"
