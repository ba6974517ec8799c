"""Filter expressions. Python's parser reads them, and only the syntax listed here is accepted."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from batchlens.core.errors import BatchlensError

SEARCHES = ("text", "regex", "ids", "event", "has")
SEQ2SEQ_LENGTHS = ("input_length", "target_length")
"""Datasets often have columns of these names, and such a column wins."""
MEASURES = ("index", "length", *SEQ2SEQ_LENGTHS, "trained", "trained_tokens", "padding")
LOSS_MEASURES = ("target_length", "trained", "trained_tokens")
FINDING_COUNTS = ("findings", "errors", "warnings")
_MAX_CHARACTERS = 2000
_MAX_DEPTH = 64
_LITERALS = {"true": True, "false": False, "null": None, "none": None}
ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda part, whole: part in _members(whole),
    ast.NotIn: lambda part, whole: part not in _members(whole),
}
_HINT = "An expression looks like: trained == 0 and length > 500."


@dataclass(frozen=True)
class Name:
    name: str
    is_field: bool = False
    """It was written `field("...")`, so it means the field even if a built-in has that name."""


_ALWAYS_NUMBERS = [Name(name) for name in MEASURES if name not in SEQ2SEQ_LENGTHS]


@dataclass(frozen=True)
class Search:
    kind: str
    wanted: tuple[Any, ...]


@dataclass(frozen=True)
class Operation:
    operator: type
    operands: tuple[Any, ...]
    """Names, searches, operations and constants."""


def all_of(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else Operation(ast.And, tuple(parts))


def any_of(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else Operation(ast.Or, tuple(parts))


def parse(text: str) -> Any:
    try:
        if len(text) > _MAX_CHARACTERS:
            raise ValueError(f"it is over {_MAX_CHARACTERS:,} characters long")
        return _node(ast.parse(text.strip(), mode="eval").body, 0)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        why = error.msg if isinstance(error, SyntaxError) else str(error) or "it is nested too deep"
        is_assignment = re.search(r"[^=!<>]=[^=]", text) and isinstance(error, SyntaxError)
        why = "equality is written ==" if is_assignment else why
        raise BatchlensError(f"Cannot read the expression: {why}.", _HINT) from None


def search(kind: str, *wanted: Any) -> Search:
    """Raises ValueError if the arguments do not suit that kind of search."""
    if kind == "ids":
        if not wanted or not all(type(each) is int for each in wanted):
            raise ValueError("ids takes whole numbers")
    elif len(wanted) != 1 or not isinstance(wanted[0], str) or not wanted[0]:
        raise ValueError(f"{kind} takes one string, which must not be empty")
    elif kind == "regex":
        try:
            re.compile(wanted[0])
        except (re.error, OverflowError) as error:
            raise ValueError(f"{wanted[0]!r} is not a valid regular expression ({error})") from None
    return Search(kind, wanted)


def _node(node: ast.expr, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        raise ValueError("it is nested too deep")

    def children(*nodes: ast.expr) -> tuple[Any, ...]:
        return tuple(_node(part, depth + 1) for part in nodes)

    match node:
        case ast.Constant(value=None | str() | int() | float() as value):
            return value
        case ast.Name(id=name):
            return _LITERALS.get(name, Name(name))
        case ast.Attribute(value=owner, attr=name) if isinstance(children(owner)[0], Name):
            return Name(f"{children(owner)[0].name}.{name}")
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as value)):
            return -value
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return Operation(ast.Sub, (0, *children(operand)))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return Operation(ast.Not, children(operand))
        case ast.BoolOp(op=op, values=values):
            return Operation(type(op), children(*values))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in ARITHMETIC:
            return Operation(type(op), children(left, right))
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            if not any(isinstance(item, Name | Search | Operation) for item in children(*items)):
                return children(*items)
        case ast.Compare(left=left, ops=ops, comparators=others):
            sides = children(left, *others)
            return all_of(list(map(_comparison, map(type, ops), sides, sides[1:])))
        case ast.Call(func=ast.Name(id="field"), args=[ast.Constant(value=str(name))], keywords=[]):
            return Name(name, is_field=True)
        case ast.Call(func=ast.Name(id=kind), args=arguments, keywords=[]) if kind in SEARCHES:
            return search(kind, *children(*arguments))
    raise ValueError(f"{ast.unparse(node)[:60]} is not allowed")


def _comparison(kind: type, left: Any, right: Any) -> Any:
    kind = ast.Eq if kind is ast.Is else ast.NotEq if kind is ast.IsNot else kind
    searches = {Name("findings"): "has", Name("events"): "event", Name("text"): "text"}
    if isinstance(left, str) and right in searches and kind in (ast.In, ast.NotIn):
        found = search(searches[right], left)
        return found if kind is ast.In else Operation(ast.Not, (found,))
    for name, number in ((left, right), (right, left)):
        if name in _ALWAYS_NUMBERS and isinstance(number, str):
            raise ValueError(f"{name.name} is a number, and {number!r} is text")
        if name == Name("trained") and isinstance(number, int | float) and number > 1:
            raise ValueError("trained is a share from 0 to 1, and trained_tokens is the count")
    return Operation(kind, (left, right))


def parts_of(node: Any) -> Iterator[Name | Search]:
    if isinstance(node, Name | Search):
        yield node
    for operand in node.operands if isinstance(node, Operation) else ():
        yield from parts_of(operand)


def as_fields(node: Any, names: Collection[str]) -> Any:
    """The expression with these names read as fields."""
    if isinstance(node, Operation):
        return Operation(node.operator, tuple(as_fields(each, names) for each in node.operands))
    return Name(node.name, is_field=True) if isinstance(node, Name) and node.name in names else node


def misuses(node: Any, name: str, holds_numbers: bool) -> bool:
    """Whether a field of many values stands where one value is needed, and so matches nothing."""

    def is_field(part: Any) -> bool:
        return isinstance(part, Name) and part.name == name

    if not isinstance(node, Operation):
        return is_field(node)
    operands = node.operands
    if node.operator in (ast.In, ast.NotIn) and is_field(operands[1]):
        part = operands[0]
        is_mistyped = isinstance(part, tuple) or (holds_numbers and isinstance(part, str))
        return is_mistyped or is_field(part)
    if node.operator in (ast.Eq, ast.NotEq) and None in operands:
        return False
    return any(misuses(operand, name, holds_numbers) for operand in operands)


def _members(whole: Any) -> Any:
    """A field that is an array of one number was read as that number."""
    return (whole,) if isinstance(whole, int | float) else whole
