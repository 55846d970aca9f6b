"""The workloads in PyTorch, with random weights, exported as users would.

Each library of models is imported only by those that use it, or it would count as a peer's memory.
"""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import nn


class Description(Protocol):
    """What this module reads of a workload."""

    @property
    def architecture(self) -> str: ...
    @property
    def settings(self) -> dict[str, Any]: ...
    @property
    def inputs(self) -> dict[str, tuple[int, ...]]: ...
    @property
    def index_limit(self) -> int: ...


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


class Recommender(nn.Module):
    def __init__(self, tables: int, rows: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(rows, 32) for _ in range(tables))
        self.head = nn.Sequential(nn.Linear(32 * tables, 256), nn.ReLU(), nn.Linear(256, 2))

    def forward(self, ids: torch.Tensor) -> Any:
        return self.head(torch.cat([table(ids[:, i]) for i, table in enumerate(self.tables)], 1))


class LstmClassifier(nn.Module):
    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.words = nn.Embedding(words, width)
        self.lstm = nn.LSTM(width, width, num_layers=2, batch_first=True)
        self.head = nn.Linear(width, 4)

    def forward(self, ids: torch.Tensor) -> Any:
        return self.head(self.lstm(self.words(ids))[0].mean(1))


class Adapted(nn.Module):
    def __init__(self, base: nn.Linear) -> None:
        super().__init__()
        self.base = base
        self.lora_down = nn.Linear(base.in_features, 8, bias=False)
        self.lora_up = nn.Linear(8, base.out_features, bias=False)

    def forward(self, x: torch.Tensor) -> Any:
        return self.base(x) + self.lora_up(self.lora_down(x))


def mlp(widths: list[int]) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def resnet(bottleneck: bool, **settings: Any) -> Any:
    from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet

    return ResNet(Bottleneck if bottleneck else BasicBlock, **settings)


def mobilenet(**settings: Any) -> Any:
    from torchvision.models import MobileNetV2

    return MobileNetV2(dropout=0, **settings)


def vit(**settings: Any) -> nn.Module:
    from timm.models.vision_transformer import VisionTransformer

    return VisionTransformer(**settings)


def transformer(name: str, **settings: Any) -> nn.Module:
    import transformers

    model = getattr(transformers, name)
    return Logits(model(model.config_class(use_cache=False, **settings)))


def llama_lora(**settings: Any) -> nn.Module:
    module = transformer("LlamaForCausalLM", **settings).requires_grad_(False)
    for layer in list(module.modules()):
        for name in ["q_proj", "v_proj"]:
            if hasattr(layer, name):
                setattr(layer, name, Adapted(getattr(layer, name)))
    return module


ARCHITECTURES: dict[str, Callable[..., nn.Module]] = {
    "mlp": mlp,
    "resnet": resnet,
    "mobilenet": mobilenet,
    "vit": vit,
    "lstm": LstmClassifier,
    "recommender": Recommender,
    "bert": partial(transformer, "BertForSequenceClassification"),
    "deberta": partial(transformer, "DebertaV2ForSequenceClassification"),
    "gpt2": partial(transformer, "GPT2LMHeadModel"),
    "llama": partial(transformer, "LlamaForCausalLM"),
    "llama_lora": llama_lora,
}


def build(workload: Description) -> nn.Module:
    """As it trains: without dropout, and with the batch's statistics."""
    module = ARCHITECTURES[workload.architecture](**workload.settings).eval()
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.LSTM):
            layer.train()
    return module


def initialized(workload: Description) -> nn.Module:
    torch.manual_seed(0)
    module = build(workload)
    with torch.no_grad():
        # The exporter would merge parameters that are equal.
        for parameter in module.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.01)
    return module


def random_inputs(workload: Description) -> dict[str, torch.Tensor]:
    def draw(name: str, shape: tuple[int, ...]) -> torch.Tensor:
        if name == "attention_mask":
            return torch.ones(shape, dtype=torch.int64)
        if workload.index_limit:
            # Index 0 is BERT's padding, whose row PyTorch leaves alone and an export does not.
            return torch.randint(1, workload.index_limit, shape)
        return torch.randn(shape)

    return {name: draw(name, shape) for name, shape in workload.inputs.items()}


def export(workload: Description, module: nn.Module, path: Path, **options: Any) -> Path:
    """Leaves the module in inference mode."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        # Folding would drop BatchNorm, and give a tied output layer a copy of its table.
        torch.onnx.export(
            module.eval(),
            tuple(random_inputs(workload).values()),
            path,
            input_names=list(workload.inputs),
            dynamo=False,
            do_constant_folding=False,
            **options,
        )
    return path
