"""Print the script that completes batchlens on Tab. Save it where the shell looks:

  bash   batchlens completion bash > ~/.batchlens.bash     and in ~/.bashrc: . ~/.batchlens.bash
  zsh    batchlens completion zsh > ~/.batchlens.zsh       and in ~/.zshrc: . ~/.batchlens.zsh
  fish   batchlens completion fish > ~/.config/fish/completions/batchlens.fish

The script starts no Python, so save it again after an upgrade or a new plugin.
"""

from __future__ import annotations

import argparse

from batchlens.cli import arguments
from batchlens.cli.shells.grammar import commands
from batchlens.cli.shells.scripts import SHELLS, script


def configure(parser: arguments.Parser) -> None:
    parser.add_argument("shell", choices=SHELLS)


def run(args: argparse.Namespace) -> int:
    print(script(args.shell, commands()), end="")
    return 0
