"""The model's parameters and buffers. They are inputs of the graph until the very end, so that no
pass can fold or merge them."""

from collections.abc import Collection
from dataclasses import dataclass, field

import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnx_ir.tensor_adapters import TorchTensor, from_torch_dtype
from torch import Tensor, nn

from gradc.torch._export.refusal import Refusal
from gradc.torch._meaning import roles_metadata
from gradc.torch._refusals import Unsuitable

OF_STATE = "of_state"
"""A key in the `meta` of each value that stands for a parameter or a buffer."""


def gradient_hook() -> Unsuitable:
    return Unsuitable("a file cannot hold its gradient hook", "Remove the hook")


def is_batch_counter(module: nn.Module, name: str) -> bool:
    return isinstance(module, nn.modules.batchnorm._BatchNorm) and name == "num_batches_tracked"


@dataclass
class _Entry:
    tensor: Tensor
    role: str
    aliases: list[str] = field(default_factory=list)


class State:
    def __init__(self, model: nn.Module, reserved: Collection[str]) -> None:
        self._entries: dict[str, _Entry] = {}
        self._names: dict[int, str] = {}
        self._places: dict[int, str] = {}
        for path, module in model.named_modules(remove_duplicate=False):
            try:
                self._add_own(path, module)
            except Unsuitable as problem:
                raise Refusal(path, problem) from None
        if clashes := self._entries.keys() & reserved:
            reason = f"'{min(clashes)}' names both a tensor of its own and an input or output"
            raise Refusal(None, Unsuitable(reason, "Choose other input_names or output_names"))

    def _add_own(self, path: str, module: nn.Module) -> None:
        shared = vars(nn.modules.module)
        for hooks in ("_backward_hooks", "_backward_pre_hooks"):
            if vars(module)[hooks] or shared[f"_global{hooks}"]:
                raise gradient_hook()
        prefix = f"{path}." if path else ""
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            self._add(
                prefix + name, parameter, "parameter" if parameter.requires_grad else "frozen"
            )
        for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False):
            if not is_batch_counter(module, name):
                self._add(prefix + name, buffer, "buffer")

    def _add(self, name: str, tensor: Tensor, role: str) -> None:
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise Unsuitable(f"'{name}' has no values yet", "Load or initialise it first")
        if tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
            raise gradient_hook()
        if tensor.is_complex() and role != "buffer":
            raise Unsuitable(f"'{name}' is complex", "Keep it as the result of view_as_real")
        first = self._names.setdefault(id(tensor), name)
        if first != name:
            self._entries[first].aliases.append(name)
            return
        if role == "parameter" and tensor.numel():
            other = self._places.setdefault(tensor.data_ptr(), name)
            if other != name:
                raise Unsuitable(
                    f"'{name}' and '{other}' are two parameters in the same memory",
                    "To tie them, give both modules the same Parameter",
                )
        if not tensor.is_complex():  # The exporter gives those another shape, as constants.
            self._entries[name] = _Entry(tensor, role)

    def detach(self, graph: ir.Graph) -> None:
        """Makes one input of each tensor, whichever of its names the trace has used."""
        for name, entry in self._entries.items():
            dtype = ir.TensorType(from_torch_dtype(entry.tensor.dtype))
            value = ir.Value(name=name, type=dtype, shape=ir.Shape(entry.tensor.shape))
            value.meta[OF_STATE] = True
            graph.inputs.append(value)
            for each in (name, *entry.aliases):
                if each in graph.initializers:
                    traced = graph.initializers.pop(each)
                    traced.replace_all_uses_with(value, replace_graph_outputs=True)

    def attach(self, model: ir.Model, as_inputs: bool) -> None:
        """Makes initializers of them again, and writes the table of roles."""
        graph = model.graph
        passes.NameFixPass()(model)
        tensors: dict[str, dict[str, object]] = {}
        for value in list(graph.inputs):
            if value.name not in self._entries:
                continue
            entry = self._entries[value.name]
            value.const_value = TorchTensor(entry.tensor.detach(), name=value.name)
            graph.register_initializer(value)
            if not as_inputs:
                graph.inputs.remove(value)
            tensors[value.name] = {"role": entry.role}
            if entry.aliases:
                tensors[value.name]["aliases"] = entry.aliases
        for name in graph.initializers:
            tensors.setdefault(name, {"role": "constant"})
        model.metadata_props.update(roles_metadata(tensors))
