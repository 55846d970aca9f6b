"""--quantize: what it stores, that the export equals the program, and what it leaves alone."""

import json
import os
import resource

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, parser
from safetensors.numpy import load_file, save_file
from small_models import reference

from harness import compile_model, gradc, inspect, refusal, run, save_model, save_tensors

FROZEN = ["--freeze", "*", "--forward-only"]


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(0, 0.2, shape).astype(np.float32)


def parse(text, tensors, opset=17):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in tensors.items())
    return model


def decoder(words=50, width=40, opset=17):
    """The output layer has a transposed copy of the table, as PyTorch's older exporter leaves."""
    text = f"""g (int64[6] ids) => (float[6, {words}] y) {{
        rows = Gather("embed.weight", ids)
        ["/up/Gemm"] up = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(rows, "up.weight", "up.bias")
        active = Tanh(up)
        ["/down/MatMul"] hidden = MatMul(active, "onnx::MatMul_1")
        ["/out/MatMul"] y = MatMul(hidden, "onnx::MatMul_2")
    }}"""
    table = normal(words, width)
    tensors = {"embed.weight": table, "up.weight": normal(70, width), "up.bias": normal(70)}
    folded = {"onnx::MatMul_1": normal(70, width)[::-1], "onnx::MatMul_2": table.T}
    return parse(text, tensors | folded, opset)


IDS = {"ids": np.array([0, 49, 7, 7, 3, -2])}


def tensors_of(model):
    return {one.name: numpy_helper.to_array(one) for one in model.graph.initializer}


def exported(compiled, *flags):
    flags = flags or ["--checkpoint", compiled / "model.safetensors"]
    gradc("export", compiled, "-o", compiled.parent / "export.onnx", *flags)
    model = onnx.load(compiled.parent / "export.onnx")
    onnx.checker.check_model(model)
    return model


def rows_of(tensors, name, bits, length):
    """What the blocks of a weight stand for."""
    codes, scales = tensors[f"{name}_Q{bits}"], tensors[f"{name}_scales"]
    if bits == 4:
        codes = np.stack([codes & 15, codes >> 4], -1)
    blocks = codes.reshape(*scales.shape, 32) - np.float32(2 ** (bits - 1))
    return (blocks * scales[..., None]).reshape(len(scales), -1)[:, :length]


