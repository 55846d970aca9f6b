"""Scores, the best checkpoint and early stopping."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics as oracle

from cli.small_models import metrics, model, samples
from harness import compile_model, gradc, run, save_tensors, train


def scores_of(compiled, data, *flags):
    return json.loads(gradc("eval", compiled, "--data", data, "--json", *flags).stdout)


@pytest.mark.parametrize("batch", ["1..16", "16"])
def test_f1_and_the_table_by_class_are_scikit_learns(batch, here):
    net = model("g (float[n, 6] x) => (float[n, 5] y) { y = MatMul(x, w) }", w=(6, 5))
    compiled = compile_model(net, here, "--loss", "cross-entropy", "--batch", batch)
    data = samples(50)
    data["labels"][::9] = -100
    counted = data["labels"] != -100
    both = data["labels"][counted], run(compiled, {"x": data["x"]})["y"].argmax(1)[counted]
    before = {*save_tensors(data, Path("data")).parent.iterdir()}
    scores = scores_of(compiled, "data")
    assert scores["f1"] == pytest.approx(oracle.f1_score(*both, average="macro"))
    ours = [
        [row[key] for row in scores["classes"]] for key in ("precision", "recall", "f1", "count")
    ]
    assert_allclose(ours, oracle.precision_recall_fscore_support(*both, zero_division=0))
    assert (
        f"{scores['classes'][0]['recall']:.2%}" in gradc("eval", compiled, "--data", "data").stdout
    )
    assert {*Path().iterdir()} == before


def test_f1_of_yes_or_no_and_perplexity(here):
    tags = model("g (float[n, 6] x) => (float[n, 3] y) { y = MatMul(x, w) }", w=(6, 3))
    compiled = compile_model(tags, "tags", "--loss", "bce-with-logits", "--batch", "1..16")
    x = samples(50)["x"]
    data = save_tensors({"x": x, "target": (x[:, :3] > 0).astype(np.float32)}, "tagged")
    expected = oracle.f1_score(x[:, :3] > 0, run(compiled, {"x": x})["y"] > 0, average="macro")
    assert scores_of(compiled, data)["f1"] == pytest.approx(expected)

    words = model(
        "g (int64[n, 6] input_ids) => (float[n, 6, 7] logits) { logits = Gather(w, input_ids) }",
        w=(7, 7),
    )
    compiled = compile_model(words, "words", "--loss", "causal-lm", "--batch", "1..16")
    ids = {"input_ids": x.astype(np.int64) + 3}
    odds = np.exp(run(compiled, ids)["logits"][:, :-1].astype(np.float64))
    chances = np.take_along_axis(
        odds / odds.sum(-1, keepdims=True), ids["input_ids"][:, 1:, None], -1
    )
    expected = np.exp(-np.log(chances).mean())
    assert scores_of(compiled, save_tensors(ids, "text"))["perplexity"] == pytest.approx(
        expected, 1e-5
    )


@pytest.fixture
def overfitting(here):
    """Half of these labels contradict the training data, so the evaluation loss turns upward."""
    data = samples(40, seed=5)
    data["labels"][::2] = (data["labels"][::2] + 1) % 3
    save_tensors(data, "noisy")
    return "--eval-data noisy --eval-every 3 --early-stop 4 --lr 0.02"


def test_a_run_keeps_its_best_weights_and_stops_early(mlp, overfitting):
    done = train(mlp, f"{overfitting} --steps 900 --best best --checkpoint c --metrics log")
    evaluated = [line for line in metrics("log") if "eval_loss" in line]
    assert [line["step"] for line in evaluated] == list(range(3, metrics("log")[-1]["step"] + 1, 3))
    assert min(evaluated, key=lambda line: line["eval_loss"]) == evaluated[-5]
    assert "stopping early" in done.stderr and len(evaluated) > 5
    assert scores_of(mlp, "noisy", "--checkpoint", "best")["loss"] == evaluated[-5]["eval_loss"]

    second = "--eval-data noisy --best best2 --checkpoint c2 --metrics log2"
    train(mlp, f"{overfitting} {second.partition('noisy')[2]} --steps {evaluated[-3]['step']}")
    train(mlp, f"{second} --resume --steps 900")
    assert metrics("log2") == metrics("log")
    assert scores_of(mlp, "noisy", "--checkpoint", "best2")["loss"] == evaluated[-5]["eval_loss"]


def test_the_best_file_replaces_nothing(mlp, overfitting):
    assert "--eval-data or --eval-split" in train(mlp, "--best best", status=1).stderr
    assert "would replace" in train(mlp, f"{overfitting} --best noisy", status=1).stderr
    assert "would replace" in train(mlp, f"{overfitting} --best c --checkpoint c", status=1).stderr
    for _ in range(2):
        train(mlp, f"{overfitting} --best best.st --checkpoint c")
    assert Path("best.1.st").read_bytes() == Path("best.st").read_bytes()


@pytest.mark.parametrize("share", ["0.2", "20%"])
def test_a_warm_up_as_a_share(share, mlp, here):
    train(mlp, f"--steps 15 --warmup {share} --lr 0.3 --metrics log")
    assert_allclose([line["lr"] for line in metrics("log")[:5]], [0, 0.1, 0.2, 0.3, 0.3])
    assert "--warmup" in train(mlp, "--warmup 1.5", status=2).stderr
