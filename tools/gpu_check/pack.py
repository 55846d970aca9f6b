"""Packs compiled models, the CPU's results and the runtime, to be checked on a GPU machine."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from bench.programs import BIN, gradc, output_of
from bench.workloads import FOR_GPU, LOSS, WORKLOADS

from .commands import VERSION, read_json, runs_of
from .contest import PRECISIONS
from .tensors import shrink_weights

ROOT = Path(__file__).resolve().parents[2]
MAX_BYTES = 40_000_000
COMMON_LIBRARIES = {"libc", "libm", "libgcc_s", "libstdc++", "libgomp", "libz"}
LAUNCHER = """#!/bin/sh
export PYTHONPATH="$(dirname "$0")${PYTHONPATH:+:$PYTHONPATH}"
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$(dirname "$0")/lib"
exec "${PYTHON:-python3}" -m gpu_check.check "$@"
"""


def compile_for_gpu(model: Path, flags: list[str], packed: Path) -> None:
    gradc("compile", model, "-o", packed, "--target", "cuda", "--cpu", "x86-64", *flags)
    for suffix in (".o", ".h", ".export"):
        (packed / f"model{suffix}").unlink()


def pack_cases(folder: Path, wanted: list[str] | None) -> None:
    os.environ["PYTHONPATH"] = str(ROOT / "test")
    output_of(sys.executable, ROOT / "test" / "cuda" / "write_cases.py", folder)
    for case in sorted(folder.iterdir()):
        if wanted is not None and case.name not in wanted:
            shutil.rmtree(case)
            continue
        print(f"packing {case.name}", file=sys.stderr)
        facts = read_json(case / "case.json")
        flags = facts["flags"]
        with tempfile.TemporaryDirectory() as scratch:
            compile_for_gpu(case / "model.onnx", flags + facts["cuda_flags"], case / "compiled")
            gradc("compile", case / "model.onnx", "-o", scratch, "--target", "cpu", *flags)
            for command, _ in runs_of(case, Path(scratch), case).values():
                gradc(*command)
        (case / "model.onnx").unlink()


def pack_workload(name: str, model: Path, folder: Path) -> None:
    workload = WORKLOADS[name]
    flags = [*LOSS, *workload.flags, "--dim", f"batch={workload.batch}"]
    for precision in PRECISIONS:
        narrow = ["--precision", "bf16"] if precision == "bfloat16" else []
        compile_for_gpu(model, flags + narrow, folder / precision)
        (folder / precision / "model.safetensors").replace(folder / "model.safetensors")
    shrink_weights(folder)


def pack_program(bundle: Path) -> None:
    """With the libraries that it links, but for those that come with any C++ toolchain."""
    shutil.copy(BIN / "gradc", bundle)
    (bundle / "lib").mkdir()
    # ldd fails for a program that links none.
    linked = subprocess.run(["ldd", BIN / "gradc"], capture_output=True, text=True).stdout
    for name, path in re.findall(r"(\S+) => (/.*) \(0x", linked):
        if name.partition(".")[0] not in COMMON_LIBRARIES:
            shutil.copy(path, bundle / "lib" / name)


def pack(bundle: Path, wanted: list[str] | None) -> None:
    pack_cases(bundle / "cases", wanted)
    if unknown := set(wanted or []) - {*WORKLOADS, *(p.name for p in bundle.glob("cases/*"))}:
        raise RuntimeError(f"there is no case or workload '{unknown.pop()}'")
    for name in FOR_GPU if wanted is None else WORKLOADS.keys() & wanted:
        print(f"packing {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            model = WORKLOADS[name].export_any_batch(Path(scratch, "model.onnx"))
            pack_workload(name, model, bundle / "workloads" / name)
    shutil.copytree(
        Path(__file__).parent,
        bundle / "gpu_check",
        ignore=shutil.ignore_patterns("__pycache__", "pack.py"),
    )
    (bundle / "bench").mkdir()
    for module in ("__init__", "models", "workloads"):
        shutil.copy(ROOT / "bench" / f"{module}.py", bundle / "bench")
    pack_program(bundle)
    (bundle / "version").write_text(f"{VERSION}\n")
    (bundle / "check").write_text(LAUNCHER)
    (bundle / "check").chmod(0o755)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/gpu-check", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=BIN.parent / "gpu-check.tar.gz")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="just these cases and workloads")
    arguments = parser.parse_args()
    if not arguments.output.parent.is_dir():
        parser.error(f"the folder '{arguments.output.parent}' does not exist")

    with tempfile.TemporaryDirectory() as scratch:
        bundle, archive = Path(scratch, "gpu-check"), Path(scratch, "archive")
        try:
            pack(bundle, arguments.only)
        except RuntimeError as error:
            sys.exit(f"gpu-check: {error}")
        with tarfile.open(archive, "w:gz") as file:
            file.add(bundle, bundle.name)
        size = archive.stat().st_size
        if size > MAX_BYTES:
            sys.exit(f"gpu-check: the bundle would have {size} bytes: choose less with --only")
        shutil.move(archive, arguments.output)
    print(f"{arguments.output}: {size / 1e6:.1f} MB. On the GPU machine, run:")
    print(f"  tar xf {arguments.output.name} && gpu-check/check")


if __name__ == "__main__":
    main()
