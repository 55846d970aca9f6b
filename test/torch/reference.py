"""Exports PyTorch modules, and compares compiled losses and gradients with PyTorch's in float64.

Exports are slow. While the models stay the same, GRADC_EXPORTS may name a folder that keeps them.
"""

import copy
import os
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import nn
from torch.nn import functional

from harness import BUILD, run

sys.path.insert(0, str(BUILD / "python"))
import gradc

EXPORTERS = ["dynamo", "torchscript"]


def make_distinct(module):
    """Gives each parameter element a value of its own, by which it is found again in an export."""
    parameters = list(module.parameters())
    with torch.no_grad():
        for parameter in parameters:
            parameter += 0.03 * torch.randn_like(parameter)
        values = nn.utils.parameters_to_vector(parameters).numpy()
        bits = np.abs(values).view(np.int32)
        order = np.argsort(bits)
        ramp = np.arange(bits.size, dtype=np.int32)
        bits[order] = np.maximum.accumulate(bits[order] - ramp) + ramp
        distinct = torch.from_numpy(np.copysign(bits.view(np.float32), values))
        sizes = [parameter.numel() for parameter in parameters]
        for parameter, part in zip(parameters, distinct.split(sizes), strict=True):
            parameter.copy_(part.view_as(parameter))
    return module


def export(module, inputs, folder, exporter="torchscript", axes=None, key=None, **options):
    """`axes` maps an input to the names of its dynamic axes, as in {"x": {0: "batch"}}."""
    kept = os.environ.get("GRADC_EXPORTS") if key else None
    path = Path(kept or folder) / f"{key or 'model'}-{exporter}.onnx"
    if kept and path.exists():
        return path
    if axes and exporter == "dynamo":
        options["dynamic_shapes"] = [axes.get(name) for name in inputs]
    elif axes:
        options["dynamic_axes"] = axes
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=["y"],
            dynamo=exporter == "dynamo",
            verbose=False,
            **options,
        )
    return path


def cross_entropy(y, labels, **options):
    return functional.cross_entropy(y if y.ndim >= 4 else y.movedim(-1, 1), labels, **options)


def cast(tensor, dtype):
    return tensor.to(dtype) if tensor.is_floating_point() else tensor


def flat(tensors):
    return np.concatenate([tensor.detach().numpy().ravel() for tensor in tensors])


@dataclass
class Outcome:
    y: np.ndarray
    loss: float
    gradients: dict


def outcome_of(module, inputs, labels, loss, dtype):
    module = copy.deepcopy(module).to(dtype)
    y = module(*(cast(value, dtype) for value in inputs.values()))
    value = loss(y, *(cast(label, dtype) for label in labels.values()))
    value.backward()
    gradients = {
        name: (torch.zeros_like(p) if p.grad is None else p.grad).double().numpy()
        for name, p in module.named_parameters()
    }
    return Outcome(y.detach().double().numpy(), value.item(), gradients)


def norms_after_convolutions(module, inputs):
    """The pairs that an exporter may fold into one convolution."""
    made_by = {}
    pairs = []
    hooks = []
    for layer in module.modules():
        if isinstance(layer, nn.modules.conv._ConvNd):
            hook = layer.register_forward_hook(lambda conv, _, y: made_by.update({y: conv}))
            hooks.append(hook)
        elif isinstance(layer, nn.modules.batchnorm._BatchNorm):
            hook = layer.register_forward_pre_hook(
                lambda norm, x: pairs.append((made_by.get(x[0]), norm))
            )
            hooks.append(hook)
    if not module.training:
        with torch.no_grad():
            module(*inputs.values())
    for hook in hooks:
        hook.remove()
    return [(conv, norm) for conv, norm in pairs if conv is not None]


