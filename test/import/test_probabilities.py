"""Losses and logarithms of what a Softmax or a Sigmoid gives, against closed forms in float64."""

import csv
import re

import numpy as np
import pytest
from graphs import RANDOM, expected, ints, normal, parse, refused
from numpy.testing import assert_allclose

from harness import compile_model, gradc, run, save_model, save_tensors


def log_sum_exp(x, axis):
    return np.logaddexp.reduce(x, axis, keepdims=True)


def log_softmax(x, axis=-1):
    return x - log_sum_exp(x, axis)


def log_sigmoid(x):
    return -np.logaddexp(0, -x)


def log_of_other_classes(x):
    others = np.where(np.eye(x.shape[-1], dtype=bool), -np.inf, log_softmax(x)[..., None, :])
    return log_sum_exp(others, -1)[..., 0]


def slopes(function, x):
    steps = np.eye(x.size).reshape(-1, *x.shape) * 1e-5
    return np.reshape([function(x + one) - function(x - one) for one in steps], x.shape) / 2e-5


def extreme(*shape):
    """Far enough apart for float32 probabilities to round to 0 and 1, but for the first sample."""
    x = normal(*shape)
    x[1:] *= 150
    return x


def model_of(nodes, shape, **more):
    constants = {"one": np.float32(1), "two": np.float32(2), "second": ints(1)} | more
    model = parse(f"g (float{list(shape)} x) => (y) {{ {nodes} }}", constants)
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    return model


def assert_loss(model, folder, inputs, loss, *flags):
    """Also requires the output of ONNX Runtime, and no warning."""
    flags = ("--input-grad", "x", *flags)
    done = gradc("compile", save_model(model, folder), "-o", folder / "net", *flags)
    assert "warning" not in done.stderr
    actual = run(folder / "net", inputs, "--gradients")
    x = inputs["x"].astype(np.float64)
    assert_allclose(actual["loss"], loss(x), 1e-5)
    assert_allclose(actual["grad/x"], slopes(loss, x), 1e-3, 1e-5)
    assert_allclose(actual["y"], expected(model, {"x": inputs["x"]})["y"], 1e-4, 1e-6)


ENSEMBLE = "a = Softmax(x) twice = Add(x, x) b = Softmax(twice) y = Mean(a, b)"

# The nodes, the shape of x, the logits that they stand for, and the axis of the classes.
CLASSIFIERS = {
    "softmax": ("y = Softmax(x)", (4, 3), lambda x: x, 1),
    "sigmoid": ("y = Sigmoid(x)", (4, 3), lambda x: x, 1),
    "channels_last": ("y = Softmax(x)", (2, 3, 2, 4), lambda x: x, 3),
    "channels_first": ("y = Softmax<axis = 1>(x)", (2, 3, 3), lambda x: x, 1),
    "log_softmax": ("y = LogSoftmax<axis = 1>(x)", (2, 3, 3), lambda x: x, 1),
    "views": (
        """p = Softmax(x) t = Transpose<perm = [0, 2, 1]>(p) u = Unsqueeze(t, second)
        y = Cast<to = 11>(u)""",
        (2, 4, 3),
        lambda x: x.transpose(0, 2, 1)[:, None],
        2,
    ),
    "no_and_yes": (
        "p = Sigmoid(x) q = Sub(one, p) y = Concat<axis = 1>(q, p)",
        (6, 1),
        lambda x: np.hstack([0 * x, x]),
        1,
    ),
    "normalized_sigmoids": (
        'p = Sigmoid(x) y = ai.onnx.ml.Normalizer<norm = "L1">(p)',
        (4, 3),
        log_sigmoid,
        1,
    ),
    "ensemble": (ENSEMBLE, (4, 3), lambda x: np.logaddexp(log_softmax(x), log_softmax(2 * x)), 1),
    "mean_over_time": (
        "p = Softmax(x) y = ReduceMean<keepdims = 0>(p, second)",
        (3, 2, 4),
        lambda x: log_sum_exp(log_softmax(x), 1)[:, 0],
        1,
    ),
    "bounded_logits": (
        "p = Sigmoid(x) y = Mul(p, two)",
        (4, 3),
        lambda x: 2 * np.exp(log_sigmoid(x)),
        1,
    ),
}


def cross_entropy(logits, labels, axis):
    return -np.take_along_axis(log_softmax(logits, axis), np.expand_dims(labels, axis), axis).mean()


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_cross_entropy_is_exact_and_finite(name, tmp_path):
    nodes, shape, logits, axis = CLASSIFIERS[name]
    x = extreme(*shape)
    if name == "normalized_sigmoids":
        x[:, 0] = normal(4)  # The model's own quotient needs one sigmoid that does not underflow.
    labels = logits(x).argmin(axis)
    assert_loss(
        model_of(nodes, shape),
        tmp_path,
        {"x": x, "labels": labels},
        lambda x: cross_entropy(logits(x), labels, axis),
        "--loss=cross-entropy",
    )


@pytest.mark.parametrize("scale", [1 / 256, 1 / 255])
def test_a_quantized_softmax_gives_its_logits(scale, tmp_path):
    nodes = "p = Softmax(x) q = QuantizeLinear(p, s, z) y = DequantizeLinear(q, s, z)"
    model = model_of(nodes, (4, 3), s=np.float32(scale), z=np.int8(-128))
    x = extreme(4, 3)
    inputs = {"x": x, "labels": x.argmin(1)}
    assert_loss(
        model, tmp_path, inputs, lambda z: cross_entropy(z, x.argmin(1), 1), "--loss=cross-entropy"
    )


