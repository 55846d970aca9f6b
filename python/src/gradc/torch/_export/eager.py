"""Runs the model in PyTorch, to check what a trace cannot show."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.onnx import ONNXProgram
from torch.utils import _pytree as pytree

from gradc._errors import Error
from gradc.torch._attributes import Attributes
from gradc.torch._export.arguments import Example
from gradc.torch._export.functions import handling_functions, has_slopes, lost_backward
from gradc.torch._export.refusal import Refusal
from gradc.torch._refusals import Unsuitable

Modes = Mapping[str, bool]
"""The `training` flag of each module, by its path."""


@contextlib.contextmanager
def in_modes(model: nn.Module, modes: Modes) -> Iterator[None]:
    """Afterwards, every attribute of every module is as it was."""
    modules = dict(model.named_modules())
    restore = Attributes(modules).snapshot()
    try:
        for path, training in modes.items():
            modules[path].training = training
        yield
    finally:
        restore()


def _run_on_copies(model: nn.Module, example: Example) -> list[Tensor]:
    """The outputs in PyTorch. Use it within `in_modes`, which puts the buffers back."""
    for module in model.modules():
        module._buffers.update({name: b.clone() for name, b in module.named_buffers(recurse=False)})
    devices = {tensor.get_device() for tensor in example.tensors} - {-1}
    with torch.no_grad(), torch.random.fork_rng(devices):
        result = example.call(model, [tensor.clone() for tensor in example.tensors])
    return [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, Tensor)]


def check_repeatable(model: nn.Module, example: Example, modes: Modes, attribute: str) -> None:
    """Caches and settings that a first call fills in are harmless. A recurrent state is not."""
    with in_modes(model, modes):
        first, second = (_run_on_copies(model, example) for _ in range(2))
    try:
        torch.testing.assert_close(first, second, equal_nan=True)
    except AssertionError:
        path, _, name = attribute.rpartition(".")
        reason = f"it keeps a state between calls, such as its attribute '{name}'"
        raise Refusal(path, Unsuitable(reason, "Make that an input and an output")) from None


def check_slopes(model: nn.Module, example: Example, modes: Modes, paths: dict[type, str]) -> None:
    """`paths` has the custom functions that the trace took for elementwise."""

    def check(kind: type, apply: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        if kind in paths and not has_slopes(apply, args):
            raise Refusal(paths[kind], lost_backward(kind.__name__))
        return apply(*args)

    with in_modes(model, modes), handling_functions(check):
        _run_on_copies(model, example)


def compare_with_pytorch(program: ONNXProgram, model: nn.Module, example: Example) -> None:
    with in_modes(model, {path: False for path, _ in model.named_modules()}):
        expected = _run_on_copies(model, example)
    outputs = program(*example.tensors)
    program.release()
    for value, ours, right in zip(program.model.graph.outputs, outputs, expected, strict=True):
        tolerance = 5e-2 if right.element_size() == 2 else 1e-3
        ours, right = (each.cpu().double().nan_to_num(0, 0, 0) for each in (ours, right))
        if torch.dist(ours, right) > tolerance * max(float(torch.linalg.vector_norm(right)), 1e-3):
            raise Error(f"in ONNX Runtime, the output '{value.name}' differs from PyTorch's")
