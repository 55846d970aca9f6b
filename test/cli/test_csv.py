"""Tables as people save them. The model is the identity, so its output shows what was read."""

import csv
import gzip
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file

from cli import small_models
from harness import compile_model, gradc, refusal, save_model
from manual import blocks, follow

pytestmark = pytest.mark.usefixtures("here")

CLEAN = "size,mass,cost\n1.5,1234.5,7\n-0.25,80,8\n2,0.001,9\n"
FEATURES = np.array([[1.5, 1234.5], [-0.25, 80], [2, 0.001]], np.float32)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    text = """echo (float[batch, 2] x) => (float[batch, 1] y, float[batch, 2] seen) {
        y = MatMul(x, w) seen = Identity(x) }"""
    model = small_models.model(text, {"w": np.zeros((2, 1), np.float32)})
    return compile_model(
        model, tmp_path_factory.mktemp("echo"), "--loss", "l1@y", "--batch", "1..2"
    )


def read(echo, contents, *flags):
    Path("t.csv").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return ["run", echo, "--inputs", "t.csv", "-o", "out", *(flags or ["--label-column", "cost"])]


VARIANTS = {
    "clean": CLEAN,
    "semicolons": GERMAN,
    "tabs": GERMAN.replace(";", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": "# " + CLEAN.replace(",", " "),
    "sep": "sep=;\r\n" + GERMAN,
    "mark": CLEAN.encode("utf-8-sig"),
    "utf-16": GERMAN.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": CLEAN.replace("size", "Größe").encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "cr": CLEAN.replace("\n", "\r").rstrip(),
    "quotes": "\n".join(",".join(f'"{cell}"' for cell in row.split(";")) for row in GERMAN.split()),
    "line break in a name": CLEAN.replace("size", '"size,\n""net"""'),
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n,,\n \n"),
    "title": 'Screens of 5",,\ncost, by size, and mass\nYear,2024\n\n' + CLEAN,
    "title like data": "Sales,May,2024\n" + CLEAN,
    "case": CLEAN.replace("cost", " COST "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "index": ",size,mass,cost\n0,1.5,1234.5,7\n1,-0.25,80,8\n2,2,0.001,9\n",
    "label first": "cost,size,mass\n7,1.5,1234.5\n8,-0.25,80\n9,2,0.001\n",
    "thousands": GERMAN.replace("1234", "1.234"),
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "typeset": GERMAN.replace("1234", "1\u202f234")
    .replace("-", "\u2212")
    .replace("0,001", "+1,0E-03"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_reads_as_the_clean_table(name, echo):
    gradc(*read(echo, VARIANTS[name]))
    result = load_file("out")
    np.testing.assert_array_equal(result["seen"], FEATURES)
    assert result["loss"] == 8


@pytest.mark.parametrize(
    ("text", "flags", "values"),
    [
        ("1,2\n3,4\n", ["--seed", 0], [[1, 2], [3, 4]]),
        ("0,1\n0.5,4\n", ["--seed", 0], [[0.5, 4]]),
        ("Title\n1,5,2\n3,6,4\n", ["--label-column", 2], [[1, 2], [3, 4]]),
        ("true,false\n1,0\n", ["--seed", 0], [[1, 0], [1, 0]]),
        ("1,2\n3,4\n", ["--label-column", 1], [[1, 2], [3, 4]]),
        ("a,b\n0,0\n0,1\n1,0\n1,1\n", [], [[0, 0], [0, 1], [1, 0], [1, 1]]),
        ("a,b,Mu\u0308he\n1,2,3\n", ["--label-column", "M\u00dcHE"], [[1, 2]]),
        ("id,a,b\nx1,TRUE,2\n", ["--ignore-column", "id"], [[1, 2]]),
        ("a,b,cost\n1,2,\n3,4,\n", [], [[1, 2], [3, 4]]),
        ("a;b;cost\n1,234;0,5;1\n", [], [[1.234, 0.5]]),
        ("a;b;cost\n1.234;1;1\n2.000,5;1;1\n", [], [[1234, 1], [2000.5, 1]]),
        ("a;b;cost\n1.234;1;1\n", ["--label-column", "cost", "--decimal", "comma"], [[1234, 1]]),
        ("a;b;cost\n1.234;1;1\n", ["--label-column", "cost", "--decimal", "point"], [[1.234, 1]]),
    ],
)
def test_readings(text, flags, values, echo):
    gradc(*read(echo, text, *flags))
    np.testing.assert_array_equal(load_file("out")["seen"], np.float32(values))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,,3", "row 4, column 2 ('mass'): the cell is empty"),
        ("1,2", "row 4, column 3 ('cost'): the cell is empty"),
        ("NA,2,3", "row 4, column 1 ('size'): the cell has no value, but 'NA'"),
        ("1,inf,3", "row 4, column 2 ('mass'): 'inf' is not a finite number"),
        ("1,2 kg,3", "row 4, column 2 ('mass'): '2 kg' is not"),
        ("1,1.2.2024,3", "row 4, column 2 ('mass'): '1.2.2024' is not"),
        ("1,1e99,3", "row 4, column 2 ('mass'): '1e99' does not fit 'x'"),
        ("1,2\0,3", "row 4, column 2 ('mass'): '2\\x00' is not"),
        ("Source: us", "row 4, column 1 ('size'): 'Source: us' is alone in its row"),
        ("1,2,many", "row 4, column 3 ('cost'): 'many' is not"),
        ('1,"1,234",3', "row 4, column 2 ('mass'): '1,234' is ambiguous"),
        ('1,"2,5",3\n1,3.5,3', "row 4, column 2 ('mass'): '2,5' does not have the decimal point"),
        ("1,2,5,3", "row 4, column 4: the row has 4 cells, and the header has 3"),
        ('1,"2,3\n4,5,6', "row 4, column 2: a quote is never closed"),
        ('1,2"",3', "row 4, column 2: a quote is out of place"),
        (
            "1,2,3\n2,4,1\n3.5,7.5,6",
            "row 6, column 1 ('size'): each number in this row is the total",
        ),
        ("size,mass,cost\n1,2,3", "row 4, column 3 ('cost'): 'cost' is not"),
    ],
)
def test_a_doubtful_cell_is_named(rows, message, echo):
    text = f"size,mass,cost\r\n0.5,1.5,2\r\n\r\n{rows}\r\n"
    assert f"'t.csv', {message}" in refusal(*read(echo, text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b;cost\n1.234;1;1\n", "row 2, column 1 ('a'): '1.234' is ambiguous"),
        ("a;b;cost\n1,234;1;1\n", "row 2, column 1 ('a'): '1,234' is ambiguous"),
        ("a\tb\tcost\n1.234\t1\t1\n", "row 2, column 1 ('a'): '1.234' is ambiguous"),
        ("a,b,c\n1,2,3\n", "has 3 columns for 'x', which takes 2: 'a', 'b', 'c'"),
        ("a,Cost,COST\n1,2,3\n", "has both column 2 ('Cost') and column 3 ('COST')"),
        ("a,b,cost\n1,2,low\n", "has words in column 3 ('cost'), and 'target' takes numbers"),
        ("a,,cost\n1,2,3\n", "no name for column 2"),
        ("a,b,cost\n", "has no row of data"),
        (CLEAN.encode("utf-16")[:-1], "is not valid UTF-16LE"),
    ],
)
def test_a_doubtful_table_is_refused(text, message, echo):
    assert message in refusal(*read(echo, text))


def write_table(path, header, rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def test_the_names_of_classes_go_with_the_checkpoint(mlp):
    names = np.array(["ant", 'bee, "queen"', "cicada"])
    data = small_models.samples(50)
    header = [*"abcdef", "Kind"]
    rows = [[*x, names[label]] for x, label in zip(data["x"], data["labels"], strict=True)]
    write_table("train.csv", header, rows)
    words = ["train", mlp, "--steps", 9, "--lr", 0.1, "--checkpoint"]
    gradc(*words, "plain", "--data", "data")
    gradc(*words, "named", "--data", "train.csv", "--label-column", "kind")
    np.testing.assert_equal(load_file("named"), load_file("plain"))

    # Other columns, in another order, and one class only.
    chosen = data["labels"] == 2
    write_table(
        "new.csv", [*header[::-1], "id"], [[*row[::-1], "x"] for row in np.array(rows)[chosen]]
    )
    done = gradc("run", mlp, "--checkpoint", "named", "--inputs", "new.csv", "-o", "out.csv")
    gradc("export", mlp, "--checkpoint", "named", "-o", "tuned.onnx")
    logits = small_models.reference("tuned.onnx", x=data["x"][chosen])["logits"]
    with Path("out.csv").open(newline="") as file:
        predicted = list(csv.DictReader(file))
    assert [row["class"] for row in predicted] == list(names[logits.argmax(1)])
    np.testing.assert_allclose(
        [float(row["logits_1"]) for row in predicted], logits[:, 1], 1e-4, 1e-5
    )
    assert f"accuracy {100 * np.mean(logits.argmax(1) == 2):.2f}%" in done.stdout
    metadata = {pair.key: pair.value for pair in onnx.load("tuned.onnx").metadata_props}
    assert json.loads(metadata["gradc.data.classes"]) == list(names)

    write_table("other.csv", header, [[*rows[0][:6], "moth"]])
    flags = ["--checkpoint", "named", "--inputs", "other.csv", "-o", "out"]
    assert "row 2, column 7 ('Kind'): 'moth' is not among" in refusal("run", mlp, *flags)
    done = gradc("train", mlp, "--init", "named", "--data", "other.csv", "--label-column", "kind")
    assert "the classes of the earlier training are given up" in done.stderr


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["ant", "bee", "Ant"], "row 4, column 7 ('y'): 'Ant' is ambiguous, since row 2 has 'ant'"),
        (["ant", "bee", "ant."], "row 4, column 7 ('y'): 'ant.' is ambiguous"),
        (["ant", "bee", "\uff41nt"], "row 4, column 7 ('y'): '\uff41nt' is ambiguous"),
        (["ant", "bee\nant"], "row 3, column 7 ('y'): 'bee\\x0aant' has a line break"),
        ([0, -100, -1], "row 4, column 7 ('y'): '-1' is too small"),
        (["ant", "bee", ""], "row 4, column 7 ('y'): the cell is empty"),
        (
            ["a", "b", "c", "d"],
            "4 classes in column 7 ('y'), and the model has 3: give --classes 4",
        ),
        ([1, 2, 3], "row 4, column 7 ('y'): '3' is too large"),
        ([0, 1, 1.5], "row 4, column 7 ('y'): '1.5' does not fit 'labels'"),
        ([0, 1, "two"], "row 4, column 7 ('y'): 'two' is not"),
    ],
)
def test_doubtful_labels_are_named(labels, message, mlp):
    write_table("t.csv", "abcdefy", [[1] * 6 + [label] for label in labels])
    assert message in refusal("train", mlp, "--data", "t.csv", "--label-column", "y")


