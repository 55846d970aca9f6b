"""Between the caller's arrays, by name, and the runtime's, by position."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradc._errors import Error
from gradc._program import TensorInfo


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


Tensor = SupportsDLPack | ArrayLike
Tensors = Mapping[str, Tensor]
Infos = Mapping[str, TensorInfo]


def lookup(infos: Infos, name: str, kind: str) -> TensorInfo:
    if name not in infos:
        known = ", ".join(map(repr, list(infos)[:20])) + (", ..." if len(infos) > 20 else "")
        raise Error(f"the program has no {kind} {name!r}; it has {known or 'none'}")
    return infos[name]


def readable(value: Tensor, info: TensorInfo) -> object:
    """Copies only what NumPy holds in another type or order. Other tensors pass as they are."""
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        # PyTorch does not share a tensor that is part of a graph.
        return getattr(value, "detach", lambda: value)()
    array = np.asarray(value)
    dtype = _numpy_type(info)
    if array.dtype != dtype:
        array = _converted(array, dtype, info.name)
    return np.require(array, requirements=["C", "A"])


def dense(value: Tensor, info: TensorInfo) -> object:
    """In its own type, for the training library, which converts a batch at a time."""
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return readable(value, info)
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise Error(f"{info.name!r} must have type {info.dtype}, not {array.dtype}")
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])


def _converted(array: NDArray[Any], dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    """Floats may be rounded, as on the command line. Any other change of value is an error."""
    if array.dtype.kind not in "biuf":
        raise Error(f"{name!r} must have type {dtype}, not {array.dtype}")
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if array.dtype.kind == dtype.kind == "f":
            wrong = np.isinf(result) & ~np.isinf(array)
        else:
            wrong = (result != array) | (result.astype(array.dtype) != array)
    if wrong.any():
        raise Error(f"{name!r} has the value {array[wrong].flat[0]}, which {dtype} cannot hold")
    return result


def _numpy_type(info: TensorInfo) -> np.dtype[Any]:
    if info.dtype == "bfloat16":
        raise Error(f"NumPy cannot hold {info.name!r}, which is bfloat16: pass a DLPack tensor")
    return np.dtype(info.dtype)


def writable(value: Tensor | None, info: TensorInfo, shape: Sequence[int | str]) -> Any:
    """The caller's buffer, or else a new array."""
    if value is None:
        return np.empty(tuple(map(int, shape)), _numpy_type(info))
    if not hasattr(value, "__dlpack__") or (
        isinstance(value, np.ndarray) and not value.flags.writeable
    ):
        raise Error(f"the buffer for {info.name!r} must be a writable array or DLPack tensor")
    return value


def leading(buffer: Any, shape: Sequence[int]) -> Any:
    """The tensor of this shape that a dense buffer starts with."""
    if tuple(getattr(buffer, "shape", shape)) == tuple(shape):
        return buffer
    return buffer.reshape(-1)[: math.prod(shape)].reshape(tuple(shape))


def arrange(
    infos: Infos,
    kind: str,
    ordered: Sequence[Tensor | Tensors | None],
    named: Tensors,
    prepare: Callable[[Tensor, TensorInfo], object] = readable,
) -> list[object | None]:
    """A value or None for each tensor. `ordered` has the first few, or one mapping."""
    if len(ordered) == 1 and isinstance(ordered[0], Mapping):
        given: dict[str, Any] = dict(ordered[0])
    elif len(ordered) > len(infos):
        raise Error(f"got {len(ordered)} tensors for the program's {len(infos)} {kind}s")
    else:
        given = dict(zip(infos, ordered, strict=False))
    if twice := given.keys() & named.keys():
        raise Error(f"the {kind} {twice.pop()!r} is given twice")
    given |= named
    for name in given:
        lookup(infos, name, kind)
    return [
        None if given.get(name) is None else prepare(given[name], info)
        for name, info in infos.items()
    ]
