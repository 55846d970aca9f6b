"""--batch on exports that were made for one sample."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from architectures import ARCHITECTURES, Architecture
from reference import EXPORTERS, assert_matches, export, make_distinct
from torch import nn

from harness import compile_model, gradc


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
