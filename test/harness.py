"""Drives the built programs. GRADC_BUILD_DIR names a build folder other than build/."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parent.parent
BUILD = (ROOT / os.environ.get("GRADC_BUILD_DIR", "build")).resolve()
GRADC = BUILD / "bin" / "gradc"


def needing(feature, cpu):
    missing = feature not in Path("/proc/cpuinfo").read_text().split()
    return pytest.param(cpu, marks=pytest.mark.skipif(missing, reason=f"no {feature}"))


# Each vector width that code is generated for, skipped where this machine cannot run it.
CPUS = [needing("avx512vl", "x86-64-v4"), needing("avx2", "x86-64-v3"), needing("sse2", "x86-64")]
# With instructions that multiply matrices of bfloat16, or vectors of it, and with neither.
BFLOAT16_CPUS = [
    needing("amx_bf16", "sapphirerapids"),
    needing("avx512_bf16", "cooperlake"),
    needing("avx2", "x86-64-v3"),
]


def execute(*command, status=0, **options):
    """Runs a program and requires this exit status, or any if it is None."""
    command = [str(word) for word in command]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert status in (None, done.returncode), (
        f"{' '.join(command)} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    )
    return done


def gradc(*arguments, status=0, **options):
    return execute(GRADC, *arguments, status=status, **options)


def refusal(*arguments, status=1):
    """Runs a command that must be refused, and returns its message."""
    return gradc(*arguments, status=status).stderr


def train(source, flags="", data="data", **options):
    return gradc("train", source, "--data", data, *flags.split(), **options)


def save_model(model, folder):
    """Returns the path of a model, first writing it into the folder if it is a ModelProto."""
    if not isinstance(model, onnx.ModelProto):
        return Path(model)
    path = Path(folder) / "model.onnx"
    onnx.save(model, path)
    return path


def save_tensors(tensors, path):
    save_file({name: np.asarray(value, order="C") for name, value in tensors.items()}, path)
    return path


def compile_model(model, folder, *flags):
    """Compiles a ModelProto or a file into folder/compiled, and returns that path."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    compiled = Path(folder) / "compiled"
    gradc("compile", save_model(model, folder), "-o", compiled, *flags)
    return compiled


def run(compiled, inputs, *flags):
    """Returns the outputs by name and any `loss`; with "--gradients", also each `grad/NAME`."""
    with tempfile.TemporaryDirectory() as folder:
        source = save_tensors(inputs, Path(folder) / "in.safetensors")
        result = Path(folder) / "out.safetensors"
        gradc("run", compiled, "--inputs", source, "-o", result, *flags)
        return load_file(result)


def inspect(path, *flags):
    return json.loads(gradc("inspect", path, "--json", *flags).stdout)
