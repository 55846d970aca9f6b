"""Custom autograd functions whose backward multiplies each element's gradient by a slope.

Straight-through estimators, gradient reversal and fused activations are such. Plain ops and
`detach` can state them: y + slope * (x - x.detach()) has the value of y, and that gradient.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.autograd.function import Function, _SingleLevelFunction
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import CheckpointFunction

from gradc.torch._refusals import Unsuitable

Handler = Callable[[type, Callable[..., Any], tuple[Any, ...]], Any]
"""Takes the function's class, its own `apply`, and the arguments."""


def is_op(kind: type) -> bool:
    """PyTorch has a function for each op of torch.library, such as our own nodes, and for
    torch.cond. Their backward is the derivative."""
    is_control_flow = kind.__module__.startswith("torch._higher_order_ops")
    return is_control_flow or kind.__name__.startswith("GeneratedBackwardFor")


def lost_backward(name: str) -> Unsuitable:
    return Unsuitable(
        f"the backward of the custom autograd function {name} would be lost",
        "Write it with plain ops: g + (y - g).detach() has the value of y and the gradient of g",
    )


@contextlib.contextmanager
def handling_functions(handler: Handler) -> Iterator[None]:
    """A call of one reaches no torch function mode. `Function.apply` is often stored under another
    name, but it hands on to its base class, so the handler goes there. In a PyTorch where it is
    built in, a stored one escapes the handler, and its backward is reported as lost."""
    thread = threading.current_thread()
    built_in = vars(torch._C._FunctionBase)["apply"]
    owner = Function if vars(Function)["apply"] is built_in else _SingleLevelFunction

    def apply(kind: Any, *args: Any, **kwargs: Any) -> Any:
        own = built_in.__get__(None, kind)
        if kwargs or is_op(kind) or threading.current_thread() is not thread:
            return own(*args, **kwargs)
        if kind is CheckpointFunction:  # It only saves memory.
            function, _, *operands = args
            return function(*operands)
        return handler(kind, own, args)

    with mock.patch.object(owner, "apply", classmethod(apply)):
        yield


class _WithoutAutograd(TorchFunctionMode):
    """A backward that runs autograd itself can reach parameters that are not its arguments."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor) and result.grad_fn and torch.is_grad_enabled():
            raise Unsuitable("its backward runs autograd")
        return result


def with_slopes(y: Any, args: tuple[Any, ...]) -> Tensor | None:
    """The function's result `y` in plain ops, or None if it cannot be elementwise."""
    inputs = {at: x for at, x in enumerate(args) if isinstance(x, Tensor) and x.requires_grad}
    if not isinstance(y, Tensor) or y.grad_fn is None:
        return None
    if any(x.shape != y.shape for x in inputs.values()):
        return None
    try:
        ones = torch.ones_like(y)
        with _WithoutAutograd():
            slopes = _backward(y, ones)
    except (Unsuitable, RuntimeError):
        return None
    result = y.detach()
    for at, x in inputs.items():
        if (slope := slopes[at]) is not None:
            result = result + (slope.detach() * (x - x.detach())).to(y.dtype)
    return result


def has_slopes(apply: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    """Tries the backward on real values. Gradients of all sizes show one that clips."""
    copies = [
        x.detach().clone().requires_grad_(x.is_floating_point()) if isinstance(x, Tensor) else x
        for x in args
    ]
    with torch.enable_grad():
        y = apply(*copies)
    slopes = _backward(y, torch.ones_like(y))
    for scale in (1e-3, 1e3):
        gradient = scale * torch.randn_like(y)
        for slope, found in zip(slopes, _backward(y, gradient.clone()), strict=True):
            if slope is not None and found is not None and slope.shape == y.shape:
                error = torch.dist(
                    found.nan_to_num(0, 0, 0), (slope * gradient).nan_to_num(0, 0, 0)
                )
                if error > 10 * torch.finfo(y.dtype).eps * found.nan_to_num(0, 0, 0).norm():
                    return False
    return True


def _backward(y: Tensor, gradient: Tensor) -> tuple[Tensor | None, ...]:
    context: Any = y.grad_fn
    with torch.no_grad():
        gradients = context.apply(gradient)
    return gradients if isinstance(gradients, tuple) else (gradients,)
