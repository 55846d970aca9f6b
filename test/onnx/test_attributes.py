"""Every attribute that ONNX or ONNX Runtime specifies for an op of gradc's is read, or is listed
here with the reason why it cannot change the result. Any other is refused."""

import json
import sys
from collections import defaultdict

import numpy as np
import onnx
import pytest
from node_cases import load_cases, shape_inputs
from node_suite import with_input_shapes
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from harness import ROOT, gradc, refusal, save_model, save_tensors

sys.path.insert(0, str(ROOT / "test" / "import"))
import test_features
import test_fused_ops

NEWEST = {"": onnx.defs.onnx_opset_version(), "com.microsoft": 1, "ai.onnx.ml": 1}

# These become tensors or other nodes before any op is imported.
NEVER_IMPORTED = {"Constant", "CategoryMapper", "LinearClassifier", "LinearRegressor", "ZipMap"}

INERT = {
    "seed": "the numbers follow from the seed of the run",
    "saturate round_mode": "they are for floats of 8 bits",
    "stash_type softmax_precision accuracy_level": "gradc computes in float32 at least",
    "LinearAttention.chunk_size": "a hint for tuning",
    "TopK.sorted": "the order is free where it is not sorted",
    "DeformConv.kernel_shape": "it repeats the shape of the filter",
    "Attention.rotary_embedding_dim": "it is for do_rotary, which is refused",
    "EmbedLayerNormalization.mask_index_type": "it says whether a result is needed",
    "FusedGemm.activation_gamma": "it is for Selu, which is refused",
    "qk_output": "it is for a result that is refused",
}
INERT_NAMES = {name for names in INERT for name in names.split()}


def inspect(path, *flags):
    """Also of a model that does not import."""
    return json.loads(gradc("inspect", path, "--json", *flags, status=None).stdout)


def specified():
    """The attributes of each op, by the opset that a version of it starts at."""
    ops = defaultdict(lambda: defaultdict(set))
    for schema in [*onnx.defs.get_all_schemas_with_history(), *get_all_operator_schema()]:
        if schema.domain in NEWEST and schema.name not in NEVER_IMPORTED:
            ops[schema.domain, schema.name][schema.since_version].update(schema.attributes)
    return ops


SPECIFIED = specified()


def reasons(nodes, opset, folder):
    """Why `inspect` lists each of these (domain, op, attribute), by its place."""
    made = [
        helper.make_node(op, [], [f"y{i}"], str(i), domain=domain, **{attribute: 1})
        for i, (domain, op, attribute) in enumerate(nodes)
    ]
    outputs = [helper.make_empty_tensor_value_info(node.output[0]) for node in made]
    opsets = [helper.make_opsetid(*one) for one in (NEWEST | {"": opset}).items()]
    model = helper.make_model(helper.make_graph(made, "all", [], outputs), opset_imports=opsets)
    listed = inspect(save_model(model, folder))["unsupported"]
    return {int(one["node"]): one["reason"] for one in listed}


def supported(opset, folder):
    """Those of the specified ops that import. Each must refuse an attribute that is made up."""
    ops = list(SPECIFIED)
    why = reasons([(*op, "made_up") for op in ops], opset, folder)
    assert len(why) == len(ops)
    return [op for i, op in enumerate(ops) if "'made_up'" in why[i]]


@pytest.mark.parametrize("opset", range(7, NEWEST[""] + 1))
def test_what_is_specified_is_known_and_nothing_made_up(opset, tmp_path):
    nodes = []
    for domain, op in supported(opset, tmp_path):
        versions = SPECIFIED[domain, op]
        since = max(
            (one for one in versions if one <= (NEWEST[domain] if domain else opset)), default=0
        )
        nodes += [(domain, op, attribute) for attribute in versions.get(since, ())]
    assert len(nodes) > 250
    assert [nodes[i] for i in reasons(nodes, opset, tmp_path)] == []


def examples():
    """Valid models of one node for each op, with the inputs that must be constants."""
    found = defaultdict(list)
    for case in load_cases():
        if not case.excluded and len(case.model.graph.node) == 1:
            fixed = {name: case.inputs[name] for name in shape_inputs(case.model)}
            found["", case.op].append((with_input_shapes(case), fixed))
    own = [*test_fused_ops.CASES, *(("ml." + op, *rest) for op, *rest in test_features.CASES)]
    for case in [*own, *MORE_EXAMPLES]:
        model, _ = test_fused_ops.build(*case)
        found[model.graph.node[0].domain, model.graph.node[0].op_type].append((model, {}))
    return found


