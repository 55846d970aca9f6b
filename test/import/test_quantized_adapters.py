"""--lora on models as ONNX Runtime's quantisers and its model builder write them."""

import numpy as np
import onnx
import pytest
from graphs import RANDOM, expected, ints, normal, parse, refused, trainable
from onnxruntime import quantization
from safetensors.numpy import load_file
from test_experts import SWIGLU, packed_weights, shapes_of

from harness import compile_model, gradc, inspect, run, save_model, save_tensors

LAYERS = """g (float[batch, 16] x) => (float[batch, 8] y) {
    ["/a/MatMul"] a = MatMul(x, "a.weight") hidden = Relu(a)
    ["/b/Gemm"] b = Gemm<transB = 1>(hidden, "b.weight", "b.bias")
    y = MatMul(b, "c.weight")
}"""


def layers():
    weights = {"a.weight": (16, 24), "b.weight": (12, 24), "b.bias": (12,), "c.weight": (12, 8)}
    return parse(LAYERS, {name: normal(*shape) / 4 for name, shape in weights.items()})


def adapters_of(*modules):
    return {f"{module}.lora_{part}.weight" for module in modules for part in "AB"}


def dynamic(path, _):
    # The full range would saturate ONNX Runtime's sums on some processors.
    quantization.quantize_dynamic(path, path, per_channel=True, reduce_range=True)


def static(path, x):
    class Samples(quantization.CalibrationDataReader):
        batches = iter([{"x": x}])

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_static(
        path,
        path,
        Samples(),
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
    )


def fused(path, _):
    """Both products that ONNX Runtime's optimizer makes, and QGemm with a float result."""
    constants = {"scale": np.float32(0.01), "step": np.float32(0.05), "zero": np.uint8(128)}
    for name, shape in {"a": (16, 24), "b": (24, 12), "c": (12, 8)}.items():
        constants[f"{name}.weight_quantized"] = RANDOM.integers(-50, 50, shape, np.int8)
    model = parse(
        """g (float[batch, 16] x) => (float[batch, 8] y) {
            a = com.microsoft.DynamicQuantizeMatMul(x, "a.weight_quantized", scale, none, bias)
            q, s, z = DynamicQuantizeLinear(a)
            b = com.microsoft.MatMulIntegerToFloat(q, "b.weight_quantized", s, scale, z)
            r = QuantizeLinear(b, step, zero)
            y = com.microsoft.QGemm(r, step, zero, "c.weight_quantized", scale, none)
        }""",
        constants,
        none=np.int8(0),
        bias=normal(24),
    )
    onnx.save(model, path)


def tune(compiled, data, *flags):
    """Returns the checkpoint and the export."""
    folder = compiled.parent
    checkpoint = ["--checkpoint", folder / "tuned.safetensors"]
    gradc("train", compiled, "--data", save_tensors(data, folder / "data"), *checkpoint, *flags)
    gradc("export", compiled, *checkpoint, "-o", folder / "tuned.onnx")
    onnx.checker.check_model(folder / "tuned.onnx", full_check=True)
    return checkpoint[1], onnx.load(folder / "tuned.onnx")


@pytest.mark.parametrize(
    ("quantize", "ops"),
    [
        (dynamic, {"MatMulInteger"}),
        (static, {"QLinearMatMul", "QGemm"}),
        (fused, {"DynamicQuantizeMatMul", "MatMulIntegerToFloat", "QGemm"}),
    ],
)
def test_adapters_beside_integer_products_train_and_export(quantize, ops, tmp_path):
    x, path = normal(32, 16), save_model(layers(), tmp_path)
    quantize(path, x)
    source = onnx.load(path)
    assert {node.op_type for node in source.graph.node} >= ops
    flags = ["--loss", "mse", "--dim", "batch=32", "--lora", "a", "--lora", "b", "--lora", "c"]
    compiled = compile_model(path, tmp_path, *flags)
    assert trainable(path, tmp_path, *flags[2:]) == adapters_of(*"abc")
    before = expected(source, {"x": x})["y"]
    data = {"x": x, "target": before / 2 + x[:, :8] / 4}

    def assert_nearly_all_equal(actual, wanted):
        """A sum that is rounded in another order may end in the next integer."""
        assert np.isclose(actual, wanted, 1e-4, 1e-4).mean() > 0.9
        np.testing.assert_allclose(actual, wanted, atol=np.ptp(wanted) / 50)

    assert_nearly_all_equal(run(compiled, data)["y"], before)
    checkpoint, tuned = tune(compiled, data, "--steps", 60, "--lr", 0.01, "--batch-size", 32)
    assert all(load_file(checkpoint)[name].any() for name in adapters_of(*"abc"))
    after = expected(tuned, {"x": x})["y"]
    assert_nearly_all_equal(run(compiled, data, "--checkpoint", checkpoint)["y"], after)
    assert np.square(after - data["target"]).mean() < np.square(before - data["target"]).mean() / 4


