"""What the runtime asks of the driver, and what it makes of the driver's refusals."""

import ctypes
import json
import re
import shutil

import cases
import emulation
import kernel_cases
import numpy as np
import pytest
from onnx import numpy_helper
from safetensors.numpy import load_file

from cli import small_models
from harness import BUILD, GRADC, compile_model, execute, gradc, refusal, run, save_tensors
from ship.test_mpi import SETTINGS as MPI_SETTINGS

FLAGS = ["--loss", "cross-entropy@logits", "--batch", "1..16"]


@pytest.fixture
def mlp(emulator, tmp_path):
    return emulator.compile(small_models.mlp(), tmp_path, *FLAGS, "--cuda-arch", "sm_80")


def training(compiled, steps):
    data = save_tensors(small_models.samples(16), compiled.parent / "data")
    return "train", compiled, "--data", data, "--steps", steps


def test_steps_are_replayed_as_a_graph(emulator, mlp):
    gradc(*training(mlp, 5))
    gradc(*training(mlp, 25))
    short, long = (report["calls"] for report in emulator.take_clean_reports())
    # One graph ends with the loss, and the other runs while the caller goes on.
    assert long["cuGraphLaunch"] - short["cuGraphLaunch"] == 2 * 20
    for call in ("cuLaunchKernel", "cublasLtMatmul", "cuMemAlloc_v2", "cuStreamSynchronize"):
        assert long[call] == short[call] > 0
    assert long["cuGraphInstantiateWithFlags"] == 2


def trained(emulator, compiled, **settings):
    """The checkpoint after five steps, and the calls that they made."""
    emulator.set(**settings)
    checkpoint = compiled.parent / f"tuned{len(list(compiled.parent.iterdir()))}"
    gradc(*training(compiled, 5), "--checkpoint", checkpoint)
    tensors = {name: value.tobytes() for name, value in load_file(checkpoint).items()}
    return tensors, emulator.take_clean_reports()[-1]["calls"]


def test_a_capture_that_another_thread_spoils_is_run_directly(emulator, mlp):
    expected, calls = trained(emulator, mlp)
    # Nothing is launched directly after the recording.
    for interruption in (f"cuLaunchKernel:{calls['cuLaunchKernel']}", "cuStreamEndCapture:2"):
        found, again = trained(emulator, mlp, interrupt=interruption)
        assert found == expected
        assert again["cuGraphLaunch"] == calls["cuGraphLaunch"] - 2


def test_tf32_is_used_only_when_asked_for(emulator, tmp_path):
    model = small_models.model("product (float[9, 64] x) => (y) { y = MatMul(x, w) }", w=(64, 5))
    compiled = emulator.compile(model, tmp_path, "--forward-only")
    x = np.random.default_rng(1).standard_normal((9, 64), np.float32)
    exact = numpy_helper.to_array(model.graph.initializer[0]).astype(float)
    plain, fast = (
        abs(run(compiled, {"x": x}, *f)["y"] - x @ exact).max() for f in ([], ["--tf32"])
    )
    assert plain < 1e-5 < fast < 1e-2


def test_so_it_is_in_convolutions(emulator, tmp_path):
    case = kernel_cases.CONVOLUTIONS["padded"]()
    compiled = emulator.compile(case.model, tmp_path / "gpu", *case.flags)
    exact = run(compile_model(case.model, tmp_path, *case.flags), case.inputs)["y"]
    plain, fast = (abs(run(compiled, case.inputs, *f)["y"] - exact).max() for f in ([], ["--tf32"]))
    assert plain < 1e-5 < fast < 1e-2


def with_libraries(monkeypatch, folder, **names):
    """Leaves the stand-in driver, and each of these stand-ins under the name given."""
    folder.mkdir()
    for stem, name in (names | {"cuda": "libcuda.so.1"}).items():
        (folder / name).symlink_to(emulation.STAND_INS / f"lib{stem}.so")
    # A file that is no library hides the one that this machine may have.
    for name in {"libcudnn.so.9", "libcublasLt.so.12", "libcublasLt.so.13"} - {*names.values()}:
        (folder / name).write_text("missing" * 20)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))


