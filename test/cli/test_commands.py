import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cli import small_models
from cli.small_models import CLASSIFY, cross_entropy, model, reference, samples
from harness import compile_model, gradc, inspect, refusal, run, save_model, save_tensors

pytestmark = pytest.mark.usefixtures("here")
COMMANDS = ["compile", "inspect", "run", "train", "export", "check", "bench", "convert"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_wrong_usage_exits_with_2(command):
    assert command in gradc("--help").stdout
    assert f"Example:\n  gradc {command} " in gradc(command, "--help").stdout
    assert f"gradc {command} --help" in refusal(command, status=2)
    assert "no-such-flag" in refusal(command, "x", "--no-such-flag", status=2)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("frobnicate", "unknown command"),
        ("compile m.onnx", "-o is required"),
        ("compile m.onnx extra -o out", "'extra'"),
        ("compile m.onnx -o out --dim batch", "NAME=N"),
        ("compile m.onnx -o out --dim batch=9..2", "9..2"),
        ("compile m.onnx -o out --dim batch=1..", "1.."),
        ("compile m.onnx --emit everything", "graph, kernels"),
        ("train {} --data data --lr fast", "'fast'"),
        ("train {} --data data --lr nan", "'nan'"),
        ("train {} --data data --batch-size 0", "from 1 up"),
        ("train {} --data data --steps 1 --epochs 1", "not both"),
        ("train {} --data data --lr-scale w1", "GLOB=FACTOR"),
        ("train {} --data data --lr-scale w1=-2", "'-2'"),
        ("train {} --data data --momentum 0.9", "sgd"),
        ("train {} --data data --loss mse", "is for a model"),
    ],
)
def test_wrong_usage_names_the_cause(mlp, words, cause):
    assert cause in refusal(*[word.format(mlp) for word in words.split()], status=2)


def test_unsupported_op_is_named_and_nothing_is_written(here):
    odd = model("g (float[2] x) => (float[2] y) { [strange] y = own.Frobnicate(x) }")
    message = refusal("compile", save_model(odd, here), "-o", "out")
    assert "Frobnicate" in message and "strange" in message
    assert not (here / "out").exists()
    assert inspect("model.onnx")["unsupported"][0]["op"] == "Frobnicate"


