"""The JSON export: one flat object, with what it takes to read it back under `_batchlens`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

from batchlens.core.conventions.convention import Convention, MaskOn, Role, Task
from batchlens.core.errors import BatchlensError, reason
from batchlens.core.sample import ABSENT, Batch
from batchlens.core.values import dtype_and_shape, leaves
from batchlens.files import strict_json
from batchlens.files.strict_json import SpooledList

KEY = "_batchlens"
VERSION = 1
HEAD_BYTES = 64
_START = re.compile(rb'\s*\{\s*"%s"\s*:\s*\{' % KEY.encode())


def starts_an_export(head: bytes) -> bool:
    """From the first `HEAD_BYTES` of a file."""
    return _START.match(head) is not None


class Export(NamedTuple):
    batch: Batch
    added: Mapping[str, Any]
    """Keys that describe the batch, such as `decoded`. A field of the same name wins."""
    about: Mapping[str, Any]
    """`source`, `split`, `tokenizer`, `collator` and `omitted`."""
    convention: Convention


def write_export(export: Export, out: BinaryIO) -> None:
    """One top-level key a line, so that `grep` and `diff` are of some use."""
    batch, convention = export.batch, export.convention
    if KEY in batch.columns:
        raise BatchlensError(
            f"The field name {KEY} is reserved in JSON exports.", "Use .parquet or .pt."
        )
    added = {name: value for name, value in export.added.items() if name not in batch.columns}
    columns, layout = strict_json.encode(batch.columns)
    header = {
        "version": VERSION,
        **export.about,
        "fields": _field_types(batch),
        "convention": {
            "task": convention.task.value,
            "roles": {role.value: path for role, path in convention.roles.items()},
            "shifted": convention.shifted,
            "ignore": convention.ignore,
            "packed": convention.packed,
            "classes": list(convention.classes),
            "mask_on": convention.mask_on and convention.mask_on.value,
            "skips_document_starts": convention.skips_document_starts,
            "rollouts": convention.rollouts,
            "event_names": dict(convention.event_names),
            "horizons": list(convention.horizons),
            "quantiles": list(convention.quantiles),
        },
        "rows": batch.size,
        "collated": batch.collated,
        "shared": sorted(batch.shared & batch.columns.keys()),
        "added": list(added),
    }
    encoded = strict_json.encode(header)[0] | {"layout": layout}
    parts = {KEY: encoded, **strict_json.encode(added)[0], **columns}
    for number, (name, part) in enumerate(parts.items()):
        out.write((b",\n" if number else b"{\n") + strict_json.serialise(name) + b":")
        out.writelines(strict_json.pieces(part))
    out.write(b"\n}\n")


def _field_types(batch: Batch) -> dict[str, Any]:
    types: dict[str, tuple[str, list[int | None]]] = {}
    for path, value in leaves(batch.columns):
        is_list = isinstance(value, list | SpooledList)
        if is_list and path.partition(".")[0] not in batch.shared:
            cells = cell_types(path, value if isinstance(value, list) else value.examples)
            types |= {inner: (name, [len(value), *axes]) for inner, (name, axes) in cells.items()}
        else:
            types[path] = dtype_and_shape(value)
    return {path: {"dtype": name, "shape": shape} for path, (name, shape) in types.items()}


def cell_types(path: str, cells: list[Any]) -> dict[str, tuple[str, list[int | None]]]:
    """The dtype and the shape of a column's cells. Of dicts, those of each leaf, by its path."""
    rows = [{} if cell is ABSENT else dict(leaves({path: cell})) for cell in cells]
    paths = dict.fromkeys(inner for row in rows for inner in row)
    types = {inner: dtype_and_shape([row.get(inner) for row in rows]) for inner in paths}
    return {inner: (name, shape[1:]) for inner, (name, shape) in types.items()}


def read_export(content: dict[str, Any], name: str) -> Export:
    header = content[KEY]
    version = header.get("version") if isinstance(header, dict) else None
    if version != VERSION:
        raise BatchlensError(
            f"{name} is an export of version {version!r}, and this batchlens reads {VERSION}.",
            "Upgrade batchlens.",
        )
    try:
        stored = {k: v for k, v in content.items() if k != KEY and k not in header["added"]}
        columns = strict_json.decode(stored, header["layout"])
        size, raw = header["rows"], content.get("raw_events")
        raw = raw if "raw_events" in header["added"] and raw and len(raw) == size else None
        batch = Batch(columns, size, frozenset(header["shared"]), header["collated"], raw)
        saved = header["convention"]
        convention = Convention(
            Task(saved["task"]),
            {Role(role): path for role, path in saved["roles"].items()},
            *(saved["shifted"], saved["ignore"], saved["packed"], tuple(saved["classes"])),
            mask_on=_mask_position(saved),
            skips_document_starts=saved.get("skips_document_starts", False),
            rollouts=saved.get("rollouts", False),
            event_names={int(id): name for id, name in saved.get("event_names", {}).items()},
            horizons=tuple(saved.get("horizons", ())),
            quantiles=tuple(saved.get("quantiles", ())),
        )
        if convention.has_stacked_pairs and (size % 2 or not batch.collated):
            convention = replace(convention, task=Task.CAUSAL)  # Rows without their partners.
        added = {key: content[key] for key in header["added"] if key in content}
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise BatchlensError(
            f"{name} is an export whose fields no longer match its {KEY} key ({reason(error)}).",
            "Export it again, or remove that key to read it as plain JSON.",
        ) from error
    return Export(batch, added, header, convention)


def _mask_position(saved: Mapping[str, Any]) -> MaskOn | None:
    """In an export without the key, only a mask named `response_mask` is narrower than its row."""
    if "mask_on" in saved:
        return None if saved["mask_on"] is None else MaskOn(saved["mask_on"])
    is_narrow = saved["roles"].get("loss_mask", "").endswith("response_mask")
    return MaskOn.RESPONSE if is_narrow else None
