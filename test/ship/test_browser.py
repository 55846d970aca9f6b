"""The JavaScript wrapper in Node, and the example page in Chromium."""

import json
import os
import re
import shutil

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect
from safetensors import safe_open
from safetensors.numpy import load_file

from bench.chromium import open_folder
from cli.small_models import cross_entropy, mlp, reference, samples
from harness import BUILD, ROOT, execute, gradc
from manual import blocks, follow
from ship.platforms import EMSCRIPTEN, WASM
from ship.projects import needs

SETTINGS = {
    "learning_rate": 0.02,
    "weight_decay": 0.03,
    "beta1": 0.7,
    "beta2": 0.95,
    "epsilon": 1e-7,
    "bias_correction": False,
    "momentum": 0.4,
    "nesterov": True,
    "clip_norm": 1.5,
    "schedule": "cosine",
    "warmup_steps": 3,
    "total_steps": 2**33,
    "skip_non_finite": True,
    "average_batches": True,
}


def follow_page(section, folder):
    WASM.require()
    replace = {} if section == "Threads" else {"/path/to/gradc/build": BUILD}
    replace |= {"/path/to/gradc": ROOT} if section == "The example" else {}
    path = f"{BUILD / 'bin'}:{EMSCRIPTEN}:{os.environ['PATH']}"
    return follow("browser.md", section, folder=folder, replace=replace, env={"PATH": path})


@pytest.fixture(scope="session")
def module(once):
    """The manual's project, around a small network."""

    def build(folder):
        onnx.save(mlp(), folder / "net.onnx")
        follow_page("Building a module", folder)

    WASM.require()
    return once("web module", build) / "build/web"


def test_the_wrapper(module, tmp_path):
    folder = shutil.copytree(module, tmp_path / "web")
    (folder / "package.json").write_text('{"type": "module"}')
    data = samples(8)
    logits = reference(mlp(), x=data["x"])["logits"]
    camel = {re.sub("_(.)", lambda m: m[1].upper(), name): v for name, v in SETTINGS.items()}
    expected = {name: value.tolist() for name, value in (data | {"logits": logits}).items()}
    expected |= {"loss": float(cross_entropy(logits, data["labels"])), "settings": camel}
    (folder / "expected.json").write_text(json.dumps(expected))
    execute("node", "--test", ROOT / "test/ship/wrapper.test.mjs", cwd=folder)

    with safe_open(folder / "saved.safetensors", "numpy") as file:
        stored = file.metadata()
    for name, value in (SETTINGS | {"seed": 2**64 - 3, "epoch": 2**40, "sample": 5}).items():
        assert stored[name] == str(int(value) if isinstance(value, bool) else value), name
    decayed = load_file(folder / "decayed.safetensors")
    moments = [value for name, value in decayed.items() if name.startswith("optimizer/")]
    assert len(moments) == 8
    assert not any(value.any() for value in moments)


@needs("chromium")
def test_the_manuals_script_runs_in_chromium(module, tmp_path):
    folder = shutil.copytree(module, tmp_path / "web")
    ((_, script),) = blocks("browser.md", "Training")
    given = "const features = new Float32Array(48).map(Math.random), classes = [0,1,2,0,1,2,0,1];\n"
    (folder / "own.js").write_text(f"{given}{script}\nexport default Array.from(onnx);")
    with open_folder(folder) as page:
        exported = bytes(page.evaluate("async () => (await import('./own.js')).default"))
    onnx.checker.check_model(onnx.load_from_string(exported), full_check=True)


STEPS_ON_THREADS = """async (threads) => {
  const { Trainer } = await import("./gradc.js");
  const module = await (await import("./net.js")).default();
  const weights = await (await fetch("net.safetensors")).arrayBuffer();
  const trainer = new Trainer(module, weights, {threads});
  const data = new Float32Array(16 * 784).map((_, i) => (i * i) % 251);
  const labels = { data: new BigInt64Array(16).fill(3n), shape: [16] };
  for (let step = 0; step < 200; ++step) {
    trainer.step({ image: { data, shape: [16, 1, 28, 28] }, labels });
    await new Promise((resume) => setTimeout(resume));
  }
  const saved = Array.from(trainer.save());
  trainer.dispose();
  new Trainer(module, Uint8Array.from(saved), {threads}).dispose();
  return saved;
}"""


@needs("chromium", "git")
def test_threads_give_the_bits_of_one(repository, tmp_path):
    shutil.copy(ROOT / "examples/cnn.onnx", tmp_path / "net.onnx")
    (_, lists), _ = blocks("browser.md", "Building a module")
    ((_, fetch),) = blocks("building.md", "FetchContent")
    fetch = "set(CMAKE_UNITY_BUILD ON)\n" + fetch.replace("/path/to/gradc", repository)
    (tmp_path / "CMakeLists.txt").write_text(lists.replace("find_package(gradc REQUIRED)", fetch))
    follow_page("Threads", tmp_path)
    with open_folder(tmp_path / "build-threads/web", isolated=True) as page:
        alone = page.evaluate(STEPS_ON_THREADS, 1)
        assert page.workers == []
        assert page.evaluate(STEPS_ON_THREADS, 2) == alone
        assert page.workers != []


@needs("chromium")
def test_the_page_trains_saves_and_exports(tmp_path):
    """Leaves a screenshot in the build folder."""
    follow_page("The example", tmp_path)
    checkpoint, exported = tmp_path / "tuned.safetensors", tmp_path / "tuned.onnx"
    with open_folder(tmp_path / "build-web/page") as page:
        errors = []
        page.on("pageerror", errors.append)
        status = page.locator("#status")
        expect(status).to_have_text("Step 0", timeout=60_000)
        page.get_by_role("button", name="Train").click()
        expect(status).to_contain_text("Step 300,", timeout=300_000)
        page.screenshot(path=BUILD / "test/page.png", full_page=True)
        points = page.locator("#curve").get_attribute("points").split()
        heights = [float(point.split(",")[1]) for point in points]
        assert len(heights) == 300
        assert np.mean(heights[-20:]) > np.mean(heights[:5]) + 150
        score = page.locator("#score").inner_text()
        assert int(score.split()[0]) >= 26

        for name, path in {"Save checkpoint": checkpoint, "Export ONNX": exported}.items():
            with page.expect_download() as download:
                page.get_by_role("button", name=name).click()
            download.value.save_as(path)
        page.reload()
        expect(status).to_have_text("Step 0", timeout=60_000)
        wrong = {"name": "<b>x</b>.safetensors", "mimeType": "", "buffer": exported.read_bytes()}
        page.locator("#file").set_input_files(wrong)
        expect(page.get_by_role("alert")).to_have_text(re.compile("^<b>x</b>.*not a safetensors"))
        page.locator("#file").set_input_files(checkpoint)
        expect(status).to_have_text("Step 300")
        assert int(page.locator("#score").inner_text().split()[0]) >= 26
        assert errors == []

    flags = ["--checkpoint", checkpoint, "-o", tmp_path / "here.onnx"]
    gradc("export", tmp_path / "build-web/cnn.gradc", *flags)
    assert exported.read_bytes() == (tmp_path / "here.onnx").read_bytes()
