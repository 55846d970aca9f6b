"""Which axis counts samples, and what training and running make of it."""

import json

import numpy as np
import pytest
from graphs import expected, ints, normal, parse
from safetensors.numpy import load_file

from harness import compile_model, gradc, inspect, refusal, run, save_model, save_tensors

LSTM = "all, h = LSTM<hidden_size = 4>(x, W, R, , , state, state) y = Squeeze(all, one)"
ATTENTION = """q = Transpose<perm = [1, 0, 2]>(x) k = Transpose<perm = [1, 2, 0]>(x)
    s = MatMul(q, k) p = Softmax(s) y = MatMul(p, q)"""
MESSAGES = """from = Gather(edges, zero) to = Gather(edges, first) m = Gather(x, from)
    u = Unsqueeze(to, one) sums = ScatterND<reduction = "add">(x, u, m)"""
CASES = {
    "rows": ("float[n, 4] x", "y = MatMul(x, w)", [0, 0]),
    "time first": ("float[t, n, 4] x, float[1, n, 4] state", LSTM, [1, 1, 1]),
    "equal extents": ("float[4, 4, 4] x, float[1, 4, 4] state", LSTM, [1, 1, 1]),
    "a batch of one": ("float[5, 1, 4] x, float[1, 1, 4] state", LSTM, [1, 1, 1]),
    "attention over time": ("float[5, 3, 4] x", ATTENTION, [1, 0]),
    "mean over time": ("float[t, n, 4] x", "y = ReduceMean<keepdims = 0>(x, leading)", [1, 0]),
    "positions": ("float[4, 3, 4] x", "p = Unsqueeze(w, one) y = Add(x, p)", [1, 1]),
    "a table": ("float[4, 4] x, float[4, 4] table", "y = MatMul(x, table)", [0, None, 0]),
    "one vector": ("float[4] x", "y = MatMul(x, w)", [None, None]),
    "one sequence": ("float[t, 4] x", "c = CumSum(x, zero) y = MatMul(c, w)", [None, None]),
    "adjacency": ("float[n, 4] x, float[n, n] a", "h = MatMul(a, x) y = MatMul(h, w)", [None] * 3),
    "edges": ("float[n, 4] x, int64[2, e] edges", f"{MESSAGES} y = MatMul(sums, w)", [None] * 3),
    "edges under a loss": (
        "float[n, 4] x, int64[2, e] edges",
        f"{MESSAGES} h = MatMul(sums, w) y = ReduceMean<keepdims = 0>(h)",
        [None] * 3,
    ),
    "stored edges": ("float[4, 4] x", "m = Gather(x, shuffled) y = MatMul(m, w)", [None, None]),
    "each its own row": ("float[4, 4] x", "m = Gather(x, counted) y = MatMul(m, w)", [0, 0]),
    "batch statistics": (
        "float[n, 4] x",
        "m = ReduceMean(x, leading) c = Sub(x, m) y = MatMul(c, w)",
        [0, 0],
    ),
    "a contrastive loss": (
        "float[n, 4] x",
        "h = MatMul(x, w) s = Gemm<transB = 1>(h, h) y = ReduceMean<keepdims = 0>(s)",
        [0, None],
    ),
    "a shared tower": (
        "float[n, 4] x, float[n, 4] z",
        "c = Concat<axis = 0>(x, z) h = MatMul(c, w)"
        " a, b = Split<num_outputs = 2>(h) y = Mul(a, b)",
        [0, 0, 0],
    ),
}


def model_of(name):
    inputs, nodes, _ = CASES[name]
    return parse(
        f"g ({inputs}) => (y) {{ {nodes} }}",
        w=normal(4, 4),
        W=normal(1, 16, 4),
        R=normal(1, 16, 4),
        one=ints(1),
        leading=ints(0),
        zero=np.int64(0),
        first=np.int64(1),
        shuffled=ints(1, 2, 3, 0),
        counted=ints(0, 1, 2, 3),
    )


def axes_in(description):
    return [row["sample_axis"] for row in description["inputs"] + description["outputs"]]


