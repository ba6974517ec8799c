"""A chat template. It is code from a file, so it runs in jinja2's sandbox, and not for long."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, nodes, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from batchlens.core.errors import BatchlensError, reason

MAX_SECONDS = 2.0
_MAX_REPEATED = 1 << 20
_DEADLINE = "batchlens deadline"  # No template can spell this name.
_GENERATION = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


@pass_context
def _in_time(context: Context, value: Any) -> Any:
    if time.monotonic() > context[_DEADLINE]:
        raise TimeoutError("it takes too long")
    return value


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(side) if hasattr(side, "__len__") else abs(side) for side in (left, right)]
        if operator == "**" or sizes[0] * sizes[1] > _MAX_REPEATED:
            raise OverflowError("it builds too large a value")
        return super().call_binop(context, operator, left, right)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return super().call(context, _in_time(context, function), *args, **kwargs)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """jinja2's own escapes HTML, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, default=lambda v: v.tolist(), **options)


@lru_cache(4)
def _compiled(source: str) -> Template:
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    sandbox.filters |= {"tojson": _to_json, "in_time": _in_time}
    sandbox.globals["raise_exception"] = _refuse
    sandbox.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
    # transformers' own tag marks what is trained, and changes no text.
    tree = sandbox.parse(
        _GENERATION.sub(lambda m: m[1] + ("endif" if m[2] else "if 1") + m[3], source)
    )
    for loop in list(tree.find_all(nodes.For)):
        loop.iter = nodes.Filter(loop.iter, "in_time", [], [], None, None, lineno=loop.lineno)
    return sandbox.from_string(tree.set_environment(sandbox))  # type: ignore[arg-type]


def render(source: str, values: Mapping[str, Any]) -> str:
    try:
        return _compiled(source).render({**values, _DEADLINE: time.monotonic() + MAX_SECONDS})
    except Exception as error:
        raise BatchlensError(f"The chat template failed: {reason(error)}.") from error