def test_an_accent_may_be_a_character_of_its_own(mlp):
    write_table("t.csv", "abcdefy", [[1] * 6 + [name] for name in ["e\u0301", "\u00e9", "a"]])
    done = gradc("train", mlp, "--data", "t.csv", "--label-column", "y")
    assert "has 2 classes, numbered from 0: 'a', '\u00e9'" in done.stderr


def test_a_class_with_one_sample_is_pointed_out(mlp):
    write_table("t.csv", "abcdefy", [[1] * 6 + [name] for name in ["ant", "bee"] * 8 + ["atn"]])
    done = gradc("train", mlp, "--data", "t.csv", "--label-column", "y")
    assert "the class 'atn' only in row 18" in done.stderr


def test_columns_that_are_named_by_numbers_are_found_again(echo):
    write_table("t.csv", [2023, 2024, "cost"], [[1, 2, 3]])
    gradc("train", echo, "--data", "t.csv", "--label-column", "cost", "--checkpoint", "c")
    gradc(*read(echo, "2024,2023\n5,6\n", "--checkpoint", "c"))
    assert load_file("out")["seen"].tolist() == [[6, 5]]


def test_a_label_column_must_exist(mlp):
    write_table("t.csv", "abcdefy", [[1] * 7])
    flags = ["--label-column", "z"]
    assert "no column 'z' for the labels: its columns are 'a'" in refusal(
        "train", mlp, "--data", "t.csv", *flags
    )
    assert "is for CSV files" in refusal("train", mlp, "--data", "data", *flags, status=2)
    flags += ["--ignore-column", "z"]
    assert "not both" in refusal("train", mlp, "--data", "t.csv", *flags, status=2)
    model = save_model(small_models.mlp(), Path())
    assert "name their column with --label-column" in refusal(
        "train", model, "--data", "t.csv", "--ignore-column", "y"
    )


