"""--memory-budget bounds what the system counts for the process, and changes no bit of a result."""

import re
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from small_models import CLASSIFY, mlp, model, samples

from harness import GRADC, compile_model, execute, gradc, inspect, refusal, save_model, save_tensors

RANDOM = np.random.default_rng(0)


def weight(*shape):
    return RANDOM.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:])) ** 0.5


def stack(layers=12, width=1024, batch=64):
    """48 MB of plain layers, and 33 MB of data."""
    text = " ".join(f"y{i} = MatMul(h{i}, w{i}) h{i + 1} = Tanh(y{i})" for i in range(layers))
    signature = f"(float[{batch}, {width}] h0) => (float[{batch}, {width}] h{layers})"
    weights = {f"w{i}": weight(width, width) for i in range(layers)}
    data = {"h0": weight(4096, width) * 32, "target": weight(4096, width)}
    return model(f"stack {signature} {{ {text} }}", weights), "--loss mse --lora *", data


def convolutions(layers=16, channels=256):
    """38 MB of frozen filters, which kernels read in another layout, after one that trains."""
    text = " ".join(
        f"y{i} = Conv<pads = [1, 1, 1, 1]>(h{i}, w{i}) h{i + 1} = Relu(y{i})" for i in range(layers)
    )
    source = model(
        f"""net (float[4, 3, 8, 8] h0) => (float[4, {channels}] logits) {{
            {text} pooled = GlobalAveragePool(h{layers}) logits = Flatten(pooled)
        }}""",
        {f"w{i}": 1.4 * weight(channels, channels if i else 3, 3, 3) for i in range(layers)},
    )
    data = {"h0": weight(12, 3, 8, 8) * 14, "labels": RANDOM.integers(0, channels, 12)}
    return source, "--loss cross-entropy --train w0", data


def decoder(flags, tied=True, words=40_000, width=256, layers=2):
    """Most of it is a table of 41 MB, which is looked up and gives the logits."""
    text, weights = "h0 = Gather(table, input_ids)", {"table": weight(words, width)}
    for i in range(layers):
        weights |= {f"{name}{i}": weight(width, width) for name in "qkv"}
        weights[f"gain{i}"] = np.ones(width, np.float32)
        text += f"""
            n{i} = LayerNormalization(h{i}, gain{i})
            qs{i} = MatMul(n{i}, q{i}) ks{i} = MatMul(n{i}, k{i}) vs{i} = MatMul(n{i}, v{i})
            t{i} = Transpose<perm = [0, 2, 1]>(ks{i}) s{i} = MatMul(qs{i}, t{i})
            p{i} = Softmax(s{i}) a{i} = MatMul(p{i}, vs{i}) h{i + 1} = Add(h{i}, a{i})"""
    if tied:
        text += " head = Transpose(table)"
    else:
        weights["head"] = weight(words, width).T.copy()
    signature = f"(int64[2, 48] input_ids) => (float[2, 48, {words}] logits)"
    source = model(f"lm {signature} {{ {text} logits = MatMul(h{layers}, head) }}", weights)
    data = {"input_ids": RANDOM.integers(0, words, (8, 48))}
    return source, f"--loss causal-lm --lora q? --lora v? {flags}", data


def long_chain(layers=48):
    """Its activations are nearly all, and one repeat of each would keep some ten of them."""
    text = " ".join(f"y{i} = MatMul(h{i}, w{i}) h{i + 1} = Tanh(y{i})" for i in range(layers))
    signature = f"(float[16384, 32] h0) => (float[16384, 32] h{layers})"
    source = model(
        f"chain {signature} {{ {text} }}", {f"w{i}": weight(32, 32) for i in range(layers)}
    )
    return source, "--loss mse", {"h0": weight(16384, 32), "target": weight(16384, 32)}


def segmenter():
    """Its outputs take more than all else."""
    source = model(
        """net (float[4, 3, 96, 96] x) => (float[4, 150, 96, 96] logits) {
            a = Conv(x, first) b = Relu(a) logits = Conv(b, last)
        }""",
        first=(4, 3, 1, 1),
        last=(150, 4, 1, 1),
    )
    data = {"x": weight(8, 3, 96, 96), "labels": RANDOM.integers(0, 150, (8, 96, 96))}
    return source, "--loss cross-entropy", data


