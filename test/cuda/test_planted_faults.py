"""Faults put into generated code must be noticed. emulator/EmulatorTest.cpp has more kinds."""

import re

import kernel_cases
import numpy as np
import pytest
from cases import normal

from cli.small_models import model
from harness import refusal, run, save_tensors

TOTAL = model("total (float[300, 700] x) => (y) { y = ReduceSum(x) }")
X = {"x": np.ones((300, 700), np.float32)}


def replacing(pattern, replacement):
    def mutate(kernels):
        mutated, count = re.subn(pattern, replacement, kernels, flags=re.MULTILINE)
        assert count > 0
        return mutated

    return mutate


def violation(emulator, compiled, inputs):
    source = save_tensors(inputs, compiled.parent / "inputs")
    refusal("run", compiled, "--inputs", source, "-o", compiled.parent / "outputs")
    return emulator.take_reports()[-1]["violations"][0]


def test_no_fault(emulator, tmp_path):
    assert run(emulator.compile(TOTAL, tmp_path, "--forward-only"), X)["y"] == 300 * 700


@pytest.mark.parametrize("order", ["forward", "backward"])
def test_a_missing_barrier(order, emulator, tmp_path):
    emulator.set(order=order)
    mutate = replacing(r"^ .*call void @llvm\.nvvm\.barrier.*$", "")
    compiled = emulator.compile(TOTAL, tmp_path, "--forward-only", mutate=mutate)
    assert "with no barrier between" in violation(emulator, compiled, X)


def test_copies_that_are_not_awaited(emulator, tmp_path):
    case = kernel_cases.attention()
    mutate = replacing(r"^ .*call void @llvm\.nvvm\.cp\.async\.wait.*$", "")
    compiled = emulator.compile(case.model, tmp_path, *case.flags, mutate=mutate)
    assert np.isnan(run(compiled, case.inputs)["y"]).all()


def moving_loads(distance):
    return replacing(
        r"^  %([\w.]+) = load ((?:float|<\d+ x float>), (ptr(?: addrspace\(1\))?)) (%[\w.]+)",
        rf"  %moved.\1 = getelementptr i8, \3 \4, i64 {distance}\n  %\1 = load \2 %moved.\1",
    )


def test_a_read_out_of_bounds(emulator, tmp_path):
    compiled = emulator.compile(TOTAL, tmp_path, "--forward-only", mutate=moving_loads(1 << 30))
    assert "out of bounds" in violation(emulator, compiled, X)


def test_a_read_just_past_a_tensor_in_the_arena(emulator, tmp_path):
    negate = model("negate (float[1000] x) => (y) { y = Neg(x) }")
    compiled = emulator.compile(negate, tmp_path, "--forward-only", mutate=moving_loads(16))
    assert np.isnan(run(compiled, {"x": normal(1000)})["y"][-4:]).all()
