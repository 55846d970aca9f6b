"""gradc_add_model, depfiles, and output that is the same in every build."""

import os
import re
import time

import numpy as np
import onnx
import pytest

from cli.small_models import CLASSIFY, mlp, model, noisy
from harness import ROOT, execute, gradc, save_tensors
from ship.projects import build, needs

ODD = {"x": 'in "put" */ ??/', "w1": "wéight\\ /* 重", "logits": "out\nput %s", "batch": "n */"}

PROJECT = """cmake_minimum_required(VERSION 3.25)
project(two LANGUAGES C)
find_package(gradc 0.1 REQUIRED COMPONENTS runtime compiler)
gradc_add_model(odd MODEL "my mödels/odd (1).onnx"
                OPTIONS --loss cross-entropy --dim "n */=1..${LARGEST}")
gradc_add_model(other MODEL other.onnx OPTIONS --loss "my loss.onnx" --const fixed.safetensors)
add_executable(two two.c)
target_compile_options(two PRIVATE -std=c99 -Wall -Werror)
target_link_libraries(two PRIVATE odd other)
"""

PROGRAM = r"""#include "odd.h"
#include "other.h"
#include <stdio.h>

static int train(const gradc_program *program, const char *weights, DLTensor *inputs, int count) {
  gradc_trainer *trainer;
  gradc_tensor_info input;
  gradc_result first, last;
  int failed = gradc_describe(program, GRADC_INPUT, 0, &input) ||
               gradc_trainer_create(program, weights, NULL, &trainer) ||
               gradc_step(trainer, inputs, count, &first) ||
               gradc_step(trainer, inputs, count, &last);
  printf("%s %s\n", input.name,
         failed ? gradc_last_error() : last.loss < first.loss ? "learns" : "");
  return failed;
}

int main(void) {
  const float x[] = {1, 2, 3, 4, 5, 6};
  const int64_t label = 1, shape[] = {1, 6};
  DLTensor inputs[] = {gradc_tensor(x, GRADC_FLOAT32, 2, shape),
                       gradc_tensor(&label, GRADC_INT64, 1, shape)};
  return train(odd_program(), "odd.gradc/odd.safetensors", inputs, 2) ||
         train(other_program(), "other.gradc/other.safetensors", inputs, 1);
}
"""


def save_apart(network, path, location):
    path.parent.mkdir(exist_ok=True)
    onnx.save(network, path, save_as_external_data=True, location=location, size_threshold=0)


def with_odd_names(network):
    graph = network.graph
    for item in [*graph.input, *graph.output, *graph.initializer]:
        item.name = ODD.get(item.name, item.name)
    for item in [*graph.input, *graph.output]:
        item.type.tensor_type.shape.dim[0].dim_param = ODD["batch"]
    for names in [names for node in graph.node for names in (node.input, node.output)]:
        names[:] = [ODD.get(name, name) for name in names]
    return network


def change(path):
    # The file system's clock may not have moved since the last build.
    time.sleep(0.05)
    path.touch()


@pytest.mark.parametrize(
    ("generator", "shared"),
    [("Ninja", "OFF"), pytest.param("Unix Makefiles", "ON", marks=needs("make"))],
)
def test_two_models_are_compiled_exactly_when_they_change(prefix, tmp_path, generator, shared):
    source, binary = tmp_path / "my söurce", tmp_path / "my build"
    source.mkdir()
    (source / "CMakeLists.txt").write_text(PROJECT)
    (source / "two.c").write_text(PROGRAM)
    save_apart(with_odd_names(mlp()), source / "my mödels/odd (1).onnx", "odd [weights].bin")
    other = (
        "g (float[1, 6] x, float[6] gain) => (float[1, 2] y) { a = Mul(x, gain) y = MatMul(a, w) }"
    )
    onnx.save(model(other, w=(6, 2)), source / "other.onnx")
    loss = "g (float[1, 2] y) => (float l) { d = Sub(y, aim) l = ReduceL1<keepdims = 0>(d) }"
    save_apart(model(loss, aim=(1, 2)), source / "my loss.onnx", "loss.bin")
    save_tensors({"gain": np.ones(6, np.float32)}, source / "fixed.safetensors")

    def compiled(*settings):
        return set(re.findall(r"Compiling model (\w+)", build(source, binary, prefix, *settings)))

    first = compiled("-G", generator, "-DLARGEST=4", f"-DGRADC_SHARED_RUNTIME={shared}")
    assert first == {"odd", "other"}
    assert execute("./two", cwd=binary).stdout == f"{ODD['x']} learns\nx learns\n"
    assert ("libgradc.so" in execute("ldd", binary / "two").stdout) == (shared == "ON")
    for name, models in {
        "two.c": set(),
        "CMakeLists.txt": set(),
        "my mödels/odd (1).onnx": {"odd"},
        "my mödels/odd [weights].bin": {"odd"},
        "my loss.onnx": {"other"},
        "loss.bin": {"other"},
        "fixed.safetensors": {"other"},
    }.items():
        change(source / name)
        assert compiled() == models, name
    assert compiled("-DLARGEST=5") == {"odd"}

    onnx.save(with_odd_names(mlp()), source / "my mödels/odd (1).onnx")
    (source / "my mödels/odd [weights].bin").unlink()
    assert compiled() == {"odd"}
    if generator == "Ninja":  # CMake's makefiles never forget a dependency.
        assert compiled() == set()


