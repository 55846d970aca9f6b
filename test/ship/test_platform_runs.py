"""The runtime and the training library under QEMU and Wine, and in Node."""

import json
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file

from harness import BUILD, ROOT, execute, gradc
from ship.networks import assert_close
from ship.platforms import AARCH64, WASM, WINDOWS, on
from ship.projects import losses, needs_fashion, write_tutorial

ABROAD = "Größe 模型 😀"
ENCODINGS = "TextTest.EveryEncodingGivesUtf8:TextTest.DamagedTextIsRefused"


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")


def require_encodings(platform):
    if platform == AARCH64 and not Path("/usr/lib/aarch64-linux-gnu/gconv").exists():
        pytest.skip("the cross compiler's C library comes without iconv's modules")


def step_of(checkpoint):
    with safe_open(checkpoint, "numpy") as file:
        return int(file.metadata()["step"])


@on(AARCH64, WINDOWS, WASM)
def test_the_platforms_own_tests_pass(platform, cross_built, tmp_path):
    program = cross_built(platform) / "platform-test"
    assert "PASSED" in platform.run(program, f"--gtest_filter=-{ENCODINGS}", cwd=tmp_path).stdout


@on(AARCH64, WINDOWS, WASM)
def test_every_encoding_is_read(platform, cross_built):
    require_encodings(platform)
    program = cross_built(platform) / "platform-test"
    assert "2 tests." in platform.run(program, f"--gtest_filter={ENCODINGS}").stdout


@on(WINDOWS, WASM)
def test_the_examples_follow_linux(platform, cross_built, tmp_path):
    built = cross_built(platform)
    manifest = json.loads((built / "examples/cnn.gradc/cnn.json").read_text())
    assert manifest["triple"] == platform.triple
    for name in ("example-c", "example-custom-op"):
        printed = platform.run(built / name, cwd=tmp_path).stdout
        assert re.search(r"\b(\d+) of \1 new \w+ right", printed)

    expected = execute(BUILD / "bin/example-cpp", tmp_path / "linux").stdout
    found = platform.run(built / "example-cpp", tmp_path / ABROAD).stdout
    assert len(losses(found)) == 6
    np.testing.assert_allclose(losses(found), losses(expected), atol=2e-4)
    assert "32 of 32" in found
    assert step_of(tmp_path / ABROAD) == 100


@on(WINDOWS)
def test_two_threads_work_and_give_the_bits_of_one(platform, cross_built, tmp_path, monkeypatch):
    most = {}
    for threads in (1, 2):
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        command = platform.command(cross_built(platform) / "example-cpp", tmp_path / f"{threads}")
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            counts = [0]
            while process.poll() is None:
                with open(f"/proc/{process.pid}/stat") as stat:  # noqa: PTH123
                    counts.append(int(stat.read().rpartition(")")[2].split()[17]))
                time.sleep(0.002)
        assert process.returncode == 0
        most[threads] = max(counts)
    assert most[2] == most[1] + 1
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


@on(WINDOWS)
def test_a_kill_while_saving_never_loses_the_checkpoint(platform, cross_built, tmp_path):
    program = cross_built(platform) / "example-cpp"
    platform.run(program, tmp_path / "whole")
    (folder := tmp_path / ABROAD).mkdir()
    checkpoint, partial = folder / "run", folder / ".gradc-partial-0"
    step, caught = 0, 0
    while step < 90 and caught < 8:
        with subprocess.Popen(platform.command(program, checkpoint)) as process:
            # Into a save that would replace one of this run's.
            for awaited in (
                lambda s=step: checkpoint.exists() and step_of(checkpoint) > s,
                partial.exists,
            ):
                while process.poll() is None and not awaited():
                    pass
            process.kill()
        caught += partial.exists()
        assert step_of(checkpoint) > step
        step = step_of(checkpoint)
    assert caught > 0
    platform.run(program, checkpoint)
    assert checkpoint.read_bytes() == (tmp_path / "whole").read_bytes()
    assert [path.name for path in folder.iterdir()] == ["run"]


@needs_fashion
def test_a_checkpoint_goes_round_every_platform(wine, prefix, tmp_path):
    """Each pair of them, in both directions, with the tutorial's project as it is."""
    AARCH64.require()
    WASM.require()
    project = write_tutorial(tmp_path / "project")
    execute(
        "cmake", "-G", "Ninja", "-S", project, "-B", project / "linux", f"-Dgradc_ROOT={prefix}"
    )
    execute("cmake", "--build", project / "linux")
    AARCH64.build(project, project / "arm")
    WINDOWS.build(project, project / "windows")
    WASM.build(project, project / "wasm", "-DCMAKE_EXE_LINKER_FLAGS=-O1 -sNODERAWFS")
    programs = {
        "l": [project / "linux/tune"],
        "a": AARCH64.command(project / "arm/tune"),
        "w": WINDOWS.command(project / "windows/tune"),
        "j": WASM.command(project / "wasm/tune"),
    }

    def tune(machine, start, steps, end):
        return losses(execute(*programs[machine], start, steps, tmp_path / end, cwd=project).stdout)

    route = "lalwljawajwjl"
    assert len({route[i : i + 2] for i in range(len(route) - 1)}) == 12
    start = project / "linux/net.gradc/net.safetensors"
    expected, found = tune("l", start, len(route), "whole"), []
    for step, machine in enumerate(route, 1):
        found += tune(machine, start if step == 1 else tmp_path / "moved", step, "moved")
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert_close(tmp_path / "whole", tmp_path / "moved", 1e-3)
    for name in ("windows", "wasm"):
        flags = ["--checkpoint", tmp_path / "moved", "-o", tmp_path / f"{name}.onnx"]
        gradc("export", project / name / "net.gradc", *flags)
    assert (tmp_path / "windows.onnx").read_bytes() == (tmp_path / "wasm.onnx").read_bytes()


