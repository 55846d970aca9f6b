"""One workload in one precision, in gradc and in PyTorch."""

import json
import select
import subprocess
import sys
from pathlib import Path

from .commands import BETA1, LEARNING_RATE, read_json
from .session import GRADC, Failed, Session, Skipped
from .tensors import draw_inputs, grow_weights

PRECISIONS = ("float32", "bfloat16")
TIMED_STEPS = 30
# Of all gradients together. Two ways of rounding also flip some ReLUs differently.
LEAST_TOLERANCE = 1e-3


def unpack(workload: Path, scratch: Path) -> Path:
    """Makes a folder with the weights, the inputs and a compiled folder for each precision."""
    folder = scratch / workload.name
    folder.mkdir()
    grow_weights(workload, folder)
    draw_inputs(read_json(workload / PRECISIONS[0] / "model.json"), folder / "inputs.safetensors")
    for precision in PRECISIONS:
        (folder / precision).mkdir()
        for file in [*(workload / precision).iterdir(), folder / "model.safetensors"]:
            (folder / precision / file.name).symlink_to(file)
    return folder


class Contest:
    def __init__(self, session: Session, folder: Path, precision: str) -> None:
        self.session, self.folder, self.precision = session, folder, precision
        self.title = f"{folder.name} in {precision}"
        self.compiled = folder / precision
        self.checkpoint = folder / f"{precision}.safetensors"
        self.log = folder / f"{precision}.log"
        self.peer: subprocess.Popen[str] | None = None
        self.ms: dict[str, float] = {}
        self.peer_ms: dict[str, float] = {}

    def take_step(self, _: Path) -> str:
        """The first moments that it leaves are the gradients, scaled."""
        batch = read_json(self.compiled / "model.json")["inputs"][0]["shape"][0]
        data = ["--data", self.folder / "inputs.safetensors", "--no-shuffle", "--batch-size", batch]
        step = ["--steps", 1, "--lr", LEARNING_RATE, "--beta1", BETA1]
        self.session.output_of(
            [GRADC, "train", self.compiled, *data, *step, "--checkpoint", self.checkpoint]
        )
        return "it runs"

    def peers_line(self) -> str:
        """A missing or broken peer says nothing about gradc."""
        if self.peer is None or self.peer.stdout is None:
            raise Skipped("PyTorch has not been started")
        if not select.select([self.peer.stdout], [], [], self.session.seconds_left())[0]:
            raise Skipped("the time ran out")
        if line := self.peer.stdout.readline():
            return str(line)
        raise Skipped(f"PyTorch failed: {self.log.read_text().strip().splitlines()[-1:]}")

    def start_peer(self, device: str, _: Path) -> str:
        command = [sys.executable, "-m", "gpu_check.peer", str(self.folder), self.precision, device]
        with self.log.open("w") as log:
            self.peer = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )
        return self.peers_line().strip()

    def stop_peer(self) -> None:
        if self.peer is not None:
            self.peer.kill()
            self.peer.wait()

    def time_gradc(self, _: Path) -> str:
        kinds = {kernel["kind"] for kernel in read_json(self.compiled / "model.json")["kernels"]}
        # PyTorch's convolutions use TF32 unless they are told otherwise.
        rounds = self.precision == "float32" and "convolution" in kinds
        for flags in [[], ["--tf32"]] if rounds else [[]]:
            command = [GRADC, "bench", self.compiled, "--steps", TIMED_STEPS, "--json", *flags]
            report = json.loads(self.session.output_of(command))
            self.ms[" ".join(["gradc", *flags])] = report["step_ms"]
        return describe(self.ms)

    def compare(self, _: Path) -> str:
        if self.peer is None or self.peer.poll() is not None:
            raise Skipped("PyTorch is not running")
        print(self.checkpoint, file=self.peer.stdin, flush=True)
        report = json.loads(self.peers_line())
        self.peer_ms = report["times"]
        own, theirs = report["errors"].get("gradc"), report["errors"]["pytorch"]
        if own is None:
            raise Skipped(f"gradc has no gradients to compare; {describe(self.peer_ms)}")
        remark = f"the gradients are off by {own:.1e}, and PyTorch's by {theirs:.1e}"
        if not own <= max(2 * theirs, LEAST_TOLERANCE):
            raise Failed(remark)
        return f"{remark}; {describe(self.peer_ms)}"

    def rows(self) -> list[str]:
        if not self.peer_ms:
            return []
        eager, best = self.peer_ms["eager"], min(self.peer_ms.values())
        return [
            f"| {self.folder.name} | {self.precision}{name.removeprefix('gradc')} "
            f"| {ms:.2f} | {eager:.2f} | {best:.2f} | {best / ms:.2f} |"
            for name, ms in self.ms.items()
        ]


def describe(times: dict[str, float]) -> str:
    return "; ".join(f"{name}: {ms:.3f} ms" for name, ms in times.items())


def table(contests: list[Contest]) -> str:
    head = "| workload | precision | gradc, ms | PyTorch eager | PyTorch at its best | speed-up |"
    rows = [row for contest in contests for row in contest.rows()]
    return "\n".join([head, "| --- " * 6 + "|", *rows]) if rows else ""
