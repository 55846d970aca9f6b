"""Several ranks, all on this machine, against one process."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file

from cli.small_models import CLASSIFY, metrics, mlp, model, noisy, samples
from harness import BUILD, GRADC, compile_model, execute, gradc, inspect, save_tensors
from manual import follow
from ship.projects import environment, losses

pytestmark = pytest.mark.skipif(
    not shutil.which("mpirun") or not (BUILD / "runtime/mpi/libgradc_mpi.so").exists(),
    reason="needs Open MPI",
)

SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Works in an empty folder, but for 50 samples in the file `data`."""
    monkeypatch.chdir(tmp_path)
    for name, value in SETTINGS.items():
        monkeypatch.setenv(name, value)
    save_tensors(samples(50), "data")


def command(ranks, source, name, *flags):
    launcher = ["mpirun", "-n", ranks] if ranks > 1 else []
    files = ["--data", "data", "--checkpoint", name, "--metrics", f"{name}.jsonl"]
    return [str(word) for word in [*launcher, GRADC, "train", source, *files, *flags]]


def train(ranks, source, name, *flags, status=0):
    return execute(*command(ranks, source, name, *flags), status=status)


def assert_same_run(name, expected="one", tolerance=2e-5):
    lines, wanted = metrics(f"{name}.jsonl"), metrics(f"{expected}.jsonl")
    assert len(lines) == len(wanted) > 0
    for line, want in zip(lines, wanted, strict=True):
        for key in want.keys() & {"step", "epoch", "loss", "eval_loss"}:
            assert line[key] == pytest.approx(want[key], rel=tolerance), (key, line)
    found = load_file(name)
    for key, value in load_file(expected).items():
        np.testing.assert_allclose(found[key], value, tolerance, tolerance, err_msg=key)


@pytest.mark.parametrize(
    ("ranks", "compiling", "training"),
    [
        (2, [], ["--batch-size", 15, "--eval-split", 0.2]),
        # The last batch has two samples.
        (3, [], ["--batch-size", 16]),
        (3, [], ["--batch-size", 7, "--accumulate", 3, "--clip-norm", 0.1]),
        (2, ["--loss-option", "reduction=sum", "--optimizer", "sgd"], ["--batch-size", 7]),
    ],
)
def test_ranks_follow_one_process(ranks, compiling, training):
    data = samples(50)
    data["labels"][::3] = -100
    save_tensors(data, "data")
    folder = compile_model(mlp(), ".", *CLASSIFY, *compiling)
    flags = [*training, "--epochs", 3, "--lr", 0.02]
    alone = train(1, folder, "one", *flags)
    together = train(ranks, folder, "several", *flags)
    assert_same_run("several")
    assert together.stdout.count("\n") == alone.stdout.count("\n")
    assert together.stderr.count("epoch 3") == 1


def test_ranks_stop_early_together():
    compiled = compile_model(mlp(), ".", *CLASSIFY)
    wrong = samples(20, seed=2)
    save_tensors(wrong | {"labels": (wrong["labels"] + 1) % 3}, "wrong")
    flags = [
        "--eval-data",
        "wrong",
        "--eval-every",
        2,
        "--early-stop",
        2,
        "--steps",
        400,
        "--lr",
        0.03,
    ]
    for ranks, name in [(1, "one"), (2, "two")]:
        assert (
            "stopping early"
            in train(ranks, compiled, name, *flags, "--best", f"{name}.best").stderr
        )
    assert_same_run("two")


def test_ranks_weight_each_of_two_losses_as_one_batch_does():
    data = samples(50)
    data["labels"][np.arange(50) % 16 < 7] = -100
    save_tensors(data | {"target": np.tile(data["x"][:, :3], 3) / 4}, "data")
    losses = ["--loss", "cross-entropy@logits", "--loss", "mse@hidden", "--optimizer", "sgd"]
    folder = compile_model(mlp(), ".", *losses, "--dim", "batch=1..16")
    flags = ["--no-shuffle", "--epochs", 1, "--lr", 0.1]
    train(1, folder, "one", *flags, "--batch-size", 16)
    train(2, folder, "several", *flags, "--batch-size", 8, "--accumulate", 2)
    assert_same_run("several")


def test_ranks_together_take_a_batch_that_is_too_large_for_one():
    train(1, compile_model(mlp(), "ranged", *CLASSIFY), "one", "--batch-size", 10)
    fixed = compile_model(mlp(5), "fixed", "--loss", "cross-entropy")
    train(2, fixed, "several")
    assert_same_run("several")
    refused = train(2, fixed, "refused", "--batch-size", 11, status=1)
    assert "2 ranks cannot share 11" in refused.stderr


def test_ranks_train_a_model_that_is_not_compiled_yet():
    onnx.save(mlp(), "net.onnx")
    flags = ["--loss", "cross-entropy", "--batch-size", 9]
    train(3, "net.onnx", "several", *flags, "-o", "kept")
    train(1, "net.onnx", "one", *flags)
    assert_same_run("several")


