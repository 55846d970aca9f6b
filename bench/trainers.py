"""Trainers in processes of their own, which stay alive and take turns."""

import json
import os
import re
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from bench.programs import ROOT

TURN_MS = 300
PATIENCE_SECONDS = 1800


@dataclass
class Measurement:
    """All that is kept of a trainer."""

    compile_seconds: float = 0
    # With the compilation, from the start of the process.
    first_step_seconds: float = 0
    first_losses: list[float] = field(default_factory=list)
    # The median of each turn.
    turns_ms: list[float] = field(default_factory=list)
    peak_rss_bytes: int = 0
    error: str = ""

    @property
    def step_ms(self) -> float:
        return median(self.turns_ms)


def reason_in(log: str, status: int) -> str:
    """The line of a program's output that says why it failed, without any folders."""
    if status < 0:
        return f"it ended with {signal.Signals(-status).name}"
    lines = [line for line in log.splitlines() if line.strip()] or [f"exit status {status}"]
    errors = [line for line in lines if re.match(r"[\w.]*(error|exception|fail)\w*:", line, re.I)]
    return re.sub(r"(?<![\w.])/[\w./+-]*/(?=[\w-]+\.\w)", "", (errors or lines)[-1])[:300]


class Trainer:
    """Speaks the protocol of `gradc bench --turns`. A failure ends it, and becomes its error.

    Between turns its processes are stopped, since idle pools of threads spin for a while.
    """

    def __init__(
        self,
        command: Sequence[object],
        compile_command: Sequence[object] = (),
        environment: dict[str, str] | None = None,
    ) -> None:
        self.command = command
        self.compile_command = compile_command
        self.environment = os.environ | (environment or {})
        self.measurement = Measurement()
        self.process: subprocess.Popen[str] | None = None

    def __enter__(self) -> "Trainer":
        self.log = tempfile.TemporaryFile("a+", errors="replace")
        return self

    def __exit__(self, *_: object) -> None:
        self.end()
        self.log.close()

    def start(self, steps: int) -> None:
        """Compiles, and takes some steps that are not timed."""
        result = self.measurement
        begin = time.perf_counter()
        if self.compile_command:
            if (compiler := self.spawn(self.compile_command, self.log)) and compiler.wait() != 0:
                self.fail()
            self.end()
            result.compile_seconds = time.perf_counter() - begin
        if not result.error:
            self.spawn(self.command, subprocess.PIPE)
        while len(result.first_losses) < steps and (reply := self.ask(0)):
            result.first_step_seconds = result.first_step_seconds or time.perf_counter() - begin
            result.first_losses.append(reply["loss"])

    def take_turn(self) -> None:
        if reply := self.ask(TURN_MS):
            self.measurement.turns_ms.append(reply["step_ms"])

    def fail(self, reason: str = "") -> None:
        if not reason and self.process:
            status = self.process.wait()
            self.log.seek(0)
            reason = reason_in(self.log.read(), status)
        self.measurement.error = reason
        self.end()

    def end(self) -> None:
        if self.process:
            self.send(signal.SIGKILL)
            self.process.communicate()
            self.process = None

    def spawn(self, command: Sequence[object], output: Any) -> subprocess.Popen[str] | None:
        try:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=self.log,
                text=True,
                cwd=ROOT,
                env=self.environment,
                process_group=0,
            )
        except OSError as error:
            self.fail(f"it cannot be started: {error.strerror}")
        return self.process

    def send(self, number: signal.Signals) -> None:
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def ask(self, milliseconds: int) -> Any:
        if not (self.process and self.process.stdin and self.process.stdout):
            return None
        self.send(signal.SIGCONT)
        with suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), b"%d\n" % milliseconds)
        if not select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0]:
            return self.fail(f"it did not answer within {PATIENCE_SECONDS} s")
        if not (line := self.process.stdout.readline()):
            return self.fail()
        self.send(signal.SIGSTOP)
        reply = json.loads(line)
        self.measurement.peak_rss_bytes = reply["peak_rss_bytes"]
        return reply
