"""Against what ONNX Runtime training 1.19.2 did and wrote in ort/record.py."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

from cli.small_models import CLASSIFY, metrics
from harness import ROOT, compile_model, execute, gradc, inspect, refusal

pytestmark = pytest.mark.usefixtures("here")
ORT = Path(__file__).parent / "ort"
HALFWAY = ORT / "halfway.ckpt"
AS_RECORDED = ["--freeze", "b1", "--loss-option", "reduction=sum"]
LOSSES = json.loads((ORT / "losses.json").read_text())


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    flags = [*CLASSIFY, "--optimizer", "adamw-ort", *AS_RECORDED]
    return compile_model(ORT / "model.onnx", tmp_path_factory.mktemp("ort"), *flags)


def losses(source, *flags):
    recorded = ["--batch-size", 8, "--no-shuffle", "--schedule", "linear", "--warmup", 10]
    recorded += ["--accumulate", 2, "--clip-norm", 5]
    gradc("train", source, "--data", ORT / "data.npz", "--metrics", "m", *recorded, *flags)
    return [line["loss"] for line in metrics("m")]


def test_loss_curve_follows(net):
    assert_allclose(losses(net, "--steps", 100, "--lr", 0.02), LOSSES, rtol=1e-4)
    assert 10 < sum(line["gradient_norm"] > 5 for line in metrics("m")) < 90


def test_checkpoint_continues(net):
    flags = ["--init", HALFWAY, "--steps", 50, "--checkpoint", "c"]
    assert_allclose(losses(ORT / "model.onnx", *AS_RECORDED, *flags), LOSSES[50:], rtol=1e-4)
    gradc("convert", net, "--checkpoint", HALFWAY, "-o", "c")
    Path("m").unlink()
    resumed = losses(net, "--checkpoint", "c", "--resume", "--steps", 100)
    assert_allclose(resumed, LOSSES[50:], rtol=1e-4)
    for report in (inspect(HALFWAY), inspect("c")):
        assert report["properties"].items() >= {"epoch": 5, "best": 0.25, "note": "halfway"}.items()


def test_checkpoint_that_cannot_continue_says_why(net, mlp):
    Path("cut").write_bytes(HALFWAY.read_bytes()[:-40])
    for folder, checkpoint, cause in [
        (net, ORT / "nominal.ckpt", "nominal"),
        (net, "cut", "cut short"),
        (mlp, HALFWAY, "'b1' trains here"),
    ]:
        assert cause in refusal("convert", folder, "--checkpoint", checkpoint, "-o", "c")


def test_external_data(net):
    """In the layout that ONNX Runtime uses past 1.8 GB."""
    tensor = {"name": "b2", "dims": [3], "data_type": 1, "external_data_offset": 8}
    state = {"requires_grad_params": [tensor], "has_external_data": True}
    Path("big.json").write_text(json.dumps({"version": 2, "module_state": state}))
    execute("flatc", "--binary", ROOT / "train/data/OrtCheckpoint.fbs", "big.json")
    words = ["convert", net, "--checkpoint", "big.bin", "-o", "c"]
    assert "big.bin.data" in refusal(*words)
    np.arange(5, dtype=np.float32).tofile("big.bin.data")
    gradc(*words)
    assert load_file("c")["b2"].tolist() == [2, 3, 4]