def test_a_clipped_softmax_gives_its_own_logarithm(tmp_path):
    model = model_of("p = Softmax(x) y = Clip(p, low, one)", (4, 3), low=np.float32(1e-7))
    inputs = {"x": extreme(4, 3), "labels": ints(0, 1, 2, 0)}

    def loss(x):
        return cross_entropy(np.maximum(log_softmax(x), np.log(1e-7)), inputs["labels"], 1)

    assert_loss(model, tmp_path, inputs, loss, "--loss=cross-entropy")


def test_causal_lm_takes_the_logits(tmp_path):
    inputs = {"x": extreme(2, 4, 5), "labels": RANDOM.integers(0, 5, (2, 4))}
    assert_loss(
        model_of("y = Softmax(x)", (2, 4, 5)),
        tmp_path,
        inputs,
        lambda x: cross_entropy(x[:, :-1], inputs["labels"][:, 1:], 2),
        "--loss=causal-lm",
    )


@pytest.mark.parametrize(
    ("nodes", "yes", "no"),
    [
        ("p = Sigmoid(x) y = Flatten(p)", log_sigmoid, lambda x: log_sigmoid(-x)),
        ("p = Sigmoid(x) y = Sub(one, p)", lambda x: log_sigmoid(-x), log_sigmoid),
        ("y = Softmax(x)", log_softmax, log_of_other_classes),
    ],
)
def test_binary_cross_entropy_is_that_of_the_probability(nodes, yes, no, tmp_path):
    target = RANDOM.random((4, 3), np.float32)
    assert_loss(
        model_of(nodes, (4, 3)),
        tmp_path,
        {"x": extreme(4, 3), "target": target},
        lambda x: -(target * yes(x) + (1 - target) * no(x)).mean(),
        "--loss=bce-with-logits",
    )


@pytest.mark.parametrize(
    ("nodes", "flags", "remedy"),
    [
        ("y = Softmax<axis = 0>(x)", ["--loss=cross-entropy"], "class-axis=0"),
        ("y = Softmax(x)", ["--loss=cross-entropy", "--loss-option=class-axis=1"], "class-axis=2"),
        ("y = Softmax<axis = 1>(x)", ["--loss=causal-lm"], "without that softmax"),
        ("p = Sigmoid(x) y = Add(p, p)", ["--loss=bce-with-logits"], "with its logits"),
    ],
)
def test_what_holds_no_logits_for_the_classes_is_refused(nodes, flags, remedy, tmp_path):
    message = refused(model_of(nodes, (2, 3, 4)), tmp_path, *flags)
    assert "the output 'y'" in message and remedy in message


@pytest.mark.parametrize(
    ("nodes", "function"),
    [
        ("p = Sigmoid(x) y = Log(p)", log_sigmoid),
        ("p = Sigmoid(x) q = Sub(one, p) y = Log(q)", lambda x: log_sigmoid(-x)),
        ("p = Softmax<axis = 0>(x) t = Transpose(p) y = Log(t)", lambda x: log_softmax(x, 0).T),
        ("p = Softmax(x) q = Sub(one, p) y = Log(q)", log_of_other_classes),
        (
            "p = Softmax(x) c = Gather<axis = 1>(p, second) y = Log(c)",
            lambda x: log_softmax(x)[:, 1:2],
        ),
        (
            ENSEMBLE.replace("y =", "p =") + " y = Log(p)",
            lambda x: np.logaddexp(log_softmax(x), log_softmax(2 * x)) - np.log(2),
        ),
    ],
)
def test_a_logarithm_and_its_gradient_stay_finite(nodes, function, tmp_path):
    x = extreme(4, 3)
    wide = x.astype(np.float64)
    weights = normal(*function(wide).shape)
    compiled = compile_model(model_of(nodes, x.shape), tmp_path, "--input-grad", "x")
    actual = run(compiled, {"x": x, "grad/y": weights}, "--gradients")
    assert_allclose(actual["y"], function(wide), 1e-5, 1e-6)
    slope = slopes(lambda x: (function(x) * weights).sum(), wide)
    assert_allclose(actual["grad/x"], slope, 1e-3, 1e-4)


@pytest.mark.parametrize(
    ("nodes", "shape", "loss"),
    [
        ("z = Mul(x, w) y = Sigmoid(z)", (16, 1), "bce-with-logits"),
        ("z = Mul(x, w) y = Softmax<axis = 1>(z)", (16, 3, 3), "cross-entropy"),
    ],
)
def test_accuracy_and_predictions_follow_the_probabilities(nodes, shape, loss, tmp_path):
    x = normal(*shape)
    binary = loss == "bce-with-logits"
    answers = {"target": np.float32(x > 0)} if binary else {"labels": x.argmax(1)}
    data = save_tensors({"x": x} | answers, tmp_path / "data.safetensors")
    model = model_of(nodes, shape, w=np.ones(shape[-1], np.float32))
    compiled = compile_model(model, tmp_path, "--loss", loss, "--train", "w")
    done = gradc("train", compiled, "--data", data, "--eval-data", data, "--steps=1", "--lr=1e-9")
    assert re.search(r"accuracy 100\.00%", done.stdout + done.stderr)
    if binary:
        gradc("run", compiled, "--inputs", data, "-o", tmp_path / "out.csv")
        rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
        assert [row["class"] == "1" for row in rows] == list(x[:, 0] > 0)
