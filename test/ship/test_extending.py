"""Makes the changes of docs/extending.md in copies of the files, and links those in."""

import json
import os
import re
import shlex
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from harness import BUILD, ROOT, execute, save_tensors
from manual import blocks, follow

pytestmark = pytest.mark.skipif(not (BUILD / "build.ninja").exists(), reason="needs Ninja's build")


def apply(section, folder):
    for words, text in blocks("extending.md", section):
        if words == ["diff"]:
            for name, hunk in re.findall(r"^--- (\S+)\n((?:[+ ].*\n)+)", text, re.MULTILINE):
                path = folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                old = (path if path.exists() else ROOT / name).read_text()
                lines = hunk.splitlines(keepends=True)
                context = "".join(line[1:] for line in lines if line[0] == " ")
                assert old.count(context) == 1, f"{name} no longer has {context!r}"
                path.write_text(old.replace(context, "".join(line[1:] for line in lines)))
        elif words[0] == "cpp":
            (folder / words[1].removeprefix("file=")).write_text(text)


def command_for(target):
    commands = execute("ninja", "-C", BUILD, "-t", "commands", "-s", target).stdout
    return max((shlex.split(part) for part in commands.split("&&")), key=len)


def compile_like(model, source, folder):
    database = json.loads((BUILD / "compile_commands.json").read_text())
    (entry,) = [entry for entry in database if entry["file"].endswith(model)]
    compiler, *flags = shlex.split(entry["command"])
    output = folder / f"{source}.o"
    flags = flags[: flags.index("-o")]
    execute(compiler, "-iquote", folder, *flags, "-c", folder / source, "-o", output, cwd=BUILD)
    return output


def link(program, objects, folder):
    linker, *words = command_for(f"bin/{program}")
    (folder / "bin").mkdir(exist_ok=True)
    words[words.index("-o") + 1] = folder / "bin" / program
    execute(linker, *objects, *(w for w in words if "--dependency-file" not in str(w)), cwd=BUILD)
    return {"PATH": f"{folder}/bin:{os.environ['PATH']}"}


def test_adding_an_op(tmp_path):
    apply("An op", tmp_path)
    sources = [
        "compiler/import/ops/Activation.cpp",
        "compiler/import/translate/KnownAttributes.cpp",
    ]
    objects = [compile_like(source, source, tmp_path) for source in sources]
    env = link("gradc-compiler", objects, tmp_path)
    shutil.copy(BUILD / "bin/gradc", tmp_path / "bin")
    follow("extending.md", "An op", folder=tmp_path, env=env)

    x = np.linspace(-2, 2, 15, dtype=np.float32).reshape(3, 5)
    save_tensors({"x": x, "grad/y": np.ones_like(x)}, tmp_path / "in")
    execute("bin/gradc", "compile", "snake.onnx", "-o", "net", "--input-grad", "x", cwd=tmp_path)
    execute("bin/gradc", "run", "net", "--inputs", "in", "-o", "out", "--gradients", cwd=tmp_path)
    found = load_file(tmp_path / "out")
    np.testing.assert_allclose(found["y"], x + np.sin(2 * x) ** 2 / 2, atol=1e-5)
    np.testing.assert_allclose(found["grad/x"], 1 + np.sin(4 * x), atol=1e-5)


def test_adding_a_pass(tmp_path):
    apply("A pass", tmp_path)
    tablegen, *words = command_for("generated/passes/graph/Passes.h.inc")
    flags = [word for word in words if word.startswith(("-I", "-gen"))]
    files = ["passes/graph/Passes.td", "-o", "passes/graph/Passes.h.inc"]
    execute(tablegen, *flags, "-name", "Graph", *files, cwd=tmp_path)
    sources = ["passes/graph/Pipelines.cpp", "passes/graph/MergeRelus.cpp"]
    objects = [compile_like(sources[0], source, tmp_path) for source in sources]
    printed = follow(
        "extending.md", "A pass", folder=tmp_path, env=link("gradc-opt", objects, tmp_path)
    )
    test = tmp_path / "test/passes/graph/merge-relus.mlir"
    execute(shutil.which("FileCheck", path=tablegen.rpartition("/")[0]), test, input=printed)