def relative_error(actual, wanted):
    return np.linalg.norm(actual - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize(("bits", "width", "opset"), [(4, 40, 17), (8, 40, 9), (4, 64, 17)])
def test_the_export_equals_what_trained(bits, width, opset, tmp_path):
    source = decoder(width=width, opset=opset)
    flags = ["--quantize", f"int{bits}", "--lora", "up", "--lora", "down", "--train", "up.bias"]
    compiled = compile_model(source, tmp_path, "--loss", "cross-entropy", *flags)
    data = IDS | {"labels": np.arange(6)}
    before = run(compiled, data)
    assert relative_error(before["y"], reference(source, **IDS)["y"]) < 4 / 2**bits

    checkpoint = ["--checkpoint", tmp_path / "tuned.safetensors"]
    samples = save_tensors(data, tmp_path / "data.safetensors")
    gradc("train", compiled, "--data", samples, "--steps", 40, "--lr", 0.02, *checkpoint)
    after = run(compiled, data, *checkpoint)
    assert after["loss"] < before["loss"] / 4
    tuned = exported(compiled, *checkpoint)
    np.testing.assert_allclose(reference(tuned, **IDS)["y"], after["y"], 1e-4, 1e-4)

    held = tensors_of(tuned)
    assert {name for name, value in held.items() if value.dtype == np.uint8} == {
        f"{name}_Q{bits}" for name in ("embed.weight", "up.weight", "onnx::MatMul_1")
    }
    assert held.keys() & tensors_of(source).keys() == {"up.bias"}
    # The export compiles as any quantised model does.
    again = compile_model(tuned, tmp_path / "again", "--forward-only")
    np.testing.assert_allclose(run(again, IDS)["y"], after["y"], 1e-5, 1e-5)


@pytest.mark.parametrize("bits", [4, 8])
def test_scales_are_better_than_those_of_the_largest_weight(bits, tmp_path):
    # It is read in two bands. Zeros, and numbers whose squares leave float32, have rows too.
    weight = normal(96, 11000)
    weight[:, 0] = 0
    sizes = np.float32([1, 1e30, 1e-30] + [1] * (weight.shape[1] - 3))
    text = "g (float[2, 96] x) => (float[2, 11000] y) { y = MatMul(x, w) }"
    model = parse(text, {"w": weight * sizes})
    compiled = compile_model(model, tmp_path, "--quantize", f"int{bits}", *FROZEN)
    rounded = rows_of(load_file(compiled / "model.safetensors"), "w", bits, 96).T / sizes
    assert not rounded[:, 0].any()
    assert np.abs(rounded - weight).max() < np.abs(weight).max() / 2 ** (bits - 1) * 1.5

    blocks = weight.T[1:].reshape(-1, 32)
    step = np.abs(blocks).max(1, keepdims=True) / (2 ** (bits - 1) - 1)
    plain = relative_error(np.rint(blocks / step) * step, blocks)
    assert relative_error(rounded, weight) < 0.96 * plain


@pytest.mark.parametrize("kind", ["FLOAT16", "BFLOAT16"])
@pytest.mark.parametrize("is_cast", [True, False])
def test_weights_of_16_bits(kind, is_cast, tmp_path):
    code = getattr(TensorProto, kind)
    table = normal(50, 64).astype(helper.tensor_dtype_to_np_dtype(code))
    text = f"""g (int64[6] ids) => (float[6, 50] y) {{
        table = {"Cast<to = 1>" if is_cast else "Identity"}(w)
        rows = Gather(table, ids) turned = Transpose(table) product = MatMul(rows, turned)
        y = Cast<to = 1>(product)
    }}"""
    compiled = compile_model(parse(text, {"w": table}), tmp_path, "--quantize", "int8", *FROZEN)
    model = exported(compiled)
    assert relative_error(rows_of(tensors_of(model), "w", 8, 64), table.astype(float)) < 0.006
    actual = run(compiled, IDS)["y"]
    assert relative_error(actual, reference(model, **IDS)["y"]) < (1e-5 if is_cast else 5e-3)


def test_a_layer_in_a_branch_and_a_weight_among_the_inputs(tmp_path):
    text = """g (float[3, 64] x, bool c, float[64, 64] w) => (float[3, 64] y) {
        y = If(c) <then_branch = a () => (float[3, 64] t) { t = MatMul(x, w) },
                   else_branch = b () => (float[3, 64] e) { e = Neg(x) }>
    }"""
    source = parse(text, {"w": normal(64, 64)})
    compiled = compile_model(source, tmp_path, "--quantize", "int4", *FROZEN)
    model = exported(compiled)
    inputs = {"x": normal(3, 64), "c": np.array(True)}
    wanted = inputs["x"] @ rows_of(tensors_of(model), "w", 4, 64).T
    np.testing.assert_allclose(run(compiled, inputs)["y"], wanted, 1e-5, 1e-5)
    np.testing.assert_allclose(reference(model, **inputs)["y"], wanted, 1e-5, 1e-5)


@pytest.mark.parametrize("is_external", [True, False])
def test_memory_does_not_grow_with_the_model(is_external, tmp_path):
    """A limit on the process's data counts its heap, and not the files that it maps to read."""
    model = decoder(words=65536, width=512)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=is_external)
    table_bytes = 65536 * 512 * 4
    gradc(
        "compile",
        *(tmp_path / "model.onnx", "-o", tmp_path / "out", "--loss", "cross-entropy"),
        *("--quantize", "int4", "--lora", "up"),
        preexec_fn=lambda: limit_data(table_bytes),
    )
    memory = inspect(tmp_path / "out", "--threads", 1)["memory"]
    assert memory["parameter_bytes"] < table_bytes / 6
    assert memory["workspace_bytes"] < table_bytes / 10
    assert (tmp_path / "out" / "model.export").stat().st_size < 10_000


