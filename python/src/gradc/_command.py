"""Runs the program `gradc`, and reads the answer that it gives with --json."""

import dataclasses
import json
import os
import shutil
import subprocess
import warnings
from pathlib import Path

from gradc._errors import CompileError, Diagnostic, Status


def find_gradc() -> Path:
    """The one that came in the wheel, or else the one on the PATH."""
    found = shutil.which(Path(__file__).parent / "bin/gradc") or shutil.which("gradc")
    if found is None:
        raise CompileError(
            "the program 'gradc' is not on the PATH: build it, and add its folder (build/bin)",
            Status.INVALID_STATE,
        )
    return Path(found).resolve()


def run_gradc(
    command: str, words: list[str], cache: Path | None = None, unnamed: Path | None = None
) -> str:
    """Returns the compiled folder, or "" for none. Warns or raises as the diagnostics say.

    They do not name the file `unnamed`, which the caller's user has never seen.
    """
    done = subprocess.run(
        [find_gradc(), command, "--json", *words],
        env=None if cache is None else os.environ | {"GRADC_CACHE_DIR": str(cache)},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    try:
        answer = json.loads(done.stdout)
    except ValueError:
        problem = f"was ended by signal {-done.returncode}" if done.returncode < 0 else "failed"
        message = f"the compiler {problem}\n{done.stderr}".strip()
        raise CompileError(message, Status.INTERNAL_ERROR) from None
    known = [field.name for field in dataclasses.fields(Diagnostic)]
    for row in answer["diagnostics"]:
        diagnostic = Diagnostic(**{key: row[key] for key in known if key in row})
        if unnamed is not None and diagnostic.file == str(unnamed):
            diagnostic = dataclasses.replace(diagnostic, file=None)
        if diagnostic.severity == "error":
            # Only a program that the compiler runs, such as the linker, writes to stderr.
            error = CompileError(f"{diagnostic}\n{done.stderr}".strip())
            error.diagnostic = diagnostic
            raise error
        warnings.warn(str(diagnostic), stacklevel=4)
    return answer["folder"] or ""
