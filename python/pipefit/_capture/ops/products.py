"""Matrix products."""

from __future__ import annotations

from ..sizes import product
from ..values import Value, common_shape
from .registry import Call, Operand, handles


def matmul(a: Value, b: Value, bias: Value | None = None) -> Value:
    """As torch.matmul. A bias goes with a matrix b."""
    if a.rank == 1:
        return matmul(a.unsqueeze(0), b, bias).squeeze(-1 if b.rank == 1 else -2)
    if b.rank == 1:
        return matmul(a, b.unsqueeze(1)).squeeze(-1)
    a = a.coerce((*a.shape[:-1], b.shape[-2]))
    if b.rank == 2:
        rows = a.reshape(product(a.shape[:-1]), a.shape[-1])
        result = a.sketch.apply("matmul", rows, b, *([bias] if bias else []))
        return result.reshape(*a.shape[:-1], b.shape[-1])
    lead = common_shape(a.shape[:-2], b.shape[:-2])
    left, right = (
        x.broadcast((*lead, *x.shape[-2:])).reshape(product(lead), *x.shape[-2:]) for x in (a, b)
    )
    return a.sketch.apply("matmul", left, right).reshape(*lead, a.shape[-2], b.shape[-1])


def _plus(a: Value, b: Value, term: Value | None) -> Value:
    if term is None:
        return matmul(a, b)
    if b.rank == 2 and term.shape == b.shape[1:]:
        return matmul(a, b, term)
    return matmul(a, b) + term


@handles("matmul", "mm", "bmm", "mv", "dot")
def _matmul(call: Call, a: Value, b: Value) -> Value:
    return matmul(call.value(a), call.value(b))


@handles("linear")
def _linear(call: Call, x: Value, weight: Value, bias: Value | None = None) -> Value:
    weight = call.value(weight.transpose() if weight.rank == 2 else weight)
    return _plus(call.value(x), weight, bias and call.value(bias))


@handles("addmm", "baddbmm", "addmv")
def _addmm(
    call: Call, term: Value, a: Value, b: Value, beta: Operand = 1, alpha: Operand = 1
) -> Value:
    scaled = None if beta == 0 else call.value(term) * beta
    return _plus(call.value(a) * alpha, call.value(b), scaled)
