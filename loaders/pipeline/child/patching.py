"""Change a library when the user's code imports it, without importing it ourselves."""

from __future__ import annotations

import functools
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

_waiting: dict[str, list[Callable[[Any], object]]] = defaultdict(list)


class _ImportHook:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _waiting:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if spec is not None and spec.origin is not None:
            execute = spec.loader.exec_module

            def execute_and_change(module: Any) -> None:
                execute(module)
                for change in _waiting.pop(name, ()):
                    change(sys.modules[name])

            spec.loader.exec_module = execute_and_change
        return spec


_HOOK = _ImportHook()


def when_imported(name: str, change: Callable[[Any], object]) -> None:
    if name in sys.modules:
        change(sys.modules[name])
        return
    _waiting[name].append(change)
    if _HOOK not in sys.meta_path:
        sys.meta_path.insert(0, _HOOK)


def wrap(target: str, wrapper: Callable[..., Any]) -> None:
    """Calls of `module:name` or `module:Class.method` go to `wrapper(original, *arguments)`.

    A name that this version of the library lacks is skipped.
    """
    module_name, _, path = target.partition(":")
    *owners, name = path.split(".")

    def change(module: Any) -> None:
        owner = functools.reduce(lambda value, part: getattr(value, part, None), owners, module)
        if (original := getattr(owner, name, None)) is None:
            return
        is_class_method = isinstance(vars(owner).get(name), classmethod)
        function = original.__func__ if is_class_method else original

        @functools.wraps(function, updated=())
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(function, *args, **kwargs)

        setattr(owner, name, classmethod(wrapped) if is_class_method else wrapped)

    when_imported(module_name, change)


def stub(target: str, result: Any = None) -> None:
    wrap(target, lambda *_, **__: result)


def force_keywords(target: str, **forced: Any) -> None:
    wrap(target, lambda original, *args, **kwargs: original(*args, **kwargs | forced))


def pin_environment(values: Mapping[str, str]) -> None:
    """Set these variables for good. The user's code may set or delete them, to no effect."""
    os.environ.update(values)

    def set_item(original: Callable[..., None], owner: Any, key: str, value: str) -> None:
        original(owner, key, values.get(key, value))

    def unset(original: Callable[..., None], key: bytes) -> None:
        if os.fsdecode(key) not in values:  # It still leaves `os.environ`, or `clear` would hang.
            original(key)

    wrap("os:_Environ.__setitem__", set_item)
    wrap("os:unsetenv", unset)
