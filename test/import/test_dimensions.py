"""Ranged dimensions through shape arithmetic, and what a program requires of them."""

import numpy as np
import pytest
from graphs import assert_matches, ints, normal, parse, refused, refused_run

from harness import compile_model, inspect, run, save_model, save_tensors

CONSTANTS = {
    "zero": ints(0),
    "one": ints(1),
    "two": ints(2),
    "three": ints(3),
    "minus": ints(-1),
    "last": ints(2**63 - 1),
    "first": ints(-(2**63)),
    "scalar0": np.int64(0),
    "scalar1": np.int64(1),
    "scalar2": np.int64(2),
    "factor": np.array([1.5], np.float32),
    "tenths": np.array([0.7], np.float32),
    "scales": np.array([1, 1, 0.7, 2], np.float32),
    "margins": ints(0, 0, 2, 1, 0, 0, 1, 3),
    "table": normal(12, 3),
    "filter": normal(3, 2, 3, 2),
}
EXTENTS = "s = Shape(x) n = Gather(s, zero) h = Gather(s, two) w = Gather(s, three) "

BODIES = {
    "flatten": "t = Concat<axis = 0>(n, minus) y = Reshape(x, t)",
    "merge": "hw = Mul(h, w) t = Concat<axis = 0>(minus, two, hw) y = Reshape(x, t)",
    "expand": """t = Concat<axis = 0>(n, minus, minus, minus, three) e = Equal(t, minus)
        u = Where(e, one, t) axis = Add(two, two) v = Unsqueeze(x, axis) y = Expand(v, u)""",
    "slices": """half = Div(h, two) a = Slice(x, half, last, two) back = Neg(two)
        b = Slice(a, minus, first, three, back) y = Slice(b, zero, minus, two)""",
    "positions": "end = Gather(s, scalar2) r = Range(scalar0, end, scalar1) y = Gather(table, r)",
    "float_sizes": """hw = Concat<axis = 0>(h, w) f = Cast<to = 1>(hw) g = Mul(f, factor)
        k = Floor(g) i = Cast<to = 7>(k) t = Concat<axis = 0>(n, two, i)
        y = Resize<mode = "linear">(x, , , t)""",
    "inexact_factor": """f = Cast<to = 1>(h) g = Mul(f, tenths) k = Floor(g) i = Cast<to = 7>(k)
        y = Slice(x, zero, i, two)""",
    "scales": 'y = Resize<mode = "cubic">(x, , scales)',
    "pad_to_multiple": """rest = Mod(w, three) lack = Sub(three, rest) extra = Mod(lack, three)
        p = Concat<axis = 0>(zero, extra) padded = Pad(x, p, , three)
        t = Concat<axis = 0>(n, two, h, minus, three) y = Reshape(padded, t)""",
    "reflect": 'y = Pad<mode = "reflect">(x, margins)',
    "same_padding": 'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 3]>(x, filter)',
    "ceil_mode": """y = AveragePool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 1, 1, 1],
        ceil_mode = 1>(x)""",
    "split": "a, y = Split<axis = 3, num_outputs = 2>(x)",
    "scale_by_extent": "f = Cast<to = 1>(w) r = Sqrt(f) y = Div(x, r)",
    "causal_mask": """t = Concat<axis = 0>(h, w) ones = ConstantOfShape<value = float[1] {1}>(t)
        mask = Trilu(ones, scalar1) y = Mul(x, mask)""",
}


@pytest.mark.parametrize("name", BODIES)
def test_one_object_serves_every_size(name, tmp_path):
    model = parse(f"g (float[n, 2, h, w] x) => (y) {{ {EXTENTS} {BODIES[name]} }}", CONSTANTS)
    ranges = ["--dim", "n=1..3", "--dim", "h=1..12", "--dim", "w=1..9"]
    compiled = compile_model(model, tmp_path, "--forward-only", *ranges)
    for n, h, w in [(1, 3, 4), (3, 12, 9), (2, 10, 5), (2, 7, 6)]:
        assert_matches(compiled, model, {"x": normal(n, 2, h, w)})


