"""The same models on the emulator and on the CPU, whose code the other tests check."""

import os

import cases
import numpy as np
import pytest
from safetensors.numpy import load_file

from cli import small_models
from harness import compile_model, gradc, run, save_tensors

FIRST, LAST = map(int, os.environ.get("GRADC_SEEDS", "0..11").split(".."))


def assert_alike(found, expected, tolerance):
    """A tensor that nearly cancels is held to a share of the largest one's norm."""
    assert found.keys() == expected.keys()
    norms = {name: np.linalg.norm(value.astype(float)) for name, value in expected.items()}
    for name, value in expected.items():
        assert (found[name].shape, found[name].dtype) == (value.shape, value.dtype), name
        error = np.linalg.norm(found[name].astype(float) - value)
        assert error <= tolerance * max(norms[name], max(norms.values()) / 1000), name


def compile_both(emulator, case, folder):
    gpu = emulator.compile(case.model, folder / "gpu", *case.flags, *case.cuda_flags)
    return gpu, compile_model(case.model, folder / "cpu", *case.flags)


def train(compiled, data, *flags):
    data = save_tensors(data, compiled.parent / "data")
    gradc("train", compiled, "--data", data, "--checkpoint", compiled.parent / "tuned", *flags)
    return load_file(compiled.parent / "tuned")


def test_products_in_bfloat16(emulator, tmp_path):
    case = cases.attention()
    exact = run(compile_model(case.model, tmp_path, *case.flags), case.inputs, "--gradients")
    gpu = emulator.compile(case.model, tmp_path / "gpu", *case.flags, "--precision", "bf16")
    found = run(gpu, case.inputs, "--gradients")
    assert_alike(found, exact, 0.05)
    with pytest.raises(AssertionError):
        assert_alike(found, exact, 1e-4)


@pytest.mark.parametrize("make", cases.MODELS)
def test_gradients_and_training_in_any_order_of_threads(make, emulator, tmp_path):
    case = make()
    gpu, cpu = compile_both(emulator, case, tmp_path)
    results = run(gpu, case.inputs, "--gradients")
    assert_alike(results, run(cpu, case.inputs, "--gradients"), case.tolerance)
    assert_alike(run(gpu, case.inputs), run(cpu, case.inputs), case.tolerance)
    trained = [train(compiled, case.inputs, *case.training) for compiled in (gpu, cpu)]
    assert_alike(*trained, 10 * case.tolerance)
    for order in ("forward", "backward"):
        emulator.set(order=order)
        for name, value in run(gpu, case.inputs, "--gradients").items():
            assert value.tobytes() == results[name].tobytes(), name
    assert all(report["kernels"] for report in emulator.take_clean_reports())


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_random_graphs(seed, emulator, tmp_path):
    case = cases.random_graph(seed)
    both = compile_both(emulator, case, tmp_path)
    assert_alike(*(run(compiled, case.inputs, "--gradients") for compiled in both), case.tolerance)


@pytest.mark.parametrize(
    "plan", [[], ["--clip-norm", 0.5, "--accumulate", 2]], ids=["fused", "clipped"]
)
def test_a_run_may_move_between_the_two(plan, emulator, tmp_path):
    gpu, cpu = compile_both(emulator, cases.dropout_and_batch_norm(), tmp_path)
    data = small_models.samples(50)  # The last batch of each epoch is smaller.
    flags = ["--lr", 0.02, "--epsilon", 1e-3, *plan]
    unbroken = train(cpu, data, "--steps", 24, *flags)
    train(cpu, data, "--steps", 6, *flags)
    for steps, source, target in [(18, cpu, gpu), (24, gpu, cpu)]:
        (source.parent / "tuned").replace(target.parent / "tuned")
        moved = train(target, data, "--steps", steps, "--resume")
    assert_alike(moved, unbroken, 1e-3)
