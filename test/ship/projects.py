"""Projects of a user's, outside the checkout."""

import os
import re
import shutil
from pathlib import Path

import onnx
import pytest

from cli.small_models import model
from harness import execute
from manual import blocks, follow

needs_fashion = pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").exists(),
    reason="needs Debian's dataset-fashion-mnist",
)


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def environment(prefix):
    """That of a user who has only this gradc, and the system's compilers."""
    path = [part for part in os.environ["PATH"].split(":") if not Path(part, "gradc").exists()]
    kept = {k: v for k, v in os.environ.items() if k not in ("CC", "CXX", "LDFLAGS")}
    return kept | {
        "PATH": ":".join([f"{prefix}/bin", *path]),
        "CMAKE_PREFIX_PATH": str(prefix),
        "PKG_CONFIG_PATH": str(next(Path(prefix).glob("lib*/**/pkgconfig"))),
    }


def build(source, binary, prefix, *settings):
    """Configures and builds, and returns what the build printed."""
    execute("cmake", "-S", source, "-B", binary, *settings, env=environment(prefix))
    return execute("cmake", "--build", binary, "--parallel", 2, env=environment(prefix)).stdout


def write_tutorial(folder, repository=None):
    """The tutorial's project, with an untrained network that needs no PyTorch."""
    folder.mkdir(exist_ok=True)
    follow("tutorial.md", "Get the data", folder=folder)
    follow("tutorial.md", "Write the program", folder=folder)
    net = model(
        """net (float[batch, 1, 28, 28] image) => (float[batch, 10] logits) {
            a = Conv<strides = [2, 2]>(image, filter, bias)
            b = Tanh(a)
            c = Flatten(b)
            d = Gemm<alpha = 0.1>(c, weight)
            logits = Add(d, shift)
        }""",
        filter=(5, 1, 3, 3),
        bias=(5,),
        weight=(5 * 13 * 13, 10),
        shift=(10,),
    )
    onnx.save(net, folder / "net.onnx")
    if repository:
        ((_, fetch),) = blocks("building.md", "FetchContent")
        text = (folder / "CMakeLists.txt").read_text()
        text = text.replace("find_package(gradc REQUIRED)", fetch)
        (folder / "CMakeLists.txt").write_text(text.replace("/path/to/gradc", repository))
    return folder


def accuracies(printed):
    return [float(number) for number in re.findall(r"accuracy ([\d.]+)%", printed)]


def losses(printed):
    return [float(number) for number in re.findall(r"\bloss (-?\d\S*|-?nan|-?inf)\b", printed)]
