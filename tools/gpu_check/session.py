"""Runs checks until a deadline, and counts their verdicts."""

import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from .commands import Command

BUNDLE = Path(__file__).resolve().parent.parent
GRADC = BUNDLE / "gradc"


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


class Session:
    def __init__(self, minutes: float) -> None:
        self.deadline = time.monotonic() + 60 * minutes
        self.verdicts: Counter[str] = Counter()

    def seconds_left(self) -> float:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise Skipped("the time ran out")
        return left

    def output_of(self, command: Command) -> str:
        words = [str(word) for word in command]
        try:
            done = subprocess.run(
                words, capture_output=True, text=True, timeout=self.seconds_left()
            )
        except subprocess.TimeoutExpired:
            raise Skipped("the time ran out") from None
        if done.returncode != 0:
            lines = (done.stdout + done.stderr).strip().splitlines()
            raise Failed("\n  ".join([f"exit status {done.returncode}", *lines[-20:]]))
        return done.stdout

    def attempt(self, title: str, check: Callable[[Path], str]) -> None:
        try:
            self.seconds_left()
            with tempfile.TemporaryDirectory() as scratch:
                verdict, remark = "ok", check(Path(scratch))
        except Failed as failure:
            verdict, remark = "FAILED", str(failure)
        except Skipped as reason:
            verdict, remark = "skipped", str(reason)
        self.verdicts[verdict] += 1
        print(f"{verdict}: {title}: {remark}\n", end="", flush=True)
