import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import gradc
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import numpy_helper
from safetensors.numpy import load_file

import harness
from cli import small_models
from cli.small_models import cross_entropy, model, reference, samples

DATA = samples(12)
X, LABELS = DATA["x"], DATA["labels"]
BATCH = {"batch": (1, 16)}


@pytest.fixture(scope="module")
def program():
    return gradc.compile(small_models.mlp(), loss="cross-entropy@logits", dim=BATCH)


@pytest.fixture
def trainer(program):
    return gradc.Trainer(program, threads=1)


def test_trains_as_the_command_line_does(program, tmp_path):
    settings = {"learning_rate": 0.05, "schedule": "cosine", "total_steps": 9, "clip_norm": 1}
    trainer = gradc.Trainer(program, **settings)
    assert trainer.settings.items() >= settings.items()
    results = [trainer.step(X, labels=LABELS) for _ in range(9)]
    assert results[-1].loss < results[0].loss / 2 and results[0].gradient_norm > 0
    assert trainer.progress == gradc.Progress(step=9, passes=9)

    data = harness.save_tensors(DATA, tmp_path / "data")
    flags = "--lr 0.05 --schedule cosine --steps 9 --clip-norm 1 --no-shuffle --checkpoint"
    harness.gradc("train", program.folder, "--data", data, *flags.split(), tmp_path / "c")
    for name in program.parameters:
        assert_array_equal(trainer.parameter(name), load_file(tmp_path / "c")[name])


def test_evaluation_inference_and_export_agree_with_onnx_runtime(trainer, tmp_path):
    assert trainer.step(DATA).gradient_norm is None
    trainer.export(tmp_path / "tuned.onnx")
    expected = reference(tmp_path / "tuned.onnx", x=X)
    evaluation = trainer.eval_step(DATA)
    assert_allclose(evaluation.loss, cross_entropy(expected["logits"], LABELS), 1e-5)
    for outputs in (evaluation.outputs, trainer.infer(X)):
        for name, value in expected.items():
            assert_allclose(outputs[name], value, atol=1e-5)
    trainer.export(tmp_path / "part.onnx", "hidden")
    assert reference(tmp_path / "part.onnx", x=X).keys() == {"hidden"}


