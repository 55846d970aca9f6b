"""Ops on quantised integers give ONNX Runtime's values, and the gradients of their float forms."""

import numpy as np
import onnxruntime
import pytest
from graphs import RANDOM, assert_matches, expected, ints, normal, parse
from numpy.testing import assert_allclose
from test_fused_ops import build

from harness import compile_model, gradc, run

SHAPE = (2, 4, 4, 4)
IN, OUT = "s, z", "t, u"
SCALE, OUT_SCALE = 1 / 40, 1 / 16
POOL = "kernel_shape = [3, 2], strides = [2, 1], pads = [1, 0, 1, 1]"
TO_FIRST, TO_LAST = "Transpose<perm = [0, 3, 1, 2]>", "Transpose<perm = [0, 2, 3, 1]>"

# Nodes from the integers q to the integers r, and the same from the floats x to y.
LAYERS = {
    "add": (f"r = ms.QLinearAdd(q, {IN}, other, {IN}, {OUT})", "y = Add(x, real)"),
    "mul": (f"r = ms.QLinearMul(other, {IN}, q, {IN}, {OUT})", "y = Mul(real, x)"),
    "sigmoid": (f"r = ms.QLinearSigmoid(q, {IN}, {OUT})", "y = Sigmoid(x)"),
    "leaky_relu": (
        f"r = ms.QLinearLeakyRelu<alpha = 0.3>(q, {IN}, {OUT})",
        "y = LeakyRelu<alpha = 0.3>(x)",
    ),
    "softmax": (
        f"r = ms.QLinearSoftmax<axis = 1, opset = 13>(q, {IN}, {OUT})",
        "y = Softmax<axis = 1>(x)",
    ),
    "old_softmax": (
        f"r = ms.QLinearSoftmax<axis = 2, opset = 11>(q, {IN}, {OUT})",
        "f = Flatten<axis = 2>(x) p = Softmax(f) shape = Shape(x) y = Reshape(p, shape)",
    ),
    "average": (
        f"r = ms.QLinearAveragePool<{POOL}, count_include_pad = 1>(q, {IN}, {OUT})",
        f"y = AveragePool<{POOL}, count_include_pad = 1>(x)",
    ),
    "average_last": (
        f"r = ms.QLinearAveragePool<{POOL}, channels_last = 1>(q, {IN}, {OUT})",
        f"a = {TO_FIRST}(x) b = AveragePool<{POOL}>(a) y = {TO_LAST}(b)",
    ),
    "global": (f"r = ms.QLinearGlobalAveragePool(q, {IN}, {OUT})", "y = GlobalAveragePool(x)"),
    "concat": (
        f"r = ms.QLinearConcat<axis = -1>({OUT}, q, {IN}, q, {OUT})",
        "wide = Mul(x, ratio) shifted = Add(wide, shift) y = Concat<axis = -1>(x, shifted)",
    ),
    "where": (
        f"r = ms.QLinearWhere(mask, q, {IN}, other, {IN}, {OUT})",
        "y = Where(mask, x, real)",
    ),
    "gemm": (
        f"""f = Flatten(q)
        r = ms.QGemm<transB = 1, alpha = 0.5>(f, {IN}, w, scales, zeros, bias, {OUT})""",
        "f = Flatten(x) y = Gemm<transB = 1, alpha = 0.5, beta = 0.5>(f, real_w, real_bias)",
    ),
}

# Plain ops, which mean the same on integers and on floats.
PLAIN = [
    f"y = MaxPool<{POOL}>(x)",
    "t1 = Transpose(x) f = Flatten(t1) y = Unsqueeze(f, second)",
    "a, b = Split<axis = 1, num_outputs = 2>(x) y = Concat<axis = 2>(b, a)",
    "g = Gather<axis = 3>(x, places) y = ReduceMax(g, second)",
    'y = Pad<mode = "reflect">(x, pads)',
    "y = Resize(x, , twice)",
    'y = Resize<mode = "linear">(x, , twice)',
]


def constants(kind):
    zero = 128 if kind == np.uint8 else 0
    other = RANDOM.integers(-60, 60, SHAPE[1:])
    w, bias = RANDOM.integers(-60, 60, (3, 64)), RANDOM.integers(-999, 999, 3)
    scales = np.float32([0.002, 0.003, 0.001])
    return {
        "s": np.float32(SCALE),
        "z": kind(zero + 3),
        "t": np.float32(OUT_SCALE),
        "u": kind(zero - 5),
        "ratio": np.float32(OUT_SCALE / SCALE),
        "shift": np.float32(8 * OUT_SCALE),
        "other": kind(other + zero + 3),
        "real": np.float32(other * SCALE),
        "mask": other > 0,
        "w": np.int8(w),
        "scales": scales,
        "zeros": np.zeros(3, np.int8),
        "bias": np.int32(bias),
        "real_w": np.float32(w * scales[:, None]),
        "real_bias": np.float32(bias * scales * SCALE),
        "second": ints(1),
        "places": ints(3, 0, 1),
        "pads": ints(0, 0, 1, 2, 0, 0, 2, 1),
        "twice": np.float32([1, 1, 2, 2]),
    }


