"""Which step a batch belongs to."""

from __future__ import annotations


class Numbering:
    """A batch is written before its step can be logged, so its step is a guess until then."""

    def __init__(self, last_step: int) -> None:
        self.serial, self._step = -1, last_step
        """The last batch whose step is certain, and that step."""
        self._stride = 1
        self._told = False

    def step_of(self, serial: int) -> int:
        """Counting on from the last certain batch, or back from it."""
        return self._step - (self.serial - serial) // self._stride

    def fix(self, serial: int, step: int) -> None:
        self.serial, self._step = serial, step

    def tell(self, serial: int, step: int) -> None:
        """The batches since the last certain one are of this step, or of several equal steps."""
        batches, steps = serial - self.serial, step - self._step
        even = steps > 0 and batches % steps == 0 and (self._told or batches == steps)
        self._stride, self._told = batches // steps if even else batches, True
        self.fix(serial, step)