def test_only_convolutions_need_cudnn(emulator, mlp, tmp_path, monkeypatch):
    case = cases.convolutions()
    usual = emulator.compile(case.model, tmp_path / "usual", *case.flags)
    remedy = "--disable-pass plan-keep-convolutions"
    unfolded = emulator.compile(case.model, tmp_path / "unfolded", *case.flags, *remedy.split())
    expected = run(usual, case.inputs, "--gradients")

    with_libraries(monkeypatch, tmp_path / "libraries", cublasLt="libcublasLt.so.13")
    gradc(*training(mlp, 1))
    assert re.search(f"cannot load cuDNN.*install cuDNN 9.*{remedy}", refusal("bench", usual))
    for name, value in run(unfolded, case.inputs, "--gradients").items():
        np.testing.assert_allclose(value, expected[name], atol=1e-4)


def test_cublas_is_no_newer_than_the_driver(emulator, mlp, tmp_path, monkeypatch):
    emulator.set(version=12080)
    with_libraries(monkeypatch, tmp_path / "new", cublasLt="libcublasLt.so.13")
    assert "the driver is too old for 13" in refusal(*training(mlp, 1))
    with_libraries(monkeypatch, tmp_path / "old", cublasLt="libcublasLt.so.12")
    gradc(*training(mlp, 1))


@pytest.mark.parametrize(
    ("devices", "flags", "expected"),
    [(2, [], [0, 0, 1]), (1, [], [0, 0, 0]), (2, ["--device", 1], [1, 1, 1])],
)
def test_the_ranks_of_a_machine_share_out_its_devices(
    devices, flags, expected, emulator, mlp, monkeypatch
):
    if not shutil.which("mpirun") or not (BUILD / "runtime/mpi/libgradc_mpi.so").exists():
        pytest.skip("needs Open MPI")
    for name, value in MPI_SETTINGS.items():
        monkeypatch.setenv(name, value)
    emulator.set(devices=devices)
    execute("mpirun", "-n", 3, GRADC, *training(mlp, 2), *flags, cwd=mlp.parent)
    assert sorted(report["facts"]["device"] for report in emulator.take_clean_reports()) == expected


def test_no_driver(mlp, monkeypatch):
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        monkeypatch.delenv("LD_LIBRARY_PATH")
        assert "CUDA driver" in refusal(*training(mlp, 1))
    else:
        pytest.skip("this machine has a CUDA driver")


@pytest.mark.parametrize(
    ("settings", "flags", "message"),
    [
        ({"devices": 0}, [], "no CUDA device"),
        ({}, ["--device", 1], "device 1"),
        ({"capability": 75}, [], r"compute capability.*7\.5"),
        ({"memory": 4096}, [], r"memory"),
    ],
    ids=["no device", "no such device", "an old device", "little memory"],
)
def test_an_unfit_machine(settings, flags, message, emulator, mlp):
    emulator.set(**settings)
    assert re.search(message, refusal(*training(mlp, 1), *flags))


def test_each_failed_call_is_reported_or_changes_nothing(emulator, tmp_path):
    """Fails the first and the last use of each call, except those that only clean up."""
    case = cases.convolutions()
    compiled = emulator.compile(case.model, tmp_path, *case.flags)
    data, tuned = save_tensors(case.inputs, tmp_path / "data"), tmp_path / "tuned"
    command = ["train", compiled, "--data", data, *case.training, "--checkpoint", tuned]
    gradc(*command)
    (report,) = emulator.take_clean_reports()
    expected = load_file(tuned)
    unnoticed = []
    for call, count in report["calls"].items():
        if re.search("Destroy|Free|Release|Unload|Pop", call):
            continue
        # The last of these are part of the clean-up.
        for number in {1, 1 if re.search("Push|EventSynchronize", call) else count}:
            emulator.set(fail=f"{call}:{number}")
            tuned.unlink(missing_ok=True)
            done = gradc(*command, status=None)
            if done.returncode == 0:  # Only a capture has failed.
                np.testing.assert_equal(load_file(tuned), expected)
            elif done.returncode != 1 or not re.search("CUDA_ERROR_|_STATUS_", done.stderr):
                unnoticed.append((call, number, done.returncode, done.stderr))
    emulator.take_reports()
    assert not unnoticed


def test_bench_times_each_kernel(emulator, mlp):
    report = json.loads(gradc("bench", mlp, "--steps", 3, "--profile", "--json").stdout)
    assert np.isfinite(report["loss"])
    assert report["profile"]
