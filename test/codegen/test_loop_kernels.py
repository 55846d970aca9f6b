"""Elementwise, reduction and row kernels against NumPy, at sizes that reach each schedule."""

import math

import numpy as np
import onnx.parser
import pytest

from harness import CPUS, compile_model, gradc, run


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> {text}')


@pytest.mark.parametrize("cpu", CPUS)
def test_reductions_along_each_axis_at_any_size(tmp_path, cpu):
    model = parse("""
        reductions (float[a, b, c] x) => (rows, columns, middle, outer, all, top, centered) {
          first = Constant <value_ints = [0]> ()
          second = Constant <value_ints = [1]> ()
          third = Constant <value_ints = [2]> ()
          ends = Constant <value_ints = [0, 2]> ()
          rows = ReduceSum (x, third)
          columns = ReduceSum (x, first)
          middle = ReduceMin (x, second)
          outer = ReduceSum (x, ends)
          all = ReduceSum (x)
          top = ReduceMax (x, third)
          centered = Sub (x, top)
        }""")
    ranges = ["--dim", "a=1..700", "--dim", "b=1..9", "--dim", "c=1..300"]
    compiled = compile_model(model, tmp_path, "--forward-only", "--cpu", cpu, *ranges)
    random = np.random.default_rng(0)
    for shape in [(1, 1, 1), (700, 9, 300), (65, 2, 17), (3, 5, 64), (130, 1, 129)]:
        x = random.integers(-4, 5, shape).astype(np.float32)
        expected = {
            "rows": x.sum(2, keepdims=True),
            "columns": x.sum(0, keepdims=True),
            "middle": x.min(1, keepdims=True),
            "outer": x.sum((0, 2), keepdims=True),
            "all": x.sum(keepdims=True),
            "centered": x - x.max(2, keepdims=True),
        }
        results = run(compiled, {"x": x}, "--threads", 3)
        for name, value in expected.items():
            np.testing.assert_array_equal(results[name], value, f"{name} of {shape}")


def test_sums_have_the_same_bits_on_any_number_of_threads(tmp_path):
    model = parse("""
        sums (float[1001, 333] x) => (all, columns) {
          first = Constant <value_ints = [0]> ()
          all = ReduceSum (x)
          columns = ReduceSum (x, first)
        }""")
    compiled = compile_model(model, tmp_path, "--forward-only")
    x = np.random.default_rng(1).standard_normal((1001, 333), dtype=np.float32)
    alone = run(compiled, {"x": x}, "--threads", 1)
    np.testing.assert_allclose(alone["columns"][0], x.sum(0, dtype=np.float64), atol=1e-4)
    for threads in (2, 5):
        for name, value in run(compiled, {"x": x}, "--threads", threads).items():
            assert value.tobytes() == alone[name].tobytes()


@pytest.mark.parametrize("cpu", CPUS)
def test_polynomials_are_accurate_and_keep_special_values(tmp_path, cpu):
    model = parse("""
        functions (float[20006] x) => (exp, log, tanh, erf, relu) {
          exp = Exp (x)
          log = Log (x)
          tanh = Tanh (x)
          erf = Erf (x)
          relu = Relu (x)
        }""")
    magnitudes = np.geomspace(1e-6, 80, 10000)
    x = np.concatenate([magnitudes, -magnitudes, [0, np.inf, -np.inf, np.nan, 1e30, -1e30]])
    x = x.astype(np.float32)
    results = run(compile_model(model, tmp_path, "--forward-only", "--cpu", cpu), {"x": x})
    exact = {
        "exp": np.exp,
        "log": np.log,
        "tanh": np.tanh,
        "erf": np.vectorize(math.erf),
        "relu": lambda v: np.maximum(v, 0),
    }
    for name, function in exact.items():
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(results[name], function(x.astype(float)), 1e-6, err_msg=name)


