"""What gradc has tuned gives gradc's outputs in transformers and in PEFT, and loads again."""

import copy
import warnings
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from numpy.testing import assert_allclose, assert_array_equal
from reference import gradc as package
from reference import make_distinct
from safetensors.torch import load_file, save_file
from torch import nn

from harness import gradc, inspect, refusal, run, save_tensors

SIZES = {
    "hidden_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "intermediate_size": 48,
}


def bert():
    model = hf.BertForMaskedLM(hf.BertConfig(vocab_size=40, **SIZES))
    ids = torch.randint(1, 40, (2, 7))
    return model, {
        "input_ids": ids,
        "attention_mask": torch.ones_like(ids),
        "token_type_ids": ids % 2,
    }


def whisper():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 48}
    config = hf.WhisperConfig(
        vocab_size=40,
        d_model=32,
        num_mel_bins=8,
        max_source_positions=300,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        decoder_start_token_id=1,
        suppress_tokens=None,
        begin_suppress_tokens=None,
        use_cache=False,
        **{f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()},
    )
    inputs = {
        "input_features": torch.randn(2, 8, 600),
        "decoder_input_ids": torch.randint(1, 40, (2, 7)),
    }
    return hf.WhisperForConditionalGeneration(config), inputs


def llama():
    config = hf.LlamaConfig(
        vocab_size=40, num_key_value_heads=1, num_labels=3, pad_token_id=0, use_cache=False, **SIZES
    )
    return hf.LlamaForTokenClassification(config), {"input_ids": torch.randint(1, 40, (2, 7))}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def tuned(make, exporter, *flags):
    """Returns the model as it was, its inputs, and the outputs that gradc has trained it to."""
    model, inputs = make()
    model = make_distinct(model).eval()
    export = package.torch.export if exporter == "ours" else torch.onnx.export
    ranged = {name: {1: "length"} if x.ndim == 2 else None for name, x in inputs.items()}
    options = {"dynamic_shapes": ranged} if exporter == "ranged" else {}
    export(model, (), "net.onnx", kwargs=inputs, output_names=["logits"], verbose=False, **options)
    arrays = {name: value.numpy() for name, value in inputs.items()}
    save_tensors(arrays | {"labels": np.arange(14).reshape(2, 7) % 3}, "data")
    common = [
        "--loss",
        "cross-entropy",
        "--steps",
        3,
        "--lr",
        0.01,
        "--checkpoint",
        "c",
        "-o",
        "net",
    ]
    gradc("train", "net.onnx", "--data", "data", *common, *flags)
    expected = run("net", arrays, "--checkpoint", "c")["logits"]
    assert np.abs(expected - model(**inputs).logits.detach().numpy()).max() > 0.01
    return model, inputs, expected


def assert_gives(model, inputs, expected):
    assert_allclose(model.eval()(**inputs).logits.detach(), expected, atol=2e-5)


def outputs_with(weights):
    gradc("run", "net", "--inputs", "data", "--checkpoint", weights, "-o", "out")
    return load_file("out")["logits"].numpy()


@pytest.mark.parametrize(
    ("make", "exporter"),
    [(bert, "ours"), (bert, "default"), (whisper, "ours"), (whisper, "ranged")],
)
def test_transformers_takes_the_weights(make, exporter):
    model, inputs, expected = tuned(make, exporter)
    model.config.save_pretrained("tuned")
    flags = ["--checkpoint", "c", "--format", "safetensors", "-o", "tuned/model.safetensors"]
    warning = gradc("export", "net", *flags).stderr
    assert_gives(type(model).from_pretrained("tuned"), inputs, expected)
    # The default exporter does not show that BERT's last bias has two names.
    unseen = ["cls.predictions.bias"] if exporter == "default" else []
    assert bool(warning) == bool(unseen) and all(name in warning for name in unseen)
    assert model.load_state_dict(load_file("tuned/model.safetensors"), strict=False) == (unseen, [])
    assert_gives(model, inputs, expected)

    model.save_pretrained("again")
    assert_array_equal(outputs_with("again"), expected)
    with warnings.catch_warnings(action="ignore"):
        package.Trainer("net", "c").export_weights("own")
    assert Path("own").read_bytes() == Path("tuned/model.safetensors").read_bytes()


