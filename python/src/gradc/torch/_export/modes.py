"""Traces the model in each mode that matters, and joins the traces into one graph.

Eval mode is the base, which is all that other runtimes see. Over it go the modes that the model
has, for gradc's training steps, and then training mode throughout, for `--dropout train`.
"""

import onnx_ir as ir
from torch import nn
from torch.onnx import TrainingMode

from gradc.torch._export.capture import Capture
from gradc.torch._export.eager import Modes, in_modes
from gradc.torch._export.marks import ALWAYS, TRAINING
from gradc.torch._export.overlay import overlay
from gradc.torch._export.refusal import Refusal
from gradc.torch._refusals import Unsuitable


def modes_for(model: nn.Module, training: TrainingMode) -> Modes:
    with in_modes(model, {}):
        was_training = model.training
        if training != TrainingMode.PRESERVE:
            model.train(training == TrainingMode.TRAINING)
        modes = {path: module.training for path, module in model.named_modules()}
        if model.training != was_training:
            model.train(was_training)  # An override of it may have changed tensors.
    return modes


def capture_modes(capture: Capture, modes: Modes) -> ir.Model:
    base = capture(dict.fromkeys(modes, False))
    _keep_active_in_eval(base)
    if any(modes.values()):
        try:
            _add(base, capture(modes), "1")
        except Refusal as refusal:
            refusal.only_in_training = True
            raise
    wanted: Modes = dict.fromkeys(modes, True)
    while wanted != modes:
        try:
            _add(base, capture(wanted), "0")
            break
        except Refusal as refusal:
            # Nobody has asked for this mode yet, so keep as much of it as can be kept.
            wanted = _sparing(capture.model, refusal.path, wanted, modes)
    return base


def _keep_active_in_eval(model: ir.Model) -> None:
    for node in model.graph.all_nodes():
        if node.metadata_props.get(TRAINING) != "1":
            continue
        if node.op_type != "Dropout":
            reason = "a batch_norm in it updates its running statistics in eval mode too"
            raise Refusal(None, Unsuitable(reason, "Pass it training=self.training"))
        node.attributes.add(ir.AttrInt64(ALWAYS, 1))


def _add(base: ir.Model, other: ir.Model, mark: str) -> None:
    def types(values: list[ir.Value]) -> list[object]:
        return [(value.dtype, value.shape) for value in values]

    if types(list(base.graph.outputs)) != types(list(other.graph.outputs)):
        reason = "its outputs differ in number, shape or type from those in eval mode"
        raise Refusal("", Unsuitable(reason, "Return the same outputs in both modes"))
    if types(list(base.graph.inputs)) != types(list(other.graph.inputs)):
        reason = "it takes other shapes than in eval mode"
        raise Refusal("", Unsuitable(reason, "Fix the sizes of those axes"))
    overlay(base.graph, other.graph, mark)
    base.opset_imports.update(other.opset_imports)


def _sparing(model: nn.Module, culprit: str | None, wanted: Modes, modes: Modes) -> Modes:
    """Leaves the culprit's kind of module in its own mode, or else that of its nearest parent."""
    while culprit is not None:
        kind = type(model.get_submodule(culprit))
        spared = {path: modes[path] for path, each in model.named_modules() if type(each) is kind}
        if any(wanted[path] != mode for path, mode in spared.items()):
            return {**wanted, **spared}
        culprit = culprit.rpartition(".")[0] if culprit else None
    return modes
