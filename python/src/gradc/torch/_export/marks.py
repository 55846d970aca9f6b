"""Nodes whose meaning ONNX cannot state. They pass the optimizer in gradc's domain, and end up as
ONNX's own ops, with marks in their metadata that only gradc reads."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from gradc.torch._export.refusal import Refusal
from gradc.torch._refusals import Unsuitable

DOMAIN = "gradc"
TRAINING = "gradc.training"
SERIAL = "serial"
"""An attribute that keeps two nodes from being merged, though all else about them is the same."""
ALWAYS = "always"
"""An attribute of a Dropout that also drops in eval mode."""
MASK = "mask"
"""An attribute of a Dropout whose input is all ones."""

_STACK_TRACE = "pkg.torch.onnx.stack_trace"


def shield(model: ir.Model) -> None:
    passes.InlinePass()(model)
    model.opset_imports[DOMAIN] = 1
    for serial, node in enumerate(model.graph.all_nodes()):
        if (node.domain, node.op_type) == ("", "Dropout"):
            _adopt_dropout(node)
        if any(key.startswith(f"{DOMAIN}.") for key in node.metadata_props):
            node.domain, node.version = DOMAIN, 1
            node.attributes.add(ir.AttrInt64(SERIAL, serial))


def _adopt_dropout(node: ir.Node) -> None:
    """The exporter writes one only where PyTorch drops, yet leaves that of attention off."""
    ratio, *training = map(_constant_of, node.inputs[1:])
    node.attributes.add(ir.AttrFloat32("ratio", float(ratio)))
    node.metadata_props[TRAINING] = "1" if all(training) else "0"
    node.resize_inputs(1)


def _constant_of(value: ir.Value | None) -> Any:
    tensor = ir.convenience.get_const_tensor(value) if value else None
    if tensor is None:
        problem = Unsuitable("the ratio of a dropout in it is computed", "Make that a number")
        raise Refusal(None, problem)
    return tensor.numpy()


def switch(mark: str) -> ir.Node:
    """A bool that is true only in gradc's training steps."""
    node = ir.node("Switch", [], domain=DOMAIN, metadata_props={TRAINING: mark})
    node.outputs[0].dtype, node.outputs[0].shape = ir.DataType.BOOL, ir.Shape(())
    return node


def write_marks(model: ir.Model) -> None:
    graph = model.graph
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)
    # Among the nodes, a large constant could not be external data.
    passes.LiftConstantsToInitializersPass(size_limit=256)(model)
    passes.LiftSubgraphInitializersToMainGraphPass()(model)
    for node in list(graph.all_nodes()):
        node.metadata_props.pop(_STACK_TRACE, None)  # It holds paths of this machine.
        if node.domain == DOMAIN:
            node.domain, node.version = "", None
            node.attributes.pop(SERIAL, None)
            if node.op_type in _WRITERS:
                _WRITERS[node.op_type](node)
    del model.opset_imports[DOMAIN]
    # It describes one trace, and the table of roles describes the file.
    graph.metadata_props.pop("pkg.torch.export.ExportedProgram.graph_signature", None)
    passes.NameFixPass()(model)


def _append_constant(node: ir.Node, array: np.ndarray[Any, Any]) -> None:
    constant = ir.node("Constant", [], {"value": ir.tensor(array)})
    node.prepend(constant)
    node.resize_inputs(len(node.inputs) + 1)
    node.replace_input_with(len(node.inputs) - 1, constant.outputs[0])


def _write_stop(node: ir.Node) -> None:
    node.op_type = "Identity"
    node.metadata_props["gradc.stop_gradient"] = "1"


def _write_switch(node: ir.Node) -> None:
    node.op_type = "Identity"
    _append_constant(node, np.array(False))


def _write_dropout(node: ir.Node) -> None:
    _append_constant(node, np.array(node.attributes.pop("ratio").as_float(), np.float32))
    node.attributes.pop(MASK, None)
    if node.attributes.pop(ALWAYS, None):
        _append_constant(node, np.array(True))


def _write_batch_statistics(node: ir.Node) -> None:
    x, scale, _ = node.inputs
    assert x and x.shape and scale and scale.dtype and node.graph is not None
    for fill in (0, 1):
        _append_constant(node, np.full([x.shape[1]], fill, scale.dtype.numpy()))
    node.op_type = "BatchNormalization"
    # With this momentum, a runtime that updates the constants in place leaves them as they are.
    node.attributes.add(ir.AttrFloat32("momentum", 1.0))
    node.attributes.add(ir.AttrInt64("training_mode", 1))
    node.resize_outputs(3)
    for kind, output in zip(("mean", "variance"), node.outputs[1:], strict=True):
        output.name = f"{node.outputs[0].name}_{kind}"


_WRITERS: dict[str, Callable[[ir.Node], None]] = {
    "StopGradient": _write_stop,
    "Switch": _write_switch,
    "Dropout": _write_dropout,
    "BatchStatistics": _write_batch_statistics,
}
