"""What can be known is checked before the first step, and what comes later loses no steps."""

import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from cli.small_models import metrics, model, samples
from harness import GRADC, compile_model, inspect, save_tensors, train

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    source = model("g (float[batch, 6] x) => (float[batch, 3] y) { y = MatMul(x, w) }", w=(6, 3))
    flags = ["--loss", "mse", "--batch", "1..4", "--optimizer", "sgd"]
    return compile_model(source, tmp_path_factory.mktemp("linear"), *flags)


@contextmanager
def running(folder, flags):
    """A run that has finished an epoch, and would not end by itself."""
    command = [GRADC, "train", folder, "--steps", str(10**9), "--threads", "1", *flags.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr if line.startswith("epoch"))
            yield process
        finally:
            process.kill()


def assert_is_unbroken_run(folder, checkpoint, flags="", data="data"):
    steps = inspect(checkpoint)["step"]
    train(folder, f"--steps {steps} --checkpoint whole --threads 1 {flags}", data)
    np.testing.assert_equal(load_file(checkpoint), load_file("whole"))


def with_value(name, value, dtype):
    data = samples(50)
    data[name] = data[name].astype(dtype)
    data[name][49] = value
    return data


@pytest.mark.parametrize("flag", ["--data bad", "--data data --eval-data bad"])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (samples(50) | {"x": np.zeros((50, 5), np.float32)}, "must have shape"),
        (samples(50) | {"labels": np.zeros((50, 2), np.int64)}, "must have shape"),
        (samples(50) | {"labels": np.full(50, -100)}, "no valid label"),
        (with_value("labels", 3, np.int64), "label 3"),
        (with_value("labels", -1, np.int8), "label -1"),
        (with_value("labels", 0.5, np.float32), "0.5 at [49]"),
        (with_value("x", 1e300, np.float64), "cannot hold"),
        (with_value("x", np.nan, np.float32), "not finite at sample 49"),
    ],
)
def test_bad_data_is_refused_before_the_first_step(mlp, flag, data, cause):
    save_tensors(data, "bad")
    first, *others = flag.removeprefix("--data ").split()
    done = train(mlp, f"--no-shuffle --metrics m {' '.join(others)}", first, status=1)
    assert cause in done.stderr and not Path("m").exists()


def test_a_token_out_of_range_is_found_also_behind_arithmetic(here):
    text = """g (int64[batch] ids) => (float[batch, 3] y) {
        rows = Add(ids, ids)  y = Gather(table, rows) }"""
    folder = compile_model(model(text, table=(9, 3)), here, "--loss", "mse", "--batch", "1..2")
    for last, status in [(4, 0), (5, 1)]:
        save_tensors({"ids": [1, 2, -4, 3, last], "target": np.ones((5, 3))}, "data")
        train(folder, f"--no-shuffle --metrics m{last}", status=status)
    assert len(metrics("m4")) == 3 and not Path("m5").exists()


@pytest.mark.parametrize("how", [signal.SIGHUP, signal.SIGTERM, "closed pipe"])
def test_a_stop_from_outside_saves(noisy, how):
    with running(noisy, "--data data --checkpoint c") as process:
        if how == "closed pipe":
            process.stderr.close()
        else:
            process.send_signal(how)
            process.stderr.read()
        assert process.wait() == 1
    assert_is_unbroken_run(noisy, "c")


@pytest.mark.parametrize("rows", [1, 3000])
def test_data_that_is_rewritten_ends_the_run_with_what_it_had_learned(mlp, rows):
    np.savez("live.npz", **samples(3000))
    save_tensors(samples(3000), "data")
    with running(mlp, "--data live.npz --checkpoint c") as process:
        np.savez("live.npz", **samples(rows, seed=2))
        assert "'live.npz' changed while" in process.stderr.read()
        assert process.wait() == 1
    assert_is_unbroken_run(mlp, "c")


def test_a_checkpoint_whose_folder_is_gone_goes_elsewhere(mlp):
    Path("out").mkdir()
    with running(mlp, "--data data --checkpoint out/c") as process:
        Path("out").rmdir()
        process.terminate()
        printed = process.stderr.read()
    (rescued,) = Path().glob("c-rescued-*")
    assert "cannot write 'out/c'" in printed and f"saved '{rescued}'" in printed
    assert_is_unbroken_run(mlp, rescued)


def test_metrics_that_cannot_be_written_lose_no_step(mlp):
    assert "cannot write" in train(mlp, "--checkpoint c --metrics /dev/full", status=1).stderr
    assert_is_unbroken_run(mlp, "c")


@pytest.mark.parametrize("flags", ["", "--checkpoint-every 4", "--accumulate 2 --momentum .9"])
def test_the_state_before_a_batch_that_overflows_is_saved(linear, flags):
    x = samples(50)["x"]
    x[41] = 1e30
    save_tensors({"x": x, "target": np.ones((50, 3), np.float32)}, "data")
    printed = train(linear, f"--no-shuffle --checkpoint c {flags}", status=1).stderr
    assert f"not finite at step {inspect('c')['step'] + 1}:" in printed
    assert_is_unbroken_run(linear, "c", f"--no-shuffle {flags}")


def test_a_run_that_diverges_keeps_the_checkpoint_that_it_resumed(linear):
    save_tensors({"x": samples(50)["x"], "target": np.ones((50, 3), np.float32)}, "data")
    train(linear, "--checkpoint c")
    good = Path("c").read_bytes()
    printed = train(linear, "--checkpoint c --resume --epochs 9 --lr 1000", status=1).stderr
    assert "as 'c.1'" in printed and Path("c.1").read_bytes() == good
    assert inspect("c")["step"] > 13 and np.isfinite(load_file("c")["w"]).all()
