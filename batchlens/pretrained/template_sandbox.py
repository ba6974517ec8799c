"""Runs a chat template. It is untrusted code, so it gets jinja2's sandbox and a time limit."""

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

from batchlens.core.chats.encoder import TemplateRefusalError
from batchlens.core.errors import BatchlensError, reason

MAX_SECONDS = 2.0
_MAX_REPEATED = 1 << 20
_DEADLINE = "batchlens deadline"  # No template can spell this name.
_GENERATION = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


@pass_context
def _check_deadline(context: Context, value: Any) -> Any:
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
        return super().call(context, _check_deadline(context, function), *args, **kwargs)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateRefusalError(f"The chat template failed: {reason(ValueError(message))}.")


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """jinja2's own `tojson` escapes HTML, which transformers does not."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@lru_cache(4)
def _compiled(source: str) -> Template:
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    sandbox.filters |= {"tojson": _to_json, "deadline": _check_deadline}
    sandbox.globals["raise_exception"] = _raise_exception
    sandbox.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
    # transformers' {% generation %} tag marks trained text and adds none. It is a call block there.
    sandbox.globals["generation_block"] = lambda caller: caller()
    tree = sandbox.parse(
        _GENERATION.sub(
            lambda m: m[1] + ("endcall" if m[2] else "call generation_block()") + m[3], source
        )
    )
    for loop in list(tree.find_all(nodes.For)):
        loop.iter = nodes.Filter(loop.iter, "deadline", [], [], None, None, lineno=loop.lineno)
    return sandbox.from_string(tree.set_environment(sandbox))  # type: ignore[arg-type]


def render(source: str, values: Mapping[str, Any]) -> str:
    try:
        return _compiled(source).render({**values, _DEADLINE: time.monotonic() + MAX_SECONDS})
    except TemplateRefusalError:
        raise
    except Exception as error:
        raise BatchlensError(f"The chat template failed: {reason(error)}.") from error
