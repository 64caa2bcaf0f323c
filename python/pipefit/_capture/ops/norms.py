"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ..._native import draft
from ..._native.draft import Dim
from ..problems import Unsupported
from ..sizes import BATCH, Size, has_batch, product
from ..values import Value
from .elementwise import power
from .registry import Call, handles, real


def _vector(given: Value | None, default: float, x: Value, size: Size) -> Value:
    if given is None:
        return x.sketch.constant(default, x.dtype, (size,))
    return given.cast(x.dtype).reshape(size)


def _as_rows(x: Value, normalized_shape: Sequence[Size]) -> Value:
    first = x.rank - len(normalized_shape)
    return x.reshape(*x.shape[:first], product(x.shape[first:]))


def _normalised(rows: Value, epsilon: float, centre: bool) -> Value:
    """For rows whose length varies, which the kernels do not take."""
    rows = rows - rows.mean([-1], keep=True) if centre else rows
    return rows * (power(rows, 2).mean([-1], keep=True) + epsilon).apply("rsqrt")


@handles("layer_norm")
def _layer_norm(
    call: Call,
    x: Value,
    normalized_shape: Sequence[Size],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: Any = 1e-5,
    *_: Any,
) -> Value:
    rows = _as_rows(x, normalized_shape)
    width = rows.shape[-1]
    factors, shifts = _vector(weight, 1, x, width), _vector(bias, 0, x, width)
    if isinstance(width, int):
        y = call.sketch.apply("layer_norm", rows, factors, shifts, epsilon=real(eps))
    else:
        y = _normalised(rows, eps, centre=True) * factors + shifts
    return y.reshape(*x.shape)


@handles("rms_norm")
def _rms_norm(
    call: Call,
    x: Value,
    normalized_shape: Sequence[Size],
    weight: Value | None = None,
    eps: Any = None,
) -> Value:
    rows = _as_rows(x, normalized_shape)
    factors = _vector(weight, 1, x, rows.shape[-1])
    epsilon = torch.finfo(x.dtype).eps if eps is None else real(eps)
    if isinstance(rows.shape[-1], int):
        y = call.sketch.apply("rms_norm", rows, factors, epsilon=epsilon)
    else:
        y = _normalised(rows, epsilon, centre=False) * factors
    return y.reshape(*x.shape)


def _by_channel(vector: Value, x: Value) -> Value:
    return vector.cast(x.dtype).reshape(x.shape[1], *[1] * (x.rank - 2))


def _with_statistics(
    x: Value, weight: Value | None, bias: Value | None, mean: Value, variance: Value, epsilon: float
) -> Value:
    factors = (variance + epsilon).apply("rsqrt")
    y = (x - _by_channel(mean, x)) * _by_channel(factors * weight if weight else factors, x)
    return y + _by_channel(bias, x) if bias else y


def _over_groups(
    call: Call,
    x: Value,
    affine: tuple[Value | None, Value | None],
    running: tuple[Value | None, Value | None],
    group: Size,
    momentum: Any,
    epsilon: Any,
) -> Value:
    """Normalises each `group` of rows, and has the running statistics follow their mean."""
    weight, bias = _vector(affine[0], 1, x, x.shape[1]), _vector(affine[1], 0, x, x.shape[1])
    y, *statistics = call.sketch.apply_all(
        "batch_norm", [x, weight, bias], group=group, epsilon=real(epsilon)
    )
    for unbiased, (buffer, statistic) in enumerate(zip(running, statistics, strict=True)):
        if buffer is None or not call.findings.training:
            continue
        if not isinstance(momentum, int | float):
            raise Unsupported("with momentum=None")
        rows, pixels = x.shape[0], product(x.shape[2:])
        total = statistic.apply(
            "group_total", group=group, examples=rows, pixels=pixels, unbiased=unbiased
        )
        if rows != BATCH:  # The average is over examples, and the total is over rows.
            each = rows // BATCH
            total = total / each if each * BATCH == rows else total * BATCH / rows
        call.state.follow(buffer, total, momentum)
    return y


@handles("batch_norm")
def _batch_norm(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool,
    momentum: Any,
    eps: Any,
    *_: Any,
) -> Value:
    if not training and mean and variance:
        return _with_statistics(x, weight, bias, mean, variance, eps)
    examples = call.sketch.draft.examples_in(x.number)
    rows = x
    group: Size = x.shape[0]
    if examples is not None and examples[0] == 0 and has_batch(group):
        # Each example's rows are brought together, as after reshaping [time, batch] to one axis.
        outer, inner = examples[1:]
        group = Dim(draft.NORM_GROUP) * outer * inner
        if outer != 1:
            rows = x.reshape(outer, BATCH, inner, *x.shape[1:]).transpose(0, 1).reshape(*x.shape)
    y = _over_groups(call, rows, (weight, bias), (mean, variance), group, momentum, eps)
    if rows is x:
        return y
    return y.reshape(BATCH, outer, inner, *x.shape[1:]).transpose(0, 1).reshape(*x.shape)


@handles("instance_norm")
def _instance_norm(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    use_input_stats: bool,
    momentum: Any,
    eps: Any,
    *_: Any,
) -> Value:
    if not use_input_stats and mean and variance:
        return _with_statistics(x, weight, bias, mean, variance, eps)
    return _over_groups(call, x, (weight, bias), (mean, variance), 1, momentum, eps)


@handles("group_norm")
def _group_norm(
    call: Call,
    x: Value,
    num_groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: Any = 1e-5,
    *_: Any,
) -> Value:
    grouped = x.reshape(x.shape[0], num_groups, x.shape[1] // num_groups * product(x.shape[2:]))
    y = _over_groups(call, grouped, (None, None), (None, None), 1, 0, eps).reshape(*x.shape)
    y = y * _by_channel(weight, x) if weight else y
    return y + _by_channel(bias, x) if bias else y
