"""Seeded models over padded tokens. In some the padding reaches the loss, and in some not."""

import random

import numpy as np
from onnx import numpy_helper, parser

WIDTH, HEADS, CLASSES, WORDS, PADDING = 16, 2, 5, 23, 0
SAMPLES, LONGEST = 4, 150
MASKS = ["added", "chosen", "causal", "window", "learnt"]
BY_POSITION = ["mlp", "norm", "dropout", "gate"]
ALONG_THE_SEQUENCE = ["convolution", "batch_norm", "running_sum", "open_attention"]
POOLS = ["tokens", "next_token", "first", "last", "masked_mean", "masked_max", "mean"]
PADDINGS = ["right", "left", "gaps", "none", "empty"]

PROLOGUE = """
    real = Cast<to = 9>(attention_mask) weights = Cast<to = 1>(attention_mask)
    column = Unsqueeze(weights, two) open = Unsqueeze(real, one_two)
    shape = Shape(input_ids) length = Gather(shape, at_one) places = Range(at_zero, length, at_one)
    queries = Unsqueeze(places, one) distance = Sub(queries, places)
    past = GreaterOrEqual(distance, at_zero) apart = Abs(distance) near = Less(apart, reach)
    words = Gather(table, input_ids) positions = Gather(learnt_places, places)
    h0 = Add(words, positions)"""


