"""Sums, extremes, norms and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..sizes import Size, product
from ..values import Value
from .elementwise import power
from .registry import Call, handles, real

Axes = int | Sequence[int] | None


def _axes(x: Value, dim: Axes) -> Sequence[int]:
    if x.rank == 0:
        return []
    return [dim] if isinstance(dim, int) else dim or range(x.rank)


@handles("sum", "prims.sum")
def _sum(call: Call, x: Value, dim: Axes = None, keepdim: bool = False, **_: Any) -> Value:
    return call.value(x).sum(_axes(x, dim), keepdim)


@handles("mean")
def _mean(call: Call, x: Value, dim: Axes = None, keepdim: bool = False, **_: Any) -> Value:
    return call.value(x).mean(_axes(x, dim), keepdim)


def _number(x: Value) -> Value:
    return x.cast(torch.int64) if x.dtype == torch.bool else x


@handles("amax", "max.default", "prims.amax")
def _amax(call: Call, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return _number(x).reduce("max", _axes(x, dim), keepdim)


@handles("amin", "min.default", "prims.amin")
def _amin(call: Call, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return -_amax(call, -_number(x), dim, keepdim)


@handles("any")
def _any(call: Call, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return _amax(call, x.cast(torch.bool), dim, keepdim)


@handles("all")
def _all(call: Call, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return _any(call, x.equals(0), dim, keepdim).equals(0)


@handles("argmax")
def _argmax(call: Call, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    begin, end = (0, x.rank) if dim is None else (x.axis(dim), x.axis(dim) + 1)
    return _number(x).apply("argmax", begin=begin, end=end).reshape(*call.shape)


@handles("argmin")
def _argmin(call: Call, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    return _argmax(call, -_number(x), dim, keepdim)


def _picked(call: Call, x: Value, dim: int, places: Value, keepdim: bool) -> list[Value]:
    index = places if keepdim else places.unsqueeze(x.axis(dim))
    return [call.sketch.apply("gather", x, index, axis=x.axis(dim)).reshape(*call.shape), places]


@handles("max.dim")
def _max_along(call: Call, x: Value, dim: int, keepdim: bool = False) -> list[Value]:
    return _picked(call, x, dim, _argmax(call, x, dim), keepdim)


@handles("min.dim")
def _min_along(call: Call, x: Value, dim: int, keepdim: bool = False) -> list[Value]:
    return _picked(call, x, dim, _argmin(call, x, dim), keepdim)


@handles("cumsum")
def _cumsum(call: Call, x: Value, dim: int, **_: Any) -> Value:
    x = call.value(x)
    return x.apply("cumsum", axis=x.axis(dim), reverse=False) if x.rank else x


def _ranked(x: Value, count: Size, dim: int, largest: bool) -> list[Value]:
    """The values and their places."""
    rows = x.move(dim, -1) if x.rank else x.reshape(1)
    keys = rows.detach() if x.dtype != torch.bool else rows.cast(torch.int64)
    places = keys.apply("top_k", k=count, largest=largest)
    values = x.sketch.apply("gather", rows, places, axis=rows.rank - 1)
    return [each.move(-1, dim) if x.rank else each.reshape() for each in (values, places)]


@handles("topk")
def _topk(
    call: Call, x: Value, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Value]:
    return _ranked(x, k, dim, largest)


@handles("sort")
def _sort(call: Call, x: Value, dim: int = -1, descending: bool = False, **_: Any) -> list[Value]:
    return _ranked(x, x.shape[dim] if x.rank else 1, dim, descending)


@handles("argsort")
def _argsort(call: Call, x: Value, *args: Any, **kwargs: Any) -> Value:
    return _sort(call, x, *args, **kwargs)[1]


def _variance(x: Value, dim: Any, unbiased: Any, keepdim: bool, correction: Any) -> Value:
    if isinstance(dim, bool):  # The overload without axes.
        dim, unbiased = None, dim
    axes = _axes(x, dim)
    count = x.sketch.constant(product(x.shape[axis] for axis in axes), x.dtype)
    lost = int(unbiased) if correction is None else correction
    return power(x - x.mean(axes, keep=True), 2).sum(axes, keepdim) / (count - lost)


@handles("var")
def _var(
    call: Call,
    x: Value,
    dim: Any = None,
    unbiased: Any = True,
    keepdim: bool = False,
    correction: Any = None,
) -> Value:
    return _variance(x, dim, unbiased, keepdim, correction)


def root(squares: Value, order: float = 2) -> Value:
    """Its gradient at 0 is 0, as that of PyTorch's norms is."""
    zero = squares.equals(0)
    safe = zero.where(1, squares)
    return zero.where(0, safe.apply("sqrt") if order == 2 else power(safe, 1 / order))


@handles("std")
def _std(call: Call, x: Value, *args: Any, **kwargs: Any) -> Value:
    return root(_var(call, x, *args, **kwargs))


@handles("var_mean")
def _var_mean(call: Call, x: Value, dim: Any = None, *args: Any, **kwargs: Any) -> list[Value]:
    mean = x.mean(_axes(x, None if isinstance(dim, bool) else dim)).reshape(*call.shape)
    return [_var(call, x, dim, *args, **kwargs), mean]


@handles("linalg_vector_norm", "norm")
def _norm(
    call: Call, x: Value, ord: Any = 2, dim: Axes = None, keepdim: bool = False, **_: Any
) -> Value:
    x, order = call.value(x), 2.0 if ord is None else real(ord)
    axes = _axes(x, dim)
    if order == 0:
        return (~x.equals(0)).cast(x.dtype).sum(axes, keepdim)
    if math.isinf(order):
        return (_amax if order > 0 else _amin)(call, x.apply("abs"), dim, keepdim)
    total = power(x if order == 2 else x.apply("abs"), order).sum(axes, keepdim)
    return total if order == 1 else root(total, order)


@handles("cdist")
def _cdist(call: Call, a: Value, b: Value, p: Any = 2, *_: Any) -> Value:
    return _norm(call, a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


@handles("logsumexp")
def _logsumexp(call: Call, x: Value, dim: Axes, keepdim: bool = False) -> Value:
    x = call.value(x)
    largest = x.detach().reduce("max", _axes(x, dim), keep=True)
    shift = largest.apply("abs").equals(math.inf).where(0, largest)
    total = (x - shift).apply("exp").sum(_axes(x, dim), keep=True)
    return (total.apply("log") + shift).reshape(*call.shape)


def along(op: str, x: Value, dim: int, **attributes: object) -> Value:
    """For an op that works on rows."""
    if x.rank == 0:
        return x.unsqueeze(0).apply(op, **attributes).reshape()
    return x.move(dim, -1).apply(op, **attributes).move(-1, dim)


@handles("softmax", "_softmax")
def _softmax(call: Call, x: Value, dim: int, *_: Any, **__: Any) -> Value:
    return along("softmax", call.value(x), dim)


@handles("_safe_softmax")
def _safe_softmax(call: Call, x: Value, dim: int, *_: Any, **__: Any) -> Value:
    return along("softmax", call.value(x), dim, safe=True)


@handles("log_softmax", "_log_softmax")
def _log_softmax(call: Call, x: Value, dim: int, *_: Any, **__: Any) -> Value:
    return along("log_softmax", call.value(x), dim)
