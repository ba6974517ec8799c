"""Keep only the statements that a value depends on."""

from __future__ import annotations

import ast
import copy
import re

from batchlens.scaffold.syntax import (
    Definition,
    arguments,
    first_name,
    free_names,
    last_name,
    parameters,
    stores,
    walk_scope,
)
from batchlens.scaffold.trace import Trace

# Calls that write, train or report. They must not run again because someone looks at the data.
_EFFECTS = re.compile(
    r"(?:^|_)(save|push|write|dump|export|upload|mkdir|makedirs|unlink|rmtree|close|log|print|plot"
    r"|show|backward|step|cuda|fit$|callback|hook|train$|evaluate|to_(csv|json|parquet|pickle|disk)|to$)(?:_|$)"
)
_CHANGES = re.compile(r"(add|set)_.*|append|extend|update|pop|insert|sort|shuffle|setattr")
_DRAWS = re.compile(r"random_split|train_test_split|shuffle|randperm|permutation|random")
_SEED = "<seed>"  # Stands for the random generators' state, which a split may depend on.
_SIMPLE = ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr | ast.Delete | Definition


def needed_by(trace: Trace, result: ast.stmt) -> list[ast.stmt]:
    """In their order, and ending in `result`. A branch or a loop keeps only its needed parts."""
    names: set[str] = set()
    while True:
        kept = [each for each in _prune(trace, trace.statements, names) if not _jumps_out(each)]
        kept.append(result)
        read = {n.id for each in kept for n in free_names(each) if n not in trace.imports}
        if any(_DRAWS.fullmatch(last_name(node)) for each in kept for node in ast.walk(each)):
            read.add(_SEED)
        if read <= names:
            return kept
        names |= read


def _jumps_out(statement: ast.AST) -> bool:
    """Whether it continues or breaks a loop that was not copied."""
    if isinstance(statement, ast.For | ast.While | Definition):
        return False
    children = ast.iter_child_nodes(statement)
    return isinstance(statement, ast.Continue | ast.Break) or any(map(_jumps_out, children))


def _prune(trace: Trace, block: list[ast.stmt], names: set[str]) -> list[ast.stmt]:
    kept: list[ast.stmt] = []
    for statement in block:
        if isinstance(statement, ast.With) and not any(i.optional_vars for i in statement.items):
            kept += _prune(trace, statement.body, names)
        elif isinstance(statement, ast.If | ast.For | ast.While | ast.With | ast.Try):
            kept += _prune_inside(trace, statement, names)
        else:
            changed = stores(statement) | _changes(statement) | _changed_by_call(trace, statement)
            if changed & names - {"_"} or isinstance(statement, ast.Continue | ast.Break):
                kept.append(statement)
    return kept


def _prune_inside(trace: Trace, statement: ast.stmt, names: set[str]) -> list[ast.stmt]:
    pruned = copy.copy(statement)
    parts: list[ast.AST] = [pruned]
    if isinstance(pruned, ast.Try):
        pruned.handlers = [copy.copy(handler) for handler in pruned.handlers]
        parts += pruned.handlers
    for part in parts:
        for field in ("body", "orelse", "finalbody"):
            if block := getattr(part, field, None):
                inner = _prune(trace, block, names)
                setattr(part, field, inner or ([] if field == "orelse" else [ast.Pass()]))
    # `continue` and `break` decide what a loop collects, but are no reason to keep the loop.
    is_loop = isinstance(pruned, ast.For | ast.While)
    work = _SIMPLE if is_loop else _SIMPLE | ast.Continue | ast.Break
    return [pruned] if any(isinstance(node, work) for node in ast.walk(pruned)) else []


def _changes(statement: ast.AST) -> set[str]:
    """The variables that a simple statement may change in place."""
    parts = (n for n in walk_scope(statement) if isinstance(n, ast.Attribute | ast.Subscript))
    changed = {first_name(node) for node in parts if not isinstance(node.ctx, ast.Load)}
    call = getattr(statement, "value", None)
    if isinstance(call, ast.Call) and _CHANGES.fullmatch(last_name(call)):
        changed |= {first_name(call)}
        if last_name(call) in ("shuffle", "setattr") and call.args:
            changed.add(first_name(call.args[0]))
    return changed


def _changed_by_call(trace: Trace, statement: ast.stmt) -> set[str]:
    """A call whose result is dropped is there to change its object, or one of its arguments."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call) or _EFFECTS.search(last_name(call)):
        return set()
    changed = {first_name(call)} if isinstance(call.func, ast.Attribute) else set()
    if "seed" in last_name(call):
        changed.add(_SEED)
    for _, function in trace.project.definitions.get(last_name(call), []):
        if isinstance(function, ast.FunctionDef):
            given = arguments(call, parameters(function))
            inside = {name for node in ast.walk(function) for name in _changes(node)}
            changed |= {first_name(value) for name, value in given.items() if name in inside}
    return changed
