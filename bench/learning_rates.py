"""Compares the rate that `gradc train` picks with fixed ones: python -m bench.learning_rates.

It needs PyTorch, timm and tokenizers, access to Hugging Face, and Debian's openclipart-png,
fortunes and dataset-fashion-mnist.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path

from bench.markdown import table
from bench.programs import BIN
from bench.rate_jobs import JOBS, Job

RATES = ["1e-3", "1e-4", "2e-5"]


def train(job: Job, folder: Path, flags: list[str]) -> tuple[float, str]:
    """The last score on the held-out data, and the rates as gradc printed them."""
    with tempfile.TemporaryDirectory() as scratch:
        metrics = Path(scratch) / "metrics.jsonl"
        files = ["--metrics", str(metrics), "--checkpoint", f"{scratch}/trained.safetensors"]
        command = [str(BIN / "gradc"), "train", *job.flags.split(), "-o", "net", *files, *flags]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        rates = re.search(r"^learning rate: (.*)", done.stderr, re.MULTILINE)
        if done.returncode != 0 or rates is None:
            raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")
        return json.loads(metrics.read_text().splitlines()[-1])[job.score], rates[1]


def compare(name: str, cache: Path, flags: list[str]) -> list[str]:
    job, folder = JOBS[name], cache / name
    if not (folder / "prepared").exists():
        folder.mkdir(parents=True, exist_ok=True)
        job.prepare(folder)
        (folder / "prepared").touch()
    fixed = [train(job, folder, [*flags, "--lr", rate])[0] for rate in RATES]
    score, rates = train(job, folder, flags)
    return [name, *(f"{100 * one:.1f}" for one in [*fixed, score]), rates]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=JOBS, help="default: every job")
    parser.add_argument("--seed", default="0", help="the order of the samples")
    parser.add_argument("--threads", help="default: all processors")
    parser.add_argument("--cache", type=Path, default=BIN.parent / "learning-rates")
    options = parser.parse_args()
    flags = ["--seed", options.seed, *(["--threads", options.threads] if options.threads else [])]
    rows = [compare(name, options.cache, flags) for name in options.only or JOBS]
    print(table([["job", *RATES, "no `--lr`", "its rates"], *rows]))


if __name__ == "__main__":
    main()
