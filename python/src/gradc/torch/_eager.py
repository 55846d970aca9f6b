"""Runs a call in PyTorch, on copies, to learn what it does and what the right results are."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from gradc.torch._attributes import is_plain
from gradc.torch._call import Call, Slot
from gradc.torch._meaning import autograd_nodes
from gradc.torch._refusals import Unsuitable

_CHECKPOINTS = "it uses activation checkpointing"


@dataclass(frozen=True)
class Signature:
    """How a program's outputs become the module's result."""

    spec: pytree.TreeSpec
    leaves: list[object]
    """Constants, and slots in the call's tensors followed by the program's outputs."""
    computed: list[int]
    """The leaf that each output comes from."""
    mutated: list[int]
    """The call's tensors that change. Their new values are the last outputs."""
    types: list[tuple[torch.Size, torch.dtype]]
    reached: list[frozenset[int]]
    """For each output, the call's tensors that get a gradient from it."""

    @property
    def differentiable(self) -> list[int]:
        return sorted(frozenset().union(*self.reached))


@dataclass(frozen=True)
class Outcome:
    outputs: list[Tensor]
    seeds: list[Tensor | None]
    gradients: dict[int, Tensor]


class _KeepEverything(TorchDispatchMode):
    """Makes dropout the identity. On the CPU it fills a mask and divides that by the same rate."""

    drops = False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.ops.aten.bernoulli_.float:
            self.drops = True
            return args[0].fill_(args[1] if len(args) > 1 else 0.5)
        return func(*args, **kwargs or {})


