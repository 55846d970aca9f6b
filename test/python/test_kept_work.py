"""What a trainer has learned survives partial checkpoints, forks and changes to its folder."""

import multiprocessing
import shutil
import subprocess
import sys

import gradc
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import numpy_helper
from safetensors.numpy import load

from cli import small_models
from cli.small_models import reference, samples

DATA = samples(12)
FLAGS = {"loss": "cross-entropy@logits", "batch": (1, 16)}


def other_base():
    """One frozen value differs."""
    source = small_models.mlp()
    weight = numpy_helper.to_array(source.graph.initializer[0]).copy()
    weight[-1, -1] += 1e-3
    source.graph.initializer[0].CopyFrom(numpy_helper.from_array(weight, "w1"))
    return source


@pytest.fixture(scope="module")
def whole():
    return gradc.compile(small_models.mlp(), **FLAGS)


@pytest.fixture(scope="module")
def head():
    return gradc.compile(small_models.mlp(), train="w2", **FLAGS)


def trained(program, weights=True, **settings):
    trainer = gradc.Trainer(program, weights, threads=1, learning_rate=0.1, **settings)
    for _ in range(3):
        trainer.step(DATA)
    return trainer


def logits(trainer):
    return trainer.infer(DATA["x"])["logits"]


def test_a_partial_checkpoint_holds_what_differs_from_the_folder(whole, head):
    def saved(trainer):
        checkpoint = trainer.to_bytes(optimizer=False, trainable_only=True)
        for program in (head, whole):
            assert_allclose(logits(gradc.Trainer(program, checkpoint)), logits(trainer), atol=1e-5)
        return load(checkpoint).keys()

    trainer = trained(head)
    assert saved(trainer) == {"w2", "b2"}
    alone = gradc.Trainer(head, False)
    alone.load(trainer.to_bytes())
    assert saved(alone) == {"w2", "b2"}
    trainer.set_parameter("w1", trainer.parameter("w1"))
    trainer.set_parameter("b1", trainer.parameter("b1") + 1)
    assert saved(trainer) == {"w2", "b2", "b1"}
    assert saved(trained(head, trained(whole).to_bytes())) == {"w1", "b1", "w2", "b2"}


def test_a_partial_checkpoint_is_refused_on_another_base(head):
    checkpoint = trained(head).to_bytes(trainable_only=True)
    other = gradc.Trainer(gradc.compile(other_base(), train="w2", **FLAGS))
    changed = gradc.Trainer(head)
    changed.load(checkpoint)
    changed.set_parameter("w1", -changed.parameter("w1"))
    for trainer in (other, changed):
        before = trainer.flat("all")
        with pytest.raises(gradc.Error, match="base with another 'w1'"):
            trainer.load(checkpoint)
        assert_array_equal(trainer.flat("all"), before)


def test_a_whole_model_loads_under_adapters(whole):
    base = trained(whole)
    program = gradc.compile(small_models.mlp(), lora="w1", **FLAGS)
    trainer = trained(program)
    trainer.load(base.to_bytes())
    assert_allclose(logits(trainer), logits(base), atol=1e-5)
    trainer.step(DATA)
    assert_array_equal(logits(gradc.Trainer(program, trainer.to_bytes())), logits(trainer))