def test_large_tensors_stay_in_a_file_whose_damage_is_still_found(tmp_path):
    # The second is a constant, so the template has its bytes.
    text = "g (float[3, 96] x) => (float[30, 3, 96] y) { p = MatMul(x, w) y = Add(p, val_1) }"
    source = parse(text, {"w": normal(96, 96), "val_1": np.ones((30, 3, 96), np.float32)})
    compiled = compile_model(source, tmp_path, "--quantize", "int8", *FROZEN)
    assert source.graph.initializer[1] in exported(compiled).graph.initializer

    path = tmp_path / "model.onnx"
    path.write_bytes(source.SerializeToString()[:20_000])
    assert "cut short" in refusal("inspect", path)
    source.graph.initializer[0].dims[0] = 97
    assert "tensor 'w': it has 36864 bytes" in refusal("inspect", save_model(source, tmp_path))


def limit_data(size):
    # The stack of each thread counts too.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    resource.setrlimit(resource.RLIMIT_DATA, (size, size))


def test_a_new_head_trains_in_floats_and_the_reports_say_so(tmp_path):
    text = """g (int64[batch, 6] ids) => (float[batch, 6, 64] y) {
        rows = Gather(table, ids) y = MatMul(rows, w)
    }"""
    path = save_model(parse(text, {"table": normal(50, 64), "w": normal(64, 64)}), tmp_path)
    flags = ["--quantize", "int4", "--head", "mean:3", "--train", "head.*", "--batch", "1..2"]
    done = gradc("compile", path, "-o", tmp_path / "out", "--loss", "cross-entropy", *flags)
    assert "quantized to int4: 2 more frozen tensors" in done.stdout + done.stderr
    for report in (inspect(path, *flags), inspect(tmp_path / "out")):
        held = {row["name"]: (row["type"], row["trainable"]) for row in report["parameters"]}
        assert held["w_Q4"] == held["table_Q4"] == ("uint8", False)
        assert held["head.weight"] == ("float32", True) and "w" not in held
    assert "ok: finite differences" in gradc("check", path, *flags).stdout


def test_training_a_file_compiles_it_again_for_another_type(tmp_path):
    data = save_tensors(IDS | {"labels": np.arange(6)}, tmp_path / "data.safetensors")
    command = ["train", save_model(decoder(), tmp_path), "--data", data, "-o", tmp_path / "out"]
    command += ["--loss", "cross-entropy", "--lora", "up", "--freeze", "*lora_A*", "--steps", 1]
    for bits in (4, 8):
        gradc(
            *command, "--quantize", f"int{bits}", "--checkpoint", tmp_path / f"{bits}.safetensors"
        )
        held = load_file(tmp_path / "out" / "model.safetensors")
        assert {f"up.weight_Q{bits}", "up.lora_A.weight"} <= held.keys()
    command += ["--checkpoint", tmp_path / "4.safetensors", "--resume"]
    resumed = refusal(*command, "--quantize", "int8")
    assert "--quantize was 'int4' and is now 'int8'" in resumed


