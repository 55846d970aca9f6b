"""Folders of pictures, against Pillow."""

import csv
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from safetensors.numpy import load_file

from cli.small_models import metrics, model
from harness import compile_model, gradc, refusal, train

CLASSIFIER = model(
    """g (float[batch, 3, 12, 12] image) => (float[batch, 3] logits) {
        a = Conv(image, stem) b = Tanh(a) c = Flatten(b) logits = MatMul(c, head) }""",
    stem=(8, 3, 11, 11),
    head=(32, 3),
)


def drawing(width, height, seed=0):
    coarse = np.random.default_rng(seed).integers(40, 216, (5, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.BICUBIC)


def passing(shape, folder, kind="float"):
    """A model that gives its input back."""
    return compile_model(
        model(f"g ({kind}{shape} x) => (y) {{ y = Identity(x) }}"), folder, "--forward-only"
    )


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    return passing([1, 3, 24, 32], tmp_path_factory.mktemp("identity"))


def seen(compiled, source, *flags):
    gradc("run", compiled, "--inputs", source, "-o", "out", *flags)
    return load_file("out")["y"]


def config(**keys):
    Path("config.json").write_text(json.dumps({"do_rescale": False} | keys))
    return ["--preprocessor", "config.json"]


def as_shown(path):
    picture = ImageOps.exif_transpose(Image.open(path))
    if picture.mode == "I;16":
        picture = Image.fromarray((np.asarray(picture) / 257).round().astype(np.uint8))
    white = Image.new("RGBA", picture.size, "white")
    return Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")


def interlaced_png(width, height, data=b""):
    """Pillow writes none."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    size = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 1)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(chunk, [size, b"IDAT" + zlib.compress(data), b"IEND"])
    )


def in_seven_passes(pixels):
    grids = [
        (0, 8, 0, 8),
        (0, 8, 4, 8),
        (4, 8, 0, 4),
        (0, 4, 2, 4),
        (2, 4, 0, 2),
        (0, 2, 1, 2),
        (1, 2, 0, 1),
    ]
    rows = (row for y, down, x, across in grids for row in pixels[y::down, x::across])
    return b"".join(b"\0" + row.tobytes() for row in rows)


def test_files_as_people_have_them(identity, here):
    (folder := here / "files").mkdir()
    picture = drawing(71, 50)
    clear = picture.copy()
    clear.putalpha(drawing(71, 50, 1).convert("L"))
    for mode in ("RGB", "L", "P", "1"):
        picture.convert(mode).save(folder / f"{mode}.png")
    for mode in ("RGB", "L", "CMYK"):
        picture.convert(mode).save(folder / f"{mode}.JPG", "JPEG")
    clear.save(folder / "alpha.PNG")
    clear.convert("LA").save(folder / "grey alpha.png")
    picture.convert("P").save(
        folder / "keyed.png", transparency=picture.convert("P").getpixel((9, 9))
    )
    Image.fromarray(np.asarray(picture.convert("L")).astype(np.uint16) * 257).save(
        folder / "deep.png"
    )
    picture.save(folder / "progressive é.jpeg", progressive=True)
    picture.save(folder / "misnamed.jpg", "PNG")
    (folder / "interlaced.png").write_bytes(
        interlaced_png(71, 50, in_seven_passes(np.asarray(picture)))
    )
    drawing(5, 3).save(folder / "tiny.png")
    drawing(1500, 1100).save(folder / "large.jpg")
    drawing(1100, 1500).save(folder / "large.png")
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x112] = orientation
        for ending in ("jpg", "png"):
            picture.save(folder / f"turned{orientation}.{ending}", exif=exif)
    files = sorted(folder.iterdir(), key=lambda path: path.name.encode())
    for stray in ("notes.txt", "._RGB.png", ".DS_Store", "Thumbs.db"):
        (folder / stray).write_text("no picture")

    ours = seen(identity, folder, *config(size={"height": 24, "width": 32}))
    for path, values in zip(files, ours, strict=True):
        expected = np.asarray(as_shown(path).resize((32, 24), Image.BILINEAR)).transpose(2, 0, 1)
        assert_allclose(
            values, expected, atol=3 if "large" in path.name else 1.01, err_msg=path.name
        )


@pytest.mark.parametrize("resample", [0, 1, 2, 3])
def test_filters_and_the_cut_are_pillows(resample, identity, here):
    noise = np.random.default_rng(0).integers(90, 166, (67, 101, 3), np.uint8)
    Image.fromarray(noise).save("a.png")
    mean, std = np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.3, 0.25])
    flags = config(
        size={"shortest_edge": 29},
        crop_size={"height": 24, "width": 32},
        resample=resample,
        do_rescale=True,
        image_mean=list(mean),
        image_std=list(std),
    )
    expected = np.asarray(Image.open("a.png").resize((43, 29), resample))[2:26, 5:37]
    ours = seen(identity, "a.png", *flags)[0].transpose(1, 2, 0)
    assert_allclose((ours * std + mean) * 255, expected, atol=1.01)


def test_the_input_decides_layout_type_and_grey(here):
    (picture := drawing(8, 6)).save("a.png")
    assert_array_equal(
        seen(passing([1, 6, 8, 3], "bytes", "uint8"), "a.png", "--resize", 6)[0], picture
    )
    grey = seen(passing([1, 1, 6, 8], "grey"), "a.png", "--resize", 6)[0, 0]
    assert_allclose(grey * 255, picture.convert("L"), atol=1.01)


@pytest.fixture
def photos(here):
    for label, name in enumerate(["red", "green", "=blue"]):
        (here / "photos" / name / "more").mkdir(parents=True)
        for number in range(7):
            tint = np.asarray(drawing(20 + number, 30 - number, number)) // 2
            tint[..., label] += 120
            Image.fromarray(tint).save(
                here / "photos" / name / ("more" * (number % 2)) / f"{number}.jpg"
            )
    onnx.save(CLASSIFIER, "net.onnx")
    return here / "photos"


def test_a_checkpoint_remembers_classes_and_preprocessing(photos):
    flags = (
        "--mean 0.5 --std 8 --resize 14 --batch-size 8 --epochs 30 --lr 0.03 --checkpoint c -o net"
    )
    train("net.onnx", flags, photos)
    gradc("run", "net", "--checkpoint", "c", "--inputs", photos / "red", "-o", "red.csv")
    rows = list(csv.DictReader(Path("red.csv").read_text().splitlines()))
    assert [row["class"] for row in rows] == ["red"] * 7 and rows[0]["file"] == "0.jpg"
    scores = json.loads(
        gradc("eval", "net", "--checkpoint", "c", "--data", photos, "--json").stdout
    )
    assert [row["name"] for row in scores["classes"]] == ["=blue", "green", "red"]
    assert scores["accuracy"] == 1

    gradc("export", "net", "--checkpoint", "c", "-o", "tuned.onnx")
    again = compile_model("tuned.onnx", "again", "--loss", "cross-entropy", "--batch", "1..8")
    assert json.loads(gradc("eval", again, "--data", photos, "--json").stdout) == scores
    assert (
        "other data" in train("net", "--checkpoint c --resume --mean 0.4", photos, status=1).stderr
    )


def test_augmentation_is_seeded_and_survives_a_resume(photos):
    net = compile_model(
        CLASSIFIER, ".", "--loss", "cross-entropy", "--batch", "1..4", "--train", "head"
    )

    def losses(name, flags, *later):
        for more in (flags, *later):
            train(net, f"--checkpoint {name} --metrics {name}.log {more}", photos)
        return [(line["loss"], line.get("eval_loss")) for line in metrics(f"{name}.log")]

    flags = "--augment flip,crop --eval-split 0.2 --no-shuffle --lr 0"
    whole = losses("a", f"{flags} --steps 10")
    assert losses("b", f"{flags} --steps 5 --threads 1", "--resume --steps 10") == whole
    assert whole[0][0] != whole[5][0] and whole[4][1] == whole[9][1] is not None
    assert losses("c", f"{flags} --steps 10 --seed 1")[0] != whole[0]
    assert losses("d", f"{flags.partition('crop')[2]} --steps 10")[4][1] == whole[4][1]


def test_a_flip_mirrors_about_half_the_pictures(here):
    """With one sample in a step, the loss tells which way round it was."""
    for name in "ab":
        Path("two", name).mkdir(parents=True)
    (picture := drawing(12, 12)).save("two/a/0.png")
    ImageOps.mirror(picture).save("two/b/0.png")
    net = compile_model(CLASSIFIER, ".", "--loss", "cross-entropy", "--batch", 1)
    gradc("run", net, "--inputs", "two", "-o", "out")
    logits = load_file("out")["logits"].astype(np.float64)
    plain, mirrored = np.log(np.exp(logits).sum(1)) - logits[:, 0]
    train(net, "--augment flip --no-shuffle --lr 0 --epochs 40 --metrics log", "two")
    losses = np.array([line["loss"] for line in metrics("log")[::2]])
    is_mirrored = np.isclose(losses, mirrored, atol=1e-4)
    assert 8 < is_mirrored.sum() < 32
    assert_allclose(losses[~is_mirrored], plain, atol=1e-4)


def test_damaged_and_huge_pictures_are_all_named_before_training(photos):
    drawing(200, 200).save("whole.png")
    drawing(200, 200).save("whole.jpg")
    bad = {
        "cut.png": (Path("whole.png").read_bytes()[:-900], "damaged"),
        "cut.jpg": (Path("whole.jpg").read_bytes()[:-900], "damaged"),
        "exif.png": (Path("whole.png").read_bytes()[:33] + b"\x40\0\0\0eXIfMM", "within a chunk"),
        "empty.png": (b"", "empty"),
        "page.jpg": (b"<html>", "neither"),
        "huge.png": (interlaced_png(20000, 20000), "200 million"),
        "thin.png": (interlaced_png(1, 2**31 - 1), "65535"),
    }
    for name, (contents, _) in bad.items():
        (photos / "red" / name).write_bytes(contents)
    lines = train("net.onnx", "--checkpoint c", photos, status=1).stderr.splitlines()
    for name, (_, cause) in bad.items():
        assert any(name in line and cause in line for line in lines), name
    assert not Path("c").exists()


def test_folders_that_are_not_what_they_should_be(photos, mlp):
    assert (
        "folder for each class"
        in train("net.onnx", "--loss cross-entropy", photos / "red/more", status=1).stderr
    )
    Path("set").mkdir()
    for part in ("train", "val"):
        Path("set", part).symlink_to(photos)
    assert "set/train" in train("net.onnx", "", "set", status=1).stderr
    assert "1 or 3 channels" in train(mlp, "", photos, status=1).stderr
    assert "folder of pictures" in train(mlp, "--augment flip", status=1).stderr
    assert "folder of pictures" in train(mlp, "--mean 0.5", status=1).stderr
    assert "'turn'" in refusal("train", mlp, "--data", photos, "--augment", "turn", status=2)
    (photos / "yellow").symlink_to(photos / "red")
    assert "--classes 4" in train("net.onnx", "", photos, status=1).stderr
    (photos / "red/loop").symlink_to(photos / "red")
    assert "circle" in train("net.onnx", "", photos, status=1).stderr
