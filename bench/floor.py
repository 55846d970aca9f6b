"""The least that a step has to compute and move, counted on the PyTorch model and not on gradc."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# AdamW reads and writes a float32 weight and its two moments.
UPDATE_BYTES = 24
# Forward, a convolution's output is written, read for its statistics, read and written to be
# normalized, and read by the next layer. Its gradient takes as many passes.
ACTIVATION_PASSES = 10


def with_gradients(multiply_adds: float, *operands_train: bool) -> float:
    """The FLOPs of a product, and of one more for each operand that needs a gradient."""
    return 2 * multiply_adds * (1 + sum(operands_train))


def layer_flops(result: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, *_: Any) -> float:
    return with_gradients(result.numel() * weight[0].numel(), x.requires_grad, weight.requires_grad)


def product_flops(result: torch.Tensor, *operands: torch.Tensor) -> float:
    a, b = operands[-2:]
    return with_gradients(result.numel() * a.shape[-1], a.requires_grad, b.requires_grad)


def attention_flops(result: torch.Tensor, *operands: torch.Tensor) -> float:
    query, key, value = operands[:3]
    keys = key.shape[-2]
    scores = with_gradients(query.numel() * keys, query.requires_grad, key.requires_grad)
    scores_train = query.requires_grad or key.requires_grad
    return scores + with_gradients(result.numel() * keys, scores_train, value.requires_grad)


def lstm_flops(_: Any, x: torch.Tensor, __: Any, weights: list[torch.Tensor], *___: Any) -> float:
    matrices = sum(weight.numel() for weight in weights if weight.ndim == 2)
    return with_gradients(x.shape[:-1].numel() * matrices, True, True)


FLOPS: dict[Any, Callable[..., float]] = {
    functional.linear: layer_flops,
    functional.conv2d: layer_flops,
    functional.scaled_dot_product_attention: attention_flops,
    torch.addmm: product_flops,
    torch.matmul: product_flops,
    torch.Tensor.matmul: product_flops,
    torch.lstm: lstm_flops,
}


class Counter(TorchFunctionMode):
    """Watches a forward pass."""

    def __init__(self) -> None:
        self.flops = 0.0
        self.convolved_bytes = 0
        # Of the trained tables' elements, those that were not looked up.
        self.untouched = 0

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func in FLOPS:
            self.flops += FLOPS[func](result, *args) / (2 if kwargs.get("is_causal") else 1)
        if func is functional.conv2d:
            self.convolved_bytes += result.nbytes
        if func is functional.embedding and result.requires_grad:
            indices, table = args[:2]
            self.untouched += table.numel() - len(indices.unique()) * table.shape[1]
        return result


def count_work(module: nn.Module, *inputs: torch.Tensor) -> tuple[dict[str, float], torch.Size]:
    """Also returns the shape of the logits."""
    with Counter() as counter:
        logits = module(*inputs)
    trained = sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad)
    depthwise = any(isinstance(one, nn.Conv2d) and one.groups > 1 for one in module.modules())
    # Only depthwise networks do too little arithmetic for the traffic to hide behind it.
    activations = ACTIVATION_PASSES * counter.convolved_bytes if depthwise else 0
    work = {
        "flops": counter.flops,
        "bytes": UPDATE_BYTES * trained + activations,
        "sparse_bytes": UPDATE_BYTES * (trained - counter.untouched) + activations,
    }
    return work, logits.shape