def bars(count):
    labels = np.arange(count) % 10
    images = np.random.default_rng(0).integers(128, size=(count, 28, 28), dtype=np.uint8)
    images[np.arange(count), 2 * labels + 3] = 255
    return images, labels


def write_npz(folder):
    images, labels = bars(80)
    np.savez_compressed(folder / "данные.npz", image=images[:, None], labels=labels)
    return folder / "данные.npz"


def write_csv(folder):
    images, labels = bars(80)
    rows = [[f"é{i}" for i in range(784)] + ["labels"]]
    rows += [[f"{v},5" for v in i.ravel()] + [f"{k}"] for i, k in zip(images, labels, strict=True)]
    (folder / "表.csv").write_bytes("".join(";".join(r) + "\r\n" for r in rows).encode("utf-16"))
    return folder / "表.csv"


def write_pictures(folder):
    for number, (image, label) in enumerate(zip(*bars(80), strict=True)):
        (own := folder / "Bilder" / f"Höhe {label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(own / f"图{number}.{'png' if number % 3 else 'jpg'}")
    return folder / "Bilder"


@on(AARCH64, WINDOWS, WASM)
@pytest.mark.parametrize("write", [write_npz, write_csv, write_pictures])
def test_a_run_of_the_training_library_goes_on_from_linux(platform, cross_built, tmp_path, write):
    if write is write_csv:
        require_encodings(platform)
    (folder := tmp_path / ABROAD).mkdir()
    data, here = write(folder), BUILD / "bin/example-fit"
    for checkpoint in ("linux", "moved"):
        execute(here, data, 1, folder / checkpoint)
    expected = execute(here, data, 3, folder / "linux").stdout
    found = platform.run(cross_built(platform) / "example-fit", data, 2, folder / "moved").stdout
    found += execute(here, data, 3, folder / "moved").stdout
    assert len(losses(found)) == 2
    np.testing.assert_allclose(losses(found), losses(expected), atol=2e-4)
    assert load_file(folder / "moved").keys() == load_file(folder / "linux").keys()
    assert {path.name for path in folder.iterdir()} == {data.name, "linux", "moved"}


@on(WASM)
def test_in_node_a_save_is_on_the_disk_before_it_has_its_name(platform, cross_built, tmp_path):
    (tmp_path / "watch.cjs").write_text("""const fs = require("fs");
        for (const [name, real] of ["fsyncSync", "renameSync"].map((name) => [name, fs[name]]))
          fs[name] = (...all) => (console.error(name), real(...all));""")
    program = cross_built(platform) / "example-c.js"
    calls = execute("node", "--require", "./watch.cjs", program, cwd=tmp_path).stderr.split()
    assert calls == ["fsyncSync", "renameSync", "fsyncSync"]


@on(WINDOWS, WASM)
def test_a_program_that_pkg_config_built_catches_a_refusal(platform, tmp_path):
    (tmp_path / "p.cpp").write_text("""#include <gradc/gradc.hpp>
        int main() try { gradc::Trainer(nullptr, "w"); }
        catch (gradc::RuntimeError &) { return 7; }""")
    flags = ["-std=c++20", *platform.pkg_config("--cflags")]
    execute(*platform.compiler, *flags, "-c", "p.cpp", cwd=tmp_path)
    platform.link(tmp_path / "p", tmp_path / "p.o")
    platform.run(tmp_path / "p", status=7)


@on(WINDOWS)
def test_the_dll_exports_exactly_the_api(platform, tmp_path):
    dll = platform.prefix / "bin/libgradc.dll"
    listed = execute("llvm-readobj-22", "--coff-exports", "--coff-imports", dll).stdout
    header = (ROOT / "runtime/include/gradc/gradc.h").read_text()
    declared = set(re.findall(r"\b(gradc_\w+)\(", re.sub(r"/\*.*?\*/", "", header, flags=re.S)))
    names = set(re.findall(r"Name: (\S+)", listed))
    windows = {"KERNEL32.dll", "ADVAPI32.dll", "msvcrt.dll", "api-ms-win-core-synch-l1-2-0.dll"}
    assert names - windows == declared

    flags = ["--loss", "cross-entropy", "--dim", "batch=1..64", "--cpu", "generic", "--name", "cnn"]
    folder = tmp_path / "compiled"
    gradc("compile", ROOT / "examples/cnn.onnx", "-o", folder, "--triple", platform.triple, *flags)
    (tmp_path / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.25)
        project(p C)
        find_package(gradc REQUIRED)
        gradc_add_model(cnn FOLDER compiled)
        add_executable(train "{ROOT}/examples/train.c")
        target_compile_definitions(train PRIVATE CNN_WEIGHTS="$<TARGET_PROPERTY:cnn,GRADC_WEIGHTS>")
        target_link_libraries(train PRIVATE cnn)""")
    settings = ["-DGRADC_SHARED_RUNTIME=ON", "-DGRADC_COMPILER=/bin/false"]
    platform.build(tmp_path, tmp_path / "out", *settings)
    (tmp_path / "out" / dll.name).write_bytes(dll.read_bytes())
    assert "10 of 10" in platform.run(tmp_path / "out/train", cwd=tmp_path).stdout
