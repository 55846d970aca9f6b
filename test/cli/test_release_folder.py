"""A folder that release 0.1.0 compiled, with the checkpoint and the outputs that it made."""

import os
import platform
import shutil
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

from cli.small_models import metrics, reference
from cli.test_release_checkpoints import DATA, RELEASE, assert_gives_what_the_release_gave
from harness import BUILD, execute, gradc, inspect

FOLDER, CHECKPOINT = RELEASE / "compiled", RELEASE / "tied.safetensors"
OUTPUTS = load_file(RELEASE / "tied-outputs.safetensors")
runs_here = pytest.mark.skipif(platform.machine() != "x86_64", reason="its code is for x86-64")


@runs_here
def test_it_runs_trains_and_resumes_as_in_the_release(here):
    assert inspect(FOLDER)["memory"]["parameter_bytes"] > 0
    assert_gives_what_the_release_gave(FOLDER, "tied", CHECKPOINT)
    gradc("train", FOLDER, "--data", DATA, "--lr", 0.05, "--steps", 5, "--checkpoint", "again")
    for name, value in load_file(CHECKPOINT).items():
        assert_allclose(load_file("again")[name], value, 1e-4, 1e-6, err_msg=name)

    going_on = ["--checkpoint", shutil.copy(CHECKPOINT, here), "--resume", "--metrics", "m"]
    gradc("train", FOLDER, "--data", DATA, "--steps", 6, *going_on)
    (line,) = metrics("m")
    assert (line["step"], line["loss"]) == (6, pytest.approx(OUTPUTS["loss"], 1e-5))


def test_it_exports(here):
    gradc("export", FOLDER, "--checkpoint", CHECKPOINT, "-o", "tuned.onnx")
    assert_allclose(
        reference("tuned.onnx", ids=np.load(DATA)["ids"])["y"], OUTPUTS["y"], 1e-5, 1e-6
    )


@runs_here
@pytest.mark.skipif(not (BUILD / "python/gradc").exists(), reason="needs -DGRADC_PYTHON")
def test_python_steps_it_and_says_what_fit_lacks():
    script = """import gradc, numpy, sys
trainer = gradc.Trainer(sys.argv[1], sys.argv[2])
print(trainer.step(dict(numpy.load(sys.argv[3]))).loss)
trainer.fit(sys.argv[3])"""
    env = os.environ | {"PYTHONPATH": BUILD / "python"}
    done = execute(sys.executable, "-c", script, FOLDER, CHECKPOINT, DATA, env=env, status=1)
    assert float(done.stdout) == pytest.approx(OUTPUTS["loss"], 1e-5)
    assert "compile the model again" in done.stderr
