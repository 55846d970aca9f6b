"""Why a module cannot be traced, and how PyTorch's own failures become such a reason."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator


class Unsuitable(Exception):
    """Why `wrap` leaves a call in PyTorch, or `export` refuses it."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason)
        self.remedy = remedy


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The exporter's chatter is no news."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def summary(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    text = " ".join(str(error).split("\n\n")[0].split()) or type(error).__name__
    return text if len(text) <= 300 else text[:297] + "..."
