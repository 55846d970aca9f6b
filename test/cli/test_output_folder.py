"""A compilation replaces only what an earlier one wrote, and leaves nothing else behind."""

import json
import signal
import subprocess
from pathlib import Path

import onnx
import pytest

from cli import small_models
from harness import BUILD

COMMAND = [BUILD / "bin/gradc", "compile", "m.onnx", "-o", "net", "--forward-only", "--batch", "2"]
EXTENSIONS = [".o", ".so", ".h", ".safetensors", ".export", ".json"]


@pytest.fixture(autouse=True)
def folder(here):
    onnx.save(small_models.mlp(), "m.onnx")
    Path("net").mkdir()


def compile_again():
    return subprocess.run(COMMAND, capture_output=True, text=True)


def contents():
    return {path.name: path.read_bytes() for path in Path("net").iterdir()}


def assert_refused(name, reason):
    before = contents()
    done = compile_again()
    assert done.returncode == 1 and f"'net/{name}', which {reason}" in done.stderr
    assert contents() == before


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_file_of_the_users_stays(extension):
    Path("net/model" + extension).write_text("{}")
    assert_refused("model" + extension, "the compiler did not write")


def test_a_checkpoint_over_the_initial_weights_stays():
    assert compile_again().returncode == 0
    onnx.save(small_models.noisy(), "m.onnx")
    assert compile_again().returncode == 0
    manifest = json.loads(Path("net/model.json").read_text())
    weights = Path("net/model.safetensors")
    initial = weights.read_bytes()
    weights.write_bytes(initial[:-1] + b"\1")
    assert_refused("model.safetensors", "has changed")

    del manifest["digests"]
    Path("net/model.json").write_text(json.dumps(manifest))
    header = b'{"__metadata__": {"format": "gradc-checkpoint"}}'
    weights.write_bytes(len(header).to_bytes(8, "little") + header)
    assert_refused("model.safetensors", "has changed")
    weights.write_bytes(initial)
    onnx.save(small_models.mlp(), "m.onnx")
    assert compile_again().returncode == 0


def test_a_file_that_the_model_is_read_from_stays():
    assert compile_again().returncode == 0
    Path("m.onnx").replace("net/model.o")
    Path("m.onnx").symlink_to("net/model.o")
    assert_refused("model.o", "the model is read from")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_compilation_leaves_no_hidden_folder(number):
    with subprocess.Popen(COMMAND, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None and not any(Path("net").iterdir()):
            pass
        run.send_signal(number)
    if number == signal.SIGKILL:
        assert compile_again().returncode == 0
    left = sorted(path.name for path in Path("net").iterdir())
    assert left in ([], sorted("model" + each for each in EXTENSIONS))
