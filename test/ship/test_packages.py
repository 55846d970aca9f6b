"""What is installed, and the ways in which users get it."""

import re
import shutil
import sys

import pytest

from harness import BUILD, ROOT, execute
from manual import follow
from ship.projects import accuracies, environment, needs, needs_fashion, write_tutorial

LLVM = re.compile("llvm|mlir|onnx|protobuf", re.IGNORECASE)


def field(package, name):
    return execute("dpkg-deb", "--field", package, name).stdout.strip()


@needs("dpkg-shlibdeps", "file", "pkg-config")
@needs_fashion
def test_tutorial_trains_from_the_debian_packages(tmp_path):
    execute("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path, cwd=tmp_path)
    packages = {field(path, "Package"): path for path in tmp_path.glob("*.deb")}
    assert set(packages) - {"gradc-mpi"} == {
        "libgradc0.1",
        "libgradc-dev",
        "libgradc-train-dev",
        "gradc",
        "gradc-compiler",
    }
    for name, path in packages.items():
        assert bool(LLVM.search(field(path, "Depends"))) == (name == "gradc-compiler")
        assert ("mpi" in field(path, "Depends")) == (name == "gradc-mpi")
    assert "libgomp1" in field(packages["libgradc0.1"], "Depends")

    def unpack(*names):
        for name in names:
            execute("dpkg-deb", "--extract", packages[name], tmp_path / "root")
            assert (tmp_path / "root/usr/share/doc" / name / "copyright").exists()
        return environment(tmp_path / "root/usr")

    project = write_tutorial(tmp_path / "my project")
    env = unpack("libgradc-dev", "libgradc0.1")
    if not shutil.which("gradc-compiler", path=env["PATH"]):
        failed = execute("cmake", "-B", "early", cwd=project, env=env, status=1)
        assert "'gradc-compiler' was not found" in failed.stderr

    env = unpack("gradc", "gradc-compiler")
    follow("tutorial.md", "Look at it", folder=project, env=env)
    before, after = accuracies(follow("tutorial.md", "Build and train", folder=project, env=env))
    assert before < 30 < 65 < after
    (exported,) = accuracies(follow("tutorial.md", "Take the result back", folder=project, env=env))
    assert exported == pytest.approx(after, abs=0.5)

    follow("building.md", "Make and pkg-config", folder=project, env=env)
    done = execute("./tune", "net/net.safetensors", 300, "again.safetensors", cwd=project)
    assert accuracies(done.stdout) == [before, after]


def test_shared_runtime_is_versioned_and_exports_exactly_the_api(prefix):
    (library,) = prefix.glob("lib*/**/libgradc.so")
    header = re.sub(r"/\*.*?\*/", "", (prefix / "include/gradc/gradc.h").read_text(), flags=re.S)
    declared = set(re.findall(r"\b(gradc_\w+)\((?!\*)", header))
    assert set(execute("nm", "-Dj", "--defined-only", library).stdout.split()) == declared
    dynamic = execute("readelf", "--dynamic", library).stdout
    assert "soname: [libgradc.so.0.1]" in dynamic
    assert not LLVM.search(dynamic)


def test_installed_text_names_no_folder_of_the_build(prefix):
    for path in [*prefix.rglob("*.cmake"), *prefix.rglob("*.pc")]:
        assert not any(str(old) in path.read_text() for old in (ROOT, BUILD, prefix.parent)), path


@needs("make", "pkg-config")
@pytest.mark.parametrize("runtime", ["gradc", "gradc-shared"])
def test_makefile_example(prefix, tmp_path, runtime):
    folder = shutil.copytree(ROOT / "examples", tmp_path / "my examples")
    env = environment(prefix)
    env["LD_LIBRARY_PATH"] = env["PKG_CONFIG_PATH"] + "/.."

    def compiles(*words):
        made = execute("make", f"RUNTIME={runtime}", *words, cwd=folder, env=env)
        return "gradc compile" in made.stdout

    assert compiles()
    assert "10 of 10 new images right" in execute("./example-c", cwd=folder, env=env).stdout
    linked = execute("readelf", "--dynamic", folder / "example-c").stdout
    assert ("libgradc.so" in linked) == (runtime == "gradc-shared")
    assert not compiles()
    if runtime == "gradc":
        assert compiles("MODEL_FLAGS=--loss cross-entropy --dim batch=10")


@needs("git")
@needs_fashion
@pytest.mark.parametrize("compiler", ["built", "given"])
def test_fetch_content_plans_the_compiler_unless_one_is_given(
    prefix, repository, tmp_path, compiler
):
    """test_aarch64.py builds and runs this project. Building the compiler would take too long."""
    project = write_tutorial(tmp_path / "my project", repository)
    given = [] if compiler == "built" else [f"-DGRADC_COMPILER={prefix}/bin/gradc-compiler"]
    settings = ["-G", "Ninja", *given]
    execute("cmake", "-B", "out", *settings, cwd=project, env=environment(prefix))
    commands = execute("ninja", "-C", project / "out", "-t", "commands", "tune").stdout
    assert "runtime/api/Api.cpp" in commands
    assert ("compiler/Pipeline.cpp" in commands) == (compiler == "built")
    assert (f"{prefix}/bin/gradc-compiler" in commands) == (compiler == "given")
    assert bool(re.search("llvm|mlir", commands)) == (compiler == "built")


@needs("git")
def test_python_package_installs_from_the_git_url_and_a_wheel(prefix, repository, tmp_path):
    pip = [sys.executable, "-m", "pip", "--isolated", "--cache-dir", tmp_path / "cache", "install"]
    alone = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    # Without optimisation the runtime builds in half the time.
    quick = environment(prefix) | {"SKBUILD_CMAKE_BUILD_TYPE": "None"}
    # pip keeps the wheel that it builds from a URL that names a commit.
    commit = execute("git", "ls-remote", repository, "main").stdout.split()[0]
    source = f"git+{repository}@{commit}#subdirectory=python"
    execute(*pip, *alone, "--target", tmp_path / "from url", source, env=quick)
    (wheel,) = tmp_path.glob("cache/**/gradc-*.whl")
    execute(*pip, *alone, "--target", tmp_path / "from wheel", wheel)

    script = f"""if True:
        import gradc, numpy as np, sys
        assert gradc.__file__.startswith({str(tmp_path)!r})
        path = {str(ROOT / "examples/cnn.onnx")!r}
        program = gradc.compile(path, loss="cross-entropy", batch=(4, 4))
        trainer = gradc.Trainer(program)
        assert "torch" not in sys.modules
        images = np.random.default_rng(0).uniform(0, 255, (4, 1, 28, 28)).astype(np.float32)
        print(trainer.step(images, np.arange(4)).loss)
        print(trainer.fit((images, np.arange(4)), epochs=30).loss)"""
    for site in (tmp_path / "from url", tmp_path / "from wheel"):
        env = environment(prefix) | {"PYTHONPATH": str(site)}
        losses = execute(sys.executable, "-c", script, cwd=tmp_path, env=env).stdout.split()
        assert float(losses[-1]) < float(losses[0]) / 2
        assert (site / "gradc/py.typed").exists() and (site / "gradc/torch").is_dir()
