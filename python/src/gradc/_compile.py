import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from gradc._command import run_gradc
from gradc._errors import CompileError, Error
from gradc._program import PathLike, Program

Value = PathLike | float | Sequence[PathLike | float]
Flag = Value | Mapping[str, Value] | None


class Serializable(Protocol):
    """An onnx.ModelProto."""

    def SerializeToString(self) -> bytes: ...


Model = PathLike | bytes | Serializable


def compile(model: Model, output: PathLike | None = None, **flags: Flag) -> Program:
    """Runs `gradc compile`. Without `output`, the folder lasts as long as the program.

    Each keyword is a flag. True gives a switch, a list repeats the flag, and a mapping gives
    NAME=VALUE for each item:

        compile("net.onnx", loss="cross-entropy", dim={"batch": (1, 64)}, freeze=["stem.*"])
    """
    name = str(flags.get("name") or "model")
    if output is not None:
        _run(model, ["-o", str(Path(output).absolute())], flags)
        return Program(output, name)
    folder = tempfile.mkdtemp(prefix="gradc-")
    try:
        _run(model, ["-o", folder], flags)
        program = Program(folder, name)
    except BaseException:
        shutil.rmtree(folder)
        raise
    weakref.finalize(program, _remove_if_ours, folder, os.getpid())
    return program


def find_cached(key: str, cache: Path | None) -> Program | None:
    """What `compile_cached` made for this key, if the compiler's cache still has it."""
    with contextlib.suppress(Error):  # Compiling again puts it right, or says what is wrong.
        if folder := run_gradc("cached", [key], cache):
            return Program(folder)
    return None


def compile_cached(key: str, cache: Path | None, model: Model, flags: dict[str, Flag]) -> Program:
    """`key` stands for the model and the flags. Without a usable cache, nothing is kept."""
    try:
        folder = _run(model, ["--cache-key", key], flags, cache)
    except CompileError as error:
        if error.diagnostic is None or error.diagnostic.flag != "--cache-key":
            raise
    else:
        with contextlib.suppress(Error):  # Another process may have evicted it since.
            return Program(folder)
    return compile(model, None, **flags)


def _remove_if_ours(folder: str, process: int) -> None:
    if os.getpid() == process:  # A forked child shares the folder.
        shutil.rmtree(folder, ignore_errors=True)


def _run(
    model: Model, destination: list[str], flags: dict[str, Flag], cache: Path | None = None
) -> str:
    words = [word for name, value in flags.items() for word in _words(name, value)]
    with tempfile.TemporaryDirectory(prefix="gradc-") as scratch:
        unnamed = Path(scratch, "model.onnx")
        if isinstance(model, str | os.PathLike):
            path = Path(model).absolute()
        else:
            path = unnamed
            path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        return run_gradc("compile", [str(path), *destination, *words], cache, unnamed)


def _words(name: str, value: Flag) -> Iterator[str]:
    flag = "--" + name.replace("_", "-")
    separator = ".." if name in ("dim", "batch") else ","

    def text(item: Value) -> str:
        if isinstance(item, Sequence) and not isinstance(item, str):
            return separator.join(map(text, item))
        return os.fspath(item) if isinstance(item, os.PathLike) else str(item)

    if value is None or isinstance(value, bool):
        yield from [flag] if value else []
    elif isinstance(value, Mapping):
        yield from (f"{flag}={key}={text(item)}" for key, item in value.items())
    elif isinstance(value, Sequence) and not isinstance(value, str) and name != "batch":
        yield from (f"{flag}={text(item)}" for item in value)
    else:
        yield f"{flag}={text(value)}"
