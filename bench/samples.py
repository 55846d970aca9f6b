"""Real samples from Debian's `fortunes` and `openclipart-png`, and published models for them."""

from pathlib import Path

import numpy as np

CLIPART = Path("/usr/share/openclipart/png")
FORTUNES = Path("/usr/share/games/fortunes")
SUBJECTS = ["animals", "food", "people", "transportation", "signs_and_symbols/flags"]
TOPICS = ["computers", "politics", "science", "songs-poems", "men-women"]


def picture(path: str, side: int) -> np.ndarray:
    from PIL import Image

    drawing = Image.open(path).convert("RGBA").resize((side, side))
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


def export_resnet(path: Path, side: int, keep_batch_norm: bool = False) -> None:
    import timm
    import torch

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    example = (torch.zeros(1, 3, side, side),)
    torch.onnx.export(model, example, path, input_names=["image"], optimize=not keep_batch_norm)


def fortunes(topic: str) -> list[str]:
    return (FORTUNES / topic).read_text(errors="replace").split("\n%\n")


def from_minilm(name: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", name)


def minilm(texts: list[str], length: int) -> dict[str, np.ndarray]:
    """The model's inputs, padded or cut to one length."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(from_minilm("tokenizer.json"))
    tokenizer.enable_padding(length=length)
    tokenizer.enable_truncation(length)
    tokens = tokenizer.encode_batch(texts)
    return {
        "input_ids": np.array([one.ids for one in tokens]),
        "attention_mask": np.array([one.attention_mask for one in tokens]),
        "token_type_ids": np.array([one.type_ids for one in tokens]),
    }
