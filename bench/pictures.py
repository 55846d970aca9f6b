"""What it costs to train from JPEG files, and not from tensors."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from bench import samples
from bench.job_data import shuffled
from bench.programs import BIN, gradc

COUNT, BATCH, MANY_TIMES = 256, 16, 16


def write_photos(folder: Path) -> None:
    """Clip art with a camera's noise, at the usual size of ImageNet's pictures."""
    paths, labels = shuffled([samples.small_pictures(name) for name in samples.SUBJECTS], COUNT)
    random = np.random.default_rng(0)
    for number, (path, label) in enumerate(zip(paths, labels, strict=True)):
        drawing = np.asarray(Image.open(path).convert("RGBA").convert("RGB").resize((500, 375)))
        noisy = np.clip(drawing + random.normal(0, 12, drawing.shape), 0, 255).astype(np.uint8)
        (file := folder / "few" / str(label) / f"{number}.jpg").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(noisy).save(file, quality=90)
        (folder / "many" / str(label)).mkdir(parents=True, exist_ok=True)
        for copy in range(MANY_TIMES):
            (folder / "many" / str(label) / f"{number}-{copy}.jpg").symlink_to(file)
    pictures = np.stack([samples.picture(path, 224) for path in paths])
    np.savez(folder / "ready.npz", image=pictures, labels=labels)


def seconds_and_peak(folder: Path, data: str, *flags: object) -> tuple[float, float]:
    (checkpoint := folder / "tuned").unlink(missing_ok=True)
    command = [
        BIN / "gradc",
        "train",
        folder / "net",
        "--data",
        folder / data,
        *flags,
        "--checkpoint",
        checkpoint,
    ]
    began, peak = time.perf_counter(), 0.0
    quiet = subprocess.DEVNULL
    with subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet) as process:
        while process.poll() is None:
            # The kernel's own record of a child's peak starts at its parent's size.
            status = Path(f"/proc/{process.pid}/status").read_text()
            if "VmHWM:" in status:
                peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
            time.sleep(0.02)
    if process.returncode != 0:
        raise RuntimeError(f"{' '.join(map(str, command))} failed")
    return time.perf_counter() - began, peak


def table(folder: Path, rounds: int) -> Iterator[list[str]]:
    write_photos(folder)
    samples.export_resnet(folder / "net.onnx", 224)
    flags = [
        "--classes",
        len(samples.SUBJECTS),
        "--loss",
        "cross-entropy",
        "--batch",
        f"1..{BATCH}",
    ]
    gradc("compile", folder / "net.onnx", "-o", folder / "net", *flags)
    augment = ["--augment", "flip,crop"]
    turns = [
        (seconds_and_peak(folder, "ready.npz"), seconds_and_peak(folder, "few", *augment))
        for _ in range(rounds)
    ]
    ready, decoded = (
        median(seconds for seconds, _ in column) for column in zip(*turns, strict=True)
    )
    many = seconds_and_peak(folder, "many", *augment, "--steps", COUNT // BATCH)[1]
    yield ["data", f"s for {COUNT} pictures", "times the first", "peak MB"]
    yield ["a file of tensors", f"{ready:.2f}", "1.00", f"{turns[0][0][1]:.0f}"]
    yield [
        "JPEG files, augmented",
        f"{decoded:.2f}",
        f"{decoded / ready:.2f}",
        f"{turns[0][1][1]:.0f}",
    ]
    yield [f"the same, of {COUNT * MANY_TIMES:,} files", "", "", f"{many:.0f}"]
