"""The jobs of the manual's pages in PyTorch, on the files that a page has made in a folder."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

Setup = tuple[nn.Module, Callable[[slice], torch.Tensor]]


def ragged(path: Path, name: str, filler: int = 0) -> Callable[[slice], torch.Tensor]:
    file = np.load(path)
    values = torch.tensor(file[name] if file[name].dtype.kind == "f" else file[name].astype(int))
    samples = torch.split(values, file[f"{name}.lengths"].tolist())
    return lambda rows: nn.utils.rnn.pad_sequence(list(samples[rows]), True, filler)


def texts(path: Path) -> Callable[[slice], dict[str, torch.Tensor]]:
    ids = ragged(path, "input_ids", -1)
    return lambda rows: {"input_ids": ids(rows).relu(), "attention_mask": (ids(rows) >= 0).long()}


def pictures(folder: Path) -> Setup:
    import timm
    from PIL import Image
    from torchvision.datasets import ImageFolder

    model: Any = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=4)
    model.load_state_dict(load_file(folder / "net/model.safetensors"), strict=False)
    model.requires_grad_(False).fc.requires_grad_()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))  # type: ignore[attr-defined,no-untyped-call,unused-ignore]

    def on_white(path: str) -> Any:
        drawing = Image.open(path).convert("RGBA")
        white = Image.new("RGBA", drawing.size, "white")
        return prepare(Image.alpha_composite(white, drawing).convert("RGB"))

    files = sorted(ImageFolder(folder / "clipart").samples)

    def loss(rows: slice) -> torch.Tensor:
        logits = model(torch.stack([on_white(path) for path, _ in files[rows]]))
        return functional.cross_entropy(logits, torch.tensor([label for _, label in files[rows]]))

    return model, loss


def chats(folder: Path) -> Setup:
    from peft import LoraConfig, inject_adapter_in_model

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    inject_adapter_in_model(LoraConfig(r=8, target_modules=["q_proj", "v_proj"]), model)
    start = load_file(folder / "chat/model.safetensors")
    for key, adapter in model.named_parameters():
        if adapter.requires_grad:
            adapter.data.copy_(start[key.replace(".default", "")])
    inputs, labels = texts(folder / "chats.npz"), ragged(folder / "chats.npz", "labels", -100)
    return model, lambda rows: model(**inputs(rows), labels=labels(rows)).loss


def pairs(folder: Path) -> Setup:
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    inputs = texts(folder / "pairs.npz")

    def loss(rows: slice) -> torch.Tensor:
        batch = inputs(rows)
        hidden = model(**batch).last_hidden_state * batch["attention_mask"][..., None]
        units = functional.normalize(hidden.sum(1))
        scores = 20 * units[::2] @ units[1::2].T
        return functional.cross_entropy(scores, torch.arange(len(scores)))

    return model, loss


def speech(folder: Path) -> Setup:
    name = "facebook/wav2vec2-base-960h"
    model: Any = transformers.Wav2Vec2ForCTC.from_pretrained(name, ctc_loss_reduction="mean")
    model.freeze_feature_encoder()
    sounds = ragged(folder / "speech.npz", "input_values")
    labels = ragged(folder / "speech.npz", "labels", -100)
    return model, lambda rows: model(sounds(rows), labels=labels(rows)).loss


# With the rows of a batch and the learning rate.
JOBS = {
    "pictures": (pictures, 16, 1e-3),
    "chats": (chats, 4, 1e-3),
    "pairs": (pairs, 32, 5e-5),
    "speech": (speech, 4, 1e-5),
}


def losses(name: str, folder: Path, steps: int) -> Iterator[float]:
    """Of the first batches, in order."""
    make, size, rate = JOBS[name]
    model, loss_of = make(folder)
    optimizer = torch.optim.AdamW([p for p in model.eval().parameters() if p.requires_grad], rate)
    for step in range(steps):
        loss = loss_of(slice(step * size, (step + 1) * size))
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()