def counter():
    """One output's shape depends on the data, so every evaluation computes the logits."""
    source = model(
        """lm (int64[4, 64] input_ids) => (float[4, 64, 30000] logits, int64[2, count] places) {
            a = Gather(table, input_ids) b = MatMul(a, mix) head = Transpose(table)
            logits = MatMul(b, head) places = NonZero(input_ids)
        }""",
        table=(30000, 32),
        mix=(32, 32),
    )
    return source, "--loss causal-lm --train mix", {"input_ids": RANDOM.integers(0, 30000, (8, 64))}


MODELS = {
    "stack": stack,
    "convolutions": convolutions,
    "decoder": lambda: decoder(""),
    "untied": lambda: decoder("", tied=False),
    "int4": lambda: decoder("--quantize int4", words=120_000),
    "chain": long_chain,
}


def budget(size):
    return ["--memory-budget", size, "--budget-threads", 2]


def smallest_budget(path, size, flags):
    message = refusal("compile", path, "-o", path.parent / "no", *flags.split(), *budget(size))
    return int(re.search(r"smallest budget that fits is (\d+) bytes", message)[1])


def job(compiled, data, *flags):
    """Trains, evaluates and saves. Returns the peak bytes, and all that it wrote."""
    peak, log, tuned = (compiled.parent / name for name in ["peak", "log", "tuned"])
    words = ["train", compiled, "--data", data, "--eval-data", data, "--steps", 2, "--threads", 2]
    execute(
        "time",
        "-f",
        "%M",
        "-o",
        peak,
        GRADC,
        *words,
        "--checkpoint",
        tuned,
        "--metrics",
        log,
        *flags,
    )
    losses = re.findall(r'loss":\s*([^,}]+)', log.read_text())
    assert len(losses) >= 3
    return 1024 * int(peak.read_text()), (losses, tuned.read_bytes())


@pytest.mark.parametrize("name", MODELS)
def test_the_smallest_budget_is_kept_with_the_same_bits(name, tmp_path):
    source, flags, tensors = MODELS[name]()
    data = save_tensors(tensors, tmp_path / "data")
    free = compile_model(source, tmp_path / "free", *flags.split())
    size = smallest_budget(free.parent / "model.onnx", 1, flags)
    small = compile_model(source, tmp_path / "small", *flags.split(), *budget(size))

    free_peak, expected = job(free, data)
    peak, actual = job(small, data)
    assert peak <= size < 0.8 * free_peak
    assert actual == expected
    # These go on from that checkpoint, and store the gradients.
    more = ["--resume", "--steps", 4, "--clip-norm", 1]
    peak, actual = job(small, data, *more)
    assert peak <= size
    assert actual == job(free, data, *more)[1]


def fitted_tightly(source, flags, folder):
    size = smallest_budget(save_model(source, folder), 1, flags)
    return compile_model(source, folder, *flags.split(), *budget(size)), size


@pytest.mark.parametrize("make", [segmenter, counter])
def test_the_outputs_of_an_evaluation_are_counted(make, tmp_path):
    source, flags, tensors = make()
    compiled, size = fitted_tightly(source, flags, tmp_path)
    assert job(compiled, save_tensors(tensors, tmp_path / "data"))[0] <= size


