"""Whole runs from Python, through the training library."""

import itertools
import json
import logging
import signal
from pathlib import Path

import gradc
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

from cli.small_models import cross_entropy, metrics, mlp, model, noisy, reference, samples
from cli.test_pictures import CLASSIFIER, drawing
from harness import ROOT
from harness import gradc as command

DATA = samples(50)
RUN = {"epochs": 3, "batch_size": 8, "eval_split": 0.2, "seed": 4}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", **DATA)


@pytest.fixture(scope="module")
def program():
    return gradc.compile(noisy(), loss="cross-entropy", batch=(1, 16))


def weights_after(program, data, **options):
    trainer = gradc.Trainer(program)
    trainer.fit(data, **options)
    return trainer.flat("all")


@pytest.mark.parametrize(
    "data",
    [
        DATA,
        (DATA["x"].astype(">f8"), DATA["labels"].tolist()),
        {"x": np.asfortranarray(DATA["x"].astype(np.int8)), "labels": DATA["labels"]},
        Path("data.npz"),
        ["x=data.npz:x", "labels=data.npz"],
        gradc.Samples(50, lambda at: {name: value[at] for name, value in DATA.items()}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*feeds no")
def test_every_kind_of_data_gives_the_command_lines_bits(program, data):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in RUN.items()]
    command("train", program.folder, "--data", "data.npz", "--checkpoint", "c", *flags)
    assert_array_equal(weights_after(program, data, **RUN), gradc.Trainer(program, "c").flat("all"))


def test_settings_and_progress(program, caplog):
    seen, trainer = [], gradc.Trainer(program, learning_rate=0.01)
    schedule = {"schedule": "linear", "warmup_steps": 2}
    with caplog.at_level(logging.INFO, "gradc"):
        end = trainer.fit(DATA, steps=6, on_step=seen.append, metrics="m.jsonl", **schedule)
    assert "learning rate: 0.01" in caplog.messages
    rates = [now.result.learning_rate for now in seen]
    assert_allclose(rates, [0, 0.005, 0.01, 0.0075, 0.005, 0.0025])
    assert [now.result.loss for now in seen] == [line["loss"] for line in metrics("m.jsonl")]
    assert (end.step, end.total_steps, end.epoch, end.evaluation) == (6, 6, 2, None)


def test_scores_are_those_of_onnx_runtimes_outputs():
    trainer = gradc.Trainer(gradc.compile(mlp(), loss="cross-entropy@logits", batch=(1, 16)))
    end = trainer.fit(DATA, epochs=2, eval_data=DATA)
    trainer.export("tuned.onnx")
    logits = reference("tuned.onnx", x=DATA["x"])["logits"]
    for scores in (end.evaluation, trainer.evaluate("data.npz")):
        assert scores.loss == pytest.approx(cross_entropy(logits, DATA["labels"]), 1e-5)
        assert scores.accuracy == pytest.approx(np.mean(logits.argmax(1) == DATA["labels"]))
        assert scores.r2 is None


def interrupt_at(step):
    return lambda now: now.step == step and signal.raise_signal(signal.SIGINT)


def test_ctrl_c_saves_and_the_run_goes_on(program):
    saving = {"checkpoint": "c", "resume": True}
    with pytest.raises(KeyboardInterrupt):
        gradc.Trainer(program).fit(DATA, on_step=interrupt_at(7), **RUN, **saving)
    assert gradc.Trainer(program, "c").progress.step == 7
    with pytest.raises(gradc.Error, match="other data for 'x'"):
        gradc.Trainer(program).fit(DATA | {"x": -DATA["x"]}, **saving)
    assert_array_equal(weights_after(program, DATA, **saving), weights_after(program, DATA, **RUN))


@pytest.mark.parametrize("early_stop", [None, 2])
def test_a_stop_at_any_moment_loses_no_evaluation(program, early_stop):
    wrong = samples(16, seed=5)
    wrong["labels"][::2] = (wrong["labels"][::2] + 1) % 3
    options = {"steps": 12, "batch_size": 8, "learning_rate": 0.1, "resume": True}
    options |= {"eval_data": wrong, "eval_every": 2, "early_stop": early_stop}

    def fit(name, stop_at=None):
        asked = itertools.count()
        files = {"checkpoint": f"{name}.last", "best": f"{name}.best", "metrics": f"{name}.log"}
        trainer = gradc.Trainer(program)
        trainer.fit(DATA, should_stop=lambda: next(asked) == stop_at, **options, **files)
        return next(asked)

    def results(name):
        kept = [Path(f"{name}.{kind}").read_bytes() for kind in ("best", "log")]
        return *kept, gradc.Trainer(program, f"{name}.last").flat("all").tobytes()

    moments = fit("whole")
    assert (len(metrics("whole.log")) < 12) == bool(early_stop)
    for moment in range(moments):
        for stop_at in (moment, 1, None):
            fit(moment, stop_at)
        assert results(moment) == results("whole"), moment


def test_resuming_only_to_evaluate_leaves_the_plot(program):
    seen = []
    options = {"steps": 3, "eval_data": DATA, "checkpoint": "c", "plot": "p.svg", "resume": True}
    stops = {"on_step": seen.append, "should_stop": lambda: len(seen) == 3}
    assert gradc.Trainer(program).fit(DATA, **stops, **options).evaluation is None
    drawn = Path("p.svg").read_text()
    assert gradc.Trainer(program).fit(DATA, **options).evaluation is not None
    assert Path("p.svg").read_text() == drawn


def test_resuming_writes_the_best_weights_that_could_not_be_saved(program):
    def fit(folder, **more):
        files = {"checkpoint": f"{folder}.last", "best": f"{folder}/best"}
        gradc.Trainer(program).fit(DATA, resume=True, **RUN, **files, **more)

    for folder in ("whole", "broken"):
        Path(folder).mkdir()
    fit("whole", metrics="log")
    last_best = min(metrics("log"), key=lambda line: line.get("eval_loss", np.inf))["step"]
    with pytest.raises(gradc.Error, match="broken/best"):
        fit("broken", on_step=lambda now: now.step == last_best and Path("broken").rename("away"))
    Path("away").rename("broken")
    fit("broken")
    assert Path("broken/best").read_bytes() == Path("whole/best").read_bytes()


@pytest.mark.parametrize("checkpoint", ["", "c"])
def test_a_run_that_stops_being_finite_leaves_the_last_good_weights(checkpoint):
    line = model("g (float[batch, 6] x) => (float[batch, 3] y) { y = MatMul(x, w) }", w=(6, 3))
    program = gradc.compile(line, loss="mse", batch=(1, 10), optimizer="sgd")
    data = {"x": DATA["x"], "target": DATA["x"][:, :3]}
    trainer, unbroken = gradc.Trainer(program), gradc.Trainer(program)
    with pytest.raises(gradc.Error, match="finite"):
        trainer.fit(data, epochs=100, learning_rate=50, checkpoint=checkpoint)
    assert trainer.progress.step > 2 and np.isfinite(trainer.flat()).all()
    unbroken.fit(data, steps=trainer.progress.step, learning_rate=50)
    assert_array_equal(trainer.flat(), unbroken.flat())
    if checkpoint:
        assert_array_equal(gradc.Trainer(program, checkpoint).flat(), unbroken.flat())


def test_a_table_with_standardization():
    random = np.random.default_rng(0)
    x = random.normal([500, 2], [100, 0.1], (60, 2)).astype(np.float32)
    price = x @ [3, -400]
    rows = [f"{i};{a};{b};{c}" for i, ((a, b), c) in enumerate(zip(x, price, strict=True))]
    Path("t.csv").write_text("\n".join(["id;area;rooms;price", *rows]).replace(".", ","))
    line = model("g (float[batch, 2] x) => (float[batch, 1] y) { y = MatMul(x, w) }", w=(2, 1))
    program = gradc.compile(line, loss="mse", batch=(1, 16), standardize=True)
    table = gradc.Files("t.csv", label_column="price", ignore_column="id")

    trainer = gradc.Trainer(program)
    trainer.fit(table, epochs=60, learning_rate=0.05)
    assert trainer.evaluate("t.csv").r2 > 0.999
    by_hand = gradc.Trainer(program)
    by_hand.standardize(table)
    for each in (trainer, by_hand):
        assert_allclose(each.parameter("standardize/x/std"), x.std(0), 1e-4)
        assert_allclose(each.parameter("standardize/y/mean"), [price.mean()], 1e-5)


def test_onnx_runtimes_checkpoint():
    recorded = ROOT / "test/cli/ort"
    flags = {"loss": "cross-entropy", "optimizer": "adamw-ort", "freeze": "b1", "batch": (1, 8)}
    trainer = gradc.Trainer(gradc.compile(recorded / "model.onnx", **flags))
    trainer.load_onnxruntime(recorded / "halfway.ckpt")
    converting = ["--checkpoint", recorded / "halfway.ckpt", "-o", "converted"]
    command("convert", trainer.program.folder, *converting)
    trainer.save("loaded")
    np.testing.assert_equal(load_file("loaded"), load_file("converted"))
    stored = json.loads(command("inspect", recorded / "halfway.ckpt", "--json").stdout)
    assert trainer.progress.step == stored["step"] > 0
    with pytest.raises(gradc.Error, match="not a checkpoint of ONNX Runtime"):
        trainer.load_onnxruntime("loaded")


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (DATA["x"], {}, "not ndarray"),
        (DATA | {"label": 1}, {}, "no input 'label'"),
        (DATA | {"labels": DATA["labels"] + 0.5}, {}, "in memory for 'labels'"),
        (DATA | {"labels": DATA["labels"][:9]}, {}, "9"),
        (DATA | {"x": DATA["x"].astype(str)}, {}, "must have type float32"),
        (gradc.Samples(0, list), {}, "at least one sample"),
        (gradc.Files("data.npz", label_column="y"), {}, "CSV"),
        (DATA, {"epochs": 0}, "epochs must be 1 or more"),
        (DATA, {"lr": 1}, "no setting 'lr'"),
        ("data.npz", {"checkpoint": "data.npz"}, "would replace"),
    ],
)
def test_refusals_leave_the_weights(program, data, options, words):
    trainer = gradc.Trainer(program)
    with pytest.raises(gradc.Error, match=words):
        trainer.fit(data, **options)
    assert_array_equal(trainer.flat("all"), gradc.Trainer(program).flat("all"))


