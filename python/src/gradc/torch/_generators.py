"""The random generators of Python and NumPy, whose draws a trace would take for constants."""

import contextlib
import random
from collections.abc import Callable, Iterator

import numpy as np

from gradc.torch._refusals import Unsuitable


@contextlib.contextmanager
def python_generators_untouched() -> Iterator[Callable[[], None]]:
    """Refuses a draw, and undoes it. Yields the check, for those who want to know sooner."""
    python, numpy = random.getstate(), np.random.get_state()
    before = _states()

    def check() -> None:
        if _states() != before:
            raise Unsuitable(
                "it draws random numbers from Python or NumPy",
                "Draw them with torch, or set the probability of that step to 0",
            )

    try:
        yield check
        check()
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _states() -> object:
    kind, words, *rest = np.random.get_state()
    return random.getstate(), kind, np.asarray(words).tobytes(), rest
