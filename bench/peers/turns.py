"""What the peers share: the prepared folder, and the protocol of `gradc bench --turns`."""

import argparse
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bench.workloads import Workload

# gradc's defaults, and PyTorch's.
LEARNING_RATE = 1e-3
WEIGHT_DECAY = 0.01

Arrays = dict[str, NDArray[Any]]
Batch = TypeVar("Batch")


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path, help="as bench/prepare.py writes it")
    parser.add_argument("--sparse", action="store_true", help="update only the rows looked up")
    return parser


class Prepared:
    def __init__(self, folder: Path) -> None:
        facts = json.loads((folder / "facts.json").read_text())
        self.folder = folder
        self.workload = Workload(**facts["workload"])
        self.trained: list[str] = facts["trained"]

    def weights(self) -> Iterator[tuple[str, NDArray[Any]]]:
        """One at a time, so that loading never holds the model twice."""
        with np.load(self.folder / "weights.npz") as file:
            for name in file.files:
                yield name, file[name]

    def batches(self) -> Iterator[Arrays]:
        """For ever. The labels come last."""
        columns = dict(np.load(self.folder / "batches.npz"))
        size = self.workload.batch
        for start in cycle(range(0, len(columns["labels"]), size)):
            yield {name: column[start : start + size].copy() for name, column in columns.items()}


def peak_rss_bytes() -> int:
    """getrusage() would also count the process that started this one."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def take_turns(batches: Iterator[Batch], step: Callable[[Batch], float]) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints is no reply.
    for line in sys.stdin:
        times: list[float] = []
        end = time.perf_counter() + int(line) / 1e3
        while not times or time.perf_counter() < end:
            batch = next(batches)
            start = time.perf_counter()
            loss = step(batch)
            times.append(1e3 * (time.perf_counter() - start))
        reply = {"step_ms": median(times), "loss": loss, "peak_rss_bytes": peak_rss_bytes()}
        print(json.dumps(reply), file=replies, flush=True)
