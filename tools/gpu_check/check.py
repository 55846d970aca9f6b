"""Checks gradc's results on this machine's GPU, and times the workloads beside PyTorch."""

import argparse
import ctypes
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from .commands import VERSION, read_json, runs_of
from .contest import PRECISIONS, Contest, table, unpack
from .session import BUNDLE, GRADC, Failed, Session, Skipped
from .tensors import differences, load

SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")


def device_name() -> str:
    """The driver's own name for it, so that an emulated run cannot pass for a real one."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        sys.exit("gpu-check: this machine has no CUDA driver (libcuda.so.1)")
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    if (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
    ):
        sys.exit("gpu-check: the CUDA driver finds no device")
    return name.value.decode()


def compare(session: Session, case: Path, scratch: Path) -> str:
    runs = runs_of(case, case / "compiled", scratch)
    for name, (command, tolerance) in runs.items():
        session.output_of([GRADC, *command])
        if wrong := list(differences(load(scratch / name), load(case / name), tolerance)):
            raise Failed(f"{name}: {len(wrong)} tensors differ from the CPU's: {wrong[0]}")
    return f"{' and '.join(runs)} as on the CPU"


def sanitize(session: Session, tool: str, case: Path, scratch: Path) -> str:
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(
        "compute-sanitizer", path="/usr/local/cuda/bin"
    )
    if sanitizer is None:
        raise Skipped("compute-sanitizer is not installed")
    *_, (command, _) = runs_of(case, case / "compiled", scratch).values()
    # The runtime asks for kernels that may not exist, and cuDNN tries calls that may fail.
    flags = ["--tool", tool, "--error-exitcode", 1, "--report-api-errors", "no"]
    session.output_of([sanitizer, *flags, GRADC, *command])
    return "no finding"


def prepare(session: Session, contests: list[Contest], arguments: argparse.Namespace) -> None:
    """Does all that is not timed, several things at once."""
    cases = sorted(BUNDLE.glob("cases/*"))
    checks = {case.name: partial(compare, session, case) for case in cases} | {
        f"{case.name} under {tool}": partial(sanitize, session, tool, case)
        for tool in SANITIZER_TOOLS
        for case in cases
    }
    starts = {
        f"{contest.title}, PyTorch": partial(contest.start_peer, arguments.peer_device)
        for contest in contests
    }
    with ThreadPoolExecutor(arguments.jobs) as peers, ThreadPoolExecutor(arguments.jobs) as own:
        started = peers.map(session.attempt, starts, starts.values())
        list(own.map(session.attempt, checks, checks.values()))
        list(started)


def main() -> int:
    parser = argparse.ArgumentParser(prog="check", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="skip what is left after this")
    parser.add_argument("--jobs", type=int, default=2, help="models to compile at once, 10 GB each")
    parser.add_argument("--peer-device", default="cuda", help="where PyTorch runs")
    arguments = parser.parse_args()
    if not 0 <= arguments.minutes <= 24 * 60:
        parser.error("--minutes must be between 0 and 1440")
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    if read_json(BUNDLE / "version") != VERSION:
        sys.exit("gpu-check: the bundle is of another version than this script")

    session = Session(arguments.minutes)
    print(f"device: {device_name()}")
    with ExitStack() as stack, ThreadPoolExecutor(arguments.jobs) as pool:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # The model with the most kernels takes PyTorch the longest to compile.
        workloads = sorted(
            BUNDLE.glob("workloads/*"),
            key=lambda workload: -(workload / PRECISIONS[0] / "model.json").stat().st_size,
        )
        folders = pool.map(partial(unpack, scratch=scratch), workloads)
        contests = [Contest(session, f, precision) for f in folders for precision in PRECISIONS]
        for contest in contests:
            stack.callback(contest.stop_peer)
        prepare(session, contests, arguments)
        list(pool.map(lambda one: session.attempt(f"{one.title}, a step", one.take_step), contests))
        for contest in contests:
            session.attempt(f"{contest.title}, gradc", contest.time_gradc)
            session.attempt(f"{contest.title}, beside PyTorch", contest.compare)
            contest.stop_peer()
    print(table(contests))
    print(", ".join(f"{session.verdicts[word]} {word}" for word in ("ok", "FAILED", "skipped")))
    return 0 if time.monotonic() < session.deadline and not session.verdicts["FAILED"] else 1


if __name__ == "__main__":
    sys.exit(main())
