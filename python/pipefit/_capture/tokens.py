"""What the graph shows about integer inputs: which values are valid, and how to pad them."""

from __future__ import annotations

from collections.abc import Mapping

import torch

from .._native.draft import Fallback
from .ops import Findings
from .values import Sketch, Value


def declare_inputs(
    sketch: Sketch,
    inputs: Mapping[str, Value],
    example: Mapping[str, torch.Tensor],
    findings: Findings,
    config: object,
) -> None:
    """`config` is that of a transformers model, or anything else."""
    for name, value in inputs.items():
        classes = findings.classes.get(value, 0)
        ignored = findings.ignored.get(value)
        padding = ignored if ignored is not None else 0
        if classes and ignored is None:
            token = getattr(config, "pad_token_id", None)
            padding = token if isinstance(token, int) and 0 <= token < classes else 0

        fallback, source = Fallback.NOTHING, name.replace("attention_mask", "input_ids")
        if source != name and source in inputs and inputs[source].shape == value.shape:
            fallback = Fallback.MASK
        elif name == "labels" and _repeats_ids(inputs, example, ignored):
            fallback, source = Fallback.SAME_TOKENS, "input_ids"
        sketch.draft.declare_input(
            value.number,
            classes,
            ignored,
            padding,
            fallback,
            source if fallback != Fallback.NOTHING else "",
        )


def _repeats_ids(
    inputs: Mapping[str, Value], example: Mapping[str, torch.Tensor], ignored: int | None
) -> bool:
    if "input_ids" not in inputs or inputs["input_ids"].shape != inputs["labels"].shape:
        return False
    ids, labels = example["input_ids"], example["labels"]
    if ids.is_meta or labels.is_meta or ignored is None:
        return False
    return bool(((ids == labels) | (labels == ignored)).all())
