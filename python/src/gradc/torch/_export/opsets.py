"""Opsets from before the exporter's own. ONNX's converter would drop the marks, and it has no way
back for common ops."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from gradc._errors import Error
from gradc.torch._refusals import summary

EXPORTERS_OLDEST = 18
OLDEST = 14


def convert_down(model: ir.Model, version: int) -> None:
    model.opset_imports[""] = version
    for node in list(model.graph.all_nodes()):
        node.version = None
        adapter = _ADAPTERS.get("Reduce" if node.op_type.startswith("Reduce") else node.op_type)
        if node.domain or _since(node.op_type, version) == _since(node.op_type, EXPORTERS_OLDEST):
            continue
        if adapter:
            adapter(node)
        if node.graph is not None:
            _drop_newer_defaults(node, version)
    for node in list(model.graph.all_nodes()):
        (first, *_), graph = node.outputs, node.graph
        if (
            node.op_type == "Constant"
            and graph is not None
            and not (first.uses() or first.is_graph_output())
        ):
            graph.remove(node)
    passes.NameFixPass()(model)
    try:
        onnx.checker.check_model(ir.to_proto(model), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise _too_old(version, summary(error)) from None


def _too_old(version: int, reason: str) -> Error:
    remedy = f"Leave out opset_version, or choose {EXPORTERS_OLDEST} or later"
    return Error(f"opset {version} cannot hold the model: {reason.rstrip('.')}. {remedy}")


def _since(op_type: str, version: int) -> int | None:
    if not onnx.defs.has(op_type, version):
        return None
    return int(onnx.defs.get_schema(op_type, version).since_version)


def _drop_newer_defaults(node: ir.Node, version: int) -> None:
    reduction = node.attributes.get_string("reduction")
    # The checker would pass these two, though the older op computes something else.
    if (
        not _since(node.op_type, version)
        or node.op_type == "RoiAlign"
        or reduction in ("max", "min")
    ):
        raise _too_old(version, f"it has no such {node.op_type}")
    older, newer = (onnx.defs.get_schema(node.op_type, at) for at in (version, EXPORTERS_OLDEST))
    for name in (node.attributes.keys() & newer.attributes.keys()) - older.attributes.keys():
        default = newer.attributes[name].default_value
        if (
            default.type
            and ir.serde.deserialize_attribute(default).value == node.attributes[name].value
        ):
            del node.attributes[name]


def _before(node: ir.Node, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
    new = ir.node(op_type, inputs, attributes, metadata_props=dict(node.metadata_props))
    node.prepend(new)
    return new.outputs[0]


def _constant(node: ir.Node, value: Any, dtype: Any = np.int64) -> ir.Value:
    return _before(node, "Constant", value=ir.tensor(np.array(value, dtype)))


def _replace(node: ir.Node, value: ir.Value) -> None:
    assert node.graph is not None
    ir.convenience.replace_nodes_and_values(node.graph, node, [node], [], node.outputs[:1], [value])


def _reduce(node: ir.Node) -> None:
    given = node.inputs[1] if len(node.inputs) > 1 else None
    axes = ir.convenience.get_const_tensor(given) if given else None
    if axes is not None and axes.size:
        node.attributes.add(ir.AttrInt64s("axes", axes.numpy().reshape(-1).tolist()))
    if axes is not None or given is None:
        node.resize_inputs(1)


def _split(node: ir.Node) -> None:
    x = node.inputs[0]
    length = x.shape[node.attributes.get_int("axis", 0)] if x and x.shape else None
    if "num_outputs" in node.attributes and isinstance(length, int):
        count = node.attributes.pop("num_outputs").as_int()
        size = -(-length // count)
        node.resize_inputs(2)
        sizes = [size] * (count - 1) + [length - size * (count - 1)]
        node.replace_input_with(1, _constant(node, sizes))


def _shape(node: ir.Node) -> None:
    bounds = node.attributes.get_int("start", 0), node.attributes.get_int("end", 2**63 - 1)
    whole = _before(node, "Shape", node.inputs[0])
    _replace(node, _before(node, "Slice", whole, *(_constant(node, [at]) for at in bounds)))


def _cast_like(node: ir.Node) -> None:
    x, like = node.inputs
    if like and like.dtype:
        _replace(node, _before(node, "Cast", x, to=int(like.dtype)))


def _layer_norm(node: ir.Node) -> None:
    x, scale, *bias = node.inputs
    if not (x and x.shape and x.dtype) or any(extra.uses() for extra in node.outputs[1:]):
        return
    rank = len(x.shape)
    axes = list(range(node.attributes.get_int("axis", -1) % rank - rank, 0))
    narrow = x.dtype.itemsize == 2
    wide = _before(node, "Cast", x, to=int(ir.DataType.FLOAT)) if narrow else x
    dtype = np.float32 if narrow else x.dtype.numpy()
    centred = _before(node, "Sub", wide, _before(node, "ReduceMean", wide, axes=axes))
    squares = _before(node, "Pow", centred, _constant(node, 2, dtype))
    epsilon = _constant(node, node.attributes.get_float("epsilon", 1e-5), dtype)
    variance = _before(node, "Add", _before(node, "ReduceMean", squares, axes=axes), epsilon)
    y = _before(node, "Div", centred, _before(node, "Sqrt", variance))
    y = _before(node, "Mul", _before(node, "Cast", y, to=int(x.dtype)) if narrow else y, scale)
    _replace(node, _before(node, "Add", y, *bias) if any(bias) else y)


_ADAPTERS: dict[str, Callable[[ir.Node], None]] = {
    "Reduce": _reduce,
    "Split": _split,
    "Shape": _shape,
    "CastLike": _cast_like,
    "LayerNormalization": _layer_norm,
}
