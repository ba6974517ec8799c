"""A script for a child process: download a tokenizer or a config, or convert a slow tokenizer.

On failure it prints the reason, as a clause for a longer message, and exits with status 1.
"""

from __future__ import annotations

import os
import sys
import threading
from typing import NoReturn

TIMEOUT_SECONDS = 6
_CONFIG_TIMEOUT_SECONDS = 3  # The tokenizer works without them.
_CONFIGS = [
    "tokenizer_config.json",
    "special_tokens_map.json",
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
]
_SLOW_FILES = ["vocab.json", "merges.txt", "vocab.txt", "added_tokens.json", "*.model", "*.spm"]


def _fail(message: str) -> NoReturn:
    print(message, flush=True)
    os._exit(1)


def download(name: str, file: str) -> None:
    from huggingface_hub import snapshot_download

    others = _SLOW_FILES if file == "tokenizer.json" else ["adapter_config.json"]
    files = [file] if _exists(name, file, TIMEOUT_SECONDS) else others
    snapshot_download(name, allow_patterns=files + _CONFIGS, max_workers=2)


def complete(name: str, revision: str) -> None:
    """Add the configs to a snapshot. Asking for `main` could move it away from cached weights."""
    from huggingface_hub import snapshot_download

    _exists(name, "config.json", _CONFIG_TIMEOUT_SECONDS)
    snapshot_download(name, revision=revision, allow_patterns=_CONFIGS, max_workers=2)


def _exists(name: str, file: str, seconds: int) -> bool:
    """It ends the process if the hub does not serve the model."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    # The library's own time-outs cover neither name look-ups nor its retries.
    deadline = threading.Timer(seconds, _fail, ["the hub did not answer"])
    deadline.daemon = True
    deadline.start()
    try:
        get_hf_file_metadata(hf_hub_url(name, file))
    except errors.GatedRepoError:
        _fail("the model is gated, so it needs HF_TOKEN")
    except errors.EntryNotFoundError:
        return False
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        # A mirror's 404 does not say whether it is the file or the model that is missing.
        if status == 404 and file != "config.json" and _exists(name, "config.json", seconds):
            return False
        _fail(f"the hub has no such model, or refuses it (HTTP {status})")
    except Exception:
        _fail("the hub cannot be reached")
    finally:
        deadline.cancel()
    return True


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
        {"download": download, "complete": complete, "convert": convert}[sys.argv[1]](*sys.argv[2:])
    except Exception as failure:
        _fail(f"{type(failure).__name__}: {' '.join(str(failure).split())[:200]}")
