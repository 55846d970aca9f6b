"""`python -m gpu_check.peer NAME MANIFEST DEVICE` prints PyTorch's median ms for a step."""

import json
import sys
import time
from pathlib import Path
from statistics import median

import torch
from torch import nn

from bench import models
from bench.workloads import WORKLOADS

SECONDS = 2.0
WARM_UP_STEPS = 5


def step_ms(name: str, manifest: Path, device: str) -> float:
    # Convolutions would use TF32 by default, and gradc does not.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    workload = WORKLOADS[name]
    with torch.device(device):
        model = models.build(workload)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], fused=True)

    facts = {entry["name"]: entry for entry in json.loads(manifest.read_text())["inputs"]}
    inputs = models.random_inputs(workload).values()
    labels = torch.randint(facts["labels"]["index_limit"], facts["labels"]["shape"])

    def step() -> float:
        """As in `gradc bench`, the batch comes from the host and the loss goes back."""
        start = time.perf_counter()
        optimizer.zero_grad()
        logits = model(*(value.to(device) for value in inputs))
        loss = nn.functional.cross_entropy(logits.flatten(0, -2), labels.to(device).flatten())
        torch.autograd.backward(loss)
        optimizer.step()
        loss.item()
        return time.perf_counter() - start

    for _ in range(WARM_UP_STEPS):
        step()
    times, end = [step()], time.perf_counter() + SECONDS
    while time.perf_counter() < end:
        times.append(step())
    return 1000 * median(times)


if __name__ == "__main__":
    print(step_ms(sys.argv[1], Path(sys.argv[2]), sys.argv[3]))
