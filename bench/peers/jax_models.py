"""The workloads in JAX, as functions of the settings, the weights and the inputs.

Weights keep PyTorch's names, and have the layouts that are usual in JAX. Images are channels-last.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

Settings = dict[str, Any]

TABLE = re.compile(r"embed|^tables\.|^words\.")


def in_own_layout(architecture: str, name: str, array: NDArray[Any]) -> NDArray[Any]:
    """Filters become HWIO, and matrices [inputs, outputs], which GPT-2's already are."""
    if array.ndim == 4:
        return np.ascontiguousarray(array.transpose(2, 3, 1, 0))
    if array.ndim == 2 and architecture != "gpt2" and not TABLE.search(name):
        return np.ascontiguousarray(array.T)
    return array


@dataclass(frozen=True)
class Weights:
    """Those of one module. `weights / "name"` are those of its child."""

    arrays: dict[str, Array]
    prefix: str = ""

    def __truediv__(self, child: object) -> "Weights":
        return Weights(self.arrays, f"{self.prefix}{child}.")

    def __getitem__(self, name: str) -> Array:
        return self.arrays[self.prefix + name]

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.arrays

    def __bool__(self) -> bool:
        return any(name.startswith(self.prefix) for name in self.arrays)

    def __iter__(self) -> Iterator["Weights"]:
        """The numbered children."""
        return takewhile(bool, (self / i for i in count()))


def biased(w: Weights, x: Array) -> Array:
    return x + w["bias"] if "bias" in w else x


def linear(w: Weights, x: Array) -> Array:
    if w / "base":
        return linear(w / "base", x) + linear(w / "lora_up", linear(w / "lora_down", x))
    return biased(w, x @ w["weight"])


def normalized(w: Weights, x: Array, epsilon: float, axes: tuple[int, ...] = (-1,)) -> Array:
    return jax.nn.standardize(x, axes, epsilon=epsilon) * w["weight"] + w["bias"]


