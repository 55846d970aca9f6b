"""The three matrix products of a linear layer, against the processor's peak."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import onnx
from onnx import TensorProto, helper
from safetensors.numpy import load_file, save_file

from bench.programs import gradc, has_feature, peak_gflops, step_ms

TOKENS, INPUTS, OUTPUTS = 512, 768, 3072
# The flags for each instruction set, and the name that /proc/cpuinfo gives it.
TARGETS = {"avx512": (["--cpu", "x86-64-v4"], "avx512f"), "avx2": (["--cpu", "x86-64-v3"], "avx2")}


@dataclass(frozen=True)
class Form:
    title: str
    a: tuple[int, int]
    b: tuple[int, int]
    transpose_a: bool = False
    transpose_b: bool = False


FORMS = [
    Form("output, x·Wᵀ", (TOKENS, INPUTS), (OUTPUTS, INPUTS), transpose_b=True),
    Form("input gradient, dy·W", (TOKENS, OUTPUTS), (OUTPUTS, INPUTS)),
    Form("weight gradient, dyᵀ·x", (TOKENS, OUTPUTS), (TOKENS, INPUTS), transpose_a=True),
]


def compile_form(form: Form, flags: list[str], folder: Path) -> Path:
    """Both operands are inputs, so every call packs them anew."""
    folder.mkdir()
    node = helper.make_node(
        "Gemm", ["a", "b"], ["c"], transA=int(form.transpose_a), transB=int(form.transpose_b)
    )
    shapes = {"a": form.a, "b": form.b}
    inputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]
    result = helper.make_tensor_value_info("c", TensorProto.FLOAT, None)
    onnx.save(
        helper.make_model(helper.make_graph([node], "product", inputs, [result])), folder / "m"
    )
    gradc("compile", folder / "m", "-o", folder, "--forward-only", *flags)

    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape, dtype=np.float32) for shape in shapes.values())
    save_file({"a": a, "b": b}, folder / "in")
    gradc("run", folder, "--inputs", folder / "in", "-o", folder / "out")
    expected = (a.T if form.transpose_a else a) @ (b.T if form.transpose_b else b)
    np.testing.assert_allclose(load_file(folder / "out")["c"], expected, atol=1e-3)
    return folder


def table(folder: Path, rounds: int) -> Iterator[list[str]]:
    yield ["instructions", "product", "GFLOP/s", "peak", "share of peak"]
    for instructions, (flags, feature) in TARGETS.items():
        if not has_feature(feature):
            yield [instructions, "skipped: this processor lacks it", "", "", ""]
            continue
        for i, form in enumerate(FORMS):
            compiled = compile_form(form, flags, folder / f"{instructions}-{i}")
            # Short turns, so that both see the same load on a shared machine.
            samples = [
                (peak_gflops(instructions), step_ms(compiled, "--steps", 25))
                for _ in range(3 * rounds)
            ]
            peak, milliseconds = map(median, zip(*samples, strict=True))
            rate = 2 * TOKENS * INPUTS * OUTPUTS / milliseconds / 1e6
            yield [instructions, form.title, f"{rate:.0f}", f"{peak:.0f}", f"{rate / peak:.0%}"]
