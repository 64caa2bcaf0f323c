"""PyTorch's symbolic sizes, and its guards on them, in terms of the user's dimensions."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

import sympy
import torch

from .._native import draft
from .._native.draft import Condition, Dim
from .problems import Unsupported

Size = int | Dim
Shape = tuple[Size, ...]

BATCH = Dim(draft.BATCH)
_LARGE = sympy.Integer(1 << 20)


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def has_batch(size: Size) -> bool:
    return isinstance(size, Dim) and size.depends_on(draft.BATCH)


def expression_of(size: Any) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt | torch.SymFloat) else sympy.S(size)


def symbol_for(name: str) -> sympy.Symbol:
    return sympy.Symbol(name, integer=True, positive=True)


def holds(kind: Condition, value: int) -> bool:
    if kind == Condition.NOT_NEGATIVE:
        return value >= 0
    return (value == 0) == (kind == Condition.ZERO)


def _is_clamped(expression: sympy.Expr) -> bool:
    return any(
        type(part).__name__ in ("Min", "Max") for part in sympy.preorder_traversal(expression)
    )


class Sizes:
    """Translates the expressions of one export."""

    def __init__(
        self,
        symbols: Mapping[sympy.Symbol, sympy.Expr],
        traced: Mapping[str, int],
        guards: Iterable[sympy.Basic],
    ):
        self._symbols = symbols  # To symbol_for() a dimension, or to a number.
        self._traced = traced
        self._known: dict[sympy.Expr, Size] = {}
        # Adding positions[:length] to a sequence requires min(512, length) to be the length.
        self._simpler: dict[sympy.Expr, sympy.Expr] = {}
        for guard in map(self.named, guards):
            if isinstance(guard, sympy.Eq):
                for clamped, plain in (guard.args, guard.args[::-1]):
                    if _is_clamped(clamped) and not _is_clamped(plain):
                        self._simpler[clamped] = plain

    def named(self, expression: sympy.Expr) -> sympy.Expr:
        return expression.xreplace(self._symbols)

    def unknown_symbols(self, size: Any) -> set[sympy.Symbol]:
        """Those that stand for what only the data can tell."""
        if not isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool):
            return set()
        return set(size.node.expr.free_symbols) - self._symbols.keys()

    def size(self, size: int | torch.SymInt) -> Size:
        if isinstance(size, int):
            return size
        expression = size.node.expr
        if expression not in self._known:
            self._known[expression] = integer(self.named(expression).xreplace(self._simpler))
        return self._known[expression]

    def conditions(self, guard: sympy.Basic) -> list[tuple[Condition, Size]]:
        """What implies the guard, and holds at the traced sizes."""
        return self._conditions(self.named(guard))

    def _conditions(self, guard: sympy.Basic) -> list[tuple[Condition, Size]]:
        if guard is sympy.true:
            return []
        if isinstance(guard, sympy.And):
            return [part for term in guard.args for part in self._conditions(term)]
        if isinstance(guard, sympy.Or):
            values = {symbol_for(name): size for name, size in self._traced.items()}
            return self._conditions(next(t for t in guard.args if t.subs(values) is sympy.true))
        if not isinstance(guard, sympy.core.relational.Relational):
            raise Unsupported(f"a branch on {guard}")
        excess, _ = _fraction(guard.lhs - guard.rhs)
        return [
            {
                "==": (Condition.ZERO, excess),
                "!=": (Condition.NOT_ZERO, excess),
                ">=": (Condition.NOT_NEGATIVE, excess),
                ">": (Condition.NOT_NEGATIVE, excess - 1),
                "<=": (Condition.NOT_NEGATIVE, 0 - excess),
                "<": (Condition.NOT_NEGATIVE, -1 - excess),
            }[guard.rel_op]
        ]


def integer(expression: sympy.Expr) -> Size:
    numerator, denominator = _fraction(expression)
    return numerator // denominator


def _fraction(expression: sympy.Expr) -> tuple[Size, Size]:
    """The exact value, as a numerator and a positive denominator."""
    if expression.is_Symbol:
        return Dim(expression.name), 1
    if expression.is_Number and expression.is_finite:
        return Fraction(str(expression)).limit_denominator(1 << 20).as_integer_ratio()
    name = type(expression).__name__
    parts = [_fraction(part) for part in expression.args]
    if name in ("ToFloat", "Identity"):
        return parts[0]
    if name == "Add":
        return functools.reduce(lambda a, b: (a[0] * b[1] + b[0] * a[1], a[1] * b[1]), parts)
    if name == "Mul":
        return product(a for a, _ in parts), product(b for _, b in parts)
    if name in ("Pow", "PowByNatural") and expression.args[1].is_Integer:
        exponent = int(expression.args[1])
        a, b = parts[0] if exponent > 0 else parts[0][::-1]
        return product([a] * abs(exponent)), product([b] * abs(exponent))
    if name in ("IntTrueDiv", "FloatTrueDiv"):
        return parts[0][0] * parts[1][1], parts[0][1] * parts[1][0]
    return _rounded(name, parts, expression), 1


def _rounded(name: str, parts: list[tuple[Size, Size]], expression: sympy.Expr) -> Size:
    if name in ("floor", "FloorToInt", "TruncToInt"):  # Sizes are not negative.
        return parts[0][0] // parts[0][1]
    if name in ("ceiling", "CeilToInt"):
        return (parts[0][0] + parts[0][1] - 1) // parts[0][1]
    whole = [a for a, b in parts if b == 1]
    if len(whole) == len(parts):
        if name in ("FloorDiv", "CleanDiv"):
            return whole[0] // whole[1]
        if name in ("Mod", "PythonMod"):
            return whole[0] - whole[0] // whole[1] * whole[1]
        if name == "Min":
            return functools.reduce(draft.minimum, whole)
        if name == "Max":
            return functools.reduce(lambda a, b: a + b - draft.minimum(a, b), whole)
    raise Unsupported(f"the size {expression}")


def excludes_size_one(guard: sympy.Basic) -> bool:
    """Whether it says no more than that a size is above 1."""
    if isinstance(guard, sympy.Or):
        return any(excludes_size_one(term) for term in guard.args)
    if isinstance(guard, sympy.And):
        return all(excludes_size_one(term) for term in guard.args)
    if not isinstance(guard, sympy.core.relational.Relational) or isinstance(guard, sympy.Eq):
        return False
    bounds = (0, 1, 2) if isinstance(guard, sympy.Ge | sympy.Le) else (0, 1)
    for size, bound in (guard.args, guard.args[::-1]):
        if bound in bounds and size.xreplace(dict.fromkeys(size.free_symbols, _LARGE)) > 2:
            return bool(guard.func(*(3 if side is size else side for side in guard.args)))
    return False
