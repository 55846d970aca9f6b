"""The manual's whole jobs, cut to a few steps, beside the same jobs in PyTorch."""

from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose

from bench.page_jobs import compare

DEFINITIONS = "/usr/share/games/fortunes/definitions"
TRANSCRIPTS = "/usr/share/doc/asterisk-core-sounds-en/core-sounds-en.txt.gz"


# With something that the tuned model makes the page print. timm's centre of a picture may lie a
# pixel from ours, which is that of transformers.
@pytest.mark.parametrize(
    ("name", "model", "data", "ending", "tolerance"),
    [
        ("pictures", "timm/resnet18.a1_in1k", "/usr/share/openclipart/png", "precision", 2e-2),
        ("chats", "HuggingFaceTB/SmolLM2-135M-Instruct", DEFINITIONS, "Define Meeting.", 2e-3),
        ("pairs", "Xenova/all-MiniLM-L6-v2", DEFINITIONS, "nearest: One old enough", 2e-3),
        ("speech", "facebook/wav2vec2-base-960h", TRANSCRIPTS, "heard: ", 2e-3),
    ],
    ids=["pictures", "chats", "pairs", "speech"],
)
def test_a_job_learns_as_in_pytorch(name, model, data, ending, tolerance, tmp_path):
    if not Path(data).exists():
        pytest.skip(f"there is no {data}")
    try:
        hf_hub_download(model, "config.json")
    except OSError as error:
        pytest.skip(f"cannot download {model}: {error}")
    printed, ours, theirs = compare(name, tmp_path, steps=4)
    assert ending in printed
    assert_allclose(ours, theirs, tolerance)
