"""A shell's script: its file beside this one, with the grammar filled in as three functions."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files

from batchlens.cli.shells.grammar import DEFAULT, Command, Value

_MARK = "# The tables go here.\n"


@dataclass(frozen=True)
class _Syntax:
    quote: Callable[[str], str]
    described: Callable[[str, str], str]
    function: str
    switch: str
    branch: str
    either: str
    assignment: str
    array: str


def _fish_quote(word: str) -> str:
    if shlex.quote(word) == word:
        return word
    return "'" + word.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _bourne(described: Callable[[str, str], str]) -> _Syntax:
    return _Syntax(
        shlex.quote,
        described,
        function="_batchlens_{name}() {{\n{body}}}\n",
        switch="    case $1 in\n{branches}    esac\n",
        branch="        {keys})\n            {body} ;;\n",
        either=" | ",
        assignment="{name}={word}",
        array="{name}=({words})",
    )


_SYNTAX = {
    "bash": _bourne(lambda word, _: word),
    "zsh": _bourne(lambda word, help: f"{word}:{help}"),
    "fish": _Syntax(
        _fish_quote,
        lambda word, help: f"{word}\t{help}",
        function="function _batchlens_{name} --no-scope-shadowing\n{body}end\n",
        switch="    switch $argv[1]\n{branches}    end\n",
        branch="        case {keys}\n            {body}\n",
        either=" ",
        assignment="set {name} {word}",
        array="set {name} {words}",
    ),
}
SHELLS = tuple(_SYNTAX)


def script(shell: str, commands: Sequence[Command]) -> str:
    text = files(__package__).joinpath(f"batchlens.{shell}").read_text(encoding="utf-8")
    return text.replace(_MARK, "\n".join(_tables(shell, commands)))


def _tables(shell: str, commands: Sequence[Command]) -> Iterator[str]:
    syntax = _SYNTAX[shell]

    def array(name: str, words: Iterable[str]) -> str:
        return syntax.array.format(name=name, words=" ".join(map(syntax.quote, words)))

    def menu(helps: Mapping[str, str]) -> str:
        return array("offers", (syntax.described(*pair) for pair in helps.items()))

    def settings(value: Value) -> str:
        words = {"kind": value.kind} | ({"many": "yes"} if value.many else {})
        said = [syntax.assignment.format(name=name, word=word) for name, word in words.items()]
        return "; ".join(said + ([array("offers", value.words)] if value.words else []))

    def switch(bodies: Mapping[str, str]) -> str:
        keys = defaultdict(list)
        for key, body in bodies.items():
            # A `*` must be quoted in fish, where it would match files, and bare elsewhere.
            keys[body].append(syntax.quote(key) if shell == "fish" else key)
        branches = (
            syntax.branch.format(keys=syntax.either.join(same), body=body)
            for body, same in keys.items()
        )
        return syntax.switch.format(branches="".join(branches))

    summaries = {each.name: each.summary for each in commands if each.name != DEFAULT}
    flags = {each.name: menu(each.flags) for each in commands}
    values = {
        f"{each.name}:{key}": settings(value)
        for each in commands
        for key, value in each.values.items()
    }
    yield syntax.function.format(name="commands", body=f"    {menu(summaries)}\n")
    yield syntax.function.format(name="flags", body=switch(flags))
    yield syntax.function.format(name="value", body=switch(values))
