"""The `Json` feature of `datasets`: values of mixed types, stored as text and parsed when read."""

from __future__ import annotations

from typing import Any, TypeAlias

import pyarrow as pa

from batchlens.files import strict_json

JsonPlaces: TypeAlias = "bool | list[JsonPlaces] | dict[str, JsonPlaces]"
"""Where a value holds JSON text: itself (True), in a list's items, or in fields of a struct."""


def json_places(field: pa.Field, feature: Any) -> JsonPlaces:
    """Falsy if it holds none. `feature` is what `datasets` stored about the field, if anything."""
    kind = field.type
    if isinstance(feature, list) and feature:  # The old spelling of a list.
        feature = {"feature": feature[0]}
    feature = feature if isinstance(feature, dict) else {}
    # A pyarrow that does not know the type leaves its name in the field's metadata.
    unknown_type = (field.metadata or {}).get(b"ARROW:extension:name")
    if getattr(kind, "extension_name", None) == "arrow.json" or unknown_type == b"arrow.json":
        return feature.get("decode") is not False
    if pa.types.is_struct(kind):
        found = {part.name: json_places(part, feature.get(part.name)) for part in kind}
        return {name: places for name, places in found.items() if places}
    if hasattr(kind, "value_field") and (
        items := json_places(kind.value_field, feature.get("feature"))
    ):
        return [items]
    return False


def with_json_parsed(value: Any, places: JsonPlaces) -> Any:
    if isinstance(places, dict) and isinstance(value, dict):
        return value | {name: with_json_parsed(value[name], part) for name, part in places.items()}
    if isinstance(places, list) and isinstance(value, list):
        return [with_json_parsed(item, places[0]) for item in value]
    if not isinstance(value, str):
        return value
    try:
        return strict_json.parse(value.encode())
    except ValueError as error:
        raise pa.ArrowInvalid(f"a Json field holds text that is not JSON ({error})") from error


def is_in_json(path: str, places: JsonPlaces) -> bool:
    """Whether the field at a dotted path is JSON text, holds some, or is a part of some."""
    if not isinstance(places, dict) or not path:
        return bool(places)
    return any(
        f"{path}.".startswith(f"{name}.") and is_in_json(path[len(name) + 1 :], part)
        for name, part in places.items()
    )
