"""Stochastic depth and the dropout of channels draw a mask, and divide by the share that it keeps.

That is a Dropout of ones, multiplied in. So written, it is off in other runtimes without a switch.
"""

import math
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import pattern

from gradc.torch._export.marks import DOMAIN, MASK, TRAINING


def _uniform(op: Any, like: Any) -> Any:
    return op.RandomUniformLike(like, _outputs=["uniform"])


def _compared(op: Any, like: Any, chance: Any, share: Any) -> Any:
    return op.Div(op.Cast(op.Less(_uniform(op, like), chance)), share)


def _floored(op: Any, x: Any, like: Any, chance: Any, share: Any) -> Any:
    return op.Mul(op.Div(x, share), op.Floor(op.Add(_uniform(op, like), chance)))


def _number(value: ir.Value) -> float:
    tensor = ir.convenience.get_const_tensor(value)
    return float(tensor.numpy()) if tensor is not None and not tensor.shape else math.nan


def _is_dropout(
    context: Any, uniform: ir.Value, chance: ir.Value, share: ir.Value, **_: Any
) -> bool:
    draw = uniform.producer()
    assert draw is not None
    bounds = draw.attributes.get_float("low", 0), draw.attributes.get_float("high", 1)
    tolerance = 1e-2 if share.dtype and share.dtype.itemsize == 2 else 1e-6
    is_rescaled = math.isclose(_number(chance), _number(share), rel_tol=tolerance)
    return bounds == (0, 1) and 0 < _number(chance) < 1 and is_rescaled


def _dropped_ones(op: Any, like: ir.Value, chance: ir.Value, share: ir.Value, **_: Any) -> Any:
    dtype = share.dtype
    ones = op.ConstantOfShape(op.Shape(like), value=ir.tensor([1], dtype=dtype))
    ones.dtype, ones.shape = dtype, like.shape
    mask = op.Dropout(ones, ratio=1 - _number(chance), _domain=DOMAIN, _version=1)
    mask.producer().attributes.add(ir.AttrInt64(MASK, 1))
    mask.producer().metadata_props[TRAINING] = "1"
    return mask


def _times_dropped_ones(op: Any, x: ir.Value, **values: ir.Value) -> Any:
    return op.Mul(x, _dropped_ones(op, **values))


def mask_rules() -> list[pattern.RewriteRule]:
    floored = pattern.RewriteRule(_floored, _times_dropped_ones, _is_dropout)
    return [pattern.RewriteRule(_compared, _dropped_ones, _is_dropout), *floored.commute()]
