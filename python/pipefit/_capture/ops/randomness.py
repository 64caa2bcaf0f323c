"""Dropout, and what else draws as it does. A draw belongs to an example, wherever that runs."""

from __future__ import annotations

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


def dropout(x: Value, rate: float) -> Value:
    if rate in (0, 1):
        return x * (1 - rate)
    inner = _elements_after_examples(x)
    return x.sketch.apply(
        "dropout",
        x,
        x.sketch.random_state(),
        rate=rate,
        stream=x.sketch.draft.new_random_stream(),
        examples=0 if inner is None else BATCH,
        inner=product(x.shape) if inner is None else inner,
    )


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
