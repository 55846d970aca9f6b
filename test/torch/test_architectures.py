"""Default exports of whole architectures, from both exporters."""

import math

import onnx
import pytest
import torch
from architectures import ARCHITECTURES
from reference import EXPORTERS, assert_matches, export, make_distinct
from torch import nn
from torchvision import models
from torchvision.ops import FrozenBatchNorm2d

from harness import compile_model, gradc, inspect

FIXED = [pytest.param(name, False, id=name) for name in ARCHITECTURES]
RANGED = [pytest.param(n, True, id=f"{n}-ranged") for n, a in ARCHITECTURES.items() if a.ranged]


def prepared(architecture):
    """Without running statistics of real activations, a deep network's signal would fade."""
    module = make_distinct(architecture.make())
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
    if norms:
        module.train()(*architecture.sample(8, 7).values())
    return module.eval().requires_grad_()


def pad_at_random(mask, labels):
    """On the right, and in gaps. The first token stays: PyTorch's own kinds of attention disagree
    on a query that sees nothing."""
    lengths = torch.randint(1, mask.shape[1] + 1, (len(mask), 1))
    mask.copy_((torch.arange(mask.shape[1]) < lengths) & (torch.rand(mask.shape) < 0.7))
    mask[:, 0] = 1
    if labels.shape == mask.shape:
        labels[:, 1:][(mask * torch.rand(mask.shape) < 0.3)[:, 1:]] = -100


def training_what_is_in_doubt(model):
    """The warning's remedy, for what the older exporter computed from parameters."""
    rows = inspect(model)["parameters"]
    fixed = [row["name"] for row in rows if row.get("in_doubt") and not row["trainable"]]
    return [f"--train={name}" for name in ["*", *fixed] if fixed]


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize(("name", "ranged"), FIXED + RANGED)
def test_loss_and_every_gradient(name, ranged, exporter, tmp_path):
    architecture = ARCHITECTURES[name]
    module = prepared(architecture)
    example = architecture.sample(2, 7)
    axes = None
    flags = ["--loss", "cross-entropy", "--optimizer", "none"]
    if ranged:
        has_length = "input_ids" in example
        axes = dict.fromkeys(example, {0: "batch"} | ({1: "length"} if has_length else {}))
        flags += ["--dim", "batch=1..4", *(["--dim", "length=1..19"] if has_length else [])]
    model = export(module, example, tmp_path, exporter, axes, key=name + "-ranged" * ranged)
    compiled = compile_model(model, tmp_path, *flags, *training_what_is_in_doubt(model))
    for sizes in [(1, 3), (3, 10), (4, 19)] if ranged else [(2, 7)]:
        inputs = architecture.sample(*sizes)
        y = module(*inputs.values())
        rows = y.movedim(1, -1) if y.ndim >= 4 else y
        labels = {"labels": torch.randint(rows.shape[-1], rows.shape[:-1])}
        assert_matches(module, compiled, inputs, labels, tolerance=1e-3)
        if "attention_mask" in inputs:
            pad_at_random(inputs["attention_mask"], labels["labels"])
            assert_matches(module, compiled, inputs, labels, tolerance=1e-3, steps=True)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_unet_takes_a_range_of_image_sizes(exporter, tmp_path):
    module = prepared(ARCHITECTURES["unet"])
    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    model = export(module, {"x": torch.randn(2, 3, 12, 16)}, tmp_path, exporter, axes)
    flags = ["--loss", "cross-entropy", "--optimizer", "none", "--batch", "1..3"]
    for axis in onnx.load(model).graph.input[0].type.tensor_type.shape.dim[2:]:
        flags.append(f"--dim={axis.dim_param}=8..24")
    compiled = compile_model(model, tmp_path, *flags)
    for batch, height, width in [(1, 8, 20), (3, 24, 12)]:
        labels = {"labels": torch.randint(3, (batch, height, width))}
        inputs = {"x": torch.randn(batch, 3, height, width)}
        assert_matches(module, compiled, inputs, labels, tolerance=1e-3)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_norms_without_weights_and_frozen_ones_train_nothing(exporter, tmp_path):
    frozen = FrozenBatchNorm2d(6)
    for buffer in frozen.buffers():
        buffer.uniform_(0.5, 2)
    module = nn.Sequential(
        nn.Conv2d(6, 6, 1, bias=False),
        frozen,
        nn.InstanceNorm2d(6),
        nn.ReLU(),
        nn.BatchNorm2d(6, affine=False),
        nn.LayerNorm(6, elementwise_affine=False),
        nn.LayerNorm(6),
        nn.GroupNorm(2, 6, affine=False),
    )
    model = export(module.eval(), {"x": torch.randn(2, 6, 3, 6)}, tmp_path, exporter)
    report = gradc("compile", model, "-o", tmp_path / "compiled").stderr
    assert "trainable: 3 tensors, 48 values" in report


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_fresh_vision_transformer_keeps_every_parameter(exporter, tmp_path):
    """The exporter repeats its class token for each sample, and drops biases that are zero."""
    module = models.VisionTransformer(16, 8, 1, 4, 24, 40, num_classes=5).eval()
    model = export(module, {"x": torch.randn(2, 3, 16, 16)}, tmp_path, exporter)
    trained = {
        one["name"]: one["shape"] for one in inspect(model)["parameters"] if one["trainable"]
    }
    assert trained["class_token"] == [1, 1, 24]
    assert sum(map(math.prod, trained.values())) == sum(p.numel() for p in module.parameters())


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_each_parameter_of_a_fresh_model_trains_once(exporter, tmp_path):
    """Its scales and biases are equal, so the exporter merges them, also with its own constants."""
    module = nn.Sequential(
        *(layer for _ in range(2) for layer in (nn.Conv2d(4, 4, 1), nn.GroupNorm(2, 4)))
    )
    model = export(module.eval(), {"x": torch.randn(2, 4, 3, 3)}, tmp_path, exporter)
    report = gradc("compile", model, "-o", tmp_path / "compiled").stderr
    assert "trainable: 8 tensors, 56 values" in report
