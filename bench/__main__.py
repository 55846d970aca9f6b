"""Measures gradc beside its peers and the machine's limits, prints the tables, and writes the whole
ones into docs/performance.md. Run nothing else meanwhile."""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from bench import results, tables
from bench.comparison import PEERS, Options, note
from bench.programs import BIN, ROOT
from bench.results import Results
from bench.tables import TABLES, ByWorkload


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    add, own = parser.add_argument, BIN.parent / "bench"
    add("--only", nargs="+", choices=TABLES, metavar="TABLE", help=f"of {', '.join(TABLES)}")
    add("--workloads", nargs="+", default=[], metavar="NAME", help="just these")
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="just these")
    add("--rounds", type=int, default=5, help="alternations to take the median of")
    add("--cache", type=Path, default=own / "cache", metavar="DIR", help="keeps the exports")
    add("--warm", action="store_true", help="also keep torch.compile's caches there, and say so")
    add("--save", type=Path, metavar="FILE", help=f"default: {own / 'results.json'}")
    add("--load", nargs="+", type=Path, default=[], metavar="FILE", help="start from these results")
    add("--page", type=Path, default=ROOT / "docs" / "performance.md", help="the page to rewrite")
    add("--no-page", action="store_true", help="only print the tables")
    arguments = parser.parse_args()

    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not arguments.only:
        arguments.only = ["peers"] if arguments.workloads or not arguments.load else []
    chosen = [TABLES[name] for name in arguments.only]
    known = [name for one in chosen if isinstance(one, ByWorkload) for name in one.workloads]
    for name in arguments.workloads:
        if name not in known:
            parser.error(f"the chosen tables have no workload '{name}', but: {', '.join(known)}")
    if arguments.only and not arguments.save:
        arguments.save = own / "results.json"
    return arguments


def load(paths: list[Path]) -> Results:
    gathered: Results = {}
    for path in paths:
        try:
            loaded = results.load(path)
            for name in loaded:
                tables.render(name, loaded)
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise RuntimeError(f"the results in '{path}' are damaged: {error!r}") from None
        results.merge(gathered, loaded)
    return gathered


def measure(gathered: Results, arguments: argparse.Namespace) -> None:
    cache, machine = arguments.cache.resolve(), results.this_machine()
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as empty:
        compile_cache = cache / "torch-compile" if arguments.warm else Path(empty)
        compile_cache.mkdir(exist_ok=True)
        options = Options(cache, compile_cache, arguments.warm, arguments.peers, arguments.rounds)
        for name in arguments.only:
            for data in TABLES[name].measure(options, arguments.workloads):
                results.merge(gathered, {name: {"machine": machine, "data": data}})
                results.save(gathered, arguments.save)


def main() -> None:
    arguments = parse()
    # As for Ctrl-C, the trainers are ended and their folders removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gathered = load(arguments.load)
    if arguments.only:
        measure(gathered, arguments)
    if arguments.save:
        results.save(gathered, arguments.save)
        note(f"saved the results in {arguments.save}")
    for name in gathered:
        print(f"\n## {name}\n\n{tables.render(name, gathered)}", flush=True)
    if not arguments.no_page:
        tables.publish(gathered, arguments.page)


try:
    main()
except (RuntimeError, OSError) as error:
    sys.exit(f"bench/run: {error}")
except KeyboardInterrupt:
    sys.exit("bench/run: interrupted")
