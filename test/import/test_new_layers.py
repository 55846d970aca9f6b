"""--classes and --head, against NumPy and ONNX Runtime."""

import numpy as np
import onnx
import pytest
from graphs import expected, ints, normal, parse, refused, trainable
from safetensors.numpy import load_file

from harness import compile_model, gradc, refusal, run, save_model, save_tensors

ENCODER = """g (float[batch, length, 4] x, int64[batch, length] {mask})
    => (float[batch, length, n] hidden) {{ m = MatMul(x, w) hidden = Tanh(m) }}"""
SIZES = ["--dim", "batch=1..4", "--dim", "length=5"]


def tune(model, folder, inputs, *flags):
    """Takes two steps, and checks the export. Returns its output, the weights and the model."""
    labels = np.arange(len(inputs["x"])) % 3
    data = save_tensors(inputs | {"labels": labels}, folder / "data")
    checkpoint, path, net = folder / "checkpoint", folder / "tuned.onnx", folder / "net"
    words = ["--data", data, "--steps", 2, "--lr", 0.1, "--checkpoint", checkpoint, "-o", net]
    gradc("train", save_model(model, folder), *words, *flags)
    gradc("export", net, "--checkpoint", checkpoint, "-o", path)
    onnx.checker.check_model(path, full_check=True)
    tuned = onnx.load(path)
    assert tuned.opset_import == model.opset_import
    ((name, y),) = expected(tuned, inputs).items()
    np.testing.assert_allclose(run(net, inputs, "--checkpoint", checkpoint)[name], y, 1e-4, 1e-5)
    return y, load_file(checkpoint), tuned


@pytest.mark.parametrize(
    ("nodes", "shapes", "fresh"),
    [
        ("y = Gemm<transB = 1>(h, w, b)", {"w": (7, 4), "b": (7,)}, {"w": (3, 4), "b": (3,)}),
        ("y = Gemm(h, w)", {"w": (4, 7)}, {"w": (4, 3), "classifier.bias": (3,)}),
        ("m = MatMul(h, w) y = Add(b, m)", {"w": (4, 7), "b": (7,)}, {"w": (4, 3), "b": (3,)}),
        (
            "t = Transpose(w) y = MatMul(h, t)",
            {"w": (7, 4)},
            {"w": (3, 4), "classifier.bias": (3,)},
        ),
        (
            "r = Reshape(h, image) c = Conv(r, w, b) p = GlobalAveragePool(c) y = Reshape(p, flat)",
            {"w": (7, 4, 1, 1), "b": (7,)},
            {"w": (3, 4, 1, 1), "b": (3,)},
        ),
    ],
)
def test_the_last_layer_is_replaced(nodes, shapes, fresh, tmp_path):
    stored = {name: normal(*shape) for name, shape in shapes.items()}
    first = normal(5, 4)
    text = f"g (float[1, 5] x) => (float[1, 7] y) {{ h = MatMul(x, first) {nodes} }}"
    model = parse(text, stored, first=first, image=ints(1, 4, 1, 1), flat=ints(1, 7))
    x = normal(4, 5)
    flags = ["--classes", 3, "--freeze", "first", "--batch-size", 4]
    y, weights, tuned = tune(onnx.shape_inference.infer_shapes(model), tmp_path, {"x": x}, *flags)
    assert {name: weights[name].shape for name in fresh} == fresh
    np.testing.assert_array_equal(weights["first"], first)
    weight, bias = (weights[name].squeeze() for name in fresh)
    assert bias.all()
    np.testing.assert_allclose(
        y, x @ first @ (weight.T if len(weight) == 3 else weight) + bias, 1e-4, 1e-5
    )
    assert not any(7 in tensor.dims for tensor in tuned.graph.initializer)


def test_a_table_that_the_last_layer_shared_stays(tmp_path):
    text = (
        "g (int64[4] x) => (float[4, 6] y) { h = Gather(table, x) y = Gemm<transB = 1>(h, table) }"
    )
    table = normal(6, 2)
    flags = ["--classes", 3, "--train", "classifier.*"]
    _, weights, _ = tune(parse(text, table=table), tmp_path, {"x": ints(0, 5, 2, 2)}, *flags)
    np.testing.assert_array_equal(weights["table"], table)
    assert weights["classifier.weight"].shape == (3, 2)


