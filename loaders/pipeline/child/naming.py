"""Find what `module:name` names, and call it with its arguments filled by name."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

_FLAGS = {
    "cache_dir": "--cache-dir D",
    "max_seq_len": "--max-seq-len N",
    "tokenizer": "--tokenizer NAME",
}


class UsageError(Exception):
    """The child's `BatchlensError`. Its arguments are a cause and a hint."""


class ArgumentInjector:
    """Values by name. Each is made when it is first asked for, as pytest makes fixtures."""

    def __init__(self, factories: Mapping[str, Callable[[], Any]]) -> None:
        self.factories: dict[str, Callable[[], Any]] = {
            name: functools.cache(make) for name, make in factories.items()
        }
        self.used: set[str] = set()

    def missing(self, function: Callable[..., Any]) -> list[str]:
        required = (p for p in _parameters(function) if p.default is p.empty)
        return [p.name for p in required if p.name not in self.factories]

    def call(self, function: Callable[..., Any]) -> Any:
        if missing := self.missing(function):
            name = getattr(function, "__qualname__", None) or repr(function)
            flags = " ".join(_FLAGS.get(each, f"--set {each}=VALUE") for each in missing)
            raise UsageError(f"Nothing supplies {', '.join(missing)} to {name}.", f"Pass {flags}.")
        given = [p for p in _parameters(function) if p.name in self.factories]
        self.used.update(p.name for p in given)
        return function(
            *(self.factories[p.name]() for p in given if p.kind is p.POSITIONAL_ONLY),
            **{p.name: self.factories[p.name]() for p in given if p.kind is not p.POSITIONAL_ONLY},
        )


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def is_factory(value: Any) -> bool:
    """True for a function or a class, and False for an instance that happens to be callable."""
    wrapped = isinstance(value, functools.partial) or hasattr(value, "__wrapped__")
    return inspect.isclass(value) or inspect.isroutine(value) or wrapped


def resolve(spec: str, arguments: ArgumentInjector) -> Any:
    """For `Class.method`, the class is built first, unless the method needs no instance."""
    module_name, _, path = spec.rpartition(":")
    value: Any = _module(module_name)
    for name in path.split("."):
        if not hasattr(value, name):
            own = [k for k, v in vars(value).items() if callable(v) and not k.startswith("_")]
            hint = f"It has {', '.join(own[-12:])}." if own else "Check the name."
            raise UsageError(f"{spec} does not exist: there is no {name!r} in {module_name}.", hint)
        if inspect.isclass(value) and inspect.isfunction(inspect.getattr_static(value, name, None)):
            value = arguments.call(value)
        value = getattr(value, name)
    return value


def _module(module_name: str) -> ModuleType:
    if module_name.endswith(".py"):
        return _from_file(Path(module_name).expanduser().absolute())
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise UsageError(
            f"There is no module {module_name} here, or in {sys.executable}.",
            "Run batchlens from the project's root, or name its interpreter with --python.",
        ) from None


def _from_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UsageError(f"{path} does not exist.", "Check the path.")
    root, names = path.parent, [path.stem]
    while (root / "__init__.py").is_file():  # Inside a package, so that its relative imports work.
        root, names = root.parent, [root.name, *names]
    if str(root) not in sys.path:
        sys.path.insert(1, str(root))
    if len(names) > 1:
        return importlib.import_module(".".join(names))
    loaded = sys.modules.get(name := path.stem)
    if loaded is not None and getattr(loaded, "__file__", None) != str(path):
        loaded = sys.modules.get(name := f"_user_{name}")  # Its name is that of another module.
    if loaded is not None:
        return loaded
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
