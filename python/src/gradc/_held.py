"""The files of a compiled folder, as they were when a Program opened it."""

import contextlib
import itertools
import os
import weakref
from collections.abc import Iterator
from pathlib import Path

from gradc import _native
from gradc._errors import Error, Status

_loads = itertools.count(1)


def stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def load_library(path: Path, symbol: str) -> _native.Library:
    """Loads a copy, since code whose file is rewritten in place crashes."""
    # dlopen hands back an earlier library of the same path, and a descriptor's number comes up
    # again. So each load spells the path in a way of its own.
    spelling = "".join("/." if bit == "1" else "//" for bit in f"{next(_loads):b}")
    with os.fdopen(os.memfd_create(path.name), "wb") as copy:
        copied = f"/proc/self/fd{spelling}/{copy.fileno()}"
        try:
            copy.write(path.read_bytes())
            copy.flush()
            return _native.Library(copied, symbol)
        except OSError as error:
            raise Error(f"cannot load '{path}': {error.strerror}", Status.INVALID_FILE) from None
        except Error as error:
            cause = str(error).removeprefix(f"{copied}: ")
            raise Error(f"cannot load '{path}': {cause}", error.status) from None


class HeldFile:
    """A file that stays readable when it is removed or replaced. It need not exist."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problem: str | None = None
        try:
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            self.problem = error.strerror
            return
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._stamp = stamp(os.fstat(self._descriptor))

    @contextlib.contextmanager
    def opened(self) -> Iterator[str]:
        """A path to read it by. Errors that name that path get the usual one."""
        if self.problem is not None:
            raise Error(f"cannot open '{self.path}': {self.problem}", Status.IO_ERROR)
        if stamp(os.fstat(self._descriptor)) != self._stamp:
            message = f"'{self.path}' was rewritten after the program was opened: open it again"
            raise Error(message, Status.INVALID_FILE)
        held = f"/proc/self/fd/{self._descriptor}"
        try:
            yield held
        except Error as error:
            raise Error(str(error).replace(held, str(self.path)), error.status) from None
