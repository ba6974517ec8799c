"""How a database fails."""

from __future__ import annotations

from batchlens.core.errors import BatchlensError


class DatabaseError(BatchlensError):
    """The server or the query is at fault, and no one sample. The next try starts afresh."""


class UnreachableError(DatabaseError):
    """Nothing that speaks the protocol answers."""


class RefusedError(DatabaseError):
    """The server answers, with an error."""


class LoginError(RefusedError):
    """It refuses the user or the password."""


class CancelledError(DatabaseError):
    """Another thread called `cancel`."""

    cancelled = True
