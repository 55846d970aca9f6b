"""Decoders with a key-value cache, against transformers and PEFT."""

import json
import runpy

import numpy as np
import onnx
import onnxruntime
import peft
import pytest
import torch
import transformers as hf
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

from harness import ROOT, compile_model, gradc, inspect, run, save_tensors
from manual import follow

EXAMPLE = ROOT / "examples" / "language_model.py"
# Enough for the output layer to be fused with the loss.
WORDS = 1100
SIZES = {"vocab_size": WORDS, "num_hidden_layers": 2, "num_attention_heads": 4, "hidden_size": 64}
MODELS = {
    "llama": (
        lambda: hf.LlamaForCausalLM(
            hf.LlamaConfig(
                intermediate_size=96, num_key_value_heads=2, tie_word_embeddings=True, **SIZES
            )
        ),
        ["q_proj", "v_proj", "down_proj"],
    ),
    "gpt2": (lambda: hf.GPT2LMHeadModel(hf.GPT2Config(n_positions=32, **SIZES)), ["c_attn"]),
}
STEPS = 12


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("name", MODELS)
def test_adapters_follow_peft(name, tmp_path):
    make, targets = MODELS[name]
    module = make().eval()
    original = tmp_path / "model.onnx"
    runpy.run_path(EXAMPLE)["export"](module, original)
    flags = ["--loss", "causal-lm", "--empty", "past_key_values.*", "--lora-alpha", 12]
    flags += ["--dim", "batch_size=1..4", "--dim", "sequence_length=1..16", "--lora-rank", 4]
    compiled = compile_model(original, tmp_path, *flags, *(f"--lora={end}" for end in targets))

    ids = torch.randint(WORDS, (3, 14))
    mask = (torch.arange(14) < torch.tensor([[14], [9], [5]])).long()
    batch = {"input_ids": ids, "attention_mask": mask}
    np.testing.assert_allclose(
        run(compiled, batch)["logits"], module(**batch).logits.detach(), atol=1e-5
    )

    config = peft.LoraConfig(r=4, lora_alpha=12, target_modules=targets)
    adapted = peft.get_peft_model(module, config).eval()
    ours = {
        f"base_model.{key}": value
        for key, value in load_file(compiled / "model.safetensors").items()
        if ".lora_" in key
    }
    assert ours.keys() == peft.get_peft_model_state_dict(adapted).keys()
    peft.set_peft_model_state_dict(adapted, ours)
    optimizer = torch.optim.AdamW([p for p in adapted.parameters() if p.requires_grad], lr=0.01)
    expected = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = adapted(**batch, labels=ids.masked_fill(mask == 0, -100)).loss
        loss.backward()
        optimizer.step()
        expected.append(loss.item())
    assert expected[-1] < expected[0] - 0.05

    data = save_tensors(batch, tmp_path / "data.safetensors")
    tuned, log, merged = (tmp_path / file for file in ["tuned.safetensors", "log", "tuned.onnx"])
    flags = ["--steps", STEPS, "--lr", 0.01, "--checkpoint", tuned, "--metrics", log]
    gradc("train", compiled, "--data", data, *flags)
    losses = [json.loads(line)["loss"] for line in log.read_text().splitlines()]
    np.testing.assert_allclose(losses, expected, rtol=1e-4)

    gradc("export", compiled, "--checkpoint", tuned, "-o", merged)
    before, after = onnx.load(original).graph, onnx.load(merged).graph
    assert (after.input, after.output) == (before.input, before.output)
    assert not any("lora" in node.name for node in after.node)
    session = onnxruntime.InferenceSession(merged)
    feed = {key: value.numpy() for key, value in batch.items()}
    feed["position_ids"] = np.tile(np.arange(14), (3, 1))
    for past in session.get_inputs()[3:]:
        feed[past.name] = np.zeros((3, past.shape[1], 0, past.shape[3]), np.float32)
    results = run(compiled, batch, "--checkpoint", tuned)
    for output, value in zip(session.get_outputs(), session.run(None, feed), strict=True):
        np.testing.assert_allclose(value, results[output.name], atol=1e-4, err_msg=output.name)


def test_the_manual_teaches_a_pretrained_model_a_sentence(tmp_path):
    try:
        snapshot_download("HuggingFaceTB/SmolLM2-135M", allow_patterns=["*.json", "*.safetensors"])
    except OSError as error:
        pytest.skip(f"cannot download SmolLM2-135M: {error}")
    (tmp_path / "examples").symlink_to(EXAMPLE.parent)
    printed = follow("language-models.md", "An example", folder=tmp_path)
    before, after = (
        line for line in printed.splitlines() if ".onnx: " in line and "'gradc" in line
    )
    sentence = runpy.run_path(EXAMPLE)["TEXT"][0]
    assert sentence in after
    assert sentence not in before
    assert inspect(tmp_path / "tuned")["memory"]["optimizer_bytes"] < 10e6
