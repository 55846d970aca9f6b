"""What is traced in place of the functions whose export would lose something.

A node in gradc's domain is out of the optimizer's reach, until `write_marks` makes it ONNX's.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradc.torch._export.marks import TRAINING
from gradc.torch._meaning import Replacements, embedding, onnx_op
from gradc.torch._refusals import Unsuitable


def _switched(op: str, inputs: list[Tensor], training: bool, **attributes: float) -> Tensor:
    marks = {TRAINING: "1" if training else "0"}
    shape = inputs[0].shape
    return onnx_op(f"gradc::{op}", inputs, shape, attrs=attributes, metadata_props=marks, version=1)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if not 0 < p < 1:  # ONNX's ratio is below 1.
        return functional.dropout(input, p, training, inplace)
    result = _switched("Dropout", [input], training, ratio=float(p))
    return input.copy_(result) if inplace else result


def _batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    channels = input.shape[1]
    like = next(each for each in (weight, bias, running_mean, input) if each is not None)
    scale = like.new_ones(channels) if weight is None else weight
    shift = like.new_zeros(channels) if bias is None else bias
    if running_mean is not None and running_var is not None:
        operands = [input, scale, shift, running_mean, running_var]
        kept = 1.0 - momentum
        return _switched(
            "BatchNormalization", operands, training, epsilon=float(eps), momentum=kept
        )
    if isinstance(channels, int):
        options = {"attrs": {"epsilon": float(eps)}, "version": 1}
        return onnx_op("gradc::BatchStatistics", [input, scale, shift], input.shape, **options)
    # The node's constant statistics could not have a size that varies.
    x = input.movedim(1, -1)
    variance, mean = torch.var_mean(x, tuple(range(x.ndim - 1)), correction=0)
    return ((x - mean) * torch.rsqrt(variance + eps) * scale + shift).movedim(-1, 1)


def _builtin_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    return _batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def _builtin_embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    padding = None if padding_idx < 0 else padding_idx
    return embedding(indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq)


def _instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if use_input_stats and running_mean is not None:
        raise Unsuitable(
            "it updates the running statistics of an instance norm",
            "Set track_running_stats=False",
        )
    # PyTorch writes the statistics back even when it has not changed them.
    mean, variance = (
        None if each is None else each.clone() for each in (running_mean, running_var)
    )
    return functional.instance_norm(input, mean, variance, weight, bias, use_input_stats, eps=eps)


def _attention(query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if query.ndim < 4:  # The exporter takes no fewer axes.
        return _attention(query[None], key[None], value[None], *args, **kwargs).squeeze(0)
    result = functional.scaled_dot_product_attention(query, key, value, *args, **kwargs)
    # Its strides depend on the kernel that PyTorch picks, which differs between the exporter's
    # stages. A later `view` would then fail in one of them.
    return result.clone(memory_format=torch.contiguous_format)


REPLACEMENTS: Replacements = {
    functional.dropout: dropout,
    functional.batch_norm: _batch_norm,
    torch.batch_norm: _builtin_batch_norm,
    torch.embedding: _builtin_embedding,
    functional.instance_norm: _instance_norm,
    functional.scaled_dot_product_attention: _attention,
}
