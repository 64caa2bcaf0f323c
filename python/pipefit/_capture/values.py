"""The graph under construction, and its values."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .._native import draft
from .._native.draft import Condition, Dim
from .problems import Line, Problem, Unsupported
from .sizes import BATCH, Shape, Size, holds, product

Scalar = bool | int | float | Dim

_NAMES = {
    torch.float32: "float32",
    torch.float64: "float64",
    torch.int64: "int64",
    torch.bool: "bool",
}
_DTYPES = {name: dtype for dtype, name in _NAMES.items()}
_EXACT_INTEGERS = 1 << 53

VIEWS = ("reshape", "permute", "broadcast", "split", "every", "detach")


def widened(dtype: torch.dtype) -> torch.dtype:
    """The type of the graph that holds every value of this one."""
    if dtype.is_complex:
        raise Unsupported("with complex numbers")
    if dtype in _NAMES:
        return dtype
    return torch.float32 if dtype.is_floating_point else torch.int64


@dataclass(frozen=True)
class Step:
    """How a value comes from its inputs."""

    op: str
    attributes: Mapping[str, Any]
    output: int = 0


class Sketch:
    """The native draft, with what the exporter must know of each value."""

    def __init__(self, real: torch.dtype, traced: Mapping[str, int]) -> None:
        self.draft = draft.Draft()
        self.real = real  # The type of the model's parameters.
        self.traced = traced  # The example's size of each dimension.
        self.values: dict[int, Value] = {}
        self.conditions: dict[tuple[Condition, Size], str] = {}
        self.path = ""  # These two label what is added.
        self.line = Line()

    def wrap(self, number: int, step: Step, inputs: Sequence[Value] = ()) -> Value:
        dtype, shape = self.draft.type_of(number)
        value = self.values[number] = Value(self, number, _DTYPES[dtype], shape, step, inputs)
        value.learned = (
            value.is_float and step.op != "detach" and any(each.learned for each in inputs)
        )
        value.problems = frozenset().union(*(each.problems for each in inputs))
        return value

    def input(self, name: str, dtype: torch.dtype, shape: Shape) -> Value:
        number = self.draft.input(name, _NAMES[widened(dtype)], shape)
        return self.wrap(number, Step("input", {"name": name}))

    def weight(self, name: str, tensor: torch.Tensor, trainable: bool) -> Value:
        number = self.draft.weight(name, _NAMES[widened(tensor.dtype)], tuple(tensor.shape))
        value = self.wrap(number, Step("weight", {"name": name}))
        value.learned = trainable
        return value

    def apply_all(self, op: str, inputs: Sequence[Value], **attributes: object) -> list[Value]:
        """A float attribute is a real; an int, a Dim or a sequence of them is sizes."""
        plain = {k: _NAMES[v] if isinstance(v, torch.dtype) else v for k, v in attributes.items()}
        numbers = self.draft.apply(op, [each.number for each in inputs], plain, self.path)
        return [self.wrap(n, Step(op, attributes, i), inputs) for i, n in enumerate(numbers)]

    def apply(self, op: str, *inputs: Value, **attributes: object) -> Value:
        return self.apply_all(op, inputs, **attributes)[0]

    def random_state(self) -> Value:
        return self.wrap(self.draft.random_state(), Step("random state", {}))

    def constant(self, value: Scalar | Value, dtype: torch.dtype, shape: Shape = ()) -> Value:
        """It takes the memory of one element."""
        if isinstance(value, Value):
            return value.cast(dtype).broadcast(shape)
        if isinstance(value, Dim):
            kind = dtype if dtype.is_floating_point else torch.int64
            return self.apply("size", dtype=kind, size=value).cast(dtype).broadcast(shape)
        if dtype == torch.int64 and abs(value) > _EXACT_INTEGERS:
            high, low = divmod(int(value), 1 << 32)
            return (self.constant(high, dtype) * (1 << 32) + low).broadcast(shape)
        number = float(bool(value) if dtype == torch.bool else value)
        return self.apply("fill", dtype=dtype, shape=(), value=number).broadcast(shape)

    def iota(self, size: Size) -> Value:
        return self.apply("iota", size=size)

    def at_example(self, size: Size) -> int:
        return size if isinstance(size, int) else size.evaluate(self.traced)

    def require(self, kind: Condition, size: Size, origin: str = "") -> None:
        if not holds(kind, self.at_example(size)):
            raise Unsupported("with sizes that do not go together")
        if isinstance(size, Dim):
            self.conditions.setdefault((kind, size), origin or str(self.line))


@dataclass(eq=False, repr=False)
class Value:
    """A tensor of the graph. Operators broadcast, and take numbers in the tensor's own type."""

    sketch: Sketch
    number: int
    dtype: torch.dtype
    shape: Shape
    step: Step
    inputs: Sequence[Value]
    learned: bool = False  # Whether a gradient flows into it.
    problems: frozenset[Problem] = field(default_factory=frozenset)  # In what it is made from.

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point

    def axis(self, index: int) -> int:
        return index % max(self.rank, 1)

    def apply(self, op: str, **attributes: object) -> Value:
        return self.sketch.apply(op, self, **attributes)

    def like(self, value: Scalar | Value) -> Value:
        return self.sketch.constant(value, self.dtype, self.shape)

    def cast(self, dtype: torch.dtype) -> Value:
        return self if dtype == self.dtype else self.apply("cast", dtype=dtype)

    def detach(self) -> Value:
        return self.apply("detach") if self.learned else self

    def reshape(self, *shape: Size) -> Value:
        if shape == self.shape:
            return self
        x = self
        if product(shape) != product(self.shape):  # Equal only under a condition.
            lead = (BATCH,) if self.shape[:1] == shape[:1] == (BATCH,) else ()
            x = self.reshape(*lead, product(self.shape[len(lead) :]))
            x = x.coerce((*lead, product(shape[len(lead) :])))
        return x.apply("reshape", shape=shape)

    def coerce(self, shape: Shape) -> Value:
        """The same tensor, with sizes that the graph then requires to be equal to its own."""
        x = self
        for axis, (own, wanted) in enumerate(zip(self.shape, shape, strict=True)):
            if own != wanted:
                self.sketch.require(Condition.ZERO, own - wanted)
                x = x.split(axis, (wanted, own - wanted))[0]
        return x

    def flatten(self) -> Value:
        return self.reshape(product(self.shape))

    def unsqueeze(self, axis: int) -> Value:
        axis %= self.rank + 1
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def squeeze(self, axis: int) -> Value:
        axis = self.axis(axis)
        return self.reshape(*self.shape[:axis], *self.shape[axis + 1 :])

    def permute(self, *axes: int) -> Value:
        order = tuple(self.axis(axis) for axis in axes)
        return self if order == tuple(range(self.rank)) else self.apply("permute", axes=order)

    def transpose(self, a: int = -2, b: int = -1) -> Value:
        if self.rank == 0:
            return self
        order = list(range(self.rank))
        order[a], order[b] = order[b], order[a]
        return self.permute(*order)

    def move(self, source: int, destination: int) -> Value:
        order = [axis for axis in range(self.rank) if axis != self.axis(source)]
        order.insert(self.axis(destination), source)
        return self.permute(*order) if self.rank else self

    def broadcast(self, shape: Shape) -> Value:
        x = self.reshape(*[1] * (len(shape) - self.rank), *self.shape)
        x = x.coerce(tuple(1 if a == 1 else b for a, b in zip(x.shape, shape, strict=True)))
        return x if x.shape == tuple(shape) else x.apply("broadcast", shape=tuple(shape))

    def split(self, axis: int, sizes: Sequence[Size]) -> list[Value]:
        return self.sketch.apply_all("split", [self], axis=self.axis(axis), sizes=tuple(sizes))

    def narrow(self, axis: int, start: Size, length: Size) -> Value:
        rest = self.shape[axis] - start - length
        return self if start == rest == 0 else self.split(axis, (start, length, rest))[1]

    def reduce(self, op: str, axes: Sequence[int], keep: bool = False) -> Value:
        """With "sum" or "max", a run of neighbouring axes at a time."""
        chosen = {self.axis(axis) for axis in axes} if self.rank else set()
        x = self
        for end in range(self.rank, 0, -1):
            if end - 1 in chosen and end not in chosen:
                begin = end - 1
                while begin - 1 in chosen:
                    begin -= 1
                x = x.apply(op, begin=begin, end=end)
        if not keep:
            return x
        return x.reshape(*(1 if axis in chosen else n for axis, n in enumerate(self.shape)))

    def sum(self, axes: Sequence[int] | None = None, keep: bool = False) -> Value:
        return self.reduce("sum", range(self.rank) if axes is None else axes, keep)

    def mean(self, axes: Sequence[int] | None = None, keep: bool = False) -> Value:
        axes = range(self.rank) if axes is None or not self.rank else axes
        return self.sum(axes, keep) / product(self.shape[axis] for axis in axes)

    def combine(self, op: str, other: Scalar | Value) -> Value:
        b = other.cast(self.dtype) if isinstance(other, Value) else self.like(other)
        return self.sketch.apply(op, *broadcast_all(self, b))

    def scale(self, factor: float, shift: float = 0) -> Value:
        if factor == 1 and shift == 0:
            return self
        return self.apply("scale", factor=float(factor), shift=float(shift))

    def __add__(self, other: Scalar | Value) -> Value:
        if isinstance(other, int | float) and (self.is_float or other == 0):
            return self.scale(1, other)
        return self.combine("add", other)

    def __sub__(self, other: Scalar | Value) -> Value:
        return self + -other if isinstance(other, int | float) else self.combine("sub", other)

    def __mul__(self, other: Scalar | Value) -> Value:
        if isinstance(other, int | float) and (self.is_float or other == 1):
            return self.scale(other)
        return self.combine("mul", other)

    def __truediv__(self, other: Scalar | Value) -> Value:
        # What has no gradient may be rounded to an index, so it gets the exact quotient.
        if isinstance(other, int | float) and self.learned and math.isfinite(other) and other:
            return self.scale(1 / other)
        return self.combine("div", other)

    def __neg__(self) -> Value:
        return self * -1

    def __lt__(self, other: Scalar | Value) -> Value:
        return self.combine("less", other)

    def __gt__(self, other: Scalar | Value) -> Value:
        return (other if isinstance(other, Value) else self.like(other)).cast(self.dtype) < self

    def equals(self, other: Scalar | Value) -> Value:
        return self.combine("equal", other)

    def __invert__(self) -> Value:
        return self.equals(False)

    def __and__(self, other: Value) -> Value:
        return self.where(other, False)

    def __or__(self, other: Value) -> Value:
        return self.where(True, other)

    def where(self, if_true: Scalar | Value, if_false: Scalar | Value) -> Value:
        """Of a condition. At least one choice is a Value."""
        dtype = next(x.dtype for x in (if_true, if_false) if isinstance(x, Value))
        a, b = (
            x.cast(dtype) if isinstance(x, Value) else self.sketch.constant(x, dtype)
            for x in (if_true, if_false)
        )
        return self.sketch.apply("where", *broadcast_all(self.cast(torch.bool), a, b))


def common_shape(*shapes: Shape) -> Shape:
    rank = max(len(shape) for shape in shapes)
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(next((n for n in sizes if n != 1), 1) for sizes in zip(*padded, strict=True))


def broadcast_all(*values: Value) -> list[Value]:
    shape = common_shape(*(value.shape for value in values))
    return [value.broadcast(shape) for value in values]


def concat(pieces: Sequence[Value], axis: int) -> Value:
    first = pieces[0]
    axis = first.axis(axis)
    pieces = [
        piece.coerce((*first.shape[:axis], piece.shape[axis], *first.shape[axis + 1 :]))
        for piece in pieces
        if piece.shape[axis] != 0
    ] or [first]
    return pieces[0] if len(pieces) == 1 else first.sketch.apply("concat", *pieces, axis=axis)


def with_size(shape: Shape, axis: int, size: Size) -> Shape:
    axis %= len(shape)
    return (*shape[:axis], size, *shape[axis + 1 :])
