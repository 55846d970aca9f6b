"""The whole jobs as a careful PyTorch user writes them. Prints the losses and the seconds, which
leave out imports and loading."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

from bench.job_data import IGNORED, JOBS, MINILM, RESNET, SMOLLM

Batch = dict[str, torch.Tensor]
# What trains, by name, and the loss of a batch, given its number in the epoch.
Setup = tuple[dict[str, torch.Tensor], Callable[[int, Batch], torch.Tensor]]
Start = Callable[[str], torch.Tensor]


def new_layer(start: Start, name: str) -> dict[str, torch.Tensor]:
    return {part: nn.Parameter(start(f"{name}.{part}")) for part in ("weight", "bias")}


def cut_to_longest(batch: Batch) -> Batch:
    longest = int(batch["attention_mask"].sum(1).max())
    return {name: one[:, :longest] if one.ndim == 2 else one for name, one in batch.items()}


def text(start: Start) -> Setup:
    from transformers import BertModel

    model: Any = BertModel.from_pretrained(MINILM, add_pooling_layer=False)
    head = new_layer(start, "head")

    def loss(_: int, batch: Batch) -> torch.Tensor:
        batch = cut_to_longest(batch)
        labels, mask = batch.pop("labels"), batch["attention_mask"][..., None]
        pooled = (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
        return functional.cross_entropy(functional.linear(pooled, **head), labels)

    return dict(model.named_parameters()) | head, loss


def chat(start: Start) -> Setup:
    from peft import LoraConfig, inject_adapter_in_model
    from transformers import AutoModelForCausalLM

    model: Any = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    inject_adapter_in_model(LoraConfig(r=8, target_modules=["q_proj", "v_proj"]), model)
    adapters = {name: one for name, one in model.named_parameters() if one.requires_grad}
    for name, one in adapters.items():
        one.data.copy_(start(f"model.{name.replace('.default', '')}"))

    def loss(_: int, batch: Batch) -> torch.Tensor:
        batch = cut_to_longest(batch)
        following = batch.pop("labels")[:, 1:]
        hidden = model.model(**batch, use_cache=False).last_hidden_state[:, :-1]
        counts = following != IGNORED
        return functional.cross_entropy(model.lm_head(hidden[counts]), following[counts])

    return adapters, loss


def images(start: Start) -> Setup:
    import timm

    model: Any = timm.create_model(RESNET, pretrained=True, num_classes=0).eval()
    model.to(memory_format=torch.channels_last)
    head = new_layer(start, "fc")
    features: dict[int, torch.Tensor] = {}

    def loss(number: int, batch: Batch) -> torch.Tensor:
        if number not in features:
            with torch.no_grad():
                features[number] = model(batch["image"].to(memory_format=torch.channels_last))
        logits = functional.linear(features[number], **head)
        return functional.cross_entropy(logits, batch["labels"])

    return head, loss


def batches(data: Batch, size: int) -> Iterator[Batch]:
    for first in range(0, len(data["labels"]), size):
        yield {name: one[first : first + size] for name, one in data.items()}


def main(name: str, data_file: Path, weights: Path, destination: Path) -> None:
    """New layers start as in `weights`."""
    torch.set_flush_denormal(True)
    job = JOBS[name]
    data = {key: torch.from_numpy(one) for key, one in np.load(data_file).items()}
    with safe_open(weights, "pt") as file:  # type: ignore[no-untyped-call,unused-ignore]
        trained, loss_of = {"text": text, "chat": chat, "images": images}[name](file.get_tensor)
    optimizer = torch.optim.AdamW(trained.values(), job.rate, fused=True)

    began, losses = time.perf_counter(), []
    for _ in range(job.epochs):
        for number, batch in enumerate(batches(data, job.batch)):
            loss = loss_of(number, batch)
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
    save_file({key: one.detach() for key, one in trained.items()}, destination)
    print(json.dumps({"seconds": time.perf_counter() - began, "losses": losses}))


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:]))
