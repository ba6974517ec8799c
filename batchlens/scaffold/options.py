"""A script's command-line options and their defaults, from argparse or HfArgumentParser."""

from __future__ import annotations

import ast
import re

from batchlens.scaffold.modules import Module, Project
from batchlens.scaffold.syntax import expression, fields, keywords, last_name

Options = dict[str, tuple[Module, ast.expr | None]]
"""Each option's default, if it has one, and the module in which that is written."""

_PARSE = re.compile(r"parse_(known_)?args|parse_args_into_dataclasses|parse_(json|yaml)_file")


def options_of(project: Project, module: Module, value: ast.expr) -> list[Options] | None:
    """If `value` parses the command line, the options of each object that it returns."""
    call = value.value if isinstance(value, ast.Subscript) else value
    if not isinstance(call, ast.Call):
        return None
    wrapper = re.search(r"arg|opt|pars|conf|cfg|cli", last_name(call))
    home, scope = (wrapper and project.definition(module, call.func)) or (module, call)
    if not any(_PARSE.fullmatch(last_name(n)) for n in ast.walk(scope) if isinstance(n, ast.Call)):
        return None
    for parser in (c for c in home.calls if last_name(c) == "HfArgumentParser" and c.args):
        classes = getattr(parser.args[0], "elts", parser.args[:1])
        return [_dataclass_options(project, home, each) for each in classes]
    # Other modules may add options to the script's parser.
    imported = filter(None, (project.find(home, origin) for origin in home.imports.values()))
    options: Options = {}
    for each in [*(found for _, found in imported), home]:
        for declared in each.calls:
            if last_name(declared) == "add_argument" and (name := _name(declared)):
                options[name] = each, _default(declared)
        for declared in (c for c in each.calls if last_name(c) == "set_defaults"):
            options |= {name: (each, to) for name, to in keywords(declared).items() if name}
    for node in ast.walk(scope):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            options[node.attr] = home, None  # It is changed after parsing.
    return [options]


def _dataclass_options(project: Project, module: Module, name: ast.expr) -> Options:
    home, cls = project.definition(module, name) or (module, None)
    lineage = project.lineage(home, cls) if isinstance(cls, ast.ClassDef) else []
    return {key: (m, default) for m, c in reversed(lineage) for key, default in fields(c).items()}


def _name(declared: ast.Call) -> str:
    given = [keywords(declared).get("dest"), *declared.args]
    flags = [str(each.value) for each in given if isinstance(each, ast.Constant)]
    # argparse takes `dest`, or else the first long flag.
    return (
        min(flags, key=lambda f: bool(re.match("-[^-]", f)), default="")
        .lstrip("-")
        .replace("-", "_")
    )


def _default(declared: ast.Call) -> ast.expr | None:
    given = keywords(declared)
    text = {key: ast.unparse(value).strip("'") for key, value in given.items()}
    is_positional = not any(ast.unparse(each).startswith("'-") for each in declared.args)
    if text.get("required") == "True" or (is_positional and "default" not in given):
        return None
    switches = {"store_true": "False", "store_false": "True"}
    default = given.get("default") or expression(switches.get(text.get("action", ""), "None"))
    is_text = isinstance(default, ast.Constant) and isinstance(default.value, str)
    if is_text and text.get("type", "str") != "str":  # argparse converts such a default too.
        return ast.Call(given["type"], [default], [])
    return default
