"""MoE and QMoE against ONNX Runtime, and against NumPy for what that has only on CUDA."""

import numpy as np
import pytest
from graphs import RANDOM, assert_matches, assert_trains, normal, parse, refused, trainable
from onnx import helper

from harness import compile_model, gradc, inspect, run, save_model

EXPERTS, WIDTH, INNER = 5, 32, 64
SWIGLU = {
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
    "activation_alpha": 1.702,
    "activation_beta": 1.0,
    "swiglu_limit": 1.5,
    "normalize_routing_weights": 1,
}
LAYERS = ["fc1", "fc2", "fc3"]
INPUTS = {
    "MoE": [f"{layer}.{part}" for layer in LAYERS for part in ("weight", "bias")],
    "QMoE": [f"{layer}.{part}" for layer in LAYERS for part in ("weight", "scales", "bias")]
    + [f"{layer}.zeros" for layer in LAYERS]
    + ["shares"],
}


def shapes_of(attributes, third=False, experts=EXPERTS, width=WIDTH, inner=INNER):
    first = (experts, inner * (2 if attributes.get("swiglu_fusion") else 1), width)
    return {"fc1": first, "fc2": (experts, width, inner)} | ({"fc3": first} if third else {})


def float_weights(shapes):
    weights = {f"{layer}.weight": normal(*shape) / 4 for layer, shape in shapes.items()}
    return weights | {f"{layer}.bias": normal(*shape[:2]) for layer, shape in shapes.items()}


