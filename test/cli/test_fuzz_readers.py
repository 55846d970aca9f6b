"""A short, seeded run of the fuzzer. For a long one, give fuzz-readers the same seeds by hand."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cli.test_tensor_files import idx
from harness import BUILD, execute, save_tensors

FUZZER = BUILD / "test/bin/fuzz-readers"


@pytest.mark.skipif(not FUZZER.exists(), reason="libFuzzer needs a build with Clang")
def test_readers_survive_damaged_files(here, mlp):
    seeds = here / "seeds"
    seeds.mkdir()
    array = np.arange(6).reshape(2, 3)
    np.save(seeds / "fortran.npy", np.asfortranarray(array.astype(">f2")))
    np.savez(seeds / "stored.npz", a=array, b=array > 2)
    np.savez_compressed(seeds / "deflated.npz", a=array)
    (seeds / "idx").write_bytes(idx(array.astype("i2")))
    (seeds / "idx.gz").write_bytes(gzip.compress(idx(array.astype("u1")), mtime=0))
    save_tensors({"x": array, "empty": np.zeros((0, 2))}, seeds / "safetensors")
    save_tensors({"x": array, "x.lengths": np.array([0, 2])}, seeds / "ragged")
    (exif := Image.Exif())[0x112] = 6
    for ending in ("jpg", "png"):
        Image.new("RGB", (40, 23), "red").save(seeds / f"turned.{ending}", exif=exif)
    (seeds / "csv").write_text('Fish\n;a;b;Kind\n0;1,5;"1.200,5";pike\n1;2e3;TRUE;"é"\n')
    (seeds / "utf-16").write_text("1,2\r\n3.5,4\r\n", "utf-16")
    shutil.copy(Path(__file__).parent / "ort/halfway.ckpt", seeds)
    (seeds / "edits").write_bytes(b"\x40\x019")
    shutil.copy(mlp / "model.export", seeds)
    done = execute(FUZZER, "-seed=1", "-runs=8000", "-malloc_limit_mb=256", "-timeout=20", seeds)
    assert "Done 8000 runs" in done.stderr
