"""Code for other systems gives the results of this one's, and of ONNX's node tests."""

import re
import sys

import numpy as np
import pytest

from cli.small_models import mlp, model
from harness import ROOT, execute, gradc, save_model, save_tensors
from random_graphs.sequence_model import SequenceModel
from ship.networks import LIBRARY, NETWORKS, assert_close, wide
from ship.platforms import AARCH64, WASM, WINDOWS, Jobs

sys.path.append(str(ROOT / "test/onnx"))  # `onnx` names the package, and not that folder.
from node_cases import load_cases, quick_share, shape_inputs
from node_suite import mismatch, with_input_shapes

MSVC = "x86_64-pc-windows-msvc"
CLASSIFY = ["--loss", "cross-entropy", "--dim", "batch=1..13"]
TOKENS = ["--dim", "batch=1..4", "--dim", "length=2..150"]
DECODER = SequenceModel(["causal", "norm", "mlp", "causal"], "next_token").model()
# The later ones have tiles, computed extents, sorting, rows of gradients, and quantised weights.
TRAINED = {
    name: (one, close, [*CLASSIFY, *flags]) for name, (one, close, flags) in NETWORKS.items()
}
TRAINED |= {
    "padded": (DECODER, 1e-3, ["--loss", "causal-lm", *TOKENS]),
    "sparse": (NETWORKS["encoder"][0], 1e-3, [*CLASSIFY, "--sparse-embeddings"]),
    "quantized": (wide(), 1e-3, [*CLASSIFY, "--train", "b", "--quantize", "int4"]),
    "budgeted": (wide(), 1e-3, [*CLASSIFY, "--train", "b", "--memory-budget", "100M"]),
}


def random_input(declared):
    random = np.random.default_rng(len(declared["name"]))
    largest = {"batch": 13, "length": 150}
    if "length" in declared["shape"]:
        largest["batch"] = 4
    shape = [largest.get(extent, extent) for extent in declared["shape"]]
    if declared["name"] == "attention_mask":
        return np.int64(np.arange(shape[1]) < random.integers(2, shape[1], (shape[0], 1)))
    if declared["type"] == "int64":
        return random.integers(3, size=shape)
    # The CNN takes pixels. Smaller values would leave its pools with ties that rounding decides.
    low, high = (0, 255) if declared["name"] == "image" else (-1, 1)
    return random.uniform(low, high, shape).astype(np.float32)


def training_jobs(folder, *flags):
    jobs = Jobs(folder, *flags)
    for name, (network, _, own) in TRAINED.items():
        jobs.add(name, network, random_input, *own)
    return jobs


@pytest.fixture(scope="session")
def expected(once):
    def train(folder):
        training_jobs(folder).run_here()

    return Jobs(once("trained here", train))


def assert_trained_alike(jobs, expected):
    """The checkpoints' moments are the gradients."""
    for name, (_, tolerance, _) in TRAINED.items():
        np.testing.assert_allclose(
            jobs.losses(name), expected.losses(name), tolerance / 10, 0, name
        )
        assert_close(
            expected.folder / f"{name}.trained", jobs.folder / f"{name}.trained", tolerance
        )


@pytest.mark.parametrize(
    ("platform", "flags"),
    [
        pytest.param(WINDOWS, ["--triple", WINDOWS.triple], id="mingw"),
        pytest.param(WINDOWS, ["--triple", MSVC, "--cpu", "native"], id="msvc"),
        pytest.param(WASM, ["--triple", WASM.triple], id="wasm"),
        pytest.param(AARCH64, ["--triple", "aarch64-linux-android24"], id="android"),
    ],
    indirect=["platform"],
)
def test_training_gives_this_machines_results(platform, flags, expected, tmp_path):
    """MSVC's objects run with MinGW's runtime, and Android's with Linux's."""
    jobs = training_jobs(tmp_path, *flags)
    jobs.run_on(platform)
    assert_trained_alike(jobs, expected)


