"""PyTorch modules: `export` writes one for gradc to train, and `wrap` compiles parts in place."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from torch import nn
from torch._subclasses import FakeTensorMode

from gradc._command import find_gradc
from gradc._program import PathLike
from gradc.torch import _versions as _versions
from gradc.torch._aten import ATEN
from gradc.torch._dispatch import Dispatcher, dispatcher_of
from gradc.torch._export import export

__all__ = ["ATEN", "Entry", "export", "report", "unwrap", "wrap"]

_Module = TypeVar("_Module", bound=nn.Module)


@dataclass(frozen=True)
class Entry:
    compiled: bool
    """Whether every call of the module so far ran as one compiled program of its own."""
    reason: str
    """Why not. Empty if it did."""


def wrap(model: _Module, *, max_variants: int = 8, cache_dir: PathLike | None = None) -> _Module:
    """Runs the largest parts of the model that can be compiled, and leaves the rest as it is.

    Changes the model in place, and returns it. Each part is compiled when it is first called, and
    again for other shapes, modes or arguments, up to `max_variants` times.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"wrap takes a torch.nn.Module, not {type(model).__name__}")
    find_gradc()
    # PyTorch 2.10 keeps a pointer into the first thread that traces, and crashes once that thread
    # has ended. So let it be this one, and not a worker that happens to make the first call.
    with FakeTensorMode():
        pass
    cache = None if cache_dir is None else Path(cache_dir).absolute()
    for module in unwrap(model).modules():
        if _has_forward(module):
            vars(module)["forward"] = Dispatcher(module, cache, max_variants)
    return model


def unwrap(model: _Module) -> _Module:
    """Undoes `wrap`."""
    for module in model.modules():
        if dispatcher := dispatcher_of(module):
            dispatcher.remove()
    return model


def report(model: nn.Module) -> dict[str, Entry]:
    """An entry for each path of `named_modules`. The model itself has the path ""."""
    entries: dict[str, Entry] = {}
    hosts: dict[str, str | None] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        host = hosts[path.rpartition(".")[0]] if path else None
        entries[path] = _entry(module, host)
        dispatcher = dispatcher_of(module)
        hosts[path] = path if dispatcher and dispatcher.compiled_variants() else host
    return entries


def _has_forward(module: nn.Module) -> bool:
    return "forward" in vars(module) or type(module).forward is not nn.Module.forward


def _entry(module: nn.Module, host: str | None) -> Entry:
    dispatcher = dispatcher_of(module)
    compiled = dispatcher.compiled_variants() if dispatcher else 0
    if dispatcher and dispatcher.reasons:
        reasons = "; ".join(dispatcher.reasons)
        return Entry(False, f"only some calls are compiled: {reasons}" if compiled else reasons)
    if compiled:
        return Entry(True, "")
    if host is not None:
        return Entry(False, f"it is part of the compiled {repr(host) if host else 'model'}")
    if not _has_forward(module):
        return Entry(False, "it is a container")
    return Entry(False, "it has not been called" if dispatcher else "it is not wrapped")
