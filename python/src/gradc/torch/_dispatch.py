"""Chooses, on each call of a module, between compiled code and its own `forward`."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gradc.torch._build import build
from gradc.torch._call import Call, ChangesAttribute
from gradc.torch._compiled import Compiled
from gradc.torch._eager import settle
from gradc.torch._refusals import Unsuitable

_build_lock = threading.Lock()


class _Context(threading.local):
    building = False
    """This thread runs a module to compile it, so the submodules run as they are."""
    exhausted = False
    """A compiled caller has used up its variants. Its parts would each do the same in turn."""


_context = _Context()


class Dispatcher:
    """Stands in for the `forward` of one module."""

    def __init__(self, module: nn.Module, cache: Path | None, max_variants: int) -> None:
        self.module = module
        self.replaced: Callable[..., Any] | None = vars(module).get("forward")
        self.cache = cache
        self.max_variants = max_variants
        self.variants: dict[object, Compiled | None] = {}
        self.reasons: dict[str, None] = {}

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """The module's own forward. inspect.signature looks for it under this name."""
        forward: Callable[..., Any] = type(self.module).forward.__get__(self.module)
        return self.replaced or forward

    def __getstate__(self) -> dict[str, Any]:
        """A copy of the model finds its programs in the cache again."""
        return vars(self) | {"variants": {}, "reasons": {}}

    def remove(self) -> None:
        del vars(self.module)["forward"]
        if self.replaced:
            vars(self.module)["forward"] = self.replaced

    def compiled_variants(self) -> int:
        return sum(variant is not None for variant in self.variants.values())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _context.building or _is_traced():
            return self.__wrapped__(*args, **kwargs)
        exhausted = _context.exhausted
        compiled = None
        try:
            call = Call(self.module, self.__wrapped__, args, kwargs, _must_match_another_run())
            if call.key not in self.variants and len(self.variants) >= self.max_variants:
                exhausted |= self.compiled_variants() > 0
                raise Unsuitable(
                    f"it is called with more than max_variants={self.max_variants} combinations "
                    "of shapes, modes, arguments and attributes"
                )
            try:
                compiled = self._find(call)
            except ChangesAttribute:
                with _building():
                    later = settle(call)
                if later is None:
                    raise
                del self.variants[call.key]
                call, compiled = later, self._find(later)
        except Unsuitable as reason:
            self.reasons[str(reason)] = None
        if compiled:
            return compiled(call)
        with _exhausted(exhausted):
            return self.__wrapped__(*args, **kwargs)

    def _find(self, call: Call) -> Compiled | None:
        # A checkpoint that recomputes must take the same path as the first time.
        if call.key in self.variants or _context.exhausted or (_in_backward() and _is_packing()):
            return self.variants.get(call.key)
        with _building():
            try:
                if call.key not in self.variants:
                    self.variants[call.key] = build(call, self.cache)
            except Unsuitable:
                self.variants[call.key] = None
                raise
        return self.variants[call.key]


def dispatcher_of(module: nn.Module) -> Dispatcher | None:
    forward = vars(module).get("forward")
    return forward if isinstance(forward, Dispatcher) else None


@contextlib.contextmanager
def _building() -> Iterator[None]:
    """Sets the caller's modes aside, and the hooks of any checkpoint around the call."""
    autograd = torch._C._autograd
    with (
        _build_lock,
        contextlib.ExitStack() as stack,
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        while hooks := autograd._top_saved_tensors_default_hooks(True):
            autograd._pop_saved_tensors_default_hooks()
            stack.callback(autograd._push_saved_tensors_default_hooks, *hooks)
        _context.building = True
        stack.callback(setattr, _context, "building", False)
        yield


@contextlib.contextmanager
def _exhausted(value: bool) -> Iterator[None]:
    before, _context.exhausted = _context.exhausted, value
    try:
        yield
    finally:
        _context.exhausted = before


def _is_traced() -> bool:
    """Whether some other tool wants to see the module's own operations."""
    return (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch.autograd.forward_ad._current_level >= 0
    )


def _in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def _is_packing() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def _must_match_another_run() -> bool:
    """A reentrant checkpoint runs a module without gradients, and again during backward. If only
    one of the two were compiled, their dropout masks would differ."""
    return not torch.is_grad_enabled() or (_in_backward() and not _is_packing())
