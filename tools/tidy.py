"""Runs clang-tidy on each file, unless it has passed with the same flags and the same headers.

    python tools/tidy.py BUILD_FOLDER FILE...

It runs in the repository's root. Passes are kept in ~/.cache/gradc-tidy, for every checkout.
"""

import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-22"
ROOT = f"{Path.cwd()}"
ANY_ROOT = "<root>"
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gradc-tidy"
STARTED = time.time()


def digest(content: bytes) -> str:
    return hashlib.sha256(content.replace(os.fsencode(ROOT), ANY_ROOT.encode())).hexdigest()


@functools.cache
def file_digest(name: str) -> str:
    path = Path(name.replace(ANY_ROOT, ROOT))
    return digest(path.read_bytes()) if path.is_file() else "gone"


def digest_of_files(names: list[str]) -> str:
    return digest(json.dumps([(name, file_digest(name)) for name in names]).encode())


def flags_of_port(source: str) -> list[str] | None:
    """For another system's file, which the build folder has no command for."""
    flags = ["--", "-std=c++20", "-I.", "-Iruntime/include"]
    if not source.startswith("runtime/platform/windows/"):
        return flags if source.startswith("runtime/platform/") else None
    windows = ["--target=x86_64-w64-mingw32", "-D_WIN32_WINNT=0x0A00", "-idirafter/usr/include"]
    return flags + windows if shutil.which("x86_64-w64-mingw32-g++-posix") else None


def prerequisites(rule: str, folder: str) -> list[Path]:
    words = re.findall(r"(?:\\.|[^\s\\])+", rule)[1:]
    return [Path(folder, re.sub(r"\\(.)", r"\1", word)) for word in words]


class Checker:
    def __init__(self, build: str) -> None:
        self.build = build
        self.commands = json.loads(Path(build, "compile_commands.json").read_text())
        self.setup = subprocess.check_output([TIDY, "--version"]) + Path(".clang-tidy").read_bytes()

    def __call__(self, source: str) -> bool:
        commands = [each for each in self.commands if each["file"].endswith(f"/{source}")]
        flags = ["-p", self.build] if commands else flags_of_port(source)
        if flags is None:
            print(f"skipped {source}: this machine does not build it", file=sys.stderr)
            return True
        question = json.dumps([source, commands or flags], ensure_ascii=False)
        record = PASSES / digest(self.setup + question.encode())
        if record.exists():
            expected, *names = record.read_text().split("\n")
            if digest_of_files(names) == expected:
                return True

        with tempfile.TemporaryDirectory() as folder:
            rule = Path(folder, "rule")
            command = [TIDY, "--quiet", f"--extra-arg=-Wp,-MD,{rule}", source, *flags]
            if subprocess.run(command).returncode != 0:
                return False
            read = prerequisites(rule.read_text(), commands[0]["directory"] if commands else ROOT)
        # A second command would have replaced the rule, and an edit may have come after the check.
        if len(commands) < 2 and all(
            path.exists() and path.stat().st_mtime < STARTED for path in read
        ):
            names = [f"{path}".replace(ROOT, ANY_ROOT) for path in read]
            record.write_text("\n".join([digest_of_files(names), *names]))
        return True


if __name__ == "__main__":
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(Checker(sys.argv[1]), sys.argv[2:]))
    sys.exit(not all(results))
