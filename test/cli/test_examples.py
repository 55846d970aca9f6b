import re
from pathlib import Path

import numpy as np
import pytest

from harness import BUILD, ROOT, execute, gradc

pytestmark = pytest.mark.usefixtures("here")
FASHION = Path("/usr/share/datasets/fashion-mnist")


def test_examples_build_against_the_installed_package_and_train(here):
    execute("cmake", "--install", BUILD, "--prefix", "first place")
    Path("first place").rename("moved to")
    settings = [f"-DCMAKE_PREFIX_PATH={here}/moved to", "-DCMAKE_BUILD_TYPE=Release"]
    compilers = ["-DCMAKE_C_COMPILER=gcc", "-DCMAKE_CXX_COMPILER=g++", "-DCMAKE_EXE_LINKER_FLAGS="]
    execute("cmake", "-G", "Ninja", "-S", ROOT / "examples", "-B", "out", *settings, *compilers)
    execute("cmake", "--build", "out")
    assert "no work to do" in execute("cmake", "--build", "out").stdout

    for program in (here / f"out/example-{name}" for name in ["cpp", "c", "own-loss", "custom-op"]):
        assert re.search(r"\b(\d+) of \1 new \w+ right", execute(program).stdout)
        execute("strip", program)
        assert program.stat().st_size < 1_000_000
        libraries = set(re.findall(r"lib([\w+]+)\.so", execute("ldd", program).stdout))
        assert libraries <= {"c", "m", "stdc++", "gcc_s", "gomp"}

    np.savez(
        "bars.npz",
        image=np.eye(28, dtype=np.uint8)[:10, None, :, None].repeat(28, 3) * 255,
        labels=np.arange(10),
    )
    assert execute("out/example-fit", "bars.npz", 2, "tuned").stdout.count("epoch") == 2


@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_demo_model_learns_from_the_published_files():
    images, labels = FASHION / "t10k-images-idx3-ubyte.gz", FASHION / "t10k-labels-idx1-ubyte.gz"
    flags = ["--data", f"image={images}", "--data", f"labels={labels}", "--eval-split", 0.1]
    done = gradc("train", ROOT / "examples/cnn.onnx", *flags, "--lr", 0.005)
    assert float(re.search(r"eval accuracy ([\d.]+)%", done.stdout)[1]) > 78
