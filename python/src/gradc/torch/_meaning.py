"""Keeps through a trace what an export would lose. Both `wrap` and `export` trace under it."""

import json
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from gradc.torch._refusals import Unsuitable

Replacements = Mapping[Any, Callable[..., Any]]

RANDOM_OPS = ("Random", "Bernoulli", "Multinomial")
"""How the names of the ONNX ops begin that draw random numbers, apart from Dropout."""

_READS_VALUES = (
    *(Tensor.__bool__, Tensor.__int__, Tensor.__float__, Tensor.__index__),
    *(Tensor.item, Tensor.tolist, Tensor.numpy, Tensor.__array__),
)
_DETACHES = (
    *(Tensor.detach, torch.detach),
    *(Tensor.data.__get__, torch._C._autograd._get_data_attr),  # type: ignore[attr-defined]
)


def roles_metadata(tensors: Mapping[str, object]) -> dict[str, str]:
    """A model that has this is taken at its word: the importer restores nothing in it."""
    return {"gradc.roles": json.dumps({"version": 1, "tensors": tensors})}


def onnx_op(name: str, inputs: Sequence[Tensor], shape: Sequence[int], **options: Any) -> Tensor:
    """One node, whose result has the type and the device of its first input."""
    result = torch.onnx.ops.symbolic(name, inputs, dtype=inputs[0].dtype, shape=shape, **options)
    return result if inputs[0].is_cpu else result.to(inputs[0].device)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    if max_norm is not None:
        raise Unsuitable("its embedding changes its own table", "Set max_norm=None")
    marks = {"gradc.scale_grad_by_freq": "1"} if scale_grad_by_freq else {}
    if padding_idx is not None:
        marks["gradc.padding_idx"] = str(padding_idx % weight.shape[0])
    shape = (*input.shape, *weight.shape[1:])
    return onnx_op("::Gather", [weight, input], shape, metadata_props=marks)


class KeepMeaning(TorchFunctionMode):
    """Writes each cut in the gradient as a node, and calls replacements in place of functions."""

    def __init__(self, replacements: Replacements) -> None:
        super().__init__()
        self.replacements = {nn.functional.embedding: embedding, **replacements}

    def needs_stop(self, tensor: Tensor) -> bool:
        return tensor.requires_grad

    def stopped(self, tensor: Tensor) -> Tensor:
        if not self.needs_stop(tensor):
            return tensor
        return onnx_op("gradc::StopGradient", [tensor], tensor.shape, version=1).detach()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        getter = getattr(func, "__name__", "") == "__get__"
        if func in _READS_VALUES:
            return _read_value(func, (self.stopped(args[0]), *args[1:]), kwargs)
        if func in _DETACHES:
            return self.stopped(args[0]).detach()
        if func is Tensor.detach_ or func is torch.detach_:
            raise Unsuitable("it calls detach_", "Write x = x.detach()")
        if not torch.is_grad_enabled() and not getter:
            args, kwargs = pytree.tree_map_only(Tensor, self.stopped, (args, kwargs))
        return self.replacements.get(func, func)(*args, **kwargs)


def _read_value(func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Only a constant has a value while it is traced."""
    try:
        return func(*args, **kwargs)
    except (RuntimeError, TypeError):
        raise depends_on_values(traceback.extract_stack()) from None


def depends_on_values(stack: traceback.StackSummary) -> Unsuitable:
    """Names the innermost line that is neither PyTorch's nor ours."""
    libraries = (str(Path(torch.__file__).parent), str(Path(__file__).parent))
    own = [frame for frame in stack if not frame.filename.startswith(libraries)]
    place = f" ({Path(own[-1].filename).name}:{own[-1].lineno})" if own else ""
    return Unsuitable(
        f"its Python code depends on the values in a tensor{place}",
        "Choose with torch.where. For a random choice, such as LayerDrop, set its probability to 0",
    )


def autograd_nodes(tensor: Tensor, seen: set[Any]) -> Iterator[Any]:
    """The steps that a gradient takes from the tensor, less those in `seen`, which grows."""
    pending: list[Any] = [tensor.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            pending += [earlier for earlier, _ in node.next_functions]
