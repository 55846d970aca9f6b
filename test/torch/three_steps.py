"""Trains an export for three steps, and compares what that changes in its outputs with PyTorch."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from reference import cast
from torch.nn import functional

from harness import gradc, run, save_tensors

DOUBTS = "the file does not show all of the model that its author wrote"


@dataclass
class Outcome:
    error: float
    """As a share of what training changed in PyTorch."""
    warnings: list

    @property
    def is_right(self):
        return self.error < 2e-3

    def assert_right(self):
        assert self.is_right and not self.warnings, self

    def assert_names(self, *words):
        (warning,) = self.warnings
        assert all(word in warning for word in [DOUBTS, *words]), warning


def in_pytorch(module, inputs, target):
    """A rate, and the outputs of evaluation before and after, in float64."""
    module = copy.deepcopy(module).double()
    arguments = [cast(value, torch.float64) for value in inputs.values()]

    def evaluated():
        return copy.deepcopy(module).eval()(*arguments).detach().numpy()

    before = evaluated()
    optimizer = torch.optim.SGD(module.parameters(), 0.02)
    (group,) = optimizer.param_groups
    for step in range(3):
        optimizer.zero_grad()
        loss = functional.mse_loss(module(*arguments), target.double())
        loss.backward()
        if step == 0:  # At most a tenth of the way, so that a steep model does not diverge.
            slope = sum(p.grad.square().sum() for p in group["params"] if p.grad is not None)
            group["lr"] = min(group["lr"], 0.1 * loss.item() / slope.item())
        optimizer.step()
    return group["lr"], before, evaluated()


def three_steps(module, inputs, path, *flags):
    with torch.no_grad():
        target = torch.randn_like(copy.deepcopy(module)(*inputs.values())) + 1
    rate, before, after = in_pytorch(module, inputs, target)
    arrays = {name: value.numpy() for name, value in inputs.items()}
    data = save_tensors(arrays | {"target": target.numpy()}, path.with_suffix(".data"))
    net, checkpoint = path.with_suffix(".net"), ["--checkpoint", path.with_suffix(".tuned")]
    settings = ["--optimizer", "sgd", "--lr", rate, "--steps", 3, "--threads", 1]
    done = gradc("train", path, "--data", data, "-o", net, *settings, *checkpoint, *flags)
    y = run(net, arrays, *checkpoint)["y"]
    return Outcome(
        float(np.linalg.norm(y - after) / np.linalg.norm(after - before)),
        [line for line in done.stderr.splitlines() if line.startswith("warning")],
    )
