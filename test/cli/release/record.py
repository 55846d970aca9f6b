"""Writes this folder's files with a build of release 0.1.0: `python record.py PATH/TO/gradc`.

That release trains a buffer, leaves a merged bias and some Constant nodes out, and trains a copy of
a table apart from it unless it is given --tie.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

HERE = Path(__file__).parent
RANDOM = np.random.default_rng(0)
GRAPH = """<ir_version: 8, opset_import: ["": 17]> g (int64[4] ids) => (float[4, 6] y) {
    "onnx::Add_5" = Identity("one.bias")
    mix = Constant<value = float[3, 3] {1, 0.5, 0, 0, 1, 0.5, 0.5, 0, 1}>()
    rows = Gather("words.weight", ids)
    a = Gemm(rows, "one.weight", "one.bias") b = Mul(a, schedule)
    c = MatMul(b, mix) d = Add("onnx::Add_5", c) e = Add(d, "onnx::Add_6")
    y = MatMul(e, "onnx::MatMul_7")
}"""


def normal(*shape):
    return RANDOM.normal(0, 0.5, shape).astype(np.float32)


def main(program):
    model, words = parser.parse_model(GRAPH), normal(6, 3)
    model.producer_name = "onnxruntime.transformers"
    weights = {
        "words.weight": words,
        "one.weight": normal(3, 3),
        "one.bias": normal(3),
        "schedule": normal(3),
        "onnx::Add_6": normal(1, 3),
        "onnx::MatMul_7": words.T,
    }
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.save(model, HERE / "model.onnx")
    np.savez(HERE / "data.npz", ids=np.array([0, 3, 3, 5]), target=normal(4, 6))
    for name, flags in {"apart": "", "tied": "--tie words.weight=onnx::MatMul_7"}.items():
        with tempfile.TemporaryDirectory() as net:
            checkpoint = f"--checkpoint {name}.safetensors"
            settings = f"--lr 0.05 --steps 5 {flags}"
            for line in [
                f"train model.onnx -o {net} --data data.npz {checkpoint} {settings}",
                f"run {net} --inputs data.npz {checkpoint} -o {name}-outputs.safetensors",
            ]:
                subprocess.run([program, *line.split()], cwd=HERE, check=True)
    portable = "--loss mse --tie words.weight=onnx::MatMul_7 --cpu x86-64"
    compiling = f"compile model.onnx -o compiled {portable}"
    subprocess.run([program, *compiling.split()], cwd=HERE, check=True)


if __name__ == "__main__":
    main(sys.argv[1])
