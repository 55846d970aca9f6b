"""The example call, as a flat list of tensors that each have a name and dynamic axes."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from gradc._errors import Error


class Example:
    def __init__(
        self,
        model: nn.Module,
        args: Any,
        kwargs: Mapping[str, Any] | None,
        input_names: Sequence[str] | None,
        dynamic_shapes: Any,
        dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None,
    ) -> None:
        args = tuple(args) if isinstance(args, tuple | list) else (args,)
        if not kwargs and args and isinstance(args[-1], dict):
            args, kwargs = args[:-1], args[-1]
        self._signature = inspect.signature(model.forward)
        self._positional = len(args)
        named = self._by_name(args, dict(kwargs or {}))
        self._keywords = list(named)[len(named) - len(kwargs or {}) :]
        places, self._spec = pytree.tree_flatten_with_path(named)
        self._leaves = [leaf for _, leaf in places]
        paths = [path for path, leaf in places if isinstance(leaf, Tensor)]

        self.tensors = [leaf.detach() for leaf in self._leaves if isinstance(leaf, Tensor)]
        given = list(input_names or ())
        if len(given) > len(paths):
            raise Error(f"there are {len(given)} input_names for {len(paths)} input tensors")
        self.names = given + ["_".join(map(str, _keys(path))) for path in paths[len(given) :]]
        self.axes: list[Any]
        if dynamic_shapes is not None:
            shapes = self._shapes_by_name(dynamic_shapes, named)
            self.axes = [_follow(shapes, path) for path in paths]
        else:
            self.axes = [_named_axes((dynamic_axes or {}).get(name)) for name in self.names]

    def _by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Keywords come in the order of the signature, which is the order of `input_names`."""
        self._signature.bind(*args, **kwargs)
        declared = [name for name in self._signature.parameters if name in kwargs]
        positional = dict(self._signature.bind_partial(*args).arguments)
        return positional | {name: kwargs[name] for name in declared} | kwargs

    def _shapes_by_name(self, shapes: Any, named: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(shapes, Mapping):
            if len(shapes) != len(named):
                raise Error(f"dynamic_shapes has {len(shapes)} entries for {len(named)} arguments")
            return dict(zip(named, shapes, strict=True))
        by_name = dict(shapes)
        for name, parameter in self._signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                by_name |= by_name.pop(name, {})
        if unknown := by_name.keys() - named.keys():
            raise Error(f"dynamic_shapes names '{min(unknown)}', which is not among {list(named)}")
        return by_name

    def call(self, model: nn.Module, tensors: Sequence[Tensor]) -> Any:
        """Calls the model with these in place of the example's tensors."""
        supply = iter(tensors)
        leaves = [next(supply) if isinstance(leaf, Tensor) else leaf for leaf in self._leaves]
        named = pytree.tree_unflatten(leaves, self._spec)
        keywords = {name: named.pop(name) for name in self._keywords}
        return model(*inspect.BoundArguments(self._signature, named).args, **keywords)


def _keys(path: pytree.KeyPath) -> Iterator[Any]:
    for entry in path:
        assert dataclasses.is_dataclass(entry)
        (field,) = dataclasses.fields(entry)
        yield getattr(entry, field.name)


def _follow(shapes: Any, path: pytree.KeyPath) -> Any:
    for key in _keys(path):
        if shapes is None:
            break
        shapes = shapes.get(key) if isinstance(shapes, Mapping) else shapes[key]
    return shapes


def _named_axes(axes: Mapping[int, str] | Sequence[int] | None) -> Any:
    if axes is None or isinstance(axes, Mapping):
        return axes and dict(axes)
    return dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
