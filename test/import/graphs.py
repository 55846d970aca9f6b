"""Small models in ONNX's text form, and their comparison with ONNX Runtime."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser

from harness import compile_model, gradc, inspect, refusal, run, save_model, save_tensors

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def parse(text, initializers=None, *, opset=21, producer="", **more):
    opsets = f'["": {opset}, "com.microsoft": 1, "org.pytorch.aten": 1, "own": 1]'
    header = f'<ir_version: 10, opset_import: {opsets}, producer_name: "{producer}">'
    model = parser.parse_model(f"{header} {text}")
    for name, value in ((initializers or {}) | more).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def expected(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def assert_matches(compiled, model, inputs, tolerance=1e-4):
    actual = run(compiled, inputs)
    for name, value in expected(model, inputs).items():
        np.testing.assert_allclose(
            actual[name], value, tolerance, tolerance, err_msg=name, strict=True
        )


def assert_trains(model, folder, inputs, *flags):
    """Compares the outputs with ONNX Runtime's, and the gradients with finite differences."""
    assert_matches(compile_model(model, folder, "--forward-only", *flags), model, inputs)
    floats = [name for name, value in inputs.items() if value.dtype.kind == "f"]
    flags += tuple(word for name in floats for word in ("--input-grad", name))
    tensors = save_tensors(inputs, folder / "inputs.safetensors")
    gradc("check", folder / "model.onnx", "--inputs", tensors, *flags)


def refused(model, folder, *flags):
    return refusal("compile", save_model(model, folder), "-o", folder / "out", *flags)


def refused_run(compiled, inputs):
    tensors = save_tensors(inputs, compiled.parent / "inputs.safetensors")
    return refusal("run", compiled, "--inputs", tensors, "-o", compiled.parent / "out.safetensors")


def trainable(model, folder, *flags):
    description = inspect(save_model(model, folder), *flags)
    assert "error" not in description
    return {one["name"] for one in description["parameters"] if one["trainable"]}


def trained_export(model, folder, inputs, target, *flags, steps=3):
    """Trains with mse, and requires that ONNX Runtime gives the export the trained outputs."""
    folder = Path(tempfile.mkdtemp(dir=folder))
    compiled = compile_model(model, folder, "--loss", "mse", *flags)
    data = save_tensors(inputs | {"target": target}, folder / "data.safetensors")
    checkpoint = ["--checkpoint", folder / "tuned.safetensors"]
    gradc("train", compiled, "--data", data, "--steps", steps, "--lr", 0.1, *checkpoint)
    gradc("export", compiled, *checkpoint, "-o", folder / "tuned.onnx")
    tuned = onnx.load(folder / "tuned.onnx")
    actual = run(compiled, inputs, *checkpoint)["y"]
    np.testing.assert_allclose(actual, expected(tuned, inputs)["y"], 1e-4, 1e-4)
    return tuned
