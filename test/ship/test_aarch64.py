"""Code for AArch64, under qemu-user and against this machine's."""

import platform
import re

import numpy as np
import pytest

from cli.small_models import mlp, model
from harness import BUILD, ROOT, compile_model, execute, gradc, refusal, save_model
from ship.networks import NETWORKS, assert_close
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


@runs_arm
@needs_fashion
@pytest.mark.parametrize(("network", "tolerance", "flags"), NETWORKS.values(), ids=NETWORKS)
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
        (["--triple", "arm-linux-gnueabihf"], "x86_64-linux-gnu, aarch64-linux-gnu"),
        (["--triple", "aarch64_be-linux-gnu"], "is not supported"),
        (["--triple", "aarch64-linux-gnu_ilp32"], "is not supported"),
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
