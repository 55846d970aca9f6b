"""The installed training library, from C++ and from C."""

import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

from cli.small_models import CLASSIFY, mlp, samples
from harness import BUILD, execute, gradc, save_model
from manual import blocks, follow
from ship.projects import environment, needs, needs_fashion, write_tutorial

SECTION = "Let the library run the loop"
IN_PYTHON = """import gradc
trainer = gradc.Trainer("build/net.gradc")
trainer.fit("negatives.npz", epochs=3, eval_split=0.1, checkpoint="python.safetensors")"""


@needs_fashion
@pytest.mark.parametrize("flags", ["", " --standardize"])
def test_cpp_the_command_line_and_python_give_the_same_bits(prefix, tmp_path, flags):
    project, env = write_tutorial(tmp_path), environment(prefix)
    lists = project / "CMakeLists.txt"
    head = lists.read_text().partition("add_executable")[0]
    lists.write_text(head.replace("batch=1..32", "batch=1..32" + flags))
    printed = follow("tutorial.md", SECTION, folder=project, env=env)
    assert [line.split()[1] for line in printed.splitlines() if "% held" in line] == ["1", "2", "3"]
    execute(
        sys.executable, "-c", IN_PYTHON, cwd=project, env=env | {"PYTHONPATH": BUILD / "python"}
    )

    cpp = load_file(project / "fitted.safetensors")
    assert ("standardize/image/std" in cpp) == bool(flags)
    assert not np.array_equal(
        cpp["weight"], load_file(project / "build/net.gradc/net.safetensors")["weight"]
    )
    for other in ("same.safetensors", "python.safetensors"):
        np.testing.assert_equal(load_file(project / other), cpp)


@needs("pkg-config")
def test_it_needs_only_the_c_api_of_the_runtime(prefix, tmp_path):
    """The shared runtime exports nothing else."""
    gradc("compile", save_model(mlp(), tmp_path), "-o", tmp_path, "--name", "net", *CLASSIFY)
    np.savez(tmp_path / "train.npz", **samples(50))
    ((_, program), (_, command)) = blocks("training-library.md", "In C")
    (tmp_path / "fit.c").write_text(program)
    env = environment(prefix)
    env["LD_LIBRARY_PATH"] = env["PKG_CONFIG_PATH"] + "/.."
    strict = command.replace("cc ", "cc -std=c99 -pedantic -Wall -Werror ").replace(
        "gradc)", "gradc-shared)"
    )
    execute("bash", "-c", f'eval "{strict}" && ./fit', cwd=tmp_path, env=env)
    assert "libgradc.so" in execute("readelf", "--dynamic", tmp_path / "fit").stdout
    gradc(
        "train", tmp_path, "--data", "train.npz", "--epochs", 3, "--checkpoint", "c", cwd=tmp_path
    )
    np.testing.assert_equal(load_file(tmp_path / "tuned.safetensors"), load_file(tmp_path / "c"))
