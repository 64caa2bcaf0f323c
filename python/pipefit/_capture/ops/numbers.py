"""Python floats that are computed from sizes, such as `length ** -0.5`."""

from __future__ import annotations

import functools

import sympy

from ..problems import Unsupported
from ..sizes import integer
from ..values import Sketch, Value


def real_number(sketch: Sketch, expression: sympy.Expr) -> float | Value:
    if expression.is_number:
        return float(expression)
    return _scalar(sketch, expression)


def _scalar(sketch: Sketch, expression: sympy.Expr) -> Value:
    if expression.is_number:
        return sketch.constant(float(expression), sketch.real)
    if expression.is_integer:
        return sketch.constant(integer(expression), sketch.real)
    name = type(expression).__name__
    parts = [_scalar(sketch, part) for part in expression.args]
    if name == "ToFloat":
        return parts[0]
    if name in ("OpaqueUnaryFn_sqrt", "OpaqueUnaryFn_log", "OpaqueUnaryFn_exp"):
        return parts[0].apply(name.removeprefix("OpaqueUnaryFn_"))
    op = {
        "Add": "add",
        "Mul": "mul",
        "IntTrueDiv": "div",
        "FloatTrueDiv": "div",
        "Pow": "pow",
        "FloatPow": "pow",
        "Min": "minimum",
        "Max": "maximum",
    }.get(name)
    if op is None:
        raise Unsupported(f"with the number {expression}")
    return functools.reduce(lambda a, b: a.combine(op, b), parts)
