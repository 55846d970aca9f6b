"""Samples of different lengths train as their padded form does."""

import json
from pathlib import Path

import gradc
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

from cli.small_models import metrics, model
from harness import gradc as command
from harness import refusal, train

TAGGER = model(
    """g (int64[batch, length] input_ids, int64[batch, length] attention_mask) => (y) {
        rows = Gather(table, input_ids) kept = Cast<to = 1>(attention_mask)
        weights = Unsqueeze(kept, last)
        masked = Mul(rows, weights) context = ReduceSum(masked, second) both = Add(rows, context)
        y = MatMul(both, head) }""",
    {"last": np.array([2]), "second": np.array([1])},
    table=(20, 6),
    head=(6, 3),
)
RANDOM = np.random.default_rng(0)
TOKENS = [RANDOM.integers(1, 20, length) for length in [11, *RANDOM.integers(3, 12, 20)]]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(TAGGER, "net.onnx")
    gradc.save_samples(
        "ragged.npz", {"input_ids": TOKENS, "labels": [x % 3 for x in TOKENS]}, classes="abc"
    )


def padded(rows, filler):
    return np.array([np.pad(row, (0, 11 - len(row)), constant_values=filler) for row in rows])


def test_losses_and_outputs_are_those_of_padded_samples():
    ids = padded(TOKENS, 0)
    np.savez(
        "padded.npz",
        input_ids=ids,
        attention_mask=ids > 0,
        labels=padded([x % 3 for x in TOKENS], -100),
    )
    for name in ("ragged", "padded"):
        flags = f"--batch-size 4 --epochs 2 --eval-split 0.2 --metrics {name}.log"
        flags += f" --checkpoint {name}.st -o {name}"
        assert "--dim length=1..22" in train("net.onnx", flags, f"{name}.npz").stderr
        command(
            "run",
            name,
            "--checkpoint",
            f"{name}.st",
            "--inputs",
            f"{name}.npz",
            "-o",
            f"{name}.out",
        )
    for ours, expected in zip(metrics("ragged.log"), metrics("padded.log"), strict=True):
        assert ours == pytest.approx(expected, 1e-5)
    assert_allclose(load_file("ragged.out")["y"], load_file("padded.out")["y"], 1e-4, 1e-5)

    gradc.save_samples("longer.npz", {"input_ids": [[1] * 22, [2]]})
    command("run", "padded", "--inputs", "longer.npz", "-o", "out")
    assert load_file("out")["y"].shape == (2, 22, 3)
    gradc.save_samples("longer.npz", {"input_ids": [[2], [1] * 23]})
    message = refusal("run", "padded", "--inputs", "longer.npz", "-o", "out")
    assert "sample 1 " in message and "--dim length=1..23" in message


def test_a_batch_is_padded_only_to_its_longest():
    """Here padding counts: the loss is the mean of the padded samples."""
    mean = model(
        """g (float[n, t] x) => (float[n] y) {
            z = Mul(x, w) y = ReduceMean<axes = [1], keepdims = 0>(z) }""",
        {"w": np.ones(1, np.float32)},
    )
    gradc.save_samples("sound.npz", {"x": [[1.0] * length for length in (1, 2, 8, 2)]})
    program = gradc.compile(mean, loss="output:y", train="w", dim={"n": (1, 2), "t": (1, 9)})
    losses = []
    gradc.Trainer(program, learning_rate=0).fit(
        "sound.npz", shuffle=False, on_step=lambda now: losses.append(now.result.loss)
    )
    assert losses == [3 / 4, 10 / 16]


def test_padding_is_no_target_where_the_model_has_no_mask():
    words = model(
        "g (int64[n, t] input_ids) => (logits) { logits = Gather(w, input_ids) }", w=(20, 20)
    )
    trainer = gradc.Trainer(gradc.compile(words, loss="causal-lm", dim={"n": (1, 8), "t": (1, 11)}))
    gradc.save_samples("text.npz", {"input_ids": TOKENS})
    expected = trainer.evaluate({"input_ids": padded(TOKENS, 0), "labels": padded(TOKENS, -100)})
    assert trainer.evaluate("text.npz").loss == pytest.approx(expected.loss)
    gradc.save_samples("text.npz", {"input_ids": TOKENS, "label": TOKENS})
    with pytest.raises(gradc.Error, match=r"'label' in .* feeds nothing"):
        trainer.evaluate("text.npz")

    values = model("g (float[n, t] x) => (y) { y = Mul(x, w) }", w=(1,))
    trainer = gradc.Trainer(gradc.compile(values, loss="mse", dim={"n": (1, 8), "t": (1, 11)}))
    gradc.save_samples("values.npz", {"x": TOKENS, "target": TOKENS})
    with pytest.raises(gradc.Error, match="count their padding"):
        trainer.evaluate("values.npz")


def test_files_with_other_classes_are_numbered_alike():
    train("net.onnx", "--checkpoint c -o net", "ragged.npz")
    gradc.save_samples(
        "turned.npz", {"input_ids": TOKENS, "labels": [2 - x % 3 for x in TOKENS]}, classes="cba"
    )
    first, second = (
        command("eval", "net", "--checkpoint", "c", "--data", name, "--json").stdout
        for name in ("ragged.npz", "turned.npz")
    )
    assert first == second and json.loads(first)["classes"][2]["name"] == "c"
    trainer = gradc.Trainer("net", "c")
    assert [one.f1 for one in trainer.evaluate("turned.npz").classes] == [
        row["f1"] for row in json.loads(first)["classes"]
    ]
    gradc.save_samples(
        "turned.npz", {"input_ids": TOKENS, "labels": [x % 3 for x in TOKENS]}, classes="abd"
    )
    assert "'d'" in refusal("eval", "net", "--checkpoint", "c", "--data", "turned.npz")


def test_wrong_files_are_refused():
    arrays = dict(np.load("ragged.npz"))
    assert_array_equal(arrays["input_ids"], np.concatenate(TOKENS))
    for lengths in (
        arrays["input_ids.lengths"] + 1,
        -arrays["input_ids.lengths"],
        np.array([2**62] * 4),
    ):
        np.savez("bad.npz", **arrays | {"input_ids.lengths": lengths})
        assert "does not add up" in train("net.onnx", "", "bad.npz", status=1).stderr
    before = Path("bad.npz").read_bytes()
    with pytest.raises(gradc.Error, match="would replace"):
        gradc.save_samples("bad.npz", {"input_ids": TOKENS})
    assert Path("bad.npz").read_bytes() == before
    with pytest.raises(gradc.Error, match="same number"):
        gradc.save_samples("new.npz", {"input_ids": TOKENS, "labels": [1]})
