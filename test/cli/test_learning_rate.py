"""Without --lr, the rate suits the weights that a run starts with."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

from cli.small_models import CLASSIFY, metrics, model
from harness import compile_model, save_tensors, train

pytestmark = pytest.mark.usefixtures("here")
WIDTH = 64
TEXT = """g (float[batch, 6] x) => (float[batch, 7] y) {
    a = MatMul(x, first)  b = Tanh(a)  c = MatMul(b, w1)  d = Tanh(c)  e = MatMul(d, w2)
    f = Tanh(e)  y = Gemm(f, last, bias) }"""
DRAWS = {
    "normal": lambda random: random.normal(0, 0.03, (WIDTH, WIDTH)),
    "positive": lambda random: random.uniform(0, 0.03, (WIDTH, WIDTH)),
    "orthogonal": lambda random: np.linalg.qr(random.normal(size=(WIDTH, WIDTH)))[0],
    "scaled rows": lambda random: random.normal(
        0, random.uniform(0, 0.05, (WIDTH, 1)), (WIDTH,) * 2
    ),
    "zeros": lambda random: np.zeros((WIDTH, WIDTH)),
}


def correlated(random):
    """As training leaves a matrix: its rows share a few directions."""
    weights = random.normal(size=(WIDTH, 16)) @ random.normal(size=(16, WIDTH))
    return 0.032 * weights / weights.std()


def weights_from(draw):
    random = np.random.default_rng(1)
    return {name: draw(random).astype(np.float32) for name in ["w1", "w2"]}


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    source = model(TEXT, weights_from(correlated), first=(6, WIDTH), last=(WIDTH, 7), bias=(7,))
    return compile_model(source, tmp_path_factory.mktemp("net"), *CLASSIFY, "--classes", 3)


def first_moves(folder, flags):
    """AdamW's first step moves each weight by its rate."""
    printed = train(folder, f"--steps 1 --weight-decay 0 --checkpoint c {flags}").stderr
    before, after = load_file(folder / "model.safetensors"), load_file("c")
    return {name: np.abs(after[name] - before[name]).max() for name in before}, printed


@pytest.mark.parametrize(
    ("flags", "own", "added"),
    [
        ("", {"w1": 1e-4, "w2": 1e-4}, 1e-3),
        ("--lr .01", {"w1": 0.01, "w2": 0.01}, 0.01),
        ("--lr-scale w*=3 --lr-scale w2=0", {"w1": 3e-4, "w2": 0}, 1e-3),
    ],
)
def test_pretrained_layers_move_less_than_new_ones(pretrained, flags, own, added):
    moves, printed = first_moves(pretrained, flags)
    for name, rate in own.items():
        assert_allclose(moves.pop(name), rate, 1e-2)
    moves.pop("first")
    assert_allclose(list(moves.values()), [added] * 2, 1e-2)
    assert ("learning rate: 0.0001" in printed) == ("--lr " not in flags)


@pytest.mark.parametrize("draw", DRAWS)
def test_fresh_weights_get_the_full_rate(pretrained, draw):
    save_tensors(load_file(pretrained / "model.safetensors") | weights_from(DRAWS[draw]), "fresh")
    train(pretrained, "--steps 1 --init fresh --metrics m")
    assert metrics("m")[0]["lr"] == 1e-3


def test_a_resumed_run_keeps_its_rates_until_one_is_given(pretrained):
    train(pretrained, "--steps 7 --checkpoint whole --lr-scale w1=2 --threads 2")
    train(pretrained, "--steps 3 --checkpoint c --lr-scale w1=2 --threads 1")
    train(pretrained, "--steps 7 --checkpoint c --resume")
    assert Path("c").read_bytes() == Path("whole").read_bytes()
    printed = train(pretrained, "--steps 8 --checkpoint c --resume --lr .01").stderr
    assert "learning rate: 0.01, and 0.02 for w1\n" in printed


def test_a_pattern_that_matches_nothing_is_refused(pretrained):
    assert "'absent*'" in train(pretrained, "--lr-scale absent*=2", status=1).stderr
