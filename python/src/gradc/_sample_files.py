"""Writes samples of different lengths without their padding. docs/formats.md has the format."""

import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gradc._errors import Error, Status
from gradc._program import PathLike

_MARK = b"gradc-samples 1"


def save_samples(
    path: PathLike, columns: Mapping[str, Sequence[Any]], *, classes: Sequence[str] = ()
) -> None:
    """Each column has a number, a list or an array for each sample. `classes` name the `labels`.

    It replaces only a file that it has written itself.
    """
    if len(counts := {len(samples) for samples in columns.values()}) != 1 or 0 in counts:
        sizes = {name: len(samples) for name, samples in columns.items()}
        raise Error(f"all columns need the same number of samples, and at least one: {sizes}")
    arrays: dict[str, np.ndarray] = {}
    for name, samples in columns.items():
        arrays |= _arrays_of(name, [np.asarray(sample) for sample in samples])
    if classes:
        arrays["labels.classes"] = np.frombuffer(json.dumps(list(classes)).encode(), np.uint8)
    _write(Path(path), arrays)


def _arrays_of(name: str, samples: list[np.ndarray]) -> dict[str, np.ndarray]:
    filled = [sample for sample in samples if sample.size] or samples
    if len({(x.ndim, x.shape[1:]) for x in filled}) > 1 or any(
        x.dtype.kind not in "biuf" for x in filled
    ):
        raise Error(
            f"the samples of {name!r} must be numbers, and differ only along their first axis"
        )
    if filled[0].ndim == 0 and len(filled) == len(samples):
        return {name: np.stack(samples)}
    values = np.concatenate([np.atleast_1d(sample) for sample in filled])
    if values.dtype.kind == "i" and values.size:
        values = values.astype(
            np.result_type(*map(np.min_scalar_type, (values.min(), values.max())))
        )
    return {name: values, f"{name}.lengths": np.array([len(np.atleast_1d(x)) for x in samples])}


def _is_ours(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == _MARK
    except (OSError, zipfile.BadZipFile):
        return False


def _write(path: Path, arrays: dict[str, np.ndarray]) -> None:
    if path.exists() and path.stat().st_size and not _is_ours(path):
        raise Error(
            f"writing '{path}' would replace a file that is not one of samples as gradc wrote it: "
            "remove it, or choose another name"
        )
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with zipfile.ZipFile(partial, "w") as archive:
            archive.comment = _MARK
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        partial.replace(path)
    except OSError as error:
        raise Error(f"cannot write '{path}': {error.strerror}", Status.IO_ERROR) from None
    finally:
        partial.unlink(missing_ok=True)
