"""Joins the graphs of two modes into one, in which a switch chooses between them.

The nodes of the two are aligned like the lines of two texts. Each pair becomes one node, and where
its two inputs differ, a Where chooses. That is right for any alignment: a good one only saves work.
"""

import difflib
import hashlib
from collections.abc import Hashable, Iterator

import onnx_ir as ir

from gradc.torch._export.marks import ALWAYS, DOMAIN, MASK, SERIAL, TRAINING, switch
from gradc.torch._export.state import OF_STATE
from gradc.torch._meaning import RANDOM_OPS

_SCOPES = "pkg.torch.onnx.name_scopes"
# In these, a Dropout or a BatchNormalization of one mode differs from itself in another.
_BY_MODE = (SERIAL, ALWAYS, "momentum")


def overlay(base: ir.Graph, other: ir.Graph, mark: str) -> None:
    """Makes `base` compute `other` while the switch with this mark is on. Uses `other` up."""
    for node in other.all_nodes():
        if node.metadata_props.get(TRAINING) == "1":
            node.metadata_props[TRAINING] = mark
    steps = list(_aligned(list(base), list(other)))
    outputs = list(zip(base.outputs, other.outputs, strict=True))
    names = [value.name for value in base.outputs]
    for value in base.outputs:
        value.name = f"{value.name}_in_eval"
    for graph in (base, other):
        graph.outputs.clear()
        graph.remove(list(graph))
    for ours, theirs in zip(base.inputs, other.inputs, strict=True):
        theirs.replace_all_uses_with(ours)
    joined = _Joined(base, mark)
    for old, new in steps:
        if old is not None and new is not None:
            joined.add_pair(old, new)
        elif new is not None:
            joined.add_new(new)
        elif old is not None:
            joined.add(old)
    for name, (ours, theirs) in zip(names, outputs, strict=True):
        chosen = joined.choose(joined.latest(ours), joined.latest(theirs))
        if chosen.is_graph_output():
            base.append(copy := ir.node("Identity", [chosen]))
            copy.outputs[0].type, copy.outputs[0].shape = chosen.type, chosen.shape
            chosen = copy.outputs[0]
        chosen.name = name
        base.outputs.append(chosen)


def remove_repeats(graph: ir.Graph) -> None:
    joined = _Joined(graph, "")
    nodes = list(graph)
    graph.remove(nodes)
    for node in nodes:
        joined.add(node)


class _Joined:
    """A graph that is filled in order, and computes nothing twice."""

    def __init__(self, graph: ir.Graph, mark: str) -> None:
        self._graph = graph
        self._mark = mark
        self._known: dict[Hashable, ir.Node] = {}
        self._new_dropouts: set[ir.Node] = set()
        self._became: dict[ir.Value, ir.Value] = {}

    def latest(self, value: ir.Value) -> ir.Value:
        return self._became.get(value, value)

    def add(self, node: ir.Node) -> ir.Node:
        if _is_pure(node) and not any(value.is_graph_output() for value in node.outputs):
            earlier = self._known.setdefault(_computation(node), node)
            if earlier is not node:
                self._replace(node, earlier)
                return earlier
        self._graph.append(node)
        return node

    def add_new(self, node: ir.Node) -> None:
        if node.op_type == "Dropout":
            self._new_dropouts.add(node)
        self.add(node)

    def add_pair(self, old: ir.Node, new: ir.Node) -> None:
        if not _reads_only_shape(old):
            for at, (ours, theirs) in enumerate(zip(old.inputs, new.inputs, strict=True)):
                if ours is not None and theirs is not None:
                    old.replace_input_with(at, self.choose(ours, theirs))
        if old.metadata_props.get(TRAINING) == "0":
            old.metadata_props[TRAINING] = new.metadata_props[TRAINING]
            old.attributes.update(new.attributes)
        self._replace(new, self.add(old))

    def choose(self, ours: ir.Value, theirs: ir.Value) -> ir.Value:
        """A value that is `theirs` while the switch is on, and `ours` otherwise."""
        if self._is_when_off(theirs, ours):
            return theirs
        if _switched_to(ours) is theirs:
            return ours
        on = self.add(switch(self._mark)).outputs[0]
        if ours.dtype == ir.DataType.BOOL:  # ONNX Runtime has no Where for these.
            off = self._op("Not", on, like=on)
            parts = self._op("And", on, theirs, like=ours), self._op("And", off, ours, like=ours)
            return self._op("Or", *parts, like=ours)
        return self._op("Where", on, theirs, ours, like=ours)

    def _is_when_off(self, theirs: ir.Value | None, ours: ir.Value) -> bool:
        """A Dropout that only the new mode has is itself off with the switch."""
        node = theirs.producer() if theirs else None
        if theirs is ours or theirs is None or node is None:
            return theirs is ours
        if node in self._new_dropouts:
            return theirs.index() == 0 and self._is_when_off(node.inputs[0], ours)
        if node.op_type != "Mul" or theirs.shape is None or theirs.shape != ours.shape:
            return False
        orders = node.inputs, node.inputs[::-1]
        return any(self._is_mask(mask) and self._is_when_off(x, ours) for x, mask in orders)

    def _is_mask(self, value: ir.Value | None) -> bool:
        node = value.producer() if value else None
        return node is not None and node in self._new_dropouts and MASK in node.attributes

    def _op(self, op_type: str, *inputs: ir.Value, like: ir.Value) -> ir.Value:
        node = ir.node(op_type, inputs)
        node.outputs[0].type, node.outputs[0].shape = like.type, like.shape
        return self.add(node).outputs[0]

    def _replace(self, node: ir.Node, by: ir.Node) -> None:
        for value, replacement in zip(node.outputs, by.outputs, strict=True):
            value.replace_all_uses_with(replacement)
            self._became[value] = replacement
        node.resize_inputs(0)


