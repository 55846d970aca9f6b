"""A factor on the learning rate of some parameters, against NumPy's AdamW and SGD."""

import gradc
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cli.small_models import model

RANDOM = np.random.default_rng(0)
DATA = {"ids": RANDOM.integers(0, 5, 12), "labels": RANDOM.integers(0, 3, 12)}
SCALES = {"body.table": 0.25, "head.weight": 3, "head.bias": 0}
RATE, DECAY = 0.05, 0.2


def compiled(**flags):
    text = """m (int64[batch] ids) => (float[batch, 3] logits) {
        h = Gather(table, ids)  logits = Gemm(h, weight, bias) }"""
    source = model(text, table=(5, 4), weight=(4, 3), bias=(3,))
    names = dict(zip(["table", "weight", "bias"], SCALES, strict=True))
    for tensor in source.graph.initializer:
        tensor.name = names[tensor.name]
    for node in source.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    return gradc.compile(source, loss="cross-entropy", batch=(1, 12), **flags)


def scaled(program, **settings):
    trainer = gradc.Trainer(program, threads=1, learning_rate=RATE, weight_decay=DECAY, **settings)
    trainer.set_lr_scale("*", 0.25)
    trainer.set_lr_scale("head.*", 3)
    trainer.set_lr_scale("head.bias", 0)
    return trainer


def first_update(optimizer, w, g, rate):
    if optimizer == "sgd":
        return w - rate * (g + DECAY * w)
    if optimizer == "adamw":
        return w * (1 - rate * DECAY) - rate * g / (abs(g) + 1e-8)
    return (w - rate * g / (abs(g) + 1e-6 / 0.001**0.5)) * (1 - rate * DECAY)


@pytest.mark.parametrize(
    ("optimizer", "sparse"), [("adamw", False), ("adamw-ort", True), ("sgd", False)]
)
def test_each_parameter_moves_at_its_own_rate(optimizer, sparse):
    program = compiled(optimizer=optimizer, sparse_embeddings=sparse)
    separate, fused = scaled(program), scaled(program)
    start = {name: separate.parameter(name) for name in SCALES}
    separate.train_step(DATA)
    gradients = {name: separate.gradient(name) for name in SCALES}
    separate.optimizer_step()
    fused.step(DATA)
    for trainer in (separate, fused):
        assert_array_equal(trainer.parameter("head.bias"), start["head.bias"])
        for name, factor in SCALES.items():
            expected = first_update(optimizer, start[name], gradients[name], RATE * factor)
            assert_allclose(trainer.parameter(name), expected, atol=1e-5)


def test_checkpoints_keep_the_factors_and_wrong_ones_are_refused():
    program = compiled(freeze="head.bias")
    trainer = gradc.Trainer(program)
    trainer.set_lr_scale("body.*", 0.1)
    other = gradc.Trainer(program)
    other.set_lr_scale("head.weight", 2)
    other.load(trainer.to_bytes(), optimizer=False)
    assert [other.lr_scale(name) for name in SCALES] == [1, 2, 1]
    other.load(trainer.to_bytes())
    assert [other.lr_scale(name) for name in SCALES] == [0.1, 1, 1]
    for pattern in ("head.bias", "neck.*"):
        with pytest.raises(gradc.Error, match="matches no parameter that trains"):
            trainer.set_lr_scale(pattern, 2)
    for factor in (-1, np.nan, np.inf):
        with pytest.raises(gradc.Error, match="at least 0"):
            trainer.set_lr_scale("*", factor)