@pytest.mark.parametrize("make", [bert, whisper])
def test_the_base_completes_an_export_of_fixed_shapes(make):
    model, inputs, expected = tuned(make, "default")
    model.save_pretrained("base")
    assert not gradc(
        "export", "net", "--checkpoint", "c", "--base", "base", "-o", "a.safetensors"
    ).stderr
    weights = load_file("a.safetensors")
    model.load_state_dict(weights)
    assert_gives(model, inputs, expected)
    assert all(torch.equal(value, model.state_dict()[name]) for name, value in weights.items())


def test_plain_weights_under_their_onnx_names_load_as_those():
    expected = tuned(bert, "default")[2]
    weights = {name: x for name, x in load_file("c").items() if not name.startswith("optimizer/")}
    for metadata in (None, {"format": "pt"}):
        save_file(weights, "plain", metadata)
        assert_array_equal(outputs_with("plain"), expected)


@pytest.mark.parametrize("exporter", ["ours", "default"])
def test_peft_takes_an_adapter_and_gives_one(exporter):
    flags = [
        "--lora",
        "q_proj",
        "--lora",
        "v_proj",
        "--lora-rank",
        4,
        "--lora-alpha",
        6,
        "--train",
        "score.*",
    ]
    model, inputs, expected = tuned(llama, exporter, *flags)
    gradc("export", "net", "--checkpoint", "c", "--format", "peft", "-o", "adapter")
    adapted = peft.PeftModel.from_pretrained(copy.deepcopy(model), "adapter")
    assert_gives(adapted, inputs, expected)
    gradc("export", "net", "--checkpoint", "c", "-o", "merged.safetensors")
    model.load_state_dict(load_file("merged.safetensors"))
    assert_gives(model, inputs, expected)

    adapted.save_pretrained("theirs")
    gradc(
        "train", "net", "--data", "data", "--init", "theirs", "--lr", 0, "--checkpoint", "further"
    )
    assert_array_equal(outputs_with("further"), expected)
    message = refusal(
        "train", "net.onnx", "--data", "data", "--init", "theirs", "--loss", "cross-entropy"
    )
    assert "--lora q_proj --lora v_proj --lora-rank 4 --lora-alpha 6" in message


class Rearranging(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions, self.gain = nn.Parameter(torch.randn(9, 4)), nn.Parameter(torch.randn(3))
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return self.layer(x + self.positions[2:5]) * self.gain[:, None]


class Wrapper(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.inner = model

    def forward(self, x):
        return self.inner(x)


def trained_default_export(model, x, *flags):
    torch.onnx.export(model.eval(), (x,), "net.onnx", output_names=["y"], verbose=False)
    save_tensors(
        {
            inspect("net.onnx")["inputs"][0]["name"]: x.numpy(),
            "target": torch.ones_like(model(x)).numpy(),
        },
        "data",
    )
    gradc(
        "train",
        "net.onnx",
        "--data",
        "data",
        "--steps",
        3,
        "--lr",
        0.1,
        "--checkpoint",
        "c",
        "-o",
        "net",
        *flags,
    )
    return ["export", "net", "--checkpoint", "c", "-o", "tuned.safetensors"]


def test_what_was_rearranged_goes_back_into_the_base():
    model, x = Rearranging(), torch.randn(2, 3, 4)
    save_file(model.state_dict(), "base")
    command = trained_default_export(Wrapper(model), x)
    message = refusal(*command)
    assert "inner.positions" in message and "--base" in message
    assert "--strip-prefix" in refusal(*command, "--strip-prefix", "outer")
    gradc(*command, "--base", "base", "--strip-prefix", "inner")
    model.load_state_dict(load_file("tuned.safetensors"))
    assert_allclose(
        model(x).detach(), run("net", {"x": x.numpy()}, "--checkpoint", "c")["y"], atol=1e-5
    )
    assert_array_equal(model.positions[5:].detach(), load_file("base")["positions"][5:])


def test_what_was_folded_beyond_recovery_is_named():
    model, x = (
        make_distinct(
            nn.Sequential(nn.Conv1d(3, 4, 2), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(3, 2))
        ),
        torch.randn(2, 3, 4),
    )
    message = refusal(*trained_default_export(model, x))
    assert "0.weight" in message and "gradc.torch.export" in message
    assert not Path("tuned.safetensors").exists()
    warning = gradc(*trained_default_export(model, x, "--train", "3.*")).stderr
    assert "1.weight" in warning and "strict=False" in warning
    assert load_file("tuned.safetensors").keys() == {"3.weight", "3.bias"}
