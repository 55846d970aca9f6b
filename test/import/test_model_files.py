"""Files that are damaged, absurd or stored in pieces. All run under a memory cap of 4 GB."""

import os

import numpy as np
import onnx
import pytest
from graphs import expected, ints, normal, parse
from onnx import TensorProto, helper

from harness import GRADC, compile_model, execute, gradc, inspect, run, save_model


def capped(*arguments, status, **options):
    script = 'ulimit -v 4194304 -t 60 && exec "$@"'
    return execute("bash", "-c", script, "-", GRADC, *arguments, status=status, **options)


def refused(model, folder):
    path = folder / "model.onnx"
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    message = capped("compile", path, "-o", folder / "out", "--forward-only", status=1).stderr
    assert str(path) in message and not (folder / "out").exists()
    return message


def linear():
    return parse("g (float[2, 4] x) => (float[2, 3] y) { y = MatMul(x, w) }", w=normal(4, 3))


def field(number, payload):
    """Encodes a message field by hand, for what the protobuf library would not write."""
    size, length = len(payload), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + payload


def nested_graphs(depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
    return field(7, graph)


def functions(depth, calls):
    """Each function calls the next some times."""
    text = "g (float[2] x) => (y) { y = own.f0(x) }"
    for level in range(depth):
        callee = f"own.f{level + 1}" if level + 1 < depth else "Relu"
        body = " ".join(f"v{i + 1} = {callee}(v{i})" for i in range(calls))
        text += f'<domain: "own", opset_import: ["": 21]> f{level} (v0) => (v{calls}) {{ {body} }}'
    return parse(text)


def changed(change):
    model = linear()
    change(model)
    return model


def one_node(node, declared="float[2, 4] x", **initializers):
    return parse(f"g ({declared}) => (y) {{ {node} }}", **initializers)


def squarings(count):
    steps = " ".join(f"s{i + 1} = Mul(s{i}, s{i})" for i in range(count))
    return one_node(f"s0 = Shape(x) {steps} y = ConstantOfShape(s{count})")


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90387606\n"
RECURSIVE = """g (float[2] x) => (y) { y = own.f(x) }
    <domain: "own", opset_import: ["own": 1]> f (x) => (y) { y = own.f(x) }"""

BAD = {
    "the file is empty": lambda: b"",
    "Git LFS pointer": lambda: LFS,
    "not an ONNX model": lambda: b"<html>Not found</html>",
    "nested too deeply": lambda: nested_graphs(3000),
    "limit of 1 GiB in memory": lambda: field(7, b"\x0a\x00" * 30_000_000),
    "nested more than 32 deep": lambda: functions(40, 1),
    "limit of 500000 nodes": lambda: functions(12, 10),
    "'f' calls itself": lambda: parse(RECURSIVE),
    "cycle through node": lambda: one_node("a = Add(x, y) y = Relu(a)"),
    "'z', which nothing defines": lambda: one_node("y = Add(x, z)"),
    "'y' is defined twice": lambda: one_node("y = Relu(x) y = Neg(x)"),
    "has no outputs": lambda: changed(lambda model: model.graph.ClearField("output")),
    "imports no opset": lambda: changed(lambda model: model.ClearField("opset_import")),
    "'w': it has 48 bytes of data": lambda: changed(
        lambda model: model.graph.initializer[0].dims.append(2**30)
    ),
    "'w': its shape [4, 3, -1]": lambda: changed(
        lambda model: model.graph.initializer[0].dims.append(-1)
    ),
    "the input 'x': a tensor of shape": lambda: one_node(
        "y = Relu(x)", f"float[{2**40}, {2**40}] x"
    ),
    "'x': the shape [1000000, 1000000]": lambda: one_node(
        "y = Relu(x)", "float[1000000, 1000000] x"
    ),
    "limit of 2^36 elements": lambda: one_node("y = ConstantOfShape(s)", s=ints(10**6, 10**6)),
    "negative extent -5": lambda: one_node("y = Relu(x)", "float[-5] x"),
    "limit of 2^40 elements": lambda: one_node("y = Tile(x, r)", r=ints(2**30, 2**30)),
    "(ConstantOfShape): a tensor of shape": lambda: squarings(4),
    "cannot multiply [2, 4] by [3, 3]": lambda: one_node("y = MatMul(x, w)", w=normal(3, 3)),
    "the type int64 where float32": lambda: one_node("y = Add(x, w)", w=ints(1)),
    "declared as int32": lambda: parse("g (float[2] x) => (int32[2] y) { y = Relu(x) }"),
    "at most 2 inputs": lambda: one_node("y = Add(x, x, x)"),
    "input 1 is missing": lambda: one_node("y = Add(x)"),
    "its output 1 does not exist": lambda: one_node("z, y = Relu(x)"),
    "axis 7 is out of range": lambda: one_node("y = Softmax<axis = 7>(x)"),
    "'axis' has the wrong type": lambda: one_node('y = Softmax<axis = "last">(x)'),
    "a value outside the range -2 to 1": lambda: one_node("y = Gather(x, i)", i=ints(2)),
    "the type float8e4m3fn is not supported": lambda: one_node("y = Cast<to = 17>(x)"),
    "known from opset 20 on": lambda: parse("g (float[2] x) => (y) { y = Gelu(x) }", opset=17),
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_models_are_refused(cause, tmp_path):
    assert cause in refused(BAD[cause](), tmp_path)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    model = linear()
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for size in range(1, len(whole), 7):
        assert "cut short" in refused(whole[:size], tmp_path)


def test_one_error_lists_every_unsupported_node(tmp_path):
    model = one_node(
        "[a] p = NonMaxSuppression(x) [b] q = own.Mine(p) [c] y = Unheard(q) dead = Unused(x)"
    )
    message = refused(model, tmp_path)
    for part in ["'a' (NonMaxSuppression): it prepares", "'b' (own.Mine)", "'c' (Unheard)"]:
        assert part in message
    description = inspect(tmp_path / "model.onnx")
    assert [(one["node"], one["op"]) for one in description["unsupported"]] == [
        ("a", "NonMaxSuppression"),
        ("b", "Mine"),
        ("c", "Unheard"),
    ]


def test_a_newer_model_compiles_with_a_warning(tmp_path):
    model = parse("g (float[2] x) => (y) { y = Relu(x) }", opset=99)
    model.ir_version = 99
    path = save_model(model, tmp_path)
    done = capped("compile", path, "-o", tmp_path / "out", "--forward-only", status=0)
    assert "newer than gradc" in done.stderr and "Relu" in done.stderr


def external(model, location, offset=0):
    """Points the first initializer at a file, and returns its bytes."""
    tensor = model.graph.initializer[0]
    data = tensor.raw_data
    onnx.external_data_helper.set_external_data(tensor, "placeholder", offset, len(data))
    tensor.external_data[0].value = location
    tensor.ClearField("raw_data")
    return data


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("missing.bin", "cannot open it"),
        ("short.bin", "too short"),
        ("pointer.bin", "Git LFS pointer"),
        ("../outside.bin", "outside the model's folder"),
        ("{parent}/outside.bin", "outside the model's folder"),
        ("link.bin", "outside the model's folder"),
        ("pipe.bin", "not a regular file"),
        ("", "not a regular file"),
    ],
)
def test_bad_external_data_is_refused(location, cause, tmp_path):
    folder, model = tmp_path / "model", linear()
    folder.mkdir()
    data = external(model, location.format(parent=tmp_path))
    (tmp_path / "outside.bin").write_bytes(data)
    (folder / "short.bin").write_bytes(data[:-1])
    (folder / "pointer.bin").write_bytes(LFS)
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    os.mkfifo(folder / "pipe.bin")
    message = refused(model, folder)
    assert "tensor 'w'" in message and cause in message


