"""What to export: the training project's YAML, and the flags that override it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from batchlens.core.errors import BatchlensError, reason
from batchlens.files.text import read_text
from batchlens.speech.adapters import adapter_variable

CONFIG = Path("configs/base_config.yaml")
TOLERANCE = 2.0
_CONFIG_HINT = "Fix it, or name another file with --config."
_FLAGS = {
    "model.id": ("--model NAME_OR_PATH", "the base, such as openai/whisper-small"),
    "paths.models": ("--out D", "the models are in D/onnx/<lang>"),
    "parity.data": ("--data MANIFEST", "the clips; --help has the format"),
}


class ExportFlags(NamedTuple):
    config: str | None = None
    model: str | None = None
    out: str | None = None
    languages: Sequence[str] = ()
    language_tokens: Mapping[str, str] = {}
    """By language. The key "" applies to all languages."""
    data: str | None = None
    tolerance: float | None = None
    int8: bool = False
    threads: int = 1
    force: bool = False


class ExportProject(NamedTuple):
    model: str
    models: Path
    languages: Sequence[str]
    language_tokens: Mapping[str, str]
    data: str | None
    tolerance: float
    flags: ExportFlags

    def folder(self, language: str) -> Path:
        return self.models / "onnx" / language

    def token(self, language: str) -> str | None:
        passed, key = self.flags.language_tokens, language.lower()
        return passed.get(key) or passed.get("") or self.language_tokens.get(key)

    def mentioned_languages(self) -> list[str]:
        """The languages that have a token, or were exported before."""
        exported = (path.name for path in self.models.glob("onnx/*"))
        return [*self.language_tokens, *self.flags.language_tokens, *exported]

    def command(self, action: str, language: str, *more: str) -> str:
        """A shell command that finds the same model and adapter as this run."""
        flags, variable = self.flags, adapter_variable(language)
        tokens = flags.language_tokens
        given = {"--config": flags.config, "--model": flags.model, "--out": flags.out}
        given["--language-token"] = tokens.get(language.lower()) or tokens.get("")
        words = [word for flag, value in given.items() if value for word in (flag, value)]
        command = shlex.join(["batchlens", "onnx", action, *words, "--languages", language, *more])
        path = os.environ.get(variable)
        return f"{variable}={shlex.quote(path)} {command}" if path else command


class _YamlConfig:
    def __init__(self, named: str | None) -> None:
        self.path = Path(named or CONFIG).expanduser()
        self.absent = named is None and not self.path.exists()
        try:
            self._content = None if self.absent else yaml.safe_load(read_text(self.path))
        except yaml.MarkedYAMLError as error:  # Its own text quotes the line, secrets and all.
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            cause = f"{self.path}{line} is not valid YAML: {error.problem}."
            raise BatchlensError(cause, _CONFIG_HINT) from None
        except (OSError, ValueError, yaml.YAMLError) as error:
            raise BatchlensError(
                f"Cannot read {self.path}: {reason(error)}.", _CONFIG_HINT
            ) from error

    def invalid(self, key: str, expected: str) -> BatchlensError:
        return BatchlensError(f"In {self.path}, {key} should be {expected}.", _CONFIG_HINT)

    def get(self, key: str) -> Any:
        value, parts = self._content, key.split(".")
        for depth, part in enumerate(parts):
            if value is not None and not isinstance(value, dict):
                section = ".".join(parts[:depth]) or "the top level"
                raise self.invalid(section, f"a section with {part}")
            value = (value or {}).get(part)
        return value

    def text(self, key: str, value: Any) -> str:
        if isinstance(value, bool):  # YAML reads Norwegian, `no`, as false.
            raise self.invalid(key, "in quotes")
        if not isinstance(value, str):
            raise self.invalid(key, "text")
        if "${" in (expanded := os.path.expandvars(value.strip())):
            raise self.invalid(key, f"text, but {value} names a variable that is not set")
        return expanded

    def optional(self, key: str) -> str | None:
        return None if (value := self.get(key)) is None else self.text(key, value) or None

    def required(self, passed: Mapping[str, str | None]) -> dict[str, str]:
        """For each key, its flag's value or else the file's. One error lists all missing keys."""
        values = {key: value or self.optional(key) or "" for key, value in passed.items()}
        if missing := [key for key, value in values.items() if not value]:
            problem = "does not exist" if self.absent else f"has no {' and no '.join(missing)}"
            flags = (f"  {_FLAGS[key][0]:<22}{key:<14}{_FLAGS[key][1]}" for key in missing)
            lead = "Pass the flag, or set its key there:"
            raise BatchlensError(f"{self.path} {problem}.", "\n".join([lead, *flags]))
        return values

    def languages(self) -> list[str]:
        listed = self.get("languages") or []
        names = listed if isinstance(listed, list | dict) else [listed]
        return [self.text("each of languages", name) for name in names]

    def language_tokens(self) -> dict[str, str]:
        if not isinstance(tokens := self.get("language_tokens") or {}, dict):
            raise self.invalid("language_tokens", "a section with a token for each language")
        return {
            str(name).lower(): self.text(f"language_tokens.{name}", token)
            for name, token in tokens.items()
            if token is not None
        }

    def tolerance(self) -> float:
        value = self.get("parity.tolerance")
        if value is not None and not str(value).replace(".", "", 1).isdecimal():
            raise self.invalid("parity.tolerance", "a number of WER points, such as 2")
        return TOLERANCE if value is None else float(value)


def read_project(flags: ExportFlags, needs_data: bool = False) -> ExportProject:
    config = _YamlConfig(flags.config)
    languages = re.findall(r"[^,\s]+", " ".join(flags.languages or config.languages()))
    for name in languages:
        if not re.fullmatch(r"\w[\w-]*", name):  # It becomes a folder that we replace.
            raise BatchlensError(
                f"{name!r} cannot name a language.", "Use letters, digits, - and _."
            )
    passed = {"model.id": flags.model, "paths.models": flags.out}
    settings = config.required(passed | ({"parity.data": flags.data} if needs_data else {}))
    return ExportProject(
        os.path.expanduser(settings["model.id"]),  # noqa: PTH111
        Path(settings["paths.models"]).expanduser(),
        list(dict.fromkeys(languages)),
        config.language_tokens(),
        flags.data or config.optional("parity.data"),
        config.tolerance() if flags.tolerance is None else flags.tolerance,
        flags,
    )
