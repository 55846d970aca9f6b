"""Shapes that depend on data, against ONNX Runtime and finite differences."""

import numpy as np
import pytest
from graphs import assert_matches, assert_trains, ints, normal, parse, refused, refused_run

from harness import compile_model

CONSTANTS = {"zero": np.float32(0), "first": ints(0), "second": ints(1), "at": np.int64(0)}
CHOSEN = "column = ReduceSum<keepdims = 0>(x, second) mask = Greater(column, limit)"
ROWS = f"{CHOSEN} found = NonZero(mask) rows = Transpose(found)"
GRAPHS = {
    "places": "mask = Greater(x, limit) y = NonZero(mask)",
    "rows by a mask": f"{CHOSEN} kept = Compress<axis = 0>(x, mask) y = MatMul(kept, w)",
    "elements by a mask": """mask = Greater(x, limit) found = NonZero(mask)
        at_each = Transpose(found)
        kept = GatherND(x, at_each) squares = Mul(kept, kept) y = ReduceSum(squares)""",
    "assignment by a mask": f"""{ROWS} kept = GatherND(x, rows) new = MatMul(kept, w)
        y = ScatterND(x, rows, new)""",
    "two extents": f"""{ROWS} kept = GatherND(x, rows) others = Not(mask)
        rest = Compress<axis = 0>(x, others) turned = Transpose(rest) y = MatMul(kept, turned)""",
    "joined again": f"""{ROWS} kept = GatherND(x, rows) all = Concat<axis = 0>(kept, x)
        z = MatMul(all, w) y = Softmax<axis = 0>(z)""",
    "a slice by a count": f"""{CHOSEN} ones = Cast<to = 7>(mask) count = ReduceSum(ones)
        kept = Slice(x, first, count) y = MatMul(kept, w)""",
    "a shape by a count": f"""{CHOSEN} ones = Cast<to = 7>(mask) count = ReduceSum(ones)
        shape = Concat<axis = 0>(count, second, second) y = Expand(w, shape)""",
    "distinct values": """rounded = Round(x) codes = Cast<to = 7>(rounded)
        values, firsts, groups, counts = Unique(codes) sizes = Cast<to = 1>(counts)
        each = Gather(sizes, groups) flat = Flatten<axis = 0>(x) y = Mul(flat, each)""",
}


def graph(name, rows="n"):
    text = f"g (float[{rows}, 3] x, float limit) => (y) {{ {GRAPHS[name]} }}"
    return parse(text, CONSTANTS, w=normal(3, 3))


def inputs(rows, limit):
    return {"x": normal(rows, 3), "limit": np.array(limit, np.float32)}


@pytest.mark.parametrize("name", GRAPHS)
def test_outputs_and_gradients(name, tmp_path):
    model = graph(name)
    assert_trains(model, tmp_path, inputs(7, 0), "--dim", "n=1..40")
    for rows, limit in [(1, -9), (40, -9), (40, 9), (23, 0.5)]:
        assert_matches(tmp_path / "compiled", model, inputs(rows, limit))


LOOP = """g (float[3] x, float limit) => (last, all) {{
    last, all = Loop({most}, yes, x) <body = step (int64 i, bool going, float[3] h)
            => (bool again, float[3] next, float[3] each) {{
        squares = Mul(h, h) size = ReduceSum<keepdims = 0>(squares) again = Less(size, limit)
        next = Mul(h, gain) each = MatMul(next, w)
    }}>
}}"""


def growing(most):
    weights = {"gain": np.float32([1.5, 1.3, 1.4]), "w": normal(3, 3)}
    return parse(LOOP.format(most=most), weights, most=np.int64(12), yes=True)


@pytest.mark.parametrize(("most", "flags"), [("most", []), ("", ["--max-iterations", "12"])])
def test_a_loop_that_stops_early_stacks_what_it_ran(most, flags, tmp_path):
    start = {"x": np.float32([1, 0.5, -1])}
    model = growing(most)
    assert_trains(model, tmp_path, start | {"limit": np.array(30, np.float32)}, *flags)
    for limit in (0, 500):
        stop = {"limit": np.array(limit, np.float32)}
        assert_matches(tmp_path / "compiled", model, start | stop)


def test_a_loop_that_outruns_its_stated_bound_is_an_error(tmp_path):
    assert "--max-iterations" in refused(growing(""), tmp_path)
    compiled = compile_model(growing(""), tmp_path, "--forward-only", "--max-iterations", 3)
    endless = {"x": np.float32([1, 1, 1]), "limit": np.array(1e9, np.float32)}
    assert "--max-iterations" in refused_run(compiled, endless)


def test_a_loss_needs_labels_of_a_known_shape(tmp_path):
    message = refused(graph("rows by a mask", 5), tmp_path, "--loss", "mse")
    assert "'y'" in message and "depends on data" in message
