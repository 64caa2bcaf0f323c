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


def _is_mask(value: Value) -> bool:
    return value.step.op == "input" and value.step.attributes["name"].endswith("attention_mask")


def range_of(value: Value) -> tuple[Size, Size] | None:
    """The least and the most of integers that count places in a sequence, and so grow with it."""
    op = value.step.op
    if op == "iota":
        return 0, value.shape[0] - 1
    if op == "fill":
        number = int(value.step.attributes["value"]) if not value.is_float else None
        return None if number is None else (number, number)
    if value.dtype == torch.bool or _is_mask(value):
        return 0, 1
    if op not in (*VIEWS, "cast", "cumsum", "add", "sub", "mul"):
        return None
    if op == "split" and value.shape != value.inputs[0].shape:
        return None
    ranges = [found for each in value.inputs if (found := range_of(each)) is not None]
    if len(ranges) != len(value.inputs):
        return None
    (least, most), (other_least, other_most) = ranges[0], ranges[-1]
    if op == "add":
        return least + other_least, most + other_most
    if op == "sub":
        return least - other_most, most - other_least
    if op not in ("cumsum", "mul"):
        return least, most
    if not all(isinstance(bound, int) and bound >= 0 for bound in (least, other_least)):
        return None
    if op == "mul":
        return least * other_least, most * other_most
    return least, product([most, value.shape[value.step.attributes["axis"]]])


def counting_axis(value: Value) -> int | None:
    """The axis along which the value is 0, 1, 2 and so on, if it is the same along all others."""
    storage, offset, strides = value.sketch.draft.layout_of(value.number)
    source = value.sketch.values.get(storage)
    moving = [axis for axis in range(value.rank) if value.shape[axis] != 1 and strides[axis] != 0]
    if source is None or source.step.op != "iota" or offset != 0 or len(moving) != 1:
        return None
    return moving[0] if strides[moving[0]] == 1 else None
