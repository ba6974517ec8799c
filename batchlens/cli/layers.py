"""Merge the layers of settings: flags, then the environment, `.env` and `batchlens.toml`."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from batchlens.cli.stderr import warn
from batchlens.core.errors import BatchlensError
from batchlens.loaders.pipeline.code import is_code
from batchlens.settings.databases import DatabaseSettings
from batchlens.settings.files import ConfigFile, load_dotenv, read_config
from batchlens.settings.schema import VALUE_TYPES, Settings

Layer = dict[str, Any]
"""Values by the name of their field in `Settings`."""


def key_of(name: str) -> str:
    """How a field of `Settings` is spelled as a flag, and in `batchlens.toml`."""
    return name.replace("_", "-")


# These two flags are also spelled with underscores.
_NAMES = {key_of(name): name for name in VALUE_TYPES} | {n: n for n in ("cache_dir", "max_seq_len")}
_EXPORT_KEYS = {"export.omit": "omit", "export.copy": "copy"}
_DATABASE_TABLES = ("clickhouse", "neo4j")
_ABOUT_THE_SOURCE = (
    "collate", "tokenizer", "model", "batch_size", "max_seq_len", "set", "cache_dir", "split",
    "format", "field", "convention", "mask_on",
)  # fmt: skip
_TRUE = ("1", "true", "yes", "on")


class SettingsLoader:
    """Loads one command's settings. Those of other commands are skipped without a warning."""

    def __init__(self, hint: str) -> None:
        self.hint = hint
        """Follows the message about a bad value."""
        self.choices: dict[str, Collection[str]] = {}
        """Each setting that the command takes, with its allowed values if they are limited."""
        self.config_names: Collection[str] | None = None
        """The settings to take from `batchlens.toml`, if not all."""
        self.typed_only: Collection[str] = ()
        """The settings that neither the environment nor `batchlens.toml` may set."""

    def load(self, flags: Layer) -> Settings:
        typed = self._parsed(flags, "The command line")
        for warning in load_dotenv():  # The environment keeps its own values, so it wins.
            warn(warning)
        environment = self._parsed(_environment(), "The environment")
        config_layer = self._config_layer(_merged(environment, typed))
        for name in self.typed_only:
            config_layer.pop(name, None)
            environment.pop(name, None)
        return _merged(config_layer, environment, typed)

    def _parsed(self, values: Mapping[str, Any], origin: str) -> Layer:
        layer = {}
        for name, value in values.items():
            if value is None or name not in (*self.choices, "config", "debug"):
                continue
            try:
                layer[name] = VALUE_TYPES[name].parse(value)
                if (choices := self.choices.get(name)) and layer[name] not in choices:
                    raise ValueError(f"{value!r} is not one of {', '.join(choices)}")
            except ValueError as error:
                cause = f"{origin} has a bad value for {key_of(name)}: {error}."
                raise BatchlensError(cause, self.hint) from None
        if "script" in layer and layer.get("source"):
            raise BatchlensError(
                f"{origin} can name a source or a script, but not both.",
                'The script\'s own arguments go inside the quotes: --script "train.py ARGS".',
            )
        return layer

    def _config_layer(self, above: Settings) -> Layer:
        """`above` is what the flags and the environment say."""
        if self.config_names == ():
            return {}
        config = read_config(above.config)
        if self.config_names is not None:
            values = {name: config.values.get(key_of(name)) for name in self.config_names}
            return self._parsed(values, str(config.path))
        databases = DatabaseSettings.parse(config.values)
        layer = self._parsed(_by_name(config), str(config.path))
        return {**_without_untrusted_code(layer, above, config), "databases": databases}


def _merged(*layers: Layer) -> Settings:
    """A script replaces the source of the layers below it, and a source their script."""
    settings = Settings()
    for layer in layers:
        if "script" in layer:
            settings = replace(settings, source=())
        elif layer.get("source"):
            settings = replace(settings, script=None)
        settings = settings.merged(layer)
    return settings


def _environment() -> Layer:
    values: Layer = {}
    for name, value_type in VALUE_TYPES.items():
        # BATCHLENS_CACHE_DIR moves our own cache, and has nothing to do with --cache-dir.
        if name != "cache_dir" and (text := os.environ.get(f"BATCHLENS_{name.upper()}")):
            values[name] = text.lower() in _TRUE if value_type.shape == "switch" else text
    return values


def _by_name(config: ConfigFile) -> Layer:
    """The file's values. A key that is not a setting gets a warning."""
    values = {key: value for key, value in config.values.items() if key not in _DATABASE_TABLES}
    if isinstance(values.get("export"), dict):
        values |= {f"export.{key}": value for key, value in values.pop("export").items()}
    names = _NAMES | _EXPORT_KEYS
    for key in sorted(values.keys() - names.keys()):
        hint = f" Did you mean {key_of(key)}?" if key_of(key) in names else ""
        warn(f"{config.path}: {key} is not a setting, and was left out.{hint}")
    return {names[key]: value for key, value in values.items() if key in names}


def _without_untrusted_code(layer: Layer, above: Settings, config: ConfigFile) -> Layer:
    """A downloaded folder may hold a config, so opening some data there must not run its code."""
    if above.script and "script" not in layer:  # These are about other data than the script's.
        layer = {name: value for name, value in layer.items() if name not in _ABOUT_THE_SOURCE}
    if "script" in layer and not above.config:
        layer = {name: value for name, value in layer.items() if name != "script"}
        if not (above.source or above.script):
            raise BatchlensError(
                f"{config.path} names a script, which is not run unasked.",
                f"Pass --config {config.path} to run it.",
            )
    opens_own_source = not above.source and ("source" in layer or above.script)
    if opens_own_source or above.config or any(map(is_code, above.source)):
        return layer
    code = [name for name in ("collate", "python") if layer.get(name)]
    code += [name for name in ("event_names", "model") if is_code(layer.get(name))]
    if missed := [key_of(name) for name in code if getattr(above, name) is None]:
        warn(
            f"{config.path} names code ({', '.join(missed)}), which was left out because you "
            f"opened data that the file does not name. Pass --config {config.path} to run it."
        )
    return {name: value for name, value in layer.items() if name not in code}