def test_an_unaligned_weight_past_4_gib_from_another_folder(tmp_path):
    model, inputs, offset = linear(), {"x": normal(2, 4)}, 2**32 + 5
    wanted = expected(model, inputs)["y"]
    (tmp_path / "model").mkdir()
    with (tmp_path / "model" / "weights.bin").open("wb") as file:
        file.seek(offset)
        file.write(external(model, "weights.bin", offset))
    (tmp_path / "model" / "model.onnx").write_bytes(model.SerializeToString())
    gradc("compile", "model/model.onnx", "-o", "out", cwd=tmp_path)
    np.testing.assert_allclose(run(tmp_path / "out", inputs)["y"], wanted, 1e-5, 1e-6)


def test_a_model_in_a_download_cache_has_linked_data(tmp_path):
    model, inputs = linear(), {"x": normal(2, 4)}
    wanted = expected(model, inputs)["y"]
    (tmp_path / "blobs").mkdir()
    (tmp_path / "snapshot").mkdir()
    data = external(model, "weights.bin")
    for name, content in [("weights.bin", data), ("model.onnx", model.SerializeToString())]:
        blob = tmp_path / "blobs" / f"{len(content)}"
        blob.write_bytes(content)
        (tmp_path / "snapshot" / name).symlink_to(blob)
    compiled = compile_model(tmp_path / "snapshot" / "model.onnx", tmp_path)
    np.testing.assert_allclose(run(compiled, inputs)["y"], wanted, 1e-5, 1e-6)


def test_sparse_and_typed_initializers(tmp_path):
    model = one_node("a = Mul(x, sparse) b = Cast<to = 1>(small) y = Add(a, b)")
    values = helper.make_tensor("sparse", TensorProto.FLOAT, [2], [2.0, 3.0])
    places = helper.make_tensor("places", TensorProto.INT64, [2, 2], [0, 1, 1, 3])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 4]))
    model.graph.initializer.append(
        helper.make_tensor("small", TensorProto.INT8, [4], [-3, 0, 1, 127])
    )
    capped(
        "compile", save_model(model, tmp_path), "-o", tmp_path / "out", "--forward-only", status=0
    )
    result = run(tmp_path / "out", {"x": np.ones((2, 4), np.float32)})
    np.testing.assert_array_equal(result["y"], [[-3, 2, 1, 127], [-3, 0, 1, 130]])
