"""The reference pages: their examples run, their links lead somewhere, and they leave nothing out.

The guides have tests of their own, and test/torch/test_tutorial.py has the examples for PyTorch.
"""

import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file

from cli.small_models import CLASSIFY, mlp, model
from harness import BUILD, ROOT, execute, gradc, inspect
from manual import blocks, follow
from ship.projects import environment, needs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = [
    "compile",
    "inspect",
    "run",
    "train",
    "eval",
    "export",
    "check",
    "bench",
    "convert",
    "cached",
]
FEW_STEPS = {"gradc bench net": "gradc bench net --steps 3"}
PYTHON = {"PYTHONPATH": BUILD / "python"}
BATCHES = """
import gradc, numpy as np
data = np.load("train.npz")
images, target = data["image"][:8], np.ones((8, 10), np.float32)
batches = [(images, data["labels"][:8])] * 2
"""


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    titles = re.findall(r"^#+ (.+)$", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[[^]]+\]\(docs/([\w-]+\.md)\)", PAGES[0].read_text(), re.M)
    assert sorted(listed) == [page.name for page in PAGES[1:]]


def test_the_command_lines_reference_has_every_flag():
    helps = "".join(gradc(command, "--help").stdout for command in COMMANDS)
    flags = set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", helps, re.M))
    assert "--depfile" in flags
    assert flags - set(re.findall(r"--[\w-]+", prose(ROOT / "docs/command-line.md"))) == set()


def test_the_c_apis_reference_has_every_call_and_status():
    header = (ROOT / "runtime/include/gradc/gradc.h").read_text()
    calls = re.findall(r"\bgradc_(\w+)\((?!\*)", header)
    statuses = re.findall(r"GRADC_(\w+) = [1-9]", header.partition("} gradc_status;")[0])
    listed = prose(ROOT / "docs/c-api.md").partition("## Every call")[2]
    assert calls and statuses
    assert {*calls, *statuses} - set(re.findall(r"`(\w+)`", listed)) == set()


