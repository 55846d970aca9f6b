"""From a call to compiled code that is known to agree with PyTorch."""

import contextlib
import functools
import hashlib
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import torch
from torch import Tensor

from gradc._compile import Flag, compile_cached, find_cached
from gradc.torch._call import Call
from gradc.torch._compiled import Compiled
from gradc.torch._eager import Outcome, run_eagerly
from gradc.torch._refusals import Unsuitable, quietly, summary
from gradc.torch._trace import DROPOUT_SWITCH, digest, input_name, to_onnx, trace

# These catch a meaning that was lost, and let through an activation that rounds across a kink.
_OUTPUT_TOLERANCE = 1e-3
_GRADIENT_TOLERANCE = 1e-2
_HALF_TOLERANCE = 5e-2


def build(call: Call, cache: Path | None) -> Compiled:
    with _stage("it fails in PyTorch"):
        signature, expected = run_eagerly(call)
    with _stage("torch.export cannot trace it"):
        traced = trace(call, signature)
        key = f"{_exporter_digest()}{digest(traced)}{signature.differentiable}"

    program = find_cached(key, cache)
    if program is None:
        with _stage("PyTorch cannot write it as ONNX"):
            model = to_onnx(traced, call, signature)
        drops = any(value.name == DROPOUT_SWITCH for value in model.graph.input)
        wanted = list(map(input_name, signature.differentiable))
        flags: dict[str, Flag] = {
            "input_grad": wanted,
            "forward_only": not wanted and not drops,
            "unbiased_running_variance": True,
        }
        with _stage("gradc cannot compile it"):
            program = compile_cached(key, cache, model, flags)
    if any("?" in str(output.shape) for output in program.outputs.values()):
        raise Unsuitable("the shape of an output depends on the values of a tensor")
    with _stage("its compiled code fails"):
        _check(call, Compiled(program, signature), expected)
    return Compiled(program, signature)


@functools.cache
def _exporter_digest() -> str:
    """Covers all the code that turns a trace into a model and flags."""
    parts = [metadata.version(package) for package in ("torch", "onnx", "onnx-ir", "onnxscript")]
    parts += [path.read_text() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


@contextlib.contextmanager
def _stage(problem: str) -> Iterator[None]:
    """Any failure is a reason to stay in PyTorch."""
    try:
        with quietly():
            yield
    except Unsuitable:
        raise
    except Exception as error:
        raise Unsuitable(f"{problem}: {summary(error)}") from None


def _check(call: Call, compiled: Compiled, expected: Outcome) -> None:
    tensors = [tensor.detach() for tensor in call.tensors]
    for index in expected.gradients:
        tensors[index].requires_grad_()
    outputs = compiled.apply(tensors, seed=None)
    for at, (ours, right) in enumerate(zip(outputs, expected.outputs, strict=True)):
        _compare(f"its output {at}", ours.detach(), right, _OUTPUT_TOLERANCE)
    if not expected.gradients:
        return
    seeded = [
        (y, seed) for y, seed in zip(outputs, expected.seeds, strict=True) if seed is not None
    ]
    gradients = torch.autograd.grad(
        [output for output, _ in seeded],
        [tensors[index] for index in expected.gradients],
        [seed for _, seed in seeded],
    )
    # Some gradients are exactly zero, such as that of a bias before a norm, and come out as noise.
    largest = max(map(_norm, expected.gradients.values()))
    for ours, (index, right) in zip(gradients, expected.gradients.items(), strict=True):
        what = f"the gradient of {call.names[index]}"
        _compare(what, ours, right, _GRADIENT_TOLERANCE, scale=largest / 100)


def _norm(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor.nan_to_num(0, 0, 0), dtype=torch.float64))


def _compare(what: str, ours: Tensor, right: Tensor, tolerance: float, scale: float = 1e-3) -> None:
    """`scale` stands in for the norm of a smaller tensor."""
    if not right.is_floating_point():
        if not torch.equal(ours, right):
            raise Unsuitable(f"{what} differs from PyTorch's")
        return
    if right.element_size() == 2:
        tolerance = _HALF_TOLERANCE
    if (right.isfinite() & ~ours.isfinite()).any():
        raise Unsuitable(f"{what} is not finite, and PyTorch's is")
    error = _norm(ours - right) / max(_norm(right), scale, 1e-30)
    if error > tolerance:
        raise Unsuitable(f"{what} differs from PyTorch's by {error:.1e} of its norm")
