"""The manual's whole jobs, cut to a few steps in order, beside the same jobs in PyTorch."""

from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose

from bench.peers.page_jobs import losses
from cli.small_models import metrics
from harness import BUILD
from manual import follow

STEPS = 4
IN_ORDER = f"--steps {STEPS} --no-shuffle"
# The model, the data, what makes the run short, and something that the job's last part prints.
PAGES = {
    "pictures": (
        "timm/resnet18.a1_in1k",
        "/usr/share/openclipart/png",
        {
            "--augment flip,crop --eval-split 0.2 --epochs 5": f"{IN_ORDER} --eval-data few",
            "mkdir clipart": "mkdir -p few/plants && cp /usr/share/openclipart/png/plants/[a-b]*.png few/plants\nmkdir clipart",
            "--data clipart\n": "--data few\n",
            "clipart/plants": "few/plants",
        },
        "precision",
    ),
    "chats": (
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "/usr/share/games/fortunes/definitions",
        {"--eval-split 0.1 --epochs 2": IN_ORDER, "max_new_tokens=24": "max_new_tokens=4"},
        "Define Meeting.",
    ),
    "pairs": (
        "Xenova/all-MiniLM-L6-v2",
        "/usr/share/games/fortunes/definitions",
        {"--eval-split 0.2 --epochs 3": f"{IN_ORDER} --eval-data pairs.npz"},
        "nearest: One old enough",
    ),
    "speech": (
        "facebook/wav2vec2-base-960h",
        "/usr/share/doc/asterisk-core-sounds-en/core-sounds-en.txt.gz",
        {"--eval-split 0.2 --epochs 2": f"{IN_ORDER} --no-optimizer-state"},
        "heard: ",
    ),
}


@pytest.mark.parametrize("name", PAGES)
def test_a_job_learns_as_in_pytorch(name, tmp_path):
    model, data, shorter, ending = PAGES[name]
    if not Path(data).exists():
        pytest.skip(f"there is no {data}")
    try:
        hf_hub_download(model, "config.json")
    except OSError as error:
        pytest.skip(f"cannot download {model}: {error}")
    package = {"PYTHONPATH": BUILD / "python"}
    assert ending in follow(f"{name}.md", folder=tmp_path, replace=shorter, env=package)
    ours = [line["loss"] for line in metrics(tmp_path / "log.jsonl")]
    # Large pictures are averaged before they are resized, which Pillow does not do.
    assert_allclose(ours, list(losses(name, tmp_path, STEPS)), 2e-2 if name == "pictures" else 2e-3)
