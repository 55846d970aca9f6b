"""CTC and the contrastive loss, against PyTorch's in float64."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

from cli.small_models import metrics, model
from harness import compile_model, gradc, refusal, run, save_model, save_tensors

RANDOM = np.random.default_rng(0)
FRAMES = model("g (float[n, t, 5] x) => (float[n, t, 5] y) { y = Mul(x, w) }", w=(5,))
CTC = ["--loss", "ctc", "--dim", "n=1..8", "--dim", "t=1..40", "--input-grad", "x"]
TARGETS = [[1, 2, 3], [2, 2, 2], [], [4], [1, 1, 2, 2, 3], [3, 4, 3, 4]]


def padded(targets, width=7):
    return np.array([target + [-100] * (width - len(target)) for target in targets])


def assert_same(compiled, inputs, loss_of, weight):
    results = run(compiled, inputs, "--gradients")
    x = torch.tensor(inputs["x"], dtype=torch.float64, requires_grad=True)
    w = torch.tensor(
        np.frombuffer(weight.raw_data, np.float32), dtype=torch.float64, requires_grad=True
    )
    (loss := loss_of(x * w)).backward()
    assert_allclose(results["loss"], loss.item(), 1e-5)
    assert_allclose(results["grad/x"], x.grad, 1e-3, 1e-5)
    assert_allclose(results["grad/w"], w.grad, 1e-3, 1e-4)


def ctc_of(targets, lengths, **options):
    flat = torch.tensor([label for target in targets for label in target], dtype=torch.int64)
    counts = [len(target) for target in targets]
    return lambda y: functional.ctc_loss(
        y.log_softmax(-1).transpose(0, 1), flat, lengths, counts, **options
    )


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_ctc_matches_with_repeated_empty_and_impossible_targets(reduction, tmp_path):
    options = ["--loss-option", f"reduction={reduction}", "--loss-option", "zero-infinity=on"]
    compiled = compile_model(FRAMES, tmp_path, *CTC, *options)
    for frames, lengths in [
        (40, None),
        (9, [9, 5, 0, 1, 7, 4]),
        (9, [2, 4, 3, 0, 6, 9]),
        (1, None),
    ]:
        inputs = {
            "x": RANDOM.normal(0, 3, (6, frames, 5)).astype(np.float32),
            "labels": padded(TARGETS),
        }
        inputs |= {"input_lengths": np.array(lengths)} if lengths else {}
        loss = ctc_of(TARGETS, lengths or [frames] * 6, reduction=reduction, zero_infinity=True)
        assert_same(compiled, inputs, loss, FRAMES.graph.initializer[0])


def test_ctc_is_infinite_for_an_impossible_target_and_refuses_the_blank(tmp_path):
    compiled = compile_model(FRAMES, tmp_path, *CTC)
    x = RANDOM.normal(size=(2, 4, 5)).astype(np.float32)
    assert run(compiled, {"x": x, "labels": padded([[1], [2, 2, 2]])})["loss"] == np.inf
    gaps = run(compiled, {"x": x, "labels": np.array([[-100, 1, -100, 2], [3, -100, -100, -100]])})
    assert gaps["loss"] == run(compiled, {"x": x, "labels": padded([[1, 2], [3]])})["loss"]
    for labels, cause in [([[1, 0], [2]], "blank"), ([[1], [2, 2, 2]], "zero-infinity")]:
        data = save_tensors({"x": x, "labels": padded(labels)}, tmp_path / "data")
        assert cause in refusal("train", compiled, "--data", data, "--checkpoint", tmp_path / cause)
    gradc("check", save_model(FRAMES, tmp_path), *CTC)
    gradc("bench", compiled, "--steps", 2)


def test_ctc_counts_the_frames_that_a_mask_leaves(tmp_path):
    strided = model(
        """g (float[n, t, 5] x, int64[n, t] attention_mask) => (y) {
            z = Mul(x, w) across = Transpose<perm = [0, 2, 1]>(z)
            pooled = AveragePool<kernel_shape = [3], strides = [2]>(across)
            y = Transpose<perm = [2, 0, 1]>(pooled) }""",
        w=(5,),
    )
    compiled = compile_model(strided, tmp_path, *CTC[:4], "--dim", "t=3..40", *CTC[-2:])
    lengths, targets = [20, 9, 12], TARGETS[:1] + TARGETS[2:4]
    inputs = {
        "x": RANDOM.normal(size=(3, 20, 5)).astype(np.float32),
        "attention_mask": (np.arange(20) < np.array(lengths)[:, None]).astype(np.int64),
        "labels": padded(targets),
    }
    loss = ctc_of(targets, [(length - 3) // 2 + 1 for length in lengths])
    pooled = lambda z: loss(functional.avg_pool1d(z.mT, 3, 2).mT)  # noqa: E731
    assert_same(compiled, inputs, pooled, strided.graph.initializer[0])


TOKENS = model(
    "g (float[n, 4, 5] x, int64[n, 4] attention_mask) => (float[n, 4, 5] y) { y = Mul(x, w) }",
    w=(5,),
)
PAIRS = ["--loss", "contrastive", "--dim", "n=1..12"]


def contrastive(vectors, scale=20, both=False):
    units = functional.normalize(vectors)
    scores, own = scale * units[::2] @ units[1::2].T, torch.arange(len(vectors) // 2)
    losses = [functional.cross_entropy(side, own) for side in [scores, scores.T][: 1 + both]]
    return sum(losses) / len(losses)


@pytest.mark.parametrize("options", [[], ["temperature=0.5", "symmetric=on", "pooling=cls"]])
def test_contrastive_matches(options, tmp_path):
    flags = [word for option in options for word in ("--loss-option", option)]
    compiled = compile_model(TOKENS, tmp_path, *PAIRS, "--input-grad", "x", *flags)
    for rows in (12, 6, 2):
        mask = torch.arange(4) < torch.randint(1, 5, (rows, 1))
        inputs = {
            "x": RANDOM.normal(size=(rows, 4, 5)).astype(np.float32),
            "attention_mask": mask.long().numpy(),
        }

        def loss_of(y, mask=mask):
            return (
                contrastive(y[:, 0], 2, True)
                if options
                else contrastive((y * mask[..., None]).sum(1))
            )

        assert_same(compiled, inputs, loss_of, TOKENS.graph.initializer[0])


def test_a_pair_stays_together_through_shuffling_and_splitting(tmp_path):
    """Partners are equal and all else is far apart, so one broken pair shows in the loss."""
    same = model(
        "g (float[n, 64] x) => (float[n, 64] y) { y = Mul(x, w) }", {"w": np.ones(64, np.float32)}
    )
    x = np.eye(64, dtype=np.float32)[:23].repeat(2, 0)
    data, log = save_tensors({"x": x}, tmp_path / "data"), tmp_path / "log"
    command = [
        "train",
        save_model(same, tmp_path),
        "--data",
        data,
        "--loss",
        "contrastive",
        "--train",
        "w",
    ]
    flags = ["--epochs", 2, "--eval-split", 0.3, "--metrics", log, "-o", tmp_path / "net"]
    printed = gradc(*command, "--batch-size", 8, *flags, "--checkpoint", tmp_path / "c").stderr
    assert "16 pairs in batches of 4" in printed
    assert max(line.get("eval_loss", 0) + line["loss"] for line in metrics(log)) < 1e-6
    assert "cannot be 7" in refusal(*command, "--batch-size", 7)
    assert run(tmp_path / "net", {"x": x[:3]}).keys() == {"y"}
    save_tensors({"x": x[1:]}, data)
    assert "45 rows" in refusal(*command)
    gradc("check", command[1], *PAIRS, "--train", "w")