def _switched_to(value: ir.Value) -> ir.Value | None:
    """What an earlier switch makes of the value. It is on whenever a later one is."""
    node = value.producer()
    if node is None or node.op_type != "Where" or node.inputs[0] is None:
        return None
    condition = node.inputs[0].producer()
    return node.inputs[1] if condition is not None and condition.op_type == "Switch" else None


def _aligned(
    old: list[ir.Node], new: list[ir.Node]
) -> Iterator[tuple[ir.Node | None, ir.Node | None]]:
    yield from ((node, None) for node in old if _is_constant(node))
    yield from ((None, node) for node in new if _is_constant(node))
    old, new = ([node for node in nodes if not _is_constant(node)] for nodes in (old, new))
    numbers: dict[Hashable, int] = {}
    lines = [[numbers.setdefault(_look(n), len(numbers)) for n in nodes] for nodes in (old, new)]
    matcher = difflib.SequenceMatcher(None, lines[0], lines[1], autojunk=False)
    for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        olds, news = old[old_start:old_end], new[new_start:new_end]
        if kind == "equal":
            yield from zip(olds, news, strict=True)
        else:
            yield from ((node, None) for node in olds)
            yield from ((None, node) for node in news)


def _look(node: ir.Node) -> Hashable:
    """Equal for nodes that may be a pair. Those that compute with sizes never are, since a shape
    must not depend on the switch. They are joined where they compute the same."""
    values = [value for value in (*node.inputs, *node.outputs) if value is not None]
    is_typed = all(value.dtype is not None and value.shape is not None for value in values)
    has_floats = any(value.dtype and value.dtype.is_floating_point() for value in values)
    if _has_subgraph(node) or not is_typed or not has_floats:
        return node
    module = node.metadata_props.get(_SCOPES, "").rpartition(",")[0]
    return module, _operation(node), tuple(map(_look_of_input, node.inputs))


def _look_of_input(value: ir.Value | None) -> Hashable:
    if value is None:
        return None
    if OF_STATE in value.meta:
        return value.name
    producer = value.producer()
    if producer is not None and _is_constant(producer):
        return _operation(producer)
    return value.dtype, str(value.shape)


def _computation(node: ir.Node) -> Hashable:
    if _reads_only_shape(node):
        return _operation(node), str(node.inputs[0] and node.inputs[0].shape)
    return _operation(node), tuple(node.inputs), node.metadata_props.get(TRAINING)


def _operation(node: ir.Node) -> Hashable:
    attributes = frozenset(
        (name, _content(attribute))
        for name, attribute in node.attributes.items()
        if node.domain != DOMAIN or name not in _BY_MODE
    )
    marks = frozenset(
        item
        for item in node.metadata_props.items()
        if item[0].startswith(DOMAIN) and item[0] != TRAINING
    )
    return node.domain, node.op_type, attributes, marks, len(node.outputs)


def _content(attribute: ir.Attr) -> Hashable:
    if attribute.type != ir.AttributeType.TENSOR:
        return repr(attribute.value)
    tensor = attribute.as_tensor()
    return tensor.dtype, str(tensor.shape), hashlib.sha256(tensor.tobytes()).digest()


def _reads_only_shape(node: ir.Node) -> bool:
    shape = node.inputs[0].shape if node.op_type == "Shape" and node.inputs[0] else None
    return shape is not None and not shape.has_unknown_dim()


def _is_constant(node: ir.Node) -> bool:
    return node.op_type == "Constant"


def _is_pure(node: ir.Node) -> bool:
    acts = node.op_type.startswith((*RANDOM_OPS, "Dropout", "BatchNormalization"))
    return not acts and not _has_subgraph(node)


def _has_subgraph(node: ir.Node) -> bool:
    return any(each.type == ir.AttributeType.GRAPH for each in node.attributes.values())
