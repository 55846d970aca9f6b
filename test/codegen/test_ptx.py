"""What the CUDA generator writes. test/cuda runs it."""

import re
import shutil

import onnx.parser
import pytest

from harness import ROOT, execute, gradc, refusal, save_model

CNN = [ROOT / "examples" / "cnn.onnx", "--loss", "cross-entropy", "--dim", "batch=1..64"]
needs_toolkit = pytest.mark.skipif(not shutil.which("ptxas"), reason="no CUDA toolkit")


def emitted(stage, *arguments):
    return gradc("compile", *arguments, "--target", "cuda", "--emit", stage).stdout


def ptx_of(text, folder):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> {text}')
    return emitted("ptx", save_model(model, folder), "--forward-only")


def test_elementwise_kernels_move_sixteen_bytes_at_once(tmp_path):
    ptx = ptx_of("g (float[64, 100] a, float[100] b) => (y) { y = Add (a, b) }", tmp_path)
    accesses = re.findall(r"\b(?:ld|st)\.global\S*", ptx)
    assert len(accesses) == 3
    assert all(re.search(r"v4\.b32|v2\.b64", access) for access in accesses)


def test_rows_that_cannot_be_aligned_move_single_elements(tmp_path):
    ptx = ptx_of("g (float[64, 101] a, float[101] b) => (y) { y = Add (a, b) }", tmp_path)
    assert not re.search(r"\.global\S*\.v[24]", ptx)


@pytest.mark.parametrize(("shape", "barriers"), [("16384, 128", False), ("64, 8192", True)])
def test_a_softmax_is_one_kernel_that_reduces_by_shuffles(shape, barriers, tmp_path):
    ptx = ptx_of(f"g (float[{shape}] x) => (y) {{ y = Softmax (x) }}", tmp_path)
    assert ptx.count(".entry") == 1
    assert "shfl.sync" in ptx
    assert re.search(r"ld\.global\S*\.v[24]", ptx)
    assert ("bar.sync" in ptx) == barriers


def test_a_transpose_goes_through_shared_memory(tmp_path):
    ptx = ptx_of("g (float[100, 70] x) => (y) { y = Transpose (x) }", tmp_path)
    assert re.search(r"st\.shared.*bar\.sync.*ld\.shared", ptx, re.DOTALL)


@pytest.mark.parametrize("attributes", ["transA = 0", "transA = 1", "transB = 1"])
def test_a_product_needs_no_kernel(attributes, tmp_path):
    text = f"g (float[40, 40] a, float[40, 40] b) => (y) {{ y = Gemm <{attributes}> (a, b) }}"
    assert ".entry" not in ptx_of(text, tmp_path)


def test_one_launch_updates_all_parameters():
    signatures = re.findall(r"\.entry batch_\w+\((.*?)\)", emitted("ptx", *CNN), re.DOTALL)
    # Six tensors with a gradient, two moments and two rates each, then six settings and the status.
    assert max(signature.count(".param") for signature in signatures) == 6 * 6 + 6 + 1


def test_nothing_is_atomic_or_in_local_memory():
    assert not re.search(r"\batom\.|\bred\.|\.local", emitted("ptx", *CNN))


@needs_toolkit
@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90", "sm_100"])
def test_ptxas_takes_it_without_spills(architecture, tmp_path):
    (tmp_path / "k.ptx").write_text(emitted("ptx", *CNN, "--cuda-arch", architecture))
    report = execute("ptxas", "-v", "-arch", architecture, "k.ptx", cwd=tmp_path).stderr
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}


@needs_toolkit
def test_many_column_sums_of_narrow_tensors_do_not_spill(tmp_path):
    sums = "".join(
        f"d{i} = Sub(w, m{i}) e{i} = Mul(d{i}, d{i}) y{i} = ReduceSum(e{i}, rows) "
        for i in range(8)
    )
    means, outputs = (
        ", ".join(each.format(i) for i in range(8)) for each in ("float[64] m{}", "y{}")
    )
    text = f"""g (float16[65536, 64] x, {means}) => ({outputs}) <int64[1] rows = {{0}}> {{
        w = Cast<to = 1>(x) {sums}
    }}"""
    (tmp_path / "k.ptx").write_text(ptx_of(text, tmp_path))
    report = execute("ptxas", "-v", "-arch", "sm_90", "k.ptx", cwd=tmp_path).stderr
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}


@needs_toolkit
@pytest.mark.parametrize("width", [32, 64, 128])
@pytest.mark.parametrize("precision", [[], ["--precision", "bf16"]], ids=["float32", "bfloat16"])
def test_attention_uses_tensor_cores_without_spills(width, precision, tmp_path):
    text = f"""<ir_version: 11, opset_import: ["" : 23]>
        g (float[2, 4, 500, {width}] q, float[2, 2, 500, {width}] k) => (y) {{
            y = Attention <is_causal = 1> (q, k, k)
        }}"""
    flags = ["--input-grad", "q", "--input-grad", "k", "--cuda-arch", "sm_80", *precision]
    ptx = emitted("ptx", save_model(onnx.parser.parse_model(text), tmp_path), *flags)
    assert all(name in ptx for name in ("mma.sync", "ldmatrix", "cp.async"))
    (tmp_path / "k.ptx").write_text(ptx)
    report = execute("ptxas", "-v", "-arch", "sm_90", "k.ptx", cwd=tmp_path).stderr
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}


@needs_toolkit
def test_rare_functions_come_from_libdevice(tmp_path, monkeypatch):
    text = "g (double[9] a, float[9] b) => (y, z) { y = Sin (a)  z = Mod <fmod = 1> (b, b) }"
    (tmp_path / "k.ptx").write_text(ptx_of(text, tmp_path))
    execute("ptxas", "-arch", "sm_80", "k.ptx", cwd=tmp_path)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    message = refusal("compile", tmp_path / "model.onnx", "-o", tmp_path, "--target", "cuda")
    assert "libdevice" in message
    assert "CUDA_HOME" in message


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--target cuda --cuda-arch sm_50", "sm_50 is not supported"),
        ("--target cuda --cuda-arch hopper", "hopper is not supported"),
        ("--cuda-arch sm_80", "needs --target cuda"),
        ("--emit ptx", "needs --target cuda"),
    ],
)
def test_wrong_flags(flags, expected, tmp_path):
    assert expected in refusal("compile", *CNN, "-o", tmp_path, *flags.split())


def test_check_refuses_what_it_cannot_run():
    assert "tools/gpu-check" in refusal("check", *CNN, "--target", "cuda")
    assert "drop --partition" in refusal("check", *CNN, "--partition")
