"""--standardize and the scores of a regression, against NumPy."""

import re

import numpy as np
import pytest
from safetensors.numpy import load_file

from cli import small_models
from harness import compile_model, gradc, refusal, run, save_model, save_tensors
from manual import follow

pytestmark = pytest.mark.usefixtures("here")

LINEAR = "g (float[batch, 3] x) => (float[batch, 2] y) { y = Gemm(x, w, b) }"


def table(count, seed, scale=1):
    random = np.random.default_rng(seed)
    x = np.float32(random.normal([5, -2e4, 7], [1e-2, 3e3, 0], (count, 3)))
    target = (x[:, :2] - [5, -2e4]) / [1e-2, 3e3] @ [[1, 2], [3, -1]] + random.normal(
        40, 0.1, (count, 2)
    )
    return {"x": x, "target": np.float32(scale * target)}


def test_statistics_and_scores(here):
    path = save_model(small_models.model(LINEAR, w=(3, 2), b=(2,)), here)
    train, test = table(50, 0), table(21, 1)
    words = ["--data", save_tensors(train, "train"), "--eval-data", save_tensors(test, "test")]
    words += ["--lr", 0.1, "--metrics", "metrics", "--checkpoint", "c", "--trainable-only"]
    done = gradc("train", path, *words, "--standardize", "--epochs", 4, "-o", "net")
    stored = load_file("c")
    for name, values in ("x", train["x"]), ("y", train["target"]):
        deviation = values.std(0, dtype=np.float64)
        np.testing.assert_allclose(stored[f"standardize/{name}/mean"], values.mean(0), 1e-5)
        np.testing.assert_allclose(
            stored[f"standardize/{name}/std"], deviation + (deviation == 0), 1e-5
        )

    gradc("export", "net", "--checkpoint", "c", "-o", "tuned.onnx")
    errors = small_models.reference("tuned.onnx", x=test["x"])["y"] - test["target"]
    r2 = np.mean(1 - (errors**2).mean(0) / test["target"].var(0))
    last = small_models.metrics("metrics")[-1]
    scores = [last["eval_loss"], last["eval_mae"], last["eval_r2"]]
    np.testing.assert_allclose(scores, [(errors**2).mean(), np.abs(errors).mean(), r2], 1e-3)
    assert f"eval MAE {scores[1]:.4g}  eval R² {scores[2]:.4f}" in done.stdout

    # Other data keeps the scaling that the weights were trained with.
    gradc("train", "net", "--data", "test", "--init", "c", "--checkpoint", "next")
    np.testing.assert_array_equal(
        load_file("next")["standardize/x/std"], stored["standardize/x/std"]
    )


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_the_units_of_the_target_do_not_change_the_training(optimizer, here):
    flags = ["--loss", "mse", "--standardize", "--batch", "1..8", "--optimizer", optimizer]
    net = compile_model(small_models.model(LINEAR, w=(3, 2), b=(2,)), here, *flags)
    outcomes = []
    for scale in 1e-7, 1, 1e7:
        save_tensors(table(32, 0, scale), "train")
        words = ["--lr", 0.05, "--accumulate", 2, "--epochs", 3, "--metrics", "metrics"]
        done = gradc("train", net, "--data", "train", "--checkpoint", "c", *words)
        loss = small_models.metrics("metrics")[-1]["loss"] / scale**2
        outcomes.append(
            [loss, float(re.search(r"train R² (\S+)", done.stdout)[1]), *load_file("c")["w"].flat]
        )
    np.testing.assert_allclose(outcomes, [outcomes[1]] * 3, 2e-3, 2e-4)


def test_held_out_samples_do_not_shape_the_statistics(here):
    path = save_model(small_models.model(LINEAR, w=(3, 2), b=(2,)), here)
    data = table(2, 0)
    words = ["--standardize", "--eval-split", 0.5, "--checkpoint", "c"]
    gradc("train", path, "--data", save_tensors(data, "two"), *words)
    assert load_file("c")["standardize/x/mean"].tolist() in data["x"].tolist()


def test_an_image_is_scaled_by_channel_and_an_activation_keeps_its_range(here):
    text = (
        "g (float[batch, 2, 3, 3] x) => (float[batch, 1, 3, 3] y) { c = Conv(x, w) y = Sigmoid(c) }"
    )
    path = save_model(small_models.model(text, w=(1, 2, 1, 1)), here)
    x = np.float32(np.random.default_rng(0).normal(100, 30, (5, 2, 3, 3)))
    save_tensors({"x": x, "target": x[:, :1] > 100}, "images")
    gradc("train", path, "--data", "images", "--standardize", "--checkpoint", "c", "-o", "net")
    scaled = (x - x.mean((0, 2, 3), keepdims=True)) / x.std((0, 2, 3), keepdims=True)
    wanted = 1 / (1 + np.exp(-(scaled * load_file("c")["w"]).sum(1, keepdims=True)))
    np.testing.assert_allclose(run("net", {"x": x}, "--checkpoint", "c")["y"], wanted, 1e-4)


def test_a_folder_must_have_been_compiled_for_it(mlp):
    assert "compiled without it" in refusal("train", mlp, "--data", "data", "--standardize")


def test_the_page():
    printed = follow("fine-tuning.md", "A regression from a table")
    assert float(re.findall(r"eval R² (\S+)", printed)[-1]) > 0.95
    houses = np.loadtxt("houses.csv", np.float32, delimiter=",", skiprows=1)
    prices = small_models.reference("houses.onnx", house=houses[:, :4])["price"][:, 0]
    assert 1 - np.mean((prices - houses[:, 4]) ** 2) / houses[:, 4].var() > 0.95