def test_names_that_the_graph_equates_become_one(tmp_path):
    model = parse("g (float[a, 2] x, float[b, 2] z) => (y) { y = Add(x, z) }")
    description = inspect(save_model(model, tmp_path), "--dim", "a=1..8", "--dim", "b=2..9")
    assert [tensor["shape"] for tensor in description["inputs"]] == [["a", 2], ["a", 2]]
    compiled = compile_model(
        model, tmp_path, "--forward-only", "--dim", "a=1..8", "--dim", "b=2..9"
    )
    assert_matches(compiled, model, {"x": normal(5, 2), "z": normal(5, 2)})
    assert "'z'" in refused_run(compiled, {"x": normal(5, 2), "z": normal(4, 2)})


@pytest.mark.parametrize(
    ("body", "good", "bad", "cause"),
    [
        ("[pool] y = MaxPool<kernel_shape = [3]>(x)", 3, 2, "window of 3 does not fit"),
        ("t = Concat<axis = 0>(minus, three) [pool] y = Reshape(x, t)", 6, 7, "no multiple of 3"),
        (
            """a = MaxPool<kernel_shape = [2], strides = [2]>(x) b = Concat<axis = 2>(a, a)
               [pool] y = Add(x, b)""",
            6,
            7,
            "do not broadcast",
        ),
        ("[pool] y, i = TopK(x, three)", 3, 2, "k is larger"),
    ],
)
def test_sizes_that_the_model_cannot_take_are_refused_at_entry(body, good, bad, cause, tmp_path):
    model = parse(f"g (float[1, 1, w] x) => (y) {{ {body} }}", CONSTANTS)
    compiled = compile_model(model, tmp_path, "--forward-only", "--dim", "w=1..8")
    assert_matches(compiled, model, {"x": normal(1, 1, good)})
    message = refused_run(compiled, {"x": normal(1, 1, bad)})
    assert "node 'pool'" in message and cause in message


def test_one_error_lists_everything_that_is_unbound(tmp_path):
    model = parse('g (float[batch, "a + b", ?] x, float[] z) => (y) { y = Add(x, z) }')
    message = refused(model, tmp_path)
    for flag in ["--dim batch=N", "--dim 'a + b=MIN..MAX'", "--dim x_dim2=N", "--shape z=DIMS"]:
        assert flag in message
    assert inspect(tmp_path / "model.onnx")["unbound_dimensions"] == ["batch", "a + b", "x_dim2"]
    flags = ["--dim=batch=1..4", "--dim=a + b=3", "--dim=x_dim2=batch", "--shape=z=3,1"]
    assert inspect(tmp_path / "model.onnx", *flags)["outputs"][0]["shape"] == ["batch", 3, "batch"]


@pytest.mark.parametrize(
    ("shape", "flags", "cause"),
    [
        ("batch, 4", ["--dim", "size=3"], "no input has a dimension 'size'; they have 'batch'"),
        ("batch, 4", ["--dim", "batch=1..4"], "unless 'batch' is always 2"),
        ("batch, 4", ["--dim", "batch=3"], "cannot reshape [3, 4] to [2, 4]"),
        ("batch, 4", ["--dim", "batch=3", "--batch", "4..5"], "no size fits"),
        ("2, 4", ["--shape", "z=2"], "no input 'z'"),
        ("2, 4", ["--input-grad", "z"], "no input 'z'"),
    ],
)
def test_options_that_do_not_fit_are_refused(shape, flags, cause, tmp_path):
    model = parse(f"g (float[{shape}] x) => (y) {{ y = Reshape(x, t) }}", t=ints(2, 4))
    assert cause in refused(model, tmp_path, *flags)


def test_an_input_that_determines_a_shape_must_be_fixed(tmp_path):
    model = parse("g (float[6] x, int64[2] t) => (y) { y = Reshape(x, t) }")
    assert "--const" in refused(model, tmp_path)
    constants = save_tensors({"t": ints(3, 2)}, tmp_path / "t.safetensors")
    compiled = compile_model(model, tmp_path, "--forward-only", "--const", constants)
    assert run(compiled, {"x": normal(6)})["y"].shape == (3, 2)


def test_an_index_out_of_range_names_the_node_and_the_value(tmp_path):
    model = parse("g (int64[3] ids) => (y) { [lookup] y = Gather(table, ids) }", CONSTANTS)
    compiled = compile_model(model, tmp_path)
    assert_matches(compiled, model, {"ids": ints(11, -12, 0)})
    message = refused_run(compiled, {"ids": ints(1, 12, 0)})
    assert "'ids'" in message and "12" in message
