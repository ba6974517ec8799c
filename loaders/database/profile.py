"""A ClickHouse user's settings profile, which can make the server cut a result and say nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from batchlens.loaders.database.connection import RefusedError

# Sent with every query, since they would also cut the query that asks for them. A server ignores
# the names that it lacks, and refuses a value only if it differs from one that is locked.
WHOLE_RESULT: dict[str, int | str] = {
    **dict.fromkeys(("limit", "offset", "page", "extremes", "skip_unavailable_shards"), 0),
    **dict.fromkeys(("select", "filter", "order", "sort", "additional_result_filter"), ""),
    "empty_result_for_aggregation_by_empty_set": 0,
}
# Unless a mode is "throw", a query that reaches one of its limits ends with a partial result.
_LIMITS = {
    "result_overflow_mode": ("max_result_rows", "max_result_bytes"),
    "read_overflow_mode": ("max_rows_to_read", "max_bytes_to_read"),
    "read_overflow_mode_leaf": ("max_rows_to_read_leaf", "max_bytes_to_read_leaf"),
    "timeout_overflow_mode": ("max_execution_time",),
    "timeout_overflow_mode_leaf": ("max_execution_time_leaf",),
    "group_by_overflow_mode": ("max_rows_to_group_by",),
    "sort_overflow_mode": ("max_rows_to_sort", "max_bytes_to_sort"),
    "distinct_overflow_mode": ("max_rows_in_distinct", "max_bytes_in_distinct"),
    "set_overflow_mode": ("max_rows_in_set", "max_bytes_in_set"),
    "join_overflow_mode": ("max_rows_in_join", "max_bytes_in_join"),
    "transfer_overflow_mode": ("max_rows_to_transfer", "max_bytes_to_transfer"),
}
# One row, which no limit on a result's rows can cut.
SETTINGS_SQL = (
    "SELECT groupArray((name, value, readonly, min, max)) FROM system.settings "
    "WHERE match(name, '^max_|_overflow_mode|^readonly$|^use_query_cache$|^read_in_order')"
)
PROFILE_HINT = "Use an account whose profile lacks that setting, or may change it."


class _ProfileSetting(NamedTuple):
    value: str
    locked: int
    least: str | None
    most: str | None

    def allows(self, value: int | str) -> bool:
        if self.locked or isinstance(value, str):
            return not self.locked
        return float(self.least or "-inf") <= value <= float(self.most or "inf")


class SettingsProfile:
    def __init__(self, rows: Iterable[tuple[Any, ...]]) -> None:
        """From the result of SETTINGS_SQL."""
        self._settings = {name: _ProfileSetting(*rest) for row in rows for name, *rest in row[0]}
        if "readonly" not in self._settings:
            raise RefusedError(
                "The ClickHouse user's profile cuts even the list of its settings.",
                "Use an account whose read_overflow_mode and timeout_overflow_mode are 'throw'.",
            )

    def settings(self, preferred: Mapping[str, int]) -> dict[str, int | str]:
        """What to send with a query: as much as the profile allows."""
        wanted: dict[str, int | str] = {**preferred, **dict.fromkeys(_LIMITS, "throw")}
        if self._settings["readonly"].value == "0":
            wanted["readonly"] = 2
        # Our queries bound their own results. The limits on the server's work stay.
        if self._value("result_overflow_mode", {}) != "throw":
            wanted |= dict.fromkeys(_LIMITS["result_overflow_mode"], 0)
        return WHOLE_RESULT | {
            name: value
            for name, value in wanted.items()
            if name in self._settings and self._settings[name].allows(value)
        }

    def require_whole(self, sent: Mapping[str, int | str], used: Mapping[str, float]) -> None:
        """Refuse a result, unless `used` shows that it stayed below every silent limit."""
        for mode, names in _LIMITS.items():
            if (action := self._value(mode, sent)) in ("throw", None):
                continue
            for name in names:
                limit = self._value(name, sent) or 0
                if 0 < float(limit) <= used.get(name.removesuffix("_leaf"), float(limit)):
                    raise RefusedError(
                        "ClickHouse may have cut the result: the user's profile has "
                        f"{name}={limit} and {mode}={action}, and forbids changing them.",
                        PROFILE_HINT,
                    )

    def _value(self, name: str, sent: Mapping[str, int | str]) -> int | str | None:
        return sent.get(name, self._settings[name].value) if name in self._settings else None
