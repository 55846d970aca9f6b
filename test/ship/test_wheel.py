"""The wheel that tools/wheel wrote, installed where nothing else of gradc's can be found."""

import importlib.metadata
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file

from cli.small_models import CLASSIFY, mlp, reference, samples
from harness import BUILD, ROOT, execute, gradc

BUILT = max((program.stat().st_mtime for program in BUILD.glob("bin/gradc*")), default=0)
WHEELS = [one for one in BUILD.glob("dist/*.whl") if one.stat().st_mtime >= BUILT]
pytestmark = pytest.mark.skipif(not WHEELS, reason="needs tools/wheel to have run since the build")

# All of these are in every manylinux policy.
SYSTEM_LIBRARY = re.compile(r"(ld-linux-[\w-]+|lib(c|m|gcc_s|stdc\+\+|z))\.so\.\d+")


@pytest.fixture(scope="module")
def wheel():
    (only,) = WHEELS
    return only


@pytest.fixture(scope="module")
def venv(once, wheel):
    def install(folder):
        home = folder / "my venv"
        execute(sys.executable, "-m", "venv", "--without-pip", home)
        # NumPy is borrowed, so that no index is needed and any other dependency is an error.
        numpy = importlib.metadata.distribution("numpy")
        for name in {file.parts[0] for file in numpy.files} - {".."}:
            (site_of(home) / name).symlink_to(numpy.locate_file(name))
        pip = [sys.executable, "-m", "pip", "--isolated", "--python", home / "bin/python"]
        execute(*pip, "install", "--no-index", "--disable-pip-version-check", wheel)

    return once("wheel", install) / "my venv"


def site_of(venv):
    (site,) = venv.glob("lib/python*/site-packages")
    return site


def binaries(venv):
    files = [path for path in site_of(venv).glob("gradc*/**/*") if path.is_file()]
    return [path for path in files if ".so" in path.suffixes or path.parent.name == "bin"]


@pytest.fixture
def alone(venv, tmp_path, monkeypatch):
    """Runs a program of the environment with an empty PATH, beside a model and its data."""
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(), "net.onnx")
    np.savez("train.npz", **samples(256))

    def run(program, *words, env=None, **options):
        env = {"PATH": "", "HOME": str(tmp_path), **(env or {})}
        return execute(venv / "bin" / program, *words, env=env, **options)

    return run


def assert_learned(path):
    data = samples(256)

    def accuracy(model):
        return np.mean(reference(model, x=data["x"])["logits"].argmax(1) == data["labels"])

    assert accuracy("net.onnx") < 0.6 < 0.85 < accuracy(path)


def test_it_is_small_and_its_tag_is_true(wheel):
    assert wheel.stat().st_size < 100_000_000
    shown = execute(sys.executable, "-m", "auditwheel", "show", wheel).stdout
    (earned,) = re.findall(r'following\s+platform\s+tag:\s+"(manylinux\w+)"', shown)
    assert earned in wheel.stem.split("-")[-1].split(".")


def test_it_takes_only_the_c_libraries_from_the_system(venv):
    names = {path.name for path in binaries(venv)}
    assert {"gradc", "gradc-compiler", "libgomp.so.1"} < names
    for path in binaries(venv):
        listed = execute("ldd", path, env={"PATH": os.defpath}).stdout
        found = dict(re.findall(r"^\t(\S+) => (.+?)(?: \(0x\w+\))?$", listed, re.M))
        assert "libc.so.6" in found
        for name, place in found.items():
            inside = Path(place).resolve().is_relative_to(venv.resolve())
            assert inside or SYSTEM_LIBRARY.fullmatch(name), f"{path.name} needs {place}"
        assert str(BUILD) not in execute("readelf", "--dynamic", path).stdout


