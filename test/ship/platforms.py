"""The other platforms whose programs run on this machine, with what tools/cross built for them."""

import json
import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from harness import BUILD, ROOT, execute, gradc, save_model

EMSCRIPTEN = BUILD / "emscripten"
# What Microsoft's C library has for its compiler's objects. MinGW's probe does the same.
MSVC_SUPPORT = 'int _fltused; __asm__(".text\\n.globl __chkstk\\n__chkstk: jmp ___chkstk_ms");'


@dataclass(frozen=True)
class Platform:
    name: str
    triple: str
    toolchain: Path
    compiler: tuple
    runner: tuple
    suffix: str

    @property
    def prefix(self):
        return BUILD / "cross" / self.name

    def require(self):
        if not (self.prefix / "lib/libgradc_train.a").exists():
            pytest.skip(f"needs tools/cross {self.name}")
        if not shutil.which(self.runner[0]):
            pytest.skip(f"needs {self.runner[0]}")

    def build(self, source, binary, *settings):
        own = {
            "CMAKE_TOOLCHAIN_FILE": self.toolchain,
            "CMAKE_FIND_ROOT_PATH": self.prefix,
            "CMAKE_EXE_LINKER_FLAGS": " ".join(self.compiler[1:]),
            "GRADC_COMPILER": BUILD / "bin/gradc-compiler",
        }
        defined = [f"-D{name}={value}" for name, value in own.items()]
        execute("cmake", "-G", "Ninja", "-S", source, "-B", binary, *defined, *settings)
        execute("cmake", "--build", binary, "--parallel", 2)

    def command(self, program, *arguments):
        return [*self.runner, f"{program}{self.suffix}", *map(str, arguments)]

    def run(self, program, *arguments, **options):
        return execute(*self.command(program, *arguments), **options)

    def pkg_config(self, *flags):
        found = os.environ | {"PKG_CONFIG_LIBDIR": str(self.prefix / "lib/pkgconfig")}
        return shlex.split(execute("pkg-config", *flags, "gradc", env=found).stdout)

    def link(self, program, *inputs):
        flags = self.pkg_config("--cflags", "--libs")
        files = ["-sNODERAWFS"] if self.name == "wasm" else []
        output = f"{program}{self.suffix}"
        execute(*self.compiler, "-std=c++20", *inputs, *flags, *files, "-o", output)


AARCH64 = Platform(
    "aarch64",
    "aarch64-linux-gnu",
    ROOT / "cmake/aarch64-linux-gnu.cmake",
    ("aarch64-linux-gnu-g++",),
    ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"),
    "",
)
WINDOWS = Platform(
    "windows",
    "x86_64-w64-windows-gnu",
    ROOT / "cmake/x86_64-w64-windows-gnu.cmake",
    ("x86_64-w64-mingw32-g++-posix", "-static"),
    ("wine",),
    ".exe",
)
# At that level a link is quick, and takes the libraries that a release does.
WASM = Platform(
    "wasm",
    "wasm32-unknown-emscripten",
    EMSCRIPTEN / "cmake/Modules/Platform/Emscripten.cmake",
    (str(EMSCRIPTEN / "em++"), "-O1"),
    ("node",),
    ".js",
)


def on(*platforms):
    return pytest.mark.parametrize("platform", platforms, indirect=True, ids=lambda one: one.name)


class Jobs:
    """Programs for cross/Runner.cpp, in one folder."""

    def __init__(self, folder, *flags):
        self.folder, self.flags, self.names = Path(folder), flags, []
        self.folder.mkdir(exist_ok=True)

    def add(self, name, model, inputs, *flags):
        """`inputs` gives the value of an input of the manifest."""
        path = save_model(model, self.folder)
        gradc("compile", path, "-o", self.folder, "--name", name, *self.flags, *flags)
        for index, declared in enumerate(self.manifest(name)["inputs"]):
            (self.folder / f"{name}.in{index}").write_bytes(inputs(declared).tobytes())
        self.names.append(name)

    def manifest(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())

    @property
    def objects(self):
        return [self.folder / f"{name}.o" for name in self.names]

    def sources(self, more=""):
        """All that a linker needs beside the runtime."""
        declared = "".join(f"const void *{name}_program();\n" for name in self.names)
        rows = "".join(f'{{{name}_program, "{name}"}},\n' for name in self.names)
        job = "struct Job { const void *(*program)(); const char *stem; };"
        text = f'extern "C" {{\n{declared}{job}\nJob jobs[] = {{{rows} {{}}}};\n{more}\n}}\n'
        (self.folder / "Jobs.cpp").write_text(text)
        return [ROOT / "test/ship/cross/Runner.cpp", self.folder / "Jobs.cpp", *self.objects]

    def run_on(self, platform):
        is_msvc = any("msvc" in str(flag) for flag in self.flags)
        platform.link(self.folder / "runner", *self.sources(MSVC_SUPPORT if is_msvc else ""))
        platform.run(self.folder / "runner", cwd=self.folder)

    def run_here(self):
        runtime = [f"-I{ROOT}/runtime/include", BUILD / "runtime/libgradc_rt.a", "-lgomp"]
        execute("g++", "-std=c++20", *self.sources(), *runtime, "-o", self.folder / "runner")
        execute(self.folder / "runner", cwd=self.folder)

    def losses(self, name):
        return [float(word) for word in (self.folder / f"{name}.losses").read_text().split()]

    def output(self, name, index, dtype):
        shape = [int(word) for word in (self.folder / f"{name}.shape{index}").read_text().split()]
        data = (self.folder / f"{name}.out{index}").read_bytes()
        return np.frombuffer(data, dtype)[: int(np.prod(shape))].reshape(shape)
