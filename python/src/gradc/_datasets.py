"""Where the samples of a whole run come from."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from gradc import _native
from gradc._errors import Error
from gradc._program import PathLike, Program, checked_path
from gradc._tensors import Tensor, Tensors, arrange, dense

Batch = Tensors | tuple[Tensor | None, ...]
"""Tensors by the names of the inputs, or in their order."""

_DECIMAL_MARKS = {None: "", "point": ".", "comma": ","}


@dataclass(frozen=True)
class Files:
    """Each source is FILE, INPUT=FILE or INPUT=FILE:TENSOR. The rest is for CSV files."""

    sources: PathLike | Sequence[PathLike]
    _: KW_ONLY
    label_column: str | Sequence[str] = ()
    ignore_column: str | Sequence[str] = ()
    decimal: Literal["point", "comma"] | None = None


@dataclass(frozen=True)
class Pictures:
    """FOLDER or INPUT=FOLDER, with a folder for each class. The rest is as the flags are."""

    source: PathLike
    _: KW_ONLY
    preprocessor: PathLike = ""
    image_size: int | tuple[int, int] = 0
    resize: int = 0
    mean: float | Sequence[float] = ()
    std: float | Sequence[float] = ()


@dataclass(frozen=True)
class Samples:
    """`read` gives the batch that has the samples of these indices, each below `count`."""

    count: int
    read: Callable[[list[int]], Batch]


Data = PathLike | Sequence[PathLike] | Files | Pictures | Batch | Samples


class OpenData:
    """A dataset of the training library, and all that it refers to."""

    def __init__(self, data: Data, program: Program) -> None:
        self._program = program
        if isinstance(data, Samples):
            self._read = lambda indices: self._arranged(data.read(indices))
            self.native = _native.Dataset.from_callback(data.count, self._read)
        elif isinstance(data, Files):
            self.native = _open_files(data)
        elif isinstance(data, Pictures):
            self.native = _open_pictures(data)
        elif paths := _paths_in(data):
            self.native = _open_files(Files(paths))
        else:
            self._tensors = self._arranged(data)
            self.native = _native.Dataset.from_memory(self._tensors)

    def _arranged(self, batch: Any) -> list[object | None]:
        if not isinstance(batch, Mapping | tuple | list):
            raise Error(
                "samples are a mapping from the inputs' names to tensors, or a tuple of those in "
                f"their order, and not {type(batch).__name__}"
            )
        ordered = [batch] if isinstance(batch, Mapping) else batch
        return arrange(self._program.inputs, "input", ordered, {}, dense)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


def _paths_in(data: Data) -> list[PathLike]:
    parts = _listed(data)
    return parts if all(isinstance(part, str | os.PathLike) for part in parts) else []


def _open_files(files: Files) -> _native.Dataset:
    if files.decimal not in _DECIMAL_MARKS:
        raise Error(f"decimal is 'point' or 'comma', not {files.decimal!r}")
    return _native.Dataset.from_files(
        list(map(checked_path, _listed(files.sources))),
        _listed(files.label_column),
        _listed(files.ignore_column),
        _DECIMAL_MARKS[files.decimal],
    )


def _open_pictures(pictures: Pictures) -> _native.Dataset:
    sides = _listed(pictures.image_size)
    options = {
        "preprocessor": checked_path(pictures.preprocessor),
        "height": sides[0],
        "width": sides[-1],
        "resize": pictures.resize,
        "mean": _listed(pictures.mean),
        "deviation": _listed(pictures.std),
    }
    return _native.Dataset.from_pictures(checked_path(pictures.source), options)
