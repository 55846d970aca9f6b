"""Many calls of one trainer: what is replayed, what overlaps, and what the device allocates."""

import json
import os
import sys

import numpy as np
import pytest
from cases import below, normal

from cli.small_models import model
from harness import BUILD, compile_model, execute, gradc, inspect, save_tensors

LINEAR = "linear (float[batch, {0}] x) => (y) {{ y = MatMul(x, w) }}"


def in_python(compiled, script):
    """Runs a script that has `trainer`, in a process that loads the stand-ins. It prints JSON."""
    start = "import gradc, json, sys, numpy as np\n"
    start += "trainer = gradc.Trainer(gradc.Program(sys.argv[1]))\n"
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    done = execute(sys.executable, "-c", start + script, compiled, env=environment)
    return json.loads(done.stdout or "null")


def test_graphs_outlast_more_lengths_than_there_is_room_for(emulator, tmp_path):
    source = model(LINEAR.format(4), w=(4, 2))
    compiled = emulator.compile(source, tmp_path, "--forward-only", "--dim", "batch=1..400")

    def recordings(lengths):
        script = f"for n in {lengths}: trainer.infer(np.ones((n, 4), np.float32))"
        in_python(compiled, script)
        (report,) = emulator.take_clean_reports()
        return report["calls"]["cuGraphInstantiateWithFlags"] // 2

    room, cycle = 256, "[*range(1, 301)]"
    assert recordings(f"6 * {cycle}") == room
    # A length that becomes common takes the place of one other.
    assert recordings(f"2 * {cycle} + 9 * [400] + [*range(2, 257)]") == room + 1


def test_a_large_batch_is_the_callers_again_when_its_step_returns(emulator, tmp_path):
    source = model(LINEAR.format(9000), w=(9000, 3))
    flags = ["--loss", "cross-entropy", "--dim", "batch=1..70"]
    script = """
random, x, losses = np.random.default_rng(0), np.empty((70, 9000), np.float32), []
for _ in range(5):
    x[:] = random.standard_normal(x.shape) / 50
    losses.append(trainer.step(x, labels=random.integers(3, size=70)).loss)
    x[:] = np.nan
print(json.dumps(losses))"""
    found = in_python(emulator.compile(source, tmp_path / "gpu", *flags), script)
    assert found == pytest.approx(in_python(compile_model(source, tmp_path, *flags), script), 1e-5)
    (report,) = emulator.take_clean_reports()
    assert report["calls"]["cuStreamWaitEvent"] == 5


def test_gradients_are_accumulated_in_place_unless_a_check_fails(emulator, tmp_path):
    source = model(LINEAR.format(20), w=(20, 3))
    flags = ["--loss", "cross-entropy", "--dim", "batch=1..8"]
    script = """
x = np.random.default_rng(0).standard_normal((8, 20), np.float32)
for label in [0, 1, 7, 2, 7, 0]:
    try:
        trainer.train_step(x, labels=np.full(8, label))
    except gradc.Error:
        assert label == 7
print(json.dumps(trainer.gradient("w").tolist()))"""
    found = in_python(emulator.compile(source, tmp_path / "gpu", *flags), script)
    expected = in_python(compile_model(source, tmp_path, *flags), script)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert emulator.take_clean_reports()[0]["facts"]["products in place"] > 0


def test_a_fused_step_takes_what_inspect_says_and_no_room_for_logits(emulator, tmp_path):
    rows, classes = 4096, 1 << 20
    text = "predicts (float[batch, 2] x) => (y) { y = Gemm<transB = 1>(x, w) }"
    flags = ["--loss", "cross-entropy", "--dim", f"batch=1..{rows}"]
    compiled = emulator.compile(model(text, w=(classes, 2)), tmp_path, *flags)
    memory = inspect(compiled)["memory"]
    # That is more than the host is likely to have, too.
    assert memory["total_bytes"] > 3 * 4 * rows * classes > 20 * memory["resident_bytes"]

    data = save_tensors({"x": normal(1, 2), "labels": below(classes, 1)}, tmp_path / "data")
    gradc("bench", compiled, "--inputs", data, "--steps", 1)
    (report,) = emulator.take_clean_reports()
    assert report["facts"]["peak_bytes"] == pytest.approx(memory["resident_bytes"], 0.01)
