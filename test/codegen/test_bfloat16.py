"""--precision bf16 against NumPy with the same roundings."""

import re

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

from harness import BFLOAT16_CPUS, compile_model, gradc, inspect, refusal, run, save_model

BF16 = ["--precision", "bf16"]


def rounded(x):
    """To the nearest bfloat16, and to the even one at a tie."""
    bits = np.asarray(x, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32).astype(float)


def network(rows, inputs, hidden, outputs):
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 20]>
        network (float[{rows}, {inputs}] x) => (y) {{
          z = Gemm <transB = 1> (x, first, bias)
          a = Mul (z, z)
          y = MatMul (a, second)
        }}""")
    random = np.random.default_rng(0)
    shapes = {"first": (hidden, inputs), "bias": (hidden,), "second": (hidden, outputs)}
    weights = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model, weights


@pytest.mark.parametrize("cpu", BFLOAT16_CPUS)
def test_operands_and_activations_are_rounded_and_sums_are_not(tmp_path, cpu):
    model, weights = network("n", 33, 1101, 17)
    flags = [*BF16, "--cpu", cpu, "--dim", "n=1..99", "--input-grad", "x"]
    compiled = compile_model(model, tmp_path, *flags)
    first, second = rounded(weights["first"]), rounded(weights["second"])
    random = np.random.default_rng(1)
    for rows in (1, 64, 99):
        x, dy = (random.standard_normal((rows, width), np.float32) for width in (33, 17))
        z = rounded(rounded(x) @ first.T + weights["bias"])
        a = rounded(z * z)
        dz = rounded(2 * z * (rounded(dy) @ second.T))
        expected = {
            "y": a @ second,
            "grad/second": a.T @ rounded(dy),
            "grad/first": dz.T @ rounded(x),
            "grad/bias": dz.sum(0),
            "grad/x": dz @ first,
        }
        results = run(compiled, {"x": x, "grad/y": dy}, "--gradients")
        # A few near ties round the other way. Any one rounding left out would be off by 1e-3.
        for name, value in expected.items():
            assert np.linalg.norm(results[name] - value) < 2e-4 * np.linalg.norm(value), name


@pytest.mark.parametrize("cpu", BFLOAT16_CPUS)
def test_a_row_of_odd_length_ignores_what_follows_it(tmp_path, cpu):
    model, _ = network(7, 33, 35, 17)
    compiled = compile_model(model, tmp_path, *BF16, "--cpu", cpu, "--forward-only")
    x = np.ones((7, 33), np.float32)
    x[1::2] = np.nan
    np.testing.assert_array_equal(np.isnan(run(compiled, {"x": x})["y"]).any(1), np.isnan(x[:, 0]))


def test_a_few_terms_keep_their_bits(tmp_path):
    model, weights = network(7, 3, 5, 4)
    x = np.random.default_rng(2).standard_normal((7, 3), np.float32)
    y = run(compile_model(model, tmp_path, *BF16, "--forward-only"), {"x": x})["y"]
    exact = (x.astype(float) @ weights["first"].T + weights["bias"]) ** 2 @ weights["second"]
    np.testing.assert_allclose(y, exact, rtol=1e-5)


def test_a_mask_keeps_its_bits(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 20]>
        attend (float[3, 16, 16] x, float[3, 1, 16] mask) => (y, p) {
          scores = MatMul (x, x)
          masked = Add (scores, mask)
          p = Softmax (masked)
          y = MatMul (p, x)
        }""")
    x = np.random.default_rng(3).standard_normal((3, 16, 16), np.float32) / 2
    mask = np.float32([0, -1000, np.finfo(np.float32).min]).repeat(16).reshape(3, 1, 16)
    compiled = compile_model(model, tmp_path, *BF16, "--forward-only")
    masked = rounded(rounded(x) @ rounded(x)) + mask
    terms = np.exp(masked - masked.max(2, keepdims=True))
    expected = terms / terms.sum(2, keepdims=True)
    np.testing.assert_allclose(run(compiled, {"x": x, "mask": mask})["p"], expected, rtol=0.02)


def test_a_fourier_transform_keeps_its_bits(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 20]>
        spectrum (float[8, 64, 1] x) => (y) { y = DFT (x) }""")
    x = np.random.default_rng(3).standard_normal((8, 64, 1), np.float32)
    y = run(compile_model(model, tmp_path, *BF16, "--forward-only"), {"x": x})["y"]
    np.testing.assert_allclose(y[..., 0] + 1j * y[..., 1], np.fft.fft(x[..., 0]), atol=2e-5)


def test_a_gpu_must_have_bfloat16(tmp_path):
    command = ["compile", save_model(network(2, 32, 32, 4)[0], tmp_path), *BF16, "--target", "cuda"]
    assert ".target sm_80" in gradc(*command, "--emit", "ptx").stdout
    assert "sm_80 or later" in refusal(*command, "--cuda-arch", "sm_75", "--emit", "ptx")


def test_half_as_much_is_saved_and_the_weights_stay_whole(tmp_path):
    model, _ = network(512, 64, 1024, 16)
    wide, narrow = (
        inspect(compile_model(model, tmp_path / name, "--precision", name))["memory"]
        for name in ("f32", "bf16")
    )
    assert narrow["run_state_bytes"] < 0.55 * wide["run_state_bytes"]
    assert narrow["parameter_bytes"] == wide["parameter_bytes"]


def test_the_inner_loop_multiplies_pairs_without_spills(tmp_path):
    path = save_model(network(96, 256, 256, 256)[0], tmp_path)
    assembly = gradc("compile", path, *BF16, "--cpu", "znver4", "--emit", "asm").stdout
    blocks = [block for block in re.split(r"\n\.LBB", assembly) if block.count("vdpbf16ps") > 48]
    assert blocks
    assert not any("%rsp" in line and "zmm" in line for line in "".join(blocks).splitlines())


def test_check_allows_for_the_precision(tmp_path):
    gradc("check", save_model(network(9, 33, 40, 17)[0], tmp_path), *BF16, "--loss", "mse")


def test_another_precision_is_refused(tmp_path):
    path = save_model(network(1, 2, 3, 4)[0], tmp_path)
    assert "bf16" in refusal("compile", path, "-o", tmp_path, "--precision", "f16", status=2)