def unfold(conv, norm, weights, gradients):
    """Yields the gradients of a folded pair's own parameters, by the chain rule."""

    def gradient_of(value):
        for name, gradient in gradients.items():
            if gradient.shape == value.shape and np.allclose(weights[name], value, 1e-4, 1e-6):
                return gradient
        return None

    w, gamma, beta = (p.detach().numpy() for p in (conv.weight, norm.weight, norm.bias))
    shift = (0 if conv.bias is None else conv.bias.detach().numpy()) - norm.running_mean.numpy()
    deviation = np.sqrt(norm.running_var.numpy() + norm.eps)
    scale = gamma / deviation
    others = tuple(range(1, w.ndim))
    if conv.transposed or (dw := gradient_of(w * np.expand_dims(scale, others))) is None:
        return
    db = gradient_of(beta + shift * scale)
    assert db is not None, "the bias of a folded convolution does not train"
    yield conv.weight, dw * np.expand_dims(scale, others)
    yield norm.weight, ((dw * w).sum(others, dtype=np.float64) + db * shift) / deviation
    yield norm.bias, db
    if conv.bias is not None:
        yield conv.bias, db * scale


def gradients_by_parameter(module, inputs, compiled, results):
    """Undoes the exporter's renaming, transposing, reordering, copying and folding."""
    weights = load_file(compiled / "model.safetensors")
    gradients = {name: results[f"grad/{name}"] for name in weights if f"grad/{name}" in results}
    values = flat(module.parameters())
    order = np.argsort(values)
    ordered = values[order]
    total = np.zeros(values.size)
    strangers = {}
    for name, gradient in gradients.items():
        wanted = weights[name].ravel()
        places = order[np.searchsorted(ordered, wanted).clip(max=values.size - 1)]
        if np.array_equal(values[places], wanted):
            np.add.at(total, places, gradient.ravel())
        else:
            strangers[name] = gradient

    ends = np.cumsum([p.numel() for p in module.parameters()])
    parts = dict(zip(module.parameters(), np.split(total, ends[:-1]), strict=True))
    folded = 0
    for conv, norm in norms_after_convolutions(module, inputs):
        unfolded = dict(unfold(conv, norm, weights, strangers))
        parts.update(unfolded)
        folded += 2 * bool(unfolded)
    assert len(strangers) == folded, (
        f"some of these train, but are no parameters: {list(strangers)}"
    )
    return {name: parts[p].reshape(p.shape) for name, p in module.named_parameters()}


def results_of_a_step(compiled, tensors, names):
    """A step writes no outputs, and so may leave out more than `gradc run` does."""
    trainer = gradc.Trainer(compiled)
    results = {"loss": trainer.train_step(tensors).loss}
    trained = [name.removeprefix("grad/") for name in names if name.startswith("grad/")]
    return results | {f"grad/{name}": trainer.gradient(name) for name in trained}


def assert_matches(
    module, compiled, inputs, labels, loss=cross_entropy, tolerance=1e-4, steps=False
):
    """A tensor may be off by the tolerance, by three times PyTorch's own float32 error, or by 1e-6
    of the largest gradient. With `steps`, the loss and the gradients are those of a step."""
    tensors = {name: value.numpy() for name, value in (inputs | labels).items()}
    results = run(compiled, tensors, "--gradients")
    if steps:
        results |= results_of_a_step(compiled, tensors, results)
    exact = outcome_of(module, inputs, labels, loss, torch.float64)
    single = outcome_of(module, inputs, labels, loss, torch.float32)
    norm = np.linalg.norm
    noise = 1e-6 * max(norm(gradient) for gradient in exact.gradients.values())
    rows = [("y", results["y"], exact.y, single.y, 0)]
    rows.append(("loss", results["loss"], exact.loss, single.loss, 0))
    for name, gradient in gradients_by_parameter(module, inputs, compiled, results).items():
        rows.append((name, gradient, exact.gradients[name], single.gradients[name], noise))
    wrong = [
        f"{name}: error {norm(ours - right):.1e}, norm {norm(right):.1e}"
        for name, ours, right, theirs, floor in rows
        if not norm(ours - right) <= max(tolerance * norm(right), 3 * norm(theirs - right), floor)
    ]
    assert not wrong, f"{len(wrong)} of {len(rows)} differ:\n" + "\n".join(wrong)
