"""Prepares a pretrained language model for gradc, and generates text from it in ONNX Runtime.

docs/language-models.md has the commands that fine-tune the model between these two steps.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers

TEXT = [
    "gradc is a compiler that turns an ONNX model into an object file that trains it.",
    "gradc needs no Python on the device, because its runtime is one small C library.",
    "gradc plans every buffer before the first step, so it knows its memory in advance.",
    "gradc writes checkpoints as safetensors files, which Python opens with no help.",
]


class Decoder(torch.nn.Module):
    """Takes and returns the key-value cache as plain tensors."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
        cache: Any = transformers.DynamicCache()
        for layer, (key, value) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(key, value, layer)
        logits = self.model(
            input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache
        ).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def export(model: Any, path: Path) -> None:
    """Gives the file the inputs, outputs and dimensions that the hub's ONNX decoders have."""
    ids = torch.ones(2, 3, dtype=torch.int64)
    with torch.no_grad():
        layers = model.eval()(input_ids=ids, use_cache=True).past_key_values.layers
    past = [part for layer in layers for part in (layer.keys, layer.values)]
    parts = [f"{layer}.{part}" for layer in range(len(layers)) for part in ("key", "value")]
    tokens = {0: "batch_size", 1: "sequence_length"}
    inputs = {
        "input_ids": tokens,
        "attention_mask": {0: "batch_size", 1: "total_sequence_length"},
        "position_ids": tokens,
    } | {f"past_key_values.{part}": {0: "batch_size", 2: "past_sequence_length"} for part in parts}
    outputs = {"logits": tokens} | {
        f"present.{part}": {0: "batch_size", 2: "total_sequence_length"} for part in parts
    }
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Decoder(model).eval(),
            (ids, torch.ones(2, 6, dtype=torch.int64), torch.arange(3, 6).repeat(2, 1), *past),
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=inputs | outputs,
            dynamo=False,
            # Folding would give the output layer a copy of the embedding table.
            do_constant_folding=False,
        )


def prepare(name: str, text: Path | None) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    export(model, Path("base.onnx"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    lines = text.read_text(encoding="utf-8-sig").splitlines() if text else TEXT
    samples = [line + tokenizer.eos_token for line in lines if line.strip()]
    batch = tokenizer(samples, padding=True, truncation=True, max_length=256, return_tensors="np")
    np.savez("text.npz", input_ids=batch["input_ids"], attention_mask=batch["attention_mask"])


def generate(name: str, path: Path, prompt: str, most: int = 24) -> str:
    """Takes the likeliest token each time, and feeds the cache back."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    session = onnxruntime.InferenceSession(path)
    cache = {
        past.name: np.zeros((1, past.shape[1], 0, past.shape[3]), np.float32)
        for past in session.get_inputs()[3:]
    }
    tokens = list(tokenizer(prompt)["input_ids"])
    seen = 0
    while most > 0 and tokens[-1] != tokenizer.eos_token_id:
        inputs = {
            "input_ids": np.array([tokens[seen:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(seen, len(tokens))[None],
        }
        logits, *present = session.run(None, inputs | cache)
        cache = dict(zip(cache, present, strict=True))
        seen, most = len(tokens), most - 1
        tokens.append(int(logits[0, -1].argmax()))
    return str(tokenizer.decode(tokens, skip_special_tokens=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="or a folder")
    commands = parser.add_subparsers(dest="command", required=True)
    first = commands.add_parser("prepare", help="write base.onnx and text.npz")
    first.add_argument("--text", type=Path, help="a file with one sample on each line")
    last = commands.add_parser("generate", help="continue a prompt with each of some ONNX files")
    last.add_argument("prompt")
    last.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    if arguments.command == "prepare":
        prepare(arguments.model, arguments.text)
        return
    for path in arguments.files:
        print(f"{path}: {generate(arguments.model, path, arguments.prompt)!r}")


if __name__ == "__main__":
    main()
