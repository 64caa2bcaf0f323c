"""The outputs of a model whose loss is in Python, in the form in which they leave the graph."""

from __future__ import annotations

from .sizes import BATCH
from .values import Value


def as_rows(x: Value) -> tuple[Value, int | None]:
    """A dense copy with a row for each example, and the `axis` of its Rows."""
    found = x.sketch.draft.examples_in(x.number)
    if found is None and BATCH in x.shape:  # The examples have met, so the batch is never cut.
        found = x.shape.index(BATCH), 1, 1
    if found is None:
        return x.unsqueeze(0).broadcast((BATCH, *x.shape)).apply("copy"), None
    axis, outer, inner = found
    apart = x.reshape(*x.shape[:axis], outer, BATCH, inner, *x.shape[axis + 1 :])
    return apart.move(axis + 1, 0).apply("copy"), axis
