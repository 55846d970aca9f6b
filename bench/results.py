"""Raw measurements by table, each with the machine that it comes from, and their files."""

import json
import platform
import re
from pathlib import Path
from typing import Any

from bench.programs import THREADS, has_feature

FORMAT, VERSION = "gradc-benchmarks", 1

# For each table, its "machine" and its "data".
Results = dict[str, dict[str, Any]]


def this_machine() -> str:
    facts = dict(re.findall(r"^(.*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    processor = facts.get("model name", platform.machine())
    if "cpu family" in facts:
        processor += f" (family {facts['cpu family']}, model {facts['model']})"
    sets = {"avx512f": "AVX-512", "avx2": "AVX2", "sse2": "SSE2", "asimd": "NEON"}
    widest = next(title for feature, title in sets.items() if has_feature(feature))
    virtual = ", in a virtual machine" if has_feature("hypervisor") else ""
    return f"{THREADS} thread{'s' * (THREADS > 1)} of {processor} with {widest}{virtual}"


def merge(results: Results, newer: Results) -> None:
    """A table that has results by workload keeps those that `newer` lacks."""
    for name, table in newer.items():
        older = results.get(name)
        if older is None or not isinstance(table["data"], dict):
            results[name] = table
        elif older["machine"] == table["machine"]:
            older["data"] |= table["data"]
        else:
            raise RuntimeError(
                f"'{name}' has results from {older['machine']} and from {table['machine']}:"
                " load those of one machine"
            )


def write_whole(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f"{path.name}.unfinished")
    unfinished.write_text(text, encoding="utf-8")
    unfinished.replace(path)


def save(results: Results, path: Path) -> None:
    content = {"format": FORMAT, "version": VERSION, "tables": results}
    write_whole(path, json.dumps(content, indent=1) + "\n")


def load(path: Path) -> Results:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise RuntimeError(f"'{path}' is not JSON: {error}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise RuntimeError(f"'{path}' has no results: give a file that --save wrote")
    if content.get("version") != VERSION:
        raise RuntimeError(f"'{path}' has version {content.get('version')}, not {VERSION}")
    return dict(content["tables"])
