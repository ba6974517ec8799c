"""The user's own settings, for every project: their keys, and the theme that they last chose."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from batchlens.core.errors import BatchlensError
from batchlens.files.cache import DiskCache
from batchlens.settings.files import CONFIG_NAME, read_config
from batchlens.themes import THEME_NAMES
from batchlens.tui.keymap import Keymap

_CHOICES = DiskCache("app-choices", version=1)


class Preferences(NamedTuple):
    theme: str = THEME_NAMES[0]
    keys: Keymap = Keymap()

    @classmethod
    def load(cls, theme: str | None = None, keys: Mapping[str, str] | None = None) -> Preferences:
        """The arguments win over the personal file and the remembered theme."""
        if theme is not None and theme not in THEME_NAMES:
            names = ", ".join(THEME_NAMES)
            raise BatchlensError(f"There is no theme {theme!r}.", f"Themes: {names}.")
        last = _CHOICES.get("theme")
        theme = theme or (last if last in THEME_NAMES else THEME_NAMES[0])
        return cls(theme, Keymap.parse({**_personal_keys(), **(keys or {})}))


def remember_theme(name: str) -> bool:
    return _CHOICES.put("theme", name)


def _personal_keys() -> dict[str, str]:
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    if not os.path.isfile(path := Path(home, "batchlens", CONFIG_NAME)):  # noqa: PTH113
        return {}
    values = read_config(str(path)).values
    if not isinstance(keys := values.get("keys", {}), dict) or values.keys() - {"keys"}:
        raise BatchlensError(
            f"{path} may hold only a [keys] table.",
            f"Other settings go into a project's {CONFIG_NAME}, or the environment.",
        )
    personal = {
        name: " ".join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in keys.items()
    }
    try:
        Keymap.parse(personal)
    except BatchlensError as error:
        raise BatchlensError(f"{path}: {error.cause}", error.hint) from None
    return personal
