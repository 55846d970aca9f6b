"""`gradc train` compiles a model again exactly when the result could differ."""

import os
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file

from cli import small_models
from harness import GRADC, gradc, refusal

TEXT = "g (float[batch, 6] x) => (float[batch, 3] y) { y = MatMul(x, w) }"
TRAIN = ["train", "model.onnx", "--data", "data", "--steps", "1"]


@pytest.fixture(autouse=True)
def cache(here, monkeypatch):
    monkeypatch.setenv("GRADC_CACHE_DIR", str(here / "cache"))
    model = small_models.model(TEXT, w=(6, 3))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    return here / "cache/train-1"


def compiles(*flags):
    printed = gradc(*TRAIN, *flags).stderr
    assert ("reusing the compiled model" in printed) != (" kernels in " in printed)
    return "reusing" not in printed


@pytest.mark.parametrize("keep", [[], ["-o", "net"]])
def test_what_makes_it_compile_again(keep, cache):
    assert compiles(*keep, "--checkpoint", "first")
    assert not compiles(*keep, "--checkpoint", "second")
    np.testing.assert_equal(load_file("first"), load_file("second"))
    assert not compiles(*keep, "--lr", 0.5)

    # The same size and date, and other weights.
    before = Path("weights").stat()
    Path("weights").write_bytes(bytes(before.st_size))
    os.utime("weights", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert compiles(*keep)
    next(Path().glob("**/model.so")).write_bytes(b"damaged")
    assert compiles(*keep)
    assert compiles(*keep, "--batch-size", 7)
    assert compiles(*keep, "--batch-size", 7, "--no-decay", "w")
    assert cache.exists() == (not keep)


def test_threads_count_only_where_a_budget_leaves_room_for_them():
    budget = ["--workspace-budget", "9MB"]
    assert compiles(*budget, "--threads", 1) and compiles(*budget, "--threads", 3)
    assert not compiles(*budget, "--threads", 1)
    assert compiles("--threads", 1) and not compiles("--threads", 3)


def test_weights_that_change_while_they_are_compiled_are_not_taken_for_the_compiled_ones():
    changed = np.full((6, 3), 0.25, np.float32)
    with subprocess.Popen([GRADC, *TRAIN, "-o", "net"], stderr=subprocess.DEVNULL) as first:
        # Compiling stages its results once it has read the model.
        while first.poll() is None and not any(Path("net").glob("*")):
            time.sleep(0.001)
        Path("other").write_bytes(changed.tobytes())
        Path("other").replace("weights")
    assert compiles("-o", "net")
    np.testing.assert_equal(load_file("net/model.safetensors")["w"], changed)


def test_a_killed_run_s_temporary_folder_is_removed(here, monkeypatch):
    left = here / "temporary/gradc-train-abcdef"
    left.mkdir(parents=True)
    (left / "model.o").touch()
    monkeypatch.setenv("TMPDIR", str(left.parent))
    monkeypatch.setenv("GRADC_CACHE_DIR", str(here / "data"))  # A file, so there is no cache.
    assert compiles() and not any(left.parent.iterdir())


def test_what_was_inferred_is_shown_each_time():
    for _ in range(2):
        printed = gradc(*TRAIN).stderr
        for line in [
            "using --loss cross-entropy",
            "inputs: x float32 [batch, 6], labels int64 [batch]",
            "dimensions: batch=1..32",
            "trainable: 1 tensor, 18 values",
            "memory: up to",
        ]:
            assert line in printed


def test_results_and_initial_weights_do_not_replace_each_other():
    assert compiles("-o", "net")
    before = Path("net/model.safetensors").read_bytes()
    assert "choose another name" in refusal(
        *TRAIN, "-o", "net", "--checkpoint", "./net/model.safetensors"
    )
    assert "would replace" in refusal(
        "run", "net", "--inputs", "data", "-o", "net/model.safetensors"
    )
    assert Path("net/model.safetensors").read_bytes() == before


def test_runs_at_once_compile_once():
    runs = [subprocess.Popen([GRADC, *TRAIN], stderr=subprocess.PIPE, text=True) for _ in range(3)]
    assert sum("reusing" in one.communicate()[1] for one in runs) == 2
    assert [one.returncode for one in runs] == [0, 0, 0]


def test_the_oldest_folders_go(cache):
    cache.mkdir(0o700, parents=True)
    for age in range(9):
        (cache / f"old-{age}").mkdir()
        os.utime(cache / f"old-{age}", (0, 1000 - age))
    assert compiles()
    assert sorted(path.name for path in cache.glob("old-*")) == [f"old-{age}" for age in range(7)]


def test_a_cache_that_others_can_write_to_is_not_used(cache):
    cache.mkdir(parents=True)
    cache.chmod(0o777)
    assert compiles() and not any(cache.iterdir())
