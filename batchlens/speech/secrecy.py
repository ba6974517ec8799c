"""The libraries' errors may quote a request, and with it the hub's token."""

from __future__ import annotations

import os
import re

from batchlens.core.errors import reason


def scrubbed(text: str) -> str:
    # Piece by piece, since a token with a stray line break in it is quoted with that escaped.
    for piece in re.findall(r"[\w-]{6,}", os.environ.get("HF_TOKEN", ""), re.ASCII):
        text = text.replace(piece, "***")
    return re.sub(r"\bhf_[A-Za-z0-9]{30,}", "***", text)


def safe_reason(error: Exception) -> str:
    """Scrubbed before it is shortened, which could leave half of the token."""
    said = reason(error) if isinstance(error, OSError) and error.strerror else str(error)
    return reason(Exception(scrubbed(said) or type(error).__name__))