def test_a_function_reads_and_feeds_the_new_nodes(tmp_path):
    text = """g (float[batch, 4] x) => (float[batch, 7] y) {
        h = own.Twice(x) m = MatMul(h, w) y = Identity(m) }
        <domain: "own", opset_import: ["": 21]> Twice (a) => (b) { b = Add(a, a) }"""
    x = normal(4, 4) * 100
    y, weights, _ = tune(
        parse(text, w=normal(4, 7)), tmp_path, {"x": x}, "--classes", 3, "--standardize"
    )
    scaled = 2 * (x - x.mean(0)) / x.std(0)
    np.testing.assert_allclose(y, scaled @ weights["w"] + weights["classifier.bias"], 1e-4, 1e-4)


@pytest.mark.parametrize("opset", [11, 13, 21])
@pytest.mark.parametrize(
    ("head", "mask"), [("mean", "attention_mask"), ("mean", "other"), ("cls", "attention_mask")]
)
def test_a_head_pools_the_positions_that_count(head, mask, opset, tmp_path):
    model = parse(ENCODER.format(mask=mask), w=normal(4, 6), opset=opset)
    kept = (np.arange(5) < ints(5, 2, 1, 0)[:, None]).astype(np.int64)
    inputs = {"x": normal(4, 5, 4), mask: kept}
    y, weights, tuned = tune(model, tmp_path, inputs, "--head", f"{head}:3")
    hidden = np.tanh(inputs["x"] @ weights["w"])
    if head == "cls" or mask == "other":
        kept = np.tile(np.arange(5) < (1 if head == "cls" else 5), (4, 1))
    pooled = (hidden * kept[..., None]).sum(1) / np.maximum(kept.sum(1, keepdims=True), 1)
    np.testing.assert_allclose(
        y, pooled @ weights["head.weight"].T + weights["head.bias"], 1e-4, 1e-5
    )
    assert [output.name for output in tuned.graph.output] == ["logits"]


def test_a_head_on_an_image_backbone(tmp_path):
    model = parse("g (float[1, 2, 3, 3] x) => (float[1, 2, 3, 3] logits) { logits = Relu(x) }")
    x = normal(4, 2, 3, 3)
    y, weights, _ = tune(model, tmp_path, {"x": x}, "--head", "mean:3", "--batch-size", 4)
    pooled = x.clip(0).mean((2, 3))
    np.testing.assert_allclose(
        y, pooled @ weights["head.weight"].T + weights["head.bias"], 1e-4, 1e-5
    )


def test_a_new_layer_is_the_same_each_time_and_can_be_selected(tmp_path):
    model = parse(ENCODER.format(mask="attention_mask"), w=normal(4, 6))
    flags = ["--head", "mean:3", "--train", "head.*"]
    assert trainable(model, tmp_path, *flags) == {"head.weight", "head.bias"}
    first, second = (
        load_file(compile_model(model, tmp_path / name, *flags, *SIZES) / "model.safetensors")
        for name in "ab"
    )
    np.testing.assert_array_equal(first["head.weight"], second["head.weight"])
    assert 0.3 < np.abs(first["head.weight"]).max() <= 6**-0.5
    done = gradc(
        "compile", tmp_path / "model.onnx", "-o", tmp_path / "c", *SIZES, *flags[:2], "--train", "w"
    )
    assert "--head made 'head.weight', and it keeps its first values" in done.stderr


@pytest.mark.parametrize(
    ("mask", "flags", "cause"),
    [
        ("attention_mask", ["--classes", 3, *SIZES], "(Tanh), and not from a linear layer"),
        ("padding_mask", ["--head", "mean:3", *SIZES], "either the tokens or the padding"),
        ("attention_mask", ["--head", f"mean:{2**40}", *SIZES], "2^30 weights"),
        ("attention_mask", ["--head", "mean:3"], "the dimension 'batch' is unbound"),
    ],
)
def test_what_does_not_fit_is_refused(mask, flags, cause, tmp_path):
    assert cause in refused(parse(ENCODER.format(mask=mask), w=normal(4, 6)), tmp_path, *flags)


@pytest.mark.parametrize(
    "flags", ["--head max:3", "--head cls", "--classes 0", "--classes 2 --head cls:2"]
)
def test_wrong_usage(flags):
    assert flags.split()[0] in refusal("compile", "m.onnx", "-o", "out", *flags.split(), status=2)
