"""Small models that each reach one form of attention, convolution, sorting or scanning."""

from dataclasses import replace

import numpy as np
from cases import Case, below, ints, normal

from cli.small_models import model

LOWEST = np.finfo(np.float32).min
# Each output has a part in it, so each has a gradient.
BENT_MEAN = "bent = Sin(y) total = ReduceMean<keepdims = 0>(bent)"


def typed(name, value, ranges):
    kind = {"f": "float", "i": "int64", "b": "bool"}[value.dtype.kind]
    extents = (ranges.get(extent, extent) for extent in value.shape)
    return f"{kind}[{', '.join(map(str, extents))}] {name}"


def case_of(body, inputs, constants=None, ranges=None, trained=(), flags=(), tolerance=2e-5):
    """The body computes `y`. `ranges` names the extents of the inputs that may vary."""
    ranges = ranges or {}
    signature = ", ".join(typed(name, value, ranges) for name, value in inputs.items())
    source = model(f"kernel ({signature}) => (y, total) {{ {body} {BENT_MEAN} }}", constants)
    flags = [*flags, "--loss", "output@total", "--optimizer", "none"]
    flags += [f"--dim={name}=1..{extent + 70}" for extent, name in ranges.items()]
    return Case(source, flags + [f"--input-grad={name}" for name in trained], inputs, tolerance)


def attention(
    queries=70,
    keys=150,
    width=16,
    value_width=16,
    group=1,
    before="masked = Identity(scaled)",
    after="weights = Identity(shares)",
    ranged=False,
    flags=(),
    **more,
):
    """`before` makes `masked` of `scaled`, and `after` makes `weights` of `shares`."""
    inputs = {
        "q": normal(2, 2 * group, queries, width),
        "k": 0.9 * normal(2, 2, keys, width)[::-1],
        "v": normal(2, 2, keys, value_width) + 0.5,
    } | more
    repeat = "kk = Identity(k) vv = Identity(v)"
    if group > 1:
        repeat = " ".join(
            f"{x}1 = Unsqueeze({x}, two) {x}2 = Expand({x}1, members)"
            f" {x}{x} = Reshape({x}2, merged)"
            for x in "kv"
        )
    body = f"""{repeat} kt = Transpose<perm = [0, 1, 3, 2]>(kk)
        scores = MatMul(q, kt) scaled = Mul(scores, scale) {before}
        shares = Softmax(masked) {after} y = MatMul(weights, vv)"""
    constants = ints(two=[2], members=[1, 1, group, 1, 1], merged=[2, 2 * group, keys, -1]) | {
        "scale": np.float32(width**-0.5),
        "zero": np.float32(0),
        "lowest": np.float32(LOWEST),
        "minus_infinity": np.float32(-np.inf),
        "ratio": np.float32(0.3),
        "training": np.bool_(True),
    }
    ranges = {queries: "queries", keys: "keys"} if ranged else {}
    trained = [name for name in ("q", "k", "v", "trained") if name in inputs]
    return case_of(body, inputs, constants, ranges, trained, flags)


def additive(visible, hidden=LOWEST):
    return np.where(visible, 0, hidden).astype(np.float32)


def causal(length):
    return np.tri(length, dtype=bool)


def left_padded(length):
    """The first queries of the second sample see no key."""
    return causal(length) & (np.arange(length) >= np.array([0, 70])[:, None, None, None])


def packed(*lengths):
    """Samples one after another in a row, each of which sees only itself."""
    sample = np.repeat(np.arange(len(lengths)), lengths)
    return sample[:, None] == sample


ADD_MASK = "masked = Add(scaled, mask)"
GUARD = "broken = IsNaN(shares) weights = Where(broken, zero, shares)"

ATTENTION = {
    "plain": lambda: attention(),
    "whole_tiles": lambda: attention(128, 128, 32, 32),
    "one_query": lambda: attention(1, 5),
    "ranged_lengths": lambda: attention(ranged=True),
    "odd_widths": lambda: attention(20, 37, width=5, value_width=18),
    "wide_heads": lambda: attention(40, 45, width=128, value_width=128),
    "widest_heads": lambda: attention(20, 35, width=160, value_width=160),
    "widest_on_ampere": lambda: replace(
        attention(20, 35, 256, 208), cuda_flags=("--cuda-arch", "sm_80")
    ),
    "padding": lambda: attention(
        before=ADD_MASK, mask=additive(np.arange(150) < np.array([150, 9])[:, None, None, None])
    ),
    "causal_groups": lambda: attention(200, 200, 64, 64, 3, ADD_MASK, mask=additive(causal(200))),
    "left_padding": lambda: attention(140, 140, before=ADD_MASK, mask=additive(left_padded(140))),
    "guarded": lambda: attention(
        140, 140, before=ADD_MASK, after=GUARD, mask=additive(left_padded(140), -np.inf)
    ),
    "zeroed_afterwards": lambda: attention(
        140,
        140,
        before="masked = Where(mask, scaled, minus_infinity)",
        after="weights = Where(mask, shares, zero)",
        mask=left_padded(140),
    ),
    "packed_tokens": lambda: attention(
        300, 300, before="masked = Where(mask, scaled, lowest)", mask=packed(130, 7, 100, 63)
    ),
    "trained_bias": lambda: attention(
        130,
        130,
        before="biased = Add(scaled, trained) masked = Add(biased, mask)",
        trained=normal(2, 130, 130),
        mask=additive(causal(130)),
    ),
    "dropout": lambda: attention(
        after="weights = Dropout(shares, ratio, training)", flags=["--dropout", "train"]
    ),
}


