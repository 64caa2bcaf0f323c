"""Runs torch.export on a model and its loss, without edits to either."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram

from .._errors import Error
from .._python_loss import InPython, Output
from .fixes import NeedsSymbolicLen, Watch, fixes_for_export, symbolic_len
from .inputs import Inputs
from .problems import Problem, line_of_error, report

Loss = Callable[[Any, Any], torch.Tensor]


class Latest:
    """The export undoes what a forward pass assigns to a module, but not to this."""

    output: Output


class WithLoss(nn.Module):
    """From a batch's tensors to its loss, or to the output's tensors if the loss is in Python."""

    def __init__(self, model: nn.Module, loss: Loss | InPython | None, inputs: Inputs) -> None:
        super().__init__()
        self.model = model
        self.loss = None if isinstance(loss, InPython) else loss
        self.python_loss = loss if isinstance(loss, InPython) else None
        self.latest = Latest()
        self._inputs = inputs
        # A model that is in training mode keeps its layers' own modes, such as a frozen norm's.
        self.training_modes = {x: x.training for x in self.modules()} if model.training else {}

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        items = self._inputs.rebuild(tensors)
        target = items.pop() if self.loss is not None else None
        if self._inputs.by_keyword:
            output = self.model(**dict(zip(self._inputs.keys, items, strict=False)))
        else:
            output = self.model(*items)
        if self.python_loss:
            self.latest.output, results = Output.of(output)
            return tuple(results)

        loss: Any
        if self.loss is not None:
            loss = self.loss(output, target)
        elif isinstance(output, Mapping):
            loss = output.get("loss")
        else:
            first = output[0] if isinstance(output, tuple) and output else output
            loss = getattr(output, "loss", first)
        if not isinstance(loss, torch.Tensor) or any(
            isinstance(n, torch.SymInt) or n != 1 for n in loss.shape
        ):
            raise Error(_no_loss(loss, self.loss is not None))
        return (loss.reshape(()),)


def _no_loss(result: Any, from_function: bool) -> str:
    if from_function:
        what = f"{result.dim()} axes" if isinstance(result, torch.Tensor) else repr(result)
        return f"loss= must return a tensor with one number, but it returned {what}."
    return (
        "the model returns neither a scalar nor something with a .loss. Put its labels in the "
        "example, or give loss=fn and end the example with the target."
    )


def _path(name: str) -> str:
    return "" if name == "model" else name.removeprefix("model.")


def module_path(node: fx.Node) -> str:
    """The user's name for the module that ran the node."""
    stack = node.meta.get("nn_module_stack")
    name = next(reversed(stack.values()))[0] if stack else ""
    return _path(name) if name else "loss"


@contextlib.contextmanager
def in_mode(module: WithLoss, training: bool) -> Iterator[None]:
    before = {layer: layer.training for layer in module.modules()}
    if training and module.training_modes:
        _set_modes(module.training_modes)
    else:
        module.train(training)
    try:
        yield
    finally:
        _set_modes(before)


def _set_modes(modes: Mapping[nn.Module, bool]) -> None:
    for layer, training in modes.items():
        layer.training = training


def export(
    module: WithLoss, tensors: Sequence[torch.Tensor], varying: Sequence[Sequence[int]]
) -> tuple[ExportedProgram, Watch]:
    """`varying` has, for each tensor, the axes that get a symbol. Raises Error."""
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in varying)
    watch = Watch({layer: _path(name) for name, layer in module.named_modules()})
    try:
        with torch.enable_grad(), fixes_for_export(module, watch), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*_flat_weights")  # Of PyTorch's recurrent layers.
            program = torch.export.export(
                module, tuple(tensors), dynamic_shapes=(shapes,), strict=False
            )
        return program, watch
    except NeedsSymbolicLen as need:
        scope = need.scope
    except Error:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        if type(error).__name__ == "GuardOnDataDependentSymNode":
            cause = "Python branches on a number that depends on the data. Use torch.where"
        what = f"{type(error).__name__}: {cause}"
        failure = Problem(line_of_error(error), what, watch.path_of_failure(error))
        raise report(type(module.model).__name__, [*watch.problems, failure]) from error
    scope["len"] = symbolic_len
    try:
        return export(module, tensors, varying)
    finally:
        del scope["len"]