def test_columns_feed_the_inputs_of_their_names(here):
    text = """g (int64[batch] user, float[batch, 2] x) => (float[batch, 1] y) {
        e = Gather(table, user) s = Add(e, x) y = MatMul(s, w) }"""
    path = save_model(small_models.model(text, table=(3, 2), w=(2, 1)), here)
    write_table("t.csv", ["a", "User", "b", "liked"], [[0.5, 2, 1, "yes"], [1.5, 0, 3, "no"]])
    flags = ["--label-column", "liked", "--lr", 0, "--checkpoint", "c", "-o", "net"]
    write_table("two.csv", ["a", "User", "b", "liked"], [[0.5, 2, 1, 2]])
    assert "using --loss bce-with-logits" in gradc("train", path, "--data", "t.csv", *flags).stderr
    assert "'2' is too large for 'target'" in refusal(
        "train", "net", "--data", "two.csv", *flags[:2]
    )
    y = small_models.reference(
        str(path), user=np.array([2, 0]), x=np.float32([[0.5, 1], [1.5, 3]])
    )["y"]
    np.save("x.npy", [[0.5, 1], [1.5, 3]])
    for sources in ["t.csv"], ["x=x.npy", "user=t.csv:user", "target=t.csv:liked"]:
        gradc(
            "run", "net", "--checkpoint", "c", *(f"--inputs={one}" for one in sources), "-o", "out"
        )
        result = load_file("out")
        np.testing.assert_allclose(result["y"], y, 1e-5)
        np.testing.assert_allclose(result["loss"], np.logaddexp(0, y[:, 0] * [-1, 1]).mean(), 1e-5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_page(encoding):
    text = "g (float[batch, 2] x) => (float[batch, 2] y) { y = Gemm(x, w, b) }"
    onnx.save(small_models.model(text, w=(2, 2), b=(2,)), "net.onnx")
    saved = "sed 's/$/\\r/' saved.csv | iconv -t UTF-16 > t; mv t saved.csv"
    loop = "for table in clean saved"
    printed = follow("csv.md", replace={loop: f"{saved}; {loop}"} if encoding == "utf-16" else None)
    assert [row.split(",")[0] for row in Path("from-saved.csv").read_text().split()] == [
        "class",
        "pike",
        "perch",
    ]
    np.testing.assert_equal(load_file("saved.safetensors"), load_file("clean.safetensors"))
    (errors,) = (text for words, text in blocks("csv.md") if words == ["text"])
    assert all(line in printed for line in errors.splitlines())
