"""The files that go with a folder's data: its card, its tokenizer and the state of `datasets`."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

import xxhash

from batchlens.core.values import Array
from batchlens.files.remote.path import Location
from batchlens.files.text import read_json_object
from batchlens.loaders.discovery.file_names import CARD
from batchlens.loaders.discovery.saved_dataset import DICT_FILE, STATE_FILE

_SAVED = (DICT_FILE, STATE_FILE, "dataset_info.json")
_OF_THE_WHOLE = (CARD, "LICENSE", "LICENSE.md", "LICENSE.txt", ".gitattributes")
_TOKENIZER = re.compile(
    r"(tokenizer|special_tokens_map|added_tokens|vocab|(\w+_)?config|chat_template)\.json"
    r"|(vocab|merges)\.txt|.*\.jinja|(tokenizer|spiece|sentencepiece\.bpe)\.model"
)


def side_files(
    root: Location, data: Iterable[str], others: Iterable[str], is_saved: bool, is_whole: bool
) -> list[str]:
    """`others` are the rest of a local folder. A remote one is asked for each name instead."""
    folders = {folder for name in data for folder in PurePosixPath(name).parents}
    names = [str(folder / name) for folder in sorted(folders) for name in _SAVED if is_saved]
    names += _OF_THE_WHOLE if is_whole else ()
    present = [name for name in names if (root / name).is_file()]
    return present + [name for name in others if _TOKENIZER.fullmatch(PurePosixPath(name).name)]


def new_state(path: Location, keep: Array, omitted: Collection[str]) -> bytes:
    """`datasets` keys its caches by the fingerprint, so other rows need another one."""
    state = read_json_object(path)
    old = str(state.get("_fingerprint")).encode(errors="replace")
    state["_fingerprint"] = xxhash.xxh64_hexdigest(old + keep.tobytes())
    state["_data_files"] = [
        each for each in state["_data_files"] if each["filename"] not in omitted
    ]
    return json.dumps(state, indent=2, sort_keys=True).encode()


def new_card(card: bytes, split: str, before: int, after: int) -> bytes:
    """`load_dataset` fails if a split has another `num_examples` than the card says."""
    import yaml

    text = card.decode(errors="surrogateescape")
    if not (front := re.match(r"\ufeff?\s*---[ \t]*\r?\n(.*?)\n---", text, re.DOTALL)):
        return card
    try:
        nodes = list(_counts(yaml.compose(front[1], yaml.BaseLoader), split))
    except yaml.YAMLError:
        return card
    spans = {(n.start_mark.index, n.end_mark.index) for n in nodes if n.value == str(before)}
    for start, stop in sorted(spans, reverse=True):
        text = f"{text[: front.start(1) + start]}{after}{text[front.start(1) + stop :]}"
    return text.encode(errors="surrogateescape")


def _counts(front_matter: Any, split: str) -> Iterator[Any]:
    for info in _under(front_matter, "dataset_info"):
        for entry in _under(info, "splits"):
            if [name.value for name in _under(entry, "name")] == [split]:
                yield from _under(entry, "num_examples")


def _under(node: Any, key: str) -> list[Any]:
    """The YAML node under a key, or each of them if it is a list."""
    pairs = node.value if node is not None and node.id == "mapping" else ()
    found = [value for name, value in pairs if name.value == key]
    return [
        each for value in found for each in (value.value if value.id == "sequence" else [value])
    ]