@pytest.mark.parametrize(
    ("platform", "flags", "own"),
    [
        # That processor has the fewest instructions, and so would call the most helpers.
        pytest.param(WINDOWS, [MSVC, "--cpu", "x86-64"], {"_fltused", "__chkstk"}, id="msvc"),
        pytest.param(
            WASM, [WASM.triple], {"__stack_pointer", "__indirect_function_table"}, id="wasm"
        ),
    ],
    indirect=["platform"],
)
def test_node_tests_pass_and_call_only_standard_c(platform, flags, own, tmp_path):
    jobs = Jobs(tmp_path, "--forward-only", "--triple", *flags)
    cases = quick_share(load_cases())
    for case in cases:
        fixed = {name: case.inputs[name] for name in shape_inputs(case.model)}
        constants = ["--const", save_tensors(fixed, tmp_path / "const")] if fixed else []
        network = with_input_shapes(case)
        jobs.add(f"n{case.name}", network, lambda one, c=case: c.inputs[one["name"]], *constants)
    called = execute("llvm-nm-22", "--undefined-only", "--just-symbol-name", *jobs.objects).stdout
    assert {word for word in called.split() if not word.endswith(":")} - own <= LIBRARY

    jobs.run_on(platform)
    failures = {}
    for case in cases:
        declared = jobs.manifest(f"n{case.name}")["outputs"]
        outputs = {
            one["name"]: jobs.output(f"n{case.name}", index, case.outputs[one["name"]].dtype)
            for index, one in enumerate(declared)
        }
        failures[case.name] = mismatch(case, save_tensors(outputs, tmp_path / "out"))
    assert {name: why for name, why in failures.items() if why} == {}


def test_halves_and_rounding_are_exact_without_their_instructions(tmp_path):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    wide = halves.astype(np.float32)
    # Each float16, the ties between neighbours, and what lies just beside those.
    ties = (wide.view(np.uint32) + 0x1000).view(np.float32)
    tiny = np.float32(2**-25) * np.arange(4096, dtype=np.float32)
    with np.errstate(invalid="ignore"):
        beside = [np.nextafter(v, np.float32(to)) for v in (ties, tiny) for to in (0, np.inf)]
    reals = np.concatenate([wide, ties, tiny, *beside, np.float32([1e5, 3e38, 2**23 - 0.5, 2**23])])
    network = model(
        f"""g (float16[{len(halves)}] h, float[{len(reals)}] x) => (wide, narrow, round, round64) {{
            wide = Cast<to = 1>(h)
            narrow = Cast<to = 10>(x)
            round = Round(x)
            d = Cast<to = 11>(x)
            round64 = Round(d)
        }}"""
    )
    jobs = Jobs(tmp_path, "--forward-only", "--cpu", "generic")
    jobs.add("exact", network, lambda one: {"h": halves, "x": reals}[one["name"]])
    jobs.run_here()
    with np.errstate(all="ignore"):
        exact = [wide, reals.astype(np.float16), np.round(reals), np.round(np.float64(reals))]
    for index, values in enumerate(exact):
        found = jobs.output("exact", index, values.dtype)
        np.testing.assert_array_equal(found, values)
        numbers = ~np.isnan(values)
        np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(values[numbers]))


@pytest.mark.parametrize(
    ("cpu", "wanted", "unwanted"),
    [("generic", "f32x4.mul", "relaxed"), ("bleeding-edge", "f32x4.relaxed_madd", "f32x4.mul")],
)
def test_products_in_webassembly_use_vectors(tmp_path, cpu, wanted, unwanted):
    flags = ["--forward-only", "--triple", WASM.triple, "--cpu", cpu, "--emit", "asm"]
    assembly = gradc("compile", save_model(mlp(64), tmp_path), *flags).stdout
    tiles = re.findall(r"^tile\.[^\n]*:.*?end_function", assembly, re.M | re.S)
    assert tiles
    assert all(wanted in tile and unwanted not in tile and "f32.mul" not in tile for tile in tiles)
