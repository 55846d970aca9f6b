"""What a step moves and skips, by the manifest and by the emulator's counts."""

import json

import kernel_cases
import numpy as np
import pytest
from kernel_cases import ADD_MASK, additive, attention

from cli.small_models import model
from harness import compile_model, run

CAUSAL = """causal (float[2, 4, {0}, 64] q, float[2, 4, {0}, 64] k, float[2, 1, 1, {0}] padding)
    => (y) {{
    places = Range(first, length, step) rows = Unsqueeze(places, last)
    visible = GreaterOrEqual(rows, places) kt = Transpose<perm = [0, 1, 3, 2]>(k)
    scores = MatMul(q, kt) padded = Add(scores, padding) masked = Where(visible, padded, lowest)
    shares = Softmax(masked) weights = Dropout(shares, ratio, training) y = MatMul(weights, k)
}}"""


def work_of(source, folder, entry, *flags):
    """The bytes that an entry moves, and its workspace."""
    compiled = compile_model(source, folder, "--target", "cuda", *flags)
    manifest = json.loads((compiled / "model.json").read_text())
    (found,) = (each for each in manifest["entries"] if each["name"] == entry)
    launches = [number for partition in found["partitions"] for number in partition["launches"]]
    moved = sum(manifest["launches"][number]["bytes"] for number in launches)
    return moved, found["scratch_bytes"] + found["saved_bytes"]


@pytest.mark.parametrize("precision", [[], ["--precision", "bf16"]], ids=["float32", "bfloat16"])
def test_attention_is_linear_in_the_length(precision, tmp_path):
    def at(length):
        integers = {"first": 0, "length": length, "step": 1, "last": [1]}
        constants = {name: np.array(value) for name, value in integers.items()}
        constants |= {"lowest": kernel_cases.LOWEST, "ratio": np.float32(0.1), "training": np.True_}
        flags = ["--input-grad", "q", "--input-grad", "k", "--dropout", "train", *precision]
        return work_of(model(CAUSAL.format(length), constants), tmp_path, "partial", *flags)

    assert at(16384) == pytest.approx([16 * part for part in at(1024)], 0.01)


def test_a_convolution_moves_only_its_three_tensors(tmp_path):
    text = """twice (float[8, 64, 32, 32] x) => (y) {
        h = Conv<pads = [1, 1, 1, 1]>(x, w) y = Conv<pads = [1, 1, 1, 1]>(h, w)
    }"""
    moved, _ = work_of(model(text, w=(64, 64, 3, 3)), tmp_path, "infer", "--forward-only")
    # The input and the output also change their layout.
    assert moved == 4 * (8 * 8 * 64 * 32 * 32 + 2 * 64 * 64 * 3 * 3)


def test_hidden_blocks_are_not_fetched(emulator, tmp_path):
    emulator.set(sectors=1)

    def fetched(visible):
        case = attention(512, 512, before=ADD_MASK, mask=additive(visible))
        if not (tmp_path / "compiled").exists():
            emulator.compile(case.model, tmp_path, *case.flags, "--precision", "bf16")
        run(tmp_path / "compiled", case.inputs, "--gradients")
        (report,) = emulator.take_clean_reports()
        kernels = report["kernels"].items()
        # The first sorts the blocks, and reads the whole mask.
        parts = sorted((int(n.split("_")[2]), c) for n, c in kernels if n.startswith("attention"))
        return sum(counts["used_bytes"] for _, counts in parts[1:])

    assert fetched(kernel_cases.packed(128, 128, 128, 128)) < 0.6 * fetched(np.ones((512, 512)))
