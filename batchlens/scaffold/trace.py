"""The statements that a project runs on its way to a call, laid out as one function's body."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from batchlens.scaffold.modules import Module, Project
from batchlens.scaffold.options import Options, options_of
from batchlens.scaffold.syntax import (
    Comprehension,
    arguments,
    assign,
    expression,
    free_names,
    is_main_guard,
    last_name,
    parameters,
    stores,
)

Node = TypeVar("Node", bound=ast.AST)
_CLIENTS = {
    "clickhouse_driver.Client": "clickhouse_client",
    "clickhouse_driver.Client.from_url": "clickhouse_client",
    "neo4j.GraphDatabase.driver": "neo4j_driver",
}
_ASIDE = r"debug|bench|demo|infer|predict|legacy|vendor|third.?party|external|\bold\b|_old"


def likelihood(module: Module, call: ast.Call) -> tuple[bool, int]:
    """Sorts the calls that feed training before those that evaluate or try things out."""
    around = [node for node in module.ancestors(call) if isinstance(node, ast.stmt)]
    words = [*stores(around[0]), *(getattr(node, "name", "") for node in around)]
    text = " ".join([*words, *map(ast.unparse, call.args[:1]), module.path.stem]).lower()
    score = len(re.findall(r"train|fine_?tun|sft", text))
    score -= 3 * len(re.findall(r"(?<![a-z])(eval|val(id|(?![a-z]))|test|dev(?!ice))", text))
    score += module.path.stem in ("train", "main") and len(module.path.parts) < 3
    return bool(re.search(_ASIDE, module.path.as_posix().lower())), -score


class Trace:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.statements: list[ast.stmt] = []
        self.defaults: dict[str, ast.expr | None] = {}  # Of parameters that no caller gives.
        self.namespaces: dict[ast.Call, tuple[str, Options]] = {}  # Stand-ins for parsed options.
        self.imports: dict[ast.Name, tuple[str, set[Path]]] = {}  # The origin, and its sys.path.
        self._seen: set[ast.AST] = set()
        self._copied: set[Module] = set()

    def reach(self, module: Module, node: ast.AST) -> set[str]:
        """Add what runs before `node`, its callers first. Returns the local names there."""
        path = [node, *module.ancestors(node)]
        functions = [each for each in path if isinstance(each, ast.FunctionDef)]
        if functions:
            top = functions[-1]
            local = {name for f in functions for name in (*parameters(f), *stores(*f.body))}
            self._enter(module, top)
            for nested in functions[:-1]:
                self.defaults |= dict.fromkeys(parameters(nested))
            path = path[: path.index(top) + 1]
        else:
            module.is_importable &= any(map(is_main_guard, path))
            local = stores(*filter(is_main_guard, module.tree.body))
        for child, parent in reversed(list(pairwise(path))):
            for statement in _before(parent, child):
                if not (parent is module.tree and module.is_importable):
                    self._add(module, statement, local)
        if functions:
            self.include(module)
        self._copied.add(module)
        return local

    def include(self, module: Module) -> None:
        """A script that cannot be imported has its top level copied instead."""
        if module not in self._copied and not module.is_importable:
            self._copied.add(module)
            count = len(self.statements)
            for statement in module.tree.body:
                self._add(module, statement, set())
            self.statements[:] = self.statements[count:] + self.statements[:count]

    def _enter(self, module: Module, function: ast.FunctionDef) -> None:
        if function in self._seen:
            return
        self._seen.add(function)
        cls = module.parents[function]
        is_method = isinstance(cls, ast.ClassDef)
        names = list(parameters(function))
        marks = {last_name(mark) for mark in function.decorator_list}
        receiver = names.pop(0) if is_method and names and "staticmethod" not in marks else ""
        is_init = function.name == "__init__"
        caller = self.caller(module, cls if is_init else function)
        given: dict[str | None, ast.expr] = {}
        if caller:
            home, call = caller
            local = self.reach(home, call)
            given = arguments(call, names)
            if receiver and not is_init and isinstance(call.func, ast.Attribute):
                given[receiver] = call.func.value
            if rest := function.args.kwarg:
                extra = [k for k in call.keywords if k.arg not in names]
                given[rest.arg] = ast.Call(expression("dict"), [], extra)
            taken = [name for name in (*names, receiver, rest and rest.arg) if name]
            self._bind({n: self.adopt(home, given[n], local) for n in taken if n in given})
        if receiver and receiver not in given and isinstance(cls, ast.ClassDef):
            self._make_receiver(module, cls, receiver, is_init)
        for name in (name for name in names if name not in given):
            # What `*args` or `**kwargs` holds cannot be read, so the default may not apply.
            default = None if None in given else parameters(function)[name]
            if caller and default:
                self.statements.append(assign(name, self.adopt(module, default, set())))
            else:
                self.defaults[name] = default and self.adopt(module, default, set())

    def _bind(self, values: dict[str, ast.expr]) -> None:
        """All at once if one reads another's name, as in `f(a=b, b=a)`."""
        values = {n: v for n, v in values.items() if ast.unparse(v) != n or v in self.imports}
        if any(n.id in values.keys() - {name} for name, v in values.items() for n in free_names(v)):
            targets = ast.Tuple([ast.Name(name, ast.Store()) for name in values], ast.Store())
            self.statements.append(ast.Assign([targets], ast.Tuple([*values.values()]), lineno=0))
        else:
            self.statements += [assign(name, value) for name, value in values.items()]

    def _make_receiver(self, module: Module, cls: ast.ClassDef, name: str, is_init: bool) -> None:
        if is_init:
            self._add(module, assign(name, expression(f"object.__new__({cls.name})")), set())
        elif built := self.caller(module, cls):  # A framework calls the method, as Lightning does.
            self._add(built[0], assign(name, built[1]), self.reach(*built))
            methods = {node.name: node for node in cls.body if isinstance(node, ast.FunctionDef)}
            if "prepare_data" in methods:
                self.statements += ast.parse(f"{name}.prepare_data()").body
            if setup := methods.get("setup"):
                stage = "'fit'" if len(parameters(setup)) > 1 else ""
                self.statements += ast.parse(f"{name}.setup({stage})").body

    def caller(self, module: Module, callee: ast.AST) -> tuple[Module, ast.Call] | None:
        """The likeliest call of a class, a function or a method."""
        owner = module.parents[callee]

        def calls_it(home: Module, call: ast.Call) -> bool:
            if callee in home.ancestors(call):
                return False
            if not isinstance(owner, ast.ClassDef):
                return self.project.definition(home, call.func) == (module, callee)
            # Whose method it is cannot be read: `model.train()` is not `Trainer.train`.
            target = ast.unparse(getattr(call.func, "value", call))
            made = f"{target} = {owner.name}("
            return (
                (target == "self" and owner in home.ancestors(call))
                or target.partition("(")[0] == owner.name
                or (owner.name in (*home.imports, *home.defined) and made in ast.unparse(home.tree))
            )

        calls = [c for c in self.project.calls.get(getattr(callee, "name", ""), []) if calls_it(*c)]
        return min(calls, key=lambda each: likelihood(*each), default=None)

    def _add(self, module: Module, statement: ast.stmt, local: set[str]) -> None:
        if statement not in self._seen:
            self._seen.add(statement)
            self.statements.append(self.adopt(module, statement, local))

    def adopt(self, module: Module, node: Node, local: set[str]) -> Node:
        """A copy of the node that works in lens.py. Its global names are noted as imports."""
        adopted: Node = _Adapter(self, module).visit(copy.deepcopy(node))
        for name in free_names(adopted):
            is_global = name.id not in local and name not in self.imports
            if is_global and (found := self._global(module, name.id)):
                self.imports[name] = found
        return adopted

    def library(self, origin: str) -> ast.Name:
        name = ast.Name(origin.rpartition(".")[2], ast.Load())
        self.imports[name] = origin, set()
        return name

    def _global(self, module: Module, name: str) -> tuple[str, set[Path]] | None:
        project = self.project
        roots = project.roots & {*module.path.parents}
        if name in module.defined and not (
            name in module.imports and isinstance(module.defined[name], ast.Try)
        ):
            own = f"{project.address(module.path)[1]}.{name}", roots
            return own if module.is_importable else None
        origins = [o for bound, o in module.imports.items() if bound.partition(".")[0] == name]
        for star in (o for o in module.imports.values() if o.endswith("*")):
            starred = project.find(module, star)
            if starred and name in (*starred[1].defined, *starred[1].imports):
                origins.append(star[:-1] + name)
        if not origins:
            return None
        origin = module.imports.get(name, origins[0])
        if found := project.find(module, origin):
            roots |= project.roots & {*found[1].path.parents}
            value = getattr(found[1].defined.get(name), "value", None)
            if value and options_of(project, found[1], value):  # `from config import args`
                self.include(found[1])
                return None
        if level := len(origin) - len(origin.lstrip(".")):
            package = Path(*module.path.parts[:-level], *origin[level:].split(".")[:-1], "x.py")
            origin = project.address(package)[1][:-1] + origin.rpartition(".")[2]
        # `import a.b` binds `a`.
        is_plain = origin in module.imports and "." in origin and name not in module.imports
        return f"import {origin}" if is_plain else origin, roots if found else set()


