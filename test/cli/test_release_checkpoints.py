"""Checkpoints of release 0.1.0, which trained other tensors of the same model."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from harness import compile_model, gradc, inspect, refusal, run

RELEASE = Path(__file__).parent / "release"
MODEL, DATA = RELEASE / "model.onnx", RELEASE / "data.npz"
UNTIE = ["--untie", "onnx::MatMul_7"]


def assert_gives_what_the_release_gave(compiled, name, checkpoint):
    outputs = run(compiled, dict(np.load(DATA)), "--checkpoint", checkpoint)
    wanted = load_file(RELEASE / f"{name}-outputs.safetensors")
    np.testing.assert_allclose(outputs["y"], wanted["y"], 1e-5, 1e-6)


@pytest.mark.parametrize(("name", "flags"), [("tied", []), ("apart", UNTIE)])
def test_it_loads_whole(name, flags, tmp_path):
    compiled = compile_model(MODEL, tmp_path, "--loss", "mse", *flags)
    trained = {row["name"] for row in inspect(compiled)["parameters"] if row["trainable"]}
    stored = set(load_file(RELEASE / f"{name}.safetensors"))
    assert trained - stored == {"mix", "onnx::Add_5"}
    assert "optimizer/m/schedule" in stored
    assert "schedule" not in trained
    assert_gives_what_the_release_gave(compiled, name, RELEASE / f"{name}.safetensors")


def test_it_needs_no_initial_weights(tmp_path):
    """An application may make its trainer from the checkpoint alone."""
    compiled = compile_model(MODEL, tmp_path, "--loss", "mse")
    shutil.copy(RELEASE / "tied.safetensors", compiled / "model.safetensors")
    wanted = load_file(RELEASE / "tied-outputs.safetensors")["y"]
    np.testing.assert_allclose(run(compiled, dict(np.load(DATA)))["y"], wanted, 1e-5, 1e-6)


def test_copies_that_trained_apart_are_not_joined(tmp_path):
    compiled = compile_model(MODEL, tmp_path, "--loss", "mse")
    start = ["--init", RELEASE / "apart.safetensors"]
    assert "--untie 'onnx::MatMul_7'" in refusal("train", compiled, "--data", DATA, *start)


@pytest.mark.parametrize("name", ["tied", "apart"])
def test_its_run_goes_on(name, tmp_path):
    checkpoint = shutil.copy(RELEASE / f"{name}.safetensors", tmp_path)
    flags = ["--data", DATA, "--checkpoint", checkpoint, "--resume", "-o", tmp_path / "net"]
    done = gradc("train", MODEL, *flags, "--steps", 6, "--lr", 0)
    assert ("using --untie onnx::MatMul_7" in done.stderr) == (name == "apart")
    assert_gives_what_the_release_gave(tmp_path / "net", name, checkpoint)
    before, after = load_file(RELEASE / f"{name}.safetensors"), load_file(checkpoint)
    moment = "optimizer/v/one.weight"
    assert (after[moment] >= 0.998 * before[moment]).all()
    assert inspect(checkpoint)["step"] == 6


def test_a_current_checkpoint_must_have_every_tensor(tmp_path):
    compiled = compile_model(MODEL, tmp_path, "--loss", "mse")
    tensors = load_file(compiled / "model.safetensors")
    del tensors["onnx::Add_5"]
    metadata = {"format": "gradc-checkpoint", "version": "2", "parameters": "all"}
    save_file(tensors, tmp_path / "cut", metadata)
    start = ["--init", tmp_path / "cut"]
    assert "no tensor 'onnx::Add_5'" in refusal("train", compiled, "--data", DATA, *start)
