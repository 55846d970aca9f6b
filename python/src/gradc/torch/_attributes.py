import enum
from collections.abc import Callable
from types import FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_PLAIN = (NoneType, bool, int, float, str, bytes, enum.Enum, np.generic, torch.dtype, torch.device)
# What every module has, and the lists in which a recurrent layer repeats its parameters.
_BOOKKEEPING = {*vars(nn.Module()), "forward", "_flat_weights", "_flat_weight_refs"} - {"training"}
_MAX_DEPTH = 4
_MAX_ITEMS = 256


def is_plain(value: object) -> bool:
    return isinstance(value, _PLAIN)


class Attributes:
    """The Python values in a module and its submodules, which a trace takes for constants."""

    def __init__(self, modules: dict[str, nn.Module]) -> None:
        self._modules = modules
        self._seen: dict[int, object] = {}
        self._containers: list[Any] = []
        self.tensors: set[int] = set()
        """The identities of those that are within other values."""
        self.key = tuple(
            (path, type(each), self._of_module(each)) for path, each in modules.items()
        )

    def _of_module(self, module: nn.Module) -> tuple[tuple[str, object], ...]:
        values = [
            (name, self._of(value, 0))
            for name, value in vars(module).items()
            if name not in _BOOKKEEPING and not isinstance(value, Tensor)
        ]
        tables: Any = (module._parameters, module._buffers, module._modules, vars(module))
        parts = [
            (name, "part")
            for table in tables
            for name, value in table.items()
            if isinstance(value, Tensor | nn.Module)
        ]
        return (*values, *parts)

    def _of(self, value: Any, depth: int) -> object:
        if isinstance(value, _PLAIN):
            return type(value), value
        if id(value) not in self._seen:
            self._seen[id(value)] = id(value)  # For one that contains itself.
            self._seen[id(value)] = self._of_object(value, depth)
        return self._seen[id(value)]

    def _of_object(self, value: Any, depth: int) -> object:
        if isinstance(value, Tensor):
            self.tensors.add(id(value))
            return id(value), 0 if value.is_inference() else value._version
        if isinstance(value, np.ndarray):
            return value.shape, hash(value.tobytes()) if value.size <= _MAX_ITEMS else id(value)
        if depth >= _MAX_DEPTH or isinstance(value, type | FunctionType | ModuleType):
            return id(value)
        if isinstance(value, list | tuple | set | frozenset | dict):
            if isinstance(value, list | set | dict):
                self._containers.append(value)
            if len(value) > _MAX_ITEMS:
                return id(value), len(value)
            if isinstance(value, dict):
                return tuple((key, self._of(item, depth + 1)) for key, item in value.items())
            return tuple(self._of(item, depth + 1) for item in value)
        if isinstance(value, nn.Module):
            return id(value), value.training
        if isinstance(fields := getattr(value, "__dict__", None), dict) and fields:
            return type(value), self._of(fields, depth + 1)
        return id(value)

    def first_change(self, later: "Attributes") -> str | None:
        for (path, _, old), (_, _, new) in zip(self.key, later.key, strict=True):
            if difference := set(old) ^ set(new):
                return f"{path}.{min(name for name, _ in difference)}".removeprefix(".")
        return None

    def snapshot(self) -> Callable[[], None]:
        """Returns a function that undoes any later change."""
        containers = list(self._containers)
        for module in self._modules.values():
            # Hooks too: a module that adds some on its first call notes that in an attribute.
            tables = [vars(module).get(name) for name in _BOOKKEEPING]
            containers += [vars(module), *(t for t in tables if isinstance(t, dict | set | list))]
        copies = [dict(each) if isinstance(each, dict) else list(each) for each in containers]

        def restore() -> None:
            for container, copy in zip(containers, copies, strict=True):
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(copy)

        return restore
