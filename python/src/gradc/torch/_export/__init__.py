"""Writes a PyTorch module as an ONNX file that holds all that training needs."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import IO, Any

import onnx_ir as ir
import torch
from torch import nn
from torch.onnx import ONNXProgram, OperatorExportTypes, TrainingMode

from gradc._errors import Error
from gradc.torch._export.arguments import Example
from gradc.torch._export.capture import Capture
from gradc.torch._export.eager import compare_with_pytorch
from gradc.torch._export.marks import write_marks
from gradc.torch._export.modes import capture_modes, modes_for
from gradc.torch._export.opsets import EXPORTERS_OLDEST, OLDEST, convert_down
from gradc.torch._export.refusal import Refusal
from gradc.torch._export.state import State
from gradc.torch._refusals import quietly

Destination = str | os.PathLike[str] | IO[bytes]


def export(
    model: nn.Module,
    args: Any = (),
    path: Destination | None = None,
    *,
    f: Destination | None = None,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_shapes: Any = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    opset_version: int | None = None,
    training: TrainingMode = TrainingMode.PRESERVE,
    optimize: bool = True,
    external_data: bool = True,
    keep_initializers_as_inputs: bool | None = False,
    custom_translation_table: dict[Callable[..., Any], Any] | None = None,
    verify: bool = False,
    verbose: bool | None = None,
    report: bool = False,
    profile: bool = False,
    dump_exported_program: bool = False,
    artifacts_dir: str | os.PathLike[str] = ".",
    export_params: bool = True,
    operator_export_type: OperatorExportTypes = OperatorExportTypes.ONNX,
    # These choose among ways to write the same model, and there is one way here.
    dynamo: bool = True,
    fallback: bool = False,
    do_constant_folding: bool = True,
    custom_opsets: Mapping[str, int] | None = None,
    export_modules_as_functions: bool | Collection[type[nn.Module]] = False,
    autograd_inlining: bool = True,
) -> ONNXProgram:
    """Like `torch.onnx.export`, but gradc trains the file as PyTorch would train the model.

    Any other runtime gets the outputs of `model.eval()` from it. Raises `gradc.Error` for a model
    of which something would be lost.
    """
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(f"export takes a torch.nn.Module in Python, not {type(model).__name__}")
    if path is not None and f is not None:
        raise TypeError("give the file once, as path or as f")
    if not export_params:
        raise Error("export_params=False would lose the weights that training starts from")
    if operator_export_type != OperatorExportTypes.ONNX:
        raise Error("another operator_export_type would write ops that are not ONNX's")
    if opset_version is not None and opset_version < OLDEST:
        raise Error(f"opset_version must be {OLDEST} or later")

    model = getattr(model, "_orig_mod", model)  # What torch.compile was given.
    example = Example(model, args, kwargs, input_names, dynamic_shapes, dynamic_axes)
    options = {
        "output_names": output_names,
        "opset_version": opset_version and max(opset_version, EXPORTERS_OLDEST),
        "custom_translation_table": custom_translation_table,
        "verbose": bool(verbose),
        "report": report,
        "profile": profile,
        "dump_exported_program": dump_exported_program,
        "artifacts_dir": artifacts_dir,
    }
    with quietly(), torch.inference_mode(False), torch.enable_grad():
        try:
            state = State(model, reserved=[*example.names, *(output_names or ())])
            capture = Capture(model, example, state, options, optimize)
            exported = capture_modes(capture, modes_for(model, training))
        except Refusal as refusal:
            raise Error(refusal.message(model)) from refusal.__cause__
        write_marks(exported)
        if opset_version and opset_version < EXPORTERS_OLDEST:
            convert_down(exported, opset_version)
        state.attach(exported, as_inputs=bool(keep_initializers_as_inputs))
        program = ONNXProgram(exported, None)
        if verify:
            compare_with_pytorch(program, model, example)

    destination = f if path is None else path
    if isinstance(destination, str | os.PathLike):
        program.save(destination, external_data=external_data)
    elif destination is not None:
        destination.write(ir.to_proto(exported).SerializeToString())
    return program