def test_it_has_the_licence_of_each_library(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        (bill,) = [name for name in names if name.endswith("auditwheel.cdx.json")]
        components = json.loads(archive.read(bill))["components"]
    packages = {one["name"] for one in components} - {"gradc"}
    assert len(packages) == sum(bool(re.match(r"gradc\.libs/.", name)) for name in names)
    query = ["dpkg-query", "-W", "-f", "${source:Package}\n"]
    sources = execute(*query, *packages, "libgomp1", "liblld-22").stdout.split()
    licences = {Path(name).name for name in names if ".dist-info/licenses/" in name}
    assert {*sources, "gradc", "nanobind", "LGPL-2.1", "GPL-3"} <= licences


def test_the_command_compiles_trains_and_exports(alone):
    alone("gradc", "compile", "net.onnx", "-o", "net", *CLASSIFY)
    tuned = ["--checkpoint", "tuned.safetensors"]
    alone("gradc", "train", "net", "--data", "train.npz", "--epochs", 10, "--lr", 0.02, *tuned)
    alone("gradc", "export", "net", *tuned, "-o", "tuned.onnx")
    assert_learned("tuned.onnx")

    # Here `gradc` starts the compiler itself.
    direct = [*CLASSIFY, "--data", "train.npz", "--epochs", 10, "--lr", 0.02]
    alone("gradc", "train", "net.onnx", *direct, "--checkpoint", "direct.safetensors")
    assert np.array_equal(*(load_file(f"{name}.safetensors")["w1"] for name in ("tuned", "direct")))


def test_python_compiles_trains_and_exports(alone, venv):
    script = """if True:
        import gradc
        program = gradc.compile("net.onnx", loss="cross-entropy", batch=(1, 16))
        trainer = gradc.Trainer(program, learning_rate=0.02, threads=2)
        trainer.fit("train.npz", epochs=10)
        trainer.export("tuned.onnx")
        print(gradc.__file__)"""
    assert Path(alone("python", "-c", script).stdout.strip()).is_relative_to(venv)
    assert_learned("tuned.onnx")


@pytest.mark.parametrize(
    "target",
    [
        "--cpu=generic",
        "--triple=aarch64-linux-gnu",
        "--triple=wasm32-unknown-emscripten",
        "--target=cuda",
    ],
)
def test_it_generates_the_same_code_as_the_ordinary_compiler(alone, target):
    words = ["compile", ROOT / "examples/cnn.onnx", "--name", "net", *CLASSIFY, target]
    alone("gradc", *words, "-o", "wheel")
    gradc(*words, "-o", "ordinary")
    for name in ["net.o"] if "wasm" in target else ["net.o", "net.so"]:
        assert Path("wheel", name).read_bytes() == Path("ordinary", name).read_bytes()


def test_the_command_compiles_for_cmake(venv, prefix, tmp_path):
    settings = ["-G", "Ninja", f"-Dgradc_ROOT={prefix}", f"-DGRADC_COMPILER={venv}/bin/gradc"]
    execute("cmake", "-S", ROOT / "examples", "-B", tmp_path, *settings)
    assert f"{venv}/bin/gradc" in execute("ninja", "-v", "-C", tmp_path, "example-c").stdout
    assert "10 of 10" in execute(tmp_path / "example-c", cwd=tmp_path).stdout


def test_it_starts_no_linker_but_its_own(alone):
    """The ordinary compiler finds LLVM's linker without the PATH, as this machine has one."""
    log = alone("gradc", "compile", "net.onnx", "-o", "net", *CLASSIFY, env={"LD_DEBUG": "files"})
    started = re.findall(r"transferring control: (.+)", log.stderr)
    assert started[-1] == "ld.lld"  # An installed one is started by its path.
    assert "libLLVM" not in log.stderr


def test_the_command_becomes_the_thin_program(alone, venv):
    alone("gradc", "compile", "net.onnx", "-o", "net", *CLASSIFY)
    words = ["train", "net", "--data", "train.npz", "--epochs", "1000000", "--metrics", "log"]
    with subprocess.Popen([venv / "bin/gradc", *words], env={"PATH": ""}) as process:
        try:
            deadline = time.monotonic() + 60
            while not Path("log").exists():
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
            program = Path(f"/proc/{process.pid}/exe").readlink()
            status = Path(f"/proc/{process.pid}/status").read_text()
        finally:
            process.kill()
    assert program == (site_of(venv) / "gradc/bin/gradc").resolve()
    assert program.stat().st_size < 10_000_000
    ignored = int(re.search(r"SigIgn:\s*(\w+)", status)[1], 16)
    assert not ignored >> (signal.SIGPIPE - 1) & 1


@pytest.mark.parametrize("imports", ["gradc, torch", "torch, gradc"])
def test_it_shares_one_openmp_runtime_with_pytorch(alone, request, imports):
    if not request.config.getoption("--torch"):
        pytest.skip("needs --torch")
    borrowed = str(Path(importlib.util.find_spec("torch").origin).parents[1])
    script = f"""if True:
        import sys
        sys.path.append({borrowed!r})
        import {imports}
        program = gradc.compile("net.onnx", loss="cross-entropy", batch=(1, 16))
        trainer = gradc.Trainer(program, learning_rate=0.02, threads=2)
        assert torch.ones(1 << 20).sum() == 1 << 20
        trainer.fit("train.npz", epochs=10)
        trainer.export("tuned.onnx")
        print(open("/proc/self/maps").read())"""
    assert len(set(re.findall(r"/.*/libgomp.*", alone("python", "-c", script).stdout))) == 1
    assert_learned("tuned.onnx")
