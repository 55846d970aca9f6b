"""torch.cond and its kin compile the functions that they are given, and trace the result later."""

from collections.abc import Callable, Sequence
from typing import Any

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
            args = [
                self._kept(arg) if isinstance(arg, torch.fx.GraphModule) else arg for arg in args
            ]
        return super().__torch_function__(func, types, args, kwargs)

    def _kept(self, compiled: torch.fx.GraphModule) -> Callable[..., Any]:
        def branch(*args: Any) -> Any:
            with torch.enable_grad(), _InBranch(self.replacements):
                return compiled(*args)

        return branch


class _InBranch(KeepMeaningInBranches):
    def needs_stop(self, tensor: Tensor) -> bool:
        """There is no autograd here to tell which tensors require a gradient."""
        return tensor.is_floating_point()
