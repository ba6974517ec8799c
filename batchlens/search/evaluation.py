"""An expression's value for each row of a block, and the rows for which it has none."""

from __future__ import annotations

import ast
import operator
from collections import Counter
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.values import Array
from batchlens.search.block_values import SearchedRows
from batchlens.search.expression import ARITHMETIC, COMPARISONS, Name, Operation, Search, parts_of

NUMBER, TEXT = "a number", "text"
_MAX_EXACT_FLOAT = 2**53
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_MEMBERSHIP = (ast.In, ast.NotIn)


class FieldUse(NamedTuple):
    """The type that a field's value had, and the type that a comparison or a sum expected."""

    field: str
    actual: str
    expected: str


class Decision(NamedTuple):
    is_true: Array
    unknown: Array
    """The rows for which neither the expression nor its negation is known to be true."""


class Evaluation:
    def __init__(self, rows: SearchedRows) -> None:
        self.uses: Counter[FieldUse] = Counter()
        self.fields_seen: set[str] = set()
        self.mistyped = np.zeros(len(rows), np.bool_)
        """The rows in which a value could not be ordered or added up."""
        self._rows = rows
        self._unknown = self.mistyped.copy()

    def decide(self, node: Any) -> Decision:
        """Three-valued logic, as in SQL: `not` of an unknown is still unknown."""
        kind = node.operator if isinstance(node, Operation) else None
        if kind is ast.Not:
            is_true, unknown = self.decide(node.operands[0])
            return Decision(~is_true & ~unknown, unknown)
        if kind in (ast.And, ast.Or):
            parts = list(map(self.decide, node.operands))
            join = operator.and_ if kind is ast.And else operator.or_
            is_true = reduce(join, (part.is_true for part in parts))
            may_be_true = reduce(join, (part.is_true | part.unknown for part in parts))
            return Decision(is_true, may_be_true & ~is_true)
        self._unknown = np.zeros(len(self._rows), np.bool_)
        is_true = _truth(self.value(node))
        unknown = reduce(operator.or_, map(self._rows.unread, parts_of(node)), self._unknown)
        return Decision(is_true & ~unknown, unknown)

    def value(self, node: Any) -> Array:
        """The node's value in each row."""
        if isinstance(node, Name):
            values = self._rows.value(node.name, node.is_field)
            if any(value is not None for value in values):
                self.fields_seen.add(node.name)
            return values
        if isinstance(node, Search):
            return self._rows.search(node.kind, node.wanted)
        if not isinstance(node, Operation):
            is_number = isinstance(node, float) or (isinstance(node, int) and abs(node) < 2**63)
            column = np.empty(len(self._rows), type(node) if is_number else object)
            column.fill(node)
            return column
        if node.operator is ast.Not:
            return ~_truth(self.value(node.operands[0]))
        if node.operator in (ast.And, ast.Or):
            first, *others = (self.value(each).astype(object) for each in node.operands)
            for other in others:  # As in Python, the result is one of the operands.
                first = np.where(_truth(first) == (node.operator is ast.Or), first, other)
            return first
        if node.operator in ARITHMETIC:
            return self._calculate(node.operator, *node.operands)
        return self._compare(node.operator, *node.operands)

    def _calculate(self, kind: type, left: Any, right: Any) -> Array:
        sides = self.value(left), self.value(right)
        numbers = self._numbers(left, sides[0]), self._numbers(right, sides[1])
        result = np.asarray(ARITHMETIC[kind](*numbers))
        # A float lacks the last digits of a 64-bit id or hash.
        large = np.maximum.reduce([abs(each) for each in (*numbers, result)]) >= _MAX_EXACT_FLOAT
        if len(rows := np.flatnonzero(large & np.isfinite(result))):
            result, exact = result.astype(object), [side.tolist() for side in sides]
            result[rows] = [ARITHMETIC[kind](exact[0][row], exact[1][row]) for row in rows]
        return result

    def _numbers(self, node: Any, values: Array) -> Array:
        """The values as floats, with NaN for those that are not numbers."""
        if values.dtype == object:
            self._note_types(node, [(_kind(value), NUMBER) for value in values], True)
            values = np.array(
                [v if isinstance(v, int | float) and abs(v) < 1e308 else np.nan for v in values]
            )
        return values.astype(np.float64)

    def _compare(self, kind: type, left: Any, right: Any) -> Array:
        sides = self.value(self._as_stored(left, right)), self.value(self._as_stored(right, left))
        compare = COMPARISONS[kind]
        if kind in (ast.Eq, ast.NotEq) and (left is None or right is None):
            compare = operator.is_ if kind is ast.Eq else operator.is_not  # Not element by element.
        elif object not in [side.dtype for side in sides] and kind not in _MEMBERSHIP:
            return np.asarray(compare(*sides))
        pairs = list(zip(*sides, strict=True))
        if kind in _MEMBERSHIP:
            kinds = [(_kind(a), _member_kind(b, _kind(a))) for a, b in pairs]
        else:
            kinds = [(_kind(a), _kind(b)) for a, b in pairs]
        if isinstance(left, Name):
            self._note_types(left, kinds, kind in _ORDERINGS)
        else:
            self._note_types(right, [pair[::-1] for pair in kinds], kind in _ORDERINGS)
        return np.array([_compare_safely(compare, *pair) for pair in pairs], np.bool_)

    def _as_stored(self, node: Any, other: Any) -> Any:
        """A float32 0.1 is not Python's 0.1, so a number is rounded as its field was."""
        if isinstance(node, tuple):
            return tuple(self._as_stored(each, other) for each in node)
        if isinstance(node, Operation) and len(self._rows) and not any(parts_of(node)):
            node = self.value(node)[:1].tolist()[0]  # Such as 1 / 10.
        if not (isinstance(node, float) and isinstance(other, Name)):
            return node
        dtype = self._rows.float_type(other.name)
        rounded = node if dtype is None else float(np.array(node).astype(dtype))
        return rounded if rounded and np.isfinite(rounded) else node

    def _note_types(
        self, node: Any, kinds: list[tuple[str | None, str | None]], must_agree: bool
    ) -> None:
        name = node.name if isinstance(node, Name) else "Part of the expression"
        for (actual, expected), count in Counter(kinds).items():
            if actual and expected:
                self.uses[FieldUse(name, actual, expected)] += count
        if must_agree:
            clashes = np.array([bool(a and b and a != b) for a, b in kinds], np.bool_)
            self.mistyped |= clashes
            self._unknown |= clashes


