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
        entry = self.folder / hashlib.sha256(f"{_surroundings()}{key}".encode()).hexdigest()[:32]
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


@functools.cache
def _surroundings() -> str:
    """The exporter, this package's part in it, the compiler and the processor."""
    parts = [metadata.version(package) for package in ("torch", "onnxscript")]
    sources = ("_build.py", "_meaning.py", "_trace.py")
    parts += [Path(__file__).with_name(name).read_text() for name in sources]
    with contextlib.suppress(FileNotFoundError):  # The compiler's absence is reported later.
        compiler = find_gradc().with_name("gradc-compiler").stat()
        parts.append(f"{compiler.st_size} {compiler.st_mtime_ns}")
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    parts += sorted({line for line in lines if line.startswith(("flags", "Features", "model"))})
    return "\n".join(parts)
