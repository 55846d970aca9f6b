"""The module that PyTorch's exporter is given, which calls the model under a watch."""

import traceback
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree

from gradc.torch._attributes import Attributes, is_plain
from gradc.torch._export.arguments import Example
from gradc.torch._export.refusal import Refusal
from gradc.torch._export.watch import Watch
from gradc.torch._meaning import depends_on_values
from gradc.torch._refusals import Unsuitable, summary


class TracedCall:
    """The traced call, and what was learned from it."""

    def __init__(self, model: nn.Module, example: Example) -> None:
        self._model = model
        self._example = example
        self.refusal: Refusal | None = None
        self.changed: str | None = None
        """The path of an attribute that the call has changed."""
        self.given_slopes: dict[type, str] = {}

    def __call__(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        watch = Watch(self._model)
        self.given_slopes = watch.given_slopes
        try:
            return self._outputs(watch, inputs)
        except Refusal as refusal:
            self.refusal = refusal
            raise
        except Exception as error:
            self.refusal = Refusal(watch.running[-1], _as_problem(error))
            raise self.refusal from (None if isinstance(error, Unsuitable) else error)

    def _outputs(self, watch: Watch, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        # gradc's flags can ask for the gradient of any of these, so each cut has to be seen.
        for tensor in (*inputs, *self._model.parameters()):
            tensor.requires_grad = tensor.is_floating_point()
        modules = dict(self._model.named_modules())
        before, tensors = Attributes(modules), _tensor_attributes(modules)
        result = watch.run(lambda: self._example.call(self._model, [x.clone() for x in inputs]))
        replaced = (
            path
            for path, now in _tensor_attributes(modules).items()
            if tensors.get(path) is not now
        )
        self.changed = before.first_change(Attributes(modules)) or next(replaced, None)
        leaves = pytree.tree_leaves(result)
        for leaf in leaves:
            if not isinstance(leaf, Tensor) and not is_plain(leaf):
                raise Unsuitable(
                    f"it returns a value of type {type(leaf).__name__}",
                    "Return tensors only. For a cache of keys and values, pass use_cache=False",
                )
        # Each output needs a node of its own to bear its name.
        taken = set(map(id, (*self._model.parameters(), *self._model.buffers())))
        outputs = []
        for leaf in leaves:
            if isinstance(leaf, Tensor):
                outputs.append(leaf.clone() if id(leaf) in taken else leaf)
                taken.add(id(leaf))
        return tuple(outputs)


def _tensor_attributes(modules: dict[str, nn.Module]) -> dict[str, Tensor]:
    return {
        f"{path}.{name}".removeprefix("."): value
        for path, module in modules.items()
        for name, value in vars(module).items()
        if isinstance(value, Tensor)
    }


def _as_problem(error: Exception) -> Unsuitable:
    if isinstance(error, Unsuitable):
        return error
    if isinstance(error, GuardOnDataDependentSymNode):
        return depends_on_values(traceback.extract_tb(error.__traceback__))
    return Unsuitable(f"torch.export cannot trace it: {summary(error)}")


class Shell(nn.Module):
    """Shares the model's tables of tensors and submodules, so the trace has the model's paths."""

    def __init__(self, model: nn.Module, call: TracedCall) -> None:
        super().__init__()
        for table in ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set"):
            vars(self)[table] = vars(model)[table]
        self._call = call

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if torch.compiler.is_dynamo_compiling():
            raise RuntimeError("the exporter's second way to trace would pass by the watch")
        return self._call(inputs)
