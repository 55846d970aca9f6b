"""The runs that the CPU makes when a bundle is packed, and that the GPU must then agree with."""

import json
from pathlib import Path
from typing import Any

VERSION = 2
LEARNING_RATE, BETA1 = 1e-4, 0.9

Command = list[object]


def read_json(path: Path) -> Any:
    return json.loads(path.read_text())


def runs_of(case: Path, compiled: Path, results: Path) -> dict[str, tuple[Command, float]]:
    """Each writes the file of its name into `results`, and has a tolerance."""
    facts = read_json(case / "case.json")
    inputs = case / "inputs.safetensors"
    gradients = ["run", compiled, "--inputs", inputs, "--gradients", "-o", results / "gradients"]
    runs = {"gradients": (gradients, facts["tolerance"])}
    if facts["training"]:
        training = ["train", compiled, "--data", inputs, "--checkpoint", results / "training"]
        runs["training"] = (training + facts["training"], 10 * facts["tolerance"])
    return runs
