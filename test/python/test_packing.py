"""Rows that cannot reach the loss are left out, and nothing else changes.

GRADC_SEEDS=FIRST..LAST runs other random models than the usual ones.
"""

import os

import gradc
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from harness import gradc as command
from harness import inspect
from random_graphs.sequence_model import (
    ALONG_THE_SEQUENCE,
    LONGEST,
    MASKS,
    PADDING,
    PADDINGS,
    POOLS,
    SAMPLES,
    SequenceModel,
)

FIRST, LAST = map(int, os.environ.get("GRADC_SEEDS", "0..13").split(".."))
WHOLE = {"disable_pass": ["graph-pack-rows", "graph-find-prefix"]}
SIZES = [(SAMPLES, LONGEST), (3, 9), (SAMPLES, 70), (1, 2), (2, 33)]


def trainer_of(source, threads=2, **flags):
    return gradc.Trainer(gradc.compile(source.model(), **source.flags(), **flags), threads=threads)


def gradients(trainer, batch):
    trainer.zero_grad()
    return trainer.train_step(batch).loss, trainer.flat("gradients")


def assert_near(found, expected, tolerance):
    assert np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected) + 1e-6


def assert_packing_changes_nothing(source, tolerance=1e-4, **flags):
    packed, whole = trainer_of(source, **flags), trainer_of(source, **flags, **WHOLE)
    for padding, size in zip(PADDINGS, SIZES, strict=True):
        for batch in (source.batch(padding, *size), source.batch(padding, SAMPLES, 40)):
            for found, expected in zip(
                *(gradients(t, batch) for t in (packed, whole)), strict=True
            ):
                assert_near(found, expected, tolerance)
            outputs = [one.eval_step(batch).outputs["logits"] for one in (packed, whole)]
            assert_near(*outputs, tolerance)
    return packed


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_random_models_under_random_masks(seed):
    assert_packing_changes_nothing(SequenceModel.at_random(seed))


@pytest.mark.parametrize("layer", ALONG_THE_SEQUENCE)
def test_padding_that_reaches_the_loss_is_computed(layer):
    source = SequenceModel(["added", layer, "mlp"], "masked_mean")
    trainer = assert_packing_changes_nothing(source)
    batch = source.batch("right", SAMPLES, 20)
    other = batch | {"input_ids": np.where(batch["attention_mask"], batch["input_ids"], 7)}
    if layer != "running_sum":
        assert gradients(trainer, batch)[0] != gradients(trainer, other)[0]
    assert "may use every position" in command("inspect", trainer.program.folder).stdout


@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [({"lora": "weight*"}, 1e-4), ({"precision": "bf16"}, 0.05)],
)
def test_with_adapters_and_in_bfloat16(flags, tolerance):
    source = SequenceModel(["causal", "norm", "mlp", "causal"], "next_token")
    trainer = assert_packing_changes_nothing(source, tolerance, **flags)
    assert "products" in inspect(trainer.program.folder)["skipped"]


def test_a_budget_and_threads_change_no_bit():
    source = SequenceModel(["causal", "dropout", "mlp", "chosen", "mlp", "mlp"], "tokens")
    free = trainer_of(source)
    entries = {entry["name"]: entry for entry in inspect(free.program.folder)["entries"]}
    budget = entries["train"]["scratch_bytes"] * 9 // 10 + 2**20
    batch = source.batch("gaps", SAMPLES, LONGEST)
    others = [gradc.Trainer(free.program, threads=threads) for threads in (1, 3)]
    others.append(trainer_of(source, workspace_budget=budget))
    loss, expected = gradients(free, batch)
    for other in others:
        assert gradients(other, batch)[0] == loss
        assert_array_equal(other.flat("gradients"), expected)


@pytest.mark.parametrize(("mask", "pool"), list(zip([*MASKS, "added"], POOLS, strict=False)))
def test_padding_is_never_computed(mask, pool):
    """Its embedding is no number, so any arithmetic on it would spoil a weight's gradient."""
    source = SequenceModel([mask, "norm", "mlp", mask], pool)
    trainer = trainer_of(source)
    batch = source.batch("right", SAMPLES, 70)
    loss, expected = gradients(trainer, batch)
    trainer = gradc.Trainer(trainer.program)
    table = trainer.parameter("table")
    table[PADDING] = np.nan
    trainer.set_parameter("table", table)
    assert gradients(trainer, batch)[0] == loss
    assert_array_equal(trainer.flat("gradients"), expected)


@pytest.mark.parametrize("pool", ["tokens", "first", "masked_mean"])
def test_outputs_are_those_of_onnx_runtime_at_every_position(pool):
    source = SequenceModel(["added", "mlp", "window"], pool)
    session = onnxruntime.InferenceSession(source.model().SerializeToString())
    trainer = trainer_of(source)
    for padding in PADDINGS:
        batch = source.batch(padding, 3, 50)
        inputs = {name: value for name, value in batch.items() if name != "labels"}
        expected = session.run(None, inputs)[0]
        for outputs in (trainer.infer(inputs), trainer.forward(batch).outputs):
            # A score beside -1e4 has lost three digits, where a whole sample is padding.
            assert_allclose(outputs["logits"], expected, 0, 0.05 if padding == "empty" else 1e-3)
