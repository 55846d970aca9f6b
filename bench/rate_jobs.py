"""Small training jobs on real models and data, for bench/learning_rates.py."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
CLIPART = Path("/usr/share/openclipart/png")
FORTUNES = Path("/usr/share/games/fortunes")
FASHION = Path("/usr/share/datasets/fashion-mnist")
SUBJECTS = ["animals", "food", "people", "transportation", "signs_and_symbols/flags"]
TOPICS = ["computers", "politics", "science", "songs-poems", "men-women"]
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


def picture(path: str) -> np.ndarray:
    from PIL import Image

    drawing = Image.open(path).convert("RGBA").resize((PIXELS, PIXELS))
    on_white = Image.alpha_composite(Image.new("RGBA", drawing.size, "white"), drawing)
    values = np.asarray(on_white.convert("RGB")) / 255
    scaled = (values - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.asarray(scaled.transpose(2, 0, 1), np.float32)


def small_pictures(subject: str) -> list[str]:
    """A few drawings have hundreds of millions of pixels, as a PNG's header shows."""

    def pixels(path: Path) -> int:
        with path.open("rb") as file:
            return int(np.frombuffer(file.read(24)[16:], ">u4").prod())

    paths = sorted((CLIPART / subject).rglob("*.png"))
    return [str(path) for path in paths if not path.is_symlink() and pixels(path) < 4e6]


def prepare_pictures(folder: Path, keep_batch_norm: bool = False) -> None:
    import timm
    import torch

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    example = (torch.zeros(1, 3, PIXELS, PIXELS),)
    path = folder / "model.onnx"
    torch.onnx.export(model, example, path, input_names=["image"], optimize=not keep_batch_norm)
    paths = [path for subject in SUBJECTS for path in draw(small_pictures(subject))]
    labels = np.repeat(np.arange(len(SUBJECTS)), len(paths) // len(SUBJECTS))
    save_split(folder, image=np.stack([picture(path) for path in paths]), labels=labels)


def prepare_texts(folder: Path) -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    download = partial(hf_hub_download, "Xenova/all-MiniLM-L6-v2")
    shutil.copyfile(download("onnx/model.onnx"), folder / "model.onnx")
    tokenizer = Tokenizer.from_file(download("tokenizer.json"))
    tokenizer.enable_padding(length=TOKENS)
    tokenizer.enable_truncation(TOKENS)
    files = [(FORTUNES / topic).read_text(errors="replace") for topic in TOPICS]
    tokens = tokenizer.encode_batch([text for file in files for text in draw(file.split("\n%\n"))])
    save_split(
        folder,
        input_ids=np.array([one.ids for one in tokens]),
        attention_mask=np.array([one.attention_mask for one in tokens]),
        token_type_ids=np.array([one.type_ids for one in tokens]),
        labels=np.repeat(np.arange(len(TOPICS)), len(tokens) // len(TOPICS)),
    )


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
