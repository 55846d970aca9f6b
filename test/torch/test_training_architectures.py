"""Three optimizer steps of whole architectures give PyTorch's outputs.

Each is tried through gradc.torch.export and through one stock exporter. With GRADC_EVERY_EXPORT=1
it is tried through all three, both fresh and with distinct weights.
"""

import itertools
import os
import sys

import pytest
import torch
from architectures import ARCHITECTURES, HARDER
from reference import EXPORTERS, export, make_distinct
from three_steps import three_steps

from harness import BUILD

sys.path.insert(0, str(BUILD / "python"))
import gradc.torch

ALL = ARCHITECTURES | HARDER
WEIGHTS = ["fresh", "distinct"]


def cases(*choices):
    """Every combination, or else one for each architecture, in turn."""
    combinations = list(itertools.product(*choices))
    if os.environ.get("GRADC_EVERY_EXPORT"):
        return [(name, *one) for name in ALL for one in combinations]
    return [(name, *one) for name, one in zip(ALL, itertools.cycle(combinations), strict=False)]


def prepared(name, weights):
    module = ALL[name].make()
    if weights == "distinct":
        make_distinct(module)
    return module.eval(), ALL[name].sample(2, 7)


@pytest.mark.parametrize(("name", "weights"), cases(WEIGHTS))
def test_through_our_export(name, weights, tmp_path):
    module, inputs = prepared(name, weights)
    path = tmp_path / "model.onnx"
    gradc.torch.export(module, (*inputs.values(),), path, input_names=[*inputs], output_names=["y"])
    three_steps(module, inputs, path).assert_right()


@pytest.mark.parametrize(("name", "weights", "exporter"), cases(WEIGHTS, EXPORTERS))
def test_through_a_stock_export(name, weights, exporter, tmp_path):
    module, inputs = prepared(name, weights)
    try:
        path = export(module.requires_grad_(), inputs, tmp_path, exporter)
    except torch.onnx.OnnxExporterError:
        pytest.skip("PyTorch cannot export it")
    outcome = three_steps(module, inputs, path)
    if outcome.warnings or not outcome.is_right:
        outcome.assert_names("gradc.torch.export")
