"""The manual's whole jobs, with their samples in order, beside the same jobs in PyTorch."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.peers.page_jobs import losses
from bench.programs import BIN, ROOT

PLANTS = "/usr/share/openclipart/png/plants"
# What each page says in place of taking some steps in order, and other changes that save time.
PAGES: dict[str, tuple[str, str, dict[str, str]]] = {
    "pictures": (
        "--augment flip,crop --eval-split 0.2 --epochs 5",
        "--eval-data few",
        {
            "mkdir clipart": f"mkdir -p few/plants clipart && cp {PLANTS}/[a-b]*.png few/plants",
            "--data clipart\n": "--data few\n",
            "clipart/plants": "few/plants",
        },
    ),
    "chats": ("--eval-split 0.1 --epochs 2", "", {"max_new_tokens=24": "max_new_tokens=4"}),
    "pairs": ("--eval-split 0.2 --epochs 3", "--eval-data pairs.npz", {}),
    "speech": ("--eval-split 0.2 --epochs 2", "--no-optimizer-state", {}),
}
FOLLOW = (
    "import json, sys, manual; print(manual.follow(sys.argv[1], replace=json.loads(sys.argv[2])))"
)
LONG = 14


def compare(name: str, folder: Path, steps: int) -> tuple[str, np.ndarray, np.ndarray]:
    """What the page prints, its losses, and PyTorch's."""
    usual, flags, changes = PAGES[name]
    changes = changes | {usual: f"--steps {steps} --no-shuffle {flags}"}
    paths = os.pathsep.join([str(ROOT / "test"), str(BIN.parent / "python")])
    command = [sys.executable, "-c", FOLLOW, f"{name}.md", json.dumps(changes)]
    environment = os.environ | {"PYTHONPATH": paths}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"docs/{name}.md failed:\n{done.stderr}")
    ours = [json.loads(line)["loss"] for line in (folder / "log.jsonl").read_text().splitlines()]
    return done.stdout, np.array(ours), np.array(list(losses(name, folder, steps)))


def table(folder: Path, _: int) -> Iterator[list[str]]:
    yield ["job", "first loss", f"loss at step {LONG}", "PyTorch's", "largest gap in a loss"]
    for name in PAGES:
        (folder / name).mkdir()
        ours, theirs = compare(name, folder / name, LONG)[1:]
        gap = np.abs(ours - theirs).max() / theirs.max()
        yield [name, *(f"{loss:.4g}" for loss in (ours[0], ours[-1], theirs[-1])), f"{gap:.2%}"]
