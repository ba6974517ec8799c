"""The Rich console that the commands and `Data.show` print with."""

from __future__ import annotations

from typing import Any

from rich.console import Console


class LiteralConsole(Console):
    """Prints text as it is: no markup, highlighting, emoji codes or added line breaks."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, soft_wrap=True, **options)

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with status 1.
