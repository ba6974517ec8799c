"""A rule is registered by writing it, and runs after the rules that it depends on."""

from pathlib import Path

from batchlens.checks import registry
from batchlens.checks import rules as built_in
from tests.support.data import write_code


def test_a_new_module_of_rules_needs_no_registration(monkeypatch):
    code = """
        from batchlens.checks.rule import Rule
        class Odd(Rule):
            name, severity = "odd", "error"
    """
    write_code(code, "more/added.py")
    before = list(registry.rules())
    monkeypatch.setattr(built_in, "__path__", [*built_in.__path__, str(Path("more").absolute())])
    assert list(registry.rules.__wrapped__()) == [*before, "odd"]


def test_a_rule_runs_after_those_in_its_unless():
    names = list(registry.rules())
    for number, rule in enumerate(registry.rules().values()):
        assert not set(rule.unless) & set(names[number:]), rule.name
