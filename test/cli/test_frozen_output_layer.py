"""A large frozen output layer goes through its classes in pieces. NumPy has all of them at once."""

import json

import numpy as np
import pytest
from small_models import cross_entropy, model, reference

from harness import compile_model, gradc, inspect, run, save_tensors

ROWS, WIDTH, CLASSES = 9, 24, 3001
RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.standard_normal((CLASSES, WIDTH), np.float32)
# The whole of the first piece can never be predicted.
BIAS = np.where(np.arange(CLASSES) < 1100, -np.inf, RANDOM.normal(size=CLASSES)).astype(np.float32)
LABELS = np.array([3000, 1100, -100, 2047, 2048, 1500, -100, 2999, 1234])


@pytest.fixture(scope="module", params=[0, 1], ids=["classes last", "classes first"])
def compiled(request, tmp_path_factory):
    source = model(
        f"""layer (float[batch, {WIDTH}] x) => (float[batch, {CLASSES}] logits) {{
            h = Mul(x, gain) logits = Gemm<transB = {request.param}>(h, w, b)
        }}""",
        {"w": WEIGHT if request.param else WEIGHT.T.copy(), "b": BIAS, "gain": np.ones(WIDTH, "f")},
    )
    flags = ["--loss", "cross-entropy", "--batch", "1..16", "--train", "gain", "--input-grad", "x"]
    return compile_model(source, tmp_path_factory.mktemp("layer"), *flags)


def expected(x, labels):
    logits = x.astype(float) @ WEIGHT.T + BIAS
    logits -= logits.max(1, keepdims=True)
    totals = np.exp(logits).sum(1)
    slopes, kept = np.exp(logits) / totals[:, None], np.flatnonzero(labels >= 0)
    losses = np.log(totals[kept]) - logits[kept, labels[kept]]
    slopes[kept, labels[kept]] -= 1
    return losses.mean(), (labels >= 0)[:, None] * slopes @ WEIGHT / len(kept)


@pytest.mark.parametrize("scale", [0.01, 1, 300])
def test_the_loss_and_the_gradient(compiled, scale):
    x = scale * np.random.default_rng(1).standard_normal((ROWS, WIDTH), np.float32)
    results = run(compiled, {"x": x, "labels": LABELS}, "--gradients")
    loss, gradient = expected(x, LABELS)
    assert results["loss"] == pytest.approx(loss, rel=1e-5)
    np.testing.assert_allclose(results["grad/x"], gradient, 1e-3, 1e-5)


def test_the_gradient_of_a_sure_answer_keeps_its_digits(compiled):
    labels = 1100 + np.argsort(-np.linalg.norm(WEIGHT[1100:], axis=1))[:4]
    x = 1.2 * WEIGHT[labels]
    gradient = expected(x, labels)[1]
    assert 0 < np.abs(gradient).max() < 1e-6
    actual = run(compiled, {"x": x, "labels": labels}, "--gradients")["grad/x"]
    np.testing.assert_allclose(actual, gradient, atol=1e-3 * np.abs(gradient).max())


def test_no_logits_are_kept(compiled):
    sizes = {entry["name"]: entry["scratch_bytes"] for entry in inspect(compiled)["entries"]}
    assert max(sizes["step"], sizes["evaluate_loss"]) < 16 * CLASSES * 4


def test_a_budget_drops_the_accuracy_only_where_the_logits_do_not_fit(compiled, tmp_path):
    x = np.random.default_rng(2).standard_normal((ROWS, WIDTH), np.float32)
    data = save_tensors({"x": x, "labels": LABELS}, tmp_path / "data")
    flags = [
        "--loss",
        "cross-entropy",
        "--batch",
        "1..2000",
        "--train",
        "gain",
        "--budget-threads",
        2,
    ]
    for size, has_accuracy in [("200MB", True), ("45MB", False)]:
        small = compile_model(
            compiled.parent / "model.onnx", tmp_path, *flags, "--memory-budget", size
        )
        scores = json.loads(gradc("eval", small, "--data", data, "--json").stdout)
        assert scores["loss"] == pytest.approx(expected(x, LABELS)[0], rel=1e-5)
        assert ("accuracy" in scores) == has_accuracy


def test_an_evaluation_without_outputs_reads_the_right_features(tmp_path):
    """Only an output needs the first of the frozen start's two results."""
    source = model(
        """lm (int64[2, 8] input_ids) => (float[2, 8, 2048] logits, float[2, 8, 64] inner) {
            x = Gather(table, input_ids) a = MatMul(x, w1) b = Tanh(a) inner = MatMul(b, w2)
            c = Tanh(inner) d = MatMul(c, w3) e = Tanh(d) f = MatMul(e, w4)
            h = MatMul(f, q) logits = MatMul(h, head)
        }""",
        table=(2048, 256),
        w1=(256, 2048),
        w2=(2048, 64),
        w3=(64, 2048),
        w4=(2048, 16),
        q=(16, 16),
        head=(16, 2048),
    )
    compiled = compile_model(source, tmp_path, "--loss", "causal-lm", "--lora", "q")
    assert {"evaluate_loss", "evaluate_features"} <= {
        e["name"] for e in inspect(compiled)["entries"]
    }
    ids = RANDOM.integers(0, 2048, (2, 8))
    data = save_tensors({"input_ids": ids}, tmp_path / "data")
    logits = reference(source, input_ids=ids)["logits"][:, :-1].reshape(-1, 2048)
    loss = cross_entropy(logits - logits.max(), ids[:, 1:].ravel())
    scores = json.loads(gradc("eval", compiled, "--data", data, "--json").stdout)
    assert scores["loss"] == pytest.approx(loss, rel=1e-3)
