"""The table of roles, for files of which no list of parameters speaks."""

import json
import re

import numpy as np
import onnx
import pytest
from graphs import expected, ints, normal, parse, refused, trainable, trained_export

from harness import compile_model, inspect, run, save_model

ZEROS, ONES = np.zeros(4, np.float32), np.ones(4, np.float32)


def table(model, folder, *flags):
    description = inspect(save_model(model, folder), *flags)
    return {row["name"]: row for row in description["parameters"]}, description["warnings"]


def tensors(model):
    return {one.name: onnx.numpy_helper.to_array(one) for one in model.graph.initializer}


@pytest.mark.parametrize(
    ("name", "nodes", "trains", "in_doubt"),
    [
        ("fc.bias", "h = MatMul(x, fc.weight) y = Add(h, t)", True, False),
        ("offset", "h = MatMul(x, fc.weight) y = Add(h, t)", True, True),
        ("offset", "h = Gemm(x, fc.weight, own.bias) y = Add(h, t)", False, True),
        ("pos_embed", "y = Add(x, t)", True, True),
        ("pe", "y = Add(x, t)", False, True),
        ("mean", "y = Sub(x, t)", False, False),
        ("std", "h = MatMul(x, fc.weight) y = Mul(h, t)", False, False),
        ("ls", "h = MatMul(x, fc.weight) s = Mul(h, t) y = Add(s, x)", True, True),
        ("beta", "s = Gather(t, steps) y = Mul(x, s)", False, True),
        ("attn.bias", "m = Equal(x, t) y = Where(m, x, x)", False, False),
        (
            "k",
            "q = Mul(x, x) m = ReduceMean(q) r = Sqrt(m) n = Div(x, r) y = Mul(n, t)",
            True,
            True,
        ),
    ],
)
@pytest.mark.parametrize(
    "values", [np.float32([0.3, -0.2, 0.7, 0.1]), ONES, np.arange(4, dtype=np.float32)]
)
def test_place_and_name_decide_and_values_do_not(name, nodes, trains, in_doubt, values, tmp_path):
    nodes = re.sub(r"(\w+\.\w+)", r'"\1"', nodes)
    nodes = re.sub(r"\bt\b", f'"{name}"', nodes)
    weights = {name: values, "fc.weight": normal(4, 4), "own.bias": normal(4)}
    text = f"g (float[2, 4] x, int64[2, 1] steps) => (y) {{ {nodes} }}"
    rows, warnings = table(parse(text, weights, producer="pytorch"), tmp_path)
    assert (rows[name]["trainable"], rows[name].get("in_doubt", False)) == (trains, in_doubt)
    assert rows[name]["role"] == ("parameter" if trains else "buffer")
    assert rows[name]["evidence"]
    assert [f"'{name}'" in warning for warning in warnings] == [True] * in_doubt


def test_one_warning_has_every_doubt_until_flags_settle_them(tmp_path):
    text = "g (float[2, 4] x) => (y) { a = Add(x, pe) b = Add(a, cls_token) y = MatMul(b, dft) }"
    model = parse(text, pe=normal(4), cls_token=normal(4), dft=normal(4, 4), producer="pytorch")
    (warning,) = table(model, tmp_path)[1]
    assert all(word in warning for word in ["'pe'", "'cls_token'", "'dft'", "gradc.torch.export"])
    flags = ["--train", "*", "--train", "pe", "--train", "cls_token", "--freeze", "dft"]
    assert table(model, tmp_path, *flags)[1] == []
    assert trainable(model, tmp_path, *flags) == {"pe", "cls_token"}


@pytest.mark.parametrize(("producer", "names"), [("paddle", {"w", "b"}), ("pytorch", set())])
def test_weights_in_constant_nodes(producer, names, tmp_path):
    """PyTorch's Constant nodes are literals, since it has initializers for its parameters."""
    model = parse(
        """g (float[3, 2] x) => (y) {
            w = Constant<value = float[2, 2] {1, 2, 3, 4}>()
            b = Constant<value = float[2] {0.5, -0.5}>()
            half = Constant<value = float[1] {0.5}>()
            z = MatMul(x, w) s = Add(z, b) h = Mul(s, half) y = Mul(h, "norm.weight")
        }""",
        {"norm.weight": normal(2)},
        producer=producer,
    )
    assert trainable(model, tmp_path) == names | {"norm.weight"}
    tuned = trained_export(model, tmp_path, {"x": normal(3, 2)}, normal(3, 2))
    assert set(tensors(tuned)) == names | {"norm.weight"}


