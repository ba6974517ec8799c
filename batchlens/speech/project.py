"""What to export: the training project's YAML, and the flags that override it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from batchlens.core.errors import BatchlensError, reason
from batchlens.files.text import read_text
from batchlens.speech.adapters import variable

CONFIG = Path("configs/base_config.yaml")
TOLERANCE = 2.0
_MEND = "Mend it, or name another with --config."
_FLAGS = {
    "model.id": ("--model NAME_OR_PATH", "the base, such as openai/whisper-small"),
    "paths.models": ("--out D", "the models are in D/onnx/<lang>"),
    "parity.data": ("--data MANIFEST", "the clips; --help has the format"),
}


@dataclass(frozen=True)
class Flags:
    config: str | None = None
    model: str | None = None
    out: str | None = None
    languages: Sequence[str] = ()
    language_tokens: Mapping[str, str] = field(default_factory=dict)
    """By language. That under "" is for all of them."""
    data: str | None = None
    split: str | None = None
    tolerance: float | None = None
    int8: bool = False
    threads: int = 1
    force: bool = False


@dataclass(frozen=True)
class Project:
    model: str
    models: Path
    languages: Sequence[str]
    language_tokens: Mapping[str, str]
    data: str | None
    tolerance: float
    flags: Flags

    def folder(self, language: str) -> Path:
        return self.models / "onnx" / language

    def token(self, language: str) -> str | None:
        typed, key = self.flags.language_tokens, language.lower()
        return typed.get(key) or typed.get("") or self.language_tokens.get(key)

    def mentioned(self) -> list[str]:
        """The languages that have a token, or were exported before."""
        exported = (path.name for path in self.models.glob("onnx/*"))
        return [*self.language_tokens, *self.flags.language_tokens, *exported]

    def command(self, action: str, language: str, *more: str) -> str:
        """With all that this run was given to find the same model and adapter."""
        flags, name = self.flags, variable(language)
        given = {"--config": flags.config, "--model": flags.model, "--out": flags.out}
        given["--language-token"] = flags.language_tokens.get(
            language.lower()
        ) or flags.language_tokens.get("")
        words = [word for flag, value in given.items() if value for word in (flag, value)]
        setting = f"{name}={shlex.quote(path)} " if (path := os.environ.get(name)) else ""
        return setting + shlex.join(
            ["batchlens", "onnx", action, *words, "--languages", language, *more]
        )


class _Config:
    def __init__(self, named: str | None) -> None:
        self.path = Path(named or CONFIG).expanduser()
        self.absent = named is None and not self.path.exists()
        try:
            self._content = None if self.absent else yaml.safe_load(read_text(self.path))
        except yaml.MarkedYAMLError as error:  # Its own text quotes the line, secrets and all.
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            cause = f"{self.path}{line} is not valid YAML: {error.problem}."
            raise BatchlensError(cause, _MEND) from None
        except (OSError, ValueError, yaml.YAMLError) as error:
            raise BatchlensError(f"Cannot read {self.path}: {reason(error)}.", _MEND) from error

    def wrong(self, key: str, wanted: str) -> BatchlensError:
        return BatchlensError(f"In {self.path}, {key} should be {wanted}.", _MEND)

    def get(self, key: str) -> Any:
        value, parts = self._content, key.split(".")
        for depth, part in enumerate(parts):
            if value is not None and not isinstance(value, dict):
                raise self.wrong(
                    ".".join(parts[:depth]) or "the top level", f"a section with {part}"
                )
            value = (value or {}).get(part)
        return value

    def text(self, key: str, value: Any) -> str:
        if isinstance(value, bool):  # YAML reads Norwegian, `no`, as false.
            raise self.wrong(key, "in quotes")
        if not isinstance(value, str):
            raise self.wrong(key, "text")
        if "${" in (expanded := os.path.expandvars(value.strip())):
            raise self.wrong(key, f"text, but {value} names a variable that is not set")
        return expanded

    def optional(self, key: str) -> str | None:
        return None if (value := self.get(key)) is None else self.text(key, value) or None

    def required(self, typed: Mapping[str, str | None]) -> dict[str, str]:
        """By key, what was typed or else is set here. All that is lacking is named at once."""
        values = {key: value or self.optional(key) or "" for key, value in typed.items()}
        if lacking := [key for key, value in values.items() if not value]:
            lack = "does not exist" if self.absent else f"has no {' and no '.join(lacking)}"
            flags = (f"  {_FLAGS[key][0]:<22}{key:<14}{_FLAGS[key][1]}" for key in lacking)
            lead = "Pass the flag, or set its key there:"
            raise BatchlensError(f"{self.path} {lack}.", "\n".join([lead, *flags]))
        return values

    def languages(self) -> list[str]:
        listed = self.get("languages") or []
        names = listed if isinstance(listed, list | dict) else [listed]
        return [self.text("each of languages", name) for name in names]

    def language_tokens(self) -> dict[str, str]:
        if not isinstance(tokens := self.get("language_tokens") or {}, dict):
            raise self.wrong("language_tokens", "a section with a token for each language")
        return {
            str(name).lower(): self.text(f"language_tokens.{name}", token)
            for name, token in tokens.items()
            if token is not None
        }

    def tolerance(self) -> float:
        value = self.get("parity.tolerance")
        if value is not None and not str(value).replace(".", "", 1).isdecimal():
            raise self.wrong("parity.tolerance", "a number of WER points, such as 2")
        return TOLERANCE if value is None else float(value)


def read_project(flags: Flags, needs_data: bool = False) -> Project:
    config = _Config(flags.config)
    languages = re.findall(r"[^,\s]+", " ".join(flags.languages or config.languages()))
    for name in languages:
        if not re.fullmatch(r"\w[\w-]*", name):  # It becomes a folder that we replace.
            raise BatchlensError(
                f"{name!r} cannot name a language.", "Use letters, digits, - and _."
            )
    typed = {"model.id": flags.model, "paths.models": flags.out}
    settings = config.required(typed | ({"parity.data": flags.data} if needs_data else {}))
    return Project(
        os.path.expanduser(settings["model.id"]),  # noqa: PTH111
        Path(settings["paths.models"]).expanduser(),
        list(dict.fromkeys(languages)),
        config.language_tokens(),
        flags.data or config.optional("parity.data"),
        config.tolerance() if flags.tolerance is None else flags.tolerance,
        flags,
    )
