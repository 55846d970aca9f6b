import gzip
import resource
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from cli.small_models import model, samples
from harness import compile_model, gradc, refusal, run, save_tensors

pytestmark = pytest.mark.usefixtures("here")
DATA = samples(40)
X, LABELS = DATA["x"], DATA["labels"]


def idx(array):
    code = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13}[array.dtype.name]
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


@pytest.fixture(scope="module")
def same(mlp):
    """Requires that these sources give the bits that plain safetensors gives."""
    expected = run(mlp, DATA)

    def check(*sources):
        gradc("run", mlp, *[f"--inputs={source}" for source in sources], "-o", "out")
        np.testing.assert_equal(load_file("out"), expected)

    return check


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    ("x", "labels"),
    [
        (X.astype("f8"), LABELS.astype("i4")),
        (X.astype("f2"), LABELS.astype("u1")),
        (X.astype(">f4"), LABELS.astype(">u2")),
        (X.astype("i1"), LABELS.astype("f8")),
        (np.asfortranarray(X), LABELS[:, None]),
        (np.asfortranarray(X.reshape(40, 2, 3).astype(">i8")), LABELS.astype("u8")),
        (X[:, None, :, None], LABELS),
    ],
)
def test_arrays_as_people_save_them(same, save, x, labels):
    save("in.npz", x=x, labels=labels, notes=np.array(["not needed"]))
    same("in.npz")


def test_one_file_for_each_input(same):
    np.save("x.npy", X)
    Path("x.idx").write_bytes(idx(X.astype("i2")))
    stream = idx(LABELS.astype("u1"))
    Path("y=1:2.gz").write_bytes(gzip.compress(stream[:9]) + gzip.compress(stream[9:]))
    np.savez("keras.npz", x_train=X, y_train=LABELS)
    same("x.npy", "labels=y=1:2.gz")
    same("x=x.idx", "labels=keras.npz:y_train")
    with Path("x.npy").open("wb") as file:
        np.lib.format.write_array(file, X, version=(3, 0))
    same("x=x.npy", "labels=y=1:2.gz")


def test_zip64(same, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    np.savez("in.npz", **DATA)
    assert b"PK\6\6" in Path("in.npz").read_bytes()
    same("in.npz")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"labels": LABELS + (np.arange(40) == 7) / 2}, ".5 at [7], which int64 cannot hold"),
        ({"labels": np.full(40, np.nan)}, "nan"),
        ({"labels": np.full(40, 2**63, "u8")}, "9223372036854775808"),
        ({"x": np.full((40, 6), 1e300)}, "float32 cannot hold"),
        ({"x": np.full((40, 6), 2**24 + 1)}, "16777217"),
        ({"x": X.astype("c8")}, "'<c8'"),
        ({"x": np.array([[1], [1, 2]], object)}, "Python objects"),
        ({"x": np.zeros(40, "f4,i4")}, "record array"),
        ({"labels": LABELS.astype(str)}, "text"),
        ({"labels": LABELS[:39]}, "39 samples"),
    ],
)
def test_unusable_array_is_named(mlp, change, cause):
    np.savez("in.npz", **DATA | change)
    message = refusal("run", mlp, "--inputs", "in.npz", "-o", "out")
    assert cause in message and "in.npz" in message


def test_channels_last_is_not_taken_for_channels_first(here):
    text = "g (float[1, 3, 2, 2] x) => (float[1, 3, 2, 2] y) { y = Relu(x) }"
    folder = compile_model(model(text), here, "--forward-only")
    assert run(folder, {"x": np.ones((1, 12))})["y"].shape == (1, 3, 2, 2)
    save_tensors({"x": np.ones((1, 2, 2, 3))}, "in")
    assert "not [1, 2, 2, 3]" in refusal("run", folder, "--inputs", "in", "-o", "out")


def test_sources_that_feed_nothing_or_too_much(mlp):
    np.savez("keras.npz", x_train=X, y_train=LABELS)
    Path("table.txt").write_text("1,2,3\n4,5,6\n")
    Path("noise").write_bytes(bytes(range(1, 99)))
    for sources, cause in [
        (["keras.npz"], "'x_train', 'y_train'"),
        (["image=data"], "no input 'image'"),
        (["data", "x=data"], "both"),
        (["labels=data"], "'x' is missing"),
        (["absent.npy"], "No such file"),
        (["table.txt"], "has 3 columns for 'x', which takes 6"),
        (["noise"], "is not a safetensors, .npy"),
        (["."], "has no JPEG or PNG file"),
    ]:
        assert cause in refusal("run", mlp, *[f"--inputs={s}" for s in sources], "-o", "out")


@pytest.mark.parametrize("name", ["x.npy", "in.npz", "x.idx", "x.gz", "data"])
def test_cut_file_is_refused(mlp, name):
    np.save("x.npy", X)
    np.savez("in.npz", **DATA)
    Path("x.idx").write_bytes(idx(X))
    Path("x.gz").write_bytes(gzip.compress(idx(X)))
    Path(name).write_bytes(Path(name).read_bytes()[:-30])
    assert f"'{name}' is cut short" in refusal("run", mlp, "--inputs", name, "-o", "out")


def test_data_larger_than_memory_is_mapped(mlp):
    rows = 4_000_000  # The files are sparse.
    np.lib.format.open_memmap("x.npy", "w+", "f8", (rows, 6))
    np.lib.format.open_memmap("y.npy", "w+", "i8", (rows,))
    words = ["train", mlp, "--data", "x=x.npy", "--data", "labels=y.npy", "--steps", 3]
    assert "3 steps" in gradc(*words, "--threads", 1, preexec_fn=limit_heap).stdout


def limit_heap():
    resource.setrlimit(resource.RLIMIT_DATA, (64 << 20, 64 << 20))
