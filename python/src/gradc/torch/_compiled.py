"""A compiled program as a function that autograd can differentiate."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from gradc._program import Program
from gradc._records import Progress
from gradc._trainer import Run, Trainer
from gradc.torch._call import Call, Slot
from gradc.torch._eager import Signature
from gradc.torch._trace import DROPOUT_SWITCH, input_name, output_name


class Compiled:
    def __init__(self, program: Program, signature: Signature) -> None:
        self.program = program
        self.signature = signature
        self.differentiable = signature.differentiable
        self.drops = DROPOUT_SWITCH in program.inputs
        self._lock = threading.Lock()
        self._threads = torch.get_num_threads()
        self._trainer = Trainer(program, threads=self._threads)

    def __call__(self, call: Call) -> Any:
        # The masks come from PyTorch's generator, which manual_seed and checkpoints then control.
        seed = int(torch.randint(2**62, (), device="cpu")) if self.drops else None
        tensors = list(call.tensors)
        for index in self.signature.mutated:
            tensors[index] = tensors[index].clone()
        outputs = self.apply(tensors, seed)
        with torch.no_grad():
            changed = outputs[len(self.signature.computed) :]
            for index, value in zip(self.signature.mutated, changed, strict=True):
                # Through `data`, as BatchNorm's own update raises no version either.
                call.tensors[index].data.copy_(value)
        values = [*call.tensors, *outputs]
        leaves = [values[x.index] if isinstance(x, Slot) else x for x in self.signature.leaves]
        return pytree.tree_unflatten(leaves, self.signature.spec)

    def apply(self, tensors: Sequence[Tensor], seed: int | None) -> Sequence[Tensor]:
        """The program's outputs. Without a seed, dropout is off."""
        if not self.differentiable:
            return self.forward(tensors, seed)[0]
        # Autograd, and so DistributedDataParallel, must not see a parameter that goes unused.
        used = [tensors[index] for index in self.differentiable]
        outputs: Sequence[Tensor] = _Node.apply(self, tensors, seed, *used)  # type: ignore[no-untyped-call]
        return outputs

    def forward(
        self, tensors: Sequence[Tensor], seed: int | None
    ) -> tuple[list[Tensor], tuple[Trainer, Run] | None]:
        inputs = {input_name(i): tensor.detach().contiguous() for i, tensor in enumerate(tensors)}
        outputs = [_empty(shape, dtype) for shape, dtype in self.signature.types]
        out = {output_name(index): output for index, output in enumerate(outputs)}
        with self._lock:
            if self._threads != torch.get_num_threads():
                self._threads = torch.get_num_threads()
                self._trainer = Trainer(self.program, threads=self._threads)
            if self.drops:
                inputs[DROPOUT_SWITCH] = torch.tensor(seed is not None, device="cpu")
                self._trainer.configure(seed=seed or 0)
                self._trainer.progress = Progress()
            elif not self.differentiable:
                self._trainer.infer(inputs, out=out)
                return outputs, None
            return outputs, (self._trainer, self._trainer.forward(inputs, out=out))


def _empty(shape: torch.Size, dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")


_runs: dict[int, tuple[Trainer, Run] | None] = {}


def _token(run: tuple[Trainer, Run] | None) -> Tensor:
    """A tensor whose memory keeps the run alive. It is saved as any activation is, so the run is
    freed with the graph, and a checkpoint drops it and computes it again."""
    memory = np.zeros(1, np.uint8)
    token = torch.from_numpy(memory)
    _runs[token.data_ptr()] = run
    weakref.finalize(memory, _runs.pop, token.data_ptr(), None)
    return token


def _versions(tensors: Sequence[Tensor]) -> list[int]:
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, compiled: Compiled, tensors: Sequence[Tensor], seed: int | None, *_: Tensor
    ) -> tuple[Tensor, ...]:
        outputs, kept = compiled.forward(tensors, seed)
        assert kept is not None
        # The run must not hold the outputs, which hold this node.
        kept[1].outputs.clear()
        ctx.compiled, ctx.seed = compiled, seed
        ctx.tensors = [tensor.detach() for tensor in tensors]
        ctx.versions = _versions(tensors)
        ctx.save_for_backward(_token(kept))
        ctx.set_materialize_grads(False)
        pairs = zip(outputs, compiled.signature.reached, strict=True)
        ctx.mark_non_differentiable(*(output for output, reached in pairs if not reached))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "a module that gradc compiled has no second derivative: for create_graph=True, "
                "leave it out of gradc.torch.wrap, or call gradc.torch.unwrap on it"
            )
        compiled: Compiled = ctx.compiled
        (token,) = ctx.saved_tensors
        trainer, run = _runs.pop(token.data_ptr(), None) or _Node._run_again(ctx)
        given = {
            at: seed.contiguous()
            for at, seed in enumerate(seeds)
            if seed is not None and compiled.signature.reached[at]
        }
        gradients = {
            index: _empty(ctx.tensors[index].shape, ctx.tensors[index].dtype)
            for index in compiled.differentiable
        }
        trainer.backward(
            run,
            {output_name(at): seed for at, seed in given.items()},
            out={input_name(index): gradient for index, gradient in gradients.items()},
        )
        # As in PyTorch, what leads only to unused outputs has no gradient, so it does not decay.
        reached = frozenset().union(*(compiled.signature.reached[at] for at in given))
        return None, None, None, *(g if i in reached else None for i, g in gradients.items())

    @staticmethod
    def _run_again(ctx: Any) -> tuple[Trainer, Run]:
        """For a second backward of a retained graph, since a run serves once."""
        if _versions(ctx.tensors) != ctx.versions:
            raise RuntimeError(
                "an input or parameter of a module that gradc compiled was changed in place "
                "between its forward and this backward"
            )
        kept: tuple[Trainer, Run] = ctx.compiled.forward(ctx.tensors, ctx.seed)[1]
        return kept
