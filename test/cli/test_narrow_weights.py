"""Frozen weights in fewer bits: held as they came, and equal to their float32 values."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from small_models import reference

from harness import compile_model, gradc, inspect, refusal, run, save_model, save_tensors

ROWS = 5


def graph(nodes, initializers, source, columns):
    tensors = [numpy_helper.from_array(np.asarray(v), name) for name, v in initializers.items()]
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, [ROWS, columns])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    body = helper.make_graph(nodes, "narrow", [source], [result], tensors)
    return helper.make_model(body, opset_imports=opsets, ir_version=10)


def layer(nodes, initializers, inputs, columns):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [ROWS, inputs])
    return graph(nodes, initializers, x, columns)


def widened(kind, rows, columns):
    """The node that makes `wide`, its initializers, and its value."""
    random = np.random.default_rng(0)
    if kind in ("float16", "bfloat16"):
        dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, kind.upper()))
        narrow = random.normal(size=(rows, columns)).astype(dtype)
        node = helper.make_node("Cast", ["w"], ["wide"], to=TensorProto.FLOAT)
        return node, {"w": narrow}, narrow.astype(np.float32)
    block = 16 if kind == "blocks" else 0
    shape = (rows // block, columns) if block else (columns,)
    narrow = random.integers(-128, 128, (rows, columns), np.int8)
    scale = random.uniform(0.005, 0.02, shape).astype(np.float32)
    zero = random.integers(-9, 9, shape, np.int8)
    node = helper.make_node(
        "DequantizeLinear", ["w", "s", "z"], ["wide"], axis=0 if block else 1, block_size=block
    )
    each_scale, each_zero = (np.repeat(v, block, 0) if block else v for v in (scale, zero))
    value = (narrow.astype(np.float32) - each_zero) * each_scale
    return node, {"w": narrow, "s": scale, "z": zero}, value


def packed(inputs, columns, bits=4, block=32, zero=None, flat=False, **attributes):
    """A MatMulNBits layer with random bytes. ONNX Runtime says what they stand for."""
    random = np.random.default_rng(0)
    blocks = -(-inputs // block)
    tensors = {
        "w": random.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8),
        "s": (random.uniform(1, 2, (columns, blocks)) / 2**bits).astype(np.float32),
    }
    if zero == "packed":
        tensors["z"] = random.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8)
    elif zero == "float":
        tensors["z"] = random.uniform(6, 9, (columns, blocks)).astype(np.float32)
    tensors = {k: v.ravel() if flat and k != "w" else v for k, v in tensors.items()}
    tensors["bias"] = random.normal(size=columns).astype(np.float32)
    attributes = {"K": inputs, "N": columns, "bits": bits, "block_size": block} | attributes
    operands = ["x", "w", "s", "z" if zero else "", "", "bias"]
    node = helper.make_node("MatMulNBits", operands, ["y"], domain="com.microsoft", **attributes)
    return layer([node], tensors, inputs, columns)


def assert_held_narrow(compiled, source, wide_bytes):
    report = inspect(compiled, "--threads", 1)
    memory = report["memory"]
    stored = sum(numpy_helper.to_array(tensor).nbytes for tensor in source.graph.initializer)
    assert memory["parameter_bytes"] <= 1.01 * stored + 5 * 4096
    # Only a zero point for each column may become float32.
    folded = [row for row in report["parameters"] if row["name"].startswith("folded/")]
    assert all(len(row["shape"]) == 1 for row in folded)
    if wide_bytes > 10e6:
        assert memory["workspace_bytes"] < wide_bytes / 2


def assert_multiplies_by(source, weight, folder, bias=0):
    compiled = compile_model(source, folder, "--freeze", "*", "--input-grad", "x")
    assert_held_narrow(compiled, source, weight.size * 4)
    random = np.random.default_rng(1)
    x, dy = (random.normal(size=(ROWS, extent)).astype(np.float32) for extent in weight.shape)
    results = run(compiled, {"x": x, "grad/y": dy}, "--gradients")
    np.testing.assert_allclose(results["y"], x.astype(float) @ weight + bias, 1e-4, 2e-3)
    np.testing.assert_allclose(results["grad/x"], dy.astype(float) @ weight.T, 1e-4, 2e-3)


# The large ones are widened in pieces, of which the last is shorter.
@pytest.mark.parametrize("shape", [(48, 37), (512, 8209)])
@pytest.mark.parametrize("kind", ["float16", "bfloat16", "int8", "blocks"])
def test_a_product_by_a_widened_weight(kind, shape, tmp_path):
    node, tensors, weight = widened(kind, *shape)
    product = helper.make_node("MatMul", ["x", "wide"], ["y"])
    assert_multiplies_by(layer([node, product], tensors, *shape), weight, tmp_path)


@pytest.mark.parametrize(
    "settings",
    [
        {"inputs": 64, "columns": 37},
        {"inputs": 75, "columns": 37, "block": 16, "zero": "packed"},
        {"inputs": 96, "columns": 37, "zero": "packed", "flat": True},
        {"inputs": 96, "columns": 37, "zero": "float"},
        {"inputs": 96, "columns": 37, "bits": 8, "zero": "packed"},
        {"inputs": 96, "columns": 37, "bits": 2},
        {"inputs": 512, "columns": 300, "zero": "packed"},
        {"inputs": 512, "columns": 8209, "zero": "packed", "flat": True},
    ],
    ids=str,
)
def test_a_product_by_packed_weights(settings, tmp_path):
    source = packed(**settings)
    unit = onnx.ModelProto.FromString(source.SerializeToString())
    for value in [*unit.graph.input, *unit.graph.output]:
        value.type.tensor_type.shape.dim[0].dim_param = "rows"
    bias = numpy_helper.to_array(source.graph.initializer[-1])
    weight = reference(unit, x=np.eye(settings["inputs"], dtype=np.float32))["y"] - bias
    assert_multiplies_by(source, weight, tmp_path, bias)


@pytest.mark.parametrize("kind", ["float16", "int8"])
def test_a_lookup_widens_only_its_rows(kind, tmp_path):
    node, tensors, table = widened(kind, 8209, 512)
    ids = helper.make_tensor_value_info("ids", TensorProto.INT64, [ROWS])
    source = graph([node, helper.make_node("Gather", ["wide", "ids"], ["y"])], tensors, ids, 512)
    compiled = compile_model(source, tmp_path, "--forward-only")
    assert_held_narrow(compiled, source, table.nbytes)
    rows = np.array([8208, 0, 7, -1, 7])
    np.testing.assert_array_equal(run(compiled, {"ids": rows})["y"], table[rows])


@pytest.mark.parametrize("kind", ["float16", "int8"])
def test_a_tied_table_stays_narrow_in_the_fused_loss(kind, tmp_path):
    node, tensors, table = widened(kind, 16400, 256)
    ids = helper.make_tensor_value_info("ids", TensorProto.INT64, [ROWS])
    nodes = [
        node,
        helper.make_node("Gather", ["wide", "ids"], ["rows"]),
        helper.make_node("Mul", ["rows", "gain"], ["hidden"]),
        helper.make_node("Transpose", ["wide"], ["turned"]),
        helper.make_node("MatMul", ["hidden", "turned"], ["y"]),
    ]
    source = graph(nodes, tensors | {"gain": np.full(256, 0.01, np.float32)}, ids, len(table))
    compiled = compile_model(source, tmp_path, "--loss", "cross-entropy", "--train", "gain")
    assert_held_narrow(compiled, source, table.size * 4)

    rows, labels = np.array([16399, 0, 7, 9, 7]), np.array([3, 16399, 7, 9000, 1])
    results = run(compiled, {"ids": rows, "labels": labels}, "--gradients")
    table = table.astype(float)
    slopes = np.exp(0.01 * table[rows] @ table.T)
    slopes /= slopes.sum(1, keepdims=True)
    assert results["loss"] == pytest.approx(-np.log(slopes[range(ROWS), labels]).mean(), rel=1e-5)
    slopes[range(ROWS), labels] -= 1
    expected = (slopes @ table * table[rows]).mean(0)
    np.testing.assert_allclose(results["grad/gain"], expected, 1e-4, 1e-4)


def test_a_model_that_computes_in_float16_keeps_no_wide_weight(tmp_path):
    _, tensors, weight = widened("float16", 512, 8209)
    nodes = [
        helper.make_node("Cast", ["x"], ["half"], to=TensorProto.FLOAT16),
        helper.make_node("MatMul", ["half", "w"], ["product"]),
        helper.make_node("Cast", ["product"], ["y"], to=TensorProto.FLOAT),
    ]
    source = layer(nodes, tensors, *weight.shape)
    compiled = compile_model(source, tmp_path, "--freeze", "*", "--input-grad", "x")
    assert_held_narrow(compiled, source, weight.size * 4)
    random = np.random.default_rng(1)
    x, dy = (random.integers(-2, 3, (ROWS, extent)).astype(np.float32) for extent in weight.shape)
    results = run(compiled, {"x": x, "grad/y": dy}, "--gradients")
    np.testing.assert_allclose(results["y"], x @ weight, 1e-3, 1e-3)
    np.testing.assert_allclose(results["grad/x"], dy @ weight.T, 1e-3, 1e-3)


def test_adapters_train_beside_packed_weights(tmp_path):
    source = packed(96, 37, zero="packed")
    compiled = compile_model(source, tmp_path, "--loss", "mse", "--lora", "*")
    x = np.random.default_rng(0).normal(size=(ROWS, 96)).astype(np.float32)
    inputs = {"x": x, "target": np.zeros((ROWS, 37), np.float32)}
    data = save_tensors(inputs, tmp_path / "data.safetensors")
    tuned = tmp_path / "tuned.safetensors"
    gradc("train", compiled, "--data", data, "--steps", 60, "--lr", 0.02, "--checkpoint", tuned)
    gradc("export", compiled, "--checkpoint", tuned, "-o", tmp_path / "tuned.onnx")

    y = reference(tmp_path / "tuned.onnx", x=x)["y"]
    np.testing.assert_allclose(y, run(compiled, inputs, "--checkpoint", tuned)["y"], atol=1e-4)
    assert np.mean(y**2) < np.mean(reference(source, x=x)["y"] ** 2) / 2
    exported = {t.name: t for t in onnx.load(tmp_path / "tuned.onnx").graph.initializer}
    for tensor in source.graph.initializer:
        assert exported[tensor.name].raw_data == tensor.raw_data


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"N": 36}, "but K, N, bits and block_size call for"), ({"block_size": 12}, "multiple of 8")],
)
def test_packed_weights_that_do_not_fit_are_refused(attributes, message, tmp_path):
    path = save_model(packed(64, 37, **attributes), tmp_path)
    assert message in refusal("compile", path, "-o", tmp_path / "out")
