"""Ops that have no node test, most of them ONNX Runtime's own, against ONNX Runtime."""

import math

import numpy as np
import pytest
from graphs import (
    assert_matches,
    assert_trains,
    expected,
    ints,
    normal,
    parse,
    refused,
    refused_run,
    trainable,
)
from onnx import helper
from safetensors.numpy import load_file

from harness import compile_model, gradc, inspect, run, save_model

X = (2, 3, 8)
MASK = np.array([[1, 1, 1], [1, 1, 0]], np.int32)
TOKENS = np.array([[0, 4, 4], [2, 1, 3]], np.int32)
LENGTHS = np.array([3, 2], np.int32)
POSITIONS = ints([0, 1, 2], [3, 1, 0])
PROMPT = [np.array([2, 2], np.int32), np.array(3, np.int32)]

# The op, its inputs (a shape for random floats), its attributes, and the outputs to compare.
CASES = [
    ("ms.Gelu", [X], {}),
    ("ms.BiasGelu", [X, (8,)], {}),
    ("ms.FastGelu", [X, (8,)], {}),
    ("ms.FastGelu", [X], {}),
    ("ms.QuickGelu", [X], {"alpha": 1.5}),
    ("ms.FusedMatMul", [X, (5, 8)], {"transB": 1, "alpha": 0.5}),
    ("ms.FusedMatMul", [(8, 2, 3), (2, 8, 5)], {"transA": 1, "transBatchA": 1}),
    ("ms.FusedGemm", [(3, 8), (8, 5), (5,)], {"activation": "LeakyRelu", "activation_alpha": 0.1}),
    (
        "ms.FusedConv",
        [(2, 3, 5, 5), (4, 3, 3, 3), (4,)],
        {"activation": "Clip", "activation_params": [-1.0, 2.0]},
    ),
    ("SimplifiedLayerNormalization", [X, (8,)], {"epsilon": 1e-3}),
    ("ms.SkipLayerNormalization", [X, X, (8,), (8,), (8,)], {}, [0, 3]),
    ("ms.SkipSimplifiedLayerNormalization", [X, (3, 8), (8,), (8,)], {}, [0, 3]),
    (
        "ms.EmbedLayerNormalization",
        [TOKENS, MASK, (5, 8), (4, 8), (2, 8), (8,), (8,), MASK],
        {},
        [0, 1, 2],
    ),
    ("ms.Attention", [X, (8, 24), (24,), MASK], {"num_heads": 2}),
    ("ms.Attention", [X, (8, 20), (20,), LENGTHS], {"num_heads": 2, "qkv_hidden_sizes": [8, 8, 4]}),
    (
        "ms.Attention",
        [X, (8, 24), (24,), None, (2, 2, 2, 4, 4)],
        {"num_heads": 2, "unidirectional": 1},
        [0, 1],
    ),
    ("ms.MultiHeadAttention", [X, X, X, (24,), MASK, (1, 2, 3, 3)], {"num_heads": 2}),
    (
        "ms.GroupQueryAttention",
        [(2, 3, 32), (2, 3, 16), (2, 3, 16), None, None, *PROMPT],
        {"num_heads": 4, "kv_num_heads": 2, "local_window_size": 2},
        [0, 1, 2],
    ),
    (
        "ms.GroupQueryAttention",
        [(2, 3, 64), None, None, None, None, *PROMPT, (4, 8), (4, 8)],
        {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1},
        [0, 1, 2],
    ),
    (
        "ms.GroupQueryAttention",
        [(2, 3, 64), None, None, None, None, *PROMPT, (6, 8), (6, 8), POSITIONS[::-1]],
        {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1},
        [0, 1, 2],
    ),
    *(
        (
            "ms.GroupQueryAttention",
            [(2, 3, 32), (2, 3, 16), (2, 3, 16), None, None, np.int32([2, 0]), PROMPT[1]],
            {"num_heads": 4, "kv_num_heads": 2, "smooth_softmax": -1} | attributes,
            [0, 1, 2],
        )
        for attributes in (
            {"causal": 0},
            {"causal": 1},
            {"local_window_size": 2},
            {"smooth_softmax": 1},
        )
    ),
    (
        "ms.GroupQueryAttention",
        [(2, 3, 64), *[None] * 4, *PROMPT, (4, 8), (4, 8), None, None, (2,)],
        {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1, "local_window_size": 2},
        [0, 1, 2],
    ),
    (
        "ms.GroupQueryAttention",
        [(2, 3, 32), *[None] * 4, *PROMPT, None, None, None, (1, 2, 3, 3), (2,)],
        {"num_heads": 2, "kv_num_heads": 1, "softcap": 0.7},
        [0, 1, 2],
    ),
    ("ms.RotaryEmbedding", [X, POSITIONS, (4, 2), (4, 2)], {"interleaved": 1}),
    ("ms.RotaryEmbedding", [(2, 2, 3, 4), ints(1), (4, 2), (4, 2)], {}),
    ("GlobalLpPool", [(2, 3, 4, 5)], {"p": 3}),
    (
        "MaxRoiPool",
        [(2, 3, 6, 7), np.array([[1, 0, 2, 9, 10], [0, 4, 4, 6, 4]], np.float32)],
        {"pooled_shape": [2, 3], "spatial_scale": 0.5},
    ),
    (
        "GRU",
        [(3, 2, 4), (2, 9, 4), (2, 9, 3), (2, 18), LENGTHS, (2, 2, 3)],
        {"hidden_size": 3, "direction": "bidirectional", "linear_before_reset": 1},
        [0, 1],
    ),
    (
        "LSTM",
        [(3, 2, 4), (1, 12, 4), (1, 12, 3), (1, 24), LENGTHS],
        {"hidden_size": 3, "direction": "reverse", "clip": 1.5, "input_forget": 1},
        [0, 1, 2],
    ),
    (
        "RNN",
        [(3, 2, 4), (2, 3, 4), (2, 3, 3)],
        {
            "hidden_size": 3,
            "direction": "bidirectional",
            "activations": ["LeakyRelu", "HardSigmoid"],
            "activation_alpha": [0.1, 0.3],
            "activation_beta": [0.4, 0.4],
        },
        [0, 1],
    ),
    (
        "ConvTranspose",
        [(2, 4, 3, 2, 3), (4, 3, 2, 3, 1), (6,)],
        {"group": 2, "strides": [2, 1, 3], "dilations": [1, 2, 1], "pads": [1, 0, 0, 0, 1, 0]},
    ),
    ("Einsum", [(2, 3, 4), (4, 4), (1, 4, 5)], {"equation": "...ij,jj,...jk->...ki"}),
]


