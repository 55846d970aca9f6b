"""The three whole jobs: published models as users export them, and real data in a fixed order."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import samples
from bench.programs import ROOT

MINILM, SMOLLM, RESNET = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "HuggingFaceTB/SmolLM2-135M",
    "resnet18.a1_in1k",
)
TOPICS = [*samples.TOPICS, "work"]
IGNORED = -100


@dataclass(frozen=True)
class WholeJob:
    """`prepare` writes model.onnx and data.npz into a folder."""

    prepare: Callable[[Path], None]
    model_flags: str
    batch: int
    epochs: int
    rate: float


def shuffled(classes: list[list[str]], count: int) -> tuple[list[str], np.ndarray]:
    """Some of the items, with the number of each one's class."""
    labelled = [(item, label) for label, items in enumerate(classes) for item in items]
    chosen = [labelled[i] for i in np.random.default_rng(0).permutation(len(labelled))[:count]]
    return [item for item, _ in chosen], np.array([label for _, label in chosen])


def prepare_text(folder: Path) -> None:
    texts, labels = shuffled([samples.fortunes(topic) for topic in TOPICS], 320)
    np.savez(folder / "data.npz", allow_pickle=False, labels=labels, **samples.minilm(texts, 128))
    shutil.copyfile(samples.from_minilm("onnx/model.onnx"), folder / "model.onnx")


def prepare_chat(folder: Path) -> None:
    from transformers import AutoTokenizer

    example = [sys.executable, str(ROOT / "examples/language_model.py"), "--model", SMOLLM]
    subprocess.run([*example, "prepare"], cwd=folder, check=True, capture_output=True)
    (folder / "base.onnx").rename(folder / "model.onnx")
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    tokenizer.pad_token = tokenizer.eos_token
    texts, _ = shuffled([samples.fortunes(topic) for topic in TOPICS], 32)
    batch = tokenizer(
        texts, padding="max_length", truncation=True, max_length=192, return_tensors="np"
    )
    ids, mask = batch["input_ids"], batch["attention_mask"]
    is_answer = (np.arange(192) >= mask.sum(1, keepdims=True) // 2) & (mask == 1)
    labels = np.where(is_answer, ids, IGNORED)
    np.savez(folder / "data.npz", input_ids=ids, attention_mask=mask, labels=labels)


def prepare_images(folder: Path) -> None:
    samples.export_resnet(folder / "model.onnx", 224)
    paths, labels = shuffled([samples.small_pictures(name) for name in samples.SUBJECTS], 128)
    pictures = np.stack([samples.picture(path, 224) for path in paths])
    np.savez(folder / "data.npz", image=pictures, labels=labels)


JOBS = {
    "text": WholeJob(
        prepare_text,
        f"--head mean:{len(TOPICS)} --loss cross-entropy --dim sequence_length=128",
        batch=32,
        epochs=1,
        rate=1e-4,
    ),
    "chat": WholeJob(
        prepare_chat,
        "--loss causal-lm --empty past_key_values.* --lora q_proj --lora v_proj"
        " --dim sequence_length=192",
        batch=4,
        epochs=1,
        rate=1e-3,
    ),
    "images": WholeJob(
        prepare_images,
        f"--classes {len(samples.SUBJECTS)} --train fc.* --loss cross-entropy",
        batch=16,
        epochs=10,
        rate=1e-3,
    ),
}
