"""Healthy data of each producer, made by its own code where that installs, raises nothing."""

import pytest

from tests.support.rules import faults
from tests.support.trainers import HEALTHY, healthy


@pytest.mark.parametrize("name", HEALTHY)
def test_nothing_above_a_note(name):
    assert faults(*healthy(name)) == {}
