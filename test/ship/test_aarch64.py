"""Code for AArch64, under qemu-user and against this machine's."""

import platform
import re

import numpy as np
import pytest
from safetensors.numpy import load_file

from cli.small_models import mlp, model, noisy
from harness import BUILD, ROOT, compile_model, execute, gradc, refusal, save_model
from ship.projects import build, losses, needs, needs_fashion, write_tutorial

ARM = ["--triple", "aarch64-linux-gnu"]
QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
runs_arm = needs("qemu-aarch64", "aarch64-linux-gnu-g++", "git")


@pytest.fixture(scope="session")
def project(once, prefix, repository):
    """The tutorial through FetchContent, cross-built in arm/, with Steps.cpp beside it."""

    def make(folder):
        write_tutorial(folder, repository)
        with (folder / "CMakeLists.txt").open("a") as lists:
            lists.write(f'add_subdirectory("{ROOT}/test/ship" steps)\n')
        toolchain = prefix / "share/gradc/aarch64-linux-gnu.cmake"
        settings = ["-G", "Ninja", "--toolchain", toolchain, "-DCMAKE_CXX_STANDARD=20"]
        build(folder, folder / "arm", prefix, *settings, "-DGRADC_INSTALL=ON", "-DGRADC_WERROR=ON")

    return once("cross project", make)


def assert_close(one, other, tolerance):
    one, other = load_file(one), load_file(other)
    assert one.keys() == other.keys()
    for name, value in one.items():
        error = np.linalg.norm(np.float64(other[name]) - value)
        assert error <= tolerance * np.linalg.norm(np.float64(value)) + 1e-6, name


@runs_arm
@needs_fashion
def test_tutorial_follows_the_host_and_checkpoints_move_both_ways(project, prefix, tmp_path):
    native = write_tutorial(tmp_path / "native")
    build(native, native / "build", prefix, "-G", "Ninja")
    programs = {"host": [native / "build/tune"], "arm": [*QEMU, project / "arm/tune"]}

    def tune(machine, start, steps, end):
        return losses(execute(*programs[machine], start, steps, tmp_path / end, cwd=native).stdout)

    start = project / "arm/net.gradc/net.safetensors"
    curve = tune("host", start, 20, "whole")
    assert curve[-1] < 0.8 * curve[0]
    for first, second in [("arm", "host"), ("host", "arm")]:
        halves = tune(first, start, 10, "half") + tune(second, tmp_path / "half", 20, "moved")
        np.testing.assert_allclose(halves, curve, rtol=1e-4)
        assert_close(tmp_path / "whole", tmp_path / "moved", 1e-3)
    flags = ["--checkpoint", tmp_path / "moved", "-o", tmp_path / "tuned.onnx"]
    gradc("export", project / "arm/net.gradc", *flags)


@runs_arm
@needs_fashion
def test_cross_built_runtime_installs_for_find_package(project, prefix, tmp_path):
    execute("cmake", "--install", project / "arm", "--prefix", tmp_path / "arm")
    source = write_tutorial(tmp_path / "project")
    toolchain = tmp_path / "arm/share/gradc/aarch64-linux-gnu.cmake"
    settings = [f"-DCMAKE_PREFIX_PATH={tmp_path}/arm", "-DGRADC_SHARED_RUNTIME=ON"]
    build(source, source / "out", prefix, "--toolchain", toolchain, *settings)
    done = execute(*QEMU, "out/tune", "out/net.gradc/net.safetensors", 1, "tuned", cwd=source)
    assert len(losses(done.stdout)) == 1


def encoder():
    """Ragged extents, with a lookup, attention, a norm, and calls of the C library."""
    return model(
        """g (int64[batch, 7] ids) => (float[batch, 3] logits) {
            e = Gather(table, ids)
            n = LayerNormalization(e, gain, shift)
            q = MatMul(n, wq)
            k = Transpose<perm = [0, 2, 1]>(n)
            s = MatMul(q, k)
            p = Softmax(s)
            a = MatMul(p, n)
            b = Erf(a)
            c = Atan(b)
            m = ReduceMean<axes = [1], keepdims = 0>(c)
            logits = MatMul(m, head)
        }""",
        table=(11, 21),
        gain=(21,),
        shift=(21,),
        wq=(21, 21),
        head=(21, 3),
    )


def through(code):
    return model(
        f"""g (float[batch, 37] x) => (float[batch, 3] logits) {{
            a = Cast<to = {code}>(x)
            b = Cast<to = {code}>(w)
            c = MatMul(a, b)
            d = Tanh(c)
            logits = Cast<to = 1>(d)
        }}""",
        w=(37, 3),
    )


