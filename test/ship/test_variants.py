"""One object for several x86-64 processors."""

import platform
import re
from pathlib import Path

import pytest

from cli.small_models import CLASSIFY, mlp, noisy
from harness import BUILD, compile_model, execute, refusal, save_model
from ship.projects import needs

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")


def steps(folder, cpu=None, status=0):
    """What two steps print, on an emulated processor if one is named."""
    emulator = ["qemu-x86_64", "-cpu", cpu] if cpu else []
    return execute(*emulator, BUILD / "test/bin/steps", folder, folder / "tuned", status=status)


@pytest.fixture(scope="module")
def portable(tmp_path_factory):
    return compile_model(noisy(), tmp_path_factory.mktemp("all"), *CLASSIFY, "--cpu", "portable")


def best_level():
    flags = Path("/proc/cpuinfo").read_text().split()
    return "x86-64-v4" if "avx512vl" in flags else "x86-64-v3" if "avx2" in flags else "x86-64"


@pytest.mark.parametrize(
    ("emulated", "level"),
    [
        (None, best_level()),
        pytest.param("Opteron_G1", "x86-64", marks=needs("qemu-x86_64")),
        pytest.param("SandyBridge", "x86-64", marks=needs("qemu-x86_64")),
        pytest.param("Haswell", "x86-64-v3", marks=needs("qemu-x86_64")),
    ],
)
def test_the_best_variant_runs_and_gives_the_bits_of_its_own_object(
    portable, tmp_path, emulated, level
):
    single = compile_model(noisy(), tmp_path, *CLASSIFY, "--cpu", level)
    assert steps(portable, emulated).stdout == steps(single, emulated).stdout
    assert (portable / "tuned").read_bytes() == (single / "tuned").read_bytes()


def test_the_object_has_each_width_and_one_symbol(portable):
    code = execute("objdump", "--disassemble", portable / "model.o").stdout
    for product in [r"\tmulps +%xmm", r"\tvfmadd\w+ps +%ymm", r"\tvfmadd\w+ps +%zmm"]:
        assert re.search(product, code), product
    assert execute("nm", "-gj", "--defined-only", portable / "model.o").stdout == "model_program\n"


@needs("qemu-x86_64")
def test_a_processor_below_every_variant_is_refused(tmp_path):
    folder = compile_model(mlp(), tmp_path, *CLASSIFY, "--cpu", "x86-64-v4,x86-64-v3")
    assert "needs avx, avx2, fma" in steps(folder, "Nehalem", status=1).stderr


@pytest.mark.parametrize(
    ("names", "message"),
    [("x86-64,", "empty name"), ("haswell,znver2", "leave one out"), ("x86-64,m1", "--cpu m1 is")],
)
def test_refused_lists(tmp_path, names, message):
    path = save_model(mlp(2), tmp_path)
    assert message in refusal("compile", path, "-o", tmp_path / "out", "--cpu", names)
