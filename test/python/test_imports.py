"""No module of the Python package or of the benchmarks imports itself by way of others."""

import ast
import graphlib
from pathlib import Path

import pytest

from harness import ROOT


def imports_in(package: Path) -> dict[str, set[str]]:
    """The modules of the package that each one names, also in a function or only for types."""
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for path in package.rglob("*.py")
    }
    modules = {name.removesuffix(".__init__") for name in files}
    graph: dict[str, set[str]] = {}
    for name, path in files.items():
        named = graph[name.removesuffix(".__init__")] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                named |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                above = name.split(".")[: -node.level]
                source = ".".join([*above, *filter(None, [node.module])])
                for alias in node.names:
                    member = f"{source}.{alias.name}"
                    is_native = any(package.parent.glob(member.replace(".", "/") + ".pyi"))
                    named.add(member if member in modules or is_native else source)
        named &= modules
    return graph


@pytest.mark.parametrize("package", ["python/src/gradc", "bench"])
def test_there_is_no_cycle(package):
    graph = imports_in(ROOT / package)
    assert any(graph.values())
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    "back", ["import p.a", "from p import a", "from .a import f", "def f():\n    from . import a"]
)
def test_a_cycle_is_found(back, tmp_path):
    (tmp_path / "p").mkdir()
    (tmp_path / "p/a.py").write_text("from p.b import f")
    (tmp_path / "p/b.py").write_text(back)
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports_in(tmp_path / "p")).prepare()
