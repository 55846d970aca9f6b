"""Small training jobs on real models and data, for bench/learning_rates.py."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bench import samples
from bench.programs import ROOT
from bench.samples import SUBJECTS, TOPICS

FASHION = Path("/usr/share/datasets/fashion-mnist")
TRAINING_PER_CLASS, HELD_OUT_PER_CLASS = 64, 80
PIXELS, TOKENS = 64, 32


@dataclass(frozen=True)
class Job:
    """`prepare` fills a folder, in which `gradc train` then gets `flags`."""

    prepare: Callable[[Path], None]
    flags: str
    score: str = "eval_accuracy"


def save_split(folder: Path, **arrays: np.ndarray) -> None:
    """The arrays hold one class after another, each in random order."""
    position = np.arange(len(arrays["labels"])) % (TRAINING_PER_CLASS + HELD_OUT_PER_CLASS)
    trains = position < TRAINING_PER_CLASS
    for name, rows in {"train.npz": trains, "test.npz": ~trains}.items():
        np.savez(folder / name, allow_pickle=False, **{k: v[rows] for k, v in arrays.items()})


def draw(items: list[str]) -> list[str]:
    count = TRAINING_PER_CLASS + HELD_OUT_PER_CLASS
    return [items[i] for i in np.random.default_rng(0).choice(len(items), count, replace=False)]


def prepare_pictures(folder: Path, keep_batch_norm: bool = False) -> None:
    samples.export_resnet(folder / "model.onnx", PIXELS, keep_batch_norm)
    paths = [path for subject in SUBJECTS for path in draw(samples.small_pictures(subject))]
    labels = np.repeat(np.arange(len(SUBJECTS)), len(paths) // len(SUBJECTS))
    pictures = np.stack([samples.picture(path, PIXELS) for path in paths])
    save_split(folder, image=pictures, labels=labels)


def prepare_texts(folder: Path) -> None:
    shutil.copyfile(samples.from_minilm("onnx/model.onnx"), folder / "model.onnx")
    texts = [text for topic in TOPICS for text in draw(samples.fortunes(topic))]
    labels = np.repeat(np.arange(len(TOPICS)), len(texts) // len(TOPICS))
    save_split(folder, labels=labels, **samples.minilm(texts, TOKENS))


def prepare_demo(folder: Path) -> None:
    shutil.copyfile(ROOT / "examples/cnn.onnx", folder / "model.onnx")


def prepare_table(folder: Path) -> None:
    """Runs the manual's own code."""
    page = (ROOT / "docs/fine-tuning.md").read_text()
    code = page.split("## A regression from a table")[1].split("```python")[1].split("```")[0]
    subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)


SPLIT = "--data train.npz --eval-data test.npz --batch-size 16 --epochs 3"
JOBS = {
    "resnet18": Job(prepare_pictures, f"model.onnx --classes {len(SUBJECTS)} {SPLIT}"),
    "resnet18-batch-norm": Job(
        partial(prepare_pictures, keep_batch_norm=True),
        f"model.onnx --classes {len(SUBJECTS)} --batch-norm train {SPLIT}",
    ),
    "minilm": Job(prepare_texts, f"model.onnx --head mean:{len(TOPICS)} {SPLIT}"),
    "demo": Job(
        prepare_demo,
        f"model.onnx --data image={FASHION}/t10k-images-idx3-ubyte.gz --eval-split 0.2 "
        f"--data labels={FASHION}/t10k-labels-idx1-ubyte.gz --batch-size 64 --schedule linear",
    ),
    "table": Job(
        prepare_table,
        "mlp.onnx --data houses.csv --label-column price --standardize --eval-split 0.2 "
        "--batch-size 32 --epochs 20",
        score="eval_r2",
    ),
}