def wide():
    """Has several blocks of each product, and work for both threads."""
    return model(
        """g (float[batch, 1601] x) => (float[batch, 131] logits) {
            logits = Gemm<transB = 1, alpha = 0.05>(x, w, b)
        }""",
        w=(131, 1601),
        b=(131,),
    )


def many_channels():
    """Has enough of them for Winograd's algorithm."""
    return model(
        """g (float[batch, 64, 8, 8] x) => (float[batch, 64] logits) {
            a = Conv<pads = [1, 1, 1, 1]>(x, filter)
            logits = ReduceMean<axes = [2, 3], keepdims = 0>(a)
        }""",
        filter=(64, 64, 3, 3),
    )


@runs_arm
@needs_fashion
@pytest.mark.parametrize(
    ("network", "tolerance", "flags"),
    [
        pytest.param(ROOT / "examples/cnn.onnx", 1e-3, [], id="convolutions"),
        pytest.param(noisy(), 1e-3, [], id="dropout"),
        pytest.param(encoder(), 1e-3, [], id="encoder"),
        pytest.param(wide(), 1e-3, [], id="wide"),
        pytest.param(through(11), 1e-4, [], id="float64"),
        pytest.param(through(10), 1e-2, [], id="float16"),
        pytest.param(through(16), 5e-2, [], id="bfloat16"),
        pytest.param(many_channels(), 1e-3, [], id="winograd"),
        pytest.param(wide(), 5e-2, ["--precision", "bf16"], id="mixed"),
    ],
)
def test_kernels_give_the_hosts_results(project, tmp_path, network, tolerance, flags):
    """The checkpoints' moments are the gradients."""
    flags = ["--loss", "cross-entropy", "--dim", "batch=1..13", *flags]
    host = compile_model(network, tmp_path / "host", *flags)
    arm = compile_model(network, tmp_path / "arm", *flags, *ARM)
    expected = execute(BUILD / "test/bin/steps", host, tmp_path / "expected").stdout
    found = execute(*QEMU, project / "arm/test/bin/steps", arm, tmp_path / "found").stdout
    np.testing.assert_allclose(losses(found), losses(expected), rtol=tolerance / 10)
    assert_close(tmp_path / "expected", tmp_path / "found", tolerance)


def loops_of_products(assembly):
    """The loops of one block that do little but multiply and add."""
    loops = re.findall(
        r"^(\.LBB\w+):[^\n]*\n((?:(?:\t|\s+//)[^\n]*\n)*?)\t(?:b\.|cb|tb)\w+\t[^\n]*\1$",
        assembly,
        re.M,
    )
    return [body for _, body in loops if body.count("fmla") >= 12 and "fdiv" not in body]


@pytest.mark.parametrize("cpu", ["generic", "cortex-a53", "cortex-a76", "neoverse-v2"])
@pytest.mark.parametrize(("ta", "tb"), [(0, 0), (0, 1), (1, 0)])
def test_inner_loop_multiplies_and_adds_vectors_without_spills(tmp_path, cpu, ta, tb):
    product = model(
        f"""g (float[384, 384] a, float[384, 384] b) => (float[384, 384] c) {{
            c = Gemm<transA = {ta}, transB = {tb}>(a, b)
        }}"""
    )
    flags = ["--forward-only", *ARM, "--cpu", cpu, "--emit", "asm"]
    loops = loops_of_products(gradc("compile", save_model(product, tmp_path), *flags).stdout)
    assert loops
    for body in loops:
        assert len(re.findall(r"fmla\tv\d+\.4s", body)) >= 20
        assert not re.search(r"\bsp\b|Spill|Reload|\tst[rp]\t|\tfmul\t|\tmov\tv", body), body


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--triple", "arm-linux-gnueabihf"], "x86_64-linux-gnu or aarch64-linux-gnu"),
        (["--triple", "aarch64_be-linux-gnu"], "is not supported"),
        (["--triple", "aarch64-linux-gnu_ilp32"], "is not supported"),
        (["--triple", "arm64-apple-darwin"], "is not supported"),
        ([*ARM, "--cpu", "x86-64-v3"], "is not an AArch64 processor"),
        ([*ARM, "--cpu", "cortex-a53,cortex-a76"], "leave one out"),
    ],
)
def test_refused_targets(tmp_path, flags, message):
    path = save_model(mlp(2), tmp_path)
    assert message in refusal("compile", path, "-o", tmp_path / "out", *flags)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
def test_a_foreign_target_is_refused_where_it_would_have_to_run(tmp_path):
    path = save_model(mlp(2), tmp_path)
    assert "means this machine" in refusal("compile", path, "-o", tmp_path, *ARM, "--cpu", "native")
    assert "cannot run on this machine" in refusal("check", path, *ARM)
    assert "aarch64" in refusal("bench", compile_model(path, tmp_path, *ARM, "--loss", "mse"))
