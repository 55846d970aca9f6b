"""tools/tidy.py passes over a file only while nothing that it was checked with has changed."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from harness import ROOT, execute

TIDY = shutil.which("clang-tidy-22")
pytestmark = pytest.mark.skipif(not TIDY, reason="needs clang-tidy-22")
FILES = {
    ".clang-tidy": "{Checks: '-*,modernize-use-nullptr', WarningsAsErrors: '*'}",
    "my types.h": "using Value = int;",
    "a.cpp": '#include "my types.h"\nValue a = 0; typedef int Old;\n#ifdef B\nint *b = 0;\n#endif',
}


def checkout(folder):
    folder.mkdir()
    command = {"directory": f"{folder}", "file": f"{folder}/a.cpp", "command": "c++ -c a.cpp"}
    for name, text in (FILES | {"compile_commands.json": json.dumps([command])}).items():
        (folder / name).write_text(text)
        os.utime(folder / name, (0, 0))
    return folder


@pytest.fixture
def is_checked(tmp_path, monkeypatch):
    """Runs it, requires a status, and tells whether clang-tidy saw the file."""
    (spy := tmp_path / Path(TIDY).name).write_text(f'#!/bin/sh\necho "$@" >&2\nexec {TIDY} "$@"')
    spy.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}", prepend=os.pathsep)
    monkeypatch.setenv("XDG_CACHE_HOME", f"{tmp_path}")
    command = [sys.executable, ROOT / "tools/tidy.py", ".", "a.cpp"]
    return lambda folder, status: "a.cpp" in execute(*command, cwd=folder, status=status).stderr


def test_a_pass_holds_in_another_checkout(is_checked, tmp_path):
    assert is_checked(checkout(tmp_path / "first"), 0)
    assert not is_checked(checkout(tmp_path / "second one"), 0)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.cpp", "Value", "int *"),
        ("my types.h", "int", "int *"),
        ("compile_commands.json", "-c", "-DB -c"),
        (".clang-tidy", "nullptr", "using"),
    ],
)
def test_a_change_is_checked_and_so_is_a_failure(is_checked, tmp_path, name, old, new):
    folder = checkout(tmp_path / "checkout")
    assert is_checked(folder, 0)
    (folder / name).write_text((folder / name).read_text().replace(old, new))
    assert is_checked(folder, 1) and is_checked(folder, 1)
