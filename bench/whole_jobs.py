"""A user's whole job: `gradc train` as a process, beside the loop of a careful PyTorch user."""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from bench.comparison import Options
from bench.job_data import JOBS, WholeJob
from bench.markdown import rounded, table
from bench.programs import gradc, output_of
from bench.standings import TIMES

# Of any step's loss, as a share of PyTorch's.
LOSS_TOLERANCE = 2e-3


def prepared(name: str, cache: Path) -> Path:
    folder = cache / f"job-{name}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=cache) as unfinished:
            (own := Path(unfinished) / name).mkdir()
            JOBS[name].prepare(own)
            own.rename(folder)
    return folder


def in_gradc(job: WholeJob, data: Path, compiled: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=compiled) as folder:
        metrics, checkpoint = Path(folder) / "metrics.jsonl", Path(folder) / "tuned.safetensors"
        flags = ["--epochs", job.epochs, "--lr", job.rate, "--no-shuffle", "--metrics", metrics]
        began = time.perf_counter()
        gradc("train", compiled, "--data", data, *flags, "--checkpoint", checkpoint)
        seconds = time.perf_counter() - began
        lines = metrics.read_text().splitlines()
    return {"seconds": seconds, "losses": [json.loads(line)["loss"] for line in lines]}


def in_pytorch(name: str, data: Path, compiled: Path) -> Any:
    files = [data, compiled / "model.safetensors", compiled / "pytorch.safetensors"]
    return json.loads(output_of(sys.executable, "-m", "bench.peers.careful", name, *files))


def measure(name: str, options: Options) -> dict[str, Any]:
    job, folder = JOBS[name], prepared(name, options.cache)
    data = folder / "data.npz"
    with tempfile.TemporaryDirectory(dir=options.cache) as scratch:
        compiled = Path(scratch)
        flags = [*job.model_flags.split(), "--batch", f"1..{job.batch}"]
        gradc("compile", folder / "model.onnx", "-o", compiled, *flags)
        turns = [
            (in_gradc(job, data, compiled), in_pytorch(name, data, compiled))
            for _ in range(options.rounds)
        ]
    ours, theirs = (np.array(run["losses"]) for run in turns[0])
    mask = np.load(data).get("attention_mask")
    return {
        "gradc": [run["seconds"] for run, _ in turns],
        "pytorch": [run["seconds"] for _, run in turns],
        "loss_gap": float(np.max(np.abs(ours - theirs) / theirs)),
        "real": None if mask is None else float(mask.mean()),
    }


def render(results: dict[str, Any]) -> str:
    rows = [["job", "real tokens", "gradc, s", "PyTorch, s", "speed-up", "largest gap in a loss"]]
    for name, job in results.items():
        ours, theirs = median(job["gradc"]), median(job["pytorch"])
        agrees = job["loss_gap"] <= LOSS_TOLERANCE
        rows.append(
            [
                name,
                "" if job["real"] is None else f"{job['real']:.0%}",
                rounded(ours),
                rounded(theirs),
                f"{theirs / ours:.2f}{TIMES}" if agrees else "none: the losses differ",
                f"{job['loss_gap']:.3%}",
            ]
        )
    return table(rows)
