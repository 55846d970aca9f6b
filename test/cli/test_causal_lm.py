"""--loss causal-lm and --empty, against ONNX Runtime's logits."""

import numpy as np
import onnx
import pytest
from small_models import cross_entropy, metrics, model, reference

from harness import compile_model, gradc, inspect, refusal, run, save_model, save_tensors

CAUSAL = ["--loss", "causal-lm"]
EMPTY = ["--empty", "past_key_values.*"]
RANGES = ["--dim", "batch=1..4", "--dim", "length=1..8"]
IDS = np.random.default_rng(0).integers(0, 11, (3, 6))
MASK = np.array([[1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0], [0, 0, 1, 1, 1, 1]])
POSITIONS = np.array([[0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 2, 3]])


def decoder(integer="int64"):
    """Is merged, as the hub's are: an input chooses the branch that reads the cache."""
    return model(
        f"""decoder ({integer}[batch, length] input_ids, {integer}[batch, total] attention_mask,
                 {integer}[batch, length] position_ids, float[rows, past, 4] "past_key_values.0",
                 bool[1] use_cache_branch)
            => (float[batch, total, 4] present, float[batch, length, 11] logits) {{
            words = Gather(table, input_ids)
            places = Gather(place_table, position_ids)
            x = Add(words, places)
            present = If(use_cache_branch) <
                then_branch = old () => (all) {{ all = Concat<axis = 1>("past_key_values.0", x) }},
                else_branch = new () => (own) {{ own = Identity(x) }}>
            mask = Cast<to = 1>(attention_mask)
            row = Unsqueeze(mask, axis)
            context = MatMul(row, present)
            hidden = Add(x, context)
            logits = MatMul(hidden, head)
        }}""",
        {"axis": np.array([1])},
        table=(11, 4),
        place_table=(8, 4),
        head=(4, 11),
    )


def plain(tokens="input_ids"):
    return model(
        f"""plain (int64[batch, length] {tokens}) => (float[batch, length, 11] scores) {{
            scores = Gather(table, {tokens})
        }}""",
        table=(11, 11),
    )


def logits_of(source, positions=POSITIONS, integer="int64"):
    return reference(
        source,
        input_ids=IDS.astype(integer),
        attention_mask=MASK.astype(integer),
        position_ids=positions.astype(integer),
        use_cache_branch=np.array([False]),
        **{"past_key_values.0": np.zeros((3, 0, 4), np.float32)},
    )["logits"]


def shifted_loss(logits, labels, mask=MASK):
    return cross_entropy(logits[:, :-1], np.where(mask[:, :-1] & mask[:, 1:], labels[:, 1:], -100))


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return compile_model(decoder(), tmp_path_factory.mktemp("decoder"), *CAUSAL, *EMPTY, *RANGES)


def test_labels_and_positions_are_derived(compiled):
    inputs = {row["name"]: row.get("optional", False) for row in inspect(compiled)["inputs"]}
    assert inputs == {
        "input_ids": False,
        "attention_mask": False,
        "position_ids": True,
        "labels": True,
    }
    results = run(compiled, {"input_ids": IDS, "attention_mask": MASK})
    np.testing.assert_allclose(results["logits"], logits_of(decoder()), atol=1e-5)
    assert results["loss"] == pytest.approx(shifted_loss(logits_of(decoder()), IDS), rel=1e-5)


def test_labels_and_positions_that_are_given_count(compiled):
    labels = np.where(np.arange(6) < 3, -100, (IDS + 1) % 11)
    positions = POSITIONS[:, ::-1].copy()
    given = {"input_ids": IDS, "attention_mask": MASK, "labels": labels, "position_ids": positions}
    expected = shifted_loss(logits_of(decoder(), positions), labels)
    assert run(compiled, given)["loss"] == pytest.approx(expected, rel=1e-5)


def test_one_token_predicts_nothing(compiled):
    assert run(compiled, {"input_ids": IDS[:, :1], "attention_mask": MASK[:, :1]})["loss"] == 0


def test_a_label_out_of_range_is_refused(compiled, tmp_path):
    given = {"input_ids": IDS, "attention_mask": MASK, "labels": np.full_like(IDS, 11)}
    data = save_tensors(given, tmp_path / "data.safetensors")
    assert "holds the label 11" in refusal("train", compiled, "--data", data)


