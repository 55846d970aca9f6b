"""Assembles every CUDA kernel of the workloads, and counts registers and spills."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench.programs import gradc
from bench.workloads import DENSE, LOSS

ARCHITECTURES = ["sm_80", "sm_90", "sm_100"]


def assemble(ptx: Path, architecture: str) -> str:
    command = ["ptxas", "-v", "-arch", architecture, str(ptx), "-o", str(ptx.with_suffix(".o"))]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr


def table(folder: Path, _: int) -> Iterator[list[str]]:
    yield ["workload", "kernels", "most registers", "bytes spilled"]
    if not shutil.which("ptxas"):
        yield ["skipped: no CUDA toolkit", "", "", ""]
        return
    for name, workload in DENSE.items():
        model = workload.export(folder / "model.onnx")
        flags = [*LOSS, *workload.flags, "--target", "cuda", "--emit", "ptx"]
        ptx = gradc("compile", model, *flags)
        (folder / "kernels.ptx").write_text(ptx)
        report = "".join(assemble(folder / "kernels.ptx", one) for one in ARCHITECTURES)
        registers = max(map(int, re.findall(r"Used (\d+) registers", report)))
        spilled = sum(map(int, re.findall(r"(\d+) bytes spill stores", report)))
        yield [name, str(ptx.count(".entry ")), str(registers), str(spilled)]