def assert_like_floats(quantized, plain, values, step, folder):
    def model(nodes):
        text = f"g (float{list(SHAPE)} x) => (y) {{ {nodes} }}"
        return parse(text.replace("ms.", "com.microsoft."), values)

    # Each is on the grid, and no two are equal, so that rounding moves nothing and makes no ties.
    x = np.float32((RANDOM.permutation(128) - 63.0).reshape(SHAPE) * SCALE)
    x[x == 0] = 70 * SCALE
    quantized, plain = model(f"q = QuantizeLinear(x, {IN}) {quantized}"), model(plain)
    y = expected(quantized, {"x": x})["y"]
    inputs = {"x": x, "grad/y": normal(*y.shape)}
    actual, floats = (
        run(compile_model(one, folder, "--input-grad=x"), inputs, "--gradients")
        for one in (quantized, plain)
    )
    assert_allclose(actual["y"], y, 0, 1.01 * step, strict=True)
    assert_allclose(actual["y"], floats["y"], 0, 0.51 * step)
    assert np.abs(floats["grad/x"]).max() > 0.01
    assert_allclose(actual["grad/x"], floats["grad/x"], 1e-4, 1e-5)


@pytest.mark.parametrize("name", LAYERS)
def test_a_quantized_layer(name, tmp_path):
    quantized, plain = LAYERS[name]
    values = constants(np.int8 if name in ("mul", "softmax", "global") else np.uint8)
    quantized += f" y = DequantizeLinear(r, {OUT})"
    assert_like_floats(quantized, plain, values, OUT_SCALE, tmp_path)


@pytest.mark.parametrize("nodes", PLAIN)
def test_a_plain_op_between_quantization_and_its_reverse(nodes, tmp_path):
    quantized = nodes.replace("(x", "(q").replace("y =", "r =") + f" y = DequantizeLinear(r, {IN})"
    assert_like_floats(quantized, nodes, constants(np.uint8), SCALE, tmp_path)


def test_a_mean_that_onnx_runtime_only_specifies(tmp_path):
    model = parse(
        f"""g (float[3, 4] x) => (y) {{
            q = QuantizeLinear(x, {IN})
            r = com.microsoft.QLinearReduceMean<axes = [-1], keepdims = 0>(q, {IN}, {IN})
            y = DequantizeLinear(r, {IN})
        }}""",
        constants(np.uint8),
    )
    x = normal(3, 4)
    assert_allclose(run(compile_model(model, tmp_path), {"x": x})["y"], x.mean(1), 0, SCALE)


def test_a_clip_of_integers_passes_the_gradient_up_to_its_bounds(tmp_path):
    model = parse(
        """g (float[6] x) => (y) {
            q = QuantizeLinear(x, s, z) c = Clip(q, low, high) y = DequantizeLinear(c, s, z)
        }""",
        s=np.float32(0.5),
        z=np.uint8(4),
        low=np.uint8(2),
        high=np.uint8(7),
    )
    inputs = {"x": np.float32([-9, -1.4, -1.1, 0.2, 1.6, 1.9]), "grad/y": np.ones(6, np.float32)}
    actual = run(compile_model(model, tmp_path, "--input-grad=x"), inputs, "--gradients")
    assert_allclose(actual["y"], [-1, -1, -1, 0, 1.5, 1.5])
    assert_allclose(actual["grad/x"], [0, 0, 1, 1, 1, 0])


def codes(*shape):
    return np.uint8(RANDOM.integers(0, 256, shape))


S, Z = np.array(0.01, np.float32), np.array(120, np.uint8)
# With floats for results.
CASES = [
    ("ms.QGemm", [codes(5, 3), S, Z, codes(5, 4), S, Z], {"transA": 1}),
    (
        "ms.QAttention",
        [codes(2, 3, 8), codes(8, 24), (24,), S, S, np.int32([3, 2]), Z, Z],
        {"num_heads": 2},
    ),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_a_product_of_integers_that_gives_floats(case, tmp_path):
    model, inputs = build(*case)
    assert_matches(compile_model(model, tmp_path, "--forward-only"), model, inputs)


def test_an_export_sums_signed_weights_without_saturating(tmp_path):
    """Two products of 255 and 127 pass 16 bits, in which some processors add them."""
    text = """g (float[2, 8] x) => (float[2, 3] y)
    <float one = {1}, float step = {2048}, uint8 z = {0}, int8 wz = {0}> {
        q = QuantizeLinear(x, one, z)
        r = QLinearMatMul(q, one, z, w, one, wz, step, z)
        d = DequantizeLinear(r, step, z)
        y = MatMul(d, head)
    }"""
    x, head = np.full((2, 8), 255, np.float32), np.eye(3, dtype=np.float32)
    compiled = compile_model(parse(text, w=np.full((8, 3), 127, np.int8), head=head), tmp_path)
    gradc(
        "export",
        compiled,
        "--checkpoint",
        compiled / "model.safetensors",
        "-o",
        tmp_path / "e.onnx",
    )
    [y] = onnxruntime.InferenceSession(tmp_path / "e.onnx").run(None, {"x": x})
    assert_allclose(y, np.full((2, 3), round(8 * 255 * 127 / 2048) * 2048))
