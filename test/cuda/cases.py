"""Models that reach each kind of kernel, for the emulator and for a real GPU."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper

from cli import small_models
from cli.small_models import model
from harness import ROOT
from random_graphs.random_graph import RANGES, RandomGraph, random_inputs

LOSS = ["--loss", "cross-entropy"]
TRAINING = ["--steps", "4", "--no-shuffle", "--lr", "0.01", "--epsilon", "1e-3"]


@dataclass
class Case:
    model: onnx.ModelProto
    flags: list
    inputs: dict
    tolerance: float = 1e-4  # of a tensor's norm
    cuda_flags: tuple = ()

    @property
    def training(self):
        """The flags of a short run on the one batch, if it can be trained on."""
        labels = self.inputs.get("labels")
        return [] if labels is None else [*TRAINING, "--batch-size", str(len(labels))]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def below(limit, *shape):
    return np.random.default_rng([limit, *shape]).integers(limit, size=shape)


def ints(**values):
    return {name: np.array(value, np.int64) for name, value in values.items()}


def dropout_and_batch_norm():
    return Case(small_models.noisy(), small_models.CLASSIFY, small_models.samples(13))


def convolutions():
    inputs = {"image": normal(3, 1, 28, 28), "labels": below(10, 3)}
    return Case(onnx.load(ROOT / "examples" / "cnn.onnx"), [*LOSS, "--batch", "1..8"], inputs)


def attention():
    text = """attention (float[batch, length, 8] x) => (y) {
        n = LayerNormalization(x, gain, shift)
        a = MatMul(n, wq) b = Reshape(a, heads) q = Transpose<perm = [0, 2, 1, 3]>(b)
        c = MatMul(n, wk) d = Reshape(c, heads) k = Transpose<perm = [0, 2, 3, 1]>(d)
        e = MatMul(n, wv) f = Reshape(e, heads) v = Transpose<perm = [0, 2, 1, 3]>(f)
        scores = MatMul(q, k) weights = Softmax(scores) mixed = MatMul(weights, v)
        g = Transpose<perm = [0, 2, 1, 3]>(mixed) h = Reshape(g, merged) y = Add(h, x)
    }"""
    shapes = ints(heads=[0, 0, 2, 4], merged=[0, 0, 8])
    weights = {"gain": (8,), "shift": (8,), "wq": (8, 8), "wk": (8, 8), "wv": (8, 8)}
    flags = [*LOSS, "--dim", "batch=1..2", "--dim", "length=1..300"]
    inputs = {"x": normal(2, 77, 8), "labels": below(8, 2, 77)}
    return Case(model(text, shapes, **weights), flags, inputs)


def layers_in_bfloat16():
    """Joined products, rotary embeddings, an adapter, and sizes that are padded."""
    text = """layers (float[batch, 33, 48] x) => (y) {
        a = MatMul(x, wq) a1 = Add(a, bq) b = MatMul(x, wk) b1 = Add(b, bk)
        c = MatMul(x, wv) c1 = Add(c, bv) low = MatMul(x, down) more = MatMul(low, up)
        a2 = Add(a1, more) a3 = Reshape(a2, heads) q = Transpose<perm = [0, 2, 1, 3]>(a3)
        left, right = Split<axis = 3>(q) negated = Neg(right)
        turned = Concat<axis = 3>(negated, left)
        straight = Mul(q, cosine) across = Mul(turned, sine) rotated = Add(straight, across)
        b2 = Reshape(b1, heads) k = Transpose<perm = [0, 2, 3, 1]>(b2)
        c2 = Reshape(c1, heads) v = Transpose<perm = [0, 2, 1, 3]>(c2)
        scores = MatMul(rotated, k) scaled = Mul(scores, scale) weights = Softmax(scaled)
        mixed = MatMul(weights, v) g = Transpose<perm = [0, 2, 1, 3]>(mixed) h = Reshape(g, merged)
        wide = MatMul(h, w1) shifted = Add(wide, shift) bent = Tanh(shifted) y = MatMul(bent, w2)
    }"""
    constants = ints(heads=[0, 0, 2, 32], merged=[0, 0, 64]) | {"scale": np.float32(0.05)}
    angles = normal(33, 32)
    constants |= {"cosine": np.cos(angles), "sine": np.sin(angles)}
    shapes = {f"w{x}": (48, 64) for x in "qkv"} | {f"b{x}": (64,) for x in "qkv"}
    shapes |= {"down": (48, 8), "up": (8, 64), "w1": (64, 515), "shift": (515,), "w2": (515, 5)}
    flags = [*LOSS, "--dim", "batch=1..16", "--precision", "bf16"]
    inputs = {"x": normal(2, 33, 48) / 8, "labels": below(5, 2, 33)}
    return Case(model(text, constants, **shapes), flags, inputs, 5e-2)


def tied_output_loss():
    text = """predicts (int64[batch] ids) => (y) {
        rows = Gather(table, ids) hidden = Tanh(rows) y = Gemm<transB = 1>(hidden, table)
    }"""
    inputs = {"ids": below(9, 11), "labels": below(16411, 11)}
    return Case(model(text, table=(16411, 6)), [*LOSS, "--batch", "1..150"], inputs)


def sparse_table():
    text = "looks_up (int64[batch, 9] ids) => (y) { rows = Gather(table, ids) y = MatMul(rows, w) }"
    flags = [*LOSS, "--batch", "1..70", "--sparse-embeddings"]
    inputs = {"ids": below(500, 67, 9), "labels": below(3, 67, 9)}
    return Case(model(text, table=(1000, 19), w=(19, 3)), flags, inputs)


def loop_and_branch():
    text = """recurs (float[batch, 5, 4] x) => (y) {
        first = ReduceMean<axes = [1], keepdims = 0>(x)
        last = Scan<num_scan_inputs = 1, scan_input_axes = [1], body = step (h, row) => (next) {
            product = MatMul(h, w) sum = Add(product, row) next = Tanh(sum)
        }>(first, x)
        total = ReduceSum<keepdims = 0>(x) rising = Greater(total, zero)
        y = If(rising) <then_branch = a () => (t) { t = MatMul(last, w) },
                        else_branch = b () => (e) { e = Mul(last, last) }>
    }"""
    inputs = {"x": 0.3 + normal(6, 5, 4), "labels": below(4, 6)}
    return Case(model(text, {"zero": np.float32(0)}, w=(4, 4)), [*LOSS, "--batch", "1..8"], inputs)


def narrow_floats():
    text = """narrow (float[batch, 6] x) => (y) {
        a = Cast<to = 10>(x) u = Cast<to = 10>(w1) b = MatMul(a, u) c = Tanh(b)
        d = Cast<to = 16>(c) v = Cast<to = 16>(w2) e = MatMul(d, v) f = Add(e, e)
        y = Cast<to = 1>(f)
    }"""
    source = model(text, w1=(6, 40), w2=(40, 3))
    return Case(source, small_models.CLASSIFY, small_models.samples(13), 3e-2)


def adapters_beside_packed_weights():
    """The labels are left out, so the program derives them."""
    text = """packed (int64[batch, 7] input_ids) => (float[batch, 7, 11] logits) {
        x = Gather(table, input_ids)
        logits = own.MatMulNBits<K = 32, N = 11, block_size = 16>(x, codes, scales, zeros)
    }"""
    random = np.random.default_rng(0)
    packed = {
        "codes": random.integers(0, 256, (11, 2, 8), np.uint8),
        "scales": np.abs(normal(11, 2)) / 16,
        "zeros": random.integers(0, 256, (11, 1), np.uint8),
    }
    source = model(text, packed, table=(11, 32))
    source.opset_import[1].domain = source.graph.node[1].domain = "com.microsoft"
    flags = ["--loss", "causal-lm", "--dim", "batch=1..4", "--lora", "*", "--train", "table"]
    return Case(source, flags, {"input_ids": random.integers(0, 11, (3, 7))})


def random_graph(seed):
    element, tolerance = [
        (TensorProto.FLOAT, 1e-3),
        (TensorProto.FLOAT, 1e-3),
        (TensorProto.DOUBLE, 1e-5),
        (TensorProto.FLOAT16, 3e-2),
    ][seed % 4]
    source = RandomGraph(seed, element, element == TensorProto.FLOAT16).model()
    axes = {axis.dim_param for x in source.graph.input for axis in x.type.tensor_type.shape.dim}
    flags = [f"--dim={name}={low}..{high}" for name, (low, high) in RANGES.items() if name in axes]
    flags += ["--input-grad", "x0", "--loss", f"output@{add_loss(source)}"]
    inputs = random_inputs(source, {"batch": 3, "length": 14}, seed)
    return Case(source, [*flags, "--optimizer", "none"], inputs, tolerance)


def add_loss(source):
    """Adds an output that all others have a part in, and returns its name."""
    names = [output.name for output in source.graph.output]
    nodes = source.graph.node
    for name in names:
        nodes.append(helper.make_node("Atan", [name], [f"{name}.bent"]))
        nodes.append(helper.make_node("ReduceMean", [f"{name}.bent"], [f"{name}.mean"], keepdims=0))
    nodes.append(helper.make_node("Sum", [f"{name}.mean" for name in names], ["total"]))
    source.graph.output.append(helper.make_tensor_value_info("total", TensorProto.FLOAT, []))
    return "total"


MODELS = [
    dropout_and_batch_norm,
    convolutions,
    attention,
    layers_in_bfloat16,
    tied_output_loss,
    sparse_table,
    loop_and_branch,
    narrow_floats,
    adapters_beside_packed_weights,
]