def test_a_loop_may_swap_what_it_carries(tmp_path):
    model = parse("""
        swaps (float[5, 5] a, float[5, 5] b, float[n, 5] steps) => (x, y, trail) {
          x, y, trail = Scan <num_scan_inputs = 1, body = body (p, q, step) => (u, v, seen) {
            u = Transpose (q)
            v = Add (p, step)
            seen = Mul (p, q)
          }> (a, b, steps)
        }""")
    compiled = compile_model(model, tmp_path, "--forward-only", "--dim", "n=1..6")
    random = np.random.default_rng(2)
    a, b, steps = (random.integers(-4, 5, s).astype(np.float32) for s in [(5, 5), (5, 5), (3, 5)])
    results = run(compiled, {"a": a, "b": b, "steps": steps})
    for i, step in enumerate(steps):
        np.testing.assert_array_equal(results["trail"][i], a * b)
        a, b = b.T, a + step
    np.testing.assert_array_equal(results["x"], a)
    np.testing.assert_array_equal(results["y"], b)


@pytest.mark.parametrize("cpu", CPUS)
def test_large_results_are_stored_past_the_caches_at_any_alignment(tmp_path, cpu):
    model = parse("""
        large (float[rows, columns] x, float[rows, 1] shift) => (sum, difference) {
          sum = Add (x, shift)
          difference = Sub (x, shift)
        }""")
    flags = ["--forward-only", "--cpu", cpu, "--dim", "rows=1..4100", "--dim", "columns=1..1030"]
    compiled = compile_model(model, tmp_path, *flags)
    assembly = gradc("compile", tmp_path / "model.onnx", "--emit", "asm", *flags).stdout
    assert "movntps" in assembly
    random = np.random.default_rng(0)
    for rows, columns in [(4100, 1027), (3, 32)]:
        x = random.random((rows, columns), np.float32)
        shift = random.random((rows, 1), np.float32)
        results = run(compiled, {"x": x, "shift": shift}, "--threads", 2)
        np.testing.assert_array_equal(results["sum"], x + shift)
        np.testing.assert_array_equal(results["difference"], x - shift)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_many_integers_are_sorted_stably(tmp_path, dtype):
    model = parse(f"""
        sorts ({dtype}[3, n] x) => (rising, up, falling, down) {{
          k = Shape <start = 1> (x)
          rising, up = TopK <largest = 0> (x, k)
          falling, down = TopK (x, k)
        }}""")
    compiled = compile_model(model, tmp_path, "--forward-only", "--dim", "n=1..700")
    limits, random = np.iinfo(dtype), np.random.default_rng(3)
    for length in (1, 700):
        ranges = [(limits.min, limits.max), (max(limits.min, -3), 3), (7, 7)]
        x = np.stack([random.integers(*ends, length, dtype, endpoint=True) for ends in ranges])
        results = run(compiled, {"x": x})
        np.testing.assert_array_equal(results["up"], np.argsort(x, kind="stable"))
        np.testing.assert_array_equal(results["down"], np.argsort(~x, kind="stable"))


def test_batch_statistics_in_one_pass_survive_a_large_mean_and_an_odd_sample(tmp_path):
    model = parse("""
        norm (float[32, 3, 64, 64] x, float[3] one, float[3] zero) => (y, mean, variance) {
          y, mean, variance = BatchNormalization <training_mode = 1, momentum = 0.0> (
            x, one, zero, zero, one)
        }""")
    x = np.random.default_rng(4).standard_normal((32, 3, 64, 64), np.float32)
    x[:, 1] += 3000
    x[:2, 2] += 500
    inputs = {"x": x, "one": np.ones(3, np.float32), "zero": np.zeros(3, np.float32)}
    results = run(compile_model(model, tmp_path, "--forward-only"), inputs)
    np.testing.assert_allclose(results["mean"], x.mean((0, 2, 3), float), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(results["variance"], x.var((0, 2, 3), float), rtol=1e-4)
