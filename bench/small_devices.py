"""Language models in less memory than their weights take, and what four bits cost."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np

from bench import samples
from bench.job_data import SMOLLM, TOPICS, shuffled
from bench.programs import BIN, ROOT, THREADS, gradc, step_ms

TOKENS = 256
QWEN = {
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "vocab_size": 151936,
    "tie_word_embeddings": True,
}
DECODER = ["--loss", "causal-lm", "--empty", "past_key_values.*", "--lora-rank", "8"]
ADAPTERS = {
    "q, v": ["--lora", "q_proj", "--lora", "v_proj"],
    "all 7": ["--lora", "*_proj"],
    "all 7, SGD": ["--lora", "*_proj", "--optimizer", "sgd"],
}
# The model, its weights, its adapters and the budget in MB.
CASES = [
    ("Qwen2.5-0.5B's shape", "int4", "q, v", 130),
    ("Qwen2.5-0.5B's shape", "int4", "all 7", 170),
    ("Qwen2.5-0.5B's shape", "int4", "all 7, SGD", 130),
    ("SmolLM2-135M", "int4", "q, v", 80),
    ("SmolLM2-135M", "float32", "q, v", 80),
]


def save_random_qwen(folder: Path) -> Path:
    import torch
    import transformers

    torch.manual_seed(0)
    transformers.Qwen2ForCausalLM(transformers.Qwen2Config(**QWEN)).save_pretrained(folder)  # type: ignore[arg-type]
    transformers.AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(folder)
    return folder


def exported(name: str, cache: Path) -> Path:
    """As docs/language-models.md exports a decoder."""
    folder = cache / f"decoder-{name[:4].lower()}"
    if not (folder / "text.npz").exists():
        folder.mkdir(exist_ok=True)
        source = save_random_qwen(folder / "random") if name.startswith("Qwen") else SMOLLM
        example = [sys.executable, str(ROOT / "examples/language_model.py"), "--model", str(source)]
        subprocess.run([*example, "prepare"], cwd=folder, check=True, capture_output=True)
    return folder / "base.onnx"


def save_text(path: Path, count: int, skipped: int = 0) -> Path:
    """Fortunes one after another, in samples of equal length."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    texts, _ = shuffled([samples.fortunes(topic) for topic in TOPICS], 2000)
    tokens = [one for text in texts for one in tokenizer(text + tokenizer.eos_token)["input_ids"]]
    ids = np.array(tokens[skipped * TOKENS : (skipped + count) * TOKENS]).reshape(count, TOKENS)
    np.savez(path, input_ids=ids, attention_mask=np.ones_like(ids))
    return path


def compiled(model: Path, weights: str, adapters: str, folder: Path, *flags: object) -> Path:
    shape = ["--dim", "batch_size=1", "--dim", f"sequence_length={TOKENS}"]
    narrow = [] if weights == "float32" else ["--quantize", weights]
    gradc("compile", model, "-o", folder, *DECODER, *ADAPTERS[adapters], *shape, *narrow, *flags)
    return folder


def peak_of_job(folder: Path, data: Path) -> tuple[int, bytes]:
    """The peak bytes of a process that trains, evaluates and saves, and what it saves."""
    report, checkpoint = folder / "peak.txt", folder / "tuned.safetensors"
    checkpoint.unlink(missing_ok=True)
    job = [BIN / "gradc", "train", folder, "--data", data, "--eval-data", data, "--steps", 3]
    command = ["time", "-f", "%M", "-o", report, *job, "--checkpoint", checkpoint]
    subprocess.run([str(word) for word in command], check=True, capture_output=True)
    return 1024 * int(report.read_text()), checkpoint.read_bytes()


def forget(path: Path) -> None:
    """Takes the pages that no process has mapped out of the system's cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cold_step_ms(folder: Path, data: Path) -> float:
    """Of a step that finds none of the weights in the cache."""
    sys.path.insert(0, str(BIN.parent / "python"))
    from gradc import Trainer

    trainer = Trainer(folder, threads=THREADS)
    batch = {name: values[:1] for name, values in np.load(data).items()}
    trainer.step(batch)
    forget(folder / "model.safetensors")
    began = time.perf_counter()
    trainer.step(batch)
    return 1000 * (time.perf_counter() - began)


def budgets(folder: Path, rounds: int) -> Iterator[list[str]]:
    sizes = ["budget MB", "peak MB", "peak MB without"]
    times = ["ms a step", "times that without", "ms from a cold cache"]
    yield ["model", "weights", "adapters", *sizes, *times, "same bits"]
    data = save_text(folder / "text.npz", 2)
    for name, weights, adapters, megabytes in CASES:
        case = (exported(name, folder.parent), weights, adapters)
        pair = [
            compiled(*case, folder / "small", "--memory-budget", f"{megabytes}MB"),
            compiled(*case, folder / "free"),
        ]
        (peak, ours), (free_peak, theirs) = (peak_of_job(one, data) for one in pair)
        turns = [[step_ms(one, "--steps", 2) for one in pair] for _ in range(rounds)]
        small, free = (median(column) for column in zip(*turns, strict=True))
        cold = median(cold_step_ms(pair[0], data) for _ in range(rounds))
        cells = [f"{value:.0f}" for value in (megabytes, peak / 1e6, free_peak / 1e6, small)]
        same = "yes" if ours == theirs else "no"
        yield [name, weights, adapters, *cells, f"{small / free:.2f}", f"{cold:.0f}", same]


def four_bits(folder: Path, rounds: int) -> Iterator[list[str]]:
    yield ["weights", "file MB", "ms a step", "times float32", "evaluation loss before", "after"]
    model = exported("SmolLM2-135M", folder.parent)
    data, held_out = save_text(folder / "train.npz", 96), save_text(folder / "test.npz", 16, 96)
    kinds = {
        kind: compiled(model, kind, "q, v", folder / kind) for kind in ["float32", "int8", "int4"]
    }
    turns = [[step_ms(one, "--steps", 4) for one in kinds.values()] for _ in range(rounds)]
    times = [median(column) for column in zip(*turns, strict=True)]
    for (kind, one), ms in zip(kinds.items(), times, strict=True):
        tuned = ["--checkpoint", one / "tuned.safetensors"]
        gradc("train", one, "--data", data, "--epochs", 1, "--lr", 0.001, *tuned)
        losses = [
            json.loads(gradc("eval", one, "--data", held_out, "--json", *flags))["loss"]
            for flags in ([], tuned)
        ]
        size = (one / "model.safetensors").stat().st_size / 1e6
        cells = [f"{size:.0f}", f"{ms:.0f}", f"{ms / times[0]:.2f}"]
        yield [kind, *cells, *(f"{loss:.3f}" for loss in losses)]
