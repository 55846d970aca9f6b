"""Models whose shapes depend on data, from both exporters."""

import json

import pytest
import torch
from reference import EXPORTERS, assert_matches, export, make_distinct
from torch import nn
from torch.nn import functional

from harness import compile_model, gradc, save_tensors

LOSS = ["--loss", "cross-entropy", "--optimizer", "none"]


class Experts(nn.Module):
    """Routes each token as Mixtral does."""

    def __init__(self, count, chosen, width):
        super().__init__()
        self.chosen = chosen
        self.router = nn.Linear(width, count)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width))
            for _ in range(count)
        )

    def forward(self, x):
        weights, chosen = self.router(x).softmax(-1).topk(self.chosen)
        mask = functional.one_hot(chosen, len(self.experts)).permute(2, 1, 0)
        y = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            rank, token = torch.where(mask[number])
            y = y.index_add(0, token, expert(x[token]) * weights[token, rank, None])
        return y


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_routed_experts_match_and_cost_what_is_chosen(exporter, tmp_path):
    count, chosen, tokens, width = 6, 2, 96, 48
    module = make_distinct(Experts(count, chosen, width)).eval()
    with torch.no_grad():
        module.router.bias[0] -= 50
    inputs = {"x": torch.randn(tokens, width)}
    labels = {"labels": torch.randint(width, (tokens,))}
    compiled = compile_model(export(module, inputs, tmp_path, exporter), tmp_path, *LOSS)
    assert_matches(module, compiled, inputs, labels, steps=True)

    data = {name: value.numpy() for name, value in (inputs | labels).items()}
    flags = ["--inputs", save_tensors(data, tmp_path / "data"), "--steps", 1, "--profile", "--json"]
    rows = json.loads(gradc("bench", compiled, *flags).stdout)["profile"]
    flops = sum(row["gflops"] * row["ms"] * 1e6 for row in rows if "contraction" in row["kernel"])
    # Five products for each choice, since the input needs no gradient.
    needed = 5 * tokens * chosen * 2 * width * 2 * width
    assert needed <= flops < 1.25 * needed


class Assigning(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.outer = nn.Linear(5, 5), nn.Linear(5, 5)

    def forward(self, x):
        y = self.outer(x)
        chosen = x[:, 0] > 0
        y[chosen] = self.inner(y[chosen])
        return y + 0.1 * y[x > 1].sum()


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_indexing_and_assignment_by_a_mask(exporter, tmp_path):
    module = make_distinct(Assigning()).eval()
    model = export(module, {"x": torch.randn(9, 5)}, tmp_path, exporter)
    compiled = compile_model(model, tmp_path, *LOSS)
    for shift in (0, -9, 9):
        labels = {"labels": torch.randint(5, (9,))}
        assert_matches(module, compiled, {"x": torch.randn(9, 5) + shift}, labels, steps=True)


class Bags(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.bags, self.head = nn.EmbeddingBag(12, 5, **options), nn.Linear(5, 3)

    def forward(self, ids, offsets=None, weights=None):
        return self.head(self.bags(ids, offsets, weights))


BAGS = [
    (exporter, form, options)
    for form, options in [
        ("matrix", {"mode": "mean"}),
        ("offsets", {"mode": "max"}),
        ("offsets", {"mode": "mean", "include_last_offset": True}),
        ("weights", {"mode": "sum"}),
    ]
    for exporter in EXPORTERS
]


@pytest.mark.parametrize(
    ("exporter", "form", "options"),
    [*BAGS, ("dynamo", "offsets", {"mode": "mean", "padding_idx": 3})],
)
def test_embedding_bags(exporter, form, options, tmp_path):
    def sample(*offsets):
        if form == "matrix":
            return {"ids": torch.randint(12, (4, 3))}
        last = [10] * options.get("include_last_offset", False)
        inputs = {"ids": torch.randint(6, (10,)), "offsets": torch.tensor([*offsets, *last])}
        return inputs | ({"weights": torch.rand(10)} if form == "weights" else {})

    module = make_distinct(Bags(**options)).eval()
    compiled = compile_model(
        export(module, sample(0, 2, 5, 7), tmp_path, exporter), tmp_path, *LOSS
    )
    for offsets in [(0, 1, 2, 9), (0, 0, 6, 10)]:
        labels = {"labels": torch.randint(3, (4,))}
        assert_matches(module, compiled, sample(*offsets), labels, steps=True)
