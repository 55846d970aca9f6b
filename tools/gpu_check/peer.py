"""PyTorch at its best on one workload: `python -m gpu_check.peer FOLDER PRECISION DEVICE`.

It compiles the model and prints a line. Then it reads the name of gradc's checkpoint after one
step, and prints its times and the errors of both sets of gradients, as JSON. Its batch stays on the
device and it never waits for the loss, while gradc's step does both.
"""

import json
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import torch
from torch import nn

from bench import models
from bench.workloads import WORKLOADS

from .commands import BETA1, LEARNING_RATE
from .tensors import load

ROUNDS, ROUND_SECONDS, WARM_UP_STEPS = 3, 0.15, 3

Gradients = dict[str, torch.Tensor]


@contextmanager
def without_tf32() -> Iterator[None]:
    torch.backends.cudnn.allow_tf32 = False
    yield
    torch.backends.cudnn.allow_tf32 = True


def relative_error(found: Gradients, exact: Gradients) -> float:
    squares = [(found[name] - value).double().square().sum() for name, value in exact.items()]
    return math.sqrt(sum(squares) / sum(value.double().square().sum() for value in exact.values()))


class Peer:
    def __init__(self, folder: Path, precision: str, device: str) -> None:
        self.device, self.narrow = device, precision == "bfloat16"
        with torch.device(device):
            self.model = models.build(WORKLOADS[folder.name])
        state = self.model.state_dict(keep_vars=True)
        weights = {n: v for n, v in self.read(folder / "model.safetensors").items() if n in state}
        self.model.load_state_dict(weights, strict=False)
        self.trained = {name: state[name] for name in weights if state[name].requires_grad}
        inputs = self.read(folder / "inputs.safetensors")
        self.labels, self.inputs = inputs.pop("labels"), list(inputs.values())
        if self.inputs[0].ndim == 4:
            self.model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            self.inputs[0] = self.inputs[0].contiguous(memory_format=torch.channels_last)
        self.compiled = torch.compile(self.loss)

    def read(self, path: Path, prefix: str = "") -> dict[str, torch.Tensor]:
        return {
            name.removeprefix(prefix): torch.tensor(value, device=self.device)
            for name, value in load(path).items()
            if name.startswith(prefix)
        }

    def loss(self, narrow: bool) -> torch.Tensor:
        with torch.autocast(self.device, torch.bfloat16, enabled=narrow, cache_enabled=False):
            logits = self.model(*self.inputs)
            return nn.functional.cross_entropy(logits.flatten(0, -2), self.labels.flatten())

    def gradients(self, loss: torch.Tensor) -> Gradients:
        found = torch.autograd.grad(loss, list(self.trained.values()))
        return dict(zip(self.trained, found, strict=True))

    def errors(self, checkpoint: Path) -> dict[str, float]:
        """Against PyTorch's gradients in plain float32."""
        with without_tf32():
            exact = self.gradients(self.loss(narrow=False))
        errors = {"pytorch": relative_error(self.gradients(self.compiled(self.narrow)), exact)}
        if checkpoint.exists():
            moments = self.read(checkpoint, "optimizer/m/")
            errors["gradc"] = relative_error({n: moments[n] / (1 - BETA1) for n in exact}, exact)
        return errors

    def step_ms(self, step: Callable[[], object]) -> float:
        def seconds(steps: int) -> float:
            start = time.perf_counter()
            for _ in range(steps):
                step()
            if self.device == "cuda":
                torch.cuda.synchronize()
            return (time.perf_counter() - start) / steps

        seconds(WARM_UP_STEPS)
        steps = max(math.ceil(ROUND_SECONDS / seconds(1)), WARM_UP_STEPS)
        return 1000 * median(seconds(steps) for _ in range(ROUNDS))

    def times(self) -> dict[str, float]:
        on_gpu = self.device == "cuda"
        parameters = self.trained.values()
        optimizer = torch.optim.AdamW(parameters, LEARNING_RATE, fused=True, capturable=on_gpu)

        def step(loss: Callable[[bool], torch.Tensor]) -> None:
            optimizer.zero_grad()
            torch.autograd.backward(loss(self.narrow))
            optimizer.step()

        times = {"eager": self.step_ms(lambda: step(self.loss))}
        times["compiled"] = self.step_ms(lambda: step(self.compiled))
        if on_gpu:
            graph = torch.cuda.CUDAGraph()
            try:
                with torch.cuda.graph(graph):
                    step(self.compiled)
                times["compiled, as one CUDA graph"] = self.step_ms(graph.replay)
            except RuntimeError as error:
                print(f"the step cannot be captured: {error}", file=sys.stderr)
        return times


def main(folder: str, precision: str, device: str) -> None:
    torch.backends.cudnn.benchmark = True
    peer = Peer(Path(folder), precision, device)
    peer.gradients(peer.compiled(peer.narrow))
    torch.cuda.empty_cache()
    print("compiled", flush=True)
    errors = peer.errors(Path(input()))
    print(json.dumps({"errors": errors, "times": peer.times()}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
