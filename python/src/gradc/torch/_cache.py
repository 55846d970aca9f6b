"""Compiled folders on disk, by a hash of all that they depend on."""

import contextlib
import functools
import hashlib
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from gradc._compile import find_gradc
from gradc._errors import Error
from gradc._held import stamp
from gradc._program import PathLike, Program

_LAYOUT = "torch-1"


class Cache:
    def __init__(self, folder: PathLike | None) -> None:
        self.chosen = None if folder is None else Path(folder).absolute()

    @property
    def folder(self) -> Path:
        if chosen := self.chosen or os.environ.get("GRADC_CACHE_DIR"):
            return Path(chosen) / _LAYOUT
        base = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
        return Path(base) / "gradc" / _LAYOUT

    def program(self, key: str, compile_into: Callable[[Path | None], Program]) -> Program:
        hashed = hashlib.sha256(f"{_surroundings()}{_compiler()}{key}".encode())
        entry = self.folder / hashed.hexdigest()[:32]
        if program := _open(entry):
            return program
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            staging = Path(tempfile.mkdtemp(prefix=".", dir=self.folder))
        except OSError as error:
            warnings.warn(f"gradc keeps no compiled modules: {error}", stacklevel=1)
            return compile_into(None)
        try:
            compile_into(staging)
            (staging / "checksum").write_text(_checksum(staging))
            with contextlib.suppress(OSError):  # Another process got there first.
                staging.rename(entry)
            return Program(entry)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _open(entry: Path) -> Program | None:
    """Removes an entry that is damaged, since loading half a library would crash."""
    if not entry.exists():
        return None
    with contextlib.suppress(OSError, ValueError, Error):
        if (entry / "checksum").read_text() == _checksum(entry):
            return Program(entry)
    shutil.rmtree(entry, ignore_errors=True)
    return None


def _checksum(folder: Path) -> str:
    hashed = hashlib.sha256()
    for path in sorted(folder.glob("model.*")):
        hashed.update(path.read_bytes())
    return hashed.hexdigest()


def _compiler() -> str:
    """It may be built again, or the PATH may change, while this process runs."""
    with contextlib.suppress(FileNotFoundError):  # The compiler's absence is reported later.
        front = find_gradc()
        paths = (front, front.with_name("gradc-compiler"))
        return str([(*stamp(path.stat()), path.stat().st_ctime_ns) for path in paths])
    return ""


@functools.cache
def _surroundings() -> str:
    """The exporter, this package and the processor."""
    parts = [metadata.version(package) for package in ("torch", "onnx", "onnx-ir", "onnxscript")]
    parts += [path.read_text() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    parts += sorted({line for line in lines if line.startswith(("flags", "Features", "model"))})
    return "\n".join(parts)
