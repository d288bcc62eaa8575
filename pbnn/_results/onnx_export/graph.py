"""An ONNX graph, written as arithmetic on arrays."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Old, since a service may be held to an old runtime.
_OPSETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 2}, 8


def _binary(operator: str, is_reflected: bool = False, dtype: Any = None) -> Any:
    def apply(one: "Value", other: Any) -> "Value":
        pair = one, one.like(other)
        return one.graph.node(operator, *pair[:: -1 if is_reflected else 1], dtype=dtype)

    return apply


def _unary(operator: str, dtype: Any = None) -> Any:
    return lambda one: one.graph.node(operator, one, dtype=dtype)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. It broadcasts as NumPy does, and a constant takes on its type."""

    graph: "Graph"
    name: str
    dtype: np.dtype

    __array_ufunc__ = None  # so that an array on the left leaves the operation to this

    __add__, __radd__ = _binary("Add"), _binary("Add", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", True)
    __lt__, __gt__ = _binary("Less", dtype=bool), _binary("Greater", dtype=bool)
    __ge__ = _binary("GreaterOrEqual", dtype=bool)
    __and__, __or__, __invert__ = _binary("And"), _binary("Or"), _unary("Not")
    at_least, at_most = _binary("Max"), _binary("Min")
    __neg__, __abs__, floor, sqrt = map(_unary, ("Neg", "Abs", "Floor", "Sqrt"))
    exp, log, sin, tanh, erf, relu = map(_unary, ("Exp", "Log", "Sin", "Tanh", "Erf", "Relu"))
    is_nan = _unary("IsNaN", bool)

    def like(self, other: Any) -> "Value":
        return other if isinstance(other, Value) else self.graph.constant(other, self.dtype)

    def astype(self, dtype: Any) -> "Value":
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self if self.dtype == dtype else self.graph.node("Cast", self, dtype=dtype, to=to)

    def where(self, condition: Any, other: Any) -> "Value":
        """As in torch: itself where the condition holds, and `other` elsewhere."""
        mask = condition if isinstance(condition, Value) else self.graph.constant(condition, bool)
        return self.graph.node("Where", mask, self, self.like(other), dtype=self.dtype)

    def _with_integers(self, operator: str, integers: Any, **attributes: Any) -> "Value":
        given = integers if isinstance(integers, Value) else self.graph.constant(integers, np.int64)
        return self.graph.node(operator, self, given.astype(np.int64), **attributes)

    def take(self, index: Any, axis: int = 0) -> "Value":
        return self._with_integers("Gather", index, axis=axis)

    def reshape(self, *shape: int) -> "Value":
        return self._with_integers("Reshape", shape)

    def unsqueeze(self, *axes: int) -> "Value":
        return self._with_integers("Unsqueeze", axes)

    def sum(self, *axes: int, keepdims: bool = False) -> "Value":
        return self._with_integers("ReduceSum", axes, keepdims=int(keepdims))

    def weighted_sum(self, weights: np.ndarray) -> "Value":
        """Over the last axis. A runtime multiplies by a column far faster than by a vector."""
        found: Value = self @ weights[:, None]
        return found._with_integers("Squeeze", [-1])

    def cumsum(self, axis: int, exclusive: bool = False) -> "Value":
        return self._with_integers("CumSum", axis, exclusive=int(exclusive))

    def mean(self, axis: int) -> "Value":
        return self.graph.node("ReduceMean", self, axes=[axis], keepdims=0)

    def argmax(self, axis: int) -> "Value":
        return self.graph.node("ArgMax", self, dtype=np.int64, axis=axis, keepdims=0)

    def any(self, axis: int) -> "Value":
        found: Value = self.astype(np.float32).sum(axis) > 0
        return found

    def transpose(self, *order: int) -> "Value":
        return self.graph.node("Transpose", self, perm=list(order))

    def softmax(self, axis: int) -> "Value":
        return self.graph.node("Softmax", self, axis=axis)

    def compress(self, mask: "Value", axis: int) -> "Value":
        return self.graph.node("Compress", self, mask, axis=axis)

    def smallest(self, size: int) -> "Value":
        """The positions of so many entries of a vector, the least first."""
        given = self.graph.constant([size], np.int64)
        return self.graph.nodes("TopK", [self, given], [self.dtype, np.int64], largest=0)[1]

    def info(self, shape: Sequence[Any] | None = None) -> onnx.ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, kind, shape)


