"""A frozen prefix runs once for each sample, and the bits are those of running it every time."""

import logging

import gradc
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cli.small_models import model
from harness import gradc as command
from harness import inspect
from random_graphs.sequence_model import SequenceModel

RANDOM = np.random.default_rng(0)
DATA = {"x": RANDOM.normal(size=(30, 3, 8, 8)).astype(np.float32), "labels": np.arange(30) % 4}
RUN = {"epochs": 3, "batch_size": 8, "eval_split": 0.2, "learning_rate": 0.01}
CONSTANTS = {
    "ratio": np.array(0.5, np.float32),
    "yes": np.array(True),
    "mean": np.zeros(16, np.float32),
    "variance": np.ones(16, np.float32),
}
FLAGS = {"loss": "cross-entropy", "batch": (1, 8), "train": "head"}


def backbone(middle="Relu(a)"):
    return model(
        f"""g (float[batch, 3, 8, 8] x) => (float[batch, 4] logits) {{
            a = Conv<pads = [1, 1, 1, 1]>(x, stem) [middle] b = {middle} c = Conv(b, body)
            d = Tanh(c) e = GlobalAveragePool(d) f = Flatten(e) logits = MatMul(f, head)
        }}""",
        CONSTANTS,
        stem=(16, 3, 3, 3),
        body=(16, 16, 3, 3),
        head=(16, 4),
        gain=(16,),
        shift=(16,),
    )


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def program():
    return gradc.compile(backbone(), **FLAGS)


def weights_after(program, data=DATA, **options):
    trainer = gradc.Trainer(program)
    trainer.fit(data, **RUN | options)
    return trainer.flat("all")


def test_the_bits_do_not_depend_on_what_is_kept(program, caplog):
    expected = weights_after(program, feature_cache=0)
    with caplog.at_level(logging.INFO, "gradc"):
        for size in (None, 10 * 16 * 4):
            assert_array_equal(weights_after(program, feature_cache=size), expected)
    assert any(message.startswith("caching ") for message in caplog.messages)
    whole = gradc.compile(backbone(), **FLAGS, disable_pass="graph-find-prefix")
    assert_allclose(weights_after(whole), expected, 1e-4, 1e-6)


def test_a_resumed_run_starts_cold_and_gets_the_same_bits(program):
    saving = {"checkpoint": "c", "resume": True}
    first = gradc.Trainer(program)
    first.fit(DATA, should_stop=lambda: first.progress.step == 4, **RUN, **saving)
    assert first.progress.step == 4
    assert_array_equal(weights_after(program, **saving), weights_after(program))


def test_samples_that_change_between_epochs_are_computed_again(program):
    def augmented(**options):
        data = DATA | {"x": DATA["x"].copy()}
        flip = lambda _: np.negative(data["x"][::2], out=data["x"][::2])  # noqa: E731
        made = gradc.Samples(30, lambda at: {name: value[at] for name, value in data.items()})
        return weights_after(
            program, made if options.pop("made") else data, on_epoch=flip, **options
        )

    expected = augmented(made=False, feature_cache=0)
    assert not np.array_equal(expected, weights_after(program))
    for made in (False, True):
        assert_array_equal(augmented(made=made), expected)


def test_a_frozen_weight_that_is_written_makes_features_stale(program):
    def changed(**options):
        trainer = gradc.Trainer(program)
        halve = lambda _: trainer.set_parameter("stem", trainer.parameter("stem") / 2)  # noqa: E731
        trainer.fit(DATA, on_epoch=halve, **RUN, **options)
        return trainer.flat("all")

    assert_array_equal(changed(), changed(feature_cache=0))


@pytest.mark.parametrize(
    ("middle", "flags"),
    [
        ("Dropout(a, ratio, yes)", {}),
        ("BatchNormalization(a, gain, shift, mean, variance)", {"batch_norm": "train"}),
    ],
)
def test_the_prefix_ends_before_what_is_random_or_depends_on_the_batch(middle, flags):
    program = gradc.compile(backbone(middle), **FLAGS, **flags)
    assert "'middle'" in inspect(program.folder)["why_not_cached"]
    assert "'middle'" in command("inspect", program.folder).stdout
    whole = gradc.compile(backbone(middle), **FLAGS, **flags, disable_pass="graph-find-prefix")
    assert_allclose(weights_after(program), weights_after(whole), 1e-4, 1e-6)


def test_nothing_is_kept_where_samples_meet():
    flags = FLAGS | {"batch": None, "dim": {"batch": (1, 8)}}
    assert "cached" not in inspect(gradc.compile(backbone("Softmax<axis = 0>(a)"), **flags).folder)


@pytest.mark.parametrize("pool", ["masked_mean", "first", "tokens"])
def test_a_frozen_encoder_over_padded_text(pool):
    source = SequenceModel(["added", "mlp", "window", "mlp"], pool)
    head = list(source.constants)[-2:]
    flags = source.flags() | {"train": head}
    data = source.batch("right", 14, 12)
    program = gradc.compile(source.model(), **flags)
    assert "cached" in inspect(program.folder)
    kept = weights_after(program, data, batch_size=4)
    assert_array_equal(kept, weights_after(program, data, batch_size=4, feature_cache=0))
    passes = ["graph-find-prefix", "graph-pack-rows"]
    whole = gradc.compile(source.model(), **flags, disable_pass=passes)
    assert_allclose(kept, weights_after(whole, data, batch_size=4), 1e-3, 1e-5)
