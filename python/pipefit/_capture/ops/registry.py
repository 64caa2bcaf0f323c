"""The table of ops, and what a handler is given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch._ops import OpOverload

from ..problems import Unsupported
from ..sizes import Shape, Sizes
from ..state import State
from ..values import Scalar, Sketch, Value, widened
from .integers import input_behind

Operand = Value | Scalar

# Takes a Call and the op's own arguments, with Values for tensors and ints or Dims for sizes.
# It returns a Value, or a sequence of them. The caller casts each to PyTorch's type.
Handler = TypeVar("Handler", bound=Callable[..., Any])

HANDLERS: dict[str, Callable[..., Any]] = {}


def handles(*names: str) -> Callable[[Handler], Handler]:
    """A name is that of an op, or `op.overload`. It also stands for the op's form in place."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def handler_of(op: OpOverload) -> Callable[..., Any] | None:
    name = op.overloadpacket.__name__
    if name.startswith("__i"):
        name = "__" + name[3:]
    elif not name.endswith("__"):
        name = name.removesuffix("_")
    if op.namespace != "aten":
        return HANDLERS.get(f"{op.namespace}.{name}")
    return HANDLERS.get(f"{name}.{op._overloadname}") or HANDLERS.get(name)


@dataclass
class Findings:
    """What ops tell about the model as a whole."""

    training: bool
    classes: dict[Value, int] = field(default_factory=dict)  # By input.
    ignored: dict[Value, int] = field(default_factory=dict)
    # For each cross-entropy: the logits, the targets and the losses.
    predictions: list[tuple[Value, Value, Value]] = field(default_factory=list)

    def limit(self, indices: Value, classes: object, ignored: int | None = None) -> None:
        """Notes that PyTorch would refuse indices outside the classes, but for an ignored label."""
        source = input_behind(indices, shifted=ignored is not None)
        if source is None or not isinstance(classes, int):
            return
        self.classes[source] = min(classes, self.classes.get(source, classes))
        if ignored is not None:
            self.ignored[source] = ignored


@dataclass
class Call:
    sketch: Sketch
    state: State
    findings: Findings
    sizes: Sizes
    fake_arguments: Any
    fake_result: Any

    @property
    def _first(self) -> torch.Tensor:
        result = self.fake_result
        first: torch.Tensor = result if isinstance(result, torch.Tensor) else result[0]
        return first

    @property
    def dtype(self) -> torch.dtype:
        """Of the first result, as is the shape."""
        return widened(self._first.dtype)

    @property
    def shape(self) -> Shape:
        return tuple(map(self.sizes.size, self._first.shape))

    def value(self, operand: Operand, dtype: torch.dtype | None = None) -> Value:
        """As a tensor of the result's type, unless another is given."""
        dtype = dtype or self.dtype
        return (
            operand.cast(dtype)
            if isinstance(operand, Value)
            else self.sketch.constant(operand, dtype)
        )


def real(number: object) -> float:
    """For a setting that kernels take as an attribute."""
    if not isinstance(number, int | float):
        raise Unsupported("with a setting that varies")
    return float(number)


def whole(number: object) -> int:
    if not isinstance(number, int):
        raise Unsupported("with a setting that varies")
    return number
