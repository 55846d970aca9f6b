"""Models that between them have every kind of kernel, to compare platforms by."""

import numpy as np
from safetensors.numpy import load_file

from cli.small_models import model, noisy
from harness import ROOT


def encoder():
    """Ragged extents, with a lookup, attention, a norm, and calls of the C library."""
    return model(
        """g (int64[batch, 7] ids) => (float[batch, 3] logits) {
            e = Gather(table, ids)
            n = LayerNormalization(e, gain, shift)
            q = MatMul(n, wq)
            k = Transpose<perm = [0, 2, 1]>(n)
            s = MatMul(q, k)
            p = Softmax(s)
            a = MatMul(p, n)
            b = Erf(a)
            c = Atan(b)
            m = ReduceMean<axes = [1], keepdims = 0>(c)
            logits = MatMul(m, head)
        }""",
        table=(11, 21),
        gain=(21,),
        shift=(21,),
        wq=(21, 21),
        head=(21, 3),
    )


def through(code):
    return model(
        f"""g (float[batch, 37] x) => (float[batch, 3] logits) {{
            a = Cast<to = {code}>(x)
            b = Cast<to = {code}>(w)
            c = MatMul(a, b)
            d = Tanh(c)
            logits = Cast<to = 1>(d)
        }}""",
        w=(37, 3),
    )


def wide():
    """Has several blocks of each product, and work for both threads."""
    return model(
        """g (float[batch, 1601] x) => (float[batch, 131] logits) {
            logits = Gemm<transB = 1, alpha = 0.05>(x, w, b)
        }""",
        w=(131, 1601),
        b=(131,),
    )


def many_channels():
    """Has enough of them for Winograd's algorithm."""
    return model(
        """g (float[batch, 64, 8, 8] x) => (float[batch, 64] logits) {
            a = Conv<pads = [1, 1, 1, 1]>(x, filter)
            logits = ReduceMean<axes = [2, 3], keepdims = 0>(a)
        }""",
        filter=(64, 64, 3, 3),
    )


# By name: the model, how far two platforms may differ, and flags.
NETWORKS = {
    "convolutions": (ROOT / "examples/cnn.onnx", 1e-3, []),
    "dropout": (noisy(), 1e-3, []),
    "encoder": (encoder(), 1e-3, []),
    "wide": (wide(), 1e-3, []),
    "float64": (through(11), 1e-4, []),
    "float16": (through(10), 1e-2, []),
    "bfloat16": (through(16), 5e-2, []),
    "winograd": (many_channels(), 1e-3, []),
    "mixed": (wide(), 5e-2, ["--precision", "bf16"]),
}


def assert_close(one, other, tolerance):
    one, other = load_file(one), load_file(other)
    assert one.keys() == other.keys()
    for name, value in one.items():
        error = np.linalg.norm(np.float64(other[name]) - value)
        assert error <= tolerance * np.linalg.norm(np.float64(value)) + 1e-6, name


# What an object may call. ISO C99 has them all, so every system does.
MATHEMATICS = "acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor fmod log log1p"
MATHEMATICS += " pow sin sinh tan tanh"
LIBRARY = {name + end for name in MATHEMATICS.split() for end in ("", "f")}
LIBRARY |= {"memcpy", "memmove", "memset"}
