"""Where the work of a scan or a search is done: on this machine, or on a Ray cluster."""

from __future__ import annotations

from batchlens.loaders.dataset import Dataset
from batchlens.scan.executors.base import Executor
from batchlens.scan.executors.local import LocalExecutor
from batchlens.scan.options import Options


def executor_for(dataset: Dataset, options: Options, uses_databases: bool = False) -> Executor:
    """Raises if the chosen engine cannot scan this dataset."""
    if options.engine == "ray":
        from batchlens.scan.executors.ray.executor import RayExecutor, require_supported

        require_supported(dataset, uses_databases)
        return RayExecutor(options)
    # Forked workers cannot share a database connection.
    return LocalExecutor(1 if uses_databases else options.workers)
