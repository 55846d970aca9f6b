"""--lora, against the same model with W + scale · B·A in ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from safetensors.numpy import load_file
from small_models import CLASSIFY, model, noisy, reference, samples

from harness import compile_model, gradc, inspect, refusal, run, save_model, save_tensors

DATA = samples(16)
LORA = ["--lora", "*", "--lora-rank", 3, "--lora-alpha", 6]
# Each is a layer, and whether its weight is stored as [inputs, outputs].
LAYERS = {"a.proj": False, "b.proj": True, "c.proj": False, "d.out": True}


def layers():
    shapes = {"a.proj": (9, 6), "b.proj": (9, 7), "c.proj": (5, 7), "d.out": (5, 3)}
    return model(
        """layers (float[batch, 6] x) => (float[batch, 3] logits) {
            a = Gemm<transB = 1>(x, "a.proj.weight", "a.proj.bias")
            hidden = Tanh(a)
            b = MatMul(hidden, "b.proj.weight")
            turned = Transpose("c.proj.weight")
            c = MatMul(b, turned)
            logits = Gemm(c, "d.out.weight")
        }""",
        **{f"{name}.weight": shape for name, shape in shapes.items()},
        **{"a.proj.bias": (9,)},
    )


def weights_of(source):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in source.graph.initializer}


def train(compiled, *flags):
    data = save_tensors(DATA, compiled.parent / "data.safetensors")
    path = compiled.parent / "adapters.safetensors"
    gradc(
        "train", compiled, "--data", data, "--steps", 5, "--lr", 0.02, "--checkpoint", path, *flags
    )
    return path


def export(compiled, checkpoint, *flags):
    """Returns the export, which must give what the compiled model does."""
    path = compiled.parent / "tuned.onnx"
    gradc("export", compiled, "--checkpoint", checkpoint, "-o", path, *flags)
    onnx.checker.check_model(path, full_check=True)
    trained = run(compiled, DATA, "--checkpoint", checkpoint)["logits"]
    assert np.abs(trained - run(compiled, DATA)["logits"]).max() > 0.05
    np.testing.assert_allclose(reference(path, x=DATA["x"])["logits"], trained, 1e-4, 1e-4)
    return onnx.load(path)


def trainable(compiled):
    return {row["name"] for row in inspect(compiled)["parameters"] if row["trainable"]}


def adapters_of(names):
    return {f"{name}.lora_{part}.weight" for name in names for part in "AB"}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return compile_model(layers(), tmp_path_factory.mktemp("layers"), *CLASSIFY, *LORA)


def test_fresh_adapters_change_nothing(compiled):
    assert trainable(compiled) == adapters_of(LAYERS)
    expected = reference(layers(), x=DATA["x"])["logits"]
    np.testing.assert_allclose(run(compiled, DATA)["logits"], expected, 1e-5, 1e-5)


@pytest.mark.parametrize("flags", [[], ["--external-data"]])
def test_checkpoints_hold_the_adapters_and_an_export_merges_them(compiled, flags):
    checkpoint = train(compiled)
    stored = load_file(checkpoint)
    assert {name for name in stored if not name.startswith("optimizer/")} == adapters_of(LAYERS)

    merged = export(compiled, checkpoint, *flags)
    assert merged.graph.node == layers().graph.node
    [roles] = merged.metadata_props
    assert json.loads(roles.value)["tensors"].keys() == weights_of(layers()).keys()
    expected = weights_of(layers())
    for name, inputs_first in LAYERS.items():
        change = 2 * stored[f"{name}.lora_B.weight"] @ stored[f"{name}.lora_A.weight"]
        expected[f"{name}.weight"] = expected[f"{name}.weight"] + (
            change.T if inputs_first else change
        )
    assert weights_of(merged).keys() == expected.keys()
    for name, value in weights_of(merged).items():
        np.testing.assert_allclose(value, expected[name], atol=1e-6, err_msg=name)


def test_a_resumed_run_ends_where_an_unbroken_one_does(compiled):
    whole = load_file(train(compiled, "--steps", 8))
    train(compiled)
    resumed = load_file(train(compiled, "--resume", "--steps", 8))
    assert whole.keys() == resumed.keys()
    for name, value in whole.items():
        np.testing.assert_array_equal(resumed[name], value, name)


def test_a_base_that_was_replaced_is_saved_too(compiled, tmp_path):
    weights = load_file(compiled / "model.safetensors")
    weights["a.proj.bias"] += 1
    start = save_tensors(weights, tmp_path / "start.safetensors")
    stored = load_file(train(compiled, "--init", start))
    np.testing.assert_array_equal(stored["a.proj.bias"], weights["a.proj.bias"])


def test_running_statistics_do_not_count_as_a_new_base(tmp_path):
    compiled = compile_model(noisy(), tmp_path, *CLASSIFY, *LORA)
    first = load_file(train(compiled))
    assert load_file(train(compiled, "--resume", "--steps", 8)).keys() == first.keys()
    assert not first.keys() >= load_file(compiled / "model.safetensors").keys()


def test_adapters_of_another_scale_are_refused(compiled, tmp_path):
    other = compile_model(layers(), tmp_path, *CLASSIFY, *LORA[:4])
    message = refusal("export", other, "--checkpoint", train(compiled), "-o", tmp_path / "out.onnx")
    assert "--lora-alpha 6" in message


def test_patterns_choose_layers_and_train_adds_to_them(tmp_path):
    flags = [
        "--lora",
        "proj",
        "--train",
        "a.proj.bias",
        "--train",
        "b.proj.weight",
        "--freeze",
        "c.*",
    ]
    compiled = compile_model(layers(), tmp_path, *CLASSIFY, *flags)
    assert trainable(compiled) == adapters_of(["a.proj", "b.proj"]) | {
        "a.proj.bias",
        "b.proj.weight",
    }
    export(compiled, train(compiled))


def test_adapters_that_cannot_be_merged_stay_nodes(tmp_path):
    source = model(
        """unmergeable (float[batch, 6] x) => (float[batch, 3] logits) {
            wide = DequantizeLinear(quantized, step)
            a = MatMul(x, wide)
            b = Gemm<alpha = 0.5>(a, scaled)
            c = MatMul(b, shared)
            row = Gather(shared, first)
            logits = Add(c, row)
        }""",
        {
            "quantized": np.random.default_rng(0).integers(-9, 9, (6, 8), np.int8),
            "step": np.float32(0.05),
            "first": np.array([0]),
        },
        scaled=(8, 5),
        shared=(5, 3),
    )
    compiled = compile_model(source, tmp_path, *CLASSIFY, *LORA)
    exported = weights_of(export(compiled, train(compiled)))
    assert exported.keys() >= adapters_of(["quantized", "scaled", "shared"])
    for name, value in weights_of(source).items():
        np.testing.assert_array_equal(exported[name], value, name, strict=True)


def test_the_branches_of_a_merged_decoder_share_an_adapter(tmp_path):
    source = model(
        """branches (float[batch, 6] x) => (float[batch, 3] logits) {
            sum = ReduceSum<keepdims = 0>(x)
            condition = Greater(sum, zero)
            logits = If(condition) <
                then_branch = one () => (float[batch, 3] a) { a = MatMul(x, w) },
                else_branch = other () => (float[batch, 3] b) { y = Neg(x)  b = MatMul(y, w) }>
        }""",
        {"zero": np.float32(0)},
        w=(6, 3),
    )
    compiled = compile_model(source, tmp_path, *CLASSIFY, *LORA)
    assert trainable(compiled) == adapters_of(["w"])
    assert "lora" not in str(export(compiled, train(compiled)))


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--lora", "query"], 1, "matches no linear layer; their names end in 'out', 'proj'"),
        (["--lora", "*", "--lora-rank", 0], 2, "--lora-rank"),
        (["--lora", "*", "--lora-rank", 10**9], 1, "from 1 to 4096"),
        (["--lora", "*", "--lora-alpha", 0], 1, "above 0"),
        (["--lora-rank", 4], 2, "needs --lora"),
    ],
)
def test_refusals(flags, status, message, tmp_path):
    command = ["compile", save_model(layers(), tmp_path), "-o", tmp_path / "out", *CLASSIFY]
    assert message in refusal(*command, *flags, status=status)


def test_branches_may_name_their_results_as_the_if_does(tmp_path):
    branch = "() => (float[batch, 3] logits) { h = %s(x) logits = MatMul(h, proj) }"
    source = model(
        f"""merged (float[batch, 6] x) => (float[batch, 3] logits) {{
            size = Size(x) many = Constant<value_int = 30>() long = Greater(size, many)
            logits = If(long) <then_branch = a {branch % "Tanh"}, else_branch = b {branch % "Relu"}>
        }}""",
        proj=(6, 3),
    )
    compiled = compile_model(source, tmp_path, *CLASSIFY, *LORA)
    assert trainable(compiled) == adapters_of(["proj"])
    assert set(weights_of(export(compiled, train(compiled)))) == {"proj"}
