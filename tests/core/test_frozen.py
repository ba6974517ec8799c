import copy
import dataclasses
import pickle

import pytest

from batchlens.core.frozen import frozen, frozen_value


@frozen_value
class Point:
    x: int
    note: str = dataclasses.field(default="", compare=False, repr=False)


@frozen
class Holder:
    point: Point


def test_they_behave_as_frozen_dataclasses_do():
    point = Point(1, "a")
    assert point == Point(1, "b") != dataclasses.replace(point, x=2)
    assert len({point, Point(1), pickle.loads(pickle.dumps(point)), copy.deepcopy(point)}) == 1
    assert Holder(point) != Holder(point)
    assert repr(Holder(point)) == "Holder(point=Point(x=1))"
    for name in ("x", "other"):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(point, name, 3)
