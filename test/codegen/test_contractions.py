"""The generated matrix products and convolutions, on small integers so that every sum is exact."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from harness import BFLOAT16_CPUS, CPUS, compile_model, gradc, run


def integers(random, shape, dtype=np.float32):
    return random.integers(-3, 4, shape).astype(dtype)


def model_of(nodes, inputs, outputs, dtype=TensorProto.FLOAT):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, dtype, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, dtype, None) for name in outputs],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


TARGETS = [
    pytest.param(
        ["--cpu", *cpu.values, *flags], marks=cpu.marks, id=" ".join([*cpu.values, *flags])
    )
    for cpus, flags in [(CPUS, []), (BFLOAT16_CPUS, ["--precision", "bf16"])]
    for cpu in cpus
]
# Ragged tiles, several blocks of k, several blocks of panels and of rows, and degenerate extents.
SIZES = [(7, 5, 3), (67, 131, 70), (13, 1601, 65), (50, 700, 841), (2203, 801, 19), (101, 1, 2)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("ta", "tb"), [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("ranged", [False, True])
def test_products(tmp_path, target, ta, tb, ranged):
    def shapes(m, k, n):
        return ((k, m) if ta else (m, k)), ((n, k) if tb else (k, n)), (n,)

    sizes = [("m", "k", "n")] if ranged else SIZES
    nodes, inputs = [], {}
    for i, size in enumerate(sizes):
        names = [f"a{i}", f"b{i}", f"bias{i}"]
        inputs |= zip(names, shapes(*size), strict=True)
        nodes.append(helper.make_node("Gemm", names, [f"z{i}"], transA=ta, transB=tb))
        nodes.append(helper.make_node("Relu", [f"z{i}"], [f"y{i}"]))
    ranges = ["--dim", "m=1..2300", "--dim", "k=1..1700", "--dim", "n=1..900"] if ranged else []
    model = model_of(nodes, inputs, [f"y{i}" for i in range(len(sizes))])
    compiled = compile_model(model, tmp_path, "--forward-only", *target, *ranges)

    random = np.random.default_rng(0)
    for call in [[size] for size in [*SIZES, (1, 1, 1)]] if ranged else [SIZES]:
        values, expected = {}, {}
        for i, size in enumerate(call):
            a, b, bias = (integers(random, shape) for shape in shapes(*size))
            values |= {f"a{i}": a, f"b{i}": b, f"bias{i}": bias}
            expected[f"y{i}"] = np.maximum((a.T if ta else a) @ (b.T if tb else b) + bias, 0)
        for threads in (1, 3):
            results = run(compiled, values, "--threads", threads)
            for name, value in expected.items():
                np.testing.assert_array_equal(results[name], value, f"{name} of {call}")


@pytest.mark.parametrize(
    ("dtype", "code"), [(np.float64, TensorProto.DOUBLE), (np.float16, TensorProto.FLOAT16)]
)
def test_batched_products_of_other_types(tmp_path, dtype, code):
    shapes = {"a": (3, 1, 9, 21), "b": (2, 21, 35)}
    model = model_of([helper.make_node("MatMul", ["a", "b"], ["y"])], shapes, ["y"], code)
    random = np.random.default_rng(1)
    values = {name: integers(random, shape, dtype) for name, shape in shapes.items()}
    result = run(compile_model(model, tmp_path, "--forward-only"), values)["y"]
    np.testing.assert_array_equal(result, values["a"] @ values["b"])


def convolve(x, w, dy, strides, dilations, pads, group):
    """The output, and the gradients of x and w, one tap at a time."""
    spatial = x.ndim - 2
    padding = [(0, 0), (0, 0), *zip(pads[:spatial], pads[spatial:], strict=True)]
    padded = np.pad(x, padding)
    y, dx, dw = np.zeros_like(dy), np.zeros_like(padded), np.zeros_like(w)
    inputs, outputs = w.shape[1], w.shape[0] // group
    for g, *tap in np.ndindex(group, *w.shape[2:]):
        window = [
            slice(k * d, k * d + (count - 1) * s + 1, s)
            for k, d, count, s in zip(tap, dilations, dy.shape[2:], strides, strict=True)
        ]
        at = (slice(None), slice(g * inputs, (g + 1) * inputs), *window)
        own = slice(g * outputs, (g + 1) * outputs)
        weight = (own, slice(None), *tap)
        y[:, own] += np.einsum("nc...,oc->no...", padded[at], w[weight])
        dx[at] += np.einsum("no...,oc->nc...", dy[:, own], w[weight])
        rest = [0, *range(2, x.ndim)]
        dw[weight] = np.tensordot(dy[:, own], padded[at], (rest, rest))
    inside = tuple(slice(low, low + n) for (low, _), n in zip(padding, x.shape, strict=True))
    return y, dx[inside], dw


CONVOLUTIONS = {
    "first layer": ((2, 3, 17, 19), (10, 3, 5, 5), [2, 2], [1, 1], [2, 2, 2, 2], 1),
    "deep": ((3, 96, 9, 11), (70, 96, 3, 3), [1, 1], [1, 1], [1, 1, 1, 1], 1),
    "pointwise": ((2, 33, 8, 7), (65, 33, 1, 1), [1, 1], [1, 1], [0, 0, 0, 0], 1),
    "stride past the filter": ((2, 5, 10, 9), (7, 5, 1, 2), [2, 3], [1, 1], [0, 0, 0, 0], 1),
    "patches": ((2, 3, 12, 12), (20, 3, 4, 4), [4, 4], [1, 1], [0, 0, 0, 0], 1),
    "dilated and lopsided": ((1, 6, 13, 12), (9, 6, 3, 2), [1, 1], [2, 3], [5, 0, 1, 4], 1),
    "grouped": ((2, 12, 7, 7), (18, 4, 3, 3), [2, 1], [1, 2], [1, 1, 0, 2], 3),
    "depthwise": ((2, 37, 9, 9), (37, 1, 3, 3), [1, 1], [1, 1], [1, 1, 1, 1], 37),
    "depthwise with a stride": ((2, 20, 9, 8), (40, 1, 3, 3), [2, 2], [1, 1], [1, 1, 1, 1], 20),
    "depthwise in phases": ((2, 19, 9, 8), (19, 1, 3, 3), [2, 2], [1, 1], [1, 1, 1, 1], 19),
    "uneven phases": ((2, 18, 13, 11), (18, 1, 5, 2), [2, 3], [1, 1], [2, 0, 1, 1], 18),
    "depthwise in chunks": ((9, 40, 31, 33), (40, 1, 3, 3), [1, 1], [1, 1], [1, 1, 1, 1], 40),
    "one axis": ((3, 7, 700), (5, 7, 4), [1], [1], [1, 2], 1),
    "three axes": ((1, 4, 5, 6, 7), (6, 4, 2, 3, 2), [1, 2, 1], [2, 1, 1], [0, 1, 1, 1, 0, 1], 1),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(tmp_path, target, name):
    x_shape, w_shape, strides, dilations, pads, group = CONVOLUTIONS[name]
    geometry = {"strides": strides, "dilations": dilations, "pads": pads, "group": group}
    spatial = len(strides)
    positions = [
        (x_shape[2 + i] + pads[i] + pads[spatial + i] - (w_shape[2 + i] - 1) * dilations[i] - 1)
        // strides[i]
        + 1
        for i in range(spatial)
    ]
    random = np.random.default_rng(2)
    x, w = integers(random, x_shape), integers(random, w_shape)
    dy = integers(random, (x_shape[0], w_shape[0], *positions))
    model = model_of([helper.make_node("Conv", ["x", "w"], ["y"], **geometry)], {"x": x_shape}, "y")
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT, w_shape, w))

    compiled = compile_model(model, tmp_path, "--input-grad", "x", *target)
    results = run(compiled, {"x": x, "grad/y": dy}, "--gradients")
    for key, value in zip(["y", "grad/x", "grad/w"], convolve(x, w, dy, **geometry), strict=True):
        np.testing.assert_array_equal(results[key], value, key)


# Tiles of 4 and of 2, whole and cut short, and padding that differs at each end.
@pytest.mark.parametrize(
    ("x_shape", "channels", "pads", "points", "ranged"),
    [
        ((2, 128, 32, 32), 96, [1, 1, 1, 1], 36, False),
        ((3, 100, 23, 19), 131, [0, 3, 2, 0], 36, True),
        ((200, 160, 2, 2), 160, [1, 1, 1, 1], 16, False),
    ],
)
def test_winograd_convolutions(tmp_path, x_shape, channels, pads, points, ranged):
    geometry = {"strides": [1, 1], "dilations": [1, 1], "pads": pads, "group": 1}
    random = np.random.default_rng(3)
    w = random.standard_normal((channels, x_shape[1], 3, 3), np.float32)
    declared = ("n", x_shape[1], "h", "w") if ranged else x_shape
    model = model_of(
        [helper.make_node("Conv", ["x", "w"], ["y"], **geometry)], {"x": declared}, "y"
    )
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT, w.shape, w))
    flags = ["--input-grad", "x"]
    if ranged:
        flags += ["--dim", "n=1..4", "--dim", "h=1..24", "--dim", "w=1..23"]
    compiled = compile_model(model, tmp_path, *flags)

    def has_transforms(*more):
        plan = gradc("compile", tmp_path / "model.onnx", *flags, *more, "--emit", "plan").stdout
        return f"tensor<{points}x3x3xf32>" in plan

    assert has_transforms()
    assert not has_transforms("--disable-pass", "plan-winograd")
    for n, c, height, width in [x_shape, *[(1, x_shape[1], 1, 2)] * ranged]:
        x = random.standard_normal((n, c, height, width), np.float32)
        positions = (height + pads[0] + pads[2] - 2, width + pads[1] + pads[3] - 2)
        dy = random.standard_normal((n, channels, *positions), np.float32)
        results = run(compiled, {"x": x, "grad/y": dy}, "--gradients")
        exact = convolve(*(one.astype(float) for one in (x, w, dy)), **geometry)
        for key, value in zip(["y", "grad/x", "grad/w"], exact, strict=True):
            assert np.linalg.norm(results[key] - value) < 2e-6 * np.linalg.norm(value), key
