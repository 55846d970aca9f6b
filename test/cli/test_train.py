import resource
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

from cli import small_models
from cli.small_models import CLASSIFY, cross_entropy, metrics, model, samples
from harness import GRADC, compile_model, inspect, refusal, run, save_model, save_tensors, train

pytestmark = pytest.mark.usefixtures("here")


def same_bytes(first, second):
    return Path(first).read_bytes() == Path(second).read_bytes()


def test_reports_what_run_confirms(mlp):
    held_out = samples(37, seed=2)
    held_out["labels"][:5] = -100
    save_tensors(held_out, "test")
    done = train(mlp, "--epochs 20 --lr .05 --eval-data test --checkpoint c --metrics m --plot p")
    assert "[########################] 80/80" in done.stderr and "left" in done.stderr

    lines = metrics("m")
    assert [line["step"] for line in lines] == list(range(1, 81))
    assert [line["step"] for line in lines if "eval_loss" in line] == list(range(4, 81, 4))
    assert lines[-1]["loss"] < lines[0]["loss"] / 4
    logits = run(mlp, held_out, "--checkpoint", "c")["logits"]
    accuracy = np.mean((logits.argmax(1) == held_out["labels"])[5:])
    assert_allclose(lines[-1]["eval_loss"], cross_entropy(logits, held_out["labels"]), 1e-5)
    assert lines[-1]["eval_accuracy"] == accuracy
    assert f"eval accuracy {100 * accuracy:.2f}%" in done.stdout
    curves = ElementTree.parse("p").findall("{*}polyline")
    assert [len(curve.get("points").split()) for curve in curves] == [80, 20]


def test_checkpoint_opens_in_python(mlp):
    train(mlp, "--steps 2 --checkpoint c")
    shapes = {"w1": (9, 6), "b1": (9,), "w2": (3, 9), "b2": (3,)}
    assert {name: value.shape for name, value in load_file("c").items()} == {
        prefix + name: shape
        for name, shape in shapes.items()
        for prefix in ["", "optimizer/m/", "optimizer/v/"]
    }
    assert inspect("c")["step"] == 2
    train(mlp, "--steps 1 --lr 0 --init c --checkpoint d --no-optimizer-state")
    np.testing.assert_equal(load_file("d"), {name: load_file("c")[name] for name in shapes})


def test_model_takes_its_dimensions_and_loss_from_the_data(here):
    text = """g (float[n, 1, height, width] x) => (float[n, 3] y) {
        c = Conv(x, w)  y = ReduceMean<axes = [2, 3], keepdims = 0>(c) }"""
    save_model(model(text, w=(3, 1, 2, 2)), here)
    np.savez("images.npz", x=np.ones((9, 5, 4), "u1"), labels=np.zeros(9, "u1"))
    np.savez("larger.npz", x=np.ones((2, 7, 4), "u1"), labels=np.zeros(2, "u1"))
    done = train("model.onnx", "--batch-size 4 --eval-data larger.npz -o kept", "images.npz")
    for flag in ["--loss cross-entropy", "--dim n=1..4", "--dim height=5..7", "--dim width=4\n"]:
        assert flag in done.stderr
    assert "3 steps" in done.stdout and inspect("kept")["losses"]


@pytest.mark.parametrize("stop", [1, 4, 7])
@pytest.mark.parametrize("flags", ["", "--accumulate 2 --clip-norm .5 --eval-split .2"])
def test_resume_gives_the_bits_of_an_unbroken_run(noisy, stop, flags):
    flags += " --batch-size 7 --seed 5 --lr .01 --warmup 3"
    train(noisy, f"{flags} --steps 12 --checkpoint whole --metrics whole.jsonl --threads 1")
    train(noisy, f"{flags} --steps {stop} --checkpoint parts --metrics parts.jsonl")
    with Path("parts.jsonl").open("a") as file:
        file.write(f'{{"step": {stop + 1}, "loss": 1}}\n{{"step": ')
    train(noisy, "--resume --steps 12 --checkpoint parts --metrics parts.jsonl --threads 2")
    assert same_bytes("parts", "whole")
    losses = [[line["loss"] for line in metrics(f"{run}.jsonl")] for run in ["parts", "whole"]]
    assert losses[0] == losses[1]


def test_resume_keeps_lines_that_someone_edited(mlp):
    train(mlp, "--steps 2 --checkpoint c --metrics m")
    edited = "# first try\n" + Path("m").read_text().replace("\n", "\r\n \n", 1).rstrip()
    Path("m").write_bytes(edited.encode())
    train(mlp, "--resume --steps 3 --checkpoint c --metrics m")
    assert Path("m").read_bytes().startswith(f'{edited}\n{{"step":3,'.encode())


