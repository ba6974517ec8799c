"""Every private name of Textual that the app uses. Check these before raising its upper bound."""

from __future__ import annotations

from collections.abc import Callable
from typing import IO, TypeVar

from textual.app import App
from textual.drivers.linux_driver import LinuxDriver

T = TypeVar("T")


class CrashKeepingApp(App[None]):
    """Textual's own crash report prints local variables, and here those are the user's data."""

    crash: Exception | None = None
    """For the caller of `run` to raise."""

    def _handle_exception(self, error: Exception) -> None:
        self.crash = self.crash or error
        super()._handle_exception(error)
        self._exit_renderables.clear()


def wrap_output(driver: LinuxDriver, wrapper: Callable[[IO[str]], T]) -> T:
    """Replace the file that the driver draws on with a wrapper around it."""
    assert driver._file is not None
    driver._file = wrapped = wrapper(driver._file)  # type: ignore[assignment]
    return wrapped