def test_unbound_dimension_is_named(here):
    message = refusal("compile", save_model(small_models.mlp(), here), "-o", "out")
    assert "batch" in message and "--dim" in message
    assert "--dim batch=" in gradc("inspect", "model.onnx").stdout


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": np.zeros((4, 5), np.float32)}, "'x' must have shape [batch, 6], not [4, 5]"),
        ({"labels": np.array([0, 1, 3, 2])}, "label 3"),
        ({"labels": np.eye(4, 3, dtype=np.float32)}, "one-hot"),
        ({"labels": np.array([0, 1])}, "dimension 'batch' is 4"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(mlp, here, change, cause):
    save_tensors(samples(4) | change, "in")
    assert cause in refusal("run", mlp, "--inputs", "in", "-o", "out")
    assert not (here / "out").exists()


@pytest.mark.parametrize("count", [1, 16, 17, 50])
def test_run_covers_any_number_of_samples(mlp, count):
    data = samples(count)
    data["labels"][1:9] = -100
    expected = reference(small_models.mlp(), x=data["x"])
    result = run(mlp, data)
    assert_allclose(result.pop("loss"), cross_entropy(expected["logits"], data["labels"]), 1e-5)
    for outputs in (result, run(mlp, {"x": data["x"]})):
        assert outputs.keys() == expected.keys()
        for name, value in expected.items():
            assert_allclose(outputs[name], value, atol=1e-5)


def test_run_covers_the_rest_that_a_fixed_batch_leaves(here):
    fixed = compile_model(small_models.mlp(4), here, "--forward-only")
    x = samples(10)["x"]
    expected = reference(small_models.mlp(), x=x)["logits"]
    assert_allclose(run(fixed, {"x": x})["logits"], expected, atol=1e-5)


def test_gradients_start_from_those_of_the_outputs(here):
    text = "g (float[2] a, float[2] b) => (float[2] c, float[2] d) { c = Add(a, b) d = Mul(a, b) }"
    folder = compile_model(model(text), here, "--input-grad", "a", "--input-grad", "b")
    inputs = {"a": np.float32([1, 2]), "b": np.float32([3, 4])}
    result = run(folder, inputs | {"grad/c": np.float32([1, 1])}, "--gradients")
    assert result["grad/a"].tolist() == result["grad/b"].tolist() == [1, 1]
    assert result["d"].tolist() == [3, 8]
    save_tensors(inputs, "in")
    assert "grad/c" in refusal("run", folder, "--inputs", "in", "-o", "out", "--gradients")


def test_gradients_belong_to_the_outputs_beside_them(noisy):
    data = samples(8)
    result = run(noisy, data, "--gradients")
    assert_allclose(result["loss"], cross_entropy(result["logits"], data["labels"]), 1e-5)
    assert {name for name in result if "/" in name} == {
        f"grad/{name}" for name in ["w1", "gain", "shift", "w2"]
    }
    assert run(noisy, data, "--gradients")["loss"] == result["loss"]
    assert run(noisy, data, "--gradients", "--seed", 1)["loss"] != result["loss"]


def test_inspect_gives_a_folder_s_memory_and_kernels(mlp):
    report = inspect(mlp)
    memory = report["memory"]
    assert 4 * 93 <= memory["parameter_bytes"] == memory["gradient_bytes"] < 4 * 93 + 4 * 64
    assert memory["optimizer_bytes"] == 2 * memory["parameter_bytes"]
    assert memory["workspace_bytes"] > 0
    assert report["kernels"] and len(report["partitions"]) == 2
    assert "workspace_bytes" in gradc("inspect", mlp).stdout


def test_control_characters_in_names_do_not_reach_the_terminal():
    save_tensors({"a\x1b[2Jb": np.zeros(1)}, "weights.safetensors")
    assert "a\\x1b[2Jb" in gradc("inspect", "weights.safetensors").stdout
    assert inspect("weights.safetensors")["parameters"][0]["name"] == "a\x1b[2Jb"


def test_two_models_share_a_folder(here):
    for name in ["one", "two"]:
        folder = compile_model(small_models.mlp(1), here, "--forward-only", "--name", name)
    assert "--name" in refusal("inspect", folder)
    assert inspect(folder, "--name", "one")["name"] == "one"
    assert json.loads(gradc("bench", folder, "--name", "two", "--steps", 1, "--json").stdout)


@pytest.mark.parametrize("stage", ["graph", "kernels", "plan", "llvm", "asm"])
def test_emit_prints_and_writes_nothing(here, stage):
    path = save_model(small_models.mlp(), here)
    assert len(gradc("compile", path, *CLASSIFY, "--emit", stage).stdout.splitlines()) > 20
    assert sorted(file.name for file in here.iterdir()) == ["data", "model.onnx"]


def test_check_passes_a_sound_model(here):
    lines = gradc("check", save_model(small_models.mlp(), here), *CLASSIFY).stdout.splitlines()
    assert lines and all(line.startswith("ok: ") for line in lines)


def test_inspect_draws_each_partition_and_launch(mlp, here):
    report = inspect(mlp, "--dot", "drawing")
    clusters = (here / "drawing").read_text().split("subgraph")[1:]
    drawn = [list(map(int, re.findall(r"^    launch(\d+) ", text, re.M))) for text in clusters]
    assert drawn == [partition["launches"] for partition in report["partitions"]]
    assert "forward" in clusters[0] and "contraction" in clusters[0] and "saved" in clusters[1]
    gradc("inspect", mlp, "--dot", "drawing", "--entry", "step")
    assert (here / "drawing").read_text().count("subgraph") == 1
    assert "optimize" in refusal("inspect", mlp, "--dot", "drawing", "--entry", "other")


def test_names_stay_text_in_a_drawing(here):
    odd = model("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    odd.graph.node[0].name = 'a"]; evil [x="\\N&lt;\n'
    gradc("inspect", compile_model(odd, here, "--forward-only"), "--dot", "drawing")
    assert r"\na\"]; evil [x=\"\\N&amp;lt;?" in (here / "drawing").read_text()
