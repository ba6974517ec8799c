"""Every rule: the built-in ones, then those of the entry point group `batchlens.rules`."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType

from batchlens.checks import rules as built_in
from batchlens.checks.rule import Rule
from batchlens.core.errors import BatchlensError, reason
from batchlens.plugins import plugins

# Every module in rules/ is loaded, listed here or not. Rules run and are shown in this order, and
# those of other modules follow. A rule must run after the rules in its `unless`.
_ORDER = (
    "data chats model tokenizer spans padding labels pairs template stops truncation rollouts "
    "turns tokens packing encoders duplicates events databases speech"
)


def _defined_in(module: ModuleType) -> Iterator[type[Rule]]:
    for value in vars(module).values():
        is_rule = isinstance(value, type) and issubclass(value, Rule) and "name" in vars(value)
        if is_rule and value.__module__ == module.__name__:
            yield value


@cache
def rules() -> Mapping[str, Rule]:
    names = dict.fromkeys([*_ORDER.split(), *(m.name for m in iter_modules(built_in.__path__))])
    modules = [import_module(f"{built_in.__name__}.{name}") for name in names]
    for _, module in plugins("batchlens.rules"):
        try:
            modules.append(import_module(module))
        except Exception as error:
            raise BatchlensError(
                f"The rules of {module} cannot be loaded: {reason(error)}.",
                "Fix or uninstall the package that provides them.",
            ) from error
    return {kind.name: kind() for module in modules for kind in _defined_in(module)}


def family_of(rule: Rule) -> str:
    """The heading that a rule is listed under: the first line of its module's docstring."""
    return (import_module(type(rule).__module__).__doc__ or "Others").split("\n")[0].rstrip(".")


def rule_named(name: str) -> Rule:
    if (rule := rules().get(name.strip().lower().replace("_", "-"))) is None:
        close = difflib.get_close_matches(name, rules(), n=1)
        hint = f"Did you mean {close[0]}?" if close else "`batchlens rules` lists them."
        raise BatchlensError(f"There is no rule {name!r}.", hint)
    return rule


def rules_named(entries: Iterable[str]) -> frozenset[str]:
    """Each entry may hold several names, with commas or spaces between them."""
    text = entries if isinstance(entries, str) else ",".join(entries)
    return frozenset(rule_named(word).name for word in text.replace(",", " ").split())


def select_rules(select: Iterable[str] = (), ignore: Iterable[str] = ()) -> frozenset[str]:
    if not (selected := (rules_named(select) or frozenset(rules())) - rules_named(ignore)):
        raise BatchlensError("No rule is left to check.", "Ignore fewer rules, or select more.")
    return selected
