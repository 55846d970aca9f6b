"""What a workspace budget saves and costs, and what a model of more than 4 GB takes."""

import json
import logging
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from bench.prepare import prepare
from bench.programs import BIN, THREADS, gradc
from bench.workloads import LOSS, WORKLOADS

HEAP_LIMIT = 2_000_000_000
# What 350 MB leave beside the 4-bit weights and the process itself.
FOUR_BIT_BUDGET = 130_000_000


def in_four_bits(source: Path, path: Path) -> Path:
    """Quantises the layers as ONNX Runtime does. The adapters and the tied table stay float32."""
    model = onnx.load(source)
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    # The quantiser takes only a MatMul that reads its weight directly.
    for node in list(graph.node):
        if node.op_type == "Transpose" and re.search(r"_proj\.(base\.)?weight$", node.input[0]):
            weight = weights[node.input[0]]
            weight.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(weight).T, node.output[0])
            )
            graph.node.remove(node)
    logging.getLogger(MatMulNBitsQuantizer.__module__).setLevel(logging.WARNING)
    quantizer = MatMulNBitsQuantizer(model, block_size=32)
    quantizer.process()
    onnx.save(quantizer.model.model, path)
    return path


def memory_of(folder: Path) -> Any:
    return json.loads(gradc("inspect", folder, "--json", "--threads", THREADS))["memory"]


def budget_rows(
    name: str, model: Path, flags: list[str], folder: Path, rounds: int, budget: int = 0
) -> Iterator[list[str]]:
    """A row without a budget and one with it. It defaults to half the workspace."""

    def compiled(variant: str, *more: object) -> Path:
        gradc("compile", model, "-o", folder / variant, *LOSS, *flags, *more)
        return folder / variant

    def timed(one: Path) -> Any:
        return json.loads(gradc("bench", one, "--json", "--threads", THREADS, "--steps", 3))

    half = memory_of(compiled("none"))["workspace_bytes"] // 2
    label = f"{budget / 1e6:.0f} MB" if budget else "half"
    folders = [folder / "none", compiled(label, "--workspace-budget", budget or half)]
    samples = [[timed(one) for one in folders] for _ in range(rounds)]
    columns = list(zip(*samples, strict=True))
    times = [median(report["step_ms"] for report in reports) for reports in columns]
    for one, reports, ms in zip(folders, columns, times, strict=True):
        memory = memory_of(one)
        peak = max(report["peak_rss_bytes"] for report in reports)
        sizes = (memory["workspace_bytes"], memory["resident_bytes"], peak)
        cells = [f"{size / 1e6:.0f}" for size in sizes]
        yield [name, one.name, *cells, f"{ms:.0f}", f"{ms / times[0]:.2f}"]


def budgets(folder: Path, rounds: int) -> Iterator[list[str]]:
    sizes = ["workspace MB", "predicted MB", "peak resident MB"]
    yield ["workload", "budget", *sizes, "ms a step", "times that without"]
    for name in ["minilm", "smollm_lora"]:
        model = prepare(WORKLOADS[name], cache=folder.parent) / "model.onnx"
        flags = list(WORKLOADS[name].flags)
        yield from budget_rows(name, model, flags, folder, rounds)
    packed = in_four_bits(model, folder / "packed.onnx")
    yield from budget_rows(f"{name}, 4-bit", packed, flags, folder, rounds, FOUR_BIT_BUDGET)


def write_large_model(folder: Path, layers: int, width: int) -> Path:
    """Residual layers in a sparse file. Only the last, past the 4 GiB mark, is not all zeros."""
    size = 4 * width * width
    with (folder / "large.data").open("wb") as data:
        data.seek((layers - 1) * size)
        (np.random.default_rng(0).standard_normal((width, width), np.float32) / width).tofile(data)
    nodes, weights = [], []
    for i in range(layers):
        nodes.append(helper.make_node("MatMul", [f"h{i}", f"layer{i}.weight"], [f"y{i}"]))
        nodes.append(helper.make_node("Add", [f"h{i}", f"y{i}"], [f"h{i + 1}"]))
        weight = TensorProto(
            name=f"layer{i}.weight",
            data_type=TensorProto.FLOAT,
            dims=[width, width],
            data_location=TensorProto.EXTERNAL,
        )
        for key, value in {"location": "large.data", "offset": i * size, "length": size}.items():
            weight.external_data.add(key=key, value=str(value))
        weights.append(weight)
    first, last = (
        helper.make_tensor_value_info(f"h{i}", TensorProto.FLOAT, [8, width]) for i in (0, layers)
    )
    graph = helper.make_graph(nodes, "large", [first], [last], weights)
    onnx.save(helper.make_model(graph), folder / "large.onnx")
    return folder / "large.onnx"


def peak_heap(*command: object) -> int:
    """The most anonymous memory seen in a process, which fails if it asks for HEAP_LIMIT."""
    limited = ["prlimit", f"--data={HEAP_LIMIT}", *map(str, command)]
    peak = 0
    with subprocess.Popen(limited, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
            time.sleep(0.005)
        if process.returncode != 0:
            raise RuntimeError(f"{' '.join(limited)} failed:\n{process.communicate()[1]}")
    return 1024 * peak


def large_model(folder: Path, _: int) -> Iterator[list[str]]:
    layers, width, steps = 17, 8192, 6
    model, compiled = write_large_model(folder, layers, width), folder / "large"
    heap = peak_heap(BIN / "gradc", "compile", model, "-o", compiled, "--loss=mse", "--lora=*")
    x = np.random.default_rng(1).standard_normal((8, width), np.float32)
    data, log = folder / "data.npz", folder / "metrics.jsonl"
    np.savez(data, h0=x, target=np.zeros_like(x))
    files = ["--metrics", log, "--checkpoint", folder / "trained.safetensors"]
    gradc("train", compiled, "--data", data, "--steps", steps, *files)
    losses = [json.loads(line)["loss"] for line in log.read_text().splitlines()]

    last = np.memmap(folder / "large.data", np.float32, "r")[-width * width :].reshape(width, width)
    expected = np.mean((x + x @ last).astype(np.float64) ** 2)
    if abs(losses[0] / expected - 1) > 1e-5:
        raise RuntimeError(f"the large model's loss is {losses[0]}, and NumPy's is {expected}")
    yield ["weights GB", "the compiler's heap MB", "first loss", f"loss at step {steps}"]
    weights = memory_of(compiled)["parameter_bytes"]
    yield [f"{weights / 1e9:.2f}", f"{heap / 1e6:.0f}", f"{losses[0]:.3f}", f"{losses[-1]:.3f}"]