def older_layers(second, own_bias):
    """Two linear layers with equal weights, as PyTorch's older exporter writes them."""
    bias = f'"{second}.bias"' if own_bias else '"fc.bias"'
    return parse(
        f"""g (float[2, 3, 4] x) => (y) {{
            "onnx::MatMul_9" = Identity("onnx::MatMul_8")
            {f'{bias} = Identity("fc.bias")' if own_bias else ""}
            ["/fc/MatMul"] a = MatMul(x, "onnx::MatMul_8") ["/fc/Add"] b = Add("fc.bias", a)
            ["/{second}/MatMul"] c = MatMul(b, "onnx::MatMul_9")
            ["/{second}/Add"] y = Add({bias}, c)
        }}""",
        {"onnx::MatMul_8": normal(4, 4), "fc.bias": normal(4)},
        producer="pytorch",
    )


@pytest.mark.parametrize(
    ("second", "own_bias", "count"), [("fc_1", False, 2), ("fc_1", True, 4), ("clone", True, 4)]
)
def test_a_second_call_shares_weights_and_a_clone_does_not(second, own_bias, count, tmp_path):
    model = older_layers(second, own_bias)
    rows, warnings = table(model, tmp_path)
    assert (sum(row["trainable"] for row in rows.values()), warnings) == (count, [])
    first = rows["onnx::MatMul_8"]
    assert (first["author"], first["layout"]) == ("fc.weight", "transposed")
    trained_export(model, tmp_path, {"x": normal(2, 3, 4)}, normal(2, 3, 4))


def test_untie_keeps_a_copy_apart(tmp_path):
    model = older_layers("fc_1", False)
    assert "onnx::MatMul_9" in trainable(model, tmp_path, "--untie", "onnx::*")
    assert "'fc.*' matches no copy" in refused(model, tmp_path, "--untie", "fc.*")


def test_every_suggested_tie_is_accepted(tmp_path):
    text = """g (int64[2] i) => (y) {
        p = Gather(a, i) q = Gather(b, i) r = Gather(c, i) y = Sum(p, q, r) }"""
    model = parse(text, **dict.fromkeys("abc", normal(5, 4)))
    (warning,) = table(model, tmp_path)[1]
    ties = [word for word in warning.split() if "=" in word]
    assert ties == ["a=b", "a=c"]
    assert trainable(model, tmp_path, *(f"--tie={tie}" for tie in [*ties, "c=b"])) == {"a"}


@pytest.mark.parametrize(("zero_rows", "kept"), [([1], True), ([1, 2], False)])
def test_one_row_of_zeros_is_padding(zero_rows, kept, tmp_path):
    words = normal(5, 4)
    words[zero_rows] = 0
    text = 'g (int64[3] i) => (y) { y = Gather("words.weight", i) }'
    model = parse(text, {"words.weight": words}, producer="pytorch")
    tuned = trained_export(model, tmp_path, {"i": ints(0, 1, 2)}, normal(3, 4))
    assert tensors(tuned)["words.weight"][1].any() != kept


def test_an_export_keeps_its_roles(tmp_path):
    text = "g (float[8, 4] x) => (y) { a = Add(x, pe) b = MatMul(a, w) y = Mul(b, val_1) }"
    model = parse(text, pe=normal(4), w=normal(4, 4), val_1=normal(4), producer="pytorch")
    tuned = trained_export(model, tmp_path, {"x": normal(8, 4)}, normal(8, 4), "--standardize")
    rows, warnings = table(tuned, tmp_path)
    assert ({name for name, row in rows.items() if row["trainable"]}, warnings) == ({"w"}, [])
    assert rows["standardize/x/mean"]["role"] == rows["pe"]["role"] == "buffer"


def with_roles(text):
    model = parse(
        "g (float[2, 4] x) => (y) { a = MatMul(x, w) b = Add(a, pe) y = MatMul(b, old) }",
        w=normal(4, 4),
        pe=normal(4),
        old=normal(4, 4),
    )
    onnx.helper.set_model_props(model, {"gradc.roles": text})
    return model


def test_declared_roles_come_before_places(tmp_path):
    roles = {"w": "buffer", "pe": "parameter", "old": "frozen", "gone": "parameter"}
    listed = {name: {"role": role} for name, role in roles.items()}
    model = with_roles(json.dumps({"version": 1, "tensors": listed}))
    assert trainable(model, tmp_path) == {"pe"}
    assert trainable(model, tmp_path, "--train", "*") == {"pe", "old"}
    assert "'gone'" in table(model, tmp_path)[1][0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "is damaged"),
        ("[" * 100_000, "is damaged"),
        ('{"version": 1, "tensors": {"w": 3}}', "is damaged"),
        ('{"version": 2, "tensors": {}}', "use a newer gradc"),
        ('{"version": 1, "tensors": {"w": {"role": "hero"}}}', "the role 'hero'"),
    ],
    ids=["cut", "deep", "mistyped", "newer", "unknown"],
)
def test_damaged_roles_are_named(text, cause, tmp_path):
    assert cause in refused(with_roles(text), tmp_path)


