"""The benchmarks' models and trainers, at small sizes. No time is asserted."""

import numpy as np
import pytest
import torch
from shrunken import SHRUNKEN
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from bench import floor, generality, models, standings
from bench.comparison import Options, compare
from bench.peers import in_pytorch
from bench.peers.turns import Prepared
from bench.prepare import prepare


def built(name):
    workload = SHRUNKEN[name]
    return workload, models.initialized(workload), models.random_inputs(workload)


@pytest.mark.parametrize("name", [name for name in SHRUNKEN if not SHRUNKEN[name].sparse])
def test_jax_computes_what_pytorch_does(name):
    import jax  # It is slow to load, and every worker collects this file.

    from bench.peers import jax_models

    workload, module, inputs = built(name)
    if "attention_mask" in inputs:
        inputs["attention_mask"][0, -2:] = 0
    weights = {
        key: jax_models.in_own_layout(workload.architecture, key, value.detach().numpy())
        for key, value in [*module.named_parameters(), *module.named_buffers()]
    }
    model = jax_models.ARCHITECTURES[workload.architecture]
    arrays = [(x.permute(0, 2, 3, 1) if x.ndim == 4 else x).numpy() for x in inputs.values()]
    logits = jax.jit(lambda w, *x: model(workload.settings, jax_models.Weights(w), *x))
    expected = module(*inputs.values()).detach()
    np.testing.assert_allclose(logits(weights, *arrays), expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("name", ["mlp", "resnet18", "minilm", "vit", "distilgpt2", "smollm_lora"])
def test_the_floor_counts_what_pytorchs_backward_does(name):
    _, module, inputs = built(name)
    if "attention_mask" in inputs:
        inputs["attention_mask"][0, -1] = 0  # PyTorch's counter takes no account of causality.
    work, _ = floor.count_work(module, *inputs.values())
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        module(*inputs.values()).sum().backward()
    assert work["flops"] == counter.get_total_flops()


def test_the_floor_of_what_pytorch_does_not_count():
    class Causal(torch.nn.Module):
        def forward(self, x):
            return torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    assert floor.count_work(Causal(), torch.ones(1, 1, 6, 4))[0]["flops"] == 2 * 6 * 6 * 4
    depthwise = torch.nn.Conv2d(4, 4, 3, groups=4, bias=False)
    work, _ = floor.count_work(depthwise, torch.ones(1, 4, 7, 7))
    assert (work["flops"], work["bytes"]) == (2 * 2 * 100 * 9, 24 * 36 + 10 * 4 * 100)

    work, _ = floor.count_work(models.LstmClassifier(20, 8), torch.tensor([[1, 2, 2]]))
    assert work["flops"] == 6 * (3 * 2 * 2 * 32 * 8 + 8 * 4)
    assert work["bytes"] - work["sparse_bytes"] == 24 * 18 * 8


@pytest.mark.parametrize("name", ["smollm_lora", "lstm"])
def test_the_pytorch_peer_loads_the_exported_model(name, tmp_path):
    workload, module, inputs = built(name)
    loaded = in_pytorch.load(Prepared(prepare(workload, tmp_path)))
    torch.testing.assert_close(loaded(*inputs.values()), module(*inputs.values()))
    trains = [[p.requires_grad for p in one.parameters()] for one in (loaded, module)]
    assert trains[0] == trains[1]


def test_trainers_agree_and_take_turns(tmp_path):
    options = Options(tmp_path, tmp_path, peers=["pytorch", "jax"], rounds=1)
    dense, sparse = (compare(SHRUNKEN[n], options) for n in ["recommender", "recommender_sparse"])
    for result in [*dense["trainers"].values(), *list(sparse["trainers"].values())[:2]]:
        assert not result["error"] and len(result["turns_ms"]) == 1
        assert result["first_losses"][1] < result["first_losses"][0]
    assert sparse["bytes"] < dense["bytes"]
    assert len(list(tmp_path.iterdir())) == 1
    text = standings.render({"recommender": dense, "recommender_sparse": sparse})
    assert "JAX fails on recommender_sparse: `Optax has no sparse optimizer`" in text


def test_every_variant_runs(tmp_path):
    options = Options(tmp_path, tmp_path, rounds=1)
    data = generality.measure_variants(SHRUNKEN["minilm"], options, avx2=False)
    variants = generality.Variants("minilm", data)
    assert not variants.errors
    assert list(variants.ms) == ["fixed", "one thread", "ranged", "half batch"]
    losses = [data["variants"][name]["first_losses"] for name in ["fixed", "ranged"]]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
