"""torch.cond and its kin compile the functions that they are given, and trace the result later."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._ops import HigherOrderOperator

from gradc.torch._export.functions import lost_backward
from gradc.torch._meaning import KeepMeaning


class KeepMeaningInBranches(KeepMeaning):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if isinstance(func, HigherOrderOperator):
            if func.__name__ == "autograd_function_apply":
                raise lost_backward("in a branch")
            args = self._with_kept_branches(args)
        return super().__torch_function__(func, types, args, kwargs)

    @contextlib.contextmanager
    def catching_operators(self) -> Iterator[None]:
        """A newer PyTorch takes this mode away while it runs the compiled call of such an op."""
        own: Callable[..., Any] = HigherOrderOperator.__call__
        thread = threading.current_thread()
        inside = False

        def call(operator: HigherOrderOperator, /, *args: Any, **kwargs: Any) -> Any:
            nonlocal inside
            if inside or threading.current_thread() is not thread:
                return own(operator, *args, **kwargs)
            inside = True
            try:
                return own(operator, *self._with_kept_branches(args), **kwargs)
            finally:
                inside = False

        with mock.patch.object(HigherOrderOperator, "__call__", call):
            yield

    def _with_kept_branches(self, args: Sequence[Any]) -> list[Any]:
        return [self._kept(arg) if isinstance(arg, torch.fx.GraphModule) else arg for arg in args]

    def _kept(self, compiled: torch.fx.GraphModule) -> Callable[..., Any]:
        def branch(*args: Any) -> Any:
            with torch.enable_grad(), _InBranch(self.replacements):
                return compiled(*args)

        return branch


class _InBranch(KeepMeaningInBranches):
    def needs_stop(self, tensor: Tensor) -> bool:
        """There is no autograd here to tell which tensors require a gradient."""
        return tensor.is_floating_point()