def concatenate(values: Sequence[Value], axis: int) -> Value:
    return values[0].graph.node("Concat", *values, axis=axis) if values[1:] else values[0]


def stack(values: Sequence[Value], axis: int = 0) -> Value:
    return concatenate([one.unsqueeze(axis) for one in values], axis)


@dataclass
class _Scope:
    """The graph itself, or the body of one of its nodes."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)
    known: dict[Any, Any] = field(default_factory=dict)  # so that nothing is worked out twice

    def graph(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> onnx.GraphProto:
        """Without whatever the outputs do not need, of which a runtime would warn."""
        needed, kept = {one.name for one in outputs}, list[onnx.NodeProto]()
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(_read_by(node))
                kept.append(node)
        constants = [one for one in self.constants if one.name in needed]
        return helper.make_graph(kept[::-1], "pbnn", inputs, outputs, constants)


def _read_by(node: onnx.NodeProto) -> list[str]:
    inner = (inside for attribute in node.attribute for inside in attribute.g.node)
    return [*node.input, *(name for inside in inner for name in _read_by(inside))]


class Graph:
    """Collects the nodes that operations on its values make. None gets a `reserved` name."""

    def __init__(self, reserved: Container[str] = ()) -> None:
        self._names = (name for at in count() if (name := f"pbnn/{at}") not in reserved)
        self._scopes = [_Scope()]
        self._inputs: list[onnx.ValueInfoProto] = []

    def _fresh(self, dtype: Any) -> Value:
        return Value(self, next(self._names), np.dtype(dtype))

    def input(self, name: str, dtype: Any, description: str = "") -> Value:
        """With one entry a row."""
        self._inputs.append((found := Value(self, name, np.dtype(dtype))).info(["rows"]))
        self._inputs[-1].doc_string = description
        return found

    def constant(self, values: Any, dtype: Any = np.float64) -> Value:
        array, scope = np.asarray(values, dtype), self._scopes[-1]
        if (key := (array.dtype, array.shape, array.tobytes())) not in scope.known:
            scope.known[key] = found = self._fresh(dtype)
            scope.constants.append(numpy_helper.from_array(array, found.name))
        return scope.known[key]

    def nodes(
        self, operator: str, inputs: Sequence[Value], dtypes: Sequence[Any], **attributes: Any
    ) -> list[Value]:
        """The outputs of one operator."""
        names, scope = [one.name for one in inputs], self._scopes[-1]
        node = helper.make_node(operator, names, [], **attributes)
        if (key := node.SerializeToString()) not in scope.known:
            scope.known[key] = [self._fresh(dtype) for dtype in dtypes]
            node.output.extend(one.name for one in scope.known[key])
            node.name = node.name or node.output[0]  # or old runtimes name their fused nodes alike
            scope.nodes.append(node)
        return scope.known[key]

    def node(self, operator: str, *inputs: Value, dtype: Any = None, **attributes: Any) -> Value:
        return self.nodes(operator, inputs, [dtype or inputs[0].dtype], **attributes)[0]

    def _body(
        self, compute: Callable[..., Value], *arguments: Value, shape: Sequence[int] | None = None
    ) -> onnx.GraphProto:
        self._scopes.append(_Scope())
        result = self.node("Identity", compute(*arguments))
        return self._scopes.pop().graph([one.info() for one in arguments], [result.info(shape)])

    def either(self, condition: Value, compute: Callable[[], Value], other: Value) -> Value:
        """`compute` runs only if the condition holds."""
        branches = {"then_branch": self._body(compute), "else_branch": self._body(lambda: other)}
        return self.node("If", condition, dtype=other.dtype, **branches)

    def each_row(self, compute: Callable[[Value], Value], table: Value, width: int) -> Value:
        """`compute` gives so many values. A scan of no rows would fail."""

        def scan() -> Value:
            body = self._body(compute, self._fresh(table.dtype), shape=[width])
            return self.node("Scan", table, body=body, num_scan_inputs=1)

        has_rows = self.node("Size", table, dtype=np.int64) > 0
        return self.either(has_rows, scan, table.take([0] * width, 1))

    def model(self, outputs: dict[str, Value]) -> onnx.ModelProto:
        """Each output has one entry a row."""
        (scope,), infos = self._scopes, []
        for name, value in outputs.items():
            scope.nodes.append(helper.make_node("Identity", [value.name], [name]))
            infos.append(Value(self, name, value.dtype).info(["rows"]))
        graph = scope.graph(self._inputs, infos)
        domains = sorted({node.domain for node in graph.node})
        opsets = [helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