def build(op, operands, attributes, compared=(0,)):
    """A model of one node, and its inputs."""
    values = [normal(*one) if isinstance(one, tuple) else one for one in operands]
    names = ["" if value is None else f"x{i}" for i, value in enumerate(values)]
    outputs = [f"y{i}" if i in compared else "" for i in range(max(compared) + 1)]
    prefix, _, op = op.rpartition(".")
    domain = {"": "", "ms": "com.microsoft", "ml": "ai.onnx.ml"}[prefix]
    inputs = {name: value for name, value in zip(names, values, strict=True) if name}
    model = parse("one () => () {}")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    graph = model.graph
    graph.node.append(helper.make_node(op, names, outputs, domain=domain, **attributes))
    for name, value in inputs.items():
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        graph.input.append(helper.make_tensor_value_info(name, element, value.shape))
    graph.output.extend(helper.make_empty_tensor_value_info(name) for name in outputs if name)
    return model, inputs


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_matches_onnx_runtime_and_trains(case, tmp_path):
    model, inputs = build(*case)
    assert_trains(model, tmp_path, inputs)


def test_group_query_attention_refuses_a_mask_with_padding_on_the_left(tmp_path):
    model = parse(
        """g (float[2, 3, 24] x, int64[2, 3] attention_mask) => (y) {
            counts = ReduceSum(attention_mask, one) less = Sub(counts, one)
            lasts = Cast<to = 6>(less)
            y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
                x, , , , , lasts, total)
        }""",
        one=ints(1),
        total=np.int32(3),
    )
    compiled = compile_model(model, tmp_path, "--forward-only")
    x, mask = normal(2, 3, 24), np.int64(MASK)
    assert_matches(compiled, model, {"x": x, "attention_mask": mask})
    message = refused_run(compiled, {"x": x, "attention_mask": mask[:, ::-1]})
    assert "the mask of sample 1 has some before a token; pad on the right" in message


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"causal": 0, "local_window_size": 2}, "local_window_size must be"),
        ({"k_quant_type": "PER_TENSOR"}, "a quantised cache"),
        ({"sliding_window_cache": 1}, "needs a local_window_size"),
    ],
)
def test_group_query_attention_refuses_what_it_cannot_follow(attributes, cause, tmp_path):
    operands = [(2, 3, 24), None, None, None, None, *PROMPT]
    attributes = attributes | {"num_heads": 1, "kv_num_heads": 1}
    assert cause in refused(build("ms.GroupQueryAttention", operands, attributes)[0], tmp_path)


