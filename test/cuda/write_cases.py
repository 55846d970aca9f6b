"""Writes each case into a subfolder of the folder given, for tools/gpu-check."""

import json
import sys
from functools import partial
from pathlib import Path

import cases
import kernel_cases

from harness import save_model, save_tensors


def write(case, folder):
    folder.mkdir(parents=True)
    save_model(case.model, folder)
    save_tensors(case.inputs, folder / "inputs.safetensors")
    fields = ("flags", "cuda_flags", "training", "tolerance")
    (folder / "case.json").write_text(json.dumps({name: getattr(case, name) for name in fields}))


if __name__ == "__main__":
    makers = {make.__name__: make for make in cases.MODELS} | kernel_cases.all_cases()
    makers |= {f"random_graph_{seed}": partial(cases.random_graph, seed) for seed in range(8)}
    for name, make in makers.items():
        write(make(), Path(sys.argv[1], name))
