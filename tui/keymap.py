"""The keys that the user can rebind, and the check of their `[keys]` settings.

Each name is the id of Textual bindings, so it covers every pane and screen that uses its key.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from batchlens.core.errors import BatchlensError

DEFAULT_KEYS = {
    "down": "j",
    "up": "k",
    "left": "h",
    "right": "l",
    "start": "g",
    "end": "G",
    "next-sample": "J",
    "previous-sample": "K",
    "next-batch": "]",
    "previous-batch": "[",
    "go-to": ":",
    "select": "space",
    "select-all": "a",
    "zoom": "z",
    "tokens": "t",
    "picture": "v",
    "shading": "V",
    "worst-token": "W",
    "export": "e",
    "export-as": "E",
    "drop": "X",
    "copy": "y",
    "collate": "c",
    "output": "o",
    "find": "/",
    "next-match": "n",
    "previous-match": "N",
    "sort": "S",
    "columns": "C",
    "group": "B",
    "random": "~",
    "pin": "P",
    "restore-selection": "u",
    "findings": "!",
    "scan": "F",
    "stats": "%",
    "explain": "i",
    "score": "p",
    "cancel": "x",
    "reload": "r",
    "split": "s",
    "dataset": "D",
    "tokenizer": "T",
    "clock": "w",
    "context": "d",
    "zoom-in": "+",
    "zoom-out": "-",
    "zoom-reset": "0",
    "pan-left": "H",
    "pan-right": "L",
    "next-span": ".",
    "previous-span": ",",
    "scope": "b",
    "mode": "m",
    "next-spike": ">",
    "previous-spike": "<",
    "follow": "f",
    "rank": "R",
    "step": "@",
    "gravest": "*",
    "trail": "#",
    **{f"pane-{number}": str(number) for number in range(1, 6)},
    "help": "?",
    "palette": "ctrl+p",
    "quit": "q",
}
# A released `[keys]` table may have taken the keys of these. They are then only in the palette.
_MAY_LOSE_KEY = (
    "explain",
    "drop",
    "columns",
    "group",
    "random",
    "pin",
    "restore-selection",
    "score",
    "picture",
    "shading",
    "worst-token",
)
_UNBOUND = "unbound"
FIXED_KEYS = {
    *("up", "down", "left", "right", "shift+left", "shift+right", "home", "end", "pageup"),
    *("pagedown", "enter", "escape", "tab", "shift+tab", "ctrl+c", "ctrl+z"),
}
# A terminal sends Ctrl+H, I, J and M as Backspace, Tab and Enter.
_KEY = re.compile(r"\S|space|backspace|delete|insert|f([1-9]|1[0-2])|ctrl\+[a-gk-ln-z]|alt\+[a-z]")


@dataclass(frozen=True)
class Keymap:
    """A key is spelled as its character if it has one, and else as Textual names it."""

    rebound: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By name, the user's keys."""

    @classmethod
    def parse(cls, chosen: Mapping[str, str]) -> Keymap:
        """From names to their keys, with spaces between them."""
        rebound = {_parse_name(name): _parse_keys(name, text) for name, text in chosen.items()}
        taken = {key for keys in rebound.values() for key in keys}
        lost = (name for name in _MAY_LOSE_KEY if DEFAULT_KEYS[name] in taken)
        rebound = {**dict.fromkeys(lost, (_UNBOUND,)), **rebound}
        owners: dict[str, str] = {}
        for name, default in DEFAULT_KEYS.items():
            for key in rebound.get(name, (default,)):
                if key != _UNBOUND and owners.setdefault(key, name) != name:
                    raise BatchlensError(
                        f"{key} is the key of both {owners[key]} and {name}.",
                        "Give one of them another key.",
                    )
        return cls(rebound)

    def __getitem__(self, name: str) -> str:
        """The key to tell the user about."""
        return self.rebound[name][0] if name in self.rebound else DEFAULT_KEYS[name]

    def for_textual(self) -> dict[str, str]:
        """A binding whose id is its own key is only an extra, and yields to the user's choice."""
        taken = {key: _UNBOUND for keys in self.rebound.values() for key in keys}
        return taken | {name: binding_keys(*keys) for name, keys in self.rebound.items()}


def binding_keys(*keys: str) -> str:
    """Textual separates keys with commas, so it needs that key by name."""
    return ",".join("comma" if key == "," else key for key in keys)


def _parse_name(name: str) -> str:
    if name.replace("_", "-") not in DEFAULT_KEYS:
        close = difflib.get_close_matches(name, DEFAULT_KEYS, n=1)
        raise BatchlensError(
            f"There is no key named {name!r}.",
            f"Did you mean {close[0]}?" if close else f"The names: {', '.join(DEFAULT_KEYS)}.",
        )
    return name.replace("_", "-")


def _parse_keys(name: str, text: str) -> tuple[str, ...]:
    keys = tuple(key.lower() if len(key) > 1 else key for key in text.split())
    for key in keys or [text]:
        if key in FIXED_KEYS:
            raise BatchlensError(f"{key} cannot be given to {name}: it has a fixed meaning.")
        if not _KEY.fullmatch(key):
            raise BatchlensError(
                f"{key!r}, for {name}, is not a key that a terminal sends.",
                "Write a character, or a name such as ctrl+s, alt+x, f5 or space.",
            )
    return keys
