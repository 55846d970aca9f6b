"""Which initializers train, and the modes of BatchNorm and Dropout."""

import numpy as np
import pytest
from graphs import assert_matches, expected, ints, normal, parse, refused, trainable, trained_export
from safetensors.numpy import load_file

from harness import compile_model, gradc, inspect, run, save_model, save_tensors

ZEROS, ONES = np.zeros(4, np.float32), np.ones(4, np.float32)


def test_only_the_weight_trains(tmp_path):
    model = parse(
        """g (float[2, 4] x) => (y) {
            a = MatMul(x, w) b = Add(a, epsilon) c = Mul(b, val_3) d = Add(c, causal)
            e = Clip(d, low) y = Reshape(e, shape)
        }""",
        w=normal(4, 4),
        epsilon=np.float32(1e-5),
        val_3=normal(4),
        causal=np.array([0, 0, -np.inf, -np.inf], np.float32),
        low=np.array([0], np.float32),
        shape=ints(8),
        unused=normal(4),
    )
    assert trainable(model, tmp_path) == {"w"}
    reasons = {one["name"]: one["reason"] for one in inspect(tmp_path / "model.onnx")["parameters"]}
    assert (reasons["unused"], reasons["shape"]) == ("not used", "not floating-point")
    assert trainable(model, tmp_path, "--train", "*") == {"w"}
    assert trainable(model, tmp_path, "--train", "val_3") == {"val_3"}
    assert "'shape' cannot train" in refused(model, tmp_path, "--train", "shape")


def older_export():
    """As PyTorch's older exporter writes it: renamed weights, and Identity for a merged bias."""
    return parse(
        """g (float[2, 4] x) => (y) {
            "head.bias" = Identity("body.0.fc.bias")
            ["/body/body.0/fc/MatMul"] a = MatMul(x, "onnx::MatMul_7")
            ["/body/body.0/fc/Add"] b = Add("body.0.fc.bias", a)
            ["/Add"] c = Add(b, position)
            ["/head/Gemm"] d = Gemm(c, "head.weight", "head.bias")
            y = Gemm(d, "last.weight", "onnx::Gemm_9")
        }""",
        {
            "onnx::MatMul_7": normal(4, 4),
            "body.0.fc.bias": ZEROS,
            "position": normal(1, 4),
            "head.weight": normal(4, 4),
            "last.weight": normal(4, 4),
            "onnx::Gemm_9": normal(4),
        },
        producer="pytorch",
    )


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        (["--train", "body.0.*"], {"onnx::MatMul_7", "body.0.fc.bias"}),
        (["--train", "head"], {"head.weight", "head.bias"}),
        (["--train", "last.*"], {"last.weight", "onnx::Gemm_9"}),
        (["--train", "*.bias", "--freeze", "head.*"], {"body.0.fc.bias", "onnx::Gemm_9"}),
        (["--freeze", "*.*"], {"position"}),
    ],
)
def test_patterns_match_names_and_module_paths(flags, names, tmp_path):
    assert trainable(older_export(), tmp_path, *flags) == names


@pytest.mark.parametrize("flag", ["--train", "--freeze", "--no-decay"])
def test_a_pattern_must_match(flag, tmp_path):
    assert "'tail.*' matches no parameter" in refused(older_export(), tmp_path, flag, "tail.*")


def merged_export():
    """Equal initializers are one tensor, with no trace of their names."""
    return parse(
        """g (float[3, 4] x) => (y) {
            a = Gemm(x, "one.weight", zeros) b = Gemm(a, "one.weight", zeros)
            c = Gemm(b, "two.weight", zeros)
            [norm] y = BatchNormalization(c, ones, zeros, zeros, ones)
        }""",
        {"one.weight": normal(4, 4), "two.weight": normal(4, 4), "zeros": ZEROS, "ones": ONES},
    )


def test_merged_parameters_are_split_by_layer(tmp_path):
    names = {"one.weight", "two.weight", "zeros", "two.bias", "ones", "norm.bias"}
    assert trainable(merged_export(), tmp_path) == names