def test_group_query_attention_normalizes_heads_as_separate_nodes_do(tmp_path):
    """ONNX Runtime has these inputs only for GPUs."""
    weights = {"a": normal(16), "b": normal(16), "lasts": PROMPT[0], "total": PROMPT[1]}
    weights |= {"cos": normal(3, 8), "sin": normal(3, 8), "heads": ints(0, -1, 16)}
    ends = "g (float[2, 3, 32] q, float[2, 3, 16] k, float[2, 3, 16] v) => (y, keys)"
    op = "com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, do_rotary = 1"
    fused = f"""{ends} {{ y, keys, values = {op}, qk_norm_epsilon = 0.5, k_norm_epsilon = 0.25>(
        q, k, v, , , lasts, total, cos, sin, , , , , , a, b) }}"""
    apart = f"""{ends} {{
        each = Reshape(q, heads) norm = SimplifiedLayerNormalization<epsilon = 0.5>(each, a)
        shape = Shape(q) query = Reshape(norm, shape)
        key = SimplifiedLayerNormalization<epsilon = 0.25>(k, b)
        y, keys, values = {op}>(query, key, v, , , lasts, total, cos, sin) }}"""
    inputs = {"q": normal(2, 3, 32), "k": normal(2, 3, 16), "v": normal(2, 3, 16)}
    model = parse(fused, weights)
    assert trainable(model, tmp_path) == {"a", "b"}
    assert_matches(compile_model(model, tmp_path, "--forward-only"), parse(apart, weights), inputs)
    gradc("check", tmp_path / "model.onnx", "--input-grad", "q", "--input-grad", "k")


def test_sinks_train_without_stored_scores(tmp_path):
    length, heads = 1024, 2
    model = parse(
        f"""g (float[1, {length}, 32] x) => (y) {{
            y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
                x, , , , , lasts, total, , , , , sinks) }}""",
        sinks=np.float32([3, -np.inf]),
        lasts=np.int32([length - 1]),
        total=np.int32(length),
    )
    compiled = compile_model(model, tmp_path, "--loss", "mse")
    assert trainable(model, tmp_path) == {"sinks"}
    assert inspect(compiled)["memory"]["workspace_bytes"] < heads * length * length * 4 / 2
    x = normal(1, length, 32)
    actual = run(compiled, {"x": x, "target": normal(1, length, 16)}, "--gradients")
    np.testing.assert_allclose(actual["y"], expected(model, {"x": x})["y"], 1e-4, 1e-4)
    assert actual["grad/sinks"][0] != 0 == actual["grad/sinks"][1]


def test_group_query_attention_takes_query_lengths_only_of_a_whole_prompt(tmp_path):
    operands = [(2, 3, 24), *[None] * 4, *PROMPT, *[None] * 9, np.int32([3, 3])]
    model, inputs = build("ms.GroupQueryAttention", operands, {"num_heads": 1, "kv_num_heads": 1})
    compiled = compile_model(model, tmp_path, "--forward-only")
    assert np.isfinite(run(compiled, inputs)["y0"]).all()
    assert "for sample 1 it is not" in refused_run(compiled, inputs | {"x16": LENGTHS})


def test_ops_that_onnx_runtime_has_only_for_other_devices(tmp_path):
    model = parse("""g (float[2, 3, 4] x, float[2, 3, 4] z, float[4] b)
        => (sum, half, third, skip, split, norm) {
        sum = com.microsoft.ScaledSum<scale_0 = 2.0, scale_1 = -3.0>(x, z)
        half, third = com.microsoft.BatchScale<scale_0 = 0.5, scale_1 = 0.3>(x)
        skip = com.microsoft.BiasAdd(x, b, z)
        split = com.microsoft.BiasSplitGelu(x, b)
        norm = com.microsoft.GroupNorm<groups = 2, activation = 1>(x, b, b)
    }""")
    x, z, b = normal(2, 3, 4), normal(2, 3, 4), normal(4)
    gate = (x + b)[..., 2:]
    groups = x.reshape(2, 3, 2, 2)
    centred = groups - groups.mean((1, 3), keepdims=True)
    norm = (centred / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)).reshape(x.shape) * b + b
    wanted = {
        "sum": 2 * x - 3 * z,
        "half": x / 2,
        "third": x * 0.3,
        "skip": x + b + z,
        "split": (x + b)[..., :2] * gate * (1 + np.vectorize(math.erf)(gate / np.sqrt(2))) / 2,
        "norm": norm / (1 + np.exp(-norm)),
    }
    actual = run(compile_model(model, tmp_path, "--forward-only"), {"x": x, "z": z, "b": b})
    for name, value in wanted.items():
        np.testing.assert_allclose(actual[name], value, 1e-5, 1e-5, err_msg=name)