def test_a_standardized_regression_whose_batch_is_too_large_for_one_rank():
    x = samples(49)["x"]
    save_tensors({"x": 10 * x + 100, "target": 50 * x[:, :3]}, "data")
    flags = ["--loss", "mse", "--standardize"]
    network = model("g (float[batch, 6] x) => (float[batch, 3] y) { y = MatMul(x, w) }", w=(6, 3))
    for ranks, name in [(1, "one"), (2, "several")]:
        folder = compile_model(network, f"{name}.net", *flags, "--batch", f"1..{16 // ranks}")
        train(ranks, folder, name, "--batch-size", 16, "--epochs", 2, "--lr", 0.02)
    assert_same_run("several")


@pytest.mark.parametrize("flags", [[], ["--sparse-embeddings"]])
def test_rows_of_embedding_tables(flags):
    network = model(
        """g (int64[batch, 2] ids) => (float[batch, 3] logits) {
            a = Gather(first, ids)
            b = Gather(second, ids)
            c = Mul(a, b)
            d = Flatten(c)
            logits = MatMul(d, w)
        }""",
        first=(5000, 4),
        second=(700, 4),
        w=(8, 3),
    )
    ids = np.random.default_rng(0).integers(0, 100, (50, 2)) * 7
    save_tensors({"ids": ids, "labels": ids[:, 0] % 3}, "data")
    folder = compile_model(network, ".", "--loss", "cross-entropy", "--batch", "1..16", *flags)
    assert inspect(folder)["memory"]["gradient_bytes"] < 5000 * 4 * 4
    for ranks, name in [(1, "one"), (3, "several")]:
        train(ranks, folder, name, "--epochs", 3, "--accumulate", 3, "--lr", 0.02)
    assert_same_run("several")


def test_running_statistics_are_those_of_the_parts():
    network, x = noisy(), samples(50)["x"]
    folder = compile_model(network, ".", *CLASSIFY)
    train(2, folder, "several", "--steps", 1, "--batch-size", 15, "--no-shuffle")
    a = x[:15] @ load_file(folder / "model.safetensors")["w1"]
    found = load_file("several")
    np.testing.assert_allclose(found["mean"], 0.1 * a.mean(0), atol=1e-6)
    within = (8 * a[:8].var(0) + 7 * a[8:].var(0)) / 15
    np.testing.assert_allclose(found["var"], 0.9 + 0.1 * within, rtol=1e-5)


def test_each_rank_has_dropout_masks_of_its_own():
    save_tensors({name: np.concatenate([v, v]) for name, v in samples(8).items()}, "data")
    folder = compile_model(noisy(), ".", *CLASSIFY)
    train(1, folder, "one", "--batch-size", 8, "--steps", 1, "--no-shuffle")
    train(2, folder, "several", "--batch-size", 16, "--steps", 1, "--no-shuffle")
    (first,), (both,) = metrics("one.jsonl"), metrics("several.jsonl")
    assert abs(both["loss"] - first["loss"]) > 1e-3


def test_no_rank_normalizes_one_sample():
    network, x = noisy(), samples(50)["x"]
    folder = compile_model(network, ".", *CLASSIFY)
    save_tensors(samples(3), "data")
    train(2, folder, "several", "--batch-size", 8, "--no-shuffle")
    a = x[:3] @ load_file(folder / "model.safetensors")["w1"]
    np.testing.assert_allclose(load_file("several")["var"], 0.9 + 0.1 * a.var(0), rtol=1e-5)


def test_ranks_save_the_state_before_a_loss_that_is_not_finite():
    data = samples(50)
    data["x"][40] = 1e30
    save_tensors({"x": data["x"], "target": np.zeros((50, 3), np.float32)}, "data")
    network = model("g (float[batch, 6] x) => (float[batch, 3] y) { y = MatMul(x, w) }", w=(6, 3))
    folder = compile_model(network, ".", "--loss", "mse", "--batch", "1..16")
    flags = ["--batch-size", 8, "--no-shuffle"]
    assert "not finite at step 6" in train(2, folder, "several", *flags, status=1).stderr
    train(2, folder, "whole", *flags, "--steps", 5)
    assert_same_run("several", "whole", tolerance=0)


def test_a_run_resumes_with_another_number_of_ranks():
    folder = compile_model(mlp(), ".", *CLASSIFY)
    train(1, folder, "one", "--steps", 11)
    train(2, folder, "several", "--steps", 6)
    train(3, folder, "several", "--steps", 11, "--resume")
    assert_same_run("several")


