"""Nothing of a table is lost in silence, and what we write stays what it is in a spreadsheet."""

import csv
from pathlib import Path

import numpy as np
import pytest

from cli import small_models
from harness import compile_model, gradc, refusal, save_model, save_tensors

pytestmark = pytest.mark.usefixtures("here")


def linear(inputs, outputs, output="y"):
    ends = f'(float[n, {inputs}] x) => (float[n, {outputs}] "{output}")'
    text = f'g {ends} {{ "{output}" = MatMul(x, w) }}'
    return small_models.model(text, w=(inputs, outputs))


def rows_of(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


@pytest.mark.parametrize(
    ("text", "gap"),
    [
        ('t\n1\n""\n2\n', 3),
        ("t\n1\n2\n\n3\n", 4),
        ('t\n1\n2\n""\n', 4),
        ("t\n1\n\n2\n\n3\n\n", None),
    ],
)
def test_a_gap_in_one_column_is_an_empty_cell(text, gap, here):
    Path("t.csv").write_text(text)
    command = ["run", compile_model(linear(1, 1), here, "--batch", "1..8"), "--inputs", "t.csv"]
    if gap:
        assert f"row {gap}, column 1 ('t'): the cell is empty" in refusal(*command, "-o", "o.csv")
    else:
        gradc(*command, "-o", "o.csv")
        assert len(rows_of("o.csv")) == 4


@pytest.mark.parametrize("cell", ["-inf", "#DIV/0!", "about 1.5"])
def test_a_spoiled_first_number_in_one_column_is_no_header(cell, here):
    Path("t.csv").write_text(f"t\n{cell}\n2\n3\n")
    compiled = compile_model(linear(1, 1), here, "--batch", "1..8")
    assert "row 2, column 1 ('t')" in refusal("run", compiled, "--inputs", "t.csv", "-o", "o.csv")


def test_a_row_without_values_is_named(here):
    Path("t.csv").write_text("a,b\n1,2\n3,4\n,\n5,6\n")
    compiled = compile_model(linear(2, 1), here, "--batch", "1..8")
    assert "no values in row 4" in gradc("run", compiled, "--inputs", "t.csv", "-o", "o").stderr


@pytest.mark.parametrize(("step", "fits"), [(1, False), (3600, True), (0, True)])
def test_a_column_that_rounding_would_flatten_is_refused(step, fits, here):
    rows = "".join(f"{1_700_000_001 + step * at},{at}\n" for at in range(40))
    Path("t.csv").write_text("time,y\n" + rows)
    flags = ["--data", "t.csv", "--label-column", "y", "--standardize", "--steps", 1]
    done = gradc("train", save_model(linear(1, 1), here), *flags, status=0 if fits else 1)
    assert ("column 1 ('time') whose differences" in done.stderr) != fits


def test_no_text_becomes_a_formula(here):
    names = ["=1+1", "+a", "-b", "@c", "d;=e", "f"]
    Path("t.csv").write_text("a,k\n" + "".join(f'{at},"{name}"\n' for at, name in enumerate(names)))
    model = linear(1, 6, "=out")
    model.graph.initializer[0].raw_data = np.zeros(6, np.float32).tobytes()
    files = ["--checkpoint", "tuned", "-o", "net"]
    gradc("train", save_model(model, here), "--data", "t.csv", "--label-column", "k", *files)
    gradc("run", "net", "--inputs", "t.csv", "--checkpoint", "tuned", "-o", "o.csv")
    header, *rows = rows_of("o.csv")
    assert header[:2] == ["class", "'=out_0"]
    assert {row[0] for row in rows} <= {"'=1+1", "'+a", "'-b", "'@c", "d;=e", "f"}
    assert rows[0][0] == "'+a"


def test_a_sample_with_nan_has_no_class(mlp):
    x = np.ones((2, 6), np.float32)
    x[0, 3] = np.nan
    gradc("run", mlp, "--inputs", save_tensors({"x": x}, "x"), "-o", "o.csv")
    assert [row[0].isdigit() for row in rows_of("o.csv")[1:]] == [False, True]


@pytest.mark.parametrize("again", [[], ["--standardize"]])
@pytest.mark.parametrize("kinds", [("ant", "bee"), ("cat", "dog")])
def test_an_export_remembers_its_columns_and_statistics(kinds, again, here):
    x = np.random.default_rng(0).normal([50, -3], [10, 1], (32, 2))
    rows = [(a, b, int(a > 50)) for a, b in x]
    Path("ab.csv").write_text(
        "a,b,k\n" + "".join(f"{a},{b},{'cat' if k else 'dog'}\n" for a, b, k in rows)
    )
    Path("ba.csv").write_text("b,k,a\n" + "".join(f"{b},{kinds[k]},{a}\n" for a, b, k in rows[:9]))
    model = save_model(linear(2, 2), here)
    gradc(
        "train",
        model,
        "-o",
        "one",
        "--data",
        "ab.csv",
        "--label-column",
        "k",
        "--standardize",
        "--checkpoint",
        "c1",
    )
    gradc("export", "one", "--checkpoint", "c1", "-o", "one.onnx")
    gradc(
        "train",
        "one.onnx",
        "-o",
        "two",
        "--data",
        "ba.csv",
        "--label-column",
        "k",
        "--lr",
        0,
        "--checkpoint",
        "c2",
        *again,
    )
    gradc("export", "two", "--checkpoint", "c2", "-o", "two.onnx")
    gradc("run", "two", "--inputs", "ba.csv", "--checkpoint", "c2", "-o", "out.csv")

    wanted = small_models.reference("one.onnx", x=np.float32(x[:9]))["y"]
    np.testing.assert_allclose(
        small_models.reference("two.onnx", x=np.float32(x[:9]))["y"], wanted, 1e-6
    )
    with Path("out.csv").open() as file:
        scores = [float(row["y_1"]) for row in csv.DictReader(file)]
    np.testing.assert_allclose(scores, wanted[:, 1], 1e-4, 1e-5)
