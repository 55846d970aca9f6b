"""No command destroys a file of the user's, or an earlier run's."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file

from cli import small_models
from cli.small_models import CLASSIFY, metrics, samples
from harness import GRADC, gradc, inspect, refusal, save_model, save_tensors, train

pytestmark = pytest.mark.usefixtures("here")

WRITERS = {
    "checkpoint": "train {net} --data data --checkpoint {out}",
    "metrics": "train {net} --data data --checkpoint d --metrics {out}",
    "plot": "train {net} --data data --checkpoint d --plot {out}",
    "outputs": "run {net} --inputs data -o {out}",
    "export": "export {net} --checkpoint c -o {out}",
    "drawing": "inspect {net} --dot {out}",
    "trace": "bench {net} --steps 1 --threads 1 --trace {out}",
    "depfile": "compile model.onnx -o again --forward-only --dim batch=1 --depfile {out}",
}


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.mark.parametrize("kind", WRITERS)
def test_only_an_earlier_result_of_the_same_kind_is_written_over(mlp, here, kind):
    def words(out):
        return WRITERS[kind].format(net=mlp, out=out).split()

    train(mlp, "--checkpoint c --plot picture")
    save_model(small_models.mlp(), here)
    save_tensors(load_file("c"), "weights")
    Path("notes").write_text("all:\n")
    Path("link").symlink_to("notes")
    os.link("data", "twin")
    before = contents(), contents(mlp)
    others = [
        "notes",
        "link",
        "twin",
        "weights",
        "model.onnx",
        "c" if kind == "plot" else "picture",
    ]
    for out in [*others, mlp / "model.safetensors", mlp / "model.json"]:
        assert "would replace" in refusal(*words(out))
    assert (contents(), contents(mlp)) == before
    for _ in range(2):
        gradc(*words("result"))


def test_a_result_that_someone_edited_is_theirs(mlp):
    words = ["run", mlp, "--inputs", "data", "-o", "table.csv"]
    gradc(*words)
    gradc(*words)
    Path("table.csv").write_text(Path("table.csv").read_text() + "checked by me\n")
    assert "would replace" in refusal(*words)


def test_results_that_the_command_also_reads_stay(mlp):
    train(mlp, "--checkpoint c")
    assert "also uses" in train(mlp, "--init c --checkpoint ./c", status=1).stderr
    assert "also uses" in train(mlp, "--checkpoint new --metrics ./new", status=1).stderr
    gradc("run", mlp, "--inputs", "data", "-o", "a=b:c")
    assert "also uses" in refusal("run", mlp, "--inputs", "x=a=b:c:hidden", "-o", "a=b:c")


def test_external_data_stays(mlp):
    source = small_models.mlp()
    onnx.save(source, "m", save_as_external_data=True, location="tuned.data", size_threshold=0)
    before = Path("tuned.data").read_bytes()
    train(mlp, "--checkpoint c")
    assert "would replace" in refusal("train", "m", "--data", "data", "--metrics", "tuned.data")
    export = ["export", mlp, "--checkpoint", "c", "--external-data", "-o"]
    assert "'tuned.data'" in refusal(*export, "tuned")
    assert Path("tuned.data").read_bytes() == before
    for _ in range(2):
        gradc(*export, "other")


def test_compiling_does_not_replace_the_weights_to_start_from(here):
    flags = " ".join([*CLASSIFY, "-o", "net", "--steps", "0"])
    train(save_model(small_models.mlp(), here), flags)
    assert (
        "also uses" in train("model.onnx", f"{flags} --init net/model.safetensors", status=1).stderr
    )


def test_a_new_run_keeps_the_earlier_ones(mlp):
    Path("link").symlink_to("c.st")
    for steps in [5, 3]:
        train(mlp, f"--steps {steps} --checkpoint c.st --metrics m.jsonl")
    printed = train(mlp, "--steps 2 --checkpoint link --metrics m.jsonl").stderr
    assert "c.2.st'" in printed and "'m.2.jsonl'" in printed and Path("link").is_symlink()
    for suffix, steps in [(".1", 5), (".2", 3), ("", 2)]:
        assert inspect(f"c{suffix}.st")["step"] == len(metrics(f"m{suffix}.jsonl")) == steps


def test_a_run_without_steps_writes_nothing(mlp):
    files = "--checkpoint c --metrics m --plot p"
    train(mlp, f"--steps 0 {files}")
    train(mlp, "--steps 0")
    assert list(contents()) == [Path("data")]
    train(mlp, files)
    before = contents()
    for flags in ["--steps 0", "--epochs 0", "--steps 0 --resume", "--resume"]:
        train(mlp, f"{flags} {files}")
    assert contents() == before


def test_the_default_checkpoint(mlp):
    name = "compiled-trained.safetensors"
    assert f"'{name}'" in train(mlp, "--steps 2").stderr
    train(mlp, "--steps 5 --resume")
    assert "'compiled-trained-2.safetensors'" in train(mlp, f"--steps 1 --init {name}").stderr
    assert inspect(name)["step"] == 5 and inspect("compiled-trained-2.safetensors")["step"] == 1


def test_two_runs_cannot_share_a_checkpoint(mlp):
    save_tensors(samples(5000), "many")
    command = [GRADC, "train", mlp, "--data", "many", "--epochs", "99999", "--threads", "1"]
    with subprocess.Popen([*command, "--checkpoint", "c"], stderr=subprocess.PIPE) as first:
        try:
            next(line for line in first.stderr if line.startswith(b"learning rate"))
            Path("link").symlink_to("c")
            assert "another run" in train(mlp, "--checkpoint link", status=1).stderr
            train(mlp, "--checkpoint beside")
        finally:
            first.kill()
    train(mlp, "--checkpoint c")
    assert np.isfinite(load_file("c")["w1"]).all()
    assert sorted(map(str, Path().iterdir())) == ["beside", "c", "data", "link", "many"]
