"""--standardize scales each target for itself, and no input that is not a measurement."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

from cli.small_models import metrics, model, reference
from harness import gradc, save_tensors

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(5, 3, (32, 4)).astype(np.float32)
STEP = "train m.onnx -o net --data d --standardize --optimizer sgd --lr 1 --steps 1 --checkpoint c"


def train(source, data, *flags):
    onnx.save(source, "m.onnx")
    save_tensors(data, "d")
    gradc(*STEP.split(), "--metrics", "m.jsonl", *flags)
    return load_file("c")


def standard(values):
    return (values - values.mean(0, dtype=np.float64)) / values.std(0, dtype=np.float64)


@pytest.mark.parametrize("kinds", [["mse"], ["l1"], ["mse@y", "l1@z"]])
def test_each_target_has_the_gradient_of_its_standardized_values(here, kinds):
    text = """m (float[batch, 4] x) => (float[batch, 2] y, float[batch, 2] z) {
        y = MatMul(x, w)  z = MatMul(x, v) }"""
    names = ["target"] if len(kinds) == 1 else ["target_y", "target_z"]
    targets = {name: RANDOM.normal([3e5, 1], [1e5, 0.01], (32, 2)).astype("f") for name in names}
    flags = [word for kind in kinds for word in ("--loss", kind)]
    tuned = train(model(text, w=(4, 2), v=(4, 2)), {"x": X} | targets, *flags)
    start, loss = load_file("net/model.safetensors"), 0
    for kind, target, name in zip(kinds, targets.values(), "wv", strict=False):
        error = standard(X) @ start[name] - standard(target)
        slope = 2 * error if "mse" in kind else np.sign(error)
        assert_allclose(start[name] - tuned[name], standard(X).T @ slope / 64, atol=1e-4)
        loss += np.mean(abs(error * target.std(0)) ** (2 if "mse" in kind else 1))
    assert_allclose(metrics("m.jsonl")[0]["loss"], loss, 1e-4)


@pytest.mark.parametrize(
    "use",
    [
        "c = Greater(other, zero)  h = Where(c, a, zero)",
        "i = Cast<to = 7>(other)  h = GatherElements<axis = 1>(a, i)",
        "h = Mul(a, other)",
        "b = Add(a, other)  h = Softmax(b)",
        "b = Add(other, one)  c = Log(b)  d = MatMul(c, w)  h = Add(a, d)",
        "s = Unsqueeze(a, axes)  t = Unsqueeze(other, axes)"
        ' all, last = RNN<hidden_size = 4>(s, rw, rr, "", "", t)  h = Squeeze(last, axes)',
    ],
)
def test_only_measurements_are_scaled(here, use):
    text = f"""m (float[batch, 4] x, float[batch, 4] other) => (float[batch, 3] y) {{
        zero = Constant<value = float {{0}}>()  one = Constant<value = float {{1}}>()
        axes = Constant<value = int64[1] {{0}}>()
        a = MatMul(x, w)  {use}  y = MatMul(h, v) }}"""
    source = model(text, w=(4, 4), v=(4, 3), rw=(1, 4, 4), rr=(1, 4, 4))
    data = {
        "x": X,
        "other": RANDOM.integers(0, 2, (32, 4)).astype("f"),
        "labels": np.arange(32) % 3,
    }
    tuned = train(source, data, "--loss", "cross-entropy")
    scaled = {name for name in tuned if name.startswith("standardize/")}
    assert scaled == {"standardize/x/mean", "standardize/x/std"}


def test_a_comparison_sees_the_raw_values_of_a_measurement(here):
    text = """m (float[batch, 4] x) => (float[batch, 4] y) {
        limit = Constant<value = float {5}>()
        a = MatMul(x, w)  c = Greater(x, limit)  y = Where(c, a, limit) }"""
    tuned = train(model(text, w=(4, 4)), {"x": X, "target": X}, "--loss", "mse")
    expected = np.where(X > 5, standard(X) @ tuned["w"], 5)
    gradc("export", "net", "--checkpoint", "c", "-o", "tuned.onnx")
    gradc("run", "net", "--checkpoint", "c", "--inputs", "d", "-o", "out")
    for outputs in (reference("tuned.onnx", x=X), load_file("out")):
        assert_allclose(outputs["y"], expected, atol=1e-4)