def test_an_adapter_is_added_before_a_product_clips_its_result(tmp_path):
    model = parse(
        """g (float[4, 4] x) => (float[4, 4] y) {
            q = QuantizeLinear(x, step, zero)
            r = QLinearMatMul(q, step, zero, w, step, none, step, zero)
            y = DequantizeLinear(r, step, zero)
        }""",
        w=-8 * np.eye(4, dtype=np.int8),
        step=np.float32(1 / 8),
        zero=np.uint8(0),
        none=np.int8(0),
    )
    compiled = compile_model(model, tmp_path, "--lora", "w", "--lora-rank", 4)
    eye = np.eye(4, dtype=np.float32)
    weights = load_file(compiled / "model.safetensors")
    weights |= {"w.lora_A.weight": eye, "w.lora_B.weight": 3 * eye}
    checkpoint = save_tensors(weights, tmp_path / "set.safetensors")
    x = np.float32(RANDOM.integers(0, 9, (4, 4)))
    np.testing.assert_array_equal(run(compiled, {"x": x}, "--checkpoint", checkpoint)["y"], 2 * x)


@pytest.mark.parametrize("quantize", [dynamic, static])
def test_integer_weights_are_not_all_widened_at_once(quantize, tmp_path):
    count, width = 8, 384
    nodes = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(count))
    text = f"g (float[4, {width}] x) => (float[4, {width}] x{count}) {{ {nodes} }}"
    weights = {f"w{i}": normal(width, width) / 20 for i in range(count)}
    path = save_model(parse(text.replace("x0", "x"), weights), tmp_path)
    quantize(path, normal(4, width))
    compiled = compile_model(path, tmp_path, "--loss", "mse", "--lora", "*")
    description = inspect(compiled)
    held = {row["name"]: row["type"] for row in description["parameters"]}
    assert [held[f"{name}_quantized"] for name in weights] == ["int8"] * count
    assert description["memory"]["workspace_bytes"] < 3 * width * width * 4


def test_integers_that_never_become_floats_get_no_adapter(tmp_path):
    model = parse(
        'g (uint8[2, 3] x) => (y) { ["product"] y = MatMulInteger(x, w) }',
        w=np.ones((3, 4), np.uint8),
    )
    message = refused(model, tmp_path, "--lora", "w")
    assert "node 'product' (MatMulInteger) can have no adapter" in message
    assert "Leave it out of the patterns" in message


