"""Objects for every triple, also for those whose programs cannot run here."""

import json
import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest

from cli.small_models import CLASSIFY, mlp, model
from harness import BUILD, ROOT, compile_model, execute, refusal, save_model
from ship.networks import LIBRARY, encoder, through

MINGW, MSVC = "x86_64-w64-windows-gnu", "x86_64-pc-windows-msvc"
WASM, ANDROID = "wasm32-unknown-emscripten", "aarch64-linux-android24"
MACOS, IOS = "arm64-apple-macos12", "arm64-apple-ios15"
# What the headers say, what the system's names start with, and what its compilers also call.
SYSTEMS = {
    MINGW: (["COFF-x86-64", "Name: .pdata"], "", {"___chkstk_ms"}),
    MSVC: (["COFF-x86-64", "Name: .pdata"], "", {"__chkstk", "_fltused"}),
    WASM: (["Format: WASM", "32bit"], "", {"__stack_pointer", "__indirect_function_table"}),
    ANDROID: (["elf64-littleaarch64", "Name: .eh_frame", "Name: .note.GNU-stack"], "", set()),
    MACOS: (["Mach-O arm64", "Platform: macos", "Version: 12.0"], "_", {"_bzero"}),
    IOS: (["Mach-O arm64", "Platform: ios", "Version: 15.0"], "_", {"_bzero"}),
    f"{IOS}-simulator": (["Mach-O arm64", "Platform: iossimulator"], "_", {"_bzero"}),
}


def symbols(path, *flags):
    return set(execute("llvm-nm-22", "--just-symbol-name", *flags, path).stdout.split())


def functions(path):
    """The instructions of each, without their addresses."""
    listing = execute("llvm-objdump-22", "-d", "--no-show-raw-insn", "--no-leading-addr", path)
    return dict(re.findall(r"^<(.+)>:\n((?:.+\n)+)", listing.stdout, re.M))


@pytest.mark.parametrize("triple", SYSTEMS)
@pytest.mark.parametrize("network", [encoder(), through(10)], ids=["encoder", "float16"])
def test_format_and_symbols(tmp_path, triple, network):
    headers, lead, own = SYSTEMS[triple]
    folder = compile_model(network, tmp_path, *CLASSIFY, "--triple", triple)
    described = execute("llvm-readobj-22", "-h", "-S", "--macho-version-min", folder / "model.o")
    assert [text for text in headers if text not in described.stdout] == []
    # Microsoft's linker merges equal constants by these names.
    defined = symbols(folder / "model.o", "--extern-only", "--defined-only")
    assert {n for n in defined if not re.match("__(real|[xyz]mm)@", n)} == {f"{lead}model_program"}
    assert symbols(folder / "model.o", "-u") - own <= {lead + name for name in LIBRARY}
    assert not (folder / "model.so").exists()


@pytest.mark.parametrize("triple", [MINGW, MSVC])
def test_windows_calling_convention(tmp_path, triple):
    folder = compile_model(encoder(), tmp_path, *CLASSIFY, "--triple", triple, "--cpu", "x86-64-v3")
    code = functions(folder / "model.o")
    # Its two arguments come in these, and not in Linux's.
    first = code["resolve_shapes"]
    assert "%rcx" in first
    assert "%rdx" in first
    assert "%rdi" not in first
    kept = 0
    for name, body in code.items():
        for number in set(re.findall(r"%[xy]mm([6-9]|1[0-5])\b", body)):
            assert re.search(rf"%xmm{number}, \S*\(%r[sb]p\)", body), name
            kept += 1
    assert kept > 10


@pytest.mark.parametrize("triple", [ANDROID, MACOS, IOS])
def test_arm_calling_convention(tmp_path, triple):
    code = functions(compile_model(encoder(), tmp_path, *CLASSIFY, "--triple", triple) / "model.o")
    assert len(code) > 50
    for name, body in code.items():
        assert not re.search(r"\b[xw]18\b", body), f"{name} uses the system's register"
        if "apple" in triple and re.search(r"\tblr?\t", body):
            assert re.search(r"\t(add|mov)\tx29, sp", body), f"{name} has no frame record"


def test_androids_object_links_into_a_library_with_large_pages(tmp_path):
    folder = compile_model(encoder(), tmp_path, *CLASSIFY, "--triple", ANDROID)
    flags = ["-shared", "-z", "text", "-z", "max-page-size=16384", "--fatal-warnings"]
    execute("ld.lld-22", *flags, folder / "model.o", "-o", tmp_path / "libmodel.so")
    assert symbols(tmp_path / "libmodel.so", "-D", "--defined-only") == {"model_program"}