def test_training_needs_only_tokens_and_the_export_keeps_the_cache(tmp_path):
    original = decoder("int32")
    data = save_tensors({"input_ids": IDS, "attention_mask": MASK}, tmp_path / "data.safetensors")
    folder, tuned, log = tmp_path / "folder", tmp_path / "tuned.safetensors", tmp_path / "log.jsonl"
    flags = ["--data", data, "--steps", 20, "--lr", 0.02, "--metrics", log, "--checkpoint", tuned]
    gradc("train", save_model(original, tmp_path), *CAUSAL, *EMPTY, *flags, "-o", folder)
    gradc("export", folder, "--checkpoint", tuned, "-o", tmp_path / "tuned.onnx")

    exported = onnx.load(tmp_path / "tuned.onnx")
    assert exported.graph.input == original.graph.input
    assert exported.graph.output == original.graph.output
    before = shifted_loss(logits_of(original, integer="int32"), IDS)
    assert metrics(log)[0]["loss"] == pytest.approx(before, rel=1e-5)
    assert shifted_loss(logits_of(exported, integer="int32"), IDS) < before / 2


def test_the_cache_may_also_be_bound_by_its_names(tmp_path):
    names = ["--dim", "past=0", "--dim", "total=length", "--dim", "rows=batch"]
    gradc("check", save_model(decoder(), tmp_path), *CAUSAL, *EMPTY, *RANGES, *names)


def test_the_tokens_may_have_any_name(tmp_path):
    compiled = compile_model(plain("words"), tmp_path, *CAUSAL, *RANGES)
    expected = shifted_loss(reference(plain("words"), words=IDS)["scores"], IDS, np.ones_like(IDS))
    assert run(compiled, {"words": IDS})["loss"] == pytest.approx(expected, rel=1e-5)


def test_cross_entropy_of_the_input_itself_is_refused(tmp_path):
    compiled = compile_model(plain(), tmp_path, "--loss", "cross-entropy", *RANGES)
    for labels, copied in [(np.where(MASK, IDS, -100), True), (np.roll(IDS, -1, 1), False)]:
        data = save_tensors({"input_ids": IDS, "labels": labels}, tmp_path / "data.safetensors")
        done = gradc("train", compiled, "--data", data, status=int(copied))
        assert ("--loss causal-lm" in done.stderr) == copied


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        (decoder(), ["--empty", "cache*"], "'cache*' matches no input"),
        (plain(), ["--loss-option", "class-axis=1"], "only cross-entropy"),
        (
            model(
                """last (int64[batch, length] input_ids) => (float[batch, 1, 11] logits) {
                    all = Gather(table, input_ids)
                    logits = ReduceMean<axes = [1]>(all)
                }""",
                table=(11, 11),
            ),
            [],
            "needs logits for each token",
        ),
    ],
)
def test_refusals(source, flags, message, tmp_path):
    path = save_model(source, tmp_path)
    assert message in refusal("compile", path, "-o", tmp_path / "out", *CAUSAL, *RANGES, *flags)


@pytest.mark.parametrize("given", ["ahead", "tokens", "none"])
def test_an_encoder_decoders_labels_are_shifted_once(given, tmp_path):
    source = plain("decoder_input_ids")
    folder = compile_model(source, tmp_path, *CAUSAL, *RANGES)
    ahead = np.c_[IDS[:, 1:], np.full(3, 7 if given == "ahead" else -100)]
    labels = {"ahead": {"labels": ahead}, "tokens": {"labels": IDS}, "none": {}}[given]
    scores = reference(source, decoder_input_ids=IDS)["scores"]
    found = run(folder, {"decoder_input_ids": IDS} | labels)["loss"]
    assert found == pytest.approx(cross_entropy(scores, ahead), rel=1e-5)


def test_labels_are_needed_where_the_mask_does_not_show_the_padding(tmp_path):
    text = """m (int64[batch, length] input_ids, float[batch, length, length] attention_mask)
        => (float[batch, length, 11] logits) {
        x = Gather(table, input_ids)  logits = MatMul(attention_mask, x) }"""
    folder = compile_model(model(text, table=(11, 11)), tmp_path, *CAUSAL, *RANGES)
    assert not any(row.get("optional") for row in inspect(folder)["inputs"])