def test_seed_and_epoch_change_the_order_and_the_masks(mlp, noisy):
    def losses(folder, flags):
        train(folder, f"--lr 0 --epochs 2 --metrics m {flags}")
        return [line["loss"] for line in metrics("m")]

    ordered = losses(mlp, "--no-shuffle")
    assert ordered[:4] == ordered[4:]
    for folder, flags in [(mlp, ""), (noisy, "--no-shuffle")]:
        first = losses(folder, flags)
        assert first[:4] != first[4:]
        assert first == losses(folder, flags) != losses(folder, f"{flags} --seed 1")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopped_run_goes_on_from_its_checkpoint(noisy, stop):
    flags = "--steps 100000000 --checkpoint c --metrics m --threads 1"
    every = "--checkpoint-every 3" if stop == signal.SIGKILL else ""
    command = [GRADC, "train", noisy, "--data", "data", *flags.split(), *every.split()]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not (Path("m").exists() and Path("m").stat().st_size > 1000):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(stop)
    assert process.returncode == (1 if stop == signal.SIGINT else -stop)
    steps = inspect("c")["step"] + 5
    train(noisy, f"--resume --steps {steps} --checkpoint c --metrics m")
    train(noisy, f"--steps {steps} --checkpoint whole --threads 1")
    assert same_bytes("c", "whole") and len(metrics("m")) == steps


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_accumulated_batches_equal_a_large_one(here, reduction):
    flags = ["--optimizer", "sgd", "--loss-option", f"reduction={reduction}"]
    folder = compile_model(small_models.mlp(), here, *CLASSIFY, *flags)
    data = samples(27)
    data["labels"][[0, 1, 2, 3, 5, 17]] = -100
    save_tensors(data, "data")
    for name, size in [("large", "16"), ("small", "4 --accumulate 4")]:
        train(folder, f"--no-shuffle --lr .1 --batch-size {size} --checkpoint {name} --metrics m")
        Path("m").rename(f"{name}.jsonl")
    for name, value in load_file("large").items():
        assert_allclose(load_file("small")[name], value, atol=1e-5)
    for small, large in zip(metrics("small.jsonl"), metrics("large.jsonl"), strict=True):
        assert_allclose(small["loss"], large["loss"], 1e-5)


def test_running_statistics_are_kept_and_never_optimized(here):
    text = """g (float[2, 1] x) => (float[2, 1] y) {
        y, m, v = BatchNormalization<training_mode = 1, momentum = 0.9>(x, g, b, mean, var) }"""
    statistics = {"mean": np.float32([0]), "var": np.float32([1])}
    folder = compile_model(model(text, statistics, g=(1,), b=(1,)), here, "--loss", "mse")
    save_tensors({"x": np.float32([1, 3]), "target": np.float32([0, 0])}, "data")
    train(folder, "--eval-data data --checkpoint c --trainable-only")
    assert_allclose(load_file("c")["mean"], [0.2], 1e-6)
    assert "optimizer/m/mean" not in load_file("c")


def test_non_finite_loss_stops_or_is_skipped(noisy):
    train(noisy, "--checkpoint c")
    good = Path("c").read_bytes()
    data = samples(50)
    data["x"][20, 0] = np.nan
    save_tensors(data, "bad")
    done = train(noisy, "--no-shuffle --checkpoint c", "bad", status=1)
    assert "'x' in 'bad' has a value that is not finite at sample 20" in done.stderr
    assert Path("c").read_bytes() == good
    # The only loss of this run is finite, and its update is not.
    assert "not finite" in train(noisy, "--steps 1 --lr 1e300 --checkpoint c", status=1).stderr
    assert Path("c.1").read_bytes() == good and not Path("c").exists()

    train(noisy, "--no-shuffle --checkpoint c --skip-non-finite --metrics m", "bad")
    assert [line.get("skipped", False) for line in metrics("m")] == [False, True, False, False]
    assert all(np.isfinite(value).all() for value in load_file("c").values())


def test_full_disk_leaves_the_last_checkpoint(mlp):
    train(mlp, "--checkpoint c")
    good = Path("c").read_bytes()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(good) // 2,) * 2)

    done = train(mlp, "--resume --epochs 2 --checkpoint c", status=1, preexec_fn=limit)
    assert "cannot write 'c'" in done.stderr and Path("c").read_bytes() == good


def test_refusals_come_before_any_work(mlp, noisy):
    train(noisy, "--checkpoint other")
    train(mlp, "--checkpoint c")
    save_tensors(samples(20), "fewer")
    save_tensors({"x": samples(20)["x"]}, "unlabelled")
    for flags, cause in [
        ("--data data --checkpoint absent/c", "cannot write 'absent/c'"),
        ("--data data --checkpoint ./data", "would replace"),
        ("--data data --checkpoint absent --resume", "No such file"),
        ("--data data --checkpoint other --resume", "another model"),
        ("--data data --init other", "another model"),
        ("--data data --batch-size 17", "1..16"),
        ("--data fewer --checkpoint c --resume", "50 samples"),
        ("--data unlabelled", "needs 'labels'"),
    ]:
        message = refusal("train", mlp, *flags.split())
        assert cause in message and "[" not in message.split("error")[0]