def apple_toolchain(folder, system, target):
    """Zig has Apple's headers, and stubs of macOS's libraries."""
    if not (found := find_spec("ziglang")):
        pytest.skip("needs the package ziglang")
    zig = Path(found.origin).parent
    # With these, libc++ refuses what Apple's own copy lacks on the oldest system.
    annotations = "_LIBCPP_HAS_VENDOR_AVAILABILITY_ANNOTATIONS"
    headers = zig / "lib/libc/include/any-darwin-any"
    flags = ["-target", target, f"-U{annotations}", f"-D{annotations}=1", f"-idirafter{headers}"]
    for driver in ("cc", "c++"):
        command = shlex.join([str(zig / "zig"), driver, *flags])
        caches = f"ZIG_GLOBAL_CACHE_DIR='{BUILD}/test/zig' ZIG_LOCAL_CACHE_DIR='{folder}/zig'"
        (folder / driver).write_text(f'#!/bin/sh\n{caches} exec {command} "$@"\n')
        (folder / driver).chmod(0o755)
    settings = {
        "SYSTEM_NAME": system,
        "SYSTEM_PROCESSOR": "arm64",
        "C_COMPILER": folder / "cc",
        "CXX_COMPILER": folder / "c++",
        "AR": "/usr/bin/llvm-ar-22",
        "RANLIB": "/usr/bin/llvm-ranlib-22",
        "INSTALL_NAME_TOOL": "/usr/bin/llvm-install-name-tool-22",
        "TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
    }
    return [f"-DCMAKE_{name}={value}" for name, value in settings.items()]


