"""The parts of the exporter's optimizer that change no value and no gradient."""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript import optimizer, rewriter
from onnxscript.rewriter import pattern
from onnxscript.rewriter.rules.common import _no_op, slice_split_rule

from gradc.torch._export.masks import mask_rules


def _without_effect(op_type: str, neutral: int) -> Callable[..., Any]:
    return lambda op, x: getattr(op, op_type)(x, pattern.Constant(neutral, rel_tol=0, abs_tol=0))


def _rules() -> list[pattern.RewriteRule]:
    """The optimizer's own rules for ops without effect would take an epsilon of 1e-9 for 0."""
    inexact = {id(rule) for rule in _no_op.rules}
    exact = [
        pattern.RewriteRule(_without_effect(op_type, neutral), lambda op, x: op.Identity(x))
        for op_type, neutral in (("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1))
    ]
    # The rule that writes two Slices as a Split walks the whole graph for each node.
    unwanted = inexact | {id(slice_split_rule)}
    return exact + [rule for rule in rewriter._DEFAULT_REWRITE_RULES if id(rule) not in unwanted]


def simplify(model: ir.Model, optimize: bool) -> None:
    """Leaves each constant as a node, since an initializer might be taken for a weight."""
    passes.RemoveUnusedNodesPass()(model)
    rules = mask_rules() + (_rules() if optimize else [])
    for _ in range(2):
        # Without folding, there would be sequences, which gradc does not import.
        optimizer.fold_constants_ir(model, onnx_shape_inference=True)
        rewriter.RewritePass(rules)(model)
        passes.RemoveUnusedNodesPass()(model)
    passes.OutputFixPass()(model)
    for graph in model.graphs():
        _constants_to_nodes(graph)
    for node in model.graph.all_nodes():
        # Shape inference stops at a node in gradc's domain.
        if node.op_type == "Dropout" and (x := node.inputs[0]) is not None:
            node.outputs[0].type, node.outputs[0].shape = x.type, x.shape


def _constants_to_nodes(graph: ir.Graph) -> None:
    for name in list(graph.initializers):
        value = graph.initializers.pop(name)
        assert value.const_value is not None
        node = ir.node("Constant", [], {"value": value.const_value})
        (output,) = node.outputs
        output.name, output.type, output.shape = name, value.type, value.shape
        output.const_value = value.const_value
        if len(graph):
            graph.insert_before(graph[0], node)
        else:
            graph.append(node)
        value.replace_all_uses_with(output, replace_graph_outputs=True)
