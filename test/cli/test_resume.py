"""A checkpoint knows its run."""

from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from cli import small_models
from cli.small_models import metrics, samples
from harness import inspect, save_model, save_tensors, train

pytestmark = pytest.mark.usefixtures("here")


def test_other_compile_flags_are_named(here):
    path = save_model(small_models.mlp(), here)
    first = ["--loss cross-entropy", "--loss-option label-smoothing=0.1", "--freeze b1"]
    train(path, f"{' '.join(first)} --steps 1 --checkpoint c")
    before = Path("c").read_bytes()
    for index, other, cause in [
        (0, "--loss cross-entropy@logits:2", "--loss was 'cross-entropy'"),
        (1, "", "--loss-option was 'label-smoothing=0.1' and is now not given"),
        (2, "", "'b1' trains now"),
        (2, "--freeze b*", "'b2' trained"),
    ]:
        flags = " ".join([*first[:index], other, *first[index + 1 :]])
        assert cause in train(path, f"{flags} --steps 2 --checkpoint c --resume", status=1).stderr
    assert Path("c").read_bytes() == before


@pytest.mark.parametrize("name", ["x", "labels"])
def test_one_other_value_is_other_data_and_another_file_is_not(mlp, name):
    train(mlp, "--steps 1 --checkpoint c")
    data = samples(50)
    np.savez_compressed("same.npz", **data)
    data[name][49] = (data[name][49] + 1) % 3
    save_tensors(data, "other")
    resume = "--steps 2 --checkpoint c --resume"
    assert f"other data for '{name}'" in train(mlp, resume, "other", status=1).stderr
    assert "2 steps" in train(mlp, resume, "same.npz").stdout


def test_the_epochs_wanted_hold_in_batches_of_another_size(mlp):
    train(mlp, "--epochs 3 --checkpoint c --metrics /dev/full", status=1)
    assert inspect("c")["step"] == 1
    train(mlp, "--resume --checkpoint c --batch-size 5")
    assert inspect("c")["step"] == 1 + 7 + 10 + 10


def test_a_checkpoint_without_the_record_resumes(mlp):
    train(mlp, "--steps 3 --checkpoint c")
    with safe_open("c", "np") as file:
        old = [
            "eval-split",
            "samples",
            "batch-size",
            "accumulate",
            "shuffle",
            "first-step",
            "steps",
        ]
        metadata = {
            key: value
            for key, value in file.metadata().items()
            if key != "checksum" and ("/train." not in key or key.split(".")[1] in old)
        }
    save_file(load_file("c"), "old", metadata)
    for name in ["c", "old"]:
        train(mlp, f"--steps 6 --checkpoint {name} --resume")
    np.testing.assert_equal(load_file("old"), load_file("c"))


def test_init_starts_a_new_run(mlp):
    for flags in ["--checkpoint c --metrics m", "--init c --checkpoint d --metrics n"]:
        train(mlp, f"--schedule cosine --warmup 1 --lr .1 {flags}")
    assert [line["lr"] for line in metrics("n")] == [line["lr"] for line in metrics("m")]
    assert metrics("n")[0]["loss"] < metrics("m")[0]["loss"]


def test_flags_that_leave_the_parameters_as_they_are_count_too(here):
    path = save_model(small_models.noisy(), here)
    train(path, "--dropout off --steps 1 --checkpoint c -o net")
    resume = "--steps 2 --checkpoint c --resume"
    assert "--dropout was 'off'" in train(path, resume, status=1).stderr
    assert "2 steps" in train("net", resume).stdout