def test_the_example_links_for_macos(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.25)
        project(p C CXX)
        add_subdirectory("{ROOT}" gradc)
        add_subdirectory("{ROOT}/examples" examples)""")
    settings = apple_toolchain(tmp_path, "Darwin", "aarch64-macos.12.0")
    settings += [f"-DGRADC_COMPILER={BUILD}/bin/gradc-compiler", "-DGRADC_WERROR=ON"]
    out = tmp_path / "out"
    execute("cmake", "-G", "Ninja", "-S", tmp_path, "-B", out, "-DCMAKE_UNITY_BUILD=ON", *settings)
    execute("ninja", "-C", out, "-j2", "example-cpp", "gradc_runtime_shared")

    program = out / "examples/example-cpp"
    described = execute("llvm-readobj-22", "-h", "--macho-version-min", program).stdout
    assert all(text in described for text in [*SYSTEMS[MACOS][0], "Executable", "MH_NOUNDEFS"])
    assert {"_cnn_program", "_gradc_step"} <= symbols(program, "--defined-only")
    assert "_gradc_step" in symbols(out / "gradc/runtime/shared/libgradc.dylib", "--extern-only")


@pytest.mark.parametrize(
    ("target", "folders", "function"),
    [
        ("aarch64-macos.12.0", ["train"], "_gradc_fit"),
        ("aarch64-ios.15.0", ["train"], "_gradc_fit"),
        ("aarch64-ios.15.0", ["runtime", "support"], "_gradc_step"),
    ],
)
def test_the_libraries_compile_for_apples_oldest_systems(tmp_path, target, folders, function):
    """From the same sources as for WebAssembly, and with its headers of the data libraries."""
    headers = BUILD / "cross/wasm/include"
    if not headers.exists():
        pytest.skip("needs tools/cross wasm")
    apple_toolchain(tmp_path, "", target)
    commands = BUILD / "cross/building/wasm-gradc/compile_commands.json"
    sources = [Path(one["file"]) for one in json.loads(commands.read_text())]
    chosen = [path for path in sources if path.relative_to(ROOT).parts[0] in folders]
    text = "".join(f'#include "{path}"\n' for path in chosen).replace("/wasm/", "/posix/")
    (tmp_path / "all.cpp").write_text(text)
    own = [ROOT, ROOT / "runtime/include", ROOT / "train/include"]
    others = [headers, commands.parent / "generated/flatbuffers"]
    others += commands.parent.glob("**/gradc-headers/*")
    flags = [f"-I{path}" for path in own] + [f"-isystem{path}" for path in others]
    execute(tmp_path / "c++", "-std=c++20", "-Werror", *flags, "-c", "all.cpp", cwd=tmp_path)
    assert function in symbols(tmp_path / "all.o", "--defined-only")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("SYSTEM_NAME=Windows SYSTEM_PROCESSOR=AMD64", MSVC),
        ("SYSTEM_NAME=Android SYSTEM_PROCESSOR=aarch64 SYSTEM_VERSION=24", ANDROID),
        (
            "SYSTEM_NAME=Android SYSTEM_PROCESSOR=x86_64 SYSTEM_VERSION=1 NDK",
            "x86_64-linux-android30",
        ),
        ("SYSTEM_NAME=Darwin SYSTEM_PROCESSOR=arm64", MACOS),
        (
            "SYSTEM_NAME=Darwin OSX_ARCHITECTURES=x86_64 OSX_DEPLOYMENT_TARGET=13.3",
            "x86_64-apple-macos13.3",
        ),
        ("SYSTEM_NAME=iOS OSX_ARCHITECTURES=arm64 OSX_SYSROOT=iphoneos", IOS),
        ("SYSTEM_NAME=iOS OSX_ARCHITECTURES=arm64 OSX_SYSROOT=iphonesimulator", f"{IOS}-simulator"),
        ("SYSTEM_NAME=Darwin OSX_ARCHITECTURES=arm64;x86_64", "join the programs with lipo"),
        ("SYSTEM_NAME=Android SYSTEM_PROCESSOR=armv7-a SIZEOF_VOID_P=4", "only for 64-bit targets"),
    ],
)
def test_the_triple_for_the_variables_that_a_toolchain_sets(tmp_path, settings, expected):
    """These toolchains cannot be had here. Those that can have tests that build with them."""
    (tmp_path / "flags.cmake").write_text(f"""include("{ROOT}/cmake/GradcAddModel.cmake")
        _gradc_target_flags(flags)
        file(WRITE flags "${{flags}}")""")
    defined = [f"-DCMAKE_{word}" for word in f"SIZEOF_VOID_P=8 {settings}".split() if "=" in word]
    defined += ["-DANDROID_PLATFORM_LEVEL=30"] if "NDK" in settings else []
    done = execute("cmake", *defined, "-P", "flags.cmake", cwd=tmp_path, status=None)
    if " " in expected:
        assert expected in " ".join(done.stderr.split())
        return
    flags = (tmp_path / "flags").read_text().split(";")
    assert flags == ["--triple", expected, "--cpu", "portable"]
    compile_model(mlp(2), tmp_path, "--forward-only", *flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--triple wasm64-unknown-emscripten", "is not supported"),
        ("--triple wasm32-wasi", "is not supported"),
        ("--triple i686-pc-windows-msvc", "is not supported"),
        ("--triple aarch64-pc-windows-msvc", "is not supported"),
        ("--triple x86_64-pc-cygwin", "is not supported"),
        ("--triple arm64e-apple-ios15", "is not supported"),
        ("--triple arm64_32-apple-watchos", "is not supported"),
        (f"--triple {WASM} --cpu generic,bleeding-edge", "build a module for each"),
        (f"--triple {WASM} --cpu x86-64", "is not a WebAssembly processor"),
        (f"--triple {MSVC} --target cuda", "--target cuda is for Linux"),
    ],
)
def test_refused_targets(tmp_path, flags, message):
    assert message in refusal(
        "compile", save_model(mlp(2), tmp_path), "-o", tmp_path, *flags.split()
    )


def test_a_model_that_webassembly_cannot_address_is_refused(tmp_path):
    large = save_model(model("g (float[40000, 10000] x) => (y) { y = Tanh(x) }"), tmp_path)
    flags = ["-o", tmp_path / "out", "--forward-only", "--triple", WASM]
    assert re.search("take 3200 MB.* only 2 GiB", refusal("compile", large, *flags))


def test_another_systems_code_serves_every_processor_and_is_not_run_here(tmp_path):
    folder = compile_model(mlp(), tmp_path, *CLASSIFY)
    assert (folder / "model.so").exists()
    compile_model(mlp(), tmp_path, *CLASSIFY, "--triple", MINGW)
    assert not (folder / "model.so").exists()
    assert json.loads((folder / "model.json").read_text())["cpu"] == "x86-64,x86-64-v3,x86-64-v4"
    assert f"compiled for {MINGW}" in refusal("bench", folder)
    flags = [*CLASSIFY, "--triple", MINGW]
    assert "cannot run on this machine" in refusal("check", tmp_path / "model.onnx", *flags)

    (folder / "model.so").write_text("the user's")
    compile_model(mlp(), tmp_path, *CLASSIFY, "--triple", WASM)
    assert "model.so" in refusal("compile", tmp_path / "model.onnx", "-o", folder, *CLASSIFY)
    assert (folder / "model.so").read_text() == "the user's"