def _kind(value: Any) -> str | None:
    """Its type, as messages name it. None for a missing value."""
    if isinstance(value, int | float | np.number | np.bool_):
        return NUMBER if value == value else None
    if isinstance(value, str):
        return TEXT
    if isinstance(value, list | np.ndarray):
        return "a list"
    if isinstance(value, tuple):
        return "several values"
    return None if value is None else f"a {type(value).__name__}"


def _member_kind(whole: Any, sought: str | None) -> str | None:
    """The kind of the members that `in` searches. If they are mixed, `sought` is preferred."""
    if isinstance(whole, np.ndarray):
        return NUMBER if whole.size else None
    if not isinstance(whole, list | tuple | Mapping):
        return _kind(whole)
    other = None
    for kind in map(_kind, whole):
        if kind == sought:
            return kind
        other = other or kind
    return other


def _compare_safely(compare: Callable[[Any, Any], Any], left: Any, right: Any) -> bool:
    """A missing value is not less, not more, and not in anything."""
    try:
        return bool(compare(left, right))
    except (TypeError, ValueError):
        return False


def _truth(values: Array) -> Array:
    """As in Python, except that NaN is false."""
    if values.dtype == object:
        truths = [_compare_safely(lambda a, b: a and a == b, value, value) for value in values]
        return np.array(truths, np.bool_)
    return np.asarray((values != 0) & (values == values))
