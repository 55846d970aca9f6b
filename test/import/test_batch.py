"""--batch on models that were exported for one batch size. ONNX Runtime runs those as they are."""

import numpy as np
import onnx
import pytest
from graphs import expected, ints, normal, parse, refused

from harness import compile_model, gradc, inspect, run, save_model

LSTM = {"w": normal(1, 8, 4), "r": normal(1, 8, 2)}


def freeable(b):
    """The nodes and the initializers of models that take x[b, 3, 4]."""
    rows = np.arange(b).reshape(b, 1)
    return {
        "flatten": ("f = Reshape(x, s) y = MatMul(f, w)", {"s": ints(b, -1), "w": normal(12, 2)}),
        "heads": (
            """t = Transpose<perm = [1, 0, 2]>(x) h = Reshape(t, heads)
            q = Transpose<perm = [1, 0, 2]>(h) k = Transpose<perm = [1, 2, 0]>(h)
            a = MatMul(q, k) m = Add(a, mask) p = Softmax(m) v = MatMul(p, q)
            u = Transpose<perm = [1, 0, 2]>(v) f = Reshape(u, flat) g = Gemm(f, w)
            z = Reshape(g, back) y = Transpose<perm = [1, 0, 2]>(z)""",
            {
                "heads": ints(3, 2 * b, 2),
                "mask": np.tile(normal(2, 3, 3), (b, 1, 1)),
                "flat": ints(3 * b, 4),
                "w": normal(4, 5),
                "back": ints(3, b, 5),
            },
        ),
        "class token": (
            "e = Expand(token, s) y = Concat<axis = 1>(e, x)",
            {"token": normal(1, 1, 4), "s": ints(b, 1, 4)},
        ),
        "first state": (
            """t = Transpose<perm = [1, 0, 2]>(x)
            all, h = LSTM<hidden_size = 2>(t, w, r, "", "", h0, h0)
            y = Reshape(h, s)""",
            LSTM | {"h0": np.tile(normal(1, 1, 2), (1, b, 1)), "s": ints(b, 2)},
        ),
        "expand": (
            "u = Unsqueeze(x, one) y = Expand(u, s)",
            {"one": ints(1), "s": ints(b, 2, 3, 4)},
        ),
        "resize": (
            'u = Unsqueeze(x, one) y = Resize<mode = "linear">(u, "", "", s)',
            {"one": ints(1), "s": ints(b, 1, 5, 7)},
        ),
        "tuples": ("y = GatherND(x, i)", {"i": np.c_[rows, np.full(b, 2)]}),
        "flat indices": ("f = Flatten<axis = 2>(x) y = Gather(f, i)", {"i": 3 * rows + [2, 0]}),
        "dropout": ("y = Dropout(x, p)", {"p": np.float32(0.5)}),
    }


def model_of(nodes, initializers, b, **options):
    model = parse(f"g (float[{b}, 3, 4] x) => (y) {{ {nodes} }}", initializers, **options)
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def export_of(compiled):
    path = compiled.parent / "freed.onnx"
    gradc("export", compiled, "--checkpoint", compiled / "model.safetensors", "-o", path)
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