def built_decoder(split):
    """One layer of the builder's gpt-oss, or with `split` as it divides Qwen3's projection."""
    attributes = ", ".join(f"{name} = {value!r}" for name, value in SWIGLU.items())
    cache = "float[batch, 1, past_length, kv_cache_dim]"
    weights = packed_weights(shapes_of(SWIGLU), 4, 32)
    text = f"""g (int64[batch, length] input_ids, int64[batch, total_length] attention_mask,
            {cache} "past.key", {cache} "past.value") => (float[batch, length, 20] logits) {{
        counts = ReduceSum<keepdims = 0>(attention_mask, one) less = Sub(counts, one)
        lasts = Cast<to = 6>(less) shape = Shape<start = 1>(attention_mask)
        total = Cast<to = 6>(shape) x = Gather(table, input_ids)
        ["/model/attn/qkv_proj/MatMul_Q4"] product =
            com.microsoft.MatMulNBits<K = 32, N = 64, block_size = 32>(x, codes, scales)
        qkv = Add(product, bias) q, k, v = Split<axis = -1>(qkv, sizes)
        mixed, keys, values = com.microsoft.GroupQueryAttention<
            num_heads = 2, kv_num_heads = 1, local_window_size = 3, sliding_window_cache = 1>(
            {"q, k, v" if split else "qkv, ,"}, "past.key", "past.value", lasts, total,
            , , , , sinks)
        rows = Flatten<axis = 2>(mixed) ["/model/moe/router/MatMul"] votes = MatMul(rows, router)
        ["/model/moe/QMoE"] y = com.microsoft.QMoE<k = 2, block_size = 32, {attributes}>(
            mixed, votes, "fc1.weight", "fc1.scales", , "fc2.weight", "fc2.scales")
        logits = MatMul(y, head)
    }}"""
    return parse(
        text.replace("'", '"'),
        {name: value for name, value in weights.items() if "bias" not in name},
        one=ints(1),
        sizes=ints(32, 16, 16),
        table=normal(20, 32),
        codes=RANDOM.integers(0, 256, (64, 1, 16), np.uint8),
        scales=np.full((64, 1), 0.04, np.float32),
        bias=normal(64),
        sinks=normal(2),
        router=normal(32, 5),
        head=normal(32, 20) / 4,
    )


DECODER = ["--empty", "past.*", "--dim", "batch=2", "--dim", "length=1..8"]


@pytest.mark.parametrize("split", [False, True])
def test_the_parts_of_a_joined_projection_take_adapters_of_their_own(split, tmp_path):
    model = built_decoder(split)
    data = {
        "input_ids": RANDOM.integers(0, 20, (2, 7)),
        "attention_mask": np.ones((2, 7), np.int64),
    }
    flags = [*DECODER, "--loss", "causal-lm", "--lora", "q_proj", "--lora", "v_proj"]
    compiled = compile_model(model, tmp_path, *flags)
    checkpoint, tuned = tune(compiled, data, "--steps", 20, "--lr", 0.01, "--batch-size", 2)
    trained = run(compiled, data, "--checkpoint", checkpoint)
    assert trained["loss"] < run(compiled, data)["loss"] / 2
    feed = data | dict.fromkeys(["past.key", "past.value"], np.zeros((2, 1, 8, 16), np.float32))
    np.testing.assert_allclose(trained["logits"], expected(tuned, feed)["logits"], 1e-3, 1e-3)

    # The same change, as one matrix beside the original's product.
    stored = load_file(checkpoint)
    q, v = (
        stored[f"model.attn.{name}.lora_B.weight"] @ stored[f"model.attn.{name}.lora_A.weight"]
        for name in ("q_proj", "v_proj")
    )
    change = parse(
        "g () => () { change = MatMul(x, w) sum = Add(product, change) }",
        w=np.concatenate([q, np.zeros((16, 32), np.float32), v]).T,
    )
    next(node for node in model.graph.node if node.output == ["qkv"]).input[0] = "sum"
    model.graph.MergeFrom(change.graph)
    np.testing.assert_allclose(trained["logits"], expected(model, feed)["logits"], 1e-3, 1e-3)


def test_a_joined_projection_may_be_named_whole(tmp_path):
    flags = [*DECODER, "--lora", "k_proj", "--lora", "qkv_proj"]
    assert trainable(built_decoder(False), tmp_path, *flags) == adapters_of("model.attn.qkv_proj")


def test_a_pattern_that_matches_nothing_lists_the_parts_and_explains_the_experts(tmp_path):
    message = refused(built_decoder(False), tmp_path, *DECODER, "--lora", "down_proj")
    assert "'k_proj', 'q_proj', 'qkv_proj', 'router', 'v_proj'" in message
    assert (
        "The layers within node '/model/moe/QMoE' (com.microsoft.QMoE) take no adapters" in message
    )
