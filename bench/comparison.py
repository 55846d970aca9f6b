"""Measures one workload in gradc and in its peers."""

import json
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bench.prepare import prepare
from bench.programs import BIN, THREADS, bandwidth, peak_gflops
from bench.trainers import Trainer
from bench.workloads import LOSS, Workload

# By their names on the command line. The first whose steps succeed is the oracle for the losses.
PEERS = {
    "pytorch": "PyTorch",
    "torch-compile": "torch.compile",
    "jax": "JAX",
    "onnxruntime": "ONNX Runtime",
}
FIRST_LOSS_TOLERANCE = 1e-4
# As a share of what the first update did to the loss.
SECOND_LOSS_TOLERANCE = 0.05
# A peer that is this much slower than another after two turns takes no more.
HOPELESS = 2


@dataclass(frozen=True)
class Options:
    cache: Path
    # For torch.compile, and shared by the workloads of a run.
    compile_cache: Path
    warm: bool = False
    peers: Sequence[str] = tuple(PEERS)
    rounds: int = 5


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def compile_command(workload: Workload, model: Path, folder: Path, *flags: str) -> list[object]:
    return [BIN / "gradc", "compile", model, "-o", folder, *LOSS, *workload.flags, *flags]


def turns_command(folder: Path, *flags: object) -> list[object]:
    return [BIN / "gradc", "bench", folder, "--turns", "--threads", THREADS, *flags]


def trainers_for(
    workload: Workload, prepared: Path, scratch: Path, options: Options
) -> dict[str, Trainer]:
    def peer(module: str, python: str = sys.executable) -> list[object]:
        sparse = ["--sparse"] if workload.sparse else []
        return [python, "-m", f"bench.peers.in_{module}", prepared, *sparse]

    ort = [*peer("onnxruntime", os.environ.get("GRADC_ORT_PYTHON", sys.executable)), scratch]
    # Precompiled headers go to the temporary folder, wherever the cache is.
    caches = dict.fromkeys(["TORCHINDUCTOR_CACHE_DIR", "TMPDIR"], str(options.compile_cache))
    everyone = {
        "gradc": Trainer(
            turns_command(scratch / "gradc", "--inputs", prepared / "batches.npz"),
            compile_command(workload, prepared / "model.onnx", scratch / "gradc"),
        ),
        "pytorch": Trainer(peer("pytorch")),
        "torch-compile": Trainer([*peer("pytorch"), "--compile"], environment=caches),
        "jax": Trainer(peer("jax"), environment={"JAX_PLATFORMS": "cpu"}),
        "onnxruntime": Trainer(ort, [*ort, "--generate"]),
    }
    return {name: one for name, one in everyone.items() if name in ("gradc", *options.peers)}


def losses_agree(ours: Sequence[Any], theirs: Sequence[float]) -> bool:
    first = FIRST_LOSS_TOLERANCE * abs(theirs[0])
    second = first + SECOND_LOSS_TOLERANCE * abs(theirs[1] - theirs[0])
    # JSON has null for what is not finite.
    return all(
        one is not None and abs(one - other) <= tolerance
        for one, other, tolerance in zip(ours, theirs, (first, second), strict=True)
    )


def check_losses(trainers: dict[str, Trainer]) -> None:
    """Ends each trainer that does not compute what the oracle does."""
    results = {name: one.measurement for name, one in trainers.items()}
    losses = {name: one.first_losses for name, one in results.items() if not one.error}
    oracle = next((name for name in PEERS if name in losses), None)
    for name, own in losses.items():
        if oracle and not losses_agree(own, losses[oracle]):
            reason = f"its first losses are {own}, and {PEERS[oracle]}'s {losses[oracle]}"
            trainers[name].fail(reason)


def end_hopeless(peers: list[Trainer]) -> None:
    best = {peer: min(peer.measurement.turns_ms) for peer in peers if not peer.measurement.error}
    for peer, ms in best.items():
        if ms > HOPELESS * min(best.values()):
            peer.end()


def compare(workload: Workload, options: Options) -> dict[str, Any]:
    prepared = prepare(workload, options.cache)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.cache)))
        trainers = trainers_for(workload, prepared, scratch, options)
        for name, trainer in trainers.items():
            stack.enter_context(trainer).start(steps=2)
            result = trainer.measurement
            started = f"losses {result.first_losses} after {result.first_step_seconds:.1f} s"
            note(f"  {name}: {result.error or started}")
        check_losses(trainers)

        limits: dict[str, list[float]] = {"gflops": [], "gbps": []}
        for done in range(options.rounds):
            if done == 2:
                end_hopeless([one for name, one in trainers.items() if name != "gradc"])
            for trainer in trainers.values():
                trainer.take_turn()
            limits["gflops"].append(peak_gflops("peak"))
            if done % 2 == 0:
                limits["gbps"].append(bandwidth())

    work = json.loads((prepared / "facts.json").read_text())["work"]
    return {
        "flops": work["flops"],
        "bytes": work["sparse_bytes" if workload.sparse else "bytes"],
        "limits": limits,
        "warm": options.warm,
        "trainers": {name: asdict(one.measurement) for name, one in trainers.items()},
    }