@needs("make")
@pytest.mark.parametrize(
    "location", ["a; touch ran", "a!=touch ran", "$(shell touch ran)a", "a\n\ttouch ran"]
)
def test_a_name_from_the_model_never_becomes_a_command(tmp_path, location):
    save_apart(mlp(), tmp_path / "m.onnx", location)
    done = gradc("compile", "m.onnx", "-o", "out", *CLASSIFY, "--depfile", "m.d", cwd=tmp_path)
    assert "every build will compile the model again" in done.stderr
    (tmp_path / "Makefile").write_text("out/model.o:\n\t@echo stale\ninclude m.d\n")
    assert execute("make", cwd=tmp_path).stdout == "stale\n"
    assert not (tmp_path / "ran").exists()


def test_depfile_may_not_replace_a_source(tmp_path):
    save_apart(mlp(), tmp_path / "m.onnx", "m.bin")
    for name in ("m.onnx", "m.bin"):
        before = (tmp_path / name).read_bytes()
        gradc("compile", "m.onnx", "-o", "o", *CLASSIFY, "--depfile", name, cwd=tmp_path, status=1)
        assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize(
    ("network", "flags"),
    [
        ("cnn", ["--cpu", "x86-64-v3"]),
        ("noisy", ["--triple", "x86_64-linux-gnu", "--cpu", "portable"]),
        ("noisy", ["--triple", "aarch64-linux-gnu"]),
        ("noisy", ["--target", "cuda"]),
    ],
)
def test_output_has_the_same_bytes_wherever_it_is_built(tmp_path, network, flags):
    results = []
    # Another threshold for mapping moves every pointer, which shows an order that depends on them.
    for place, threshold in [("one", 0), ("another place/deeper", 1 << 20)]:
        folder = tmp_path / place
        folder.mkdir(parents=True)
        path = folder / f"{threshold}.onnx"
        onnx.save(onnx.load(ROOT / "examples/cnn.onnx") if network == "cnn" else noisy(), path)
        env = os.environ | {
            "MALLOC_MMAP_THRESHOLD_": str(threshold + 4096),
            "TZ": f"X{threshold % 7}",
        }
        gradc("compile", path, "-o", "out", *CLASSIFY, *flags, cwd=folder, env=env)
        results.append({file.name: file.read_bytes() for file in (folder / "out").iterdir()})
    assert [name for name in results[0] if results[0][name] != results[1][name]] == []


def test_a_folder_for_cuda_links_its_device(prefix, tmp_path):
    onnx.save(mlp(), tmp_path / "net.onnx")
    flags = [*CLASSIFY, "--name", "net", "--target", "cuda"]
    gradc("compile", "net.onnx", "-o", "net", *flags, cwd=tmp_path)
    (tmp_path / "main.c").write_text('#include "net.h"\nint main(void) { return !net_program(); }')
    (tmp_path / "CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.25)
        project(p C)
        find_package(gradc REQUIRED)
        gradc_add_model(net FOLDER net)
        add_executable(main main.c)
        target_link_libraries(main PRIVATE net)""")
    build(tmp_path, tmp_path / "out", prefix)
    assert "T gradc_open_cuda" in execute("nm", tmp_path / "out/main").stdout
