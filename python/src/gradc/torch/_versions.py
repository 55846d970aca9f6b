"""Checks PyTorch's version on import, before another module fails on one of its private calls."""

import warnings

import torch

OLDEST = (2, 10)
NEWEST = (2, 16)


def _check(version: str) -> None:
    release = tuple(int(number) for number in version.split(".")[:2])
    supported = "gradc.torch supports PyTorch {}.{} to {}.{}".format(*OLDEST, *NEWEST)
    if release < OLDEST:
        raise ImportError(f"{supported}, and this is {version}: upgrade PyTorch")
    if release > NEWEST:
        warnings.warn(
            f"{supported}, and this is {version}: the private calls that it uses may have changed",
            stacklevel=1,
        )


_check(torch.__version__)
