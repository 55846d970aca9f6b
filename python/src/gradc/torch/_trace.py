"""Turns a call into an ONNX model without weights: every tensor of the call is an input.

So the exporter folds and merges no parameter, and a program serves any values of them.
"""

import hashlib
import traceback

import onnx
import onnx_ir as ir
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree

from gradc.torch._call import Call, Slot
from gradc.torch._eager import Signature
from gradc.torch._export.simplify import simplify
from gradc.torch._meaning import RANDOM_OPS, KeepMeaning, depends_on_values, roles_metadata
from gradc.torch._refusals import Unsuitable

DROPOUT_SWITCH = "dropout"
"""A boolean input that a model with dropout has. The check against PyTorch turns it off."""


def input_name(index: int) -> str:
    return f"input{index}"


def output_name(index: int) -> str:
    return f"output{index}"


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
    """The exporter would write it in inference mode."""
    operands = [weight, bias, running_mean, running_var]
    if not training:
        return nn.functional.batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    channels = input.shape[1:2]
    filled = [
        input.new_full(channels, default) if operand is None else operand
        for operand, default in zip(operands, (1, 0, 0, 1), strict=True)
    ]
    output, *statistics = torch.onnx.ops.symbolic_multi_out(
        "::BatchNormalization",
        [input, *filled],
        {"epsilon": float(eps), "momentum": 1.0 - momentum, "training_mode": 1},
        dtypes=[input.dtype, filled[2].dtype, filled[3].dtype],
        shapes=[input.shape, channels, channels],
    )
    for running, value in zip(operands[2:], statistics, strict=True):
        if running is not None:
            running.copy_(value.detach())
    return output


class _Function(nn.Module):
    def __init__(self, call: Call, signature: Signature) -> None:
        super().__init__()
        self.call = call
        self.signature = signature

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        signature = self.signature
        tensors = [
            tensor.clone() if index in signature.mutated else tensor
            for index, tensor in enumerate(inputs)
        ]
        with KeepMeaning({nn.functional.batch_norm: _batch_norm}):
            leaves, spec = pytree.tree_flatten(self.call.run(tensors))
        if spec != signature.spec or not all(map(_is_alike, leaves, signature.leaves)):
            raise Unsuitable("what it returns besides tensors depends on their values")
        return (
            *(leaves[at] for at in signature.computed),
            *(tensors[i] for i in signature.mutated),
        )


def _is_alike(traced: object, eager: object) -> bool:
    if isinstance(eager, Slot):
        return isinstance(traced, Tensor)
    return type(traced) is type(eager) and traced == eager


def trace(call: Call, signature: Signature) -> ExportedProgram:
    inputs = [
        tensor.detach().clone() if tensor.is_inference() else tensor.detach().contiguous()
        for tensor in call.tensors
    ]
    for tensor, needed in zip(inputs, call.needs_gradient, strict=True):
        tensor.requires_grad_(needed)
    try:
        with torch.set_grad_enabled(call.grad_enabled):
            return torch.export.export(_Function(call, signature), tuple(inputs), strict=False)
    except GuardOnDataDependentSymNode as error:
        raise depends_on_values(traceback.extract_tb(error.__traceback__)) from None


def digest(program: ExportedProgram) -> str:
    """Covers all that a trace computes, and none of the values of its inputs."""
    # Code does not spell out the type of a tensor that it makes, or of a literal.
    hashed = hashlib.sha256(str(torch.get_default_dtype()).encode())
    for module in program.graph_module.modules():
        hashed.update(getattr(module, "code", "").encode())
    for node in program.graph.find_nodes(op="placeholder"):
        hashed.update(f"{node.meta['val'].dtype}{node.meta['val'].shape}".encode())
    for constant in (*program.constants.values(), *program.state_dict.values()):
        if not isinstance(constant, Tensor):
            raise Unsuitable(f"it uses an object of type {type(constant).__name__}")
        hashed.update(f"{constant.dtype}{constant.shape}".encode())
        hashed.update(constant.detach().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return hashed.hexdigest()


def to_onnx(program: ExportedProgram, call: Call, signature: Signature) -> onnx.ModelProto:
    exported = torch.onnx.export(
        program,
        input_names=list(map(input_name, range(len(call.tensors)))),
        output_names=list(map(output_name, range(len(signature.types)))),
        dynamo=True,
        optimize=False,
        verbose=False,
    )
    assert exported is not None and exported.exported_program is not None
    changes = exported.exported_program.graph_signature
    if changes.user_inputs_to_mutate or changes.buffers_to_mutate:
        raise Unsuitable("it changes a tensor in place")
    model: onnx.ModelProto = exported.model_proto
    if any(node.op_type.startswith(RANDOM_OPS) for node in model.graph.node):
        raise Unsuitable("it draws random numbers other than dropout's")
    # Only now, or it would remove the dropout that the exporter leaves off.
    _switch_dropout(model.graph)
    simplified = ir.from_proto(model)
    simplify(simplified, optimize=True)
    model = ir.to_proto(simplified)
    onnx.helper.set_model_props(model, roles_metadata({}))
    return model


def _switch_dropout(graph: onnx.GraphProto) -> None:
    """This also turns on the dropout of attention, which the exporter leaves off."""
    constants = {
        node.output[0]: node.attribute[0] for node in graph.node if node.op_type == "Constant"
    }

    def is_zero(name: str) -> bool:
        value = onnx.helper.get_attribute_value(constants[name]) if name in constants else 1
        return not (
            onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
        )

    active = [
        node
        for node in graph.node
        if node.op_type == "Dropout" and not any(map(is_zero, node.input[1:]))
    ]
    for node in active:
        node.input[2:] = [DROPOUT_SWITCH]
    if active:
        switch = onnx.helper.make_tensor_value_info(DROPOUT_SWITCH, onnx.TensorProto.BOOL, [])
        graph.input.append(switch)
