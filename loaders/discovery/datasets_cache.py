"""The cache of `datasets`: the splits that it loaded, and a `cache-*.arrow` for each later step."""

from __future__ import annotations

import re

from batchlens.core.errors import BatchlensError, StoreError
from batchlens.files.remote.path import Location
from batchlens.loaders.discovery.file_names import natural_key, split_name
from batchlens.loaders.discovery.several_datasets import several_datasets
from batchlens.loaders.discovery.skipped_files import first_record
from batchlens.loaders.formats.sniffing import open_file

_STEP = re.compile(r"(.*/)?cache-\w+\.arrow")
_SHARD_NUMBER = re.compile(r"\d{5}(?=[-_]of[-_]\d{5}\.arrow$)")
_MAX_OPENED_TABLES = 256


def _columns(path: Location) -> list[str]:
    try:
        return list(first_record(open_file(path)))
    except StoreError:
        raise
    except BatchlensError:  # The error is reported if it is chosen.
        return []


def one_table(root: Location, names: list[str]) -> list[str]:
    """The names without index files. Raises if they are a cache of several unrelated tables."""
    infos = {name[: name.rfind("/") + 1] for name in names if name.endswith("dataset_info.json")}
    tables: dict[str, list[str]] = {}  # By a glob for the shards of each.
    for name in sorted((name for name in names if name.endswith(".arrow")), key=natural_key):
        tables.setdefault(_SHARD_NUMBER.sub("*", name), []).append(name)
    steps = [table for table, files in tables.items() if _STEP.fullmatch(files[0])]
    if not steps and not any(table[: table.rfind("/") + 1] in infos for table in tables):
        return names
    columns = {
        table: _columns(root / tables[table][0]) for table in list(tables)[:_MAX_OPENED_TABLES]
    }
    # `shuffle`, `filter` and `sort` write only the numbers of the rows that they chose.
    choices = [t for t in tables if t not in steps or columns.get(t) != ["indices"]] or list(tables)
    are_splits = len({split_name(tables[table][0]) for table in choices}) == len(choices)
    in_one_folder = len({table.rpartition("/")[0] for table in choices}) == 1
    if len(choices) > 1 and not (are_splits and in_one_folder and set(steps).isdisjoint(choices)):
        about = {table: ", ".join(columns.get(table, ())) for table in choices}
        raise several_datasets(root, choices, about)
    dropped = {name for table in set(tables).difference(choices) for name in tables[table]}
    return [name for name in names if name not in dropped]
