"""Class names in an expression, turned into the ids that the data holds."""

from __future__ import annotations

import ast
import difflib
from collections.abc import Mapping, Sequence
from typing import Any

from batchlens.core.errors import BatchlensError
from batchlens.search.expression import COMPARISONS, Name, Operation, any_of

_MAX_LISTED = 20


def with_class_ids(node: Any, classes: Mapping[str, Sequence[str]]) -> Any:
    """`classes`: the names of each field that has some."""
    if not isinstance(node, Operation):
        return node
    kind, operands = node.operator, tuple(with_class_ids(each, classes) for each in node.operands)
    if kind in COMPARISONS:
        for side, (field, other) in enumerate((operands, operands[::-1])):
            is_among = kind in (ast.In, ast.NotIn) and not side and isinstance(other, tuple)
            is_named = isinstance(field, Name) and field.name in classes
            if is_named and (is_among or isinstance(other, str)):
                ids = _ids(field.name, other, classes[field.name])
                return _comparison(kind, field, ids, is_left=not side)
    return Operation(kind, operands)


def _comparison(kind: type, field: Name, ids: tuple[Any, ...], is_left: bool) -> Any:
    """Two classes may share a name, as ImageNet's two kinds of crane do."""
    if kind in (ast.In, ast.NotIn):
        if is_left:
            return Operation(kind, (field, ids))
        found = any_of([Operation(ast.In, (each, field)) for each in ids])
        return found if kind is ast.In else Operation(ast.Not, (found,))
    if kind in (ast.Eq, ast.NotEq) and len(ids) > 1:
        return Operation(ast.In if kind is ast.Eq else ast.NotIn, (field, ids))
    return Operation(kind, (field, ids[0]) if is_left else (ids[0], field))


def _ids(field: str, wanted: Any, names: Sequence[str]) -> tuple[Any, ...]:
    if isinstance(wanted, tuple):
        return tuple(each for part in wanted for each in _ids(field, part, names))
    if not isinstance(wanted, str):
        return (wanted,)
    if ids := tuple(number for number, name in enumerate(names) if name == wanted):
        return ids
    lowered = {name.lower(): name for name in names}
    close = difflib.get_close_matches(wanted.lower(), lowered, n=1)
    guess = f'Did you mean "{lowered[close[0]]}"? ' if close else ""
    more = f", and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    raise BatchlensError(
        f'{field} has no class "{wanted}".',
        f"{guess}Its classes are {', '.join(names[:_MAX_LISTED])}{more}.",
    )
