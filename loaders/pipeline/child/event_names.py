"""Find the names of the event types among the globals of the user's dataset and collator."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from . import runtime

_VARIABLE = re.compile(r"(?i)ids?_?(to|2)_?event\w*|event\w*?(ids?|names?|types?|vocab\w*)")


def find_event_names(owners: Iterable[Any]) -> dict[str, str] | None:
    """The names by id. None if several variables differ, since the wrong one would mislead."""
    found: list[dict[str, str]] = []
    for owner in owners:
        function = getattr(owner, "func", owner)  # A collator may be a `partial`.
        module = sys.modules.get(getattr(function, "__module__", ""))
        if runtime.is_user_code(getattr(module, "__file__", None) or "<frozen>"):
            for name, value in vars(module).items():
                if _VARIABLE.fullmatch(name) and (names := _names_by_id(value)):
                    found.append(names)
    return found[0] if found and all(names == found[0] for names in found) else None


def _names_by_id(value: Any) -> dict[str, str]:
    """A list is not taken: its first name may have the id 0, or 1 after the padding's."""
    if isinstance(value, type):
        value = {name: each.value for name, each in getattr(value, "__members__", {}).items()}
    if not isinstance(value, Mapping):
        return {}
    for pairs in (value.items(), [(b, a) for a, b in value.items()]):
        if all(type(number) is int and isinstance(name, str) for number, name in pairs):
            names = {str(number): name for number, name in pairs}
            return names if len(names) == len(value) else {}
    return {}
