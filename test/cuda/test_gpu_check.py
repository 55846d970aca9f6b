"""Small bundles of tools/gpu-check, on the emulator. Their times mean nothing."""

import os
import re
import shutil
import sys

import emulation
import pytest
from safetensors.numpy import load_file

from harness import ROOT, execute, save_tensors


def unpacked(emulator, folder, name):
    archive = folder / "bundle.tar.gz"
    command = [sys.executable, "-m", "tools.gpu_check.pack", "-o", archive, "--only", name]
    execute(*command, cwd=ROOT, env=os.environ | emulation.redirection(emulator.folder))
    execute("tar", "xf", archive, "-C", folder)
    # What was packed is the script that stands in for it.
    shutil.copy(emulation.GRADC, folder / "gpu-check")
    return folder / "gpu-check"


def check(bundle, *flags, status=0):
    done = execute(
        bundle / "check", *flags, status=status, env=os.environ | {"PYTHON": sys.executable}
    )
    return done.stdout + done.stderr


def test_results_are_checked(emulator, tmp_path, monkeypatch):
    bundle = unpacked(emulator, tmp_path, "dropout_and_batch_norm")
    sanitizer = tmp_path / "compute-sanitizer"
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    sanitizer.write_text('#!/bin/sh\nshift 6\nexec "$@"\n')
    sanitizer.chmod(0o755)
    report = check(bundle)
    assert "device: gradc emulator" in report
    assert "ok: dropout_and_batch_norm: gradients and training as on the CPU" in report
    assert "4 ok, 0 FAILED, 0 skipped" in report
    assert "0 ok, 0 FAILED, 4 skipped" in check(bundle, "--minutes", 0, status=1)

    sanitizer.write_text('#!/bin/sh\n[ "$2" != racecheck ] || { echo a hazard; exit 1; }\n')
    expected = bundle / "cases" / "dropout_and_batch_norm" / "training"
    tensors = load_file(expected)
    save_tensors(tensors | {"w2": 1.01 * tensors["w2"]}, expected)
    report = check(bundle, status=1)
    assert "1 tensors differ from the CPU's: 'w2'" in report
    assert re.search(r"FAILED: .* under racecheck: .*\n  a hazard", report)

    emulator.set(devices=0)
    assert "finds no device" in check(bundle, status=1)


def test_workloads_are_timed_with_weights_made_in_place(emulator, tmp_path, request, monkeypatch):
    if not request.config.getoption("--torch"):
        pytest.skip("it needs --torch")
    bundle = unpacked(emulator, tmp_path, "mlp")
    assert sum(file.stat().st_size for file in bundle.glob("workloads/mlp/*")) < 4 * 784 * 256
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    report = check(bundle, "--peer-device", "cpu")
    for precision in ("float32", "bfloat16"):
        assert f"ok: mlp in {precision}, beside PyTorch: the gradients are off by" in report
        assert re.search(rf"\| mlp \| {precision}( \| [\d.]+){{4}} \|", report)