def convolution(w: Weights, x: Array, stride: int, padding: int) -> Array:
    result = jax.lax.conv_general_dilated(
        x,
        w["weight"],
        (stride, stride),
        [(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // w["weight"].shape[2],
    )
    return biased(w, result)


def conv_norm(conv: Weights, norm: Weights, x: Array, stride: int = 1) -> Array:
    """It keeps no running statistics, which can only help JAX."""
    x = convolution(conv, x, stride, conv["weight"].shape[0] // 2)
    return normalized(norm, x, 1e-5, (0, 1, 2))


def split_heads(x: Array, heads: int) -> Array:
    return x.reshape(*x.shape[:2], heads, -1)


def attend(q: Array, k: Array, v: Array, mask: Array | None = None, causal: bool = False) -> Array:
    visible = None if mask is None else mask[:, None, None, :] != 0
    result = jax.nn.dot_product_attention(q, k, v, mask=visible, is_causal=causal)
    return result.reshape(*q.shape[:2], -1)


def exact_gelu(x: Array) -> Array:
    return jax.nn.gelu(x, approximate=False)


def mlp(settings: Settings, w: Weights, x: Array) -> Array:
    x = linear(w / 0, x)
    for layer in range(1, len(settings["widths"]) - 1):
        x = linear(w / (2 * layer), jax.nn.relu(x))
    return x


def recommender(_: Settings, w: Weights, ids: Array) -> Array:
    x = jnp.concatenate([table["weight"][ids[:, i]] for i, table in enumerate(w / "tables")], 1)
    return linear(w / "head.2", jax.nn.relu(linear(w / "head.0", x)))


def resnet(settings: Settings, w: Weights, x: Array) -> Array:
    depth, strided = (3, 2) if settings["bottleneck"] else (2, 1)
    x = jax.nn.relu(conv_norm(w / "conv1", w / "bn1", x, 2))
    padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
    x = jax.lax.reduce_window(x, -math.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
    for stage in range(1, 5):
        for position, block in enumerate(w / f"layer{stage}"):
            stride = 2 if stage > 1 and position == 0 else 1
            y = x
            for i in range(1, depth + 1):
                y = conv_norm(
                    block / f"conv{i}", block / f"bn{i}", y, stride if i == strided else 1
                )
                y = jax.nn.relu(y) if i < depth else y
            if shortcut := block / "downsample":
                x = conv_norm(shortcut / 0, shortcut / 1, x, stride)
            x = jax.nn.relu(x + y)
    return linear(w / "fc", x.mean((1, 2)))


def mobilenet(settings: Settings, w: Weights, x: Array) -> Array:
    def activated(w: Weights, x: Array, stride: int = 1) -> Array:
        return jax.nn.relu6(conv_norm(w / 0, w / 1, x, stride))

    strides = [
        stride if i == 0 else 1
        for *_, repeats, stride in settings["inverted_residual_setting"]
        for i in range(repeats)
    ]
    first, *blocks, last = w / "features"
    x = activated(first, x, 2)
    for block, stride in zip(blocks, strides, strict=True):
        *expansion, depthwise, projection, norm = block / "conv"
        y = activated(expansion[0], x) if expansion else x
        y = conv_norm(projection, norm, activated(depthwise, y, stride))
        x = x + y if x.shape == y.shape else y
    return linear(w / "classifier.1", activated(last, x).mean((1, 2)))


def vit(settings: Settings, w: Weights, x: Array) -> Array:
    patches = w / "patch_embed.proj"
    x = convolution(patches, x, patches["weight"].shape[0], 0)
    x = x.reshape(len(x), -1, x.shape[-1])
    x = jnp.concatenate([w["cls_token"].repeat(len(x), 0), x], 1) + w["pos_embed"]
    for block in w / "blocks":
        qkv = linear(block / "attn.qkv", normalized(block / "norm1", x, 1e-6))
        q, k, v = (split_heads(part, settings["num_heads"]) for part in jnp.split(qkv, 3, -1))
        x += linear(block / "attn.proj", attend(q, k, v))
        hidden = linear(block / "mlp.fc1", normalized(block / "norm2", x, 1e-6))
        x += linear(block / "mlp.fc2", exact_gelu(hidden))
    return linear(w / "head", normalized(w / "norm", x[:, 0], 1e-6))


def lstm_layer(w: Weights, layer: int, x: Array) -> Array:
    """Time is the first axis."""

    def cell(state: tuple[Array, Array], gates: Array) -> tuple[tuple[Array, Array], Array]:
        hidden, memory = state
        enter, keep, new, leave = jnp.split(gates + hidden @ w[f"weight_hh_l{layer}"], 4, -1)
        memory = jax.nn.sigmoid(keep) * memory + jax.nn.sigmoid(enter) * jnp.tanh(new)
        hidden = jax.nn.sigmoid(leave) * jnp.tanh(memory)
        return (hidden, memory), hidden

    gates = x @ w[f"weight_ih_l{layer}"] + w[f"bias_ih_l{layer}"] + w[f"bias_hh_l{layer}"]
    zeros = jnp.zeros_like(x[0])
    return jax.lax.scan(cell, (zeros, zeros), gates)[1]


def lstm(_: Settings, w: Weights, ids: Array) -> Array:
    x = w["words.weight"][ids.T]
    return linear(w / "head", lstm_layer(w / "lstm", 1, lstm_layer(w / "lstm", 0, x)).mean(0))


def bert(settings: Settings, w: Weights, ids: Array, mask: Array) -> Array:
    def add_and_norm(w: Weights, x: Array, residual: Array) -> Array:
        return normalized(w / "LayerNorm", linear(w / "dense", x) + residual, 1e-12)

    tables = w / "model.bert.embeddings"
    x = tables["word_embeddings.weight"][ids] + tables["token_type_embeddings.weight"][0]
    x += tables["position_embeddings.weight"][: ids.shape[1]]
    x = normalized(tables / "LayerNorm", x, 1e-12)
    for layer in w / "model.bert.encoder.layer":
        q, k, v = (
            split_heads(linear(layer / "attention.self" / name, x), settings["num_attention_heads"])
            for name in ("query", "key", "value")
        )
        x = add_and_norm(layer / "attention.output", attend(q, k, v, mask), x)
        x = add_and_norm(layer / "output", exact_gelu(linear(layer / "intermediate.dense", x)), x)
    return linear(w / "model.classifier", jnp.tanh(linear(w / "model.bert.pooler.dense", x[:, 0])))


def gpt2(settings: Settings, w: Weights, ids: Array, mask: Array) -> Array:
    w /= "model.transformer"
    x = w["wte.weight"][ids] + w["wpe.weight"][: ids.shape[1]]
    for layer in w / "h":
        qkv = linear(layer / "attn.c_attn", normalized(layer / "ln_1", x, 1e-5))
        q, k, v = (split_heads(part, settings["n_head"]) for part in jnp.split(qkv, 3, -1))
        x += linear(layer / "attn.c_proj", attend(q, k, v, mask, causal=True))
        hidden = linear(layer / "mlp.c_fc", normalized(layer / "ln_2", x, 1e-5))
        x += linear(layer / "mlp.c_proj", jax.nn.gelu(hidden))
    return normalized(w / "ln_f", x, 1e-5) @ w["wte.weight"].T


def llama(settings: Settings, w: Weights, ids: Array, mask: Array) -> Array:
    """With a tied output layer."""
    w /= "model.model"
    angles = jnp.outer(jnp.arange(ids.shape[1]), w["rotary_emb.inv_freq"])[:, None]
    cos, sin = jnp.cos(angles), jnp.sin(angles)

    def rotated(x: Array) -> Array:
        low, high = jnp.split(x, 2, -1)
        return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], -1)

    def rms_norm(w: Weights, x: Array) -> Array:
        return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6) * w["weight"]

    x = w["embed_tokens.weight"][ids]
    for layer in w / "layers":
        y = rms_norm(layer / "input_layernorm", x)
        q = split_heads(linear(layer / "self_attn.q_proj", y), settings["num_attention_heads"])
        k, v = (
            split_heads(linear(layer / "self_attn" / name, y), settings["num_key_value_heads"])
            for name in ("k_proj", "v_proj")
        )
        y = attend(rotated(q), rotated(k), v, mask, causal=True)
        x += linear(layer / "self_attn.o_proj", y)
        y = rms_norm(layer / "post_attention_layernorm", x)
        y = jax.nn.silu(linear(layer / "mlp.gate_proj", y)) * linear(layer / "mlp.up_proj", y)
        x += linear(layer / "mlp.down_proj", y)
    return rms_norm(w / "norm", x) @ w["embed_tokens.weight"].T


ARCHITECTURES: dict[str, Callable[..., Array]] = {
    "mlp": mlp,
    "recommender": recommender,
    "resnet": resnet,
    "mobilenet": mobilenet,
    "vit": vit,
    "lstm": lstm,
    "bert": bert,
    "gpt2": gpt2,
    "llama_lora": llama,
}
