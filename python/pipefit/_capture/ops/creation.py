"""Ops that make a tensor from numbers."""

from __future__ import annotations

from typing import Any

import torch

from ..values import Value
from .registry import Call, Operand, handles


def _filled(call: Call, value: Operand) -> Value:
    return call.sketch.constant(value, call.dtype, call.shape)


@handles("zeros", "zeros_like", "new_zeros", "zero")
@handles("empty", "empty_like", "new_empty", "empty_strided", "empty_permuted")
def _zeros(call: Call, *_: Any, **__: Any) -> Value:
    return _filled(call, 0)


@handles("ones", "ones_like", "new_ones")
def _ones(call: Call, *_: Any, **__: Any) -> Value:
    return _filled(call, 1)


@handles("full", "full_like", "new_full", "fill", "scalar_tensor")
def _full(call: Call, *arguments: Any, **_: Any) -> Value:
    return _filled(call, arguments[-1])


@handles("arange")
def _arange(call: Call, *bounds: Operand, **_: Any) -> Value:
    start = bounds[0] if len(bounds) > 1 else 0
    step = bounds[2] if len(bounds) > 2 else 1
    places = call.sketch.iota(call.shape[0])
    if any(isinstance(bound, float | Value) for bound in (start, step)):
        places = places.cast(torch.float64)
    return places * step + start


@handles("prims.iota")
def _iota(call: Call, length: Any, *, start: int, step: int, **_: Any) -> Value:
    return call.sketch.iota(length) * step + start


@handles("linspace")
def _linspace(call: Call, start: Operand, end: Operand, steps: Any, **_: Any) -> Value:
    first, last = (call.value(bound, torch.float64) for bound in (start, end))
    gaps = call.value(steps - 1, torch.float64).combine("maximum", 1)
    return call.sketch.iota(steps).cast(torch.float64) * ((last - first) / gaps) + first


@handles("eye")
def _eye(call: Call, *_: Any, **__: Any) -> Value:
    rows, columns = map(call.sketch.iota, call.shape)
    return rows.unsqueeze(1).equals(columns)


@handles("one_hot")
def _one_hot(call: Call, x: Value, num_classes: Any = -1) -> Value:
    call.findings.limit(x, call.shape[-1])
    return x.unsqueeze(-1).equals(call.sketch.iota(call.shape[-1]))
