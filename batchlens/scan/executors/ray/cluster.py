"""The connection to a Ray cluster. Only this module imports Ray, or uses its private names."""

from __future__ import annotations

import logging
import os
import socket
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from typing import Any, TypeAlias
from unittest.mock import patch
from urllib.parse import urlsplit

from batchlens.core.errors import BatchlensError, reason
from batchlens.installation import extra_command

Ref: TypeAlias = Any
"""An `ObjectRef`: a value that stays in the cluster. A task that is given one gets the value."""

_RETRIES = 5
_TASKS_PER_CORE = 4
_CONNECT_SECONDS = 10
_CLIENT_PORT = 10001
_ADDRESS_HINT = "Check RAY_ADDRESS and `ray status`. RAY_ADDRESS=local uses this machine alone."


class Cluster:
    def __init__(self, ray: Any) -> None:
        self._ray = ray
        self._remote = cache(lambda task: ray.remote(max_retries=_RETRIES)(task))

    @property
    def capacity(self) -> int:
        """How many tasks keep the cluster busy. It may grow during a scan."""
        return _TASKS_PER_CORE * max(int(self._ray.cluster_resources().get("CPU", 0)), 1)

    def put(self, value: Any) -> Ref:
        """Tasks receive the value pickled, so that a worker can unpickle it once and reuse it."""
        return self._ray.put(self._ray.cloudpickle.dumps(value))

    def get(self, ref: Ref) -> Any:
        return self._ray.get(ref)

    def submit(self, task: Callable[..., Any], *arguments: Any, returns: int = 1) -> list[Ref]:
        """A task that has several results returns them in a sequence."""
        refs = self._remote(task).options(num_returns=returns).remote(*arguments)
        return [refs] if returns == 1 else list(refs)

    def map(
        self, task: Callable[..., Any], calls: Iterable[Sequence[Any]], returns: int = 1
    ) -> Generator[list[Any], None, None]:
        """For each call in order: its first result, and refs to its other results.

        Tasks are never cancelled, since Ray aborts the driver if one ends at that moment. Only a
        few are in flight, and they end with the connection or by themselves.
        """
        pending: deque[list[Ref]] = deque()

        def oldest() -> list[Any]:
            first, *others = pending.popleft()
            return [self.get(first), *others]

        capacity = self.capacity
        for number, arguments in enumerate(calls, 1):
            pending.append(self.submit(task, *arguments, returns=returns))
            if number % _TASKS_PER_CORE == 0:
                capacity = self.capacity
            while len(pending) >= capacity:
                yield oldest()
        while pending:
            yield oldest()


@contextmanager
def connected(**resources: Any) -> Iterator[Cluster]:
    """An existing connection is used and left open. Otherwise `resources` go to `ray.init`."""
    ray = _import_ray()
    with ExitStack() as stack:
        # Ray prints the death of a worker on stdout, whatever `log_to_driver` says.
        stack.enter_context(patch("ray._private.worker._worker_logs_enabled", False, create=True))
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            _connect(ray, resources)
        try:
            yield Cluster(ray)
        except ray.exceptions.RayError as error:
            raise _explained(error, ray.exceptions) from error


def _import_ray() -> Any:
    try:
        return import_module("ray")
    except ImportError as error:
        raise BatchlensError(
            f"--engine ray cannot import Ray: {reason(error)}.",
            f"It is the extra batchlens[ray]. In a clone, run: {extra_command('ray')}",
        ) from error


def _connect(ray: Any, resources: dict[str, Any]) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    address = os.environ.get("RAY_ADDRESS") or "auto"
    is_named = address not in ("auto", "local")
    try:
        if is_named:  # Ray would keep trying for minutes.
            parts = urlsplit(address if "://" in address else f"//{address}")
            server = parts.hostname, parts.port or _CLIENT_PORT
            socket.create_connection(server, _CONNECT_SECONDS).close()
        # Ray has no option that keeps it from the clouds' metadata addresses. Its API server asks
        # three of them even without a dashboard or usage statistics, and a node with TPUs asks one.
        with (
            patch("ray._private.node.Node.start_api_server"),
            patch("ray._private.accelerators.tpu._get_tpu_metadata", return_value=None),
        ):
            ray.init(
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                **resources,
            )
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        at = f" at {address}" if is_named else ""
        raise BatchlensError(
            f"Cannot reach a Ray cluster{at}: {reason(error)}.", _ADDRESS_HINT
        ) from error


def _explained(error: Any, exceptions: Any) -> BatchlensError:
    cause = error.cause if isinstance(error, exceptions.RayTaskError) else error
    if isinstance(cause, BatchlensError):
        return BatchlensError(cause.cause, cause.hint, cause.detail)
    # If a worker cannot unpickle a task, Ray sends only the text of the traceback, and no type.
    lines = str(error).splitlines()
    if missing := [line for line in lines if line.startswith("ModuleNotFoundError: ")]:
        return BatchlensError(
            f"A Ray worker cannot import batchlens: {missing[-1].partition(': ')[2]}.",
            "Install the same version of batchlens on every machine.",
        )
    if isinstance(cause, exceptions.WorkerCrashedError | exceptions.OutOfMemoryError):
        return BatchlensError(
            "Ray's workers kept dying on one task.",
            "They may have run out of memory: start Ray with fewer CPUs on each machine.",
        )
    return BatchlensError(
        f"The scan failed on Ray: {type(cause).__name__}: {reason(cause)}.",
        "--debug prints the traceback.",
    )