def test_pictures_and_the_loops_options_give_the_command_lines_bits():
    for number in range(12):
        (folder := Path("photos", "abc"[number % 3])).mkdir(parents=True, exist_ok=True)
        drawing(30, 20 + number, number).save(folder / f"{number}.png")
    program = gradc.compile(CLASSIFIER, loss="cross-entropy", batch=(1, 4))
    flags = (
        "--resize 14 --mean 0.5 --std 0.2,0.3,0.4 --augment flip,crop --steps 9 --eval-split 0.25"
    )
    flags += " --eval-every 2 --early-stop 2 --warmup 0.3 --best theirs"
    command("train", program.folder, "--data", "photos", *flags.split())
    pictures = gradc.Pictures("photos", resize=14, mean=0.5, std=[0.2, 0.3, 0.4])
    options = {"eval_split": 0.25, "eval_every": 2, "early_stop": 2, "warmup_share": 0.3}
    end = gradc.Trainer(program).fit(pictures, augment="flip,crop", steps=9, best="ours", **options)
    assert end.step == end.total_steps
    assert Path("ours").read_bytes() == Path("theirs").read_bytes()
    scores = gradc.Trainer(program, "ours").evaluate("photos")
    assert [(one.name, one.count) for one in scores.classes] == [("a", 4), ("b", 4), ("c", 4)]
