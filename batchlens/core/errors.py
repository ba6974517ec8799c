"""Failures that we expect, and can explain."""

from __future__ import annotations


class BatchlensError(Exception):
    """A failure with its cause and, where there is one, the next step."""

    user_frame = ""
    """Where the user's own code failed, such as `lens.py:12 in __getitem__`."""
    cancelled = False
    """The user stopped the work, so the failure says nothing about the data."""

    def __init__(self, cause: str, hint: str = "", detail: str = "") -> None:
        super().__init__(cause, hint, detail)
        self.cause = cause
        self.hint = hint
        self.detail = detail
        """Lines that locate the cause, such as the frames of the user's code."""

    def __str__(self) -> str:
        return f"{self.cause} {self.hint}".strip()


class SampleError(BatchlensError):
    """One sample cannot be read. Its neighbours may be fine."""

    def __init__(self, cause: str, hint: str = "", detail: str = "") -> None:
        super().__init__(cause, hint, detail)
        self.problem = cause.rstrip(".")
        """The cause without the sample's index, so that samples which fail alike can be grouped."""

    @classmethod
    def wrapping(cls, lead: str, error: Exception) -> SampleError:
        """`lead` says what failed, and the error says why."""
        if not isinstance(error, BatchlensError):
            return cls(f"{lead}: {reason(error)}.")
        wrapped = cls(f"{lead}: {reason(error)}.", error.hint, error.detail)
        wrapped.user_frame, wrapped.cancelled = error.user_frame, error.cancelled
        return wrapped

    @classmethod
    def unreadable(cls, index: int, error: Exception) -> SampleError:
        wrapped = cls.wrapping(f"Sample {index} cannot be read", error)
        wrapped.problem = reason(error)
        return wrapped


class StoreError(BatchlensError):
    """A remote store failed, and not a sample. So the failure is never cached as bad data."""


class AccessDeniedError(StoreError):
    """The store refuses the credentials, or their absence."""


class OutOfRangeError(BatchlensError, IndexError):
    """An index that the split does not have."""

    @classmethod
    def of(cls, index: int, count: int) -> OutOfRangeError:
        hint = f"Indices run from 0 to {count - 1}." if count else "The split is empty."
        return cls(f"Index {index} is out of range.", hint)


def reason(error: BaseException) -> str:
    """Any exception as a short clause, for use inside a message."""
    if isinstance(error, BatchlensError):
        return error.cause.rstrip(".")
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".") if lines else type(error).__name__


def as_batchlens_error(error: Exception) -> BatchlensError:
    """Any exception as a BatchlensError, so that it shows as a message and not as a crash."""
    if isinstance(error, BatchlensError):
        return error
    if isinstance(error, MemoryError):
        return BatchlensError("There is not enough memory.", "Free some, or ask for fewer samples.")
    if isinstance(error, OSError) and error.errno is not None:  # Not a bug in batchlens.
        return BatchlensError(f"Cannot use {error.filename or 'a file'}: {reason(error)}.")
    return BatchlensError(
        f"Unexpected {type(error).__name__}: {reason(error)}.",
        "This is a bug in batchlens; `batchlens show --debug` prints a traceback.",
    )
