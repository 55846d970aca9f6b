"""Trainable weights of 16 bits keep small updates and small gradients, against NumPy in float64."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import numpy_helper, parser
from safetensors.numpy import load_file

from cli.small_models import reference
from harness import compile_model, gradc, run, save_tensors

KINDS = {"float16": (np.float16, 10), "bfloat16": (ml_dtypes.bfloat16, 16)}


def narrow_model(kind, inputs, nodes, **weights):
    """The nodes go from `h`, which is any input x in 16 bits, to `r`."""
    dtype, code = KINDS[kind]
    model = parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21]> g ({inputs}) => (y) {{
            {f"h = Cast<to = {code}>(x)" if inputs.endswith(" x") else ""} {nodes}
            y = Cast<to = 1>(r)
        }}"""
    )
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(value.astype(dtype), name))
    return model


def initializers(model):
    return {one.name: numpy_helper.to_array(one) for one in model.graph.initializer}


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("export_flags", [[], ["--external-data"]])
def test_updates_below_the_spacing_add_up(kind, export_flags, random, tmp_path):
    nodes = "p = MatMul(h, w) r = MatMul(p, frozen)"
    model = narrow_model(
        kind, "float[8, 32] x", nodes, w=1 + random.random((32, 32)) / 2, frozen=np.eye(32)
    )
    flags = ["--loss=mse", "--optimizer=sgd", "--freeze=frozen"]
    compiled = compile_model(model, tmp_path, *flags)
    described = json.loads((compiled / "model.json").read_text())["parameters"]
    assert {one["name"]: one["type"] for one in described} == {"w": "float32", "frozen": kind}

    x = np.float32(random.integers(1, 3, (8, 32)))
    data = save_tensors({"x": x, "target": 0 * x}, tmp_path / "data")
    checkpoint, tuned = tmp_path / "checkpoint", tmp_path / "tuned.onnx"
    gradc("train", compiled, "--data", data, "--lr=2e-5", "--steps=99", "--checkpoint", checkpoint)
    gradc("export", compiled, "--checkpoint", checkpoint, "-o", tuned, *export_flags)

    start = initializers(model)["w"]
    w = start.astype(np.float64)
    for _ in range(99):
        w -= 2e-5 * x.T @ (x @ w) * 2 / x.size
    master = load_file(checkpoint)["w"]
    assert_allclose(master - np.float64(start), w - np.float64(start), 0.01)
    assert_array_equal(initializers(onnx.load(tuned))["w"], master.astype(start.dtype), strict=True)
    if kind == "float16":
        trained = run(compiled, {"x": x}, "--checkpoint", checkpoint)["y"]
        assert_allclose(trained, reference(tuned, x=x)["y"], 1e-3)


LOOP = """n = Constant<value = int64 {2}>() r = Loop(n, , h) <body = step (int64 i, bool on, a) =>
    (bool again, b) { again = Identity(on) p = MatMul(a, w) b = Tanh(p) }>"""


@pytest.mark.parametrize(
    "nodes",
    [
        "p = MatMul(h, w) t = Tanh(p) r = MatMul(t, w)",
        """q = MatMul(h, w) k = Transpose<perm = [0, 2, 1]>(h) s = MatMul(q, k) a = Softmax(s)
        r = MatMul(a, q)""",
        LOOP,
    ],
    ids=["layers", "attention", "loop"],
)
def test_a_gradient_below_the_range_of_float16_arrives(nodes, random, tmp_path):
    """The weight of the loss stands for the mean over a billion elements."""
    w = np.float16(random.normal(0, 0.3, (8, 8)))
    x, target = np.float32(np.float16(random.normal(size=(2, 2, 5, 8))))
    narrow = narrow_model("float16", "float[2, 5, 8] x", nodes, w=w)
    wide = onnx.ModelProto.FromString(narrow.SerializeToString())
    wide.graph.node[0].attribute[0].i = onnx.TensorProto.FLOAT
    wide.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.float32(w), "w"))
    actual, wanted = (
        run(
            compile_model(model, tmp_path, "--loss=mse@y:1e-7", "--train=w"),
            {"x": x, "target": target},
            "--gradients",
        )["grad/w"]
        for model in (narrow, wide)
    )
    assert 0 < np.abs(wanted).max() < 2.0**-22
    assert np.linalg.norm((actual - wanted) * 1e7) < 0.01 * np.linalg.norm(wanted * 1e7)


def test_a_table_keeps_its_gradient_as_rows(random, tmp_path):
    model = narrow_model("float16", "int64[3] ids", "r = Gather(w, ids)", w=random.random((50, 4)))
    flags = ["--loss=mse@y:1e-9", "--sparse-embeddings"]
    inputs = {"ids": np.array([7, 2, 7]), "target": np.zeros((3, 4), np.float32)}
    actual = run(compile_model(model, tmp_path, *flags), inputs, "--gradients")["grad/w"]
    counts = np.bincount(inputs["ids"], minlength=50)[:, None]
    assert_allclose(actual, np.float64(initializers(model)["w"]) * counts * 2e-9 / 12, 1e-5)
    assert (
        "embedding_grad" in gradc("compile", tmp_path / "model.onnx", "--emit=graph", *flags).stdout
    )


@pytest.mark.parametrize("flags", [[], ["--train=w"]], ids=["frozen", "trained"])
def test_adapters_on_a_float16_base(flags, random, tmp_path):
    model = narrow_model("float16", "float[4, 8] x", "r = MatMul(h, w)", w=random.random((8, 6)))
    compiled = compile_model(model, tmp_path, "--loss=mse@y:1e-9", "--lora=w", *flags)
    inputs = {"x": np.float32(random.integers(-3, 4, (4, 8))), "target": np.zeros((4, 6), "f")}
    actual = run(compiled, inputs, "--gradients")
    down = inputs["x"] @ load_file(compiled / "model.safetensors")["w.lora_A.weight"].T
    assert_allclose(actual["grad/w.lora_B.weight"] * 1e9, actual["y"].T @ down / 12, 1e-3, 1e-5)

    data, checkpoint = save_tensors(inputs, tmp_path / "data"), tmp_path / "checkpoint"
    settings = ["--lr=0.1", "--epsilon=1e-20", "--steps=3", "--checkpoint", checkpoint]
    gradc("train", compiled, "--data", data, *settings)
    gradc("export", compiled, "--checkpoint", checkpoint, "-o", tmp_path / "tuned.onnx")
    trained = run(compiled, inputs, "--checkpoint", checkpoint)["y"]
    assert np.abs(trained - actual["y"]).max() > 0.5
    assert_allclose(reference(tmp_path / "tuned.onnx", x=inputs["x"])["y"], trained, 0, 0.02)


def test_a_program_that_cannot_train_has_no_masters(random, tmp_path):
    model = narrow_model("float16", "float[4, 8] x", "r = MatMul(h, w)", w=random.random((8, 6)))
    compiled = compile_model(model, tmp_path, "--forward-only")
    assert load_file(compiled / "model.safetensors")["w"].dtype == np.float16
