"""How `gradc train` on minilm scales from one thread to two ranks of one thread each."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np

from bench.programs import BIN, THREADS, gradc, peak_gflops
from bench.workloads import DENSE, LOSS

WORKLOAD = DENSE["minilm"]
WARM_UP, TIMED = 2, 5
# The ranks, and their whole batch.
RUNS = [(1, WORKLOAD.batch), (2, WORKLOAD.batch), (2, 2 * WORKLOAD.batch)]


def step_seconds(folder: Path, ranks: int, batch: int) -> float:
    """The data is one batch, so each step ends an epoch and prints a line."""
    random = np.random.default_rng(0)
    ids = random.integers(0, WORKLOAD.index_limit, (batch, WORKLOAD.inputs["input_ids"][1]))
    data = folder / "data.npz"
    np.savez(data, input_ids=ids, attention_mask=np.ones_like(ids), labels=ids[:, 0] % 2)
    launcher = (
        ["mpirun", "--allow-run-as-root", "--use-hwthread-cpus", "-n", ranks] if ranks > 1 else []
    )
    flags = ["--data", data, "--batch-size", batch, "--epochs", WARM_UP + TIMED, "--threads", 1]
    flags += ["--checkpoint", folder / "trained.safetensors", "--checkpoint-every", 10**9]
    command = [str(word) for word in [*launcher, BIN / "gradc", "train", folder, *flags]]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as job:
        assert job.stderr
        lines = [(time.perf_counter(), line) for line in job.stderr]
    if job.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} failed:\n{''.join(line for _, line in lines)}")
    (folder / "trained.safetensors").unlink()
    ends = [at for at, line in lines if line.startswith("epoch ")][-TIMED - 1 :]
    return median(later - earlier for earlier, later in pairwise(ends))


def table(folder: Path, rounds: int) -> Iterator[list[str]]:
    yield ["ranks", "batch", "ms a step", "samples a second", "the peak", "share of that scaling"]
    if THREADS < 2 or not shutil.which("mpirun"):
        yield ["2", "skipped: it needs two processors and Open MPI", "", "", "", ""]
        return
    model = WORKLOAD.export(folder / "minilm.onnx")
    gradc("compile", model, "-o", folder, *LOSS, "--batch", f"1..{WORKLOAD.batch}")
    seconds: dict[tuple[int, int], list[float]] = {run: [] for run in RUNS}
    peaks = []
    for _ in range(rounds):
        for run in RUNS:
            seconds[run].append(step_seconds(folder, *run))
        peaks.append(peak_gflops("peak", 2) / peak_gflops("peak", 1))
    alone = WORKLOAD.batch / median(seconds[RUNS[0]])
    for ranks, batch in RUNS:
        step = median(seconds[ranks, batch])
        gain, peak = batch / step / alone, median(peaks) if ranks > 1 else 1
        shares = [f"{gain:.2f} times", f"{peak:.2f} times", f"{gain / peak:.0%}"]
        yield [str(ranks), str(batch), f"{1000 * step:.0f}", *shares]
