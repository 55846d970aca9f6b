"""One run of PyTorch's exporter over the model, with each module in a given mode."""

from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch
from torch import nn

from gradc.torch._export.arguments import Example
from gradc.torch._export.eager import Modes, check_repeatable, check_slopes, in_modes
from gradc.torch._export.marks import shield
from gradc.torch._export.overlay import remove_repeats
from gradc.torch._export.refusal import Refusal
from gradc.torch._export.simplify import simplify
from gradc.torch._export.state import State
from gradc.torch._export.traced_call import Shell, TracedCall
from gradc.torch._refusals import Unsuitable, summary


@dataclass(frozen=True)
class Capture:
    model: nn.Module
    example: Example
    state: State
    options: dict[str, Any]
    optimize: bool

    def __call__(self, modes: Modes) -> ir.Model:
        call = TracedCall(self.model, self.example)
        with in_modes(self.model, modes):
            program = self._export(call)
        if call.changed:
            check_repeatable(self.model, self.example, modes, call.changed)
        if call.given_slopes:
            check_slopes(self.model, self.example, modes, call.given_slopes)
        exported: ir.Model = program.model
        self.state.detach(exported.graph)
        shield(exported)
        simplify(exported, self.optimize)
        remove_repeats(exported.graph)
        return exported

    def _export(self, call: TracedCall) -> torch.onnx.ONNXProgram:
        axes = self.example.axes
        try:
            program = torch.onnx.export(
                Shell(self.model, call),
                tuple(tensor.clone() for tensor in self.example.tensors),
                input_names=self.example.names,
                dynamic_shapes=(tuple(axes),) if any(axes) else None,
                dynamo=True,
                optimize=False,
                **self.options,
            )
        except Exception as error:
            if call.refusal:
                raise call.refusal from call.refusal.__cause__
            problem = Unsuitable(f"PyTorch's exporter fails: {summary(error)}")
            raise Refusal(None, problem) from error
        assert program is not None
        return program