class Foreign:
    """A tensor of some other library, which offers only DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


def test_tensors_cross_without_a_copy():
    size = 1_000_000
    doubling = model(f"g (float[{size}] x) => (float[{size}] y) {{ y = Add(x, x) }}")
    trainer = gradc.Trainer(gradc.compile(doubling, forward_only=True))
    for wrap in (np.asarray, Foreign):
        x, y = np.arange(size, dtype=np.float32), np.zeros(size, np.float32)
        x.flags.writeable = False
        tracemalloc.start()
        trainer.infer(wrap(x), out={"y": wrap(y)})
        assert tracemalloc.get_traced_memory()[1] < size / 10
        tracemalloc.stop()
        assert_array_equal(y, 2 * x)
    # The runtime can tell only because it sees the caller's own memory.
    with pytest.raises(gradc.Error, match="overlaps"):
        trainer.infer(y, out={"y": y})


@pytest.mark.parametrize(
    "x", [X.astype("f8"), X.astype(">f4"), np.asfortranarray(X), X.astype(int), X.tolist()]
)
def test_arrays_of_other_types_and_orders_are_converted(trainer, x):
    assert trainer.eval_step(x, LABELS.astype("u1")).loss == trainer.eval_step(DATA).loss


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda t: t.step(X), "'labels' is missing"),
        (lambda t: t.step(X, LABELS, X), "3 tensors"),
        (lambda t: t.step(X, x=X), "given twice"),
        (lambda t: t.step(image=X), "no input 'image'; it has 'x', 'labels'"),
        (lambda t: t.step(X[:, :5], LABELS), "must have shape [batch, 6], not [12, 5]"),
        (lambda t: t.step(X, LABELS + 3), "label"),
        (lambda t: t.step(X, LABELS + 0.5), ".5, which int64 cannot hold"),
        (lambda t: t.step(np.full(X.shape, 1e300), LABELS), "float32 cannot hold"),
        (lambda t: t.step("text", LABELS), "must have type float32"),
        (lambda t: t.step(Foreign(X.astype("f8")), LABELS), "not float64"),
        (lambda t: t.step(Foreign(np.asfortranarray(X)), LABELS), "row-major"),
        (lambda t: t.infer(X, out={"logits": [0]}), "writable"),
        (lambda t: t.infer(X, out={"y": X}), "no output 'y'"),
        (lambda t: t.optimizer_step(), "no gradients"),
        (lambda t: t.configure(lr=1), "no setting 'lr'"),
        (lambda t: t.configure(schedule="steep"), "'steep'"),
        (lambda t: t.configure(beta1=2), "beta1"),
        (lambda t: t.gradient("x"), "input_grad"),
        (lambda t: t.set_parameter("b2", np.zeros(4)), "must have shape [3]"),
        (lambda t: t.set_flat(np.zeros(3)), "93 values"),
        (lambda t: t.flat("some"), "'some'"),
        (lambda t: t.load(b"nonsense"), "checkpoint"),
        (lambda t: t.save("a\0b"), "zero byte"),
        (lambda t: t.set_property("count", 2**70), "64 bits"),
    ],
)
def test_bad_call_names_the_cause_and_changes_nothing(trainer, call, cause):
    before = trainer.to_bytes()
    with pytest.raises(gradc.Error) as raised:
        call(trainer)
    assert cause in str(raised.value) and trainer.to_bytes() == before


def test_federated_round(program, trainer):
    client = gradc.Trainer(program, weights=False)
    with pytest.raises(gradc.Error, match="no value yet") as raised:
        client.step(DATA)
    assert raised.value.status == gradc.Status.INVALID_STATE
    client.set_flat(trainer.flat("all"), "all")
    client.train_step(DATA, scale=0.5)
    trainer.set_flat(2 * client.flat("gradients"), "gradients")
    start = program.flat_layout().offsets["w2"]
    assert_array_equal(trainer.gradient("w2").ravel(), trainer.flat("gradients")[start:])
    trainer.optimizer_step()
    client.zero_grad()
    client.step(DATA)
    assert_allclose(trainer.flat(), client.flat(), atol=1e-6)
    client.reset_optimizer()
    assert client.progress.step == 0


def test_checkpoint_resumes_with_properties(program, trainer, tmp_path):
    properties = {"epoch": 3, "best": 0.25, "note": "é"}
    for name, value in properties.items():
        trainer.set_property(name, value)
    trainer.step(DATA)
    trainer.save(tmp_path / "c")
    copies = [
        gradc.Trainer(program.folder, saved) for saved in (tmp_path / "c", trainer.to_bytes())
    ]
    for each in (trainer, *copies):
        each.step(DATA)
    for copy in copies:
        assert copy.to_bytes() == trainer.to_bytes()
        assert list(map(repr, map(copy.properties.get, properties))) == ["3", "0.25", "'é'"]


def test_threads_share_a_trainer_or_have_their_own(program, trainer):
    def train(own):
        for _ in range(50):
            own.step(DATA)
        return own.to_bytes()

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(train, [gradc.Trainer(program) for _ in range(3)]))) == 1
        list(pool.map(train, [trainer] * 3))
    assert trainer.progress.step == 150


def test_compile_reports_errors_and_warnings(monkeypatch):
    with pytest.raises(gradc.CompileError, match="--dim batch="):
        gradc.compile(small_models.mlp())
    with pytest.raises(gradc.CompileError, match="no-such"):
        gradc.compile(small_models.mlp(), no_such=True)
    with pytest.warns(UserWarning, match="put on the output 'logits'"):
        program = gradc.compile(small_models.mlp(), loss="mse", batch=(2, 3), freeze=["w1", "b1"])
    assert program.inputs["target"] == gradc.TensorInfo(
        "target", "float32", ("batch", 3), False, True
    )
    assert [name for name, info in program.parameters.items() if info.has_gradient] == ["w2", "b2"]
    folder = program.folder
    del program
    gc.collect()
    assert not folder.exists()
    with pytest.raises(gradc.Error, match="no valid NAME"):
        gradc.Program(folder)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(gradc.CompileError, match="not on the PATH"):
        gradc.compile(small_models.mlp())


def test_folder_that_is_compiled_again_loads_anew(tmp_path):
    trainers = []
    for op in ("Neg", "Abs"):
        graph = model(f"g (float[1] x) => (float[1] y) {{ y = {op}(x) }}")
        trainers.append(gradc.Trainer(gradc.compile(graph, tmp_path, forward_only=True)))
    assert [each.infer([2])["y"][0] for each in trainers] == [-2, 2]


def test_a_master_weight_also_goes_through_the_type_of_the_model():
    source = model("g (float16[1, 2] x) => (float16[1, 2] y) { y = MatMul(x, w) }", w=(2, 2))
    narrow = np.float16([[1, 2], [3, 0.1]])
    source.graph.initializer[0].CopyFrom(numpy_helper.from_array(narrow, "w"))
    trainer = gradc.Trainer(gradc.compile(source, loss="mse"))
    assert_array_equal(trainer.parameter("w"), np.float32(narrow), strict=True)
    assert_array_equal(trainer.parameter("w", out=np.empty_like(narrow)), narrow)
    trainer.set_parameter("w", -narrow)
    trainer.train_step(np.float16([[1, 0]]), target=np.float16([[0, 0]]))
    assert_array_equal(trainer.gradient("w", out=np.empty_like(narrow)), [[-1, -2], [0, 0]])


def test_an_output_has_the_length_that_the_data_gives_it():
    text = """g (float[5, 3] x, bool[5] wanted) => (y) {
        kept = Compress<axis = 0>(x, wanted) y = MatMul(kept, w)
    }"""
    trainer = gradc.Trainer(gradc.compile(model(text, w=(3, 2))))
    x, w = np.arange(15, dtype=np.float32).reshape(5, 3), trainer.parameter("w")
    masks = [np.array(mask, bool) for mask in ([1, 0, 1, 1, 0], [0] * 5, [0, 0, 0, 0, 1])]
    runs = [trainer.forward(x, mask) for mask in masks]
    for mask, run in zip(masks, runs, strict=True):
        assert_allclose(trainer.infer(x, mask)["y"], x[mask] @ w, 1e-5, strict=True)
        assert_allclose(run.outputs["y"], x[mask] @ w, 1e-5, strict=True)
        trainer.zero_grad()
        trainer.backward(run, {"y": run.outputs["y"]})
        assert_allclose(trainer.gradient("w"), x[mask].T @ x[mask] @ w, 1e-5)
