"""Several small batches give the gradients of one large one, whatever the means divide by."""

import gradc
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cli import small_models
from cli.small_models import model

RANDOM = np.random.default_rng(0)
COUNT = 23
IDS = RANDOM.integers(0, 40, COUNT)
LABELS = np.where(np.arange(COUNT) < 10, -100, RANDOM.integers(0, 3, COUNT))
TARGET = RANDOM.normal(size=(COUNT, 2)).astype(np.float32)
WEIGHTS = np.array([1, 5, 0.2], np.float32)
HEADS = "h = Gather(table, ids)  y = MatMul(h, w)  box = MatMul(h, v)"
SHAPES = {"table": (40, 4), "w": (4, 3), "v": (4, 2)}


def built_in():
    text = f"m (int64[batch] ids) => (float[batch, 3] y, float[batch, 2] box) {{ {HEADS} }}"
    return gradc.compile(
        model(text, **SHAPES),
        loss=["cross-entropy@y", "mse@box:0.5"],
        loss_option="class-weights=1,5,0.2",
        batch=(1, COUNT),
    )


def within_the_model():
    text = f"""m (int64[batch] ids, int64[batch] labels, float[batch, 2] target) => (float loss) {{
        {HEADS}
        a = SoftmaxCrossEntropyLoss<ignore_index = -100>(y, labels, class_weights)
        error = Sub(box, target)  squares = Mul(error, error)  b = ReduceMean<keepdims = 0>(squares)
        half = Constant<value = float {{0.5}}>()  c = Mul(half, b)  loss = Add(a, c) }}"""
    source = model(text, {"class_weights": WEIGHTS}, **SHAPES)
    return gradc.compile(source, loss="output:loss", dim={"batch": (1, COUNT)})


def closed_form(trainer, labels):
    table, w, v = (trainer.parameter(name).astype(np.float64) for name in SHAPES)
    h, valid = table[IDS], labels >= 0
    p = np.exp(h @ w) / np.exp(h @ w).sum(1, keepdims=True)
    share = valid * WEIGHTS[labels * valid] / max(WEIGHTS[labels[valid]].sum(), 1e-30)
    by_y = (p - np.eye(3)[labels * valid]) * share[:, None]
    by_box = (h @ v - TARGET) / TARGET.size
    by_table = np.zeros_like(table)
    np.add.at(by_table, IDS, by_y @ w.T + by_box @ v.T)
    loss = -share @ np.log(p[np.arange(COUNT), labels * valid]) + np.mean((h @ v - TARGET) ** 2) / 2
    return loss, {"table": by_table, "w": h.T @ by_y, "v": h.T @ by_box}


@pytest.mark.parametrize("make", [built_in, within_the_model])
def test_each_mean_has_its_own_divisor(make):
    trainer = gradc.Trainer(make(), threads=1, average_batches=True, accumulated_steps=2)
    for labels, size in [(LABELS, 5), (LABELS, 12), (np.full(COUNT, -100), 9)]:
        loss, gradients = closed_form(trainer, labels)
        for at in range(0, COUNT, size):
            # The caller's memory is its own again after each call.
            batch = [each[at : at + size].copy() for each in (IDS, labels, TARGET)]
            trainer.train_step(*batch)
            batch[2][:] = np.nan
            if size == 9:
                trainer.gradient("v")
        if size != 12:
            for name, expected in gradients.items():
                assert_allclose(trainer.gradient(name), expected, atol=1e-6)
        result = trainer.optimizer_step()
        trainer.zero_grad()
        norm = np.sqrt(sum((each**2).sum() for each in gradients.values()))
        assert_allclose([result.loss, result.gradient_norm], [loss, norm], 1e-5)


def test_a_second_run_keeps_dropout_masks_and_running_statistics():
    data = small_models.samples(12)
    data["labels"][:4] = -100
    data["target"] = RANDOM.normal(size=(12, 3)).astype(np.float32)
    program = gradc.compile(small_models.noisy(), loss=["cross-entropy", "mse"], batch=(1, 6))
    both = gradc.Trainer(program, threads=1, average_batches=True)
    alone = gradc.Trainer(gradc.compile(small_models.noisy(), batch=(1, 6)), threads=1)
    for half in (slice(6), slice(6, 12)):
        x, labels, target = (each[half] for each in data.values())
        both.train_step(x, labels, target)
        run = alone.forward(x)
        y = run.outputs["logits"]
        p = np.exp(y) / np.exp(y).sum(1, keepdims=True)
        by_classes = (p - np.eye(3, dtype=np.float32)[labels.clip(0)]) * (labels >= 0)[:, None]
        alone.backward(run, by_classes / 8 + 2 * (y - target) / 36)
    assert_allclose(both.flat("gradients"), alone.flat("gradients"), atol=1e-4)
    assert_array_equal(both.parameter("mean"), alone.parameter("mean"))
