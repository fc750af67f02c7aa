"""Building an ONNX graph with few nodes, since each costs about as much as the arithmetic in it."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, helper, numpy_helper

Shape = tuple[Any, ...]
"""Whole numbers, and JAX's symbol for the batch size."""


class Value(NamedTuple):
    """A tensor in the graph, or a constant. It may lack axes or have size 1 where JAX's has more:
    ONNX broadcasts by itself, so a broadcast is carried out only when something needs it."""

    source: str | np.ndarray
    shape: Shape

    @property
    def known(self) -> bool:
        return isinstance(self.source, np.ndarray)


def constant(array: Any, dtype: Any = None) -> Value:
    array = np.asarray(array, dtype)
    return Value(array, array.shape)


def element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def declare(name: str, dtype: Any, shape: Shape) -> Any:
    return helper.make_tensor_value_info(
        name, element_type(dtype), [d if isinstance(d, int) else "batch" for d in shape]
    )


class Graph:
    """A loop's body is a graph too, and may use the values of its `parent`."""

    def __init__(self, batch_source: str, parent: Graph | None = None) -> None:
        self.batch_source = batch_source
        self.nodes: list[NodeProto] = []
        self.names: Any = parent.names if parent else (f"t{index}" for index in itertools.count())
        self.constants: dict[Any, Any] = parent.constants if parent else {}
        self.made: dict[Any, str] = dict(parent.made) if parent else {}

    def name(self, value: Value) -> str:
        if isinstance(value.source, str):
            return value.source
        key = value.source.dtype.str, value.source.shape, value.source.tobytes()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(value.source, next(self.names))
        return str(self.constants[key].name)

    def add(self, operation: str, inputs: list[Value], shape: Shape, **attributes: Any) -> Value:
        """The same operation on the same inputs is added only once."""
        names = [self.name(value) for value in inputs]
        key = operation, *names, repr(attributes)
        if key not in self.made:
            self.made[key] = next(self.names)
            self.nodes.append(helper.make_node(operation, names, [self.made[key]], **attributes))
        return Value(self.made[key], shape)

    def elementwise(self, operation: str, *inputs: Value, **attributes: Any) -> Value:
        columns = itertools.zip_longest(*(reversed(value.shape) for value in inputs), fillvalue=1)
        shape = [next((size for size in sizes if size != 1), 1) for sizes in columns]
        if len(shape) > 2 and isinstance(shape[1], int):
            # Against a last axis of size 1, ONNX Runtime would broadcast a lone number one element at a time.
            inputs = tuple(self.full(x, (shape[1], 1)) if x.known and not x.shape else x for x in inputs)
        return self.add(operation, list(inputs), tuple(reversed(shape)), **attributes)

    def reshape(self, value: Value, shape: Shape) -> Value:
        if value.shape == shape:
            return value
        sizes = [size if isinstance(size, int) else -1 for size in shape]
        if isinstance(value.source, np.ndarray):
            return constant(value.source.reshape(sizes))
        return self.add("Reshape", [value, constant(sizes, np.int64)], shape)

    def ranked(self, value: Value, rank: int) -> Value:
        return self.reshape(value, (1,) * (rank - len(value.shape)) + value.shape)

    def transpose(self, value: Value, order: list[int]) -> Value:
        value = self.ranked(value, len(order))
        shape, long_axes = (
            tuple(value.shape[axis] for axis in order),
            [a for a in order if value.shape[a] != 1],
        )
        if isinstance(value.source, np.ndarray):
            return constant(value.source.transpose(order))
        if long_axes == sorted(long_axes):
            return self.reshape(value, shape)
        return self.add("Transpose", [value], shape, perm=order)

    def full(self, value: Value, shape: Shape) -> Value:
        """`value` with every broadcast carried out."""
        value = self.ranked(value, len(shape))
        if value.shape == shape:
            return value
        if value.known and all(isinstance(size, int) for size in shape):
            return constant(np.broadcast_to(value.source, shape))
        batch = self.add("Shape", [Value(self.batch_source, ())], (1,), end=1)
        sizes = [constant([size], np.int64) if isinstance(size, int) else batch for size in shape]
        return self.add("Expand", [value, self.add("Concat", sizes, (len(shape),), axis=0)], shape)

    def finish(
        self, name: str, inputs: list[Any], outputs: list[tuple[Value, Any]], root: bool = False
    ) -> Any:
        """`outputs` pairs values with their declarations. Nodes that no output needs are left out."""
        nodes = [
            helper.make_node("Identity", [self.name(value)], [declared.name]) for value, declared in outputs
        ]
        needed = {used for node in nodes for used in node.input}
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                nodes.insert(0, node)
                needed |= _used_by(node)
        tensors = [tensor for tensor in self.constants.values() if root and tensor.name in needed]
        return helper.make_graph(nodes, name, inputs, [declared for _, declared in outputs], tensors)


def _used_by(node: NodeProto) -> set[str]:
    inner = (_used_by(child) for attribute in node.attribute for child in attribute.g.node)
    return set(node.input).union(*inner)