@pytest.mark.parametrize(
    "call",
    [
        'org.pytorch.aten.ATen<operator = "embedding">(table, ids, padding, yes, yes)',
        'com.microsoft.ATenOp<name = "aten::embedding", custom_attributes_json = '
        '"{\\"padding_idx\\": 2, \\"scale_grad_by_freq\\": true}">(table, ids)',
    ],
)
def test_an_embedding_skips_its_padding_row_and_scales_by_frequency(call, tmp_path):
    table, ids = normal(4, 2), ints(1, 1, 2, 3)
    model = parse(
        f"g (int64[4] ids) => (y) {{ y = {call} }}", table=table, padding=np.int64(2), yes=True
    )
    seed = normal(4, 2)
    result = run(compile_model(model, tmp_path), {"ids": ids, "grad/y": seed}, "--gradients")
    np.testing.assert_array_equal(result["y"], table[ids])
    np.testing.assert_allclose(
        result["grad/table"], [[0, 0], seed[:2].mean(0), [0, 0], seed[3]], 1e-6
    )


@pytest.mark.parametrize(
    "body",
    [
        "real = DequantizeLinear(w, scale) y = MatMul(x, real)",
        """q = QuantizeLinear(x, step, middle) back = DequantizeLinear(q, step, middle)
           real = DequantizeLinear(w, scale) y = MatMul(back, real)""",
        """q, size, zero = DynamicQuantizeLinear(x) exact = MatMulInteger(q, w, zero)
           real = Cast<to = 1>(exact) both = Mul(size, scale) y = Mul(real, both)""",
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, scale)",
        """q, size, zero = DynamicQuantizeLinear(x)
           y = com.microsoft.MatMulIntegerToFloat(q, w, size, scale, zero)""",
    ],
)
def test_gradients_pass_through_quantised_weights_and_activations(body, tmp_path):
    w, scale = (normal(40, 30) * 15).astype(np.int8), np.float32(0.02)
    model = parse(
        f"g (float[3, 40] x) => (float[3, 30] y) {{ {body} }}",
        w=w,
        scale=scale,
        step=np.float32(0.05),
        middle=np.uint8(128),
    )
    compiled = compile_model(model, tmp_path, "--input-grad", "x")
    x, seed = normal(3, 40), normal(3, 30)
    assert_matches(compiled, model, {"x": x})
    result = run(compiled, {"x": x, "grad/y": seed}, "--gradients")
    np.testing.assert_allclose(result["grad/x"], seed @ (w * scale).T, 1e-4, 1e-5)
    stored = load_file(compiled / "model.safetensors")
    assert {name: value.dtype for name, value in stored.items()} == {"w": np.int8}


@pytest.mark.parametrize("flags", [[], ["--sparse-embeddings"], ["--optimizer", "sgd"]])
def test_check_follows_the_touched_rows_of_a_table(flags, tmp_path):
    model = parse("g (int64[2, 3] ids) => (y) { y = Gather(table, ids) }", table=normal(20, 4))
    report = gradc("check", save_model(model, tmp_path), "--loss", "mse", *flags).stdout
    assert "ok: step" in report and "ok: optimize" in report


def test_no_gradient_passes_a_stop(tmp_path):
    model = parse("g (float[3] x) => (y) { fixed = gradc.StopGradient(x) y = Mul(x, fixed) }")
    model.opset_import.add(domain="gradc", version=1)
    x = normal(3)
    compiled = compile_model(model, tmp_path, "--input-grad", "x")
    result = run(compiled, {"x": x, "grad/y": np.ones_like(x)}, "--gradients")
    np.testing.assert_array_equal(result["grad/x"], x)


def test_random_ops_follow_their_distributions(tmp_path):
    model = parse("""g (float[20000] p, float[1, 3] logits) => (u, v, n, b, m) {
        u = RandomUniform<shape = [20000], low = 2.0, high = 4.0>()
        v = RandomUniformLike(p)
        n = RandomNormalLike<mean = 1.0, scale = 3.0>(p)
        b = Bernoulli(p)
        m = Multinomial<sample_size = 20000>(logits)
    }""")
    chances = np.array([[0.2, 0.5, 0.3]], np.float32)
    inputs = {"p": np.full(20000, 0.3, np.float32), "logits": np.log(chances)}
    result = run(compile_model(model, tmp_path, "--forward-only"), inputs)
    assert 2 <= result["u"].min() < 2.01 and 3.99 < result["u"].max() <= 4
    assert abs(np.corrcoef(result["u"], result["v"])[0, 1]) < 0.03
    np.testing.assert_allclose([result["n"].mean(), result["n"].std()], [1, 3], atol=0.1)
    np.testing.assert_allclose(result["b"].mean(), 0.3, atol=0.02)
    np.testing.assert_allclose(np.bincount(result["m"][0]) / 20000, chances[0], atol=0.02)
