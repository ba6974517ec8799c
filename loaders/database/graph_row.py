"""The nodes, relationships and times in a row of a Cypher result, however they are nested."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from batchlens.core.times import EPOCH_FROM, seconds_of
from batchlens.loaders.database.comparison import is_after
from batchlens.loaders.database.time_columns import TimeColumns


class GraphRow:
    """`entity` is the value that the query was run for, under one of the properties in `keys`."""

    def __init__(
        self,
        record: Mapping[str, Any],
        columns: TimeColumns,
        cutoff: float,
        entity: Any = None,
        keys: Sequence[str] = (),
    ) -> None:
        self.nodes: list[Any] = []
        """Of a path, only the last one."""
        self.links: list[Any] = []
        self.plain: dict[str, Any] = {}
        """The columns that hold no node and no relationship."""
        self.values: list[tuple[str, Any]] = []
        """Every other value, with the column or map key that it is under."""
        self._columns, self._cutoff = columns, cutoff
        self._inner_nodes: list[Any] = []
        self._times: list[Any] = []
        self._has_untimed_item = self._has_empty_list = False
        for column, value in record.items():
            before = len(self.nodes) + len(self.links)
            self._add_named(column, value)
            if len(self.nodes) + len(self.links) == before:
                self.plain[column] = value

        def is_other(node: Any) -> bool:
            return entity is None or entity not in (map(node.get, keys) if keys else node.values())

        self.others = list(filter(is_other, self.nodes))
        self.link_times = self._seconds(link.get(columns.name) for link in self.links)
        times = self.link_times + self._seconds(self._times)
        lacks_time = self._has_untimed_item or any(map(math.isnan, times))
        lacks_time |= columns.hides_later_times and not self.links
        if lacks_time or not times:  # Some graphs keep their events as nodes.
            nodes = filter(is_other, self._inner_nodes + self.nodes)
            of_nodes = self._seconds(node.get(columns.name) for node in nodes)
            lacks_time = lacks_time or not of_nodes or any(map(math.isnan, of_nodes))
            times += of_nodes
        self.time = max(filter(math.isfinite, times), default=math.nan)
        self.leaked = is_after(self.time, cutoff)
        self.is_empty = not (self.links or self.others) and self._has_no_value(entity)
        """It says that nothing matched, as `collect` and `OPTIONAL MATCH` do."""
        self.unchecked = lacks_time and not (self.leaked or self.is_empty or math.isnan(cutoff))

    def _add_named(self, name: str, value: Any) -> None:
        before = len(self.nodes) + len(self.links) + len(self._times)
        self._add(name, value)
        times = self._columns.times(name, value)
        # `r AS since` is a relationship, whatever its name.
        is_element = len(self.nodes) + len(self.links) + len(self._times) > before
        self._times += (t for t in times or () if not (is_element and hasattr(t, "items")))

    def _add(self, name: str, value: Any) -> None:
        from neo4j.graph import Node, Path, Relationship

        if isinstance(value, Path):
            self._inner_nodes += value.nodes[:-1]
            self.nodes.append(value.end_node)
            self.links += value.relationships
        elif isinstance(value, Node):
            self.nodes.append(value)
        elif isinstance(value, Relationship):
            self.links.append(value)
        elif isinstance(value, dict) and value:
            for key, part in value.items():
                self._add_named(key, part)
        elif isinstance(value, list):
            self._has_empty_list |= not value
            maps_are_timed = set()
            for item in value:
                before = len(self.links) + len(self._times)
                self._add(name, item)
                if isinstance(item, dict):
                    maps_are_timed.add(len(self.links) + len(self._times) > before)
            # In `collect(r{.*})`, a relationship without a time is a map without the key.
            self._has_untimed_item |= len(maps_are_timed) > 1
        else:
            self.values.append((name, value))

    def _has_no_value(self, entity: Any) -> bool:
        if self._times and not self._columns.gives_null_for_nothing:
            return False
        nothing = (None, entity, 0) if self._has_empty_list else (None, entity)  # 0 is its count.
        return all(value in nothing for _, value in self.values)

    def _seconds(self, stored: Iterable[Any]) -> list[float]:
        """A property may hold several times. The latest one decides."""
        seconds = []
        for value in map(native, stored):
            times = [
                self._as_time(each) for each in (value if isinstance(value, list) else [value])
            ]
            seconds.append(float(seconds_of(times).max()) if times else math.nan)
        return seconds

    def _as_time(self, value: Any) -> Any:
        """Beside an epoch, 2024 and 20240131 are dates. As seconds they would never be a leak."""
        is_date = self._cutoff >= EPOCH_FROM and re.fullmatch(r"(19|20)\d\d(\d\d){0,2}", str(value))
        return None if is_date or isinstance(value, bool) else value


def native(value: Any) -> Any:
    """In Python's own types, in place of the driver's."""
    if isinstance(value, list):
        return list(map(native, value))
    if hasattr(value, "items"):
        return {name: native(part) for name, part in value.items()}
    if hasattr(value, "to_native"):
        return value.to_native()
    return value if isinstance(value, str | int | float | bytes | None) else str(value)
