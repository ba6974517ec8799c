"""Print the Tab completion script for a shell. Save it where the shell looks:

  bash   batchlens completion bash > ~/.batchlens.bash     and in ~/.bashrc: . ~/.batchlens.bash
  zsh    batchlens completion zsh > ~/.batchlens.zsh       and in ~/.zshrc: . ~/.batchlens.zsh
  fish   batchlens completion fish > ~/.config/fish/completions/batchlens.fish

The script starts no Python, so save it again after an upgrade or a new plugin.
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Mapping
from typing import Any

import shtab

from batchlens.checks.registry import rules
from batchlens.cli import COMMANDS, DEFAULT_COMMAND
from batchlens.cli.arguments import CommandLine, Parser, parser_for
from batchlens.core.conventions.convention import NAMED_CONVENTIONS, Role
from batchlens.loaders.formats.registry import FORMATS
from batchlens.plugins import plugins

_PATH_METAVARS = {"SOURCE", "FILE", "PATH", "MODULE", "MANIFEST"}
_FOLDER_METAVARS = {"D", "DIR", "RUN"}

# shtab writes the script. These add what it lacks: a first word that is a command or a path,
# `--flag=value`, lists with commas, no space after `ROLE=`, and a zsh script that can be sourced.
_BASH_ENDING = """
_batchlens() {
  local word=${COMP_WORDS[COMP_CWORD]}
  [[ ${COMP_WORDS[COMP_CWORD-1]} == = ]] && COMP_CWORD=$((COMP_CWORD - 1))  # bash splits at =.
  COMP_WORDS[COMP_CWORD]=${word##*,}
  _shtab_batchlens
  [[ $word == *,* && ${COMPREPLY-} ]] && COMPREPLY=("${COMPREPLY[@]/#/${word%,*},}")
  [[ ${COMPREPLY-} == *= ]] && compopt -o nospace 2>/dev/null
  if [[ $COMP_CWORD == 1 && ${COMPREPLY-} ]]; then
    compopt -o filenames 2>/dev/null
    while IFS= read -r word; do COMPREPLY+=("$word"); done < <(compgen -f -- "$word")
  fi
}
complete -o default -F _batchlens batchlens
"""
_ZSH_PREAMBLE = """
_batchlens() {
  if [[ $PREFIX == --*=* ]]; then
    words[CURRENT]=("${PREFIX%%=*}" "${PREFIX#*=}") CURRENT=$((CURRENT + 1))
    compset -P 1 '*='
  fi
  local before=$compstate[nmatches]
  [[ $CURRENT == 2 && $PREFIX != -* ]] && _files
  _shtab_batchlens "$@"
  (( compstate[nmatches] > before ))
}
case $zsh_eval_context[-1] in
  loadautofunc) _batchlens "$@" ;;
  *) (( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
     compdef _batchlens batchlens ;;
esac
return
"""
_FISH_ENDING = "complete -c batchlens -n _shtab_batchlens_using --force-files\n"


def configure(parser: Parser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish"])


def run(args: CommandLine) -> None:
    root = _parser(DEFAULT_COMMAND, args.shell)
    commands = root.add_subparsers(prog="batchlens")
    for name in COMMANDS:
        parser = _parser(name, args.shell)
        summary = re.split(r"\.?\n|\. |\.$", parser.description or "")[0]
        commands.add_parser(name, help=summary, parents=[parser], add_help=False)
    if args.shell == "zsh":
        # shtab's pattern for SOURCE completes only one path.
        print(shtab.complete(root, "zsh", preamble=_ZSH_PREAMBLE).replace('"(*)::', '"*:'))
    else:
        ending = _BASH_ENDING if args.shell == "bash" else _FISH_ENDING
        print(shtab.complete(root, args.shell) + ending, end="")


def _parser(command: str, shell: str) -> Parser:
    """The command's parser, marked with what each argument completes to."""
    parser = parser_for(command)
    actions: list[Any] = parser._actions  # argparse has no public list of them.
    if command == DEFAULT_COMMAND:  # To shtab, the first word can only be a command.
        actions[:] = [action for action in actions if action.option_strings]
    for action in actions:
        action.choices = action.choices or _choices(command, action)
        if shell in (completers := _completers(action)):
            action.complete = completers
        action.metavar = None  # shtab does not escape the colon of MODULE:NAME for zsh.
        # Offering --cache_dir beside --cache-dir would stop Tab at `--cache`.
        action.option_strings = [flag for flag in action.option_strings if "_" not in flag]
    return parser


def _completers(action: argparse.Action) -> Mapping[str, Any]:
    """By shell, the code that completes a value where a list of choices is not enough."""
    words = " ".join(action.choices or ())
    metavar_words = set(re.findall("[A-Z]+", str(action.metavar)))
    if action.dest == "field":
        return {"zsh": f"{{compadd -S '' {words}}}"}
    if action.metavar == "RULE":
        fish = f"(__fish_complete_list , 'string join \\n {words}')"
        return {"zsh": f"{{compset -P '*,'; compadd {words}}}", "fish": fish}
    if metavar_words & _FOLDER_METAVARS:
        return dict(shtab.DIRECTORY)
    if metavar_words & _PATH_METAVARS:
        # Each shell's own paths, since shtab.FILE fails after a quote. bash falls back to them.
        token = "commandline -ct | string replace -r -- '^-[^=]*=' ''"
        return {"zsh": "_files", "fish": f"(complete -C 'no-such-command '({token}))"}
    return {}


def _choices(command: str, action: argparse.Action) -> list[str]:
    """The values of an argument whose parser does not limit them."""
    if action.metavar == "RULE" or (command, action.dest) == ("rules", "name"):
        return list(rules())
    if action.dest == "format":
        return ["datasets", *FORMATS, *sorted({name for name, _ in plugins("batchlens.formats")})]
    if action.dest == "convention":
        return list(NAMED_CONVENTIONS)
    if action.dest == "field":
        return [f"{role.value}=" for role in Role]
    return []
