"""ONNX's integers of 4 and 2 bits, and GatherBlockQuantized."""

import numpy as np
import onnx
import pytest
from graphs import (
    assert_matches,
    assert_trains,
    expected,
    ints,
    normal,
    parse,
    refused,
    refused_run,
    trained_export,
)
from onnx import TensorProto, helper

from harness import compile_model, inspect, run

RANGES = {"int4": (-8, 8), "uint4": (0, 16), "int2": (-2, 2), "uint2": (0, 4), "uint8": (0, 256)}


def numbers(kind, *shape):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, kind.upper()))
    return np.random.default_rng(sum(shape)).integers(*RANGES[kind], shape).astype(dtype)


def scales(*shape):
    return np.random.default_rng(0).uniform(0.05, 0.2, shape).astype(np.float32)


def lookup(kind, shape, bits=4, axis=0, blocked=1, zero=True, dtype=np.float32):
    """`shape` counts numbers, of which a uint8 may hold several."""
    share = 8 // bits if kind == "uint8" else 1
    blocks = [-(-n // 16) if i == blocked % len(shape) else n for i, n in enumerate(shape)]
    tensors = {"w": numbers(kind, *shape[:-1], shape[-1] // share)}
    tensors["s"] = scales(*blocks).astype(dtype)
    if zero:
        tensors["z"] = numbers(kind, *blocks[:-1], -(-blocks[-1] // share))
    text = f"""g (int64[2, 3] ids) => (y) {{
        y = com.microsoft.GatherBlockQuantized<bits = {bits}, block_size = 16,
            gather_axis = {axis}, quantize_axis = {blocked}>(w, ids, s{", z" * zero})
    }}"""
    return parse(text, tensors)


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "uint8", "shape": (9, 64), "zero": False},
        {"kind": "uint8", "shape": (9, 40)},
        {"kind": "uint8", "shape": (9, 80), "bits": 2},
        {"kind": "uint8", "shape": (9, 2, 37), "bits": 8, "blocked": -1, "dtype": np.float16},
        {"kind": "uint4", "shape": (9, 64), "zero": False},
        {"kind": "int4", "shape": (9, 37)},
        {"kind": "int4", "shape": (35, 6), "blocked": 0},
        {"kind": "uint4", "shape": (19, 9, 3), "axis": 1, "blocked": 0},
        {"kind": "int4", "shape": (3, 40), "axis": 1},
    ],
    ids=str,
)
def test_a_lookup_in_blocks(settings, tmp_path):
    model = lookup(**settings)
    ids = ints([0, 8, -1], [3, -9, 3])
    assert_matches(compile_model(model, tmp_path, "--forward-only"), model, {"ids": ids}, 1e-6)


@pytest.mark.parametrize(("kind", "columns"), [("uint8", 512), ("int4", 512), ("int4", 485)])
def test_a_lookup_widens_only_its_rows(kind, columns, tmp_path):
    model = lookup(kind, (8209, columns))
    compiled = compile_model(model, tmp_path, "--forward-only")
    assert_matches(compiled, model, {"ids": ints([0, 8208, 7], [4001, 7, -2])}, 1e-6)
    memory = inspect(compiled, "--threads", 1)["memory"]
    assert memory["parameter_bytes"] < 1.01 * model.ByteSize()
    assert memory["workspace_bytes"] < 100_000
    assert "'ids'" in refused_run(compiled, {"ids": ints([0, 8209, 7], [0, 0, 0])})


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("w", np.zeros((9, 32), np.int8), "must be uint8, int4 or uint4"),
        ("s", scales(9, 3), "'s'"),
        ("z", numbers("uint8", 9, 4), "'z'"),
        ("z", numbers("uint4", 9, 2), "must have the type of the data"),
    ],
    ids=["data", "scales", "zero points", "type"],
)
def test_a_table_that_does_not_fit_is_refused(name, tensor, message, tmp_path):
    model = lookup("uint8", (9, 64))
    own = next(one for one in model.graph.initializer if one.name == name)
    own.CopyFrom(onnx.numpy_helper.from_array(tensor, name))
    assert message in refused(model, tmp_path, "--forward-only")


def layer(kind, shape, axis=None, block=0):
    if block:
        parts = [-(-n // block) if i == axis else n for i, n in enumerate(shape)]
    else:
        parts = [] if axis is None else [shape[axis]]
    text = f"""g (float[5, {shape[0]}] x) => (float[5, {shape[1]}] y) {{
        wide = DequantizeLinear<axis = {axis or 0}, block_size = {block}>(w, s, z)
        y = MatMul(x, wide)
    }}"""
    tensors = {"w": numbers(kind, *shape), "s": scales(*parts), "z": numbers(kind, *parts)}
    model = parse(text, tensors, opset=25)
    model.ir_version = 13
    return model


@pytest.mark.parametrize(
    "settings",
    [
        ("int4", (33, 7)),
        ("uint4", (33, 8), 0),
        ("int4", (64, 38), 0, 16),
        ("uint4", (38, 96), 1, 32),
        ("int4", (37, 21), 0, 16),
        ("int2", (32, 12), 0, 16),
        ("uint2", (9, 7), 1),
    ],
    ids=str,
)
def test_adapters_train_beside_packed_integers(settings, tmp_path):
    model = layer(*settings)
    rows, columns = settings[1]
    inputs = {"x": normal(5, rows)}
    assert_matches(compile_model(model, tmp_path, "--forward-only"), model, inputs)
    tuned = trained_export(model, tmp_path, inputs, normal(5, columns), "--lora", "w")
    onnx.checker.check_model(tuned)
    assert not np.allclose(expected(tuned, inputs)["y"], expected(model, inputs)["y"])
    exported = {tensor.name: tensor for tensor in tuned.graph.initializer}
    for tensor in model.graph.initializer:
        assert exported[tensor.name] == tensor


def test_a_weight_stays_packed(tmp_path):
    model = layer("int4", (512, 514), 0, 32)
    compiled = compile_model(model, tmp_path, "--input-grad", "x")
    report = inspect(compiled)
    assert report["memory"]["parameter_bytes"] < 1.1 * model.ByteSize()
    held = {row["name"]: (row["type"], row["shape"]) for row in report["parameters"]}
    assert held["w"] == ("uint8", [512, 257])
    x, dy = normal(5, 512), normal(5, 514)
    w, s, z = (onnx.numpy_helper.to_array(one).astype(float) for one in model.graph.initializer)
    weight = (w - z.repeat(32, 0)) * s.repeat(32, 0)
    results = run(compiled, {"x": x, "grad/y": dy}, "--gradients")
    np.testing.assert_allclose(results["y"], x @ weight, 1e-4, 1e-4)
    np.testing.assert_allclose(results["grad/x"], dy @ weight.T, 1e-4, 1e-4)


def test_packed_integers_in_a_typed_field_pass_through_views_and_casts(tmp_path):
    text = """g (float[5, 3] x) => (y) {
        turned = Transpose(w) wide = Cast<to = 1>(turned) y = Mul(x, wide)
    }"""
    model = parse(text)
    values = np.arange(-8, 7).reshape(3, 5)
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, [3, 5], values))
    assert_trains(model, tmp_path, {"x": normal(5, 3)})


def test_rounding_to_four_bits_saturates_and_passes_its_gradient(tmp_path):
    text = """g (float[9] x) => (y) {
        q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)
    }"""
    model = parse(text, s=np.float32(0.5), z=numbers("int4"))
    x = np.linspace(-6.1, 6.1, 9, dtype=np.float32)
    compiled = compile_model(model, tmp_path, "--input-grad", "x")
    results = run(compiled, {"x": x, "grad/y": np.ones_like(x)}, "--gradients")
    y = expected(model, {"x": x})["y"]
    np.testing.assert_array_equal(results["y"], y)
    np.testing.assert_array_equal(results["grad/x"], np.abs(y - x) <= 0.25)
    assert 0 < results["grad/x"].sum() < 9


def test_an_input_out_of_its_range_fails_the_call(tmp_path):
    model = parse("g (int4[2] x) => (y) { y = Cast<to = 1>(x) }")
    compiled = compile_model(model, tmp_path, "--forward-only")
    assert "'x' must be in the range of int4" in refused_run(compiled, {"x": np.int8([7, 8])})


def test_arithmetic_on_packed_integers_is_refused(tmp_path):
    model = parse("g (int4[2] x) => (y) { [sum] y = Add(x, x) }")
    message = refused(model, tmp_path, "--forward-only")
    assert "node 'sum' (Add): its input 0 is int4" in message and "cast that" in message
