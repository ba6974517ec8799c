"""Copying from a terminal that may be at the far end of SSH, and inside tmux."""

from __future__ import annotations

import os
import subprocess


def copy_to_tmux(text: str) -> bool:
    """tmux ignores a program's own clipboard request by default, but passes its buffers on."""
    if not os.environ.get("TMUX"):
        return False
    content = text.encode("utf-8", "replace")
    for flags in (["-w"], []):  # -w came with tmux 3.2.
        try:
            command = ["tmux", "load-buffer", *flags, "-"]
            if not subprocess.run(
                command, input=content, capture_output=True, timeout=2
            ).returncode:
                return True
        except (OSError, subprocess.TimeoutExpired):
            break
    return False