@pytest.mark.parametrize(("make", "rows"), [(older_export, 2), (merged_export, 3)])
def test_split_parameters_train_apart_and_export(make, rows, tmp_path):
    tuned = trained_export(make(), tmp_path, {"x": normal(rows, 4)}, normal(rows, 4))
    vectors = [one.raw_data for one in tuned.graph.initializer if len(one.dims) == 1]
    assert len(set(vectors) - {ZEROS.tobytes()}) >= len(vectors) - 1 >= 2


@pytest.mark.parametrize("flags", [[], ["--tie", "table=val_5"]])
@pytest.mark.parametrize("transposed", [True, False])
def test_tied_copies_train_and_export_as_one(transposed, flags, tmp_path):
    table, ids, seed = normal(4, 4), ints(1, 3), normal(2, 4)
    output = f"Gemm<transB = {int(not transposed)}>(rows, val_5)"
    text = f"g (int64[2] ids) => (y) {{ rows = Gather(table, ids) y = {output} }}"
    model = parse(text, table=table, val_5=table.T if transposed else table)
    compiled = compile_model(model, tmp_path, *flags)
    result = run(compiled, {"ids": ids, "grad/y": seed}, "--gradients")
    gradient = seed.T @ table[ids]
    gradient[ids] += seed @ table
    assert set(result) == {"y", "grad/table"}
    np.testing.assert_allclose(result["grad/table"], gradient, 1e-5, 1e-5)

    tuned = trained_export(model, tmp_path, {"ids": ids}, seed, *flags)
    assert [tensor.name for tensor in tuned.graph.initializer] == ["table"]


@pytest.mark.parametrize(
    ("tie", "cause"),
    [("a=b", "must be another tensor"), ("a=a", "must be another"), ("a=c", "'c' is no floating")],
)
def test_only_copies_can_be_tied(tie, cause, tmp_path):
    text = "g (float[2, 4] x) => (y) { h = MatMul(x, a) y = MatMul(h, b) }"
    assert cause in refused(parse(text, a=normal(4, 4), b=normal(4, 4)), tmp_path, "--tie", tie)


@pytest.mark.parametrize("places", [[[0, 1, 2, 3, 4]] * 2, [[0, 1, 2, 3, 4], [4, 0, 1, 2, 3]]])
def test_the_copies_in_a_folded_parameter_stay_equal(places, tmp_path):
    folded = np.array([0.3, -0.2, 0.7, 0.1, 0.5], np.float32)[places]
    text = 'g (float[2, 5] x) => (y) { y = Add(x, "onnx::Add_7") }'
    model = parse(text, {"onnx::Add_7": folded}, producer="pytorch")
    inputs, flags = {"x": normal(2, 5)}, ["--train", "onnx::Add_7"]
    tuned = trained_export(model, tmp_path, inputs, normal(2, 5), *flags)
    trained = expected(tuned, {"x": np.zeros((2, 5), np.float32)})["y"]
    np.testing.assert_array_equal(trained, trained[0][places])
    assert (trained != folded).all()


@pytest.mark.parametrize(
    "buffer",
    [
        np.sin(np.arange(1, 9)[:, None] / 10 ** np.linspace(0, 4, 8)),
        -np.abs(np.arange(8)[:, None] - np.arange(8)) / 3,
        np.triu(np.full((8, 8), -100)),
        1e4 ** -np.linspace(0, 1, 8),
    ],
    ids=["sines", "distances", "mask", "frequencies"],
)
def test_a_folded_buffer_does_not_train(buffer, tmp_path):
    text = 'g (float[8, 8] x) => (y) { y = Add(x, "onnx::Add_7") }'
    model = parse(text, {"onnx::Add_7": buffer.astype(np.float32)}, producer="pytorch")
    assert trainable(model, tmp_path) == set()


def batch_norm(training):
    outputs = "y, m, v" if training else "y"
    return parse(
        f"""g (float[2, 1] x) => (y) {{
            {outputs} = BatchNormalization<training_mode = {int(training)}>(
                x, scale, bias, mean, var)
        }}""",
        scale=ONES[:1],
        bias=ZEROS[:1],
        mean=ZEROS[:1],
        var=ONES[:1] * 2,
    )


