"""Filter expressions. Python's parser reads them, and only what is listed here is worked out."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from batchlens.core.errors import BatchlensError

SEARCHES = ("text", "regex", "ids", "event", "has")
MEASURES = ("index", "length", "trained", "trained_tokens", "padding")
OF_FINDINGS = ("findings", "errors", "warnings")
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
    """It was written `field("...")`, so it is a field whatever else has that name."""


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


def parse(text: str) -> Any:
    try:
        if len(text) > _MAX_CHARACTERS:
            raise ValueError(f"it is over {_MAX_CHARACTERS:,} characters long")
        return _node(ast.parse(text.strip(), mode="eval").body, 0)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        why = error.msg if isinstance(error, SyntaxError) else str(error) or "it is nested too deep"
        single = re.search(r"[^=!<>]=[^=]", text) and isinstance(error, SyntaxError)
        why = "equality is written ==" if single else why
        raise BatchlensError(f"Cannot read the expression: {why}.", _HINT) from None


def search(kind: str, *wanted: Any) -> Search:
    """Raises ValueError if they are not what that search takes."""
    if kind == "ids":
        if not wanted or not all(type(each) is int for each in wanted):
            raise ValueError("ids takes whole numbers")
    elif len(wanted) != 1 or not isinstance(wanted[0], str) or not wanted[0]:
        raise ValueError(f"{kind} takes one text, which is not empty")
    elif kind == "regex":
        try:
            re.compile(wanted[0])
        except (re.error, OverflowError) as error:
            raise ValueError(f"{wanted[0]!r} is no regular expression ({error})") from None
    return Search(kind, wanted)


def _node(node: ast.expr, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        raise ValueError("it is nested too deep")

    def each(*nodes: ast.expr) -> tuple[Any, ...]:
        return tuple(_node(part, depth + 1) for part in nodes)

    match node:
        case ast.Constant(value=None | str() | int() | float() as value):
            return value
        case ast.Name(id=name):
            return _LITERALS.get(name, Name(name))
        case ast.Attribute(value=owner, attr=name) if isinstance(each(owner)[0], Name):
            return Name(f"{each(owner)[0].name}.{name}")
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as value)):
            return -value
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return Operation(ast.Sub, (0, *each(operand)))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return Operation(ast.Not, each(operand))
        case ast.BoolOp(op=op, values=values):
            return Operation(type(op), each(*values))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in ARITHMETIC:
            return Operation(type(op), each(left, right))
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            if not any(isinstance(item, Name | Search | Operation) for item in each(*items)):
                return each(*items)
        case ast.Compare(left=left, ops=ops, comparators=others):
            sides = each(left, *others)
            return all_of(list(map(_comparison, map(type, ops), sides, sides[1:])))
        case ast.Call(func=ast.Name(id="field"), args=[ast.Constant(value=str(name))], keywords=[]):
            return Name(name, is_field=True)
        case ast.Call(func=ast.Name(id=kind), args=arguments, keywords=[]) if kind in SEARCHES:
            return search(kind, *each(*arguments))
    raise ValueError(f"{ast.unparse(node)[:60]} is not allowed in one")


def _comparison(kind: type, left: Any, right: Any) -> Any:
    kind = ast.Eq if kind is ast.Is else ast.NotEq if kind is ast.IsNot else kind
    asked = {Name("findings"): "has", Name("events"): "event", Name("text"): "text"}
    if isinstance(left, str) and right in asked and kind in (ast.In, ast.NotIn):
        found = search(asked[right], left)
        return found if kind is ast.In else Operation(ast.Not, (found,))
    for name, number in ((left, right), (right, left)):
        if isinstance(name, Name) and name in map(Name, MEASURES) and isinstance(number, str):
            raise ValueError(f"{name.name} is a number, and {number!r} is text")
        if name == Name("trained") and isinstance(number, int | float) and number > 1:
            raise ValueError("trained is a share from 0 to 1, and trained_tokens is the count")
    return Operation(kind, (left, right))


def parts_of(node: Any) -> Iterator[Name | Search]:
    if isinstance(node, Name | Search):
        yield node
    for operand in node.operands if isinstance(node, Operation) else ():
        yield from parts_of(operand)


def misuses(node: Any, name: str, holds_numbers: bool) -> bool:
    """Whether a field of many values stands where one value is needed, and so matches nothing."""

    def is_it(part: Any) -> bool:
        return isinstance(part, Name) and part.name == name

    if not isinstance(node, Operation):
        return is_it(node)
    operands = node.operands
    if node.operator in (ast.In, ast.NotIn) and is_it(operands[1]):
        part = operands[0]
        return isinstance(part, tuple) or (holds_numbers and isinstance(part, str)) or is_it(part)
    if node.operator in (ast.Eq, ast.NotEq) and None in operands:
        return False
    return any(misuses(operand, name, holds_numbers) for operand in operands)


def _members(whole: Any) -> Any:
    """An array of one number has become that number."""
    return (whole,) if isinstance(whole, int | float) else whole
