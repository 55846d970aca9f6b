"""A step in Chromium, beside native code with vectors of the same width on one thread."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
from numpy.typing import NDArray

from bench.chromium import open_folder
from bench.comparison import note
from bench.markdown import rounded
from bench.prepare import prepare
from bench.programs import BIN, ROOT, gradc, output_of, step_ms
from bench.workloads import DENSE, LOSS

# By the names of their modules.
CPUS = {"plain": "generic", "relaxed": "bleeding-edge"}
NATIVE = "x86-64-v2"
WORKLOADS = ("mlp", "resnet18", "mobilenetv2", "minilm")

Batch = dict[str, NDArray[np.generic]]


def build_modules(model: Path, flags: list[str], folder: Path) -> Path:
    lines = ["cmake_minimum_required(VERSION 3.25)", "project(web C)", "find_package(gradc)"]
    for name, cpu in CPUS.items():
        options = " ".join(f"[[{word}]]" for word in [*flags, "--cpu", cpu])
        lines.append(f"gradc_add_model({name}_model MODEL [[{model}]] OPTIONS {options})")
        lines.append(f"gradc_add_web_module({name} MODEL {name}_model)")
    (folder / "CMakeLists.txt").write_text("\n".join(lines))
    settings = {
        "CMAKE_TOOLCHAIN_FILE": BIN.parent / "emscripten/cmake/Modules/Platform/Emscripten.cmake",
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_FIND_ROOT_PATH": BIN.parent / "cross/wasm",
        "GRADC_COMPILER": BIN / "gradc-compiler",
    }
    defined = [f"-D{name}={value}" for name, value in settings.items()]
    output_of("cmake", "-G", "Ninja", "-S", folder, "-B", folder / "web", *defined)
    output_of("cmake", "--build", folder / "web")
    shutil.copy(ROOT / "bench/browser.js", folder / "web")
    return folder / "web"


def native_losses(compiled: Path, data: Path, size: int) -> list[float]:
    metrics = compiled / "metrics.jsonl"
    files = ["--metrics", metrics, "--checkpoint", compiled / "trained.safetensors"]
    settings = ["--steps", 2, "--batch-size", size, "--lr", 1e-3, "--schedule", "constant"]
    gradc("train", compiled, "--data", data, "--no-shuffle", *settings, *files)
    return [json.loads(line)["loss"] for line in metrics.read_text().splitlines()]


def row(
    title: str, model: Path, flags: list[str], batch: Batch, at: Path, rounds: int
) -> list[str]:
    note(title)
    at.mkdir()
    gradc("compile", model, "-o", at / "native", "--cpu", NATIVE, *flags)
    np.savez(at / "batch.npz", allow_pickle=False, **batch)
    expected = native_losses(at / "native", at / "batch.npz", len(batch["labels"]))
    values = json.dumps(
        {
            name: {"own": array.ravel().tolist(), "shape": array.shape}
            for name, array in batch.items()
        }
    )
    times: dict[str, list[float]] = {name: [] for name in [NATIVE, *CPUS]}
    with open_folder(build_modules(model, flags, at)) as page:
        call = "async ([f, n, v]) => (await import('./browser.js'))[f](n, JSON.parse(v))"
        for name in CPUS:
            losses = page.evaluate(call, ["start", name, values])
            if not np.allclose(losses, expected, rtol=1e-2):
                raise RuntimeError(f"{title}: the page's losses are {losses}, not {expected}")
        for _ in range(rounds):
            native = step_ms(at / "native", "--threads", 1, "--inputs", at / "batch.npz")
            times[NATIVE].append(native)
            for name in CPUS:
                times[name].append(page.evaluate(call, ["time", name, "null"]))
    native, *others = (median(own) for own in times.values())
    cells = [cell for own in others for cell in (rounded(own), f"{own / native:.2f}")]
    return [title, rounded(native), *cells]


def table(folder: Path, rounds: int) -> Iterator[list[str]]:
    output_of(ROOT / "tools/cross", "wasm")
    yield ["model", "native ms", "Chromium ms", "times native", "relaxed SIMD ms", "times native"]
    random = np.random.default_rng(0)
    batch: Batch = {
        "image": random.integers(256, size=(32, 1, 28, 28)).astype(np.float32),
        "labels": random.integers(10, size=32),
    }
    flags = [*LOSS, "--dim", "batch=1..64"]
    yield row("the page's CNN", ROOT / "examples/cnn.onnx", flags, batch, folder / "cnn", rounds)
    for name in WORKLOADS:
        workload = DENSE[name]
        prepared = prepare(workload, folder.parent)
        with np.load(prepared / "batches.npz") as batches:
            batch = {input: values[: workload.batch] for input, values in batches.items()}
        flags = [*LOSS, *workload.flags]
        yield row(name, prepared / "model.onnx", flags, batch, folder / name, rounds)
