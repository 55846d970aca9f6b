"""If, Loop, Scan and local functions."""

import numpy as np
import pytest
from graphs import assert_matches, assert_trains, normal, parse, refused
from onnx import numpy_helper

from harness import compile_model, gradc, run, save_model

STEP = """step (int64 i, bool going, float[2, 3] h) => (bool again, float[2, 3] next) {{
    product = MatMul(h, w) next = Tanh(product) {condition}
}}"""


@pytest.mark.parametrize("condition", [True, False])
def test_if_on_a_condition_known_only_at_run_time(condition, tmp_path):
    model = parse(
        """g (bool c, float[2, 3] x) => (y) {
            y = If(c) <then_branch = a () => (float[2, 3] t) { p = MatMul(x, w) t = Tanh(p) },
                       else_branch = b () => (float[2, 3] e) { e = Mul(x, x) }>
        }""",
        w=normal(3, 3),
    )
    assert_trains(model, tmp_path, {"c": np.array(condition), "x": normal(2, 3)})


def test_a_loop_over_a_ranged_axis_indexes_it_and_stacks(tmp_path):
    model = parse(
        """g (float[t, 3] x) => (last, all) {
            s = Shape(x) trips = Gather(s, zero)
            last, all = Loop(trips, yes, start) <body = step (int64 i, bool going, float[3] h)
                    => (bool again, float[3] next, float[3] each) {
                row = Gather(x, i) product = MatMul(h, w) sum = Add(product, row) next = Tanh(sum)
                again = Identity(going) each = Mul(next, next)
            }>
        }""",
        w=normal(3, 3),
        start=normal(3),
        zero=np.int64(0),
        yes=True,
    )
    assert_trains(model, tmp_path, {"x": normal(5, 3)}, "--dim", "t=1..7")


@pytest.mark.parametrize(("trips", "stop"), [(5, 2), (3, 9), (0, 9), (99, 99)])
def test_a_loop_may_stop_early_within_its_bound(trips, stop, tmp_path):
    body = STEP.format(condition="again = Less(i, stop)")
    model = parse(
        f"""g (int64 trips, int64 stop, float[2, 3] x) => (y) {{
            bounded = Min(trips, most) y = Loop(bounded, yes, x) <body = {body}>
        }}""",
        w=normal(3, 3) / 2,
        most=np.int64(6),
        yes=True,
    )
    inputs = {"trips": np.array(trips), "stop": np.array(stop), "x": normal(2, 3)}
    assert_trains(model, tmp_path, inputs)


@pytest.mark.parametrize(
    ("limit", "start", "condition"),
    [
        # As tf2onnx writes a recurrent layer of Keras.
        (
            "length",
            "Less(zero, length)",
            """a = Cast<to = 1>(i) b = Cast<to = 1>(later) end = Cast<to = 1>(length)
            c = Less(a, end) d = Less(b, end) again = And(c, d)""",
        ),
        (
            "endless",
            "Identity(yes)",
            "s = Shape(x) end = Gather(s, zero) again = Greater(end, later)",
        ),
        ("", "Identity(yes)", "done = GreaterOrEqual(later, length) again = Not(done)"),
        ("length", "Identity(yes)", "left = Sub(one, i) again = LessOrEqual(zero, left)"),
    ],
)
def test_a_loop_with_a_counter_for_its_condition_stacks(limit, start, condition, tmp_path):
    model = parse(
        f"""g (float[t, 3] x) => (last, all) {{
            shape = Shape(x) length = Gather(shape, zero) begin = {start}
            count, last, all = Loop({limit}, begin, zero, state) <body = step (
                    int64 i, bool going, int64 time, float[3] h)
                    => (bool again, int64 later, float[3] next, float[3] each) {{
                row = Gather(x, time) product = MatMul(h, w) sum = Add(product, row)
                next = Tanh(sum) each = Identity(next) later = Add(time, one) {condition}
            }}>
        }}""",
        w=normal(3, 3),
        state=normal(3),
        zero=np.int64(0),
        one=np.int64(1),
        endless=np.int64(2**63 - 1),
        yes=True,
    )
    assert_trains(model, tmp_path, {"x": normal(5, 3)}, "--dim", "t=1..7")
    for length in (1, 7):
        assert_matches(tmp_path / "compiled", model, {"x": normal(length, 3)})


