"""Losses. Each mean is written as a sum over a count, so that it can span micro-batches."""

from __future__ import annotations

import math
from typing import Any

import torch

from ..sizes import Size
from ..values import Value
from .elementwise import clamped, power
from .registry import Call, handles, real

_NONE, _MEAN, _SUM = range(3)


def _reduced(losses: Value, reduction: int, counts: Value | None = None) -> Value:
    if reduction == _NONE:
        return losses
    if reduction == _SUM:
        return losses.sum()
    return losses.mean() if counts is None else losses.sum() / counts.sum()


def _classes_last(scores: Value) -> Value:
    return scores.move(1, -1) if scores.rank > 2 else scores


class _Targets:
    """Class numbers. Those to be ignored lie outside the classes, where kernels give zeros."""

    def __init__(
        self, call: Call, scores: Value, target: Value, weight: Value | None, ignore_index: Size
    ) -> None:
        if isinstance(ignore_index, int):
            call.findings.limit(target, scores.shape[-1], ignore_index)
        target = target.reshape(*scores.shape[:-1])
        self.ignored = target.equals(ignore_index)
        is_outside = isinstance(ignore_index, int) and ignore_index < 0
        self.classes = target if is_outside else self.ignored.where(-1, target)
        self.weight = weight and weight.cast(scores.dtype)
        if self.weight is None:
            self.counts = (~self.ignored).cast(scores.dtype)
        else:
            rows = call.sketch.apply("embedding", self.weight.unsqueeze(1), self.classes)
            self.counts = rows.squeeze(-1)

    def weighted(self, losses: Value) -> Value:
        return losses * self.counts if self.weight else losses


@handles("cross_entropy_loss")
def _cross_entropy(
    call: Call,
    x: Value,
    target: Value,
    weight: Value | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    label_smoothing: Any = 0.0,
) -> Value:
    logits, smoothing = _classes_last(call.value(x)), real(label_smoothing)
    classes = logits.shape[-1]
    if target.is_float:
        shares = _classes_last(call.value(target)) * (1 - smoothing)
        shares = shares + call.value(smoothing) / classes if smoothing else shares
        terms = logits.apply("log_softmax") * (shares * weight if weight else shares)
        return _reduced(-terms.sum([-1]), reduction)

    targets = _Targets(call, logits, target, weight, ignore_index)
    flat = targets.classes.flatten()
    plain = call.sketch.apply("cross_entropy", logits.reshape(flat.shape[0], classes), flat)
    call.findings.predictions.append((logits, targets.classes, plain))
    losses = targets.weighted(plain.reshape(*targets.classes.shape))
    if smoothing:
        logs = logits.apply("log_softmax")
        spread = (logs * targets.weight if targets.weight else logs).mean([-1])
        losses = losses * (1 - smoothing) - targets.ignored.where(0, spread) * smoothing
    return _reduced(losses, reduction, targets.counts)


@handles("nll_loss", "nll_loss2d", "nll_loss_nd")
def _nll_loss(
    call: Call,
    x: Value,
    target: Value,
    weight: Value | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
) -> Value:
    logs = _classes_last(x)
    targets = _Targets(call, logs, target, weight, ignore_index)
    picked = call.sketch.apply("gather", logs, targets.classes.unsqueeze(-1), axis=logs.rank - 1)
    call.findings.predictions.append((logs, targets.classes, picked))
    return _reduced(targets.weighted(-picked.squeeze(-1)), reduction, targets.counts)


@handles("mse_loss")
def _mse_loss(call: Call, x: Value, target: Value, reduction: int = _MEAN) -> Value:
    return _reduced(power(call.value(x) - target, 2), reduction)


@handles("l1_loss")
def _l1_loss(call: Call, x: Value, target: Value, reduction: int = _MEAN) -> Value:
    return _reduced((call.value(x) - target).apply("abs"), reduction)


def _huber(error: Value, delta: float) -> Value:
    size = error.apply("abs")
    return (size < delta).where(power(error, 2) * 0.5, size.scale(delta, -delta * delta / 2))


@handles("huber_loss")
def _huber_loss(
    call: Call, x: Value, target: Value, reduction: int = _MEAN, delta: Any = 1
) -> Value:
    return _reduced(_huber(call.value(x) - target, real(delta)), reduction)


@handles("smooth_l1_loss")
def _smooth_l1_loss(
    call: Call, x: Value, target: Value, reduction: int = _MEAN, beta: Any = 1
) -> Value:
    if beta == 0:
        return _l1_loss(call, x, target, reduction)
    return _reduced(_huber(call.value(x) - target, real(beta)) / beta, reduction)


@handles("binary_cross_entropy_with_logits")
def _binary_cross_entropy_with_logits(
    call: Call,
    x: Value,
    target: Value,
    weight: Value | None = None,
    pos_weight: Value | None = None,
    reduction: int = _MEAN,
) -> Value:
    x, target = call.value(x), call.value(target)
    if_true = (-x).apply("softplus")
    if pos_weight:
        if_true = if_true * (target * (call.value(pos_weight) - 1) + 1)
    losses = x * target.scale(-1, 1) + if_true
    return _reduced(losses * weight if weight else losses, reduction)


def _bounded_log(x: Value) -> Value:
    """PyTorch stops at -100, so that a probability of 0 gives a finite loss and gradient."""
    zero = x < max(math.exp(-100), torch.finfo(x.dtype).tiny)
    return zero.where(-100, clamped(zero.where(1, x).apply("log"), -100))


@handles("binary_cross_entropy")
def _binary_cross_entropy(
    call: Call, x: Value, target: Value, weight: Value | None = None, reduction: int = _MEAN
) -> Value:
    target = call.value(target)
    losses = _bounded_log(x.scale(-1, 1)) * (target - 1) - _bounded_log(x) * target
    return _reduced(losses * weight if weight else losses, reduction)


@handles("kl_div")
def _kl_div(
    call: Call, x: Value, target: Value, reduction: int = _MEAN, log_target: bool = False
) -> Value:
    target = call.value(target)
    if log_target:
        return _reduced(target.apply("exp") * (target - x), reduction)
    return _reduced(target * (target.equals(0).where(1, target).apply("log") - x), reduction)