@pytest.mark.parametrize("schedule", ["linear", "cosine"])
def test_a_finished_schedule_is_refused_until_a_new_one_starts(whole, schedule):
    trainer = trained(whole, schedule=schedule, total_steps=3)
    with pytest.raises(gradc.Error, match="schedule ended after 3 steps"):
        trainer.step(DATA)
    assert trainer.progress == gradc.Progress(step=3, passes=3)
    trainer.train_step(DATA)
    with pytest.raises(gradc.Error, match="schedule ended"):
        trainer.optimizer_step()
    trainer.load(trainer.to_bytes(), optimizer=False)
    assert trainer.step(DATA).learning_rate == 0.1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_trains_with_the_same_bits():
    text = "m (float[batch, 256] x) => (float[batch, 256] y) { y = MatMul(x, w) }"
    program = gradc.compile(small_models.model(text, w=(256, 256)), loss="mse", batch=(1, 64))
    x = np.random.default_rng(0).normal(size=(64, 256)).astype(np.float32)
    trainer = gradc.Trainer(program, threads=3)
    trainer.step(x, x)
    alone = gradc.Trainer(program, trainer.to_bytes(), threads=1)
    start = alone.to_bytes()
    alone.step(x, x)

    def passes_in_a_child(generations):
        def check():
            for each in (trainer, gradc.Trainer(program, threads=2)):
                each.load(start)
                each.step(x, x)
                assert_array_equal(each.flat(), alone.flat())
            assert generations == 1 or passes_in_a_child(generations - 1)

        child = multiprocessing.get_context("fork").Process(target=check)
        child.start()
        child.join(60 * generations)
        child.kill()
        return child.exitcode == 0

    assert passes_in_a_child(2)


def test_a_program_outlives_changes_to_its_folder(tmp_path):
    folder = tmp_path / "net"
    program = gradc.compile(small_models.mlp(), folder, **FLAGS)
    expected = reference(small_models.mlp(), x=DATA["x"])["logits"]
    (folder / "model.so").write_bytes(b"")
    gradc.compile(small_models.noisy(), folder, **FLAGS)
    for _ in range(2):
        trainer = gradc.Trainer(program)
        trainer.export(tmp_path / "tuned.onnx")
        assert_allclose(logits(trainer), expected, atol=1e-5)
        exported = reference(tmp_path / "tuned.onnx", x=DATA["x"])
        assert_allclose(exported["logits"], expected, atol=1e-5)
        shutil.rmtree(folder, ignore_errors=True)

    program = gradc.compile(small_models.mlp(), folder, **FLAGS)
    program.file(".safetensors").write_bytes(trainer.to_bytes())
    with pytest.raises(gradc.Error, match=r"model\.safetensors' was rewritten"):
        gradc.Trainer(program)


def test_a_save_that_is_killed_leaves_nothing(whole, tmp_path):
    (tmp_path / ".gradc-partial-0").write_text("of a writer that was killed")
    gradc.Trainer(whole).save(tmp_path / "c")
    before = (tmp_path / "c").read_bytes()
    script = """if True:
        import gradc, resource, signal, sys
        trainer = gradc.Trainer(sys.argv[1])
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        getattr(trainer, sys.argv[2])(sys.argv[3])"""
    for call in ("save", "export"):
        command = [sys.executable, "-c", script, whole.folder, call, tmp_path / "c"]
        assert subprocess.run(command).returncode < 0
    assert (tmp_path / "c").read_bytes() == before
    gradc.Trainer(whole).save(tmp_path / "c")
    assert [path.name for path in tmp_path.iterdir()] == ["c"]


def test_a_header_past_the_limit_is_named(whole, tmp_path):
    size = 100_000_008
    with (tmp_path / "c").open("wb") as file:
        file.write(size.to_bytes(8, "little") + b"{}")
        file.truncate(size + 8)
    with pytest.raises(gradc.Error, match=f"header of {size} bytes"):
        gradc.Trainer(whole, tmp_path / "c")


def test_a_head_without_a_loss_does_not_decay():
    with pytest.warns(UserWarning, match="does not depend on"):
        program = gradc.compile(small_models.mlp(), loss="mse@hidden", batch=(1, 16))
    trainer = gradc.Trainer(program, weight_decay=0.5)
    before = trainer.parameter("w2")
    trainer.step(DATA["x"], np.ones((12, 9)))
    assert_array_equal(trainer.parameter("w2"), before)


def test_cross_entropy_of_one_class_is_refused():
    text = "m (float[batch, 6] x) => (float[batch, 1] logits) { logits = MatMul(x, w) }"
    with pytest.raises(gradc.CompileError, match="one class"):
        gradc.compile(small_models.model(text, w=(6, 1)), **FLAGS)
