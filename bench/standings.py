"""What the measurements of gradc and its peers come to, and the tables that show it."""

from collections.abc import Callable
from statistics import geometric_mean, median
from typing import Any

from bench.comparison import PEERS
from bench.markdown import code, rounded, table
from bench.trainers import Measurement
from bench.workloads import DENSE

TITLES = {"gradc": "gradc"} | PEERS
TIMES = "\N{MULTIPLICATION SIGN}"


class Standing:
    """One workload's, from what comparison.compare() returned."""

    def __init__(self, name: str, data: dict[str, Any]) -> None:
        self.name = name
        self.warm: bool = data["warm"]
        self.trainers = {name: Measurement(**one) for name, one in data["trainers"].items()}
        self.ours = self.trainers["gradc"]
        self.peers = {n: one for n, one in self.trainers.items() if n in PEERS and not one.error}
        self.comparable = bool(self.peers) and not self.ours.error
        self.gflops: float = median(data["limits"]["gflops"])
        self.gbps: float = median(data["limits"]["gbps"])
        self.floor_ms: float = (data["flops"] / self.gflops + data["bytes"] / self.gbps) / 1e6

    @property
    def fastest_ms(self) -> float:
        return min(peer.step_ms for peer in self.peers.values())

    @property
    def speed_up(self) -> float:
        return self.fastest_ms / self.ours.step_ms

    @property
    def memory_share(self) -> float:
        return self.ours.peak_rss_bytes / min(peer.peak_rss_bytes for peer in self.peers.values())


def standings_of(results: dict[str, Any]) -> list[Standing]:
    return [Standing(name, data) for name, data in results.items()]


def trainer_table(
    rows: list[Standing],
    title: str,
    cell: Callable[[Measurement], float],
    more: dict[str, Callable[[Standing], str]],
) -> str:
    """A column for each trainer, and then `more`, which need gradc and a peer."""
    names = [name for name in TITLES if any(name in row.trainers for row in rows)]

    def text(one: Measurement | None) -> str:
        return "" if one is None else "fails" if one.error else rounded(cell(one))

    body = [
        [row.name]
        + [text(row.trainers.get(name)) for name in names]
        + [column(row) if row.comparable else "" for column in more.values()]
        for row in rows
    ]
    return table([[title, *(TITLES[name] for name in names), *more], *body])


def step_table(rows: list[Standing]) -> str:
    columns: dict[str, Callable[[Standing], str]] = {
        "floor": lambda row: rounded(row.floor_ms),
        "floor / gradc": lambda row: f"{row.floor_ms / row.ours.step_ms:.0%}",
        "speed-up": lambda row: f"{row.speed_up:.2f}{TIMES}",
    }
    return trainer_table(rows, "ms a step", lambda one: one.step_ms, columns)


def memory_table(rows: list[Standing]) -> str:
    columns: dict[str, Callable[[Standing], str]] = {
        "gradc / smallest peer": lambda row: f"{row.memory_share:.0%}",
    }
    return trainer_table(rows, "peak MB", lambda one: one.peak_rss_bytes / 1e6, columns)


def first_step_table(rows: list[Standing]) -> str:
    columns: dict[str, Callable[[Standing], str]] = {
        "`gradc compile` alone": lambda row: rounded(row.ours.compile_seconds),
    }
    text = trainer_table(rows, "s to the first step", lambda one: one.first_step_seconds, columns)
    if warm := [row.name for row in rows if row.warm and "torch-compile" in row.trainers]:
        which = "" if len(warm) == len(rows) else f" for {', '.join(warm)}"
        text += (
            f"\n\ntorch.compile had the caches of an earlier run{which}, so those times are not"
            " from a cold start and leave out most of its compiling."
        )
    return text


def mean_speed_up(rows: list[Standing]) -> str:
    ratios = [
        min(times) / row.ours.step_ms
        for row in rows
        if row.name in DENSE and row.comparable
        if (times := [peer.step_ms for name, peer in row.peers.items() if name != "onnxruntime"])
    ]
    if not ratios:
        return ""
    which = "the" if len(ratios) == len(DENSE) else f"only {len(ratios)} of the"
    return (
        f"On {which} {len(DENSE)} dense workloads, the geometric mean of the speed-up over the best"
        f" of PyTorch and JAX is **{geometric_mean(ratios):.2f}{TIMES}**."
    )


def limits(rows: list[Standing]) -> str:
    def span(values: list[float]) -> str:
        return " to ".join(dict.fromkeys(f"{value:.0f}" for value in (min(values), max(values))))

    return (
        f"The peak was {span([row.gflops for row in rows])} GFLOP/s, and memory moved"
        f" {span([row.gbps for row in rows])} GB/s."
    )


def failures(rows: list[Standing]) -> str:
    return "\n".join(
        f"- {TITLES[name]} fails on {row.name}: {code(one.error)}"
        for row in rows
        for name, one in row.trainers.items()
        if one.error
    )


def render(results: dict[str, Any]) -> str:
    rows = standings_of(results)
    parts = [limits, step_table, mean_speed_up, failures, memory_table, first_step_table]
    return "\n\n".join(text for part in parts if (text := part(rows)))
