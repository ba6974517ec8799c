"""Hive partitions, such as `label=1/`: a column that only the names of folders hold."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from batchlens.core.conventions.convention import Role
from batchlens.core.conventions.roles import usual_role
from batchlens.core.coverage import LeftOut
from batchlens.core.errors import BatchlensError
from batchlens.files.remote.path import Location
from batchlens.loaders.discovery.skipped_files import first_record
from batchlens.loaders.formats.sniffing import open_file

_KEY = re.compile(r"(?:^|/)(\w+)=[^/]*(?=/)")
_ROLES = (Role.LABELS, Role.ENTITY, Role.CUTOFF)


def unread_partition_keys(root: Location, read: Iterable[str]) -> Iterator[LeftOut]:
    """Those that the rules would use. Some writers keep the column in the files too."""
    files = {
        key: name for name in sorted(n for n in read if "=" in n) for key in _KEY.findall(name)
    }
    for key, name in files.items():
        if usual_role(key) in _ROLES and not _has_column(root / name, key):
            why = f"only the names of folders hold it ({key}=…), and they are not read as fields"
            yield LeftOut("key", key, why, 1, hint="Write it into the files, as a column.")


def _has_column(path: Location, name: str) -> bool:
    with suppress(BatchlensError):
        return name in first_record(open_file(path))
    return False
