"""What padding costs, and what packing costs a batch that has none."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np

from bench.fusions import compiled
from bench.programs import step_ms
from bench.workloads import DENSE, LOSS


def batch_of(lengths: list[int], path: Path) -> Path:
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids = np.random.default_rng(0).integers(DENSE["minilm"].index_limit, size=mask.shape) * mask
    np.savez(path, input_ids=ids, attention_mask=mask, labels=np.arange(len(lengths)) % 2)
    return path


def table(folder: Path, rounds: int) -> Iterator[list[str]]:
    workload = DENSE["minilm"]
    count, length = workload.inputs["input_ids"]
    model = workload.export(folder / "minilm.onnx")
    packed = compiled(model, folder / "packed", *LOSS)
    plain = compiled(model, folder / "plain", *LOSS, "--disable-pass", "graph-pack-rows")
    full = batch_of([length] * count, folder / "full.npz")
    rest = (count * length // 4 - length) // (count - 1)
    quarter = batch_of([length] + [rest] * (count - 1), folder / "quarter.npz")
    cases = {
        "full": (packed, full),
        "a quarter real": (packed, quarter),
        "full, without `graph-pack-rows`": (plain, full),
    }
    turns = [
        [step_ms(build, "--inputs", data, "--steps", 5) for build, data in cases.values()]
        for _ in range(rounds)
    ]
    times = [median(column) for column in zip(*turns, strict=True)]
    yield ["batch", "ms a step", "of the first"]
    for name, ms in zip(cases, times, strict=True):
        yield [name, f"{ms:.1f}", f"{ms / times[0]:.0%}"]
