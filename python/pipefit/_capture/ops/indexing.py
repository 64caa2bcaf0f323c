"""Reading and writing at places that tensors give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ..._native.draft import Condition
from ..aliases import replaced
from ..problems import Unsupported
from ..sizes import Shape, Size, product
from ..values import Value, common_shape, with_size
from .integers import counting_axis, range_of
from .registry import Call, Operand, handles


def _require_inside(places: Value, size: Size) -> None:
    """A table of positions limits the length. Beyond its end, the kernels would read zeros."""
    found = range_of(places)
    if found is not None and places.sketch.at_example(size - 1 - found[1]) >= 0:
        places.sketch.require(Condition.NOT_NEGATIVE, size - 1 - found[1])


@handles("embedding")
def _embedding(
    call: Call,
    weight: Value,
    indices: Value,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value:
    if scale_grad_by_freq:
        raise Unsupported("with scale_grad_by_freq")
    call.findings.limit(indices, weight.shape[0])
    _require_inside(indices, weight.shape[0])
    if not weight.is_float:
        return _Selection(weight, [indices]).read()
    padding = {"padding": padding_idx} if padding_idx >= 0 else {}
    return call.sketch.apply("embedding", weight, indices, **padding)


class _Selection:
    """x[indices], where each index is a tensor of integers, or None for a whole axis.

    An index that counts along an axis of the result, as in x[arange(batch), last], keeps that axis
    of x in place. It moves nothing, and above all it does not mix the examples.

    x is seen as [kept..., picked, whole...], and the result as [kept..., other, whole...].
    """

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        self._places_shape = common_shape(*(index.shape for index in given.values()))
        kept: dict[int, int] = {}  # From an axis of the places to one of x.
        places: Value | None = None
        picked = []
        for axis, index in given.items():
            spread = index.broadcast(self._places_shape)
            along, size = counting_axis(spread), x.shape[axis]
            if along is not None and along not in kept and spread.shape[along] == size:
                kept[along] = axis
                continue
            _require_inside(index, size)
            index = (index < 0).where(index + size, index)
            places = index if places is None else places * size + index
            picked.append(axis)

        self._x = x
        whole = [axis for axis in range(x.rank) if axis not in given]
        self._x_order = [*kept.values(), *picked, *whole]
        others = [axis for axis in range(len(self._places_shape)) if axis not in kept]
        self._places_order = [*kept, *others]
        self._kept = tuple(x.shape[axis] for axis in kept.values())
        self._whole = tuple(x.shape[axis] for axis in whole)
        self._others = tuple(self._places_shape[axis] for axis in others)
        self._table = x.permute(*self._x_order).reshape(
            *self._kept, product(x.shape[axis] for axis in picked), *self._whole
        )
        self._places = places and places.broadcast(self._places_shape).permute(*self._places_order)

        # The places' axes stand where the indices did if those are neighbours, and else first.
        rank, first = len(self._places_shape), min(given)
        first = first if max(given) - first + 1 == len(given) else 0
        rest = list(range(rank, rank + len(whole)))
        own = [self._places_order.index(axis) for axis in range(rank)]
        self._result_order = [*rest[:first], *own, *rest[first:]]

    def _index(self) -> Value:
        places = self._places or self._x.sketch.constant(
            0, torch.int64, (*self._kept, *self._others)
        )
        flat = places.reshape(*self._kept, product(self._others), *[1] * len(self._whole))
        return flat.broadcast((*self._kept, product(self._others), *self._whole))

    def read(self) -> Value:
        table, axis = self._table, len(self._kept)
        shape = (*self._kept, *self._others, *self._whole)
        if self._places is None:
            picked = table.reshape(*self._kept, *[1] * len(self._others), *self._whole)
            picked = picked.broadcast(shape)
        elif table.is_float and not self._kept and all(isinstance(n, int) for n in self._whole):
            rows = table.reshape(table.shape[0], product(self._whole))
            picked = table.sketch.apply("embedding", rows, self._places)
        else:
            picked = table.sketch.apply("gather", table, self._index(), axis=axis)
        return picked.reshape(*shape).permute(*self._result_order)

    def write(self, values: Value, accumulate: bool) -> Value:
        shape = (*self._kept, *self._others, *self._whole)
        values = values.reshape(*values.shape[max(values.rank - len(shape), 0) :])
        values = values.broadcast(tuple(shape[axis] for axis in self._result_order))
        index = self._index()
        flat = values.permute(*_inverse(self._result_order)).reshape(*index.shape)
        table = _scattered(self._table, len(self._kept), index, flat, accumulate)
        table = table.reshape(*(self._x.shape[axis] for axis in self._x_order))
        return table.permute(*_inverse(self._x_order))


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _scattered(x: Value, axis: int, index: Value, values: Value, accumulate: bool) -> Value:
    """Which of several writes to one place wins is not defined. Here they are averaged."""
    dtype = x.dtype if x.is_float else torch.int64

    def totals(of: Value) -> Value:
        return x.sketch.apply("scatter_add", of.cast(dtype), index, axis=axis, size=x.shape[axis])

    total = totals(values)
    if accumulate:
        return (total + x).cast(x.dtype)
    writes = totals(index.like(1))
    mean = total.combine("div" if x.is_float else "floor_div", writes.combine("maximum", 1))
    return writes.equals(0).where(x, mean)


@handles("index", "_unsafe_index")
def _index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    return _Selection(x, indices).read()


@handles("index_select")
def _index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    return _Selection(x, [*[None] * x.axis(dim), index.flatten()]).read()


@handles("index_put", "_unsafe_index_put")
def _index_put(
    call: Call, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value:
    values = call.value(values)
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if all(index.dtype != torch.bool for _, index in given):
        return _Selection(x, indices).write(values, accumulate)
    axis, mask = given[0]
    after = x.rank - axis - mask.rank
    if len(given) > 1 or product(values.shape[: max(values.rank - after, 0)]) != 1:
        raise Unsupported("with a mask and a value for each place that it selects")
    values = values.reshape(*values.shape[max(values.rank - after, 0) :])
    return mask.reshape(*mask.shape, *[1] * after).where(x + values if accumulate else values, x)


@handles("index_add")
def _index_add(
    call: Call, x: Value, dim: int, index: Value, source: Value, alpha: Operand = 1
) -> Value:
    return _Selection(x, [*[None] * x.axis(dim), index.flatten()]).write(source * alpha, True)


def _corner(x: Value, shape: Shape) -> Value:
    for axis, size in enumerate(shape):
        x = x.narrow(axis, 0, size)
    return x


@handles("gather")
def _gather(call: Call, x: Value, dim: int, index: Value, **_: Any) -> Value:
    _require_inside(index, x.shape[dim])
    x = _corner(x, with_size(index.shape, dim, x.shape[dim]))
    return call.sketch.apply("gather", x, index, axis=x.axis(dim))


@handles("scatter")
def _scatter(
    call: Call, x: Value, dim: int, index: Value, source: Operand, reduce: str | None = None
) -> Value:
    if reduce not in (None, "add"):
        raise Unsupported(f"with reduce={reduce!r}")
    values = call.value(source)
    values = _corner(values, index.shape) if values.rank else values.broadcast(index.shape)
    part = _corner(x, with_size(index.shape, dim, x.shape[dim]))
    return replaced(x, part, _scattered(part, x.axis(dim), index, values, reduce == "add"))


@handles("scatter_add")
def _scatter_add(call: Call, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _scatter(call, x, dim, index, source, "add")