def _before(parent: ast.AST, child: ast.AST) -> Iterator[ast.stmt]:
    """What `parent` runs before `child`. Of a loop, that is its first turn."""
    loops: list[ast.For | ast.comprehension] = [parent] if isinstance(parent, ast.For) else []
    for loop in parent.generators if isinstance(parent, Comprehension) else loops:
        first = ast.Call(expression("next"), [ast.Call(expression("iter"), [loop.iter], [])], [])
        if child is not loop and child is not loop.iter:
            yield ast.Assign([loop.target], first, lineno=0)
    for _, block in ast.iter_fields(parent):
        if isinstance(child, ast.stmt) and isinstance(block, list) and child in block:
            yield from block[: block.index(child)]


class _Adapter(ast.NodeTransformer):
    """Replaces what only works in the training run: its command line, GPU and connections."""

    def __init__(self, trace: Trace, module: Module) -> None:
        self._trace, self._module = trace, module

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        groups = options_of(self._trace.project, self._module, node.value)
        if groups is None:
            return self.generic_visit(node)
        targets = getattr(node.targets[0], "elts", node.targets[:1])
        values: list[ast.expr] = []
        for target, options in zip(targets, [*groups, *[{}] * len(targets)], strict=False):
            values.append(call := ast.Call(self._trace.library("argparse.Namespace"), [], []))
            self._trace.namespaces[call] = ast.unparse(target), options
        node.value = ast.Tuple(values) if isinstance(node.targets[0], ast.Tuple) else values[0]
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        origin = self._module.origin(node.func)
        if origin in _CLIENTS:
            return ast.Name(_CLIENTS[origin], ast.Load())
        if origin == "transformers.DataCollatorForSeq2Seq":
            # It asks the model only for decoder_input_ids, which are the labels shifted.
            node.args[1:2] = [ast.Constant(None)] if node.args[1:] else []
            node.keywords = [each for each in node.keywords if each.arg != "model"]
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if self._module.origin(node) == "sys.argv":
            return expression(repr([str(self._module.path)]))
        return self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        is_gpu = isinstance(node.value, str) and re.fullmatch(r"cuda(:\d+)?", node.value)
        return ast.Constant("cpu") if is_gpu else node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id != "__file__":
            return node
        path = ast.Constant(str(self._module.path))
        return ast.Call(self._trace.library("os.path.abspath"), [path], [])
