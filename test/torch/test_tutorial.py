"""The whole tutorial as it is written, and the manual's other examples that need PyTorch."""

import onnx
import pytest

from cli.small_models import mlp
from harness import BUILD, execute, inspect
from manual import follow
from ship.projects import accuracies, environment, needs_fashion


@needs_fashion
def test_tutorial(tmp_path):
    execute("cmake", "--install", BUILD, "--prefix", tmp_path / "gradc")
    env = {**environment(tmp_path / "gradc"), "PYTHONPATH": BUILD / "python"}
    printed = follow("tutorial.md", folder=tmp_path, env=env)
    before, after, exported, *_ = accuracies(printed)
    assert before < 30 < 70 < after
    assert exported == pytest.approx(after, abs=0.5)


NETWORK = """
import torch
from torch import nn
model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout())
x, logits, labels = torch.randn(5, 4), torch.randn(5, 3), torch.arange(5) % 3
example = (x,)
class FocalLoss(nn.Module):
    def forward(self, logits, labels):
        log_p = logits.log_softmax(1).gather(1, labels[:, None])
        return -((1 - log_p.exp()) ** 2 * log_p).mean()
"""


def test_export_that_keeps_batch_norm_and_dropout(tmp_path):
    follow("models.md", "BatchNorm and random layers", folder=tmp_path, given=NETWORK)
    kinds = {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
    assert {"BatchNormalization", "Dropout"} <= kinds


def test_loss_in_an_onnx_file(tmp_path):
    onnx.save(mlp(), tmp_path / "net.onnx")
    follow("training.md", "A loss in an ONNX file", folder=tmp_path, given=NETWORK)
    assert [one["name"] for one in inspect(tmp_path / "net")["inputs"]] == ["x", "labels"]


def test_exporting(tmp_path):
    env = {"PYTHONPATH": BUILD / "python"}
    follow("python.md", "Exporting a PyTorch module", folder=tmp_path, given=NETWORK, env=env)
    kinds = {node.op_type for node in onnx.load(tmp_path / "net.onnx").graph.node}
    assert {"BatchNormalization", "Dropout"} <= kinds


def test_wrapping(tmp_path):
    env = {"PYTHONPATH": BUILD / "python", "GRADC_CACHE_DIR": tmp_path}
    given = NETWORK + "import gradc.torch"
    printed = follow("python.md", "Wrapping a PyTorch module", given=given, env=env)
    assert " compiled" in printed.splitlines()