def test_the_literals_of_a_loss_file_stay_fixed(tmp_path):
    loss = parse(
        """g (float[3, 2] y) => (float loss) {
            mix = Constant<value = float[2, 2] {1, 2, 3, 4}>()
            m = MatMul(y, mix) loss = ReduceMean<keepdims = 0>(m) }"""
    )
    onnx.save(loss, tmp_path / "loss.onnx")
    model = parse("g (float[3, 2] x) => (y) { y = MatMul(x, w) }", w=normal(2, 2))
    compiled = compile_model(model, tmp_path, "--loss", tmp_path / "loss.onnx")
    assert [row["name"] for row in inspect(compiled)["parameters"] if row["trainable"]] == ["w"]


def keras_model(nodes, weights, shape="3, 4"):
    return parse(f"g (float[{shape}] x) => (y) {{ {nodes} }}", weights, producer="tf2onnx")


def test_keras_variables_train_and_its_constants_do_not(tmp_path):
    weights = {
        "net/dense/Cast/ReadVariableOp:0": normal(4, 4),
        "const_fold_opt__7": normal(1, 4),
        "net/Const:0": normal(4),
        "net/own/add/ReadVariableOp:0": normal(4),
    }
    kernel, bias, sines, own = (f'"{name}"' for name in weights)
    model = keras_model(
        f"""["net/dense/MatMul"] a = MatMul(x, {kernel}) ["net/dense/Neg"] b = Neg(a)
        ["net/dense/BiasAdd"] c = Add(b, {bias}) d = Add(c, {sines}) y = Add(d, {own})""",
        weights,
    )
    assert trainable(model, tmp_path) == set(weights) - {"net/Const:0"}


def test_fresh_keras_norms_train_apart(tmp_path):
    gamma = "net/norm_1/mul/ReadVariableOp:0"
    nodes = f'["net/norm/mul"] a = Mul(x, "{gamma}") ["net/norm_1/mul"] y = Mul(a, "{gamma}")'
    assert len(trainable(keras_model(nodes, {gamma: ONES}), tmp_path)) == 2


def test_biases_that_an_optimizer_left_merged_train_apart(tmp_path):
    model = parse(
        """g (float[2, 4] x) => (y) { a = Gemm(x, "a.weight", "a.bias")
            b = com.microsoft.Gelu(a) y = Gemm(b, "b.weight", "a.bias") }""",
        {"a.weight": normal(4, 4), "b.weight": normal(4, 4), "a.bias": ZEROS},
        producer="pytorch",
    )
    assert trainable(model, tmp_path) == {"a.weight", "a.bias", "b.weight", "b.bias"}


def test_the_scale_of_a_quantized_weight_stays_fixed(tmp_path):
    text = """g (uint8[2, 4] x) => (y) {
        i = MatMulInteger(x, "fc.weight_quantized") f = Cast<to = 1>(i)
        y = Mul(f, "fc.weight_scale") }"""
    weights = {"fc.weight_quantized": np.ones((4, 4), np.int8), "fc.weight_scale": normal(4)}
    assert trainable(parse(text, weights), tmp_path) == set()


def test_a_keras_layer_without_a_bias_is_named(tmp_path):
    kernel = "net/dense/Cast/ReadVariableOp:0"
    model = keras_model(f'["net/dense/MatMul"] y = MatMul(x, "{kernel}")', {kernel: normal(4, 4)})
    assert "have no bias" in table(model, tmp_path)[1][0]
    assert "'net/dense'" in table(model, tmp_path)[1][0]


def test_a_keras_lstm_has_one_bias(tmp_path):
    bias = np.concatenate([normal(1, 16), np.zeros((1, 16), np.float32)], 1)
    model = keras_model(
        """t = Transpose<perm = [1, 0, 2]>(x) all, last = LSTM<hidden_size = 4>(t, W, R, B)
        y = Squeeze(last, first)""",
        {"W": normal(1, 16, 3), "R": normal(1, 16, 4), "B": bias, "first": ints(0)},
        "2, 5, 3",
    )
    for _ in range(2):
        model = trained_export(model, tmp_path, {"x": normal(2, 5, 3)}, normal(2, 4))
        assert (tensors(model)["B"][0, :16] != bias[0, :16]).all()
        assert not tensors(model)["B"][0, 16:].any()


MASKS = {
    "compared": "u = RandomUniform<shape = [600, 1]>() l = Less(u, keep) m = Cast<to = 1>(l)"
    " s = Div(m, keep) y = Mul(x, s)",
    "floored": "u = RandomUniform<shape = [600, 1]>() a = Add(u, keep) m = Floor(a)"
    " s = Div(x, keep) y = Mul(s, m)",
    "drawn": "p = Expand(keep, rows) m = Bernoulli(p) d = Mul(x, m) y = Div(d, keep)",
}


