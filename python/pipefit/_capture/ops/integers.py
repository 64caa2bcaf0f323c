"""What can be told about integers from how they are made."""

from __future__ import annotations

import torch

from ..sizes import Size, product
from ..values import VIEWS, Value


def input_behind(value: Value, shifted: bool) -> Value | None:
    """The input whose elements these are. If `shifted`, but for one at an end of each sequence."""
    while value.step.op != "input":
        op = value.step.op
        if op == "concat" and shifted and value.inputs[-1].step.op == "broadcast":
            value = value.inputs[0]
        elif op == "split" and shifted and value.step.attributes["axis"] == value.rank - 1 > 0:
            if value.inputs[0].shape[-1] - value.shape[-1] not in (0, 1) or value.shape[-1] == 1:
                return None
            value = value.inputs[0]
        elif op in ("reshape", "permute", "broadcast"):
            value = value.inputs[0]
        else:
            return None
    return value


def largest_position(value: Value) -> Size | None:
    """A bound on integers that count places in a sequence, and so grow with its length."""
    op = value.step.op
    if op == "iota":
        return value.shape[0] - 1
    if op == "fill":
        number = int(value.step.attributes["value"])
        return number if number >= 0 else None
    if op == "cast" and value.inputs[0].dtype == torch.bool:
        return 1
    if op not in (*VIEWS, "cast", "cumsum", "add", "mul"):
        return None
    if op == "split" and value.shape != value.inputs[0].shape:
        return None
    bounds = [bound for each in value.inputs if (bound := largest_position(each)) is not None]
    if len(bounds) != len(value.inputs):
        return None
    if op == "cumsum":
        return product([bounds[0], value.shape[value.step.attributes["axis"]]])
    return bounds[0] + bounds[1] if op == "add" else product(bounds)


def counting_axis(value: Value) -> int | None:
    """The axis along which the value is 0, 1, 2 and so on, if it is the same along all others."""
    storage, offset, strides = value.sketch.draft.layout_of(value.number)
    source = value.sketch.values.get(storage)
    moving = [axis for axis in range(value.rank) if value.shape[axis] != 1 and strides[axis] != 0]
    if source is None or source.step.op != "iota" or offset != 0 or len(moving) != 1:
        return None
    return moving[0] if strides[moving[0]] == 1 else None
