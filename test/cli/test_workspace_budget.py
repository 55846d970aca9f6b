"""--workspace-budget must change the memory, and no bit of any result."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from safetensors.numpy import load_file
from small_models import model, samples

from harness import compile_model, gradc, inspect, refusal, run, save_model, save_tensors

WIDTH = 64
FLAGS = ["--loss", "cross-entropy", "--dim", "batch=2..4096"]
DATA = samples(700)


def deep(layers=8):
    """Residual layers with running statistics, dropout, and a buffer that two kernels write."""
    text = "h0 = MatMul(x, first)"
    constants = {"ratio": np.float32(0.25), "training": np.array(True)}
    shapes = {"first": (6, WIDTH), "last": (WIDTH, 3)}
    for i in range(layers):
        text += f"""
            n{i}, m{i}, v{i} = BatchNormalization<training_mode = 1>(
                h{i}, gain{i}, shift{i}, mean{i}, var{i})
            u{i} = MatMul(n{i}, up{i})
            t{i} = Tanh(u{i})
            c{i} = Concat<axis = 1>(t{i}, n{i})
            d{i} = Dropout(c{i}, ratio, training)
            e{i} = MatMul(d{i}, down{i})
            h{i + 1} = Add(h{i}, e{i})"""
        constants[f"mean{i}"] = np.zeros(WIDTH, np.float32)
        constants[f"var{i}"] = np.ones(WIDTH, np.float32)
        shapes |= {f"gain{i}": (WIDTH,), f"shift{i}": (WIDTH,)}
        shapes |= {f"up{i}": (WIDTH, 2 * WIDTH), f"down{i}": (3 * WIDTH, WIDTH)}
    source = model(
        f"""deep (float[batch, 6] x) => (float[batch, 3] logits) {{
            {text}
            logits = MatMul(h{layers}, last)
        }}""",
        constants,
        **shapes,
    )
    for node in source.graph.node:
        node.name = f"<{node.output[0]}&>"
    return source


def workspace(compiled):
    return inspect(compiled, "--threads", 2)["memory"]["workspace_bytes"]


def budget(size):
    return ["--workspace-budget", size, "--budget-threads", 2]


def smallest_budget(path, size, *flags):
    message = refusal("compile", path, "-o", path.parent / "refused", *flags, *budget(size))
    return int(re.search(r"smallest budget that fits is (\d+) bytes", message)[1])


def outcomes(compiled):
    """Goes through the fused step, the step in two phases, and a partial run."""
    data = save_tensors(DATA, compiled.parent / "data.safetensors")
    path = compiled.parent / "tuned.safetensors"
    results = run(compiled, DATA, "--gradients")
    for way in [[], ["--clip-norm", 1], ["--accumulate", 2]]:
        flags = ["--batch-size", 300, "--steps", 3, "--checkpoint", path, *way]
        gradc("train", compiled, "--data", data, *flags)
        results |= {f"{way}/{name}": value for name, value in load_file(path).items()}
    return results


@pytest.fixture(scope="module")
def unlimited(tmp_path_factory):
    return compile_model(deep(), tmp_path_factory.mktemp("unlimited"), *FLAGS)


@pytest.fixture(scope="module")
def smallest(unlimited):
    return smallest_budget(unlimited.parent / "model.onnx", 1, *FLAGS)


def test_a_budget_is_met_with_the_same_results(unlimited, smallest, tmp_path):
    expected = outcomes(unlimited)
    assert np.any(expected["[]/mean3"] != 0)
    assert smallest < workspace(unlimited) / 2
    added = []
    for size in [workspace(unlimited) * 3 // 4, smallest]:
        compiled = compile_model(deep(), tmp_path / str(size), *FLAGS, *budget(size))
        assert workspace(compiled) <= size
        added.append(inspect(compiled)["memory_over_time"]["repeats"])
        actual = outcomes(compiled)
        assert actual.keys() == expected.keys()
        for name, value in expected.items():
            np.testing.assert_array_equal(actual[name], value, name)
    assert 0 < added[0] < added[1]


def test_nothing_below_the_smallest_budget_fits(unlimited, smallest):
    assert smallest_budget(unlimited.parent / "model.onnx", smallest - 1, *FLAGS) == smallest


def test_a_step_that_fits_already_stays_as_it_is(unlimited, tmp_path):
    compiled = compile_model(deep(), tmp_path, *FLAGS, *budget(workspace(unlimited)))
    assert inspect(compiled)["memory_over_time"] == inspect(unlimited)["memory_over_time"]


def test_without_a_loss_the_budget_is_for_a_partial_run(tmp_path):
    flags = [*FLAGS[2:], "--input-grad", "x", "--cut", "h2"]
    size = smallest_budget(save_model(deep(4), tmp_path), "1kB", *flags)
    plain = compile_model(deep(4), tmp_path / "plain", *flags)
    small = compile_model(deep(4), tmp_path / "small", *flags, *budget(size))
    assert workspace(small) <= size < workspace(plain)
    inputs = {"x": DATA["x"], "grad/logits": DATA["x"][:, :3]}
    actual = run(small, inputs, "--gradients")
    for name, value in run(plain, inputs, "--gradients").items():
        np.testing.assert_array_equal(actual[name], value, name)


@pytest.mark.parametrize("size", ["lots", "-1", "1XB", "1e30", "nan", "MB"])
def test_a_budget_must_be_a_size(size, tmp_path):
    command = ["compile", save_model(deep(1), tmp_path), "-o", tmp_path / "out", *FLAGS]
    assert "takes bytes" in refusal(*command, f"--workspace-budget={size}", status=2)


def test_inspect_shows_the_memory_over_the_step(unlimited, tmp_path):
    report = inspect(unlimited, "--plot", tmp_path / "memory.svg")
    timeline = report["memory_over_time"]
    scratch = next(entry for entry in report["entries"] if entry["name"] == "step")["scratch_bytes"]
    assert 0.9 * scratch <= max(timeline["bytes"]) <= scratch
    assert sum(tensor["bytes"] for tensor in timeline["peak"]) == max(timeline["bytes"])
    dropped = {"node": "<d3&>", "bytes": 4096 * 3 * WIDTH * 4}
    assert dropped in timeline["peak"]

    assert "<d3&>" in gradc("inspect", unlimited).stdout
    assert "<d3&>" in "".join(ElementTree.parse(tmp_path / "memory.svg").getroot().itertext())
