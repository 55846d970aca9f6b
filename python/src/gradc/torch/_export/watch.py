"""Follows one traced call of the model, and refuses what the trace would lose in silence."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import is_fake
from torch.autograd.function import BackwardCFunction
from torch.utils import _pytree as pytree

from gradc.torch._export.branches import KeepMeaningInBranches
from gradc.torch._export.functions import handling_functions, is_op, lost_backward, with_slopes
from gradc.torch._export.recurrent import RECURRENCES
from gradc.torch._export.refusal import Refusal
from gradc.torch._export.replacements import REPLACEMENTS
from gradc.torch._export.state import gradient_hook, is_batch_counter
from gradc.torch._generators import python_generators_untouched
from gradc.torch._meaning import autograd_nodes
from gradc.torch._refusals import Unsuitable

_SETS_REQUIRES_GRAD = (Tensor.requires_grad_, Tensor.requires_grad.__set__)  # type: ignore[attr-defined]
_SETS_DATA = Tensor.data.__set__  # type: ignore[attr-defined]
_COPIES_VALUES = (torch.tensor, Tensor.new_tensor)


@dataclass(frozen=True)
class _Stop:
    """The result of a cut is a copy, where PyTorch's shares its memory. So neither may change."""

    copy: Tensor
    source: Tensor
    version: int
    path: str


class Watch(KeepMeaningInBranches):
    def __init__(self, model: nn.Module) -> None:
        super().__init__({**REPLACEMENTS, **RECURRENCES})
        self._model = model
        self.running = [""]
        """The paths of the modules that have been entered and not left."""
        self.given_slopes: dict[type, str] = {}
        """The custom functions that were taken for elementwise, and a module that calls each."""
        self._stops: dict[object, _Stop] = {}
        """By the memory of their copies, which views share."""
        self._seen: set[Any] = set()
        self._custom_functions: dict[Any, str] = {}
        self._uniform: list[Tensor] = []

    def run(self, call: Callable[[], Any]) -> Any:
        tensors = [
            (path, table, name, tensor, tensor._version)
            for path, module in self._model.named_modules()
            for table in (module._parameters, module._buffers)
            for name, tensor in table.items()
            if tensor is not None and not is_batch_counter(module, name)
        ]
        with (
            python_generators_untouched() as check,
            self._following_modules(check),
            handling_functions(self._apply),
            self.catching_operators(),
            self,
        ):
            result = call()
        for path, table, name, tensor, version in tensors:
            if table.get(name) is not tensor or tensor._version != version:
                remedy = "Only BatchNorm's statistics can change, so move that out of forward"
                raise Refusal(path, Unsuitable(f"forward updates its tensor '{name}'", remedy))
        for stop in self._stops.values():
            if stop.copy._version:
                raise Refusal(stop.path, _changes_detached())
        self._check_operands(result)
        for node in _nodes_behind(result, set()):
            if node in self._custom_functions:
                name = _function_of(node).__name__
                raise Refusal(self._custom_functions[node], lost_backward(name))
        return result

    def _apply(self, kind: type, apply: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        y = apply(*args)
        rewritten = with_slopes(y, args)
        if rewritten is None:
            return y
        self.given_slopes.setdefault(kind, self.running[-1])
        return rewritten

    def stopped(self, tensor: Tensor) -> Tensor:
        stop = super().stopped(tensor)
        if stop is not tensor and not stop.is_inference():
            self._stops[_memory(stop)] = _Stop(stop, tensor, tensor._version, self.running[-1])
        return stop

    def _check_operands(self, operands: Any) -> None:
        for tensor in pytree.tree_leaves(operands):
            if not isinstance(tensor, Tensor):
                continue
            # The exporter has put stand-ins in the place of all parameters and inputs.
            if tensor.requires_grad and not is_fake(tensor):
                raise Unsuitable(
                    "it uses a tensor that trains and is not among the model's parameters",
                    "Register it, or store it detached",
                )
            stop = self._stops.get(_memory(tensor))
            if stop and stop.source._version != stop.version:
                raise Unsuitable(
                    "it uses a detached tensor whose original has changed in place since",
                    "Clone the one, or change the other out of place",
                )

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():  # A branch, which is traced again later.
            return func(*args, **kwargs or {})
        if func is Tensor.register_hook:
            raise gradient_hook()
        if func in (Tensor.backward, torch.autograd.backward, torch.autograd.grad):
            raise Unsuitable("it takes a gradient in forward", "Write that gradient as a formula")
        if func == _SETS_DATA:
            raise _changes_detached()
        if func in _SETS_REQUIRES_GRAD and args[0].requires_grad and all(args[1:]):
            # Only here does it require one already, and PyTorch would refuse a second request.
            return args[0]
        if func in _COPIES_VALUES:
            args = pytree.tree_map_only(Tensor, self.stopped, args)
        if func in (Tensor.lt, Tensor.__lt__) and self._is_never_below(*args):
            return torch.tensor(False)
        result = super().__torch_function__(func, types, args, kwargs)
        if func is torch.rand and result.ndim == 0:
            self._uniform.append(result)
        if any(isinstance(leaf, Tensor) for leaf in pytree.tree_leaves(result)):
            self._check_operands((args, kwargs))
        return result

    def _is_never_below(self, tensor: Tensor, bound: object = None) -> bool:
        """LayerDrop asks this of a random number, even when its probability is 0."""
        drawn = any(tensor is each for each in self._uniform) and not tensor._version
        return drawn and isinstance(bound, int | float) and bound <= 0

    @contextlib.contextmanager
    def _following_modules(self, check: Callable[[], None]) -> Iterator[None]:
        """`check` runs whenever the running module is about to change."""

        def hook(step: Callable[..., None], *bound: Any) -> Callable[..., None]:
            def run(*args: Any) -> None:
                if not torch.compiler.is_dynamo_compiling():
                    check()
                    step(*bound, *args)

            return run

        with contextlib.ExitStack() as hooks:
            for path, module in self._model.named_modules():
                enter = hook(self._enter, path)
                hooks.enter_context(module.register_forward_pre_hook(enter, prepend=True))
                hooks.enter_context(module.register_forward_hook(hook(self._leave)))
            yield

    def _enter(self, path: str, module: nn.Module, args: Any) -> None:
        self.running.append(path)
        averages = is_batch_counter(module, "num_batches_tracked") and module.momentum is None
        if averages and module.training and module.track_running_stats:
            raise Unsuitable("ONNX has no cumulative average", "Give it a momentum")

    def _leave(self, module: nn.Module, args: Any, result: Any) -> None:
        for node in _nodes_behind(result, self._seen):
            if isinstance(node, BackwardCFunction) and not is_op(_function_of(node)):
                self._custom_functions[node] = self.running[-1]
        self.running.pop()


def _changes_detached() -> Unsuitable:
    return Unsuitable(
        "it changes a tensor in place under no_grad, or through detach or .data",
        "Compute a new tensor, and change parameters only outside forward",
    )


def _function_of(node: Any) -> type:
    function: type = node._forward_cls
    return function


def _memory(tensor: Tensor) -> object:
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else None


def _nodes_behind(result: Any, seen: set[Any]) -> Iterator[Any]:
    for leaf in pytree.tree_leaves(result):
        if isinstance(leaf, Tensor):
            yield from autograd_nodes(leaf, seen)
