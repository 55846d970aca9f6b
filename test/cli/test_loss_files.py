"""Losses given as ONNX files. test/torch/test_losses.py has one that PyTorch exported."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

from cli import small_models
from cli.small_models import cross_entropy, metrics, model, reference, samples
from harness import compile_model, gradc, inspect, refusal, run, save_model, save_tensors

pytestmark = pytest.mark.usefixtures("here")
BATCH = ["--dim", "batch=1..16"]

# Its inner names and its weight's are the model's too.
SCALED = """loss (float[n, c] logits, float[n, c] goal) => (float value, float[n, c] hidden) {
    a = Mul(logits, b2)  hidden = Sub(a, goal)  square = Mul(hidden, hidden)
    value = ReduceMean<keepdims = 0>(square) }"""
ABSOLUTE = """loss (float[rows, columns] y, float[?, ?] goal) => (float[rows, columns] each) {
    error = Sub(y, goal)  each = Abs(error) }"""


def loss_file(text, name="loss.onnx", **weights):
    onnx.save(model(text, **weights), name)
    return name


def test_inputs_are_joined_by_name_and_its_weights_train(here):
    loss = loss_file(SCALED, b2=(3,))
    folder = compile_model(small_models.mlp(), here, *BATCH, "--loss", loss)
    weights = load_file(folder / "model.safetensors")
    for count in (1, 7):
        x, goal = samples(count)["x"], samples(count, seed=2)["x"][:, :3]
        logits = reference(small_models.mlp(), x=x)["logits"]
        error = logits * weights["loss/b2"] - goal
        result = run(folder, {"x": x, "goal": goal}, "--gradients")
        assert_allclose(result["loss"], np.mean(error**2), 1e-5)
        slope = 2 * error / error.size
        assert_allclose(result["grad/loss/b2"], (slope * logits).sum(0), atol=1e-5)
        assert_allclose(result["grad/b2"], (slope * weights["loss/b2"]).sum(0), atol=1e-5)
        assert run(folder, {"x": x}).keys() == {"logits", "hidden"}

    save_tensors({"x": x, "goal": goal}, "data")
    gradc("train", folder, "--data", "data", "--checkpoint", "c")
    assert (load_file("c")["loss/b2"] != weights["loss/b2"]).all()
    gradc("export", folder, "--checkpoint", "c", "-o", "tuned.onnx")
    assert len(onnx.load("tuned.onnx").graph.initializer) == 4
    expected = run(folder, {"x": x}, "--checkpoint", "c")["logits"]
    assert_allclose(reference("tuned.onnx", x=x)["logits"], expected, atol=1e-5)
    assert gradc("check", "model.onnx", *BATCH, "--loss", loss).stdout.startswith("ok: ")


def test_files_add_up_with_other_losses(here):
    loss = loss_file(ABSOLUTE, "own@home.onnx")
    losses = [f"{loss}@hidden:0.5", "cross-entropy@logits:2", f"{loss}@logits"]
    flags = [word for each in losses for word in ("--loss", each)]
    folder = compile_model(small_models.mlp(), here, *BATCH, *flags)
    data = samples(5) | {"goal_hidden": np.ones((5, 9)), "goal_logits": np.zeros((5, 3))}
    outputs = reference(small_models.mlp(), x=data["x"])
    expected = 0.5 * np.abs(outputs["hidden"] - 1).mean() + np.abs(outputs["logits"]).mean()
    expected += 2 * cross_entropy(outputs["logits"], data["labels"])
    assert_allclose(run(folder, data)["loss"], expected, 1e-5)


def test_output_with_derived_extents_and_an_input_of_the_model(here):
    net = """g (float[n, 1, length] x) => (float[n, 2, half] y) { y = Conv<strides = [2]>(x, w) }"""
    text = """loss (float[a, 2, b] y, float[a, 1, c] x, float[a, 2, b] mask) => (float value) {
        kept = Mul(y, mask)  flat = Flatten(kept)  total = ReduceSum<keepdims = 0>(flat)
        top = ReduceMax<keepdims = 0>(x)  value = Mul(total, top) }"""
    flags = ["--dim", "n=1..3", "--dim", "length=3..20", "--loss", loss_file(text)]
    folder = compile_model(model(net, w=(2, 1, 3)), here, *flags)
    assert [each["name"] for each in inspect(folder)["inputs"]] == ["x", "mask"]
    random = np.random.default_rng(0)
    for length in (3, 12):
        x = random.random((2, 1, length), np.float32)
        y = reference(model(net, w=(2, 1, 3)), x=x)["y"]
        mask = random.random(y.shape, np.float32)
        result = run(folder, {"x": x, "mask": mask}, "--gradients")
        assert_allclose(result["loss"], (y * mask).sum() * x.max(), 1e-4)


@pytest.mark.parametrize(
    "total",
    [
        "y = ReduceSum<keepdims = 0>(each)",
        "s = ReduceSum<keepdims = 0>(each) y = Add(s, s)",
        "y = ReduceMean<keepdims = 0>(each)",
        "n = Size(each) f = Cast<to = 1>(n) part = Div(each, f) y = ReduceSum<keepdims = 0>(part)",
    ],
)
def test_accumulating_tells_a_sum_from_a_mean(total, here):
    loss = loss_file(f"loss (float[n, 3] logits) => (float y) {{ each = Abs(logits) {total} }}")
    folder = compile_model(small_models.mlp(), here, *BATCH, "--loss", loss, "--optimizer", "sgd")
    save_tensors({"x": samples(11)["x"]}, "data")
    for name, size in [("whole", [16]), ("parts", [8, "--accumulate", 2])]:
        gradc(
            "train",
            folder,
            "--data",
            "data",
            "--lr",
            0.1,
            "--checkpoint",
            name,
            "--batch-size",
            *size,
        )
    assert_allclose(load_file("parts")["w1"], load_file("whole")["w1"], 1e-4, 1e-6)


def test_scalar_loss_counts_by_the_size_of_its_batch(here):
    folder = compile_model(small_models.mlp(), here, *BATCH, "--loss", loss_file(SCALED, b2=(3,)))
    save_tensors({"x": samples(11)["x"], "goal": np.ones((11, 3))}, "data")
    for name, size in [("whole", [16]), ("parts", [8, "--accumulate", 2])]:
        gradc("train", folder, "--data", "data", "--metrics", name, "--batch-size", *size)
    assert_allclose(metrics("parts")[0]["loss"], metrics("whole")[0]["loss"], 1e-5)


@pytest.mark.parametrize(
    ("inputs", "body", "cause"),
    [
        ("float[n, 3] scores", "y = Abs(scores)", "'logits', 'hidden'"),
        ("float[4, 3] logits", "y = Abs(logits)", "shape [batch, 3]"),
        ("float[n, n] logits", "y = Abs(logits)", "shape [batch, 3]"),
        ("double[n, 3] logits", "y = Cast<to = 1>(logits)", "is float64"),
        ("float[n, 3] logits, float[n, k, l] z", "y = Abs(z)", "axis 1 of the input 'z'"),
        ("float[n, 3] logits", "[odd] y = own.Odd(logits)", "'odd'"),
        ("float[n, 3] logits, float[n] labels", "y = Abs(labels)", "two losses read"),
    ],
)
def test_file_that_does_not_fit_says_why(here, inputs, body, cause):
    loss = loss_file(f"loss ({inputs}) => (float y) {{ {body} }}")
    words = ["compile", save_model(small_models.mlp(), here), "-o", "out", *BATCH]
    message = refusal(*words, "--loss", loss, "--loss", "cross-entropy@logits")
    assert cause in message and (loss in message or cause == "two losses read")


def test_file_that_is_no_loss_says_why(here):
    words = ["compile", save_model(small_models.mlp(), here), "-o", "out", *BATCH, "--loss"]
    assert "absent.onnx" in refusal(*words, "absent.onnx")
    counting = loss_file("loss (float[n, 3] logits) => (int64 y) { y = Size(logits) }")
    assert "'y' is int64" in refusal(*words, counting)
    assert "outputs are: logits, hidden" in refusal(*words, f"{counting}@other")