class SequenceModel:
    """`layers` names methods, or masks for attention. `pool` is how the logits are made."""

    def __init__(self, layers, pool, seed=0):
        self.numbers = np.random.default_rng(seed)
        self.pool = pool
        self.lines = [PROLOGUE]
        self.constants = {
            "at_zero": np.int64(0),
            "at_one": np.int64(1),
            "reach": np.int64(3),
            "one": [1],
            "two": [2],
            "one_two": [1, 2],
            "split": [0, 0, HEADS, WIDTH // HEADS],
            "joined": [0, 0, WIDTH],
            "nothing": np.float32(0),
            "unit": np.float32(1),
            "lowest": np.finfo(np.float32).min,
            "low": np.float32(-1e4),
            "scale": np.float32(0.35),
            "ratio": np.float32(0.3),
            "yes": True,
            "table": self.normal(WORDS, WIDTH),
            "learnt_places": self.normal(LONGEST, WIDTH),
        }
        x = "h0"
        for layer in layers:
            x = self.attention(x, layer) if layer in MASKS else getattr(self, layer)(x)
        self.lines.append(f"logits = Identity({self.linear(getattr(self, pool)(x), CLASSES)})")

    @classmethod
    def at_random(cls, seed):
        choose = random.Random(seed)
        kinds = MASKS * 2 + BY_POSITION * 2 + ALONG_THE_SEQUENCE * (seed % 2)
        return cls(choose.choices(kinds, k=choose.randint(2, 6)), POOLS[seed % len(POOLS)], seed)

    def model(self):
        tokens = "int64[batch, length]"
        text = f"g ({tokens} input_ids, {tokens} attention_mask) => (logits)"
        header = '<ir_version: 10, opset_import: ["": 20]>'
        body = "\n".join(self.lines)
        model = parser.parse_model(f"{header} {text} {{ {body} }}")
        used = {name for node in model.graph.node for name in node.input}
        for name in sorted(used & self.constants.keys()):
            value = np.asarray(self.constants[name])
            model.graph.initializer.append(numpy_helper.from_array(value, name))
        return model

    def flags(self):
        loss = "causal-lm" if self.pool == "next_token" else "cross-entropy"
        return {"loss": loss, "dim": {"batch": (1, SAMPLES), "length": (2, LONGEST)}}

    def batch(self, padding, samples, length):
        lengths = self.numbers.integers(1, length + 1, (samples, 1))
        places = np.arange(length)
        mask = {
            "right": places < lengths,
            "left": places[::-1] < lengths,
            "gaps": self.numbers.random((samples, length)) < 0.5,
            "none": places < lengths + length,
            "empty": places < lengths * (np.arange(samples)[:, None] % 2),
        }[padding]
        ids = np.where(mask, self.numbers.integers(1, WORDS, mask.shape), PADDING)
        labels = self.numbers.integers(0, CLASSES, mask.shape)
        if self.pool in ("tokens", "next_token"):
            # Users also label a position that they have masked.
            counted = self.numbers.random(mask.shape) < np.where(
                mask, 0.7, 0.1 * (padding == "gaps")
            )
            labels = np.where(counted, labels, -100)
        else:
            labels = labels[:, 0].copy()
        return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "labels": labels}

    def normal(self, *shape):
        return self.numbers.normal(0, 0.4, shape).astype(np.float32)

    def weight(self, *shape, stem="weight"):
        name = f"{stem}{len(self.constants)}"
        self.constants[name] = self.normal(*shape)
        return name

    def node(self, op, *operands):
        name = f"v{len(self.lines)}"
        self.lines.append(f"[{name}_node] {name} = {op}({', '.join(operands)})")
        return name

    def linear(self, x, width=WIDTH):
        return self.node(
            "Add", self.node("MatMul", x, self.weight(WIDTH, width)), self.weight(width)
        )

    def attention(self, x, mask):
        q, k, v = (
            self.node(f"Transpose<perm = {order}>", self.node("Reshape", self.linear(x), "split"))
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = self.node("Mul", self.node("MatMul", q, k), "scale")
        if mask == "learnt":
            bias = self.node("Gather<axis = 1>", self.weight(HEADS, LONGEST), "apart")
            scores = self.node("Add", scores, bias)
        allowed = {"causal": "past", "window": "near"}.get(mask)
        allowed = self.node("And", "open", allowed) if allowed else "open"
        if mask == "chosen":
            scores = self.node("Where", allowed, scores, "lowest")
        elif mask:
            added = self.node("Where", allowed, "nothing", "low" if mask == "added" else "lowest")
            scores = self.node("Add", scores, added)
        weights = self.node("Softmax", scores)
        if mask == "chosen":
            weights = self.dropout(weights)
        y = self.node("Transpose<perm = [0, 2, 1, 3]>", self.node("MatMul", weights, v))
        return self.node("Add", x, self.linear(self.node("Reshape", y, "joined")))

    def open_attention(self, x):
        return self.attention(x, None)

    def mlp(self, x):
        return self.node("Add", x, self.linear(self.node("Gelu", self.linear(x))))

    def norm(self, x):
        return self.node("LayerNormalization", x, self.weight(WIDTH), self.weight(WIDTH))

    def dropout(self, x):
        return self.node("Dropout", x, "ratio", "yes")

    def gate(self, x):
        return self.node("Mul", self.node("Tanh", self.linear(x)), "column")

    def on_channels(self, x, op, *operands):
        swap = "Transpose<perm = [0, 2, 1]>"
        return self.node(swap, self.node(op, self.node(swap, x), *operands))

    def convolution(self, x):
        return self.on_channels(x, "Conv<pads = [1, 1]>", self.weight(WIDTH, WIDTH, 3))

    def batch_norm(self, x):
        mean, variance = self.weight(WIDTH, stem="mean"), self.weight(WIDTH, stem="variance")
        self.constants[variance] **= 2
        operands = self.weight(WIDTH), self.weight(WIDTH), mean, variance
        return self.on_channels(x, "BatchNormalization<training_mode = 1>", *operands)

    def running_sum(self, x):
        return self.node("Tanh", self.node("CumSum", self.node("Mul", x, "scale"), "at_one"))

    def tokens(self, x):
        return x

    next_token = tokens

    def first(self, x):
        return self.node("Gather<axis = 1>", x, "at_zero")

    def last(self, x):
        end = self.node("ArgMax<axis = 1, select_last_index = 1>", "attention_mask")
        return self.node("GatherND<batch_dims = 1>", x, end)

    def masked_mean(self, x):
        total = self.node("ReduceSum<keepdims = 0>", self.node("Mul", x, "column"), "one")
        count = self.node("ReduceSum", "weights", "one")
        return self.node("Div", total, self.node("Max", count, "unit"))

    def masked_max(self, x):
        kept = self.node("Where", self.node("Unsqueeze", "real", "two"), x, "nothing")
        return self.node("ReduceMax<keepdims = 0>", kept, "one")

    def mean(self, x):
        return self.node("ReduceMean<keepdims = 0>", x, "one")
