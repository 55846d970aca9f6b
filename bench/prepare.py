"""Writes what every trainer of a workload starts from, once, into a folder of the cache.

model.onnx    the export, for gradc and ONNX Runtime
weights.npz   the same weights, under PyTorch's names
batches.npz   some batches, one after another, with their `labels`
facts.json    the `workload`, the names that are `trained`, and the `work` of a step
"""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from bench.workloads import Workload

# Enough batches that the rows of a large table leave the caches, and too few to count as memory.
MAX_BATCHES = 64
DATA_BYTES = 4 << 20


def cached(workload: Workload, cache: Path, kind: str, write: Callable[[Path], None]) -> Path:
    """The folder's name covers all that decides its contents, and it appears whole."""
    sources = [Path(__file__).with_name(f"{name}.py") for name in ("prepare", "models", "floor")]
    key = [
        asdict(replace(workload, flags=())),
        [source.read_text() for source in sources],
        [version(package) for package in ("timm", "torch", "torchvision", "transformers")],
    ]
    digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:12]
    folder = cache / f"{workload.architecture}-{kind}-{digest}"
    if not folder.exists():
        unfinished = folder.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        write(unfinished)
        unfinished.rename(folder)
    return folder


def prepare(workload: Workload, cache: Path) -> Path:
    def write(folder: Path) -> None:
        import torch  # A run from a full cache need not wait for it.

        from bench import floor, models

        module = models.initialized(workload)
        tensors = [*module.named_parameters(), *module.named_buffers()]
        weights: dict[str, Any] = {name: value.detach().numpy() for name, value in tensors}
        np.savez(folder / "weights.npz", **weights)
        models.export(workload, module, folder / "model.onnx")

        inputs = models.random_inputs(workload)
        work, logits = floor.count_work(module, *inputs.values())
        count = min(DATA_BYTES // sum(value.nbytes for value in inputs.values()), MAX_BATCHES)
        batches = [
            models.random_inputs(workload) | {"labels": torch.randint(logits[-1], logits[:-1])}
            for _ in range(max(count - 1, 1))
        ]
        # With the first batch twice, the second loss shows what the first update did.
        batches.insert(0, batches[0])
        columns: dict[str, Any] = {n: torch.cat([b[n] for b in batches]) for n in batches[0]}
        np.savez(folder / "batches.npz", **columns)

        trained = [name for name, value in module.named_parameters() if value.requires_grad]
        facts = {"workload": asdict(replace(workload, flags=())), "trained": trained, "work": work}
        (folder / "facts.json").write_text(json.dumps(facts))

    return cached(workload, cache, "fixed", write)


def prepare_ranged(workload: Workload, cache: Path) -> tuple[Path, list[str]]:
    """An export whose batch, and any sequence, has a range, and the flags that bound them."""
    shape = next(iter(workload.inputs.values()))
    axes = {0: "batch", 1: "sequence"} if "attention_mask" in workload.inputs else {0: "batch"}

    def write(folder: Path) -> None:
        from bench import models

        module, dynamic = models.initialized(workload), dict.fromkeys(workload.inputs, axes)
        models.export(workload, module, folder / "model.onnx", dynamic_axes=dynamic)

    flags = [word for axis, name in axes.items() for word in ("--dim", f"{name}=1..{shape[axis]}")]
    return cached(workload, cache, "ranged", write) / "model.onnx", flags