def test_pictures_that_are_read_ahead_are_counted(tmp_path):
    for i in range(96):
        (folder := tmp_path / "pictures" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(RANDOM.integers(0, 255, (8, 8, 3), np.uint8)).save(folder / f"{i}.png")
    source = model(
        """net (float[batch, 3, 224, 224] x) => (float[batch, 2] logits) {
            a = Conv<strides = [16, 16]>(x, w) b = GlobalAveragePool(a) logits = Flatten(b)
        }""",
        w=(2, 3, 3, 3),
    )
    compiled, size = fitted_tightly(source, "--loss cross-entropy --batch 1..32", tmp_path)
    assert job(compiled, tmp_path / "pictures", "--steps", 5)[0] <= size


def test_a_list_of_samples_that_does_not_fit_is_refused(tmp_path):
    compiled, _ = fitted_tightly(mlp(), " ".join(CLASSIFY), tmp_path)
    data = save_tensors(samples(100_000), tmp_path / "data")
    assert "a list of 100000 samples" in refusal("eval", compiled, "--data", data)


def test_the_authors_weights_load_where_the_frozen_ones_are_the_same(tmp_path):
    weights = {"fc1.weight": weight(4096, 1024), "fc2.weight": weight(4, 4096)}
    source = model(
        """net (float[4, 1024] x) => (float[4, 4] logits) {
            a = Gemm<transB = 1>(x, "fc1.weight") b = Tanh(a)
            logits = Gemm<transB = 1>(b, "fc2.weight")
        }""",
        weights,
    )
    compiled, size = fitted_tightly(source, "--loss cross-entropy --train fc2.weight", tmp_path)
    data = save_tensors({"x": weight(8, 1024), "labels": np.arange(8) % 4}, tmp_path / "data")
    own = weights | {"fc2.weight": 0 * weights["fc2.weight"], "other.weight": weight(2, 2)}
    save_file(own, tmp_path / "own", {"format": "pt"})
    peak, (losses, _) = job(compiled, data, "--init", tmp_path / "own")
    assert peak <= size
    assert float(losses[0]) == pytest.approx(np.log(4))
    save_file(own | {"fc1.weight": -weights["fc1.weight"]}, tmp_path / "own", {"format": "pt"})
    message = refusal("eval", compiled, "--data", data, "--checkpoint", tmp_path / "own")
    assert "no room for a copy of the frozen weight 'fc1.weight'" in message


def test_it_recomputes_deeper_than_a_workspace_budget_does(tmp_path):
    source, flags, _ = long_chain()
    path = save_model(source, tmp_path)
    size = smallest_budget(path, 1, flags)
    assert smallest_budget(path, size - 1, flags) == size
    deep = inspect(compile_model(source, tmp_path, *flags.split(), *budget(size)), "--threads", 2)
    command = ["compile", path, "-o", tmp_path / "no", *flags.split(), "--budget-threads", 2]
    message = refusal(*command, "--workspace-budget", deep["memory"]["workspace_bytes"])
    assert "does not fit the workspace budget" in message
    assert deep["memory_over_time"]["repeats"] > 48


def test_a_generous_budget_repeats_and_fetches_nothing(tmp_path):
    source, flags, _ = stack(layers=3)
    path = save_model(source, tmp_path)
    plans = [
        gradc("compile", path, *flags.split(), "--emit", "plan", *budget(size)).stdout
        for size in ["1GB", smallest_budget(path, 1, flags)]
    ]
    assert ["plan.fetch" in plan for plan in plans] == [False, True]
    assert "repeat" not in plans[0]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    source, flags, tensors = stack()
    compiled = compile_model(source, folder, *flags.split(), *budget("40MB"))
    return compiled, flags, save_tensors(tensors, folder / "data"), tensors


@pytest.mark.usefixtures("here")
def test_the_process_that_trains_holds_no_compiler(fitted):
    compiled, flags, data, _ = fitted
    words = ["train", compiled.parent / "model.onnx", "--data", data, *flags.split(), "--epochs", 1]
    command = [str(word) for word in [GRADC, *words, *budget("40MB"), "--checkpoint", "tuned"]]
    peaks = []
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            time.sleep(0.01)
            peaks += re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    assert process.returncode == 0
    assert Path("tuned").exists()
    assert 10e6 < 1024 * int(peaks[-1]) <= 40e6
    assert "smallest budget that fits" in refusal(*words, *budget("1MB"))


def test_more_threads_than_it_has_room_for_are_not_started(fitted):
    sizes = [
        inspect(fitted[0], "--threads", count)["memory"]["workspace_bytes"] for count in (1, 2, 64)
    ]
    assert sizes[0] < sizes[1] == sizes[2]


@pytest.mark.usefixtures("here")
def test_an_archive_is_read_in_place_unless_it_is_compressed(fitted):
    compiled, _, _, tensors = fitted
    np.savez("plain.npz", **tensors)
    assert job(compiled, "plain.npz")[0] <= 40e6
    np.savez_compressed("packed.npz", **{name: 0 * values for name, values in tensors.items()})
    assert "uncompressed" in refusal("train", compiled, "--data", "packed.npz")


def test_it_is_for_the_host(fitted):
    command = ["compile", fitted[0].parent / "model.onnx", "-o", "no", "--target", "cuda"]
    assert "--workspace-budget" in refusal(*command, *budget("1GB"))


def test_check_runs_a_plan_that_fetches(tmp_path):
    source, flags, _ = stack(layers=8, width=512, batch=2)
    path = save_model(source, tmp_path)
    size = smallest_budget(path, 1, flags)
    assert (
        "plan.fetch" in gradc("compile", path, *flags.split(), "--emit=plan", *budget(size)).stdout
    )
    assert "largest relative error" in gradc("check", path, *flags.split(), *budget(size)).stdout
