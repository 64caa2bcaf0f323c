"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

import torch

from ..sizes import BATCH
from ..values import Value, common_shape
from .elementwise import power
from .products import matmul
from .randomness import dropout
from .registry import Call, handles, real
from .views import repeat_interleave


@handles("scaled_dot_product_attention")
def _attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: Any = 0.0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Value:
    q, k, v = (call.value(x) for x in (query, key, value))
    if enable_gqa:
        k, v = (repeat_interleave(call, x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    if scale is None:
        width = q.shape[-1]
        scale = 1 / math.sqrt(width) if isinstance(width, int) else power(call.value(width), -0.5)
    if not isinstance(scale, int | float):
        q, scale = q * scale, 1.0
    mask = (
        attn_mask if attn_mask is None or attn_mask.dtype == torch.bool else call.value(attn_mask)
    )
    rate = real(dropout_p)

    lead = common_shape(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    # The kernel keys its draws by the first axis.
    draws_by_example = rate == 0 or (rate < 1 and lead[:1] == (BATCH,))
    if len(lead) > 2 or v.shape[-1] != q.shape[-1] or not draws_by_example:
        return _step_by_step(q, k, v, mask, rate, is_causal, scale)

    groups = (*lead, 1, 1)[:2]
    keys = k.shape[-2]

    def by_head(x: Value, rows: Any, columns: Any) -> Value:
        return x.broadcast((*lead, rows, columns)).reshape(*groups, rows, columns)

    inputs = [
        by_head(x, rows, q.shape[-1]).transpose(1, 2)
        for x, rows in ((q, q.shape[-2]), (k, keys), (v, keys))
    ]
    if mask is not None:
        inputs.append(by_head(mask, q.shape[-2], keys))
    if rate:
        inputs.append(call.sketch.random_state())
    output = call.sketch.apply(
        "attention",
        *inputs,
        scale=float(scale),
        causal=is_causal,
        biased=mask is not None,
        rate=rate,
        stream=call.sketch.draft.new_random_stream() if rate else 0,
    )
    return output.transpose(1, 2).reshape(*call.shape)


def _step_by_step(
    q: Value, k: Value, v: Value, mask: Value | None, rate: float, causal: bool, scale: float
) -> Value:
    scores = matmul(q * scale, k.transpose())
    if causal:
        queries, keys = map(q.sketch.iota, scores.shape[-2:])
        scores = (queries.unsqueeze(1) < keys).where(-math.inf, scores)
    if mask is not None:
        scores = scores + mask if mask.is_float else mask.where(scores, -math.inf)
    return matmul(dropout(scores.apply("softmax", safe=True), rate), v)
