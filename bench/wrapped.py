"""The minilm workload through gradc.torch.wrap against eager PyTorch, and split against unsplit.

Both sides of the first table use PyTorch's fused AdamW. It needs the Python package.
"""

import copy
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import torch

from bench import models
from bench.programs import BIN, THREADS
from bench.workloads import WORKLOADS

sys.path.insert(0, str(BIN.parent / "python"))
os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"

import gradc

STEPS = 3


def minilm() -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
    torch.manual_seed(0)
    torch.set_num_threads(THREADS)
    workload = WORKLOADS["minilm"]
    model = models.build(workload).get_submodule("model")
    return model, models.random_inputs(workload)["input_ids"], torch.randint(2, (workload.batch,))


def alternate(steps: dict[str, Callable[[], object]], rounds: int) -> Iterator[list[str]]:
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            step()  # The other side has had the caches.
            for _ in range(STEPS):
                start = time.perf_counter()
                step()
                times[name].append(1e3 * (time.perf_counter() - start))
    first = median(next(iter(times.values())))
    yield ["way", "ms a step", "times the first's"]
    for name, samples in times.items():
        yield [name, f"{median(samples):.1f}", f"{median(samples) / first:.2f}"]


def table(folder: Path, rounds: int) -> Iterator[list[str]]:
    eager, ids, labels = minilm()
    wrapped = gradc.torch.wrap(copy.deepcopy(eager), cache_dir=folder)

    def stepper(model: torch.nn.Module) -> Callable[[], float]:
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

        def step() -> float:
            loss = model(ids, labels=labels).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return float(loss.item())

        return step

    steps = {"wrapped": stepper(wrapped), "eager PyTorch": stepper(eager)}
    for _ in range(2):
        ours, theirs = (step() for step in steps.values())
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=0)
    if reason := gradc.torch.report(wrapped)[""].reason:
        raise RuntimeError(f"the model stayed in PyTorch: {reason}")
    yield from alternate(dict(steps), rounds)


def split_table(folder: Path, rounds: int) -> Iterator[list[str]]:
    model, ids, labels = minilm()
    torch.onnx.export(model.eval(), (ids,), folder / "minilm.onnx", verbose=False)
    program = gradc.compile(folder / "minilm.onnx", loss="cross-entropy")
    trainer = gradc.Trainer(program, threads=THREADS)

    def unsplit() -> None:
        trainer.train_step(ids, labels)
        trainer.zero_grad()

    def split() -> None:
        trainer.backward(trainer.forward(ids, labels))
        trainer.zero_grad()

    yield from alternate({"train_step": unsplit, "forward, then backward": split}, rounds)
