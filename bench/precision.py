"""Training in bfloat16, beside float32 and PyTorch's autocast."""

import json
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench.comparison import Options, compile_command, turns_command
from bench.markdown import code, rounded, table
from bench.prepare import prepare
from bench.programs import THREADS, gradc
from bench.standings import TIMES
from bench.trainers import Measurement, Trainer
from bench.workloads import DENSE, Workload

WORKLOADS = {"distilgpt2": DENSE["distilgpt2"]}
STEPS = 100
# As in fine-tuning. At 1e-3, training turns unstable and two curves part ways.
LEARNING_RATE = 1e-4
WIDE = "gradc, float32"


def losses_of(folder: Path, data: Path, batch: int) -> list[float]:
    metrics = folder / "metrics.jsonl"
    settings = ["--steps", STEPS, "--batch-size", batch, "--lr", LEARNING_RATE, "--no-shuffle"]
    files = ["--metrics", metrics, "--checkpoint", folder / "trained.safetensors"]
    gradc("train", folder, "--data", data, *settings, "--threads", THREADS, *files)
    return [json.loads(line)["loss"] for line in metrics.read_text().splitlines()]


def measure(workload: Workload, options: Options) -> dict[str, Any]:
    prepared = prepare(workload, options.cache)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.cache)))
        trainers = {}
        for name, precision in {WIDE: "f32", "gradc, bfloat16": "bf16"}.items():
            folder, model = scratch / precision, prepared / "model.onnx"
            trainers[name] = Trainer(
                turns_command(folder, "--inputs", prepared / "batches.npz"),
                compile_command(workload, model, folder, "--precision", precision),
            )
            stack.enter_context(trainers[name]).start(steps=2)
            if not (result := trainers[name].measurement).error:
                result.first_losses = losses_of(folder, prepared / "batches.npz", workload.batch)
        peer = Trainer([sys.executable, "-m", "bench.peers.in_pytorch", prepared, "--autocast"])
        trainers["PyTorch, autocast"] = stack.enter_context(peer)
        peer.start(steps=2)
        for _ in range(options.rounds):
            for trainer in trainers.values():
                trainer.take_turn()
    return {name: asdict(one.measurement) for name, one in trainers.items()}


def render(results: dict[str, Any]) -> str:
    lines = [["trainer", "ms a step", "speed-up", "peak MB", "first loss", f"loss at step {STEPS}"]]
    for workload, data in results.items():
        runs = {name: Measurement(**one) for name, one in data.items()}
        for name, one in runs.items():
            if error := one.error or runs[WIDE].error:
                lines.append([f"{workload}: {name}", f"fails: {code(error)}", *[""] * 4])
                continue
            losses = one.first_losses
            lines.append(
                [
                    f"{workload}: {name}",
                    rounded(one.step_ms),
                    f"{runs[WIDE].step_ms / one.step_ms:.2f}{TIMES}",
                    rounded(one.peak_rss_bytes / 1e6),
                    f"{losses[0]:.4f}",
                    f"{losses[-1]:.4f}" if len(losses) == STEPS else "not run",
                ]
            )
    return table(lines)
