"""Attention, convolutions, sorts, scans and sums against the CPU, in every order of threads."""

import json

import kernel_cases
import pytest
from test_against_cpu import assert_alike, compile_both

from harness import run

CASES = kernel_cases.all_cases()


def kinds_of(compiled):
    return {
        kernel["kind"] for kernel in json.loads((compiled / "model.json").read_text())["kernels"]
    }


@pytest.mark.parametrize("name", CASES)
def test_against_the_cpu(name, emulator, tmp_path):
    case = CASES[name]()
    gpu, cpu = compile_both(emulator, case, tmp_path)
    stem = name.removesuffix("_in_bfloat16")
    assert ("attention" in kinds_of(gpu)) == (stem in kernel_cases.ATTENTION)
    assert ("convolution" in kinds_of(gpu)) == (stem in kernel_cases.CONVOLUTIONS)

    expected = run(cpu, case.inputs, "--gradients")
    found = run(gpu, case.inputs, "--gradients")
    assert_alike(found, expected, case.tolerance)
    assert_alike(run(gpu, case.inputs), run(cpu, case.inputs), case.tolerance)
    for order in ("forward", "backward"):
        emulator.set(order=order)
        for tensor, value in run(gpu, case.inputs, "--gradients").items():
            assert value.tobytes() == found[tensor].tobytes(), tensor
    # A device without TF32 has kernels of its own for attention.
    if name in kernel_cases.ATTENTION and not case.cuda_flags:
        emulator.set(capability=75)
        assert_alike(run(gpu, case.inputs, "--gradients"), expected, case.tolerance)
