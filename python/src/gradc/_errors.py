import enum
import threading
from dataclasses import dataclass
from typing import Literal


class Status(enum.IntEnum):
    """The kinds of failure, as in <gradc/gradc.h>."""

    INVALID_ARGUMENT = 1
    INVALID_DATA = 2
    INVALID_STATE = 3
    INCOMPATIBLE = 4
    INVALID_FILE = 5
    IO_ERROR = 6
    OUT_OF_MEMORY = 7
    NOT_FINITE = 8
    INTERNAL_ERROR = 9
    HOST_FAILED = 10
    DEVICE_ERROR = 11


class Error(RuntimeError):
    """A call that gradc refused. The trainer is as it was before."""

    def __init__(self, message: str, status: Status = Status.INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Diagnostic:
    """An error or a warning of the compiler, with what it is about where that is known."""

    severity: Literal["error", "warning"]
    message: str
    file: str | None = None
    node: str | None = None
    tensor: str | None = None
    flag: str | None = None

    def __str__(self) -> str:
        return self.message if self.file is None else f"{self.file}: {self.message}"


class CompileError(Error):
    """The compiler refused the model or the flags."""

    diagnostic: Diagnostic | None = None
    """None if the compiler could not be run, or crashed."""


callback_failure = threading.local()
"""Its `exception` is what a host op's callback raised, until the runtime's call has returned."""


def from_runtime(message: bytes, status: int) -> BaseException:
    error = Error(message.decode(errors="backslashreplace"), Status(status))
    cause: BaseException | None = vars(callback_failure).pop("exception", None)
    if cause is not None and not isinstance(cause, Exception):
        return cause  # Such as KeyboardInterrupt.
    error.__cause__ = cause
    return error
