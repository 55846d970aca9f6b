"""Frozen weights are read in place from the compiled folder, whatever then happens to that file."""

import os
import re
import shutil
import threading
from pathlib import Path

import gradc
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from cli.small_models import model, reference
from harness import refusal, save_tensors

RANDOM = np.random.default_rng(0)
BATCH = {"x": RANDOM.standard_normal((4, 32, 6, 6), np.float32), "labels": np.arange(4) % 3}
FLAGS = {"loss": "cross-entropy", "train": ["gain", "head"]}
BUDGETS = [None, "28MB"]


def network(scale=1.0):
    """The filter is stored in another layout than ONNX's, and the matrix as it is."""
    random = np.random.default_rng(1)
    shapes = {"filter": (64, 32, 3, 3), "matrix": (1024, 2048), "head": (2048, 3)}
    weights = {name: random.normal(0, 0.03, s).astype(np.float32) for name, s in shapes.items()}
    weights["matrix"] *= np.float32(scale)
    return model(
        """net (float[4, 32, 6, 6] x) => (float[4, 3] logits) {
            a = Mul(x, gain) b = Conv(a, filter) c = Flatten(b)
            d = MatMul(c, matrix) e = Tanh(d) logits = MatMul(e, head)
        }""",
        weights,
        gain=(32, 1, 1),
    )


@pytest.fixture(scope="module", params=BUDGETS)
def original(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mapped")
    threads = 2 if request.param else None
    gradc.compile(network(), folder, memory_budget=request.param, budget_threads=threads, **FLAGS)
    return folder


@pytest.fixture
def weights(original, tmp_path):
    return Path(shutil.copytree(original, tmp_path / "net")) / "model.safetensors"


def has_budget(folder):
    return "memory_budget" in gradc.Program(folder).manifest


def logits(trainer):
    return trainer.infer({"x": BATCH["x"]})["logits"]


def resident_bytes(path):
    sizes = re.findall(
        rf"{re.escape(str(path))}\n(?:.*\n)*?Rss: +(\d+)", Path("/proc/self/smaps").read_text()
    )
    return 1024 * sum(map(int, sizes))


def test_they_stay_in_the_file(weights):
    trainer = gradc.Trainer(weights.parent)
    assert_allclose(logits(trainer), reference(network(), x=BATCH["x"])["logits"], atol=1e-5)
    trainer.load(trainer.to_bytes())
    trainer.step(BATCH)
    if has_budget(weights.parent):
        assert str(weights) in Path("/proc/self/maps").read_text()
        assert resident_bytes(weights) < 1e6
    else:
        assert resident_bytes(weights) >= 4 * 1024 * 2048
    for name, value in load_file(weights).items():
        if name in ("filter", "matrix"):
            assert_array_equal(trainer.parameter(name), value)


def test_a_write_goes_to_a_copy_where_there_is_room_for_one(weights):
    trainer, before = gradc.Trainer(weights.parent), weights.read_bytes()
    other = 2 * trainer.parameter("matrix")
    if has_budget(weights.parent):
        with pytest.raises(gradc.Error, match="no room for a copy of the frozen weight 'matrix'"):
            trainer.set_parameter("matrix", other)
        save_file(
            {n: trainer.parameter(n) for n in ["gain", "filter", "head"]} | {"matrix": other},
            weights.parent / "other",
        )
        trainer.load(weights.parent / "other")
    else:
        trainer.set_parameter("matrix", other)
    assert_allclose(logits(trainer), reference(network(2), x=BATCH["x"])["logits"], atol=1e-5)
    assert weights.read_bytes() == before


def test_an_edited_filter_is_not_taken_from_its_stale_copy(weights):
    with safe_open(weights, "numpy") as file:
        metadata = file.metadata()
    tensors = load_file(weights)
    assert len(tensors) == 5
    save_file(tensors | {"filter": 0 * tensors["filter"]}, weights.parent / "edited", metadata)
    trainer = gradc.Trainer(weights.parent)
    if has_budget(weights.parent):
        with pytest.raises(gradc.Error, match="no room for a copy of the frozen weight 'filter'"):
            trainer.load(weights.parent / "edited")
        assert logits(trainer).any()
    else:
        trainer.load(weights.parent / "edited")
        assert not logits(trainer).any()


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(4096))


@pytest.mark.parametrize("damage", [cut, overwrite])
def test_a_file_that_was_damaged_before_is_refused(weights, damage):
    damage(weights)
    with pytest.raises(
        gradc.Error, match=r"model\.safetensors' (is cut short|has another 'matrix')"
    ):
        gradc.Trainer(weights.parent)
    data = save_tensors(BATCH, weights.parent / "data")
    assert str(weights) in refusal("eval", weights.parent, "--data", data)


@pytest.mark.parametrize("damage", [cut, overwrite])
def test_a_change_between_steps_loses_nothing_that_was_learned(weights, original, damage):
    trainer, undisturbed = gradc.Trainer(weights.parent), gradc.Trainer(original)
    for one in (trainer, undisturbed):
        one.step(BATCH)
    damage(weights)
    for call in (lambda: trainer.step(BATCH), lambda: logits(trainer), trainer.to_bytes):
        with pytest.raises(
            gradc.Error, match=f"{re.escape(str(weights))}' was changed or cut short"
        ):
            call()
    assert trainer.to_bytes(trainable_only=True) == undisturbed.to_bytes(trainable_only=True)


@pytest.mark.parametrize("damage", [cut, overwrite])
def test_a_change_at_any_moment_leaves_no_wrong_weight(weights, original, damage):
    trainer, undisturbed = gradc.Trainer(weights.parent, threads=2), gradc.Trainer(original)
    timer = threading.Timer(0.02, damage, [weights])
    timer.start()
    steps = 0
    with pytest.raises(gradc.Error, match="was changed or cut short") as raised:
        while True:
            trainer.step(BATCH)
            steps += 1
    timer.join()
    if "spoiled a step" in str(raised.value):
        with pytest.raises(gradc.Error, match="load a checkpoint first"):
            trainer.to_bytes(trainable_only=True)
        return
    for _ in range(steps):
        undisturbed.step(BATCH)
    assert_array_equal(trainer.parameter("head"), undisturbed.parameter("head"))


def test_a_new_file_under_the_name_does_not_reach_a_running_trainer(weights):
    trainer = gradc.Trainer(weights.parent)
    expected = logits(trainer)
    gradc.compile(network(2), weights.parent, **FLAGS)
    assert_array_equal(logits(trainer), expected)


def test_a_run_saves_what_trained_when_its_weights_change_between_steps(weights, tmp_path):
    trainer = gradc.Trainer(weights.parent)

    def damage(progress):
        if progress.step == 2:
            cut(weights)

    with pytest.raises(gradc.Error, match=r"cut short.*saved '(.*)' at step 2") as raised:
        trainer.fit(BATCH, steps=5, checkpoint=tmp_path / "tuned", on_step=damage)
    saved = load_file(re.search(r"saved '(.*)' at", str(raised.value))[1])
    assert_array_equal(saved["head"], trainer.parameter("head"))
