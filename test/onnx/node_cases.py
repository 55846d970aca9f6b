"""The node tests of the installed onnx package, and which of them are in gradc's scope."""

import os
import pickle
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from harness import BUILD, ROOT

FLOATS = {TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE}
BITS = (2, 4, 8, 16, 32, 64)
TYPES = FLOATS | {
    getattr(TensorProto, name)
    for name in ["BOOL", *(f"{sign}INT{bits}" for sign in ("", "U") for bits in BITS)]
}
AROUND_A_MODEL = {"ImageDecoder", "NonMaxSuppression"}

# The inputs of each op whose values determine the shape of its result.
SHAPE_INPUTS = {
    "AffineGrid": [1],
    "BlackmanWindow": [0],
    "CenterCropPad": [1],
    "Col2Im": [1, 2],
    "ConstantOfShape": [0],
    "DFT": [1],
    "Expand": [1],
    "HammingWindow": [0],
    "HannWindow": [0],
    "Loop": [0, 1],
    "MaxUnpool": [2],
    "MelWeightMatrix": [0, 1],
    "OneHot": [1],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [2, 3],
    "STFT": [1, 3],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "Squeeze": [1],
    "Tile": [1],
    "TopK": [1],
    "Unpack": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
}


@dataclass
class Case:
    name: str
    op: str
    model: onnx.ModelProto
    inputs: dict
    outputs: dict
    rtol: float
    atol: float
    excluded: str | None  # why it is out of scope


def all_nodes(graph):
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)
        yield node


# Those of ai.onnx.ml that import and have node tests.
FEATURE_OPS = {"ArrayFeatureExtractor", "Binarizer"}


def why_excluded(model):
    nodes = list(all_nodes(model.graph))
    values = [*model.graph.input, *model.graph.output]
    if any(
        node.domain not in ("", "ai.onnx") and node.op_type not in FEATURE_OPS for node in nodes
    ):
        return "another domain"
    if any(opset.domain == "" and opset.version < 7 for opset in model.opset_import) and any(
        onnx.defs.get_schema(node.op_type, 7).since_version > model.opset_import[0].version
        for node in nodes
    ):
        return "an opset before 7"
    if any(not value.type.HasField("tensor_type") for value in values) or any(
        node.op_type != "ReverseSequence"
        and ("Sequence" in node.op_type or "Optional" in node.op_type)
        for node in nodes
    ):
        return "sequences and optionals"
    types = {value.type.tensor_type.elem_type for value in values}
    if TensorProto.STRING in types:
        return "strings"
    if types - TYPES:
        return "floats of 8 bits or fewer"
    if any(node.op_type in AROUND_A_MODEL for node in nodes):
        return "ops that prepare or sort out data"
    return None


def shape_inputs(model):
    """The inputs of a model whose values determine a shape."""
    needed = set()
    for node in reversed(list(all_nodes(model.graph))):
        positions = [1] if node.op_type.startswith("Reduce") else SHAPE_INPUTS.get(node.op_type, [])
        resizes = any(attribute.name == "onesided" and attribute.i for attribute in node.attribute)
        if node.op_type == "DFT" and (resizes or any(node.input[1:2])):
            positions = [1, 2]
        needed.update(node.input[i] for i in positions if i < len(node.input))
        if needed.intersection(node.output) and node.op_type not in ("Shape", "Size"):
            needed.update(node.input[:1] if node.op_type == "CastLike" else node.input)
            needed.update(value.name for one in node.attribute for value in one.g.output)
        needed.discard("")
    return [value.name for value in model.graph.input if value.name in needed]


def as_array(value):
    array = numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
    # A program takes and gives packed integers as a byte each.
    if array.dtype.name in ("int2", "int4", "uint2", "uint4"):
        return array.astype(array.dtype.name[:-1] + "8")
    return array


def as_arrays(declared, values):
    return {info.name: as_array(value) for info, value in zip(declared, values, strict=True)}


def generate():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = collect_testcases()
    graphs = {test.name: test.model.graph for test in tests}
    for test in sorted(tests, key=lambda test: test.name):
        graph = test.model.graph
        # An expanded test runs the body of a function, and counts for the op that it defines.
        op = graphs.get(test.name.partition("_expanded")[0], graph).node[-1].op_type
        excluded = why_excluded(test.model)
        inputs, outputs = (
            ({}, {}) if excluded else map(as_arrays, (graph.input, graph.output), test.data_sets[0])
        )
        name = test.name.removeprefix("test_")
        yield Case(name, op, test.model, inputs, outputs, test.rtol, test.atol, excluded)


def load_cases():
    """The package computes its expected values on import, so they are kept in the build folder."""
    cache = BUILD / "test" / f"node-cases-{onnx.__version__}.pickle"
    if cache.exists() and cache.stat().st_mtime > Path(__file__).stat().st_mtime:
        return pickle.loads(cache.read_bytes())
    cases = list(generate())
    cache.parent.mkdir(parents=True, exist_ok=True)
    partial = cache.with_suffix(f".{os.getpid()}")
    partial.write_bytes(pickle.dumps(cases))
    partial.replace(cache)
    return cases


def quick_share(cases):
    """The last test of each op that is expected to pass, which tends to be the least plain one."""
    page = (ROOT / "docs" / "operators.md").read_text()
    failures = set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE))
    by_op = {
        case.op: case
        for case in cases
        if not case.excluded and case.name not in failures and "_expanded" not in case.name
    }
    return list(by_op.values())