IMAGE, CODES = (1, 2, 4, 4), np.ones((1, 2, 4, 4), np.uint8)
GRID = [np.array(1, np.float32), np.array(0, np.uint8)]
MORE_EXAMPLES = [
    ("Multinomial", [(2, 3)], {}),
    ("RandomNormal", [], {"shape": [2]}),
    ("RandomUniform", [], {"shape": [2]}),
    ("RandomNormalLike", [(2,)], {}),
    ("RandomUniformLike", [(2,)], {}),
    ("ms.GroupNorm", [IMAGE, (4,), (4,)], {"groups": 2, "activation": 0}),
    ("ms.QuantizeLinear", [IMAGE, (2,)], {}),
    ("ms.DequantizeLinear", [CODES, (2,)], {}),
    ("ms.GatherBlockQuantized", [CODES[0, 0], np.int64([0]), (4, 1)], {}),
    ("ms.MatMulNBits", [(1, 16), CODES, (4,)], {"K": 16, "N": 4, "block_size": 16}),
    ("ms.QGemm", [CODES[0, 0], *GRID, CODES[0, 0], *GRID], {}),
    (
        "ms.QAttention",
        [CODES[0], np.ones((4, 6), np.uint8), (6,), (), (), np.int32([4, 4])],
        {"num_heads": 1},
    ),
    (
        "ms.GroupQueryAttention",
        [(2, 3, 24), *[None] * 4, *test_fused_ops.PROMPT, *[None] * 7, (8,), (8,)],
        {"num_heads": 1, "kv_num_heads": 1},
    ),
    ("ms.MoE", [(3, 4), (3, 2), *[(2, 4, 4), None] * 3], {"activation_type": "swiglu"}),
    (
        "ms.QMoE",
        [(3, 4), (3, 2), *[CODES[0], (2, 4), None] * 3],
        {"activation_type": "swiglu", "expert_weight_bits": 8},
    ),
    ("ms.QLinearAveragePool", [CODES, *GRID, *GRID], {"kernel_shape": [2, 2]}),
    ("ms.QLinearConcat", [*GRID, CODES, *GRID], {"axis": 0}),
    ("ms.QLinearSoftmax", [CODES, *GRID, *GRID], {"opset": 13}),
    *(
        (f"ms.QLinear{op}", [CODES, *GRID, *GRID], {})
        for op in ("GlobalAveragePool", "LeakyRelu", "ReduceMean")
    ),
]


def is_read(attribute, model, fixed, folder):
    """Whether the importer minds an attribute of a type that none has."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    node = model.graph.node[0]
    kept = [one for one in node.attribute if one.name != attribute]
    node.ClearField("attribute")
    absurd = numpy_helper.from_array(np.zeros(2, np.float32))
    node.attribute.extend([*kept, helper.make_attribute(attribute, absurd)])
    flags = ["--const", save_tensors(fixed, folder / "const.safetensors")] if fixed else []
    return f"the attribute '{attribute}'" in inspect(save_model(model, folder), *flags).get(
        "error", ""
    )


def test_what_is_known_is_read(tmp_path):
    models = examples()
    ignored = []
    for domain, op in supported(NEWEST[""], tmp_path):
        versions = SPECIFIED[domain, op]
        for attribute in sorted(versions[max(versions)]):
            # Those that have the attribute are the likeliest to need it.
            ordered = sorted(
                models[domain, op],
                key=lambda one: all(a.name != attribute for a in one[0].graph.node[0].attribute),
            )
            is_inert = INERT_NAMES & {attribute, f"{op}.{attribute}"}
            if not is_inert and not any(is_read(attribute, *one, tmp_path) for one in ordered):
                ignored.append(f"{op}.{attribute}")
    assert ignored == []


def test_the_error_names_the_node_the_attribute_and_the_remedy(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21]> g (bool c, float[2] x) => (y) {
            y = If(c) <then_branch = a () => (t) { [inner] t = Relu<max_value = 6.0>(x) },
                       else_branch = b () => (e) { e = Neg<__note = 1>(x) }>
        }"""
    )
    message = refusal("compile", save_model(model, tmp_path), "-o", tmp_path / "out")
    assert "node 'inner' (Relu): gradc does not know the attribute 'max_value'" in message
    assert "remove what cannot change the result" in message and "Neg" not in message
