"""Runs the built programs."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BIN = (ROOT / os.environ.get("GRADC_BUILD_DIR", "build")).resolve() / "bin"
THREADS = len(os.sched_getaffinity(0))


def output_of(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def gradc(*arguments: object) -> str:
    return output_of(BIN / "gradc", *arguments)


def step_ms(compiled: Path, *flags: object) -> float:
    report = gradc("bench", compiled, "--json", "--threads", THREADS, *flags)
    return float(json.loads(report)["step_ms"])


def peak_gflops(instructions: str, threads: int = THREADS) -> float:
    """`instructions` is a set such as avx2, or "peak" for the processor's fastest."""
    return float(output_of(BIN / "gradc-limits", instructions, threads))


def bandwidth() -> float:
    """In GB/s."""
    return float(output_of(BIN / "gradc-limits", "bandwidth", THREADS))


def has_feature(name: str) -> bool:
    return name in Path("/proc/cpuinfo").read_text().split()
