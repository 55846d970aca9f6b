"""Whether the speed holds away from the main table: in other builds, and for other models."""

import json
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any

from bench import standings
from bench.comparison import Options, compare, compile_command, turns_command
from bench.markdown import code, rounded, table
from bench.prepare import prepare, prepare_ranged
from bench.programs import THREADS, has_feature, peak_gflops
from bench.trainers import Measurement, Trainer
from bench.workloads import DENSE, OUTSIDE, Workload

LARGE = {name: DENSE[name] for name in ("resnet18", "minilm", "distilgpt2", "smollm_lora")}
WORKLOADS = LARGE | OUTSIDE
BUILT_FOR_AVX2 = LARGE["distilgpt2"]


def measure_variants(workload: Workload, options: Options, avx2: bool) -> dict[str, Any]:
    prepared = prepare(workload, options.cache)
    model = prepared / "model.onnx"
    ranged_model, ranges = prepare_ranged(workload, options.cache)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.cache)))
        fixed, ranged = scratch / "fixed", scratch / "ranged"
        trainers = {
            "fixed": Trainer(turns_command(fixed), compile_command(workload, model, fixed)),
            "one thread": Trainer(turns_command(fixed, "--threads", 1)),
            "ranged": Trainer(
                turns_command(ranged), compile_command(workload, ranged_model, ranged, *ranges)
            ),
            "half batch": Trainer(turns_command(ranged, "--dim", f"batch={workload.batch // 2}")),
        }
        peaks = {"all threads": ("peak", THREADS), "one thread": ("peak", 1)}
        if avx2:
            command = compile_command(workload, model, scratch / "avx2", "--cpu", "x86-64-v3")
            trainers["avx2"] = Trainer(turns_command(scratch / "avx2"), command)
            peaks["avx2"] = ("avx2", THREADS)
        for trainer in trainers.values():
            stack.enter_context(trainer).start(steps=1)

        gflops: dict[str, list[float]] = {name: [] for name in peaks}
        for _ in range(options.rounds):
            for trainer in trainers.values():
                trainer.take_turn()
            for name, arguments in peaks.items():
                gflops[name].append(peak_gflops(*arguments))
    return {
        "flops": json.loads((prepared / "facts.json").read_text())["work"]["flops"],
        "peaks": gflops,
        "variants": {name: asdict(one.measurement) for name, one in trainers.items()},
    }


def measure(workload: Workload, options: Options) -> dict[str, Any]:
    if workload in OUTSIDE.values():
        return compare(workload, options)
    return measure_variants(workload, options, workload == BUILT_FOR_AVX2 and has_feature("avx2"))


class Variants:
    """One workload's, from what measure_variants() returned."""

    def __init__(self, name: str, data: dict[str, Any]) -> None:
        runs = {variant: Measurement(**one) for variant, one in data["variants"].items()}
        self.name = name
        self.flops: float = data["flops"]
        self.errors = {variant: one.error for variant, one in runs.items() if one.error}
        self.ms = {variant: one.step_ms for variant, one in runs.items() if not one.error}
        self.peak: dict[str, float] = {key: median(one) for key, one in data["peaks"].items()}


def ranged_table(rows: list[Variants]) -> str:
    lines = [["ms a step", "fixed", "ranged", "cost", "half the batch", "share"]]
    for row in rows:
        if {"fixed", "ranged", "half batch"} <= row.ms.keys():
            fixed, ranged, half = row.ms["fixed"], row.ms["ranged"], row.ms["half batch"]
            cost, share = ranged / fixed - 1, half / ranged
            whole = [rounded(fixed), rounded(ranged), f"{cost:+.1%}"]
            halved = [rounded(half), f"{share:.0%}"]
            lines.append([row.name, *whole, *halved])
    return table(lines)


def threads_table(rows: list[Variants]) -> str:
    ratios = ["speed-up", "the peak's", "share"]
    lines = [["ms a step", "one thread", "all threads", *ratios]]
    for row in rows:
        if {"fixed", "one thread"} <= row.ms.keys():
            one, many = row.ms["one thread"], row.ms["fixed"]
            ours, peak = one / many, row.peak["all threads"] / row.peak["one thread"]
            scaling = [f"{value:.2f}{standings.TIMES}" for value in (ours, peak)]
            lines.append([row.name, rounded(one), rounded(many), *scaling, f"{ours / peak:.0%}"])
    return table(lines)


def avx2_table(rows: list[Variants]) -> str:
    rates = ["GFLOP/s", "AVX2 peak", "share"]
    lines = [["`--cpu x86-64-v3`", "ms a step", *rates]]
    for row in rows:
        if "avx2" in row.ms:
            rate, peak = row.flops / row.ms["avx2"] / 1e6, row.peak["avx2"]
            share = f"{rate / peak:.0%}"
            lines.append([row.name, *map(rounded, (row.ms["avx2"], rate, peak)), share])
    return table(lines) if len(lines) > 1 else "No AVX2 build was measured."


def failures(rows: list[Variants]) -> str:
    return "\n".join(
        f"- gradc fails on {row.name}, {variant}: {code(error)}"
        for row in rows
        for variant, error in row.errors.items()
    )


def render(results: dict[str, Any]) -> str:
    parts = []
    if varied := [Variants(name, data) for name, data in results.items() if "variants" in data]:
        parts += [part(varied) for part in (avx2_table, ranged_table, threads_table, failures)]
    if others := standings.standings_of({n: d for n, d in results.items() if "trainers" in d}):
        parts += [standings.step_table(others), standings.failures(others)]
    return "\n\n".join(filter(None, parts))
