"""Dropout, and what else draws as it does. A draw belongs to an example, wherever that runs."""

from __future__ import annotations

import math
from typing import Any

from ..sizes import BATCH, Size, has_batch, product
from ..values import Value
from .registry import Call, handles, real


def _elements_after_examples(x: Value) -> Size | None:
    if (examples := x.sketch.draft.examples_in(x.number)) is not None:
        axis, _, inner = examples
        return inner * product(x.shape[axis + 1 :])
    # The examples are all alike so far, or else they are mixed and stay together.
    axis = next((axis for axis, size in enumerate(x.shape) if has_batch(size)), x.rank)
    count = product(x.shape[axis:])
    return count // BATCH if count // BATCH * BATCH == count else None


def _drawn(x: Value, **settings: object) -> Value:
    inner = _elements_after_examples(x)
    return x.sketch.apply(
        "dropout",
        x,
        x.sketch.random_state(),
        **settings,
        stream=x.sketch.draft.new_random_stream(),
        examples=0 if inner is None else BATCH,
        inner=product(x.shape) if inner is None else inner,
    )


def dropout(x: Value, rate: float) -> Value:
    return x * (1 - rate) if rate in (0, 1) else _drawn(x, rate=rate)


def _uniform(call: Call) -> Value:
    dtype = call.dtype if call.dtype.is_floating_point else call.sketch.real
    return _drawn(call.sketch.constant(1, dtype, call.shape), rate=0.5, uniform=True)


@handles("rand", "rand_like")
def _rand(call: Call, *_: Any, **__: Any) -> Value:
    return _uniform(call)


@handles("uniform")
def _between(call: Call, x: Value, low: Any = 0, high: Any = 1, **_: Any) -> Value:
    return _uniform(call).scale(real(high) - real(low), real(low))


@handles("randn", "randn_like")
def _randn(call: Call, *_: Any, **__: Any) -> Value:
    """Box and Muller's transform. With randomness off, the angle is 0."""
    radius = (_uniform(call).apply("log") * -2).apply("sqrt")
    return radius * ((_uniform(call) - 0.5) * math.tau).apply("sin")


@handles("normal.default")
def _normal(call: Call, x: Value, mean: Any = 0, std: Any = 1, **_: Any) -> Value:
    return _randn(call).scale(real(std), real(mean))


@handles("dropout")
def _dropout(call: Call, x: Value, p: Any, train: bool) -> Value:
    return dropout(x, real(p)) if train else x


@handles("native_dropout")
def _native_dropout(call: Call, x: Value, p: Any, train: bool | None) -> list[Value]:
    factors = _dropout(call, x.like(1), p, train is not False)
    return [x * factors, factors]


@handles("feature_dropout")
def _feature_dropout(call: Call, x: Value, p: Any, train: bool) -> Value:
    ones = call.sketch.constant(1, x.dtype, (*x.shape[:2], *[1] * (x.rank - 2)))
    return x * dropout(ones, real(p)) if train and p else x


@handles("bernoulli.float", "bernoulli.p")
def _bernoulli(call: Call, x: Value, p: Any = 0.5, **_: Any) -> Value:
    dtype = x.dtype if x.is_float else call.sketch.real
    return dropout(call.sketch.constant(1, dtype, x.shape), 1 - real(p)) * real(p)