class _RefuseHooks(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in (Tensor.register_hook, Tensor.retain_grad, Tensor.backward, torch.autograd.grad):
            raise Unsuitable(f"it calls {func.__name__}")
        return func(*args, **kwargs or {})


def _sources(call: Call) -> list[Tensor]:
    return [
        tensor.detach().requires_grad_() if needed else tensor.detach()
        for tensor, needed in zip(call.tensors, call.needs_gradient, strict=True)
    ]


def settle(call: Call) -> Call | None:
    """Many modules fill in a setting on their first call. If that is all that this one does, with
    no effect on its result, keeps the change and returns the call as it then is."""
    before = call.attributes()
    restore = before.snapshot()
    with contextlib.suppress(Exception):
        copies = [source.clone() for source in _sources(call)]
        first = _run_without_dropout(call, call.run_and_keep_attributes, copies)
        later = call.again()
        if list(map(id, later.tensors)) == list(map(id, call.tensors)):
            copies = [source.clone() for source in _sources(call)]
            second = _run_without_dropout(later, later.run, copies)
            (ones, spec), (others, other_spec) = map(pytree.tree_flatten, (first, second))
            same = spec == other_spec and all(map(_is_same, ones, others))
            if same and later.attributes().tensors == before.tensors:
                return later
    restore()
    return None


def _is_same(one: Any, other: Any) -> bool:
    return torch.equal(one, other) if isinstance(one, Tensor) else one == other


def run_eagerly(call: Call) -> tuple[Signature, Outcome]:
    sources = _sources(call)
    copies = [source.clone() for source in sources]
    result = _run_without_dropout(call, call.run, copies)
    mutated = _find_mutated(call, sources, copies)

    leaves, spec = pytree.tree_flatten(result)
    slots = {id(copy): Slot(index) for index, copy in enumerate(copies)}
    storages = {copy.untyped_storage().data_ptr() for copy in copies if copy.numel()}
    computed = []
    for position, leaf in enumerate(leaves):
        if not isinstance(leaf, Tensor):
            if not is_plain(leaf):
                raise Unsuitable(f"it returns a value of type {type(leaf).__name__}")
        elif id(leaf) not in slots:
            if type(leaf) is not Tensor or leaf.layout != torch.strided or not leaf.is_cpu:
                raise Unsuitable("it returns a tensor that is not dense and on the CPU")
            if leaf.untyped_storage().data_ptr() in storages:
                raise Unsuitable("it returns a view of an argument or a parameter")
            slots[id(leaf)] = Slot(len(slots))
            computed.append(position)
    if not computed:
        raise Unsuitable("it computes no tensor")

    outputs = [leaves[position] for position in computed] + [copies[index] for index in mutated]
    signature = Signature(
        spec,
        [slots[id(leaf)] if isinstance(leaf, Tensor) else leaf for leaf in leaves],
        computed,
        mutated,
        [(output.shape, output.dtype) for output in outputs],
        [_reached(output, sources) for output in outputs],
    )
    return signature, _differentiate(call, signature, sources, outputs)


def _run_without_dropout(
    call: Call, run: Callable[[list[Tensor]], Any], tensors: list[Tensor]
) -> Any:
    random_state = torch.get_rng_state()
    keep = _KeepEverything()
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(_CHECKPOINTS), keep, _RefuseHooks():
            result = run(tensors)
        if not torch.equal(random_state, torch.get_rng_state()):
            raise Unsuitable("it draws random numbers other than dropout's")
    except RuntimeError as error:
        if _CHECKPOINTS in str(error):
            raise Unsuitable(_CHECKPOINTS) from None
        raise
    finally:
        torch.set_rng_state(random_state)
    if keep.drops and call.is_replayed:
        raise Unsuitable("its dropout is on under no_grad or in a reentrant checkpoint")
    return result


def _find_mutated(call: Call, sources: list[Tensor], copies: list[Tensor]) -> list[int]:
    # BatchNorm changes its statistics without raising their version.
    mutated = [
        index
        for index, (source, copy) in enumerate(zip(sources, copies, strict=True))
        if copy._version > 0
        or not (torch.equal(source, copy) or torch.equal(source.nan_to_num(), copy.nan_to_num()))
    ]
    for index in mutated:
        if (
            index < call.argument_count
            or call.tensors[index].requires_grad
            or copies[index].requires_grad
            or copies[index].shape != sources[index].shape
        ):
            raise Unsuitable(f"it changes {call.names[index]} in place")
    return mutated


def _reached(output: Tensor, sources: list[Tensor]) -> frozenset[int]:
    """Walks the autograd graph, and refuses what an export would lose."""
    indices = {id(source): index for index, source in enumerate(sources)}
    reached = set()
    if output.requires_grad and not output.grad_fn:
        raise Unsuitable("it returns a new tensor that requires a gradient")
    for node in autograd_nodes(output, set()):
        if isinstance(node, BackwardCFunction):
            name = type(node).__name__.removesuffix("Backward")
            custom = f"it uses the custom autograd function {name}"
            raise Unsuitable(_CHECKPOINTS if name == "CheckpointFunction" else custom)
        if hasattr(node, "variable"):
            if id(node.variable) not in indices:
                raise Unsuitable("it trains a tensor that is neither an argument nor its own")
            reached.add(indices[id(node.variable)])
    return frozenset(reached)


def _differentiate(
    call: Call, signature: Signature, sources: list[Tensor], outputs: list[Tensor]
) -> Outcome:
    generator = torch.Generator().manual_seed(0)
    seeds = [
        torch.randn(output.shape, dtype=output.dtype, generator=generator) if reached else None
        for output, reached in zip(outputs, signature.reached, strict=True)
    ]
    gradients = {}
    if wanted := signature.differentiable:
        found = torch.autograd.grad(
            [output for output, seed in zip(outputs, seeds, strict=True) if seed is not None],
            [sources[index] for index in wanted],
            [seed for seed in seeds if seed is not None],
        )
        gradients = dict(zip(wanted, found, strict=True))
    for index, gradient in gradients.items():
        if gradient.layout != torch.strided:
            raise Unsuitable(f"{call.names[index]} has a sparse gradient")
    return Outcome([output.detach() for output in outputs], seeds, gradients)
