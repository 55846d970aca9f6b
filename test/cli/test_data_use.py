"""Every sample counts as it should, and no array is passed over in silence."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

from cli import small_models
from cli.small_models import cross_entropy, metrics, model, reference, samples
from harness import compile_model, gradc, refusal, run, save_model, save_tensors, train

pytestmark = pytest.mark.usefixtures("here")
TOKENS = """lm (int64[batch, length] input_ids) => (float[batch, length, 9] logits) {
    logits = Gather(table, input_ids) }"""


@pytest.mark.parametrize(
    ("count", "size", "batches"),
    [(33, 16, [16, 9, 8]), (19, 16, [10, 9]), (20, 16, [16, 4]), (5, 2, [2, 2])],
)
def test_batch_norm_gets_no_tiny_last_batch(noisy, count, size, batches):
    data = samples(count)
    save_tensors(data, "data")
    train(noisy, f"--no-shuffle --lr 0 --batch-size {size} --checkpoint c")
    a = data["x"] @ load_file("c")["w1"]
    expected = np.ones(50)
    for batch in np.split(a, np.cumsum(batches))[:-1]:
        expected = 0.9 * expected + 0.1 * batch.var(0)
    assert_allclose(load_file("c")["var"], expected, 1e-5)


@pytest.mark.parametrize(("count", "size"), [(9, 1), (1, 4)])
def test_batch_norm_refuses_single_samples(noisy, count, size):
    save_tensors(samples(count), "data")
    assert "--batch-norm frozen" in refusal("train", noisy, "--data", "data", "--batch-size", size)


def test_scores_cover_the_rest_that_a_fixed_batch_leaves(here):
    fixed = compile_model(small_models.mlp(4), here, "--loss", "cross-entropy")
    data = samples(11)
    data["labels"][9] = -100
    save_tensors(data, "test")
    logits = reference(small_models.mlp(), x=data["x"])["logits"]
    train(fixed, "--lr 0 --steps 1 --eval-data test --metrics m")
    hits = (logits.argmax(1) == data["labels"]).sum()
    assert_allclose(metrics("m")[0]["eval_accuracy"], hits / 10)
    for loss in [metrics("m")[0]["eval_loss"], run(fixed, data)["loss"]]:
        assert_allclose(loss, cross_entropy(logits, data["labels"]), 1e-5)


def test_arrays_that_feed_nothing_are_named(mlp):
    save_tensors(samples(9) | {"label": np.zeros(9), "levels": np.zeros(9)}, "data")
    assert "'label', 'levels' in 'data'" in train(mlp).stderr.replace(" and ", ", ")
    save_tensors({"x": samples(9)["x"], "y": samples(9)["labels"]}, "data")
    assert "nothing" not in train(mlp, "--data labels=data:y").stderr


@pytest.mark.parametrize("name", ["label", "Labels", "lables", "labels_"])
def test_a_misspelt_input_is_an_error(mlp, name):
    save_tensors({"x": samples(9)["x"], name: samples(9)["labels"]}, "data")
    assert f"labels=data:{name}" in refusal("run", mlp, "--inputs", "data", "-o", "out")


def test_labels_of_a_language_model(here):
    path = save_model(model(TOKENS, table=(9, 9)), here)
    ids = np.random.default_rng(0).integers(0, 9, (4, 5))
    save_tensors({"input_ids": ids, "label": ids}, "misspelt")
    assert "'label'" in train(path, "", "misspelt", status=1).stderr
    assert "labels=misspelt:label" in train(path, "--loss causal-lm", "misspelt", status=1).stderr

    save_tensors({"input_ids": ids, "labels": ids}, "data")
    assert "--loss causal-lm" in train(path, status=1).stderr
    train(path, "--allow-copied-labels")

    # The first token is never predicted.
    save_tensors({"input_ids": ids, "labels": np.where(np.arange(5) == 0, ids, -100)}, "data")
    assert "no valid label" in train(path, "--loss causal-lm --checkpoint c", status=1).stderr
    assert not (here / "c").exists()


def test_run_has_no_loss_without_a_valid_label(mlp):
    save_tensors(samples(9) | {"labels": np.full(9, -100)}, "data")
    assert "no valid label" in refusal("run", mlp, "--inputs", "data", "-o", "out")


def test_run_says_when_its_weights_are_untrained(mlp):
    train(mlp, "--checkpoint c")
    words = ["run", mlp, "--inputs", "data", "-o", "out"]
    assert "untrained" in gradc(*words).stderr
    assert "untrained" not in gradc(*words, "--checkpoint", "c").stderr