@pytest.mark.parametrize("form", MASKS)
def test_stochastic_depth_drops_only_in_training(form, tmp_path):
    text = f"g (float[600, 2] x) => (y) {{ {MASKS[form]} }}"
    model = parse(text, keep=np.float32(0.75), rows=ints(600, 1))
    compiled = compile_model(model, tmp_path, "--input-grad", "x")
    x = np.ones((600, 2), np.float32)
    np.testing.assert_allclose(run(compiled, {"x": x})["y"], x, 1e-6)
    template = onnx.load(compiled / "model.export")
    np.testing.assert_allclose(expected(template, {"x": x})["y"], x, 1e-6)
    y = run(compiled, {"x": x, "grad/y": x}, "--gradients")["y"]
    np.testing.assert_array_equal(y[:, 0], y[:, 1])
    np.testing.assert_allclose(np.unique(y), [0, 4 / 3], 1e-6)
    assert abs(y.mean() - 1) < 0.1


def test_other_noise_in_a_training_export_is_named(tmp_path):
    text = """g (float[2, 4] x) => (y) {
        d = Dropout(x, ratio, yes) [noise] n = RandomNormalLike(x) y = Add(d, n) }"""
    (warning,) = table(parse(text, ratio=np.float32(0.5), yes=True), tmp_path)[1]
    assert "stay random" in warning
    assert "'noise'" in warning


def test_a_batch_norm_without_running_statistics_stays_so_in_the_export(tmp_path):
    model = parse(
        """g (float[6, 4] x) => (y) {
            mean = Constant<value = float[4] {0, 0, 0, 0}>()
            var = Constant<value = float[4] {1, 1, 1, 1}>()
            y, m, v = BatchNormalization<training_mode = 1>(x, weight, bias, mean, var) }""",
        weight=ONES,
        bias=ZEROS,
        producer="pytorch",
    )
    x = normal(6, 4) * 3 + 5
    y = run(compile_model(model, tmp_path), {"x": x})["y"]
    np.testing.assert_allclose(y, (x - x.mean(0)) / x.std(0), 1e-4, 1e-4)
    trained_export(model, tmp_path, {"x": x}, normal(6, 4))


@pytest.mark.parametrize(
    ("producer", "flags", "variance"),
    [("", [], 1), ("pytorch", [], 1.1), ("pytorch", ["--biased-running-variance"], 1)],
)
def test_the_older_training_form_of_batch_norm(producer, flags, variance, tmp_path):
    model = parse(
        """g (float[2, 1] x) => (y) {
            y, m, v, saved_m, saved_v = BatchNormalization(x, weight, bias, mean, var) }""",
        **dict.fromkeys(["weight", "var"], ONES[:1]),
        **dict.fromkeys(["bias", "mean"], ZEROS[:1]),
        opset=12,
        producer=producer,
    )
    x = np.array([[1], [3]], np.float32)
    tuned = tensors(trained_export(model, tmp_path, {"x": x}, x, *flags, steps=1))
    np.testing.assert_allclose([tuned["mean"][0], tuned["var"][0]], [0.2, variance], 1e-6)


def test_inputs_have_roles_that_a_flag_overrides(tmp_path):
    text = """g (int64[2, 3] ids, int64[2, 3] keep_mask) => (logits) {
        e = Gather(words, ids) f = Cast<to = 1>(keep_mask) u = Unsqueeze(f, last)
        logits = Mul(e, u) }"""
    path = save_model(parse(text, words=normal(5, 5), last=ints(2)), tmp_path)

    def roles(*flags):
        description = inspect(path, *flags)
        return [row["role"] for row in description["inputs"] + description["outputs"]]

    assert roles() == ["indices", "other-mask", "logits"]
    flags = ["--role", "ids=tokens", "--role", "keep_mask=mask"]
    assert roles(*flags) == ["tokens", "mask", "logits"]
    compiled = compile_model(path, tmp_path, "--loss", "causal-lm", *flags)
    inputs = {"ids": ints(1, 2, 3, 4, 0, 0).reshape(2, 3), "keep_mask": np.tril(np.ones((2, 3)), 1)}
    result = run(compiled, inputs)
    logits = result["logits"][[0, 1, 1], [0, 0, 1]]
    losses = np.log(np.exp(logits).sum(1)) - logits[[0, 1, 2], [2, 0, 0]]
    np.testing.assert_allclose(result["loss"], losses.mean(), 1e-5)
    assert "is not one of" in refused(path, tmp_path, "--role", "ids=hero")