def test_the_training_librarys_page_has_every_call_and_option():
    header = (ROOT / "train/include/gradc/train.h").read_text()
    calls = re.findall(r"^(?:gradc_status|void) (gradc_\w+)\(", header, re.M)
    options = header.partition("struct gradc_fit_options {")[2].partition("}")[0]
    fields = re.findall(r"(\w+);", re.sub(r"/\*.*?\*/", "", options, flags=re.S))
    assert calls and fields
    listed = re.findall(r"`(\w+)`", prose(ROOT / "docs/training-library.md"))
    assert {*calls, *fields} - set(listed) == set()


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Works in a folder with the net.onnx, train.npz and test.npz that the pages speak of."""
    monkeypatch.chdir(tmp_path)
    net = model(
        """net (float[batch, 1, 28, 28] image) => (float[batch, 10] logits) {
            a = Conv<strides = [7, 7]>(image, "conv1.weight")
            features = Flatten(a)
            logits = MatMul(features, "head.weight")
        }""",
        **{"conv1.weight": (2, 1, 3, 3), "head.weight": (32, 10)},
    )
    onnx.save(net, "net.onnx")
    images = np.random.default_rng(0).random((70, 1, 28, 28), np.float32)
    for name in ("train.npz", "test.npz"):
        np.savez(name, image=images, labels=np.arange(70) % 10)
    return tmp_path


def assert_exported_the_tuned_weights():
    def weight(path):
        (found,) = [one for one in onnx.load(path).graph.initializer if one.name == "head.weight"]
        return onnx.numpy_helper.to_array(found)

    assert np.array_equal(weight("tuned.onnx"), load_file("tuned.safetensors")["head.weight"])
    assert not np.array_equal(weight("tuned.onnx"), weight("net.onnx"))


def test_readme_and_command_line(here):
    follow("../README.md")
    assert_exported_the_tuned_weights()
    follow("formats.md")

    Path("tuned.onnx").unlink()
    no_graphviz = {} if shutil.which("dot") else {" && dot -Tsvg net.dot -o net.svg": ""}
    follow("command-line.md", replace=FEW_STEPS | no_graphviz)
    assert_exported_the_tuned_weights()
    assert load_file("out.safetensors")["logits"].shape == (70, 10)
    assert "of limit" in follow("profiling.md", replace=FEW_STEPS)


def test_training_precision_and_dimensions(here):
    follow("training.md", "Checking a model")
    onnx.save(mlp(2), "model.onnx")
    assert "compiled" in follow("precision.md")
    two = """g (float[2, 4] x) => (float[2, 3] classes, float[2, 4] boxes) {
        classes = MatMul(x, v)
        boxes = MatMul(x, w)
    }"""
    onnx.save(model(two, v=(4, 3), w=(4, 4)), "net.onnx")
    execute(BUILD / "bin/gradc", *blocks("training.md", "Losses")[0][1].split()[1:])
    assert [one["name"] for one in inspect("net")["inputs"]] == ["x", "labels", "target"]

    text = "g (int64[batch, sequence] x) => (float[batch, sequence, 4] y) { y = Gather(w, x) }"
    onnx.save(model(text, w=(9, 4)), "bert.onnx")
    follow("models.md", "Dimensions")
    assert [one["max"] for one in inspect("bert")["dimensions"]] == [32, 128]


def test_migrating(here):
    recorded = ROOT / "test/cli/ort"
    for old, new in [
        ("model.onnx", "net.onnx"),
        ("data.npz", "train.npz"),
        ("halfway.ckpt", "checkpoint"),
    ]:
        shutil.copy(recorded / old, new)
    follow("migrating.md", replace={"--train 'classifier.*'": "--freeze b1"})
    assert load_file("start.safetensors").keys() == load_file("tuned.safetensors").keys()


@pytest.mark.skipif(not (BUILD / "python/gradc").exists(), reason="needs -DGRADC_PYTHON")
def test_python(here):
    follow("python.md", "Training an ONNX model", given=BATCHES, env=PYTHON)
    assert_exported_the_tuned_weights()
    follow("training-library.md", "In Python", env=PYTHON)
    assert load_file("fitted.safetensors").keys() == load_file("tuned.safetensors").keys()
    shutil.copy(ROOT / "examples/snake.onnx", here)
    follow("partial-runs.md", given=BATCHES, env=PYTHON)


FRAGMENTS = """#include "net.h"
#include "own.h"
#include "snake.h"
#include <gradc/gradc.hpp>
int main() {
  const int64_t n = 2;
  std::vector<float> images(n * 28 * 28, 1), logits(n * 10), gradient(n * 10, 1);
  std::vector<int64_t> labels(n, 3);
  const gradc::HostOps::Function forward = [](const gradc_host_call &) {}, backward = forward;
  {%s}
  {%s}
  {gradc::Trainer trainer(net_program(), "net.safetensors"); %s}
  {gradc::Trainer trainer(own_program(), "own.safetensors"); %s trainer.save("own.tuned");}
  {%s}
}"""


@needs("pkg-config")
def test_fragments_of_cpp(here, prefix):
    gradc("compile", "net.onnx", "-o", ".", "--name", "net", *CLASSIFY)
    gradc("compile", "net.onnx", "-o", ".", "--name", "own", "--optimizer", "sgd", "--batch", 2)
    snake = [ROOT / "examples/snake.onnx", "--partition", "--loss", "mse", "--batch", 2]
    gradc("compile", *snake, "-o", ".", "--name", "snake")
    fragments = [
        re.sub("#include .*", "", text)
        for page in ("../README.md", "c-api.md", "partial-runs.md")
        for words, text in blocks(page)
        if words == ["cpp"]
    ]
    Path("all.cpp").write_text(FRAGMENTS % tuple(fragments))
    command = (
        'eval "c++ -std=c++20 all.cpp *.o -o all $(pkg-config --cflags --libs gradc)" && ./all'
    )
    execute("bash", "-c", command, env=environment(prefix))
    initial = load_file("net.safetensors")["head.weight"]
    for name in ("tuned.safetensors", "own.tuned"):
        assert not np.array_equal(load_file(name)["head.weight"], initial)
