"""From a JAX trace to ONNX nodes, one primitive at a time. It covers what the policies use."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.extend.core import Literal
from onnx import helper

from tailguard.exporting.graph import Graph, Value, constant, declare, element_type

_ELEMENTWISE = {
    "add": "Add", "add_any": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "neg": "Neg", "abs": "Abs",
    "max": "Max", "min": "Min", "sqrt": "Sqrt", "exp": "Exp", "log": "Log", "tanh": "Tanh", "erf": "Erf",
    "round": "Round", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual",
    "eq": "Equal",
    "and": "And", "or": "Or", "not": "Not",
}  # fmt: skip
_REDUCTIONS = {
    "reduce_sum": "ReduceSum",
    "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin",
    "reduce_or": "ReduceMax",
}
_FOLDED: dict[str, Any] = {"add": np.add, "mul": np.multiply, "lt": np.less, "eq": np.equal}
"""Enough to follow the counter of an unrolled loop. ONNX Runtime folds other constants by itself."""
_CALLS = ("jit", "closed_call", "custom_jvp_call")


def _integers(values: Any) -> Value:
    return constant(list(values), np.int64)


class Translator:
    """Each method named for a primitive takes its inputs, then its parameters and the `equation`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def run(self, closed: Any, inputs: list[Value]) -> list[Value]:
        jaxpr = closed.jaxpr
        values = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*map(constant, closed.consts), *inputs], strict=True)
        )

        def read(variable: Any) -> Value:
            return (
                constant(variable.val, variable.aval.dtype)  # type: ignore[attr-defined]
                if isinstance(variable, Literal)
                else values[variable]
            )

        for equation in jaxpr.eqns:
            results = self._apply(equation, [read(variable) for variable in equation.invars])
            values.update(
                zip(equation.outvars, [results] if isinstance(results, Value) else results, strict=True)
            )
        return [read(variable) for variable in jaxpr.outvars]

    def _apply(self, equation: Any, inputs: list[Value]) -> Any:
        name, parameters = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.run(parameters.get("jaxpr") or parameters["call_jaxpr"], inputs)
        if name in _ELEMENTWISE:
            if inputs[0].known and inputs[-1].known and name in _FOLDED:
                return constant(_FOLDED[name](*(value.source for value in inputs)))
            if name == "mul" and inputs[0].known:
                inputs = inputs[::-1]
            if name == "mul" and inputs[1].known and inputs[1].shape == () and inputs[1].source == 1:
                return inputs[0]
            return self.graph.elementwise(_ELEMENTWISE[name], *inputs)
        if name in _REDUCTIONS:
            return self._reduce(_REDUCTIONS[name], inputs, parameters["axes"], equation)
        if not hasattr(self, f"_{name}"):
            raise NotImplementedError(f"Export has no rule for the JAX primitive '{name}'.")
        return getattr(self, f"_{name}")(*inputs, **parameters, equation=equation)

    def _full(self, inputs: Any, equation: Any) -> list[Value]:
        return [
            self.graph.full(value, variable.aval.shape)
            for value, variable in zip(inputs, equation.invars, strict=False)
        ]

    def _node(self, operation: str, inputs: list[Value], equation: Any, **attributes: Any) -> Value:
        return self.graph.add(operation, inputs, equation.outvars[0].aval.shape, **attributes)

    def _stop_gradient(self, x: Value, **_: Any) -> Value:
        return x

    _copy = _copy_p = _device_put = _stop_gradient

    def _convert_element_type(self, x: Value, *, new_dtype: Any, equation: Any, **_: Any) -> Value:
        if x.known:
            return constant(x.source, new_dtype)
        same = equation.invars[0].aval.dtype == new_dtype
        return x if same else self.graph.elementwise("Cast", x, to=element_type(new_dtype))

    def _ne(self, x: Value, y: Value, **_: Any) -> Value:
        return self.graph.elementwise("Not", self.graph.elementwise("Equal", x, y))

    def _rsqrt(self, x: Value, **_: Any) -> Value:
        return self.graph.elementwise("Reciprocal", self.graph.elementwise("Sqrt", x))

    def _integer_pow(self, x: Value, *, y: int, **_: Any) -> Value:
        return self.graph.elementwise("Pow", x, constant(y, np.float32))

    def _select_n(self, condition: Value, if_false: Value, if_true: Value, **_: Any) -> Value:
        if condition.known and condition.shape == ():
            return if_true if condition.source else if_false
        return self.graph.elementwise("Where", condition, if_true, if_false)

    def _iota(self, *, dtype: Any, shape: Any, dimension: int, **_: Any) -> Value:
        return constant(np.arange(shape[dimension]).reshape(-1, *[1] * (len(shape) - dimension - 1)), dtype)

    def _broadcast_in_dim(self, x: Value, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Value:
        sizes = dict(zip(reversed(broadcast_dimensions), reversed(x.shape), strict=False))
        first = min((axis for axis, size in sizes.items() if size != 1), default=len(shape))
        wanted = tuple(sizes.get(axis, 1) for axis in range(first, len(shape)))
        return x if x.shape == (1,) * (len(x.shape) - len(wanted)) + wanted else self.graph.reshape(x, wanted)

    def _reshape(self, x: Value, *, equation: Any, **_: Any) -> Value:
        before, after = equation.invars[0].aval.shape, equation.outvars[0].aval.shape
        if len(x.shape) <= len(after) and before == (1,) * (len(before) - len(after)) + after:
            return x
        return self.graph.reshape(self.graph.full(x, before), after)

    _squeeze = _reshape

    def _transpose(self, x: Value, *, permutation: Any, **_: Any) -> Value:
        return self.graph.transpose(x, list(permutation))

    def _reduce(self, operation: str, inputs: list[Value], axes: Any, equation: Any) -> Value:
        if all(equation.invars[0].aval.shape[axis] == 1 for axis in axes):
            return self._reshape(inputs[0], equation=equation)
        if operation == "ReduceSum" and axes == (1,) and equation.invars[0].aval.ndim == 3:
            # ONNX Runtime sums over a middle axis ten times slower than it multiplies by ones.
            x = self.graph.transpose(self._full(inputs, equation)[0], [0, 2, 1])
            rows = self.graph.reshape(x, (x.shape[0] * x.shape[1], x.shape[2]))
            ones = constant(np.ones((x.shape[2], 1)), equation.outvars[0].aval.dtype)
            return self.graph.reshape(self.graph.add("MatMul", [rows, ones], (rows.shape[0], 1)), x.shape[:2])
        return self._node(operation, [*self._full(inputs, equation), _integers(axes)], equation, keepdims=0)

    def _argmax(
        self, x: Value, *, axes: Any, equation: Any, index_dtype: Any, operation: str = "ArgMax"
    ) -> Value:
        index = self._node(operation, self._full([x], equation), equation, axis=axes[0], keepdims=0)
        return self.graph.elementwise("Cast", index, to=element_type(index_dtype))

    def _argmin(self, x: Value, **parameters: Any) -> Value:
        return self._argmax(x, **parameters, operation="ArgMin")

    def _concatenate(self, *parts: Value, dimension: int, equation: Any) -> Value:
        whole = self._full(parts, equation)
        if all(part.known for part in whole):
            return constant(np.concatenate([part.source for part in whole], dimension))
        return self._node("Concat", whole, equation, axis=dimension)

    def _stack(self, *parts: Value, axis: int, equation: Any) -> Value:
        widened = [
            self.graph.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in self._full(parts, equation)
        ]
        return self._node("Concat", widened, equation, axis=axis)

    def _cut(self, x: Value, rank: int, axis: int, start: int, stop: int) -> Value:
        x = self.graph.ranked(x, rank)
        if stop > start and x.shape[axis] in (1, stop - start):
            return x
        if isinstance(x.source, np.ndarray):
            return constant(x.source[(slice(None),) * axis + (slice(start, stop),)])
        shape = (*x.shape[:axis], stop - start, *x.shape[axis + 1 :])
        return self.graph.add("Slice", [x, _integers([start]), _integers([stop]), _integers([axis])], shape)

    def _slice(self, x: Value, *, start_indices: Any, limit_indices: Any, **_: Any) -> Value:
        for axis, (start, stop) in enumerate(zip(start_indices, limit_indices, strict=True)):
            x = self._cut(x, len(start_indices), axis, start, stop) if isinstance(stop, int) else x
        return x

    def _dynamic_slice(self, x: Value, *starts: Value, slice_sizes: Any, equation: Any) -> Value:
        """Only at places that a loop's counter decides, which are known once the loop is unrolled."""
        places = [int(start.source) for start in starts]
        stops = [place + size for place, size in zip(places, slice_sizes, strict=True)]
        return self._slice(x, start_indices=places, limit_indices=stops)

    def _gather(
        self, x: Value, index: Value, *, dimension_numbers: Any, slice_sizes: Any, equation: Any, **_: Any
    ) -> Value:
        """Only one block at a known place, which is how JAX slices an array with a symbolic axis."""
        places = dict(
            zip(
                dimension_numbers.start_index_map,
                np.broadcast_to(index.source, equation.invars[1].aval.shape).tolist(),
                strict=True,
            )
        )
        for axis, size in enumerate(slice_sizes):
            x = (
                self._cut(x, len(slice_sizes), axis, places.get(axis, 0), places.get(axis, 0) + size)
                if isinstance(size, int)
                else x
            )
        x = self.graph.ranked(x, len(slice_sizes))
        return self.graph.reshape(
            x,
            tuple(
                size
                for axis, size in enumerate(x.shape)
                if axis not in dimension_numbers.collapsed_slice_dims
            ),
        )

    def _split(self, x: Value, *, sizes: Any, axis: int, equation: Any) -> list[Value]:
        ends, rank = np.cumsum([0, *sizes]).tolist(), equation.invars[0].aval.ndim
        return [self._cut(x, rank, axis, ends[i], ends[i + 1]) for i in range(len(sizes))]

    def _unstack(self, x: Value, *, axis: int, equation: Any) -> list[Value]:
        rows = self._split(x, sizes=[1] * len(equation.outvars), axis=axis, equation=equation)
        return [self.graph.reshape(row, row.shape[:axis] + row.shape[axis + 1 :]) for row in rows]

    def _pad(self, x: Value, filler: Value, *, padding_config: Any, equation: Any) -> Value:
        before, after, _ = zip(*padding_config, strict=True)
        return self._node("Pad", [*self._full([x], equation), _integers(before + after), filler], equation)

    def _dot_general(
        self, left: Value, right: Value, *, dimension_numbers: Any, equation: Any, **_: Any
    ) -> Value:
        ((inner,), (other,)), batch = dimension_numbers
        if batch[0]:
            raise NotImplementedError("Export has no rule for a batched matrix product.")
        left, right = self._full([left, right], equation)
        free = [
            [axis for axis in range(len(x.shape)) if axis != used]
            for x, used in ((left, inner), (right, other))
        ]
        left, right = (
            self.graph.transpose(left, [*free[0], inner]),
            self.graph.transpose(right, [other, *free[1]]),
        )
        right = self.graph.reshape(right, (right.shape[0], math.prod(right.shape[1:])))
        product = self.graph.add("MatMul", [left, right], (*left.shape[:-1], right.shape[1]))
        return self.graph.reshape(product, equation.outvars[0].aval.shape)

    def _scan(self, *inputs: Value, jaxpr: Any, length: int, equation: Any, **_: Any) -> list[Value]:
        """Unrolled. These loops only carry values: they scan over constants, and stack nothing."""
        scanned = sum(
            outer.aval.ndim > inner.ndim for outer, inner in zip(equation.invars, jaxpr.in_avals, strict=True)
        )
        end = len(inputs) - scanned
        fixed, carry = inputs[: end - len(equation.outvars)], list(inputs[end - len(equation.outvars) : end])
        for step in range(length):
            carry = self.run(jaxpr, [*fixed, *carry, *(constant(x.source[step]) for x in inputs[end:])])
        return carry

    def _while(
        self,
        *inputs: Value,
        cond_jaxpr: Any,
        cond_nconsts: int,
        body_jaxpr: Any,
        body_nconsts: int,
        equation: Any,
    ) -> Any:
        graph, types = self.graph, [variable.aval for variable in equation.outvars]
        for_test, for_body = inputs[:cond_nconsts], inputs[cond_nconsts : cond_nconsts + body_nconsts]
        carry = [graph.full(x, kind.shape) for x, kind in zip(inputs[-len(types) :], types, strict=True)]
        (going,) = self.run(cond_jaxpr, [*for_test, *carry])
        body = Translator(Graph(graph.batch_source, graph))
        declared: Callable[[], list[Any]] = lambda: [  # noqa: E731
            declare(next(graph.names), dtype, shape)
            for dtype, shape in [(bool, ()), *((t.dtype, t.shape) for t in types)]
        ]
        formal = declared()
        after = body.run(
            body_jaxpr, [*for_body, *(Value(x.name, t.shape) for x, t in zip(formal[1:], types, strict=True))]
        )
        after = [body.graph.full(x, kind.shape) for x, kind in zip(after, types, strict=True)]
        outputs = list(zip(body.run(cond_jaxpr, [*for_test, *after]) + after, declared(), strict=True))
        inner = body.graph.finish("loop", [declare(next(graph.names), np.int64, ()), *formal], outputs)
        names = [next(graph.names) for _ in types]
        graph.nodes.append(
            helper.make_node("Loop", ["", *map(graph.name, [going, *carry])], names, body=inner)
        )
        return [Value(name, kind.shape) for name, kind in zip(names, types, strict=True)]
