"""A script for a child process: download a tokenizer or a config, or convert a slow tokenizer.

On failure it prints the reason, as a clause for a longer message, and exits with status 1.
"""

from __future__ import annotations

import os
import sys
import threading
from typing import NoReturn

TIMEOUT_SECONDS = 6
_CONFIGS = [
    "tokenizer_config.json",
    "special_tokens_map.json",
    "config.json",
    "chat_template.jinja",
]
_SLOW_FILES = ["vocab.json", "merges.txt", "vocab.txt", "added_tokens.json", "*.model", "*.spm"]


def _fail(message: str) -> NoReturn:
    print(message, flush=True)
    os._exit(1)


def download(name: str, file: str) -> None:
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url, snapshot_download

    # The library's own time-outs cover neither name look-ups nor its retries.
    deadline = threading.Timer(TIMEOUT_SECONDS, _fail, ["the hub did not answer"])
    deadline.daemon = True
    deadline.start()
    files = [file]
    try:
        get_hf_file_metadata(hf_hub_url(name, file))
    except errors.GatedRepoError:
        _fail("the model is gated, so it needs HF_TOKEN")
    except errors.EntryNotFoundError:
        files = _SLOW_FILES if file == "tokenizer.json" else ["adapter_config.json"]
    except errors.HfHubHTTPError as error:
        _fail(f"the hub has no such model, or refuses it (HTTP {error.response.status_code})")
    except Exception:
        _fail("the hub cannot be reached")
    deadline.cancel()
    snapshot_download(name, allow_patterns=files + _CONFIGS, max_workers=2)


def convert(folder: str, target: str) -> None:
    try:
        from transformers import AutoTokenizer
    except ImportError:
        _fail("converting its slow tokenizer needs transformers (the extra `torch`)")
    tokenizer = AutoTokenizer.from_pretrained(
        folder, local_files_only=True, trust_remote_code=False
    )
    if not hasattr(tokenizer, "backend_tokenizer"):
        _fail(f"transformers cannot convert a {type(tokenizer).__name__}")
    tokenizer.backend_tokenizer.save(target)


if __name__ == "__main__":
    try:
        {"download": download, "convert": convert}[sys.argv[1]](*sys.argv[2:])
    except Exception as failure:
        _fail(f"{type(failure).__name__}: {' '.join(str(failure).split())[:200]}")
