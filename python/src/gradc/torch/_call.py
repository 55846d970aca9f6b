"""One call of a module, seen as a function of tensors: its arguments and the module's own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from gradc.torch._attributes import Attributes, is_plain
from gradc.torch._generators import python_generators_untouched
from gradc.torch._refusals import Unsuitable

_DTYPES = {
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.bool),
    *(torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8),
}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class ChangesAttribute(Unsuitable):
    pass


@dataclass(frozen=True)
class Slot:
    """Stands for one of a list of tensors."""

    index: int


class Call:
    def __init__(
        self,
        module: nn.Module,
        forward: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        is_replayed: bool,
    ) -> None:
        if torch.is_autocast_enabled("cpu"):
            raise Unsuitable("it runs under autocast")
        self.module = module
        self.forward = forward
        self._arguments = args, kwargs
        self.grad_enabled = torch.is_grad_enabled()
        self.is_replayed = is_replayed
        self.tensors: list[Tensor] = []
        """Each distinct tensor once: first those of the arguments, then those of the module."""
        self.names: list[str] = []
        self._slots: dict[int, Slot] = {}

        leaves, self._spec = pytree.tree_flatten((args, kwargs))
        self._leaves = [self._argument(leaf) for leaf in leaves]
        self.argument_count = len(self.tensors)
        self._modules = dict(module.named_modules())
        self._places = [place for item in self._modules.items() for place in self._state(*item)]
        self.needs_gradient = [self.grad_enabled and t.requires_grad for t in self.tensors]
        self.key: object = (
            self.grad_enabled,
            is_replayed,
            self._spec,
            tuple((type(leaf), leaf) for leaf in self._leaves),
            tuple((name, slot) for _, name, slot in self._places),
            tuple((tensor.shape, tensor.dtype) for tensor in self.tensors),
            tuple(self.needs_gradient),
            Attributes(self._modules).key,
        )
        """Equal for calls that one program serves."""

    def _argument(self, leaf: object) -> object:
        if isinstance(leaf, Tensor):
            return self._slot(leaf, "an argument")
        if not is_plain(leaf):
            raise Unsuitable(f"it takes an argument of type {type(leaf).__name__}")
        return leaf

    def _state(self, path: str, module: nn.Module) -> Iterator[tuple[dict[str, Any], str, Slot]]:
        shared = vars(nn.modules.module)
        if path and any(vars(module)[hooks] or shared[f"_global{hooks}"] for hooks in _HOOKS):
            raise Unsuitable(f"its submodule '{path}' has hooks")
        tables: Any = (module._parameters, module._buffers, vars(module))
        for table in tables:
            for name, value in table.items():
                if isinstance(value, Tensor):
                    yield table, name, self._slot(value, f"'{path}{'.' if path else ''}{name}'")

    def _slot(self, tensor: Tensor, name: str) -> Slot:
        if id(tensor) not in self._slots:
            if type(tensor) not in (Tensor, nn.Parameter):
                raise Unsuitable(f"{name} is a {type(tensor).__name__}")
            if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_nested:
                raise Unsuitable(f"{name} is not a dense tensor on the CPU")
            if tensor.dtype not in _DTYPES:
                raise Unsuitable(f"{name} has the type {tensor.dtype}")
            self._slots[id(tensor)] = Slot(len(self.tensors))
            self.tensors.append(tensor)
            self.names.append(name)
        return self._slots[id(tensor)]

    def again(self) -> "Call":
        """The same call, of the module as it is now."""
        return Call(self.module, self.forward, *self._arguments, self.is_replayed)

    def attributes(self) -> "Attributes":
        return Attributes(self._modules)

    def run(self, tensors: Sequence[Tensor]) -> Any:
        """Runs the module's Python on these in place of its tensors, and leaves no trace of it."""
        before = self.attributes()
        restore = before.snapshot()
        try:
            result = self.run_and_keep_attributes(tensors)
            if changed := before.first_change(self.attributes()):
                raise ChangesAttribute(f"it changes its attribute '{changed}'")
        finally:
            restore()
        return result

    def run_and_keep_attributes(self, tensors: Sequence[Tensor]) -> Any:
        leaves = [tensors[leaf.index] if isinstance(leaf, Slot) else leaf for leaf in self._leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self._spec)
        for table, name, slot in self._places:
            table[name] = tensors[slot.index]
        try:
            with python_generators_untouched(), torch.set_grad_enabled(self.grad_enabled):
                result = self.forward(*args, **kwargs)
            for table, name, slot in self._places:
                if table.get(name) is not tensors[slot.index]:
                    raise Unsuitable(f"it replaces {self.names[slot.index]}")
        finally:
            for table, name, slot in self._places:
                table[name] = self.tensors[slot.index]
        after, spec = pytree.tree_flatten((args, kwargs))
        if spec != self._spec or any(a is not b for a, b in zip(after, leaves, strict=True)):
            raise Unsuitable("it changes a list or dictionary among its arguments")
        return result
