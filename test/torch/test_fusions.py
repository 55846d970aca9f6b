"""What the optional passes find in real exports, and that results do not depend on them."""

import re

import numpy as np
import pytest
import torch
from architectures import ARCHITECTURES
from reference import EXPORTERS, export, make_distinct
from torch import nn

from harness import compile_model, gradc, inspect, refusal, run

LOSS = ["--loss", "cross-entropy"]


def exported(name, folder, exporter="torchscript", **options):
    architecture = ARCHITECTURES[name]
    inputs = architecture.sample(2, 7)
    module = make_distinct(architecture.make()).eval()
    return export(module, inputs, folder, exporter, **options), inputs


def ops_of_a_step(model, *flags):
    graph = gradc("compile", model, "--emit", "graph", *LOSS, *flags).stdout
    return graph.split("graph.entry @step")[1].split("graph.entry")[0]


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("bert", {"attention": 2, "normalize": 5, "activation gelu": 2}),
        ("gpt2", {"attention": 2, "normalize": 5, "activation gelu_tanh": 2, "embedding": 1}),
        ("llama", {"attention": 2, "normalize": 5, "activation silu": 2, "embedding": 1}),
        ("deberta", {"scaled_sum": 2, "batch_scale": 2}),
    ],
)
def test_composites_are_found(name, expected, exporter, tmp_path):
    step = ops_of_a_step(exported(name, tmp_path, exporter)[0])
    found = {op: step.count(f"graph.{op} ") for op in expected}
    assert all(found[op] >= count for op, count in expected.items()), found


def optional_passes():
    return re.findall(
        r"(?:graph|plan)-[a-z-]+", refusal("compile", "m.onnx", "-o", "m", "--disable-pass", "?")
    )


class Mixture(nn.Module):
    """Has work for every optional pass."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(16400, 8)
        self.parts = nn.Linear(8, 24)
        self.head = nn.Linear(8, 16400)

    def forward(self, ids):
        x = self.table(ids)
        normalized = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        query, key, value = self.parts(normalized).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.head(x / 3 + nn.functional.silu(mixed.transpose(1, 2).flatten(2)) / 2)


def test_each_pass_changes_the_code_and_not_the_results(tmp_path):
    inputs = {"ids": torch.randint(50, (2, 70))}
    model = export(Mixture().eval(), inputs, tmp_path)
    inputs["labels"] = torch.randint(16400, (2, 70))
    flags = [*LOSS, "--optimizer", "none"]

    def outcome(*more):
        code = gradc("compile", model, *flags, "--emit", "kernels", *more).stdout
        code += gradc("compile", model, *flags, "--emit", "graph", *more).stdout
        return code, run(compile_model(model, tmp_path, *flags, *more), inputs, "--gradients")

    code, expected = outcome()
    # These need other models or CUDA, and have tests of their own.
    apart = ("plan-winograd", "plan-repeat-activations", "graph-find-prefix")
    apart += ("graph-join-products", "plan-stream-attention", "plan-keep-convolutions")
    passes = [name for name in optional_passes() if name not in apart]
    assert len(passes) == 10
    for name in passes:
        other_code, results = outcome("--disable-pass", name)
        assert other_code != code, name
        for tensor, value in expected.items():
            error = np.linalg.norm(results[tensor] - value)
            assert error <= 1e-5 * np.linalg.norm(value), f"{tensor} without {name}"


def launches(module, x, folder, *flags, **options):
    """Of each entry, by its name."""
    model = export(module, {"x": x}, folder, **options)
    plan = gradc("compile", model, "--emit", "plan", "--loss", "mse", *flags).stdout
    return {
        name: entry.count("plan.launch")
        for name, entry in re.findall(r"plan\.entry @(\w+)(.*?)\n  }\n", plan, re.DOTALL)
    }


class TransformerBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(64), nn.LayerNorm(64)
        self.parts = nn.ModuleList(nn.Linear(64, 64) for _ in range(3))
        self.out = nn.Linear(64, 64)
        self.feed = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64))

    def forward(self, x):
        normalized = self.first(x)
        parts = (part(normalized).unflatten(-1, (4, 16)).transpose(1, 2) for part in self.parts)
        mixed = nn.functional.scaled_dot_product_attention(*parts, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.feed(self.second(x))


def test_kernels_of_a_transformer_block(tmp_path):
    counts = launches(make_distinct(TransformerBlock().eval()), torch.randn(4, 128, 64), tmp_path)
    assert (counts["infer"], counts["step"]) == (14, 50)


def test_kernels_of_a_convolution_block(tmp_path):
    block = nn.Sequential(
        nn.Conv2d(16, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)
    )
    module = make_distinct(block.eval())
    x = torch.randn(8, 16, 32, 32)
    counts = launches(module, x, tmp_path, "--batch-norm", "train", do_constant_folding=False)
    assert (counts["infer"], counts["step"]) == (8, 15)


def convolution_stack():
    def block():
        return [nn.Conv2d(64, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64), nn.ReLU()]

    layers = (layer for _ in range(10) for layer in block())
    return nn.Sequential(*layers), (4, 64, 16, 16), ["--batch-norm", "train"]


def transformer_stack():
    return nn.Sequential(*(TransformerBlock() for _ in range(6))), (8, 128, 64), []


@pytest.mark.parametrize("make", [convolution_stack, transformer_stack])
def test_repeated_activations_save_memory_and_keep_the_bits(make, tmp_path):
    module, shape, flags = make()
    x = torch.randn(shape)
    model = export(make_distinct(module.eval()), {"x": x}, tmp_path, do_constant_folding=False)
    inputs = {"x": x, "target": torch.randn(shape)}

    def outcome(*more):
        compiled = compile_model(model, tmp_path, "--loss", "mse", *flags, *more)
        return inspect(compiled)["memory"]["workspace_bytes"], run(compiled, inputs, "--gradients")

    workspace, results = outcome()
    larger, expected = outcome("--disable-pass", "plan-repeat-activations")
    assert workspace < larger
    for tensor, value in expected.items():
        np.testing.assert_array_equal(results[tensor], value, tensor)


def test_frozen_layers_cost_only_their_forward_pass(tmp_path):
    def stack(depth):
        layers = (layer for _ in range(depth) for layer in (nn.Linear(96, 96), nn.Tanh()))
        return make_distinct(nn.Sequential(nn.Sequential(*layers), nn.Linear(96, 4)).eval())

    def cost(depth):
        counts = launches(stack(depth), torch.randn(64, 96), tmp_path, "--train", "1.*")
        count = counts["train_features"] + counts["step"]
        model = tmp_path / "model-torchscript.onnx"
        memory = inspect(compile_model(model, tmp_path, "--loss", "mse", "--train", "1.*"))[
            "memory"
        ]
        return count - depth, [memory[f"{kind}_bytes"] for kind in ("gradient", "workspace")]

    assert cost(3) == cost(9)
