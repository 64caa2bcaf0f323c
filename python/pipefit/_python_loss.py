"""A loss that is not captured, but runs in PyTorch between the forward and the backward tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from ._errors import Error


@dataclass(frozen=True)
class InPython:
    function: Callable[[Any, Any], torch.Tensor]


def in_python(function: Callable[[Any, Any], torch.Tensor]) -> InPython:
    """For `capture(loss=...)`: `function(output, target)` runs unchanged in each step.

    It gets the model's output for the whole batch, on the host, and the batch's last item as it
    is. It returns a scalar, whose gradient goes back into the pipeline.
    """
    if not callable(function):
        raise Error(f"in_python takes a function of the output and the target, not {function!r}.")
    return InPython(function)


class Rows(NamedTuple):
    """One tensor of the output. It passes as a row for each example.

    A row has the tensor's axes, but for `axis` it has two: what lies outside the examples on that
    axis, and what lies inside. Without an axis, each row is the whole tensor.
    """

    axis: int | None
    dtype: torch.dtype
    learned: bool

    def restore(self, rows: torch.Tensor) -> torch.Tensor:
        if self.axis is None:
            tensor = rows[0]
        else:
            tensor = rows.movedim(0, self.axis + 1).flatten(self.axis, self.axis + 2)
        dtype = tensor.dtype if tensor.is_floating_point() else self.dtype
        # The function may write to it, which PyTorch does not allow for a leaf.
        return tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)


@dataclass
class Output:
    """What a model returns in one mode, without its tensors."""

    structure: pytree.TreeSpec
    leaves: list[Any]  # Ellipsis stands for a tensor.
    rows: list[Rows] = field(default_factory=list)

    @classmethod
    def of(cls, output: Any) -> tuple[Output, list[torch.Tensor]]:
        leaves, structure = pytree.tree_flatten(output)
        for leaf in leaves:
            if not isinstance(leaf, torch.Tensor | str | int | float | None):
                raise Error(
                    f"the model returns a {type(leaf).__name__}, which a loss in Python cannot be "
                    "given. Return tensors, in any tuples, lists and dicts."
                )
        form = cls(structure, [... if torch.is_tensor(leaf) else leaf for leaf in leaves])
        return form, list(filter(torch.is_tensor, leaves))

    def fill(self, tensors: Sequence[torch.Tensor]) -> Any:
        pending = iter(tensors)
        return self.structure.unflatten([next(pending) if x is ... else x for x in self.leaves])

    def restore(self, rows: Sequence[torch.Tensor]) -> Any:
        return self.fill([form.restore(x) for form, x in zip(self.rows, rows, strict=True)])


def scalar_of(loss: InPython, output: Any, target: Any) -> torch.Tensor:
    result: object = loss.function(output, target)
    if not isinstance(result, torch.Tensor) or result.numel() != 1:
        what = f"the shape {list(result.shape)}" if isinstance(result, torch.Tensor) else None
        raise Error(
            "the loss in Python must return a tensor with one number, but it returned "
            f"{what or 'a ' + type(result).__name__}."
        )
    return result.reshape(())


def _leaves_under(loss: torch.Tensor) -> Iterator[torch.Tensor]:
    pending, seen = [loss.grad_fn], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable


def differentiate(
    loss: InPython,
    model: torch.nn.Module,
    form: Output,
    rows: Sequence[torch.Tensor],
    target: Any,
    *,
    is_trial: bool,
) -> tuple[float, dict[int, torch.Tensor]]:
    """The loss, and the gradient of each float among the rows. A trial sets no other `.grad`."""
    with torch.inference_mode(False), torch.enable_grad():
        leaves = [
            x.clone().requires_grad_(each.learned) for x, each in zip(rows, form.rows, strict=True)
        ]
        value = scalar_of(loss, form.restore(leaves), target)
        names = {id(parameter): name for name, parameter in model.named_parameters()}
        for leaf in _leaves_under(value):
            if id(leaf) in names:
                raise Error(
                    f"the loss in Python reads {names[id(leaf)]}, whose trained values are not in "
                    "PyTorch's module. Compute that part in the model's forward, and return it."
                )
        learned = [x for x in leaves if x.requires_grad]
        if value.requires_grad and (learned or not is_trial):
            torch.autograd.backward(value, inputs=learned if is_trial else None)
    gradients = {
        place: torch.zeros_like(x) if x.grad is None else x.grad.contiguous()
        for place, x in enumerate(leaves)
        if x.is_floating_point()
    }
    return float(value.detach()), gradients