def test_scan_in_both_directions_along_other_axes(tmp_path):
    model = parse(
        """g (float[3] h, float[3, 4] x, float[4, 3] z) => (last, all) {
            last, all = Scan<num_scan_inputs = 2, scan_input_axes = [1, 0], scan_output_axes = [-1],
                scan_input_directions = [1, 0], scan_output_directions = [1],
                body = step (float[3] s, float[3] a, float[3] b) => (float[3] next, float[3] each) {
                    m = Mul(s, a) next = Add(m, b) each = Sin(next)
                }>(h, x, z)
        }"""
    )
    assert_trains(model, tmp_path, {"h": normal(3), "x": normal(3, 4), "z": normal(4, 3)})


@pytest.mark.parametrize(
    ("call", "condition", "cause"),
    [
        ("y = Loop(, yes, x)", "again = Less(i, trips)", "a loop must be bounded"),
        ("y = Loop(trips, yes, x)", "again = Identity(going)", "'trips' has no bound"),
    ],
)
def test_a_loop_without_a_bound_is_refused(call, condition, cause, tmp_path):
    body = STEP.format(condition=condition)
    text = f"g (int64 trips, float[2, 3] x) => (y) {{ {call} <body = {body}> }}"
    assert cause in refused(parse(text, w=normal(3, 3), yes=True), tmp_path)


def test_a_recurrent_layer_is_not_unrolled(tmp_path):
    def lines(steps):
        text = f"g (float[{steps}, 2, 4] x) => (y) {{ y = LSTM<hidden_size = 3>(x, w, r) }}"
        path = save_model(parse(text, w=normal(1, 12, 4), r=normal(1, 12, 3)), tmp_path)
        return gradc("compile", path, "--emit", "graph").stdout.count("\n")

    assert lines(5) == lines(5000)


def test_each_iteration_and_node_drops_other_elements(tmp_path):
    model = parse(
        """g (float[400] x) => (first, second) {
            first, second = Loop(three, ) <body = step (int64 i, bool going) => (bool again, a, b) {
                again = Identity(going) a = Dropout(x, half, yes) b = Dropout(x, half, yes)
            }>
        }""",
        three=np.int64(3),
        half=np.float32(0.5),
        yes=True,
    )
    inputs = {"x": np.ones(400, np.float32), "grad/first": np.ones((3, 400), np.float32)}
    result = run(compile_model(model, tmp_path, "--input-grad", "x"), inputs, "--gradients")
    masks = np.concatenate([result["first"], result["second"]])
    assert np.abs(np.corrcoef(masks) - np.eye(6)).max() < 0.2
    np.testing.assert_array_equal(result["grad/x"], result["first"].sum(0))


def test_functions_nest_and_pass_attributes(tmp_path):
    model = parse(
        """g (float[2, 3] x) => (y) { a = own.layer<slope = 0.3>(x, w) y = own.layer(a, w, bias) }
        <domain: "own", opset_import: ["": 21, "own": 1]>
        layer <slope: float = 0.7> (x, w, b) => (y) {
            a = Gemm(x, w, b) y = own.leaky<alpha: float = @slope>(a)
        }
        <domain: "own", opset_import: ["": 21]>
        leaky <alpha> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }""",
        w=normal(3, 3),
        bias=normal(3),
    )
    x = normal(2, 3)
    w, bias = (numpy_helper.to_array(tensor) for tensor in model.graph.initializer)
    a = np.where(x @ w > 0, x @ w, 0.3 * x @ w) @ w + bias
    result = run(compile_model(model, tmp_path), {"x": x, "grad/y": a * 0 + 1}, "--gradients")
    np.testing.assert_allclose(result["y"], np.where(a > 0, a, 0.7 * a), 1e-5, 1e-6)
    np.testing.assert_allclose(result["grad/bias"], np.where(a > 0, 1, 0.7).sum(0), 1e-5)


def test_nodes_need_not_be_sorted(tmp_path):
    model = parse("g (float[3] x) => (y) { y = Add(a, b) b = Sin(a) a = Exp(x) }")
    assert_matches(compile_model(model, tmp_path, "--forward-only"), model, {"x": normal(3)})