@pytest.mark.parametrize(
    ("exported", "flags", "statistics"),
    [
        (True, [], [0.2, 1.9]),
        (False, ["--batch-norm", "train"], [0.2, 1.9]),
        (True, ["--batch-norm", "frozen"], [0, 2]),
        (False, [], [0, 2]),
    ],
)
def test_running_statistics(exported, flags, statistics, tmp_path):
    compiled = compile_model(
        batch_norm(exported), tmp_path, "--loss", "mse", "--train", "*", *flags
    )
    x, checkpoint = np.array([[1], [3]], np.float32), tmp_path / "tuned.safetensors"
    assert_matches(compiled, batch_norm(False), {"x": x})
    data = save_tensors({"x": x, "target": x}, tmp_path / "data.safetensors")
    gradc("train", compiled, "--data", data, "--steps", 1, "--checkpoint", checkpoint)
    saved = load_file(checkpoint)
    np.testing.assert_allclose([saved["mean"][0], saved["var"][0]], statistics, 1e-6)
    assert not [name for name in saved if "/" in name and ("mean" in name or "var" in name)]


@pytest.mark.parametrize(
    ("mode", "flags", "drops"),
    [
        ("", [], False),
        ("", ["--dropout", "train"], True),
        (", yes", [], True),
        (", yes", ["--dropout", "off"], False),
        (", on", [], True),
        (", off", [], False),
    ],
)
def test_dropout_modes(mode, flags, drops, tmp_path):
    text = f"g (float[999] x, bool on, bool off) => (y) {{ y = Dropout(x, ratio{mode}) }}"
    model = parse(text, ratio=np.float32(0.75), yes=True)
    compiled = compile_model(model, tmp_path, "--input-grad", "x", *flags)
    ones = np.ones(999, np.float32)
    inputs = {"x": ones, "on": np.array(True), "off": np.array(False)}
    np.testing.assert_array_equal(run(compiled, inputs)["y"], ones)
    result = run(compiled, inputs | {"grad/y": ones}, "--gradients")
    assert set(result["y"]) == ({0, 4} if drops else {1})
    assert abs(result["y"].mean() - 1) < 0.2
    np.testing.assert_array_equal(result["grad/x"], result["y"])


@pytest.mark.parametrize("flag", ["--batch-norm", "--dropout"])
def test_a_mode_for_a_missing_op_says_how_to_export_it(flag, tmp_path):
    assert "do_constant_folding=False" in refused(older_export(), tmp_path, flag, "train")


def test_large_constants_stay_out_of_the_code(tmp_path):
    model = parse(
        "g (float[30, 30] x) => (y) { wave = Sin(val_1) a = Mul(x, wave) y = Add(a, val_2) }",
        val_1=normal(30, 30),
        val_2=normal(30, 30),
    )
    compiled = compile_model(model, tmp_path, "--forward-only")
    assert_matches(compiled, model, {"x": normal(30, 30)})
    assert set(load_file(compiled / "model.safetensors")) == {"val_2", "folded/Sin#0"}


@pytest.mark.parametrize(
    ("first", "transposed", "warns"),
    [("Gather(a, ids)", False, True), ("MatMul(x, a)", True, True), ("MatMul(x, a)", False, False)],
)
def test_tying_is_suggested_for_copies_that_are_not_clones(first, transposed, warns, tmp_path):
    a = normal(4, 4)
    text = f"g (int64[2] ids, float[2, 4] x) => (y) {{ h = {first} y = MatMul(h, b) }}"
    path = save_model(parse(text, a=a, b=a.T if transposed else a), tmp_path)
    assert ["--tie a=b" in warning for warning in inspect(path)["warnings"]] == [True] * warns
    assert inspect(path, "--tie", "a=b")["warnings"] == []


def test_one_differing_element_is_enough_to_refuse_a_tie(tmp_path):
    a = normal(128, 128)
    b = a.T.copy()
    b[1, 0] += 1
    text = "g (float[2, 128] x) => (y) { h = MatMul(x, a) y = MatMul(h, b) }"
    assert "must be another tensor" in refused(parse(text, a=a, b=b), tmp_path, "--tie", "a=b")
