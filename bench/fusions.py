"""What each optional pass gains, and how the fused kernels scale."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

import onnx
import onnx.parser

from bench.programs import THREADS, bandwidth, gradc, step_ms
from bench.workloads import LOSS, WORKLOADS, minilm, recommender

# Each pass, and a workload that has work for it.
PASSES = [
    ("graph-recompose-norms", "llama"),
    ("graph-recompose-activations", "distilgpt2"),
    ("graph-recompose-attention", "minilm"),
    ("graph-recompose-attention", "minilm-long"),
    ("plan-tile-attention", "minilm-long"),
    ("graph-fuse-output-loss", "distilgpt2"),
    ("plan-tile-output-loss", "distilgpt2"),
    ("graph-fuse-scaled-sum", "deberta"),
    ("graph-recompose-embeddings", "recommender"),
    ("plan-lower-embeddings", "recommender"),
    ("plan-winograd", "resnet18"),
    ("plan-repeat-activations", "resnet18"),
    ("plan-repeat-activations", "distilgpt2"),
]


def compiled(model: Path, folder: Path, *flags: str) -> Path:
    gradc("compile", model, "-o", folder, *flags)
    return folder


def memory_mb(folder: Path, *kinds: str) -> str:
    memory = json.loads(gradc("inspect", folder, "--json"))["memory"]
    return f"{sum(memory[kind + '_bytes'] for kind in kinds) / 1e6:.0f}"


def alternate(folders: list[Path], rounds: int, *flags: object) -> list[float]:
    samples = [[step_ms(folder, *flags) for folder in folders] for _ in range(rounds)]
    return [median(column) for column in zip(*samples, strict=True)]


def passes(folder: Path, rounds: int) -> Iterator[list[str]]:
    @cache
    def model(name: str) -> Path:
        path = WORKLOADS[name].export(folder / f"{name}.onnx")
        compiled(path, folder / name, *LOSS, *WORKLOADS[name].flags)
        return path

    yield ["pass", "workload", "ms with", "ms without", "workspace MB with", "without"]
    for name, workload in PASSES:
        flags = [*LOSS, *WORKLOADS[workload].flags, "--disable-pass", name]
        without = compiled(model(workload), folder / "without", *flags)
        both = [folder / workload, without]
        times = [f"{ms:.1f}" for ms in alternate(both, rounds, "--steps", 2)]
        yield [f"`{name}`", workload, *times, *(memory_mb(one, "workspace") for one in both)]


def scaled_sum(folder: Path, rounds: int) -> Iterator[list[str]]:
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 20]>
        sum (float[30000000] a, float[30000000] b, float[30000000] c) => (y)
        <float two = {2}, float three = {3}, float five = {5}> {
          first = Div (a, two)  second = Div (b, three)  third = Mul (c, five)
          both = Add (first, second)
          y = Sub (both, third)
        }""")
    onnx.save(model, folder / "sum.onnx")
    flags = [word for name in "abc" for word in ("--input-grad", name)]
    step = compiled(folder / "sum.onnx", folder / "step", *flags)
    alone = compiled(folder / "sum.onnx", folder / "alone", "--forward-only")

    def rates() -> list[Any]:
        options = ["--json", "--profile", "--steps", 15, "--threads", THREADS]
        reports = [json.loads(gradc("bench", one, *options)) for one in (alone, step)]
        return [bandwidth(), *(row["gbps"] for report in reports for row in report["profile"])]

    limit, *kernels = map(median, zip(*(rates() for _ in range(rounds)), strict=True))
    yield ["kernel", "GB/s", "bandwidth", "share"]
    names = ["`scaled_sum` alone", "`scaled_sum` in a step", "`batch_scale` in a step"]
    for name, rate in zip(names, kernels, strict=True):
        yield [name, f"{rate:.1f}", f"{limit:.1f}", f"{rate / limit:.0%}"]


def sparse_tables(folder: Path, rounds: int) -> Iterator[list[str]]:
    sizes = [100_000, 10_000_000]
    folders = [
        compiled(
            recommender(1024, 1, rows).export(folder / "table.onnx"),
            folder / str(rows),
            *LOSS,
            "--sparse-embeddings",
        )
        for rows in sizes
    ]
    times = alternate(folders, rounds)
    yield ["rows", "ms a step", "times the first"]
    for rows, ms in zip(sizes, times, strict=True):
        yield [f"{rows:,}", f"{ms:.3f}", f"{ms / times[0]:.2f}"]


def sequence_length(folder: Path, _: int) -> Iterator[list[str]]:
    yield ["tokens", "workspace MB", "without `plan-tile-attention`"]
    for length in [512, 4096]:
        model = minilm(1, length).export(folder / "minilm.onnx")
        variants: list[list[str]] = [[], ["--disable-pass", "plan-tile-attention"]]
        sizes = [memory_mb(compiled(model, folder, *LOSS, *more), "workspace") for more in variants]
        yield [str(length), *sizes]
