"""Tensor files with NumPy alone, since the GPU machine may have nothing else."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]

TYPES = {"F16": "f2", "F32": "f4", "F64": "f8", "BOOL": "?"} | {
    f"{kind.upper()}{8 * size}": f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)
}
NAMES = {np.dtype(code): name for name, code in TYPES.items()}


def load(path: Path) -> Tensors:
    data = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    return {
        name: data[start:][slice(*entry["data_offsets"])]
        .view(TYPES[entry["dtype"]])
        .reshape(entry["shape"])
        for name, entry in json.loads(data[8:start].tobytes()).items()
        if name != "__metadata__"
    }


def save(tensors: Tensors, path: Path) -> None:
    entries, end = {}, 0
    for name, value in tensors.items():
        offsets = [end, end := end + value.nbytes]
        entries[name] = {"dtype": NAMES[value.dtype], "shape": value.shape, "data_offsets": offsets}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for value in tensors.values():
            file.write(value.tobytes())


def differences(found: Tensors, expected: Tensors, tolerance: float) -> Iterator[str]:
    """The tolerance is a share of each tensor's norm, or of a thousandth of the largest norm."""
    norms = {name: float(np.linalg.norm(value.astype(float))) for name, value in expected.items()}
    floor = max(norms.values()) / 1000
    yield from (f"'{name}' is not expected" for name in found.keys() - expected.keys())
    for name, value in expected.items():
        if name not in found or (found[name].shape, found[name].dtype) != (
            value.shape,
            value.dtype,
        ):
            yield f"'{name}' is missing, or has another shape or type"
            continue
        error = np.linalg.norm(found[name].astype(float) - value)
        if not error <= tolerance * max(norms[name], floor):
            yield f"'{name}' is off by {error:.2g}, and its norm is {norms[name]:.2g}"


def shrink_weights(folder: Path) -> None:
    """Replaces each large weight of a compiled folder by its mean and deviation."""
    weights = load(folder / "model.safetensors")
    large = {
        name: [value.shape, float(value.mean()), float(value.std())]
        for name, value in weights.items()
        if value.dtype == np.float32 and value.ndim > 1 and value.size > 4096
        if np.isfinite(value).all()
    }
    save({name: value for name, value in weights.items() if name not in large}, folder / "small")
    (folder / "large").write_text(json.dumps(large))
    (folder / "model.safetensors").unlink()


def grow_weights(shrunk: Path, target: Path) -> None:
    """Writes the same weights on any machine: RandomState's numbers never change."""
    random = np.random.RandomState(0)
    pool = random.standard_normal(1_000_003).astype(np.float32)
    weights = load(shrunk / "small")
    for name, (shape, mean, deviation) in json.loads((shrunk / "large").read_text()).items():
        values = np.roll(pool, random.randint(len(pool)))[: math.prod(shape)]
        weights[name] = np.resize(values * np.float32(deviation) + np.float32(mean), shape)
    save(weights, target / "model.safetensors")


def draw_inputs(manifest: dict[str, Any], path: Path) -> None:
    """As in `gradc bench`, integers that index nothing are 1. Index 0 may be padding."""
    random = np.random.default_rng(0)

    def draw(facts: dict[str, Any]) -> NDArray[Any]:
        shape: list[int] = facts["shape"]
        if facts["type"] == "float32":
            return random.standard_normal(shape, np.float32)
        least: int = 0 if facts["loss_only"] else 1
        return random.integers(least, int(facts.get("index_limit", 2)), shape)

    save({facts["name"]: draw(facts) for facts in manifest["inputs"]}, path)
