"""Fill a configured query's parameters, written as `%(entity)s` or as `{entity:String}`."""

from __future__ import annotations

import re

from batchlens.core.errors import BatchlensError
from batchlens.loaders.database.clickhouse import SqlParameters
from batchlens.loaders.database.cutoff import Cutoff
from batchlens.loaders.database.read_only import SQL_IGNORED

_PLAIN = re.compile(r"%\((\w+)\)s|%%?")
# Strings and comments come first: to the server, a parameter inside one is only text.
_TYPED = re.compile(
    rf"{SQL_IGNORED.pattern}|\{{\s*(?P<name>\w+)\s*:\s*(?P<type>[^{{}}]+?)\s*\}}", re.DOTALL
)


def bind_query(query: str, entity: str | int | bytes, cutoff: Cutoff) -> tuple[str, SqlParameters]:
    epochs, parameters = cutoff.epochs(), SqlParameters()
    values: dict[str, str | int | bytes] = {"entity": entity, "cutoff": epochs["cutoff_s"]}
    values |= epochs

    def value_of(name: str) -> str | int | bytes:
        if name not in values:
            raise BatchlensError(
                f"The query in [clickhouse] asks for {name}.",
                f"Its parameters are {', '.join(values)}.",
            )
        return values[name]

    def plain(found: re.Match[str]) -> str:
        # A % that starts no parameter is the user's own, as in LIKE 'a%'.
        return parameters.bind(value_of(found[1])) if found[1] else "%%"

    def typed(found: re.Match[str]) -> str:
        if (name := found["name"]) is None:
            return found[0]
        value, kind = value_of(name), parameters.bind(found["type"].replace("%%", "%"))
        if name != "entity" and "Date" in found["type"]:  # The server would guess a number's unit.
            return f"CAST(toDateTime64({parameters.bind(cutoff.decimal)}, 9, 'UTC'), {kind})"
        if name == "cutoff" and re.search("Float|Decimal", found["type"]):
            value = cutoff.decimal
        return f"accurateCast({parameters.bind(value)}, {kind})"  # CAST would wrap around.

    return _TYPED.sub(typed, _PLAIN.sub(plain, query)), parameters