@pytest.mark.parametrize("b", [1, 2])
@pytest.mark.parametrize("name", freeable(1))
def test_any_batch_gives_what_the_exported_size_gives(name, b, tmp_path):
    model = model_of(*freeable(b)[name], b)
    x = normal(6, 3, 4)
    wanted = np.concatenate([expected(model, {"x": part})["y"] for part in np.split(x, 6 // b)])
    frozen = ["--freeze", "*"] if name in ("heads", "first state") else []
    compiled = compile_model(model, tmp_path, "--batch", "1..5", "--forward-only", *frozen)
    np.testing.assert_allclose(
        run(compiled, {"x": x[:5]})["y"], wanted[:5], 1e-4, 1e-5, strict=True
    )
    np.testing.assert_allclose(expected(export_of(compiled), {"x": x})["y"], wanted, 1e-4, 1e-5)


def test_a_repeated_parameter_gets_the_gradient_of_every_sample(tmp_path):
    compiled = compile_model(model_of(*freeable(2)["class token"], 2), tmp_path, "--batch", "1..5")
    seed = normal(5, 4, 4)
    result = run(compiled, {"x": normal(5, 3, 4), "grad/y": seed}, "--gradients")
    np.testing.assert_allclose(result["grad/token"][0, 0], seed[:, 0].sum(0), 1e-5, 1e-5)


def test_a_squeeze_keeps_the_samples_apart(tmp_path):
    nodes = "m = ReduceMean(x, one) s = Squeeze(m) y = MatMul(s, w)"
    model = model_of(nodes, {"one": ints(1), "w": normal(4, 2)}, 1)
    compiled = compile_model(model, tmp_path, "--batch", "1..5", "--forward-only")
    x = normal(3, 3, 4)
    wanted = np.stack([expected(model, {"x": one[None]})["y"] for one in x])
    np.testing.assert_allclose(run(compiled, {"x": x})["y"], wanted, 1e-5, 1e-5)
    np.testing.assert_allclose(expected(export_of(compiled), {"x": x[:1]})["y"], wanted[:1], 1e-5)


@pytest.mark.parametrize(
    ("nodes", "b", "cause"),
    [
        ("[bad] m = ReduceMean(x, zero) y = Sub(x, m)", 1, "works across the samples"),
        ("[bad] m = ReduceMax(x) y = Div(x, m)", 1, "works across the samples"),
        ("[bad] y = Softmax<axis = 0>(x)", 2, "works across the samples"),
        ("[bad] y = CumSum(x, first)", 1, "works across the samples"),
        ("[bad] y = Gather(x, first)", 1, "works across the samples"),
        ("[bad] y = Concat<axis = 0>(x, x)", 1, "works across the samples"),
        ("f = Flatten(x) [bad] y = Gemm<transB = 1>(f, f)", 1, "pairs one sample with another"),
        ("f = Flatten(x) [bad] y = Gemm<transA = 1>(f, f)", 1, "works across the samples"),
        ("[bad] y = Squeeze(x, zero)", 1, "depends on that size"),
        ("s = Squeeze(x) [bad] y = Softmax<axis = 1>(s)", 1, "dropped the axis of the samples"),
        ("[bad] y = Add(x, each)", 2, "may differ from one sample to the next"),
        ("[bad] y = Reshape(x, across)", 2, "holds whole samples"),
        ("s = Size(x) n = Cast<to = 1>(s) [bad] y = Div(x, n)", 1, "the number or the order"),
        ("[bad] all, y = LSTM<hidden_size = 2>(x, w, r)", 1, "works across the samples"),
    ],
)
def test_the_node_that_joins_samples_is_named(nodes, b, cause, tmp_path):
    stored = LSTM | {
        "zero": ints(0),
        "first": np.int64(0),
        "each": normal(2, 3, 4),
        "across": ints(3, 8),
    }
    # Among two samples it shows that another axis would do.
    axis = ["--sample-axis", "0"] if b == 2 else []
    message = refused(model_of(nodes, stored, b), tmp_path, "--batch", "1..4", *axis)
    assert f"batch size fixed at {b}, and node 'bad'" in message and cause in message


def test_a_loss_and_batch_statistics_may_combine_samples(tmp_path):
    nodes = """n, m, v = BatchNormalization<training_mode = 1>(x, a, a, mean, var)
        y = ReduceMean<keepdims = 0>(n)"""
    stored = {"a": normal(3), "mean": normal(3), "var": np.ones(3, np.float32)}
    model = model_of(nodes, stored, 1)
    assert "ReduceMean" in refused(model, tmp_path, "--batch", "1..4")
    compiled = compile_model(model, tmp_path, "--batch", "1..4", "--loss", "output:y")
    assert inspect(compiled)["inputs"][0]["shape"] == ["batch", 3, 4]


def test_other_dimensions_and_inputs_without_samples_stay(tmp_path):
    text = """g (float[1, length, 4] x, float[4, 2] table) => (float[1, length, 2] y) {
        f = Reshape(x, flat) m = MatMul(f, table) y = Reshape(m, back) }"""
    model = parse(text, flat=ints(-1, 4), back=ints(1, -1, 2))
    assert inspect(save_model(model, tmp_path), "--batch", "1..3")["unbound_dimensions"] == [
        "length"
    ]
    compiled = compile_model(model, tmp_path, "--batch", "1..3", "--dim", "length=1..5")
    inputs = {"x": normal(3, 5, 4), "table": normal(4, 2)}
    np.testing.assert_allclose(
        run(compiled, inputs)["y"], inputs["x"] @ inputs["table"], 1e-5, 1e-5
    )
    inputs["x"] = normal(7, 9, 4)
    freed = expected(export_of(compiled), inputs)["y"]
    np.testing.assert_allclose(freed, inputs["x"] @ inputs["table"], 1e-5, 1e-5)