@pytest.mark.parametrize(
    ("rank", "how"), [(0, signal.SIGKILL), (1, signal.SIGKILL), (1, signal.SIGTERM)]
)
def test_a_killed_rank_ends_the_job_which_then_resumes(rank, how):
    folder = compile_model(noisy(), ".", *CLASSIFY)
    words = command(2, folder, "killed", "--steps", 10**9, "--checkpoint-every", 3)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as job:
        try:
            deadline = time.monotonic() + 300
            while not Path("killed").exists():
                assert job.poll() is None and time.monotonic() < deadline
                time.sleep(0.01)
            children = Path(f"/proc/{job.pid}/task").glob("*/children")
            (victim,) = [
                int(pid)
                for pid in " ".join(path.read_text() for path in children).split()
                if f"OMPI_COMM_WORLD_RANK={rank}\0" in Path(f"/proc/{pid}/environ").read_text()
            ]
            os.kill(victim, how)
            printed = job.communicate(timeout=300)[1]
        finally:
            job.terminate()
    assert job.returncode != 0
    assert printed.count("add --resume") == (how == signal.SIGTERM)

    steps = len(metrics("killed.jsonl")) + 5
    assert "done)" in train(2, folder, "killed", "--steps", steps, "--resume").stderr
    train(2, folder, "whole", "--steps", steps)
    assert_same_run("killed", "whole", tolerance=0)


def test_bad_data_ends_the_job_before_its_first_step():
    data = samples(50)
    data["labels"][15] = 77
    save_tensors(data, "data")
    done = train(2, compile_model(mlp(), ".", *CLASSIFY), "out", "--no-shuffle", status=1)
    assert "77" in done.stderr.partition("error: in the training data")[2]
    assert not Path("out").exists()


def test_a_failure_of_one_rank_loses_no_step():
    folder = compile_model(mlp(), ".", *CLASSIFY)
    shutil.copy("data", "copy")
    first = command(1, folder, "several", "--steps", 10**9, "--threads", 1)
    second = ["copy" if word == "data" else word for word in first]
    words = ["mpirun", "-n", "1", *first, ":", "-n", "1", *second]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as job:
        try:
            next(line for line in job.stderr if line.startswith("epoch"))
            Path("copy").write_bytes(b"")
            printed = job.communicate(timeout=300)[1]
        finally:
            job.terminate()
    assert "'copy' changed while" in printed
    train(2, folder, "whole", "--steps", inspect("several")["step"])
    assert_same_run("several", "whole", tolerance=0)


def test_ranks_with_unlike_data_stop_and_do_not_wait_for_ever():
    save_tensors(samples(40), "less")
    words = [GRADC, "train", compile_model(mlp(), ".", *CLASSIFY), "--data"]
    done = execute("mpirun", "-n", 1, *words, "data", ":", "-n", 1, *words, "less", status=1)
    assert "samples is 50 on rank 0 and 40 on rank 1" in done.stderr


def test_without_the_library_ranks_refuse_and_do_not_each_train():
    folder = compile_model(mlp(), ".", *CLASSIFY)
    execute("cmake", "--install", BUILD, "--prefix", "bare", "--component", "tools")
    assert "libmpi" not in execute("ldd", "bare/bin/gradc").stdout
    done = execute("mpirun", "-n", 2, "bare/bin/gradc", "train", folder, "--data", "data", status=1)
    assert "install gradc-mpi" in done.stderr


def test_the_manuals_page(prefix):
    onnx.save(mlp(), "net.onnx")
    np.savez("train.npz", **samples(50))
    follow("several-machines.md", "The command line", env=environment(prefix))
    assert Path("tuned.safetensors").exists()
    curve = losses(follow("several-machines.md", "In an application", env=environment(prefix)))

    save_tensors({"x": np.float32([[0] * 6, [1] * 6]), "labels": np.array([0, 1])}, "data")
    gradc("train", "net", "--data", "data", "--steps", 3, "--metrics", "one.jsonl")
    assert curve == pytest.approx([line["loss"] for line in metrics("one.jsonl")], abs=1e-5)


@pytest.mark.parametrize("budget", [[], ["--memory-budget", "40MB", "--budget-threads", 1]])
def test_ranks_share_the_frozen_weights_that_they_map(budget):
    source = model(
        """wide (float[batch, 6] x) => (float[batch, 3] logits) {
            a = MatMul(x, first) b = Tanh(a) c = MatMul(b, frozen)
            d = Tanh(c) logits = MatMul(d, last)
        }""",
        {"frozen": np.random.default_rng(0).normal(0, 0.05, (300, 300)).astype(np.float32)},
        first=(6, 300),
        last=(300, 3),
    )
    onnx.save(source, "wide.onnx")
    flags = ["--loss", "cross-entropy", "--freeze", "frozen", "--batch-size", 10, "--steps", 3]
    train(1, "wide.onnx", "one", *flags)
    train(2, "wide.onnx", "two", *flags, *budget)
    assert_same_run("two")
