"""Arithmetic, comparisons, logic and activation functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ..problems import Unsupported
from ..values import Value
from .registry import Call, Operand, handles, real

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def clamped(x: Value, low: float, high: float = math.inf, closed: bool = True) -> Value:
    """If `closed`, the gradient also passes at the two bounds."""
    return x.apply("clamp", low=float(low), high=float(high), closed=closed)


def power(x: Value, exponent: float) -> Value:
    return x if exponent == 1 else x.apply("power", exponent=float(exponent))


def log(x: Value) -> Value:
    # Positions are sorted into buckets by a logarithm, where a last bit decides. So what has no
    # gradient and comes from integers gets the correctly rounded one.
    source = x
    while source.step.op in ("scale", "div", "mul"):
        source = source.inputs[0]
    if not x.learned and source.step.op == "cast" and not source.inputs[0].is_float:
        return x.cast(torch.float64).apply("log").cast(x.dtype)
    return x.apply("log")


def _sign(x: Value) -> Value:
    return (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


def _truncated(x: Value) -> Value:
    return x.apply("abs").apply("floor") * _sign(x)


def _hard_sigmoid(x: Value) -> Value:
    return clamped(x + 3, 0, 6, closed=False) / 6


def _unary(name: str, function: Callable[[Value], Value]) -> None:
    handles(name, f"prims.{name}")(lambda call, x: function(call.value(x)))


def _kernel(name: str) -> Callable[[Value], Value]:
    return lambda x: x.apply(name)


def _rounding(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: function(x) if x.is_float else x


_UNARY: dict[str, Callable[[Value], Value]] = {
    **{name: _kernel(name) for name in ("exp", "expm1", "log1p", "sqrt", "rsqrt", "abs", "erf")},
    **{name: _kernel(name) for name in ("sin", "cos", "atan", "tanh", "sigmoid", "silu")},
    "log": log,
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "exp2": lambda x: (x * math.log(2)).apply("exp"),
    "tan": lambda x: x.apply("sin") / x.apply("cos"),
    "sinh": lambda x: (x.apply("expm1") - (-x).apply("expm1")) / 2,
    "cosh": lambda x: (x.apply("exp") + (-x).apply("exp")) / 2,
    "neg": lambda x: -x,
    "square": lambda x: power(x, 2) if x.is_float else x * x,
    "reciprocal": lambda x: power(x, -1),
    "sign": _sign,
    "sgn": _sign,
    "floor": _rounding(_kernel("floor")),
    "ceil": _rounding(lambda x: -(-x).apply("floor")),
    "trunc": _rounding(_truncated),
    "round.default": _rounding(_kernel("round")),
    "relu": lambda x: x.apply("relu") if x.is_float else x.combine("maximum", 0),
    "relu6": lambda x: clamped(x, 0, 6, closed=False),
    "hardsigmoid": _hard_sigmoid,
    "hardswish": lambda x: x * _hard_sigmoid(x),
    "mish": lambda x: x * x.apply("softplus").apply("tanh"),
    "log_sigmoid": lambda x: -(-x).apply("softplus"),
}
for _name, _function in _UNARY.items():
    _unary(_name, _function)


@handles("add", "prims.add")
def _add(call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    if call.dtype == torch.bool:
        return call.value(a) | call.value(b)
    return call.value(a) + (b if alpha == 1 else call.value(b) * alpha)


@handles("sub", "subtract", "prims.sub")
def _sub(call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return call.value(a) - (b if alpha == 1 else call.value(b) * alpha)


@handles("rsub")
def _rsub(call: Call, a: Value, b: Operand, alpha: Operand = 1) -> Value:
    if (
        isinstance(b, int | float)
        and isinstance(alpha, int | float)
        and call.dtype.is_floating_point
    ):
        return call.value(a).scale(-alpha, b)
    return _sub(call, b, a, alpha)


@handles("mul", "multiply", "prims.mul")
def _mul(call: Call, a: Operand, b: Operand) -> Value:
    return call.value(a) & call.value(b) if call.dtype == torch.bool else call.value(a) * b


@handles("div", "divide", "true_divide")
def _div(call: Call, a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    x = call.value(a)
    if rounding_mode is None:
        return x / b
    if x.is_float:
        quotient = x.combine("div", b)
        return quotient.apply("floor") if rounding_mode == "floor" else _truncated(quotient)
    if rounding_mode == "floor":
        return x.combine("floor_div", b)
    y = call.value(b)
    return x.apply("abs").combine("floor_div", y.apply("abs")) * _sign(x) * _sign(y)


@handles("prims.div")
def _divide_as_c(call: Call, a: Operand, b: Operand) -> Value:
    return _div(call, a, b, None if call.dtype.is_floating_point else "trunc")


@handles("floor_divide")
def _floor_divide(call: Call, a: Operand, b: Operand) -> Value:
    return _div(call, a, b, "floor")


@handles("remainder", "prims.remainder")
def _remainder(call: Call, a: Operand, b: Operand) -> Value:
    return call.value(a) - _div(call, a, b, "floor") * b


@handles("fmod", "prims.fmod")
def _fmod(call: Call, a: Operand, b: Operand) -> Value:
    return call.value(a) - _div(call, a, b, "trunc") * b


@handles("pow", "prims.pow")
def _pow(call: Call, a: Operand, b: Operand) -> Value:
    if not call.dtype.is_floating_point:
        wide = call.value(a, torch.float64).combine("pow", call.value(b, torch.float64))
        return wide.apply("round")
    x = call.value(a)
    return power(x, b) if isinstance(b, int | float) else x.combine("pow", b)


def _extreme(op: str) -> Callable[[Call, Operand, Operand], Value]:
    def handler(call: Call, a: Operand, b: Operand) -> Value:
        dtype = torch.int64 if call.dtype == torch.bool else call.dtype
        return call.value(a, dtype).combine(op, b)

    return handler


handles("minimum", "min.other", "prims.minimum")(_extreme("minimum"))
handles("maximum", "max.other", "prims.maximum")(_extreme("maximum"))


@functools.cache
def _clamp_is_closed() -> bool:
    """Versions of PyTorch differ on the gradient at a bound."""
    with _disable_current_modes(), torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros((), device="cpu", requires_grad=True)
        return bool(torch.autograd.grad(x.clamp(0, 1), x)[0])


@handles("clamp", "clip", "clamp_min")
def _clamp(call: Call, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    x = call.value(x)
    low, high = -math.inf if min is None else min, math.inf if max is None else max
    if x.is_float and isinstance(low, int | float) and isinstance(high, int | float):
        return clamped(x, low, high, _clamp_is_closed())
    x = x if min is None else x.combine("maximum", min)
    return x if max is None else x.combine("minimum", max)


@handles("clamp_max")
def _clamp_max(call: Call, x: Value, max: Operand) -> Value:
    return _clamp(call, x, None, max)


@handles("hardtanh")
def _hardtanh(call: Call, x: Value, min_val: Any = -1, max_val: Any = 1) -> Value:
    return clamped(x, real(min_val), real(max_val), closed=False)


@handles("leaky_relu")
def _leaky_relu(call: Call, x: Value, negative_slope: Any = 0.01) -> Value:
    return x.apply("leaky_relu", slope=real(negative_slope))


@handles("gelu")
def _gelu(call: Call, x: Value, approximate: str = "none") -> Value:
    return x.apply("gelu_tanh" if approximate == "tanh" else "gelu")


@handles("softplus")
def _softplus(call: Call, x: Value, beta: Any = 1, threshold: Any = 20) -> Value:
    scaled = x * real(beta)
    return (scaled > real(threshold)).where(x, scaled.apply("softplus") / beta)


@handles("elu")
def _elu(call: Call, x: Value, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Value:
    below = (clamped(x, -math.inf, 0) * input_scale).apply("expm1") * alpha
    return (x > 0).where(x, below) * real(scale)


@handles("selu")
def _selu(call: Call, x: Value) -> Value:
    return _elu(call, x, _SELU_ALPHA, _SELU_SCALE)


@handles("celu")
def _celu(call: Call, x: Value, alpha: Any = 1) -> Value:
    return _elu(call, x, alpha, 1, 1 / alpha)


@handles("prelu")
def _prelu(call: Call, x: Value, weight: Value) -> Value:
    slopes = weight.reshape(*weight.shape, *[1] * (x.rank - 2)) if weight.rank else weight
    return (x > 0).where(x, x * slopes).reshape(*x.shape)


def _comparison(function: Callable[[Value, Operand], Value]) -> Callable[..., Value]:
    def handler(call: Call, a: Operand, b: Operand) -> Value:
        plain: list[Any] = [
            x
            if isinstance(x, torch.Tensor | int | float)
            else 0.0
            if isinstance(x, torch.SymFloat)
            else 0
            for x in call.fake_arguments
        ]
        dtype = torch.result_type(*plain)
        if dtype != torch.float64:
            dtype = torch.float32 if dtype.is_floating_point else torch.int64
        is_logic = all(isinstance(x, Value) and x.dtype == torch.bool for x in (a, b))
        return function(call.value(a, torch.bool if is_logic else dtype), b)

    return handler


def _at_most(a: Value, b: Operand) -> Value:
    return (a < b) | a.equals(b) if a.is_float else ~(a > b)


def _at_least(a: Value, b: Operand) -> Value:
    return (a > b) | a.equals(b) if a.is_float else ~(a < b)


handles("eq", "prims.eq")(_comparison(Value.equals))
handles("ne", "not_equal", "prims.ne")(_comparison(lambda a, b: ~a.equals(b)))
handles("lt", "less", "prims.lt")(_comparison(Value.__lt__))
handles("gt", "greater", "prims.gt")(_comparison(Value.__gt__))
handles("le", "less_equal", "prims.le")(_comparison(_at_most))
handles("ge", "greater_equal", "prims.ge")(_comparison(_at_least))


def _logic(name: str, function: Callable[[Value, Value], Value]) -> None:
    def logical(call: Call, a: Operand, b: Operand) -> Value:
        return function(call.value(a, torch.bool), call.value(b, torch.bool))

    def bitwise(call: Call, a: Operand, b: Operand) -> Value:
        if call.dtype != torch.bool:
            raise Unsupported("on integers")
        return logical(call, a, b)

    handles(f"logical_{name}")(logical)
    handles(f"bitwise_{name}", f"__{name}__", f"prims.bitwise_{name}")(bitwise)


_logic("and", Value.__and__)
_logic("or", Value.__or__)
_logic("xor", lambda a, b: ~a.equals(b))


@handles("logical_not")
def _logical_not(call: Call, x: Value) -> Value:
    return x.equals(0)


@handles("bitwise_not", "prims.bitwise_not")
def _bitwise_not(call: Call, x: Value) -> Value:
    return ~x if x.dtype == torch.bool else -x - 1


@handles("isnan")
def _isnan(call: Call, x: Value) -> Value:
    return ~x.equals(x)


@handles("isinf")
def _isinf(call: Call, x: Value) -> Value:
    return x.apply("abs").equals(math.inf) if x.is_float else _isnan(call, x)


@handles("isfinite", "prims.isfinite")
def _isfinite(call: Call, x: Value) -> Value:
    return x.apply("abs") < math.inf if x.is_float else x.equals(x)


@handles("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar", "prims.where")
def _where(call: Call, condition: Value, a: Operand, b: Operand) -> Value:
    return condition.where(call.value(a), call.value(b))


@handles("masked_fill")
def _masked_fill(call: Call, x: Value, mask: Value, value: Operand) -> Value:
    return mask.where(call.value(value), x)