def packed_weights(shapes, bits, block=None, zeros=False):
    weights = {}
    for layer, (experts, outputs, inputs) in shapes.items():
        blocks = (experts, outputs, inputs // block) if block else (experts, outputs)
        codes = (experts, outputs, inputs * bits // 8)
        weights[f"{layer}.weight"] = RANDOM.integers(0, 256, codes, np.uint8)
        weights[f"{layer}.scales"] = np.float32(RANDOM.uniform(0.3, 0.8, blocks) / 2**bits)
        weights[f"{layer}.bias"] = normal(experts, outputs)
        if zeros:
            packed = (*blocks[:-1], -(-blocks[-1] * bits // 8))
            weights[f"{layer}.zeros"] = RANDOM.integers(0, 256, packed, np.uint8)
    return weights


def mixture(op, weights, inputs, **attributes):
    declared = ", ".join(f"float{list(value.shape)} {name}" for name, value in inputs.items())
    model = parse(f"g ({declared}) => (y) {{}}", weights)
    names = ["x", "logits", *(name if name in weights | inputs else "" for name in INPUTS[op])]
    attributes = {"k": 2, "activation_type": "relu"} | attributes
    model.graph.node.append(
        helper.make_node(op, names, ["y"], "experts", domain="com.microsoft", **attributes)
    )
    return model


def tokens():
    """No token chooses the first expert."""
    logits = normal(6, EXPERTS)
    logits[:, 0] -= 9
    return {"x": normal(2, 3, WIDTH), "logits": logits}


@pytest.mark.parametrize("attributes", [{"activation_type": "gelu", "k": 3}, SWIGLU])
def test_float_experts_match_onnx_runtime_and_train(attributes, tmp_path):
    weights, inputs = float_weights(shapes_of(attributes)), tokens()
    model = mixture("MoE", weights, inputs, **attributes)
    assert trainable(model, tmp_path) == weights.keys()
    assert_trains(model, tmp_path, inputs)


@pytest.mark.parametrize(
    ("bits", "block", "zeros", "shares"),
    [(4, 32, False, False), (4, 16, True, True), (4, None, True, False), (8, None, False, False)],
)
def test_packed_experts_match_onnx_runtime_and_pass_gradients(bits, block, zeros, shares, tmp_path):
    inputs = tokens() | ({"shares": np.abs(normal(6, EXPERTS))} if shares else {})
    weights = packed_weights(shapes_of(SWIGLU), bits, block, zeros)
    attributes = SWIGLU | {"expert_weight_bits": bits} | ({"block_size": block} if block else {})
    assert_trains(mixture("QMoE", weights, inputs, **attributes), tmp_path, inputs)


def test_equal_logits_choose_the_last_experts_as_onnx_runtime_does(tmp_path):
    inputs = tokens() | {"logits": np.float32(RANDOM.integers(0, 2, (6, EXPERTS)))}
    model = mixture("MoE", float_weights(shapes_of({})), inputs)
    assert_matches(compile_model(model, tmp_path, "--forward-only"), model, inputs)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


def top_two(logits):
    return {e: np.exp(logits[e]) / np.exp(logits).sum() for e in np.argsort(-logits)[:2]}


def sparse_mixer(logits):
    shares = {}
    for best in np.argsort(-logits)[:2]:
        close = [
            other
            for e, other in enumerate(logits)
            if e not in shares and logits[best] - other <= 0.02 * max(abs(other), logits[best])
        ]
        shares[best] = np.exp(logits[best]) / np.exp(close).sum()
    return shares


@pytest.mark.parametrize(
    ("attributes", "third", "router", "activate"),
    [
        (
            {"activation_type": "silu", "use_sparse_mixer": 1},
            True,
            sparse_mixer,
            lambda gate, up: gate * sigmoid(gate) * up,
        ),
        (
            {"activation_type": "swiglu", "swiglu_limit": 1.0, "swiglu_limit_after_activation": 1},
            True,
            top_two,
            lambda gate, up: np.minimum(gate * sigmoid(gate), 1) * np.clip(up, -1, 1),
        ),
        (
            {"activation_type": "geglu", "swiglu_fusion": 2},
            False,
            top_two,
            lambda both: gelu(both[:INNER]) * both[INNER:],
        ),
        ({"activation_type": "relu2"}, False, top_two, lambda x: np.maximum(x, 0) ** 2),
    ],
)
def test_forms_that_onnx_runtime_has_only_for_cuda(attributes, third, router, activate, tmp_path):
    shapes = shapes_of(attributes, third)
    weights, inputs = float_weights(shapes), tokens()
    # Some logits are close enough for the sparse mixer to weigh them.
    inputs["logits"] = 3 + inputs["logits"] / 10

    def layer(name, expert, x):
        return weights[f"{name}.weight"][expert] @ x + weights[f"{name}.bias"][expert]

    wanted = [
        sum(
            share * layer("fc2", e, activate(*(layer(n, e, x) for n in shapes if n != "fc2")))
            for e, share in router(logits).items()
        )
        for x, logits in zip(inputs["x"].reshape(-1, WIDTH), inputs["logits"], strict=True)
    ]
    model = mixture("MoE", weights, inputs, **attributes)
    actual = run(compile_model(model, tmp_path, "--forward-only"), inputs)["y"]
    np.testing.assert_allclose(actual.reshape(-1, WIDTH), wanted, 1e-4, 1e-4)


def test_work_and_memory_follow_the_experts_that_are_chosen(tmp_path):
    experts, count, width = 32, 64, 128
    weights = packed_weights(shapes_of({}, False, experts, width, width), 4, 32)
    inputs = {"x": normal(count, width), "logits": normal(count, experts)}
    model = mixture("QMoE", weights, inputs, block_size=32, normalize_routing_weights=1)
    compiled = compile_model(model, tmp_path, "--loss", "mse")
    description = inspect(compiled)
    held = {row["name"]: row["type"] for row in description["parameters"]}
    assert held["fc1.weight"] == held["fc2.weight"] == "uint8"
    assert description["memory"]["workspace_bytes"] < experts * width * width * 4 / 2

    plan = gradc("compile", tmp_path / "model.onnx", "--loss", "mse", "--emit", "plan").stdout
    products = [
        kernel for kernel in plan.split("plan.kernel @") if kernel.startswith("contraction")
    ]
    # Both layers forward, and then the first again and the second backward, for the first's bias.
    assert len(products) == 4
    assert all(f"?experts[0, {count}]" in kernel.splitlines()[0] for kernel in products)
    assert all("plan.dequantized" in kernel for kernel in products)


def test_samples_are_followed_through_the_experts(tmp_path):
    model = parse(
        """g (float[time, batch, 32] x) => (y) {
            sums = CumSum(x, zero) rows = Flatten<axis = 2>(sums) logits = MatMul(rows, router)
            y = com.microsoft.MoE<k = 2>(sums, logits, "fc1.weight", , "fc2.weight")
        }""",
        float_weights(shapes_of({})),
        router=normal(WIDTH, EXPERTS),
        zero=np.int64(0),
    )
    description = inspect(save_model(model, tmp_path), "--dim", "time=1..4", "--dim", "batch=1..3")
    assert [row["sample_axis"] for row in description["inputs"] + description["outputs"]] == [1, 1]


@pytest.mark.parametrize(
    ("attributes", "warning"),
    [({}, "normalizes its routing weights"), ({"use_sparse_mixer": 1}, "ignores use_sparse_mixer")],
)
def test_a_warning_tells_where_onnx_runtime_differs_on_the_cpu(attributes, warning, tmp_path):
    model = mixture("QMoE", packed_weights(shapes_of({}), 4), tokens(), **attributes)
    [message] = inspect(save_model(model, tmp_path))["warnings"]
    assert warning in message


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"k": 6}, "k is more than the number of experts"),
        ({"quant_type": "fp4"}, "only integer weights"),
        ({"expert_weight_bits": 3}, "2, 4 or 8 bits"),
        ({"fc2_expert_weight_bits": 8}, "fc2.weight"),
        ({"block_size": 16}, "fc1.scales"),
        ({"weights_prepacked": 1}, "export the model for the CPU"),
        ({"activation_type": "swiglu"}, "needs either fc3 or a swiglu_fusion"),
        ({"use_sparse_mixer": 1, "k": 3}, "needs k = 2"),
    ],
)
def test_refusals(attributes, cause, tmp_path):
    model = mixture("QMoE", packed_weights(shapes_of({}), 4), tokens(), **attributes)
    message = refused(model, tmp_path)
    assert "node 'experts'" in message
    assert cause in message