def convolution(shape, taps, attributes="", op="Conv", ranges=None):
    inputs = {"x": normal(*shape), "w": normal(*taps) / np.float32(np.prod(taps[1:]) ** 0.5)}
    call = f"{op}<{attributes}>" if attributes else op
    return case_of(f"y = {call}(x, w)", inputs, ranges=ranges, trained=["x", "w"])


def pooling(shape, op):
    return case_of(f"y = {op}(x)", {"x": normal(*shape)}, trained=["x"])


CONVOLUTIONS = {
    "padded": lambda: convolution((2, 8, 9, 10), (16, 8, 3, 3), "pads = [1, 1, 1, 1]"),
    "strided_stem": lambda: convolution(
        (2, 3, 20, 19), (8, 3, 7, 7), "strides = [2, 2], pads = [3, 3, 3, 3]", ranges={19: "width"}
    ),
    "lopsided": lambda: convolution(
        (2, 5, 9, 10), (7, 5, 2, 3), "pads = [0, 4, 1, 0], dilations = [2, 1], strides = [1, 3]"
    ),
    "grouped": lambda: convolution((2, 12, 7, 7), (6, 4, 3, 3), "group = 3"),
    "depthwise": lambda: convolution((2, 8, 9, 9), (8, 1, 3, 3), "group = 8, strides = [2, 2]"),
    "along_a_line": lambda: convolution((3, 4, 30), (6, 4, 5), "pads = [2, 2], dilations = [2]"),
    "in_a_volume": lambda: convolution((2, 4, 5, 6, 7), (4, 4, 3, 2, 3)),
    "transposed": lambda: convolution(
        (2, 4, 5, 6),
        (4, 6, 3, 3),
        "strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 0]",
        "ConvTranspose",
    ),
}
# These need no cuDNN.
WINDOWS = {
    "pointwise": lambda: convolution((2, 16, 5, 6), (24, 16, 1, 1)),
    "patches": lambda: convolution((2, 3, 8, 12), (10, 3, 4, 4), "strides = [4, 4]"),
    "largest": lambda: pooling(
        (2, 8, 11, 12), "MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>"
    ),
    "dilated": lambda: pooling(
        (2, 3, 13, 12), "MaxPool<kernel_shape = [2, 3], strides = [3, 1], dilations = [4, 2]>"
    ),
}


def sorting(keys, largest, ranges=None):
    """Ties are many, and their order decides which weights meet."""
    body = f"best, places = TopK<largest = {largest}>(keys, count) y = Gather(x, places)"
    inputs = {"keys": keys, "x": normal(keys.shape[-1] + 1)}
    return case_of(body, inputs, ints(count=[keys.shape[-1] - 100]), ranges, ["x"])


def with_special_values(keys):
    keys.flat[: 6 * 40 : 40] = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
    return keys


def scanning(shape, attributes="reverse = 0", ranges=None):
    body = f"y = CumSum<{attributes}>(x, axis)"
    return case_of(body, {"x": normal(*shape) / 8}, ints(axis=1), ranges, ["x"], tolerance=1e-4)


def lookups(rows, count, width):
    ids = below(rows, count)
    ids[count // 5 : count // 2] = 1
    table = {"table": normal(rows, width)}
    return case_of("y = Gather(table, ids)", {"ids": ids}, table, {count: "count"})


def column_sums(rows, columns):
    inputs = {"x": normal(rows, columns), "gain": normal(columns)}
    return case_of("y = Mul(x, gain)", inputs, ranges={rows: "rows"}, trained=["gain"])


LONG_ROWS = {
    "sorted_floats": lambda: sorting(with_special_values(normal(3, 700).round(1)), 1),
    "sorted_integers": lambda: sorting((below(50, 900) - 25) << 37, 0),
    "scan_along_memory": lambda: scanning((2, 3001), ranges={3001: "length"}),
    "scan_backwards": lambda: scanning((5, 45), "reverse = 1, exclusive = 1"),
    "scan_across_memory": lambda: scanning((1, 1500, 8)),
    "two_rows": lambda: lookups(2, 1000, 8),
    "many_rows": lambda: lookups(70000, 1300, 3),
    "few_columns": lambda: column_sums(5000, 8),
    "odd_columns": lambda: column_sums(700, 133),
}


def in_bfloat16(case):
    return replace(case, flags=[*case.flags, "--precision", "bf16"], tolerance=2e-2)


def all_cases():
    """By name, each still to be made."""
    narrow = {
        f"{name}_in_bfloat16": lambda make=make: in_bfloat16(make())
        for name, make in (ATTENTION | CONVOLUTIONS | WINDOWS).items()
    }
    return ATTENTION | CONVOLUTIONS | WINDOWS | LONG_ROWS | narrow
