"""Models of real size, described without loading a framework. models.py builds them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

LOSS = ("--loss", "cross-entropy")


@dataclass(frozen=True)
class Workload:
    architecture: str
    settings: dict[str, Any]
    # The shape of each input. `attention_mask` is all ones.
    inputs: dict[str, tuple[int, ...]]
    # The first input holds indices below this, or floats if it is 0.
    index_limit: int = 0
    # For `gradc compile`, beyond the loss.
    flags: tuple[str, ...] = ()

    @property
    def batch(self) -> int:
        return next(iter(self.inputs.values()))[0]

    @property
    def sparse(self) -> bool:
        return "--sparse-embeddings" in self.flags

    def export(self, path: Path) -> Path:
        from bench import models  # It is slow to load.

        return models.export(self, models.initialized(self), path)

    def export_any_batch(self, path: Path) -> Path:
        """With a dimension `batch`. It traces two samples, which is quick for any size."""
        from bench import models

        two = replace(self, inputs={name: (2, *shape[1:]) for name, shape in self.inputs.items()})
        axes = {name: {0: "batch"} for name in self.inputs}
        return models.export(two, models.initialized(two), path, dynamic_axes=axes)


def text(architecture: str, batch: int, length: int, **settings: Any) -> Workload:
    inputs: dict[str, tuple[int, ...]] = dict.fromkeys(
        ["input_ids", "attention_mask"], (batch, length)
    )
    return Workload(architecture, settings, inputs, settings["vocab_size"])


def images(architecture: str, batch: int, side: int, **settings: Any) -> Workload:
    return Workload(architecture, settings | {"num_classes": 10}, {"image": (batch, 3, side, side)})


def with_flags(workload: Workload, *flags: str) -> Workload:
    return replace(workload, flags=workload.flags + flags)


def cnn(architecture: str, batch: int, side: int, **settings: Any) -> Workload:
    return with_flags(images(architecture, batch, side, **settings), "--batch-norm", "train")


def lora(batch: int, length: int, **settings: Any) -> Workload:
    return with_flags(text("llama_lora", batch, length, **settings), "--train", "*.lora_*")


def recommender(batch: int, tables: int, rows: int) -> Workload:
    return Workload("recommender", {"tables": tables, "rows": rows}, {"ids": (batch, tables)}, rows)


def lstm(batch: int, length: int, words: int, width: int) -> Workload:
    return Workload("lstm", {"words": words, "width": width}, {"ids": (batch, length)}, words)


MINI = {
    "hidden_size": 384,
    "num_attention_heads": 12,
    "intermediate_size": 1536,
    "num_hidden_layers": 6,
}


def minilm(batch: int, length: int) -> Workload:
    positions = max(length, 512)
    return text("bert", batch, length, vocab_size=30522, max_position_embeddings=positions, **MINI)


# The expansion, channels, blocks and stride of each.
MOBILENET_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]

DENSE = {
    "mlp": Workload("mlp", {"widths": [784, 256, 128, 10]}, {"x": (64, 784)}),
    "resnet18": cnn("resnet", 16, 128, bottleneck=False, layers=[2, 2, 2, 2]),
    "mobilenetv2": cnn("mobilenet", 16, 128, inverted_residual_setting=MOBILENET_STAGES),
    "minilm": minilm(8, 128),
    "distilgpt2": text("gpt2", 4, 128, vocab_size=50257, n_layer=6, n_head=12),
    "smollm_lora": lora(
        2,
        256,
        hidden_size=576,
        num_attention_heads=9,
        num_key_value_heads=3,
        intermediate_size=1536,
        num_hidden_layers=30,
        vocab_size=49152,
        tie_word_embeddings=True,
    ),
    "recommender": recommender(1024, 8, 250_000),
}
SPARSE = {"recommender_sparse": with_flags(DENSE["recommender"], "--sparse-embeddings")}
# They show whether the gains carry over.
OUTSIDE = {
    "vit": images("vit", 16, 128, img_size=128, embed_dim=192, depth=6, num_heads=3),
    "resnet50": cnn("resnet", 8, 128, bottleneck=True, layers=[3, 4, 6, 3]),
    "lstm": lstm(32, 64, words=10_000, width=256),
}
FOR_PASSES = {
    "minilm-long": minilm(1, 2048),
    "llama": text("llama", 2, 256, vocab_size=1000, num_key_value_heads=4, **MINI),
    "deberta": text(
        "deberta",
        8,
        128,
        vocab_size=1000,
        relative_attention=True,
        pos_att_type=["p2c", "c2p"],
        position_buckets=64,
        pooler_hidden_size=384,
        **MINI,
    ),
}
# tools/gpu-check times these.
FOR_GPU = {
    "mlp-wide": Workload("mlp", {"widths": [784, 4096, 4096, 4096, 10]}, {"x": (4096, 784)}),
    "resnet34": cnn("resnet", 64, 224, bottleneck=False, layers=[3, 4, 6, 3]),
    "mobilenetv2-224": cnn("mobilenet", 64, 224, inverted_residual_setting=MOBILENET_STAGES),
    "vit-small": images("vit", 64, 224, img_size=224, embed_dim=384, depth=12, num_heads=6),
    "minilm-512": minilm(32, 512),
    "distilgpt2-512": text("gpt2", 16, 512, **DENSE["distilgpt2"].settings),
    "smollm_lora-1024": lora(4, 1024, **DENSE["smollm_lora"].settings),
    "recommender-16k": recommender(16384, 8, 250_000),
}
WORKLOADS = DENSE | SPARSE | OUTSIDE | FOR_PASSES | FOR_GPU
