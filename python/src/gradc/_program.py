import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from gradc._errors import Error, Status
from gradc._held import HeldFile, load_library

PathLike = str | os.PathLike[str]
Flat = Literal["all", "trainable", "gradients"]

_MANIFEST_VERSION = 1


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: str
    shape: tuple[int | str, ...]
    """An axis that varies is an expression of the named dimensions. One that depends on data has a
    name that starts with `?` in it."""
    has_gradient: bool = False
    """For an input or a parameter."""
    loss_only: bool = False
    optional: bool = False
    """The program derives this input if a call leaves it out."""


@dataclass(frozen=True)
class FlatLayout:
    count: int
    hash: int
    offsets: dict[str, int]


@dataclass(frozen=True)
class Partition:
    """As gradc_partition_info."""

    cut: str
    backward: bool
    calls_host: bool
    reads_inputs: bool
    reusable: bool
    state_bytes: int


def checked_path(path: PathLike) -> str:
    if "\0" in (text := os.fspath(path)):
        raise Error(f"the path {text!r} holds a zero byte")
    return text


def flat_code(which: Flat) -> int:
    if which not in get_args(Flat):
        raise Error(f"a flat buffer is one of {get_args(Flat)}, not {which!r}")
    return get_args(Flat).index(which)


class Program:
    """A folder that `gradc compile` wrote. It holds native code: open only one that you trust.

    It stays the same program when the folder is compiled into again, or removed.
    """

    def __init__(self, folder: PathLike, name: str | None = None) -> None:
        self.folder = Path(folder).absolute()
        self._stem, self.manifest = _find_manifest(self.folder, name)
        self.name: str = self.manifest["name"]
        self.inputs = _describe(self.manifest["inputs"])
        self.outputs = _describe(self.manifest["outputs"])
        self.parameters = _describe(self.manifest["parameters"])
        self._library = load_library(self.file(".so"), f"{self.name}_program")
        self._weights = HeldFile(self.file(".safetensors"))
        self._template: bytes | None = None
        with contextlib.suppress(OSError):  # Only an export needs it.
            self._template = self.file(".export").read_bytes()
        # The compiler takes the manifest away before it replaces any other file.
        if _find_manifest(self.folder, self._stem)[1] != self.manifest:
            message = f"'{self.folder}' was compiled into while it was being opened: open it again"
            raise Error(message, Status.INVALID_FILE)
        self.partitions = [Partition(**fields) for fields in self._library.partitions()]
        self.host_ops: set[str] = {
            f"{call['domain']}::{call['op']}".removeprefix("::")
            for entry in self.manifest["entries"]
            for partition in entry["partitions"]
            for call in partition["host_calls"]
        }

    def file(self, extension: str) -> Path:
        return self.folder / (self._stem + extension)

    def memory_needed(self, threads: int = 0, accumulated_steps: int = 0) -> dict[str, int]:
        """The fields of gradc_memory, for a trainer with these options."""
        return self._library.memory_needed(threads, accumulated_steps)

    def flat_layout(self, which: Flat = "trainable") -> FlatLayout:
        count, digest, offsets = self._library.flat_layout(flat_code(which))
        places = zip(self.parameters, offsets, strict=True)
        return FlatLayout(count, digest, {name: at for name, at in places if at >= 0})

    def __repr__(self) -> str:
        return f"gradc.Program({str(self.folder)!r}, {self.name!r})"


def _describe(rows: list[dict[str, Any]]) -> dict[str, TensorInfo]:
    return {
        row["name"]: TensorInfo(
            row["name"],
            row["type"],
            tuple(row["shape"]),
            row.get("has_gradient", row.get("trainable", False)),
            row.get("loss_only", False),
            row.get("optional", False),
        )
        for row in rows
    }


def _find_manifest(folder: Path, name: str | None) -> tuple[str, dict[str, Any]]:
    found = {}
    for path in sorted(folder.glob("*.json")):
        try:
            manifest = json.loads(path.read_bytes()) if name in (None, path.stem) else None
        except (OSError, ValueError, RecursionError):
            continue
        if isinstance(manifest, dict) and manifest.get("format") == "gradc-compiled":
            found[path.stem] = manifest
    if not found:
        raise Error(
            f"'{folder}' has no valid {name or 'NAME'}.json: give a folder that gradc compiled",
            Status.INVALID_FILE,
        )
    if len(found) > 1:
        raise Error(f"'{folder}' has the models {', '.join(found)}: choose one by its name")
    stem, manifest = found.popitem()
    if manifest.get("version") != _MANIFEST_VERSION:
        raise Error(
            f"'{folder / stem}.json' has version {manifest.get('version')}, and this package reads "
            f"version {_MANIFEST_VERSION}: compile the model again",
            Status.INCOMPATIBLE,
        )
    return stem, manifest
