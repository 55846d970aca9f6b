"""The jobs of docs/fine-tuning.md that need PyTorch or the model hub, and --batch on exports."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from architectures import ARCHITECTURES, Architecture
from reference import EXPORTERS, assert_matches, export, make_distinct
from safetensors.numpy import load_file
from test_published_model import download
from torch import nn

from harness import BUILD, compile_model, execute, gradc
from manual import follow

# torchvision's weights are not on the model hub. Random ones pass a signal only with real
# statistics and weak residual branches.
RANDOM_BACKBONE = """torch.manual_seed(0)
model = torchvision.models.mobilenet_v2()
for layer in model.modules():
    layer.momentum = 1.0
    if getattr(layer, "use_res_connect", False):
        torch.nn.init.constant_(layer.conv[-1].weight, 0.05)
model(torch.randn(8, 3, 1, 1) + 0.3 * torch.randn(8, 3, 128, 128))
model.eval()"""


def test_the_image_classifier_of_the_manual(tmp_path):
    execute("cmake", "--install", BUILD, "--prefix", tmp_path / "installed")
    printed = follow(
        "fine-tuning.md",
        "An image classifier with new classes",
        folder=tmp_path,
        replace={
            'model = torchvision.models.mobilenet_v2(weights="DEFAULT").eval()': RANDOM_BACKBONE
        },
        env={"CMAKE_PREFIX_PATH": tmp_path / "installed"},
    )
    assert "trainable: 2 tensors, 5,124 values" in printed
    losses = [float(loss) for loss in re.findall(r"^loss (\S+)$", printed, re.MULTILINE)]
    assert len(losses) == 3 and losses[2] < losses[0] < np.log(4)
    assert "classes 0 1 2 3 0 1 2 3" in printed

    first, last = (
        load_file(tmp_path / name) for name in ["net/model.safetensors", "further.safetensors"]
    )
    changed = {name for name in first if (first[name] != last[name]).any()}
    assert changed == {"classifier.1.weight", "classifier.1.bias"}
    images = np.fromfile(tmp_path / "more.raw", np.float32).reshape(8, 3, 224, 224)
    logits = onnxruntime.InferenceSession(tmp_path / "tuned.onnx").run(None, {"image": images})[0]
    assert logits.argmax(1).tolist() == [0, 1, 2, 3] * 2


def test_the_text_classifier_of_the_manual(tmp_path):
    for name in "onnx/model.onnx", "tokenizer.json":
        download(name)
    printed = follow("fine-tuning.md", "A text classifier from an encoder", folder=tmp_path)
    assert float(re.findall(r"eval accuracy ([\d.]+)%", printed)[-1]) > 80

    # The mean is that of the published model's tokens, without the padding.
    inputs = {
        name: array for name, array in np.load(tmp_path / "test.npz").items() if name != "labels"
    }
    hidden = onnxruntime.InferenceSession(tmp_path / "minilm.onnx").run(None, inputs)[0]
    mask = inputs["attention_mask"][..., None]
    head = load_file(tmp_path / "topics.safetensors")
    logits = (hidden * mask).sum(1) / mask.sum(1) @ head["head.weight"].T + head["head.bias"]
    ours = np.loadtxt(tmp_path / "predictions.csv", delimiter=",", skiprows=1)[:, 1:]
    np.testing.assert_allclose(ours, logits, atol=1e-4)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 12, dropout=0, batch_first=True)

    def forward(self, x):
        return self.layer(x).mean(1)


AT_BATCH_ONE = {name: ARCHITECTURES[name] for name in ["bert", "lstm_tagger", "vit"]} | {
    "encoder": Architecture(Encoder, lambda batch, length: {"x": torch.randn(batch, length, 8)})
}


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", AT_BATCH_ONE)
def test_an_export_at_batch_one_trains_on_three(name, exporter, tmp_path):
    architecture = AT_BATCH_ONE[name]
    module = make_distinct(architecture.make()).eval()
    model = export(module, architecture.sample(1, 7), tmp_path, exporter, key=f"{name}-single")
    flags = ["--loss", "cross-entropy", "--optimizer", "none", "--batch", "1..3"]
    compiled = compile_model(model, tmp_path, *flags)
    inputs = architecture.sample(3, 7)
    y = module(*inputs.values()).detach()
    assert_matches(
        module, compiled, inputs, {"labels": torch.randint(2, y.shape[:-1])}, tolerance=1e-3
    )

    freed = tmp_path / "freed.onnx"
    gradc("export", compiled, "--checkpoint", compiled / "model.safetensors", "-o", freed)
    onnx.checker.check_model(freed, full_check=True)
    arrays = {name: value.numpy() for name, value in inputs.items()}
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(freed).run(None, arrays)[0], y, atol=1e-4
    )
