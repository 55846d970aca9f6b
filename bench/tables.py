"""Every table: how to measure it, and how to show it."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from bench import chart, comparison, generality, markdown, precision, standings, whole_jobs
from bench.comparison import Options
from bench.job_data import JOBS
from bench.results import Results, write_whole
from bench.workloads import DENSE, SPARSE


@dataclass(frozen=True)
class ByWorkload:
    """A table whose workloads are measured, and saved, one at a time."""

    workloads: dict[str, Any]
    measure_one: Callable[[Any, Options], dict[str, Any]]
    render_all: Callable[[dict[str, Any]], str]

    def measure(self, options: Options, wanted: Sequence[str]) -> Iterator[Any]:
        for name, workload in self.workloads.items():
            if not wanted or name in wanted:
                comparison.note(name)
                yield {name: self.measure_one(workload, options)}

    def in_order(self, data: Any) -> dict[str, Any]:
        return {name: data[name] for name in self.workloads if name in data}

    def render(self, data: Any) -> str:
        return self.render_all(self.in_order(data))

    def is_whole(self, data: Any) -> bool:
        compared = [one["trainers"].keys() for one in data.values() if "trainers" in one]
        return data.keys() >= self.workloads.keys() and all(
            names >= comparison.PEERS.keys() for names in compared
        )


@dataclass(frozen=True)
class Plain:
    """A table whose rows a function yields as text. Its module is slow to load."""

    module: str
    function: str = "table"

    def measure(self, options: Options, _: Sequence[str]) -> Iterator[Any]:
        rows = getattr(import_module(f"bench.{self.module}"), self.function)
        with tempfile.TemporaryDirectory(dir=options.cache) as folder:
            yield list(rows(Path(folder), options.rounds))

    def render(self, data: Any) -> str:
        return markdown.table(data)

    def is_whole(self, data: Any) -> bool:
        return not all(any(cell.startswith("skipped") for cell in row) for row in data[1:])


MAIN = ByWorkload(DENSE | SPARSE, comparison.compare, standings.render)
TABLES: dict[str, ByWorkload | Plain] = {
    "jobs": ByWorkload({name: name for name in JOBS}, whole_jobs.measure, whole_jobs.render),
    "padding": Plain("padding"),
    "pictures": Plain("pictures"),
    "pages": Plain("page_jobs"),
    "peers": MAIN,
    "generality": ByWorkload(generality.WORKLOADS, generality.measure, generality.render),
    "precision": ByWorkload(precision.WORKLOADS, precision.measure, precision.render),
    "products": Plain("products"),
    "wrapped": Plain("wrapped"),
    "split": Plain("wrapped", "split_table"),
    "passes": Plain("fusions", "passes"),
    "sequence-length": Plain("fusions", "sequence_length"),
    "sparse-tables": Plain("fusions", "sparse_tables"),
    "scaled-sum": Plain("fusions", "scaled_sum"),
    "scaling": Plain("scaling"),
    "ranks": Plain("ranks"),
    "budgets": Plain("memory", "budgets"),
    "memory": Plain("small_devices", "budgets"),
    "four-bits": Plain("small_devices", "four_bits"),
    "large-model": Plain("memory", "large_model"),
    "browser": Plain("browser"),
    "ptxas": Plain("ptxas"),
}
ON_THE_PAGE = [
    "jobs",
    "padding",
    "pictures",
    "peers",
    "generality",
    "products",
    "passes",
    "sequence-length",
    "budgets",
    "memory",
    "four-bits",
    "browser",
    "ptxas",
]


def render(name: str, results: Results) -> str:
    return (
        f"Measured on {results[name]['machine']}.\n\n{TABLES[name].render(results[name]['data'])}"
    )


def publish(results: Results, page: Path) -> None:
    """Rewrites the page's tables, but only with whole ones, so that no losing row goes missing."""
    text = page.read_text(encoding="utf-8")
    shown = [name for name in ON_THE_PAGE if name in results]
    whole = [name for name in shown if TABLES[name].is_whole(results[name]["data"])]
    for name in shown:
        if name not in whole:
            comparison.note(f"{page} keeps its table '{name}', since this one is not whole")
    for name in whole:
        part = render(name, results)
        if TABLES[name] is MAIN:
            part += f"\n\n![Each trainer's speed on each workload]({page.stem}.svg)"
        text = markdown.replace_part(text, name, part)
    for name in whole:
        if TABLES[name] is MAIN:
            rows = standings.standings_of(MAIN.in_order(results[name]["data"]))
            write_whole(page.with_suffix(".svg"), chart.draw(rows, results[name]["machine"]))
    if whole:
        write_whole(page, text)
        comparison.note(f"rewrote {', '.join(whole)} in {page}")
