"""Colours, and the roles that the screen draws with."""

THEME_NAMES = ("dark", "light", "colour-blind")