@pytest.mark.parametrize("name", CASES)
def test_the_graph_shows_the_axis(name, tmp_path):
    description = inspect(save_model(model_of(name), tmp_path))
    assert axes_in(description) == CASES[name][2]
    assert ("samples" in description) == (CASES[name][2][0] != 0)


@pytest.mark.parametrize(
    ("flags", "axes"), [("0", [0, 0]), ("x=0", [0, 0]), ("none", [None, None])]
)
def test_a_flag_overrides_it(flags, axes, tmp_path):
    path = save_model(model_of("stored edges"), tmp_path)
    assert axes_in(inspect(path, "--sample-axis", flags)) == axes
    assert "has no input 'z'" in refusal("inspect", path, "--sample-axis", "z=0")
    assert "too few axes" in refusal("inspect", path, "--sample-axis", "x=2")


def losses_at_rest(model, folder, data, *flags):
    """The losses of steps that change nothing, on the model's own outputs."""
    path = save_tensors(data, folder / "data.safetensors")
    files = ["--metrics", folder / "log", "--checkpoint", folder / "tuned", "-o", folder / "net"]
    gradc("train", save_model(model, folder), "--data", path, "--lr", 0, *files, *flags)
    return [json.loads(line)["loss"] for line in (folder / "log").read_text().splitlines()]


@pytest.mark.parametrize("name", ["time first", "a batch of one"])
def test_time_steps_keep_their_order(name, tmp_path):
    model, inputs = model_of(name), {"x": normal(5, 11, 4), "state": normal(1, 11, 4)}
    samples = [{key: value[:, [at]] for key, value in inputs.items()} for at in range(11)]
    target = np.concatenate([expected(model, sample)["y"] for sample in samples], 1)
    flags = ["--batch-size", 4, "--eval-split", 0.2]
    losses = losses_at_rest(model, tmp_path, inputs | {"target": target}, *flags)
    np.testing.assert_allclose(losses, [0] * 3, atol=1e-10)
    np.testing.assert_allclose(run(tmp_path / "net", inputs)["y"], target, 1e-4, 1e-5)


def test_a_head_pools_over_time(tmp_path):
    model, inputs = model_of("equal extents"), {"x": normal(4, 4, 4), "state": normal(1, 4, 4)}
    compiled = compile_model(model, tmp_path, "--head", "mean:3")
    head = load_file(compiled / "model.safetensors")["head.weight"]
    wanted = expected(model, inputs)["y"].mean(0) @ head.T
    np.testing.assert_allclose(run(compiled, inputs)["logits"], wanted, 1e-4, 1e-5)


@pytest.mark.parametrize(("name", "shape"), [("one vector", [4]), ("one sequence", [6, 4])])
def test_a_model_without_a_batch_takes_a_stack(name, shape, tmp_path):
    model, x = model_of(name), normal(4, *shape)
    target = np.stack([expected(model, {"x": sample})["y"] for sample in x])
    losses = losses_at_rest(model, tmp_path, {"x": x, "target": target})
    np.testing.assert_allclose(losses, [0] * 4, atol=1e-10)
    np.testing.assert_allclose(run(tmp_path / "net", {"x": x})["y"], target, 1e-4, 1e-5)
    data = tmp_path / "data.safetensors"
    assert "--accumulate" in refusal("train", tmp_path / "net", "--data", data, "--batch-size", 2)


def test_a_graph_is_neither_shuffled_nor_split(tmp_path):
    model = model_of("edges")
    inputs = {"x": normal(40, 4), "edges": np.stack([np.arange(40), np.arange(40) * 7 % 40])}
    data = inputs | {"target": expected(model, inputs)["y"]}
    np.testing.assert_allclose(
        losses_at_rest(model, tmp_path, data, "--epochs", 2), [0, 0], 0, 1e-9
    )
    train = ["train", tmp_path / "model.onnx", "--data", tmp_path / "data.safetensors"]
    for flags in (["--batch-size", 8], ["--eval-split", 0.25], ["--dim", "n=1..8"]):
        message = refusal(*train, *flags)
        assert "axis 0 of the input 'x' does not count samples" in message
        assert "--sample-axis" in message