def test_weights_out_and_in(tmp_path):
    flags = ["--loss", "cross-entropy", "--lora", "up"]
    narrow = compile_model(decoder(), tmp_path / "int4", *flags, "--quantize", "int4")
    data = IDS | {"labels": np.arange(6)}
    training = ["--data", save_tensors(data, tmp_path / "data.safetensors"), "--steps", 3]
    tuned = ["--checkpoint", tmp_path / "tuned.safetensors"]
    gradc("train", narrow, *training, "--lr", 0.1, *tuned)
    assert not any("_Q4" in name or "_scales" in name for name in load_file(tuned[1]))

    adapter = tmp_path / "adapter"
    gradc("export", narrow, *tuned, "--format", "peft", "-o", adapter)
    assert json.loads((adapter / "adapter_config.json").read_text())["target_modules"] == ["up"]
    loaded = run(narrow, data, "--checkpoint", adapter)
    np.testing.assert_array_equal(loaded["y"], run(narrow, data, *tuned)["y"])
    merged = ["--format", "safetensors", "-o", tmp_path / "merged.safetensors"]
    assert "--format peft" in refusal("export", narrow, *tuned, *merged)

    # A checkpoint knows its base. An adapter is the way from one base to another.
    wide = compile_model(decoder(), tmp_path / "float", *flags)
    later = tmp_path / "later.safetensors"
    gradc("train", wide, *training, "--init", adapter, "--checkpoint", later)
    assert "compiled with --quantize int4" in refusal("train", narrow, *training, "--init", later)
    changed = decoder()
    changed.graph.initializer[1].CopyFrom(numpy_helper.from_array(-normal(70, 40), "up.weight"))
    other = compile_model(changed, tmp_path / "other", *flags, "--quantize", "int4")
    assert "a base with another 'up.weight_" in refusal(
        "train", other, *training, "--init", tuned[1]
    )


def test_the_authors_file_neither_gives_nor_takes_quantized_weights(tmp_path):
    flags = ["--loss", "cross-entropy", "--train", "up.bias", "--quantize", "int8"]
    compiled = compile_model(decoder(), tmp_path, *flags)
    path = tmp_path / "author.safetensors"
    initial = ["--checkpoint", compiled / "model.safetensors"]
    warning = gradc("export", compiled, *initial, "--format", "safetensors", "-o", path).stderr
    assert "lacks" in warning and "'up.weight'" in warning and load_file(path).keys() == {"up.bias"}

    save_file({"up.bias": -normal(70), "up.weight": normal(70, 40)}, path, {"format": "pt"})
    done = gradc("export", compiled, "--checkpoint", path, "-o", tmp_path / "export.onnx")
    assert "warning: not loading 'up.weight'" in done.stderr
    held = tensors_of(onnx.load(tmp_path / "export.onnx"))
    np.testing.assert_array_equal(held["up.bias"], -normal(70))


def test_a_weight_with_other_readers_stays_in_floats(tmp_path):
    text = """g (float[3, 64] x) => (float[3, 64] y) {
        a = MatMul(x, plain) b = MatMul(a, both_ways) c = Gemm<transB = 1>(b, both_ways)
        total = ReduceSum(summed) d = MatMul(c, summed) y = Add(d, total)
    }"""
    names = ["both_ways", "plain", "summed"]
    source = parse(text, {name: normal(64, 64) + i for i, name in enumerate(names)})
    command = ["compile", save_model(source, tmp_path), "-o", tmp_path / "out"]
    command += ["--quantize", "int4", "--forward-only"]
    assert "leaves 'both_ways' and 1 more in" in gradc(*command, "--freeze", "*").stderr
    held = load_file(tmp_path / "out" / "model.safetensors")
    assert held.keys() == {"both_ways", "plain_Q4", "plain_scales", "summed"}
    assert "none of the frozen weights ('summed')" in refusal(*command, "--freeze", "summed")
    assert "freeze some with --lora, --train or --freeze" in refusal(*command)


def test_what_cannot_be_stored_is_refused(tmp_path):
    weight = normal(64, 8)
    weight[40, 3] = np.inf
    model = parse("g (float[3, 64] x) => (y) { y = MatMul(x, w) }", {"w": weight})
    command = ["compile", save_model(model, tmp_path), "-o", tmp_path / "out", *FROZEN]
    assert "'w' has an infinity at [40, 3]" in refusal(*command, "--quantize", "int4")
    assert "one of int8, int4" in refusal(*command, "--quantize", "int3", status=2)
    nowhere = os.environ | {"TMPDIR": str(tmp_path / "missing")}
    assert "set TMPDIR" in gradc(*command, "--quantize", "int8", status=1, env=nowhere).stderr
