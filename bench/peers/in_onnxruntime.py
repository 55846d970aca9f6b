"""ONNX Runtime's training API. It writes its graphs with --generate, and trains without.

These are two processes, as with gradc, so that the trainer's memory is its own.
"""

import os
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import onnxruntime

from bench.peers.turns import LEARNING_RATE, WEIGHT_DECAY, Prepared, command_line, take_turns


def training_module(name: str) -> Any:
    """Leaves out the package's __init__.py, which loads PyTorch for parts that are not used."""
    package = ModuleType("onnxruntime.training")
    package.__path__ = [str(Path(onnxruntime.__file__).with_name("training"))]
    sys.modules.setdefault(package.__name__, package)
    return import_module(f"{package.__name__}.{name}")


def train_norms(graph: Any) -> None:
    """BatchNorm gets the batch's statistics, and both norms the outputs that gradients need."""
    from onnx import helper

    for node in graph.node:
        if node.op_type == "BatchNormalization":
            kept = [one for one in node.attribute if one.name != "training_mode"]
            node.ClearField("attribute")
            node.attribute.extend([*kept, helper.make_attribute("training_mode", 1)])
        if node.op_type in ("BatchNormalization", "LayerNormalization"):
            node.output.extend([f"{node.output[0]}.mean", f"{node.output[0]}.spread"])


def flatten_logits(graph: Any, rows: int) -> None:
    """ONNX's loss has its classes on axis 1."""
    from onnx import TensorProto, helper

    logits = graph.output.pop()
    if len(logits.type.tensor_type.shape.dim) > 2:
        graph.node.append(helper.make_node("Constant", [], ["flat.shape"], value_ints=[rows, -1]))
        graph.node.append(helper.make_node("Reshape", [logits.name, "flat.shape"], ["flat"]))
        logits = helper.make_tensor_value_info("flat", TensorProto.FLOAT, [rows, "classes"])
    graph.output.append(logits)


def generate(prepared: Prepared, folder: Path) -> None:
    import onnx

    model = onnx.load(prepared.folder / "model.onnx")
    train_norms(model.graph)
    flatten_logits(model.graph, next(prepared.batches())["labels"].size)
    # The exporter leaves out a parameter that the model does not use.
    present = [tensor.name for tensor in model.graph.initializer]
    trained = [name for name in present if name in prepared.trained]
    os.chdir(folder)  # It leaves temporary files in the current folder.
    artifacts = training_module("artifacts")
    artifacts.generate_artifacts(
        model,
        requires_grad=trained,
        frozen_params=[name for name in present if name not in trained],
        loss=artifacts.LossType.CrossEntropyLoss,
        optimizer=training_module("onnxblock").optim.AdamW(eps=1e-8, weight_decay=WEIGHT_DECAY),
    )


def train(prepared: Prepared, folder: Path) -> None:
    api = training_module("api")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    # The module and the optimizer each have a pool of threads, and the idle one must not spin.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    state = api.CheckpointState.load_checkpoint(folder / "checkpoint")
    module = api.Module(folder / "training_model.onnx", state, session_options=options)
    optimizer = api.Optimizer(folder / "optimizer_model.onnx", module)
    optimizer.set_learning_rate(LEARNING_RATE)

    def step(batch: dict[str, Any]) -> float:
        *inputs, labels = batch.values()
        loss = module(*inputs, labels.ravel())
        optimizer.step()
        module.lazy_reset_grad()
        return float(loss)

    take_turns(prepared.batches(), step)


def main() -> None:
    parser = command_line()
    parser.add_argument("artifacts", type=Path)
    parser.add_argument("--generate", action="store_true")
    arguments = parser.parse_args()
    if arguments.sparse:
        sys.exit("ONNX Runtime has no sparse optimizer")
    (generate if arguments.generate else train)(Prepared(arguments.folder), arguments.artifacts)


if __name__ == "__main__":
    main()
