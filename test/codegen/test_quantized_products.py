"""Products that read quantised weights, in both directions, on numbers whose sums are exact."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from test_contractions import TARGETS, integers

from harness import compile_model, gradc, run

ROWS = 7
INT4, UINT4 = map(helper.tensor_dtype_to_np_dtype, [TensorProto.INT4, TensorProto.UINT4])


def scales(random, shape):
    return (2.0 ** random.integers(-2, 2, shape)).astype(np.float32)


def packed(codes, bits):
    """Along the last axis, the lowest bits first."""
    count = 8 // bits
    padded = np.pad(codes, [(0, 0), (0, -codes.shape[1] % count)]).reshape(len(codes), -1, count)
    return (padded << (bits * np.arange(count))).sum(2).astype(np.uint8)


def in_bits(random, k, n, bits, block, has_zeros):
    blocks = -(-k // block)
    middle = 2 ** (bits - 1)
    some = {"low": max(middle - 8, 0), "high": min(middle + 8, 2**bits)}
    codes = random.integers(**some, size=(n, blocks * block))
    zeros = random.integers(**some, size=(n, blocks)) if has_zeros else np.full((n, blocks), middle)
    tensors = [packed(codes, bits).reshape(n, blocks, -1), scales(random, (n, blocks))]
    weight = (codes - zeros.repeat(block, 1)) * tensors[1].repeat(block, 1)
    tensors += [packed(zeros, bits)] * has_zeros

    def nodes(x, names, y):
        sizes = {"K": k, "N": n, "bits": bits, "block_size": block}
        return [helper.make_node("MatMulNBits", [x, *names], [y], domain="com.microsoft", **sizes)]

    return nodes, tensors, weight[:, :k].T


def as_integers(random, k, n, dtype, axis, block, transposed):
    """`axis` is None for one scale."""
    shape = (n, k) if transposed else (k, n)
    table = (
        [-(-extent // block) if i == axis else extent for i, extent in enumerate(shape)]
        if block
        else []
        if axis is None
        else [shape[axis]]
    )
    middle = 128 if dtype == np.uint8 else 8 if dtype == UINT4 else 0
    tensors = [random.integers(middle - 8, middle + 8, s).astype(dtype) for s in (shape, table)]
    tensors.insert(1, scales(random, table))

    def spread(values):
        if block:
            return values.repeat(block, axis)[: shape[0], : shape[1]]
        return values[:, None] if axis == 0 else values

    weight = (tensors[0].astype(float) - spread(tensors[2].astype(float))) * spread(tensors[1])

    def nodes(x, names, y):
        return [
            helper.make_node(
                "DequantizeLinear", names, [f"{y}w"], axis=axis or 0, block_size=block
            ),
            helper.make_node("Gemm", [x, f"{y}w"], [y], transB=transposed),
        ]

    return nodes, [np.asarray(tensor) for tensor in tensors], weight.T if transposed else weight


# Several blocks of k and of panels, ragged ends, and blocks that are narrower than a vector.
CASES = [
    (in_bits, 1600, 841, 4, 32, False),
    (in_bits, 75, 37, 4, 16, True),
    (in_bits, 72, 130, 4, 24, True),
    (in_bits, 96, 37, 8, 32, True),
    (in_bits, 200, 19, 2, 64, False),
    (as_integers, 131, 70, np.int8, 1, 0, False),
    (as_integers, 131, 70, np.uint8, 0, 0, True),
    (as_integers, 70, 33, np.uint8, None, 0, False),
    (as_integers, 75, 50, np.int8, 0, 16, False),
    (as_integers, 75, 150, np.int8, 1, 10, True),
    (as_integers, 96, 50, INT4, 0, 32, False),
    (as_integers, 96, 50, INT4, 1, 32, True),
    (as_integers, 75, 50, UINT4, 1, 0, False),
]


@pytest.mark.parametrize("target", TARGETS)
def test_products_by_quantised_weights(tmp_path, target):
    random = np.random.default_rng(0)
    nodes, initializers, inputs, expected, flags = [], [], {}, {}, []
    for i, (make, k, n, *form) in enumerate(CASES):
        make_nodes, tensors, weight = make(random, k, n, *form)
        names = [f"{part}{i}" for part in "wsz"[: len(tensors)]]
        nodes += make_nodes(f"x{i}", names, f"y{i}")
        initializers += map(numpy_helper.from_array, tensors, names)
        x, dy = integers(random, (ROWS, k)), integers(random, (ROWS, n))
        inputs |= {f"x{i}": x, f"grad/y{i}": dy}
        expected |= {f"y{i}": x @ weight, f"grad/x{i}": dy @ weight.T}
        flags += ["--input-grad", f"x{i}"]

    def declared(tensors):
        plain = {name: value for name, value in tensors.items() if "/" not in name}
        return [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, v.shape) for n, v in plain.items()
        ]

    graph = helper.make_graph(nodes, "test", declared(inputs), declared(expected), initializers)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    flags += ["--freeze", "*", *target]
    compiled = compile_model(helper.make_model(graph, opset_imports=opsets), tmp_path, *flags)
    for threads in (1, 3):
        results = run(compiled, inputs, "--gradients", "--threads", threads)
        for name, value in expected.items():
            np.testing.assert_array_equal(results[name], value, name)

    kernels = gradc("compile", tmp_path / "model.onnx", *flags, "--emit", "kernels").stdout
    products = kernels.split("plan.kernel @contraction")[1:]
    assert len(products) >= 2 * len(CASES)
    assert all("plan.dequantized" in product.split("plan.kernel")[0] for product in products)
