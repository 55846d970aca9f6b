"""Attention and the output loss at sizes that take several tiles, against PyTorch."""

import re
from copy import deepcopy
from shutil import copytree

import numpy as np
import pytest
import torch
from reference import EXPORTERS, assert_matches, export, make_distinct
from torch import nn
from torch.nn import functional
from trajectory import PLANS, RATE, STEPS, assert_trains_alike
from transformers.models.llama.modeling_llama import repeat_kv

from harness import compile_model, gradc, inspect, refusal, run

SEQUENCES = {0: "batch", 1: "length"}


class Attends(nn.Module):
    def __init__(self, kind, heads=4, key_heads=4):
        super().__init__()
        self.kind = kind
        self.repeats = heads // key_heads
        self.query = nn.Linear(6, heads * 5)
        self.key = nn.Linear(6, key_heads * 5)
        self.value = nn.Linear(6, key_heads * 5)
        self.classes = nn.Linear(heads * 5, 3)
        if kind == "bias":
            self.slopes = nn.Parameter(torch.randn(heads, 1, 1) / 50)

    def forward(self, x):
        query, key, value = (
            layer(x).reshape(x.size(0), x.size(1), -1, 5).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        if self.repeats > 1:
            key, value = (repeat_kv(heads, self.repeats) for heads in (key, value))
        places = torch.arange(x.size(1))
        options = {}
        if self.kind == "causal":
            options = {"is_causal": True}
        elif self.kind == "padded":
            options = {"attn_mask": ((x[..., 0] > -1) | (places == 0))[:, None, None]}
        if self.kind == "bias":
            bias = self.slopes * (places[:, None] - places).abs().to(x.dtype)
            mixed = torch.softmax(query @ key.transpose(2, 3) / 2 + bias, -1) @ value
        else:
            mixed = functional.scaled_dot_product_attention(query, key, value, **options)
        return self.classes(mixed.transpose(1, 2).flatten(2))


def attention_model(module, folder, exporter):
    inputs = {"x": torch.randn(2, 7, 6)}
    return export(make_distinct(module.eval()), inputs, folder, exporter, {"x": SEQUENCES})


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize(
    ("kind", "key_heads"), [("plain", 4), ("causal", 4), ("causal", 2), ("padded", 4), ("bias", 4)]
)
def test_attention_at_every_kind_of_length(kind, key_heads, exporter, tmp_path):
    module = Attends(kind, key_heads=key_heads)
    model = attention_model(module, tmp_path, exporter)
    flags = ["--loss", "cross-entropy", "--dim", "batch=1..2", "--dim", "length=1..400"]
    if kind == "bias":  # The older exporter does not say that they are no buffer.
        flags += ["--train", "*", "--train", "slopes"]
    graph = gradc("compile", model, "--emit", "graph", *flags).stdout
    assert "graph.attention_grad" in graph
    compiled = compile_model(model, tmp_path, *flags)
    for batch, length in [(1, 1), (2, 100), (2, 101), (1, 299), (2, 400)]:
        labels = {"labels": torch.randint(3, (batch, length))}
        assert_matches(module, compiled, {"x": torch.randn(batch, length, 6)}, labels)


class AttendsThroughMask(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = nn.Linear(6, 30)
        self.classes = nn.Linear(10, 3)

    def forward(self, x, mask):
        query, key, value = self.parts(x).reshape(2, -1, 3, 2, 5).permute(2, 0, 3, 1, 4)
        mixed = torch.softmax(query @ key.transpose(2, 3) + mask, -1) @ value
        return self.classes(mixed.transpose(1, 2).flatten(2))


def visible_keys(length):
    query, key = torch.arange(length)[:, None], torch.arange(length)
    causal = key <= query
    return {
        "all": causal | True,
        "causal": causal,
        "reversed": key >= query,
        "padded at the end": causal & (key < 33),
        "padded at the start, so that some queries see nothing": causal & (key >= 70),
        "one late key": causal | ((query == 5) & (key == length - 1)),
        "the first key of a block": (key == 0) | ((query == 63) & (key == 64)),
    }


@pytest.mark.parametrize("length", [128, 150])
def test_only_hidden_keys_are_left_out(length, tmp_path):
    module = make_distinct(AttendsThroughMask().eval())
    inputs = {"x": torch.randn(2, length, 6), "mask": torch.zeros(2, 1, length, length)}
    model = export(module, inputs, tmp_path)
    flags = ["--loss", "cross-entropy"]
    assert "?seen" in gradc("compile", model, *flags, "--emit", "plan").stdout
    compiled = compile_model(model, tmp_path, *flags)
    labels = {"labels": torch.randint(3, (2, length))}
    patterns = list(visible_keys(length).values())
    for hiding in [torch.finfo(torch.float32).min, -3.0]:
        for pair in zip(patterns, patterns[1:] + patterns[:1], strict=True):
            inputs["mask"] = torch.where(torch.stack(pair)[:, None], 0, hiding)
            assert_matches(module, compiled, inputs, labels)


def test_attention_has_the_same_bits_on_any_number_of_threads(tmp_path):
    model = attention_model(Attends("causal", key_heads=2), tmp_path, "torchscript")
    flags = ["--loss", "cross-entropy", "--dim", "batch=3", "--dim", "length=300"]
    compiled = compile_model(model, tmp_path, *flags)
    inputs = {"x": torch.randn(3, 300, 6), "labels": torch.randint(3, (3, 300))}
    alone, shared = (run(compiled, inputs, "--gradients", "--threads", n) for n in (1, 3))
    for name, value in alone.items():
        np.testing.assert_array_equal(shared[name], value, name)


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("kind", ["causal", "padded"])
def test_workspace_is_linear_in_the_length(kind, exporter, tmp_path):
    model = attention_model(Attends(kind), tmp_path, exporter)

    def workspace(length):
        flags = ["--loss", "cross-entropy", "--dim", "batch=2", "--dim", f"length={length}"]
        return inspect(compile_model(model, tmp_path, *flags))["memory"]["workspace_bytes"]

    # Both are whole tiles, which are then equally high.
    assert workspace(3840) <= 8.1 * workspace(480)


VOCABULARY = 16411


class Predicts(nn.Module):
    def __init__(self, width, tied):
        super().__init__()
        self.table = nn.Embedding(VOCABULARY, width)
        self.head = nn.Linear(width, VOCABULARY, bias=not tied)
        if tied:
            self.head.weight = self.table.weight

    def forward(self, ids):
        return self.head(torch.tanh(self.table(ids)) / 4)


def tokens(count):
    labels = torch.randint(VOCABULARY, (count,))
    labels[::7] = -100
    labels[1:3] = torch.tensor([0, VOCABULARY - 1])
    return {"ids": torch.randint(VOCABULARY - 30, VOCABULARY, (count,)), "labels": labels}


def output_model(module, folder):
    """Nothing is folded, so the parameters keep their names."""
    inputs = {"ids": tokens(3)["ids"]}
    return export(module, inputs, folder, axes={"ids": {0: "batch"}}, do_constant_folding=False)


# With few features the weight's gradient is summed over rows; with many it is made by classes.
@pytest.mark.parametrize(
    ("width", "tied", "plan"),
    [(5, False, "fused"), (5, True, "fused"), (40, False, "fused")]
    + [(40, True, plan) for plan in PLANS],
)
def test_output_loss_trains(width, tied, plan, tmp_path):
    module = Predicts(width, tied).eval()
    flags = ["--loss", "cross-entropy", "--dim", "batch=1..150"]
    compiled = compile_model(output_model(module, tmp_path), tmp_path, *flags)
    names = [parameter["name"] for parameter in inspect(compiled)["parameters"]]
    parameters = {name: module.double().get_parameter(name) for name in names}
    optimizer = torch.optim.AdamW(parameters.values(), RATE, eps=1e-4)
    assert_trains_alike(
        compiled,
        tokens(2 * STEPS * 141),
        141,
        plan,
        parameters,
        lambda batch: functional.cross_entropy(module(batch["ids"]), batch["labels"]),
        lambda _: optimizer.step(),
        *["--epsilon", 1e-4],
    )


def least_budget(model, *flags):
    """Under it, the logits do not fit."""
    flags = [*flags, "--budget-threads", 2, "--workspace-budget"]
    message = refusal("compile", model, "--emit", "plan", *flags, 1)
    return [*flags, re.search(r"smallest budget that fits is (\d+)", message)[1]]


@pytest.fixture(scope="module", params=["kept", "computed twice"])
def wide_output(request, tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("wide"), Predicts(101, tied=False).eval()
    model, flags = (
        output_model(module, folder),
        ["--loss", "cross-entropy", "--dim", "batch=1..400"],
    )
    if request.param != "kept":
        flags = least_budget(model, *flags)
    return module, compile_model(model, folder, *flags)


@pytest.mark.parametrize("count", [3, 256, 257, 400])
def test_output_loss_trains_on_fewer_or_more_rows_than_are_kept(count, wide_output, tmp_path):
    module, compiled = deepcopy(wide_output[0]).double(), wide_output[1]
    parameters = dict(module.named_parameters())
    optimizer = torch.optim.AdamW(parameters.values(), RATE, eps=1e-4)
    assert_trains_alike(
        copytree(compiled, tmp_path / "compiled"),
        tokens(2 * STEPS * count),
        count,
        "fused",
        parameters,
        lambda batch: functional.cross_entropy(module(batch["ids"]), batch["labels"]),
        lambda _: optimizer.step(),
        *["--epsilon", 1e-4],
    )


def test_output_loss_beside_logits_that_the_caller_gets(tmp_path):
    module = make_distinct(Predicts(40, tied=False).eval())
    flags = ["--loss", "cross-entropy", "--dim", "batch=1..150"]
    compiled = compile_model(output_model(module, tmp_path), tmp_path, *flags)
    for count in [3, 112, 113, 150]:
        batch = tokens(count)
        assert_matches(module, compiled, {"ids": batch["ids"]}, {"labels": batch["labels"]})


@pytest.mark.parametrize("tied", [False, True])
def test_a_step_holds_no_weights_gradient_and_under_a_budget_no_logits(tied, tmp_path):
    rows, width = 1024, 512
    model = output_model(Predicts(width, tied).eval(), tmp_path)
    flags = ["--loss", "cross-entropy", "--dim", f"batch={rows}"]

    def buffers(*flags):
        """Of each entry, the largest first, in rows of logits."""
        plan = gradc("compile", model, *flags, "--emit", "plan").stdout
        entries = re.findall(r"plan\.entry @(\w+)(.*?)\n  }\n", plan, re.DOTALL)
        sizes = {name: re.findall(r"plan\.alloc (\d+)", entry) for name, entry in entries}
        return {
            name: sorted((int(size) / 4 / VOCABULARY for size in own), reverse=True) or [0]
            for name, own in sizes.items()
        }

    logits, following, *_ = buffers(*flags)["step"]
    assert rows <= logits < rows + 1
    assert following <= width / 2
    lean = buffers(*least_budget(model, *flags))
    assert "step" in lean
    for name, (largest, *_) in lean.items():
        # The caller's own gradient of the logits gives the weight a second term.
        assert largest <= (rows - 1 if name == "partial" else width / 2), name
