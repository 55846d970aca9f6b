import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

from cli import small_models
from cli.small_models import model, reference, samples
from harness import compile_model, gradc, refusal, run

pytestmark = pytest.mark.usefixtures("here")
X = samples(5, seed=3)["x"]


def train_and_export(folder, *flags):
    gradc("train", folder, "--data", "data", "--lr", 0.05, "--checkpoint", "c")
    gradc("export", folder, "--checkpoint", "c", "-o", "tuned.onnx", *flags)
    onnx.checker.check_model("tuned.onnx", full_check=True)
    return run(folder, {"x": X}, "--checkpoint", "c"), onnx.load("tuned.onnx")


@pytest.mark.parametrize("flags", [[], ["--external-data"]])
def test_export_equals_evaluation(noisy, flags):
    expected, exported = train_and_export(noisy, *flags)
    assert not np.allclose(expected["logits"], run(noisy, {"x": X})["logits"], atol=0.01)
    assert_allclose(reference("tuned.onnx", x=X)["logits"], expected["logits"], atol=1e-4)
    assert Path("tuned.onnx.data").exists() == bool(flags)
    original = small_models.noisy()
    assert exported.opset_import == original.opset_import
    assert [entry.key for entry in exported.metadata_props] == ["gradc.roles"]
    assert exported.graph.input == original.graph.input
    assert exported.graph.output == original.graph.output


def test_export_keeps_what_the_chosen_output_needs(mlp):
    expected, exported = train_and_export(mlp, "--output", "hidden")
    assert [node.op_type for node in exported.graph.node] == ["Gemm", "Tanh"]
    assert {tensor.name for tensor in exported.graph.initializer} == {"w1", "b1"}
    assert_allclose(reference(exported, x=X)["hidden"], expected["hidden"], atol=1e-5)
    message = refusal("export", mlp, "--checkpoint", "c", "-o", "other.onnx", "--output", "z")
    assert "'logits', 'hidden'" in message and not Path("other.onnx").exists()


def test_export_needs_no_code_for_this_machine_but_the_right_template(mlp, noisy):
    train_and_export(mlp)
    shutil.copytree(mlp, "copy", ignore=shutil.ignore_patterns("*.so"))
    words = ["export", "copy", "--checkpoint", "c", "-o", "again.onnx"]
    gradc(*words)
    assert Path("again.onnx").read_bytes() == Path("tuned.onnx").read_bytes()
    for template, cause in [(noisy / "model.export", "another model"), ("tuned.onnx", "is not an")]:
        shutil.copy(template, "copy/model.export")
        assert cause in refusal(*words)


def test_export_past_two_gigabytes_moves_the_weights_out(here):
    rows, width = 2**19 + 1, 1024
    last = np.arange(width, dtype=np.float32)
    with Path("table").open("wb") as sparse:
        sparse.seek((rows - 1) * last.nbytes)
        sparse.write(last.tobytes())
    big = model(f"g (int64[1] row) => (float[1, {width}] y) {{ y = Gather(table, row) }}")
    table = big.graph.initializer.add(name="table", data_type=1, dims=[rows, width])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")
    try:
        folder = compile_model(big, here, "--forward-only")
        gradc("export", folder, "--checkpoint", folder / "model.safetensors", "-o", "tuned.onnx")
        assert Path("tuned.onnx").stat().st_size < 1000
        assert (reference("tuned.onnx", row=np.array([rows - 1]))["y"] == last).all()
    finally:
        shutil.rmtree(here)
