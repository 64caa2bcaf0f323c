"""Trainer.check: the same loss and gradients in PyTorch, and how far rounding can move them."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from . import _native
from ._errors import Error
from ._modes import NoRandomness, NormGroups, OnHost, Substitutes

if TYPE_CHECKING:
    from ._graph import Graph

State = Sequence[tuple[_native.Weight, torch.Tensor]]
Tensors = Mapping[str, torch.Tensor]

# The model's loss, from its weights, its inputs and the size of a norm group.
ModelLoss = Callable[[Tensors, Tensors, int | None], torch.Tensor]

# A float64 model may cast to float32 inside, as Llama's norms do.
_TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-6}
_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_TIMES_PYTORCHS_ERROR = 4
_SMALLEST_LOSS = 1e-2  # One nearer 0 is mostly what is left when larger numbers cancel.
_WEIGHTS_NAMED = 5


class Question(NamedTuple):
    graph: Graph
    state: State
    inputs: Tensors
    target: Any  # For a loss in Python.
    norm_group: int | None
    # For a distillation: the weights that the model ends with, from those of the job.
    unroll: Callable[[ModelLoss, Tensors], Tensors] | None = None


class Outcome(NamedTuple):
    loss: float
    gradients: Mapping[str, torch.Tensor]  # One that is missing is zero.


class Errors(NamedTuple):
    loss: float
    gradient: float
    by_weight: dict[str, float]  # Each over the whole gradient's norm.


def _norm(tensor: torch.Tensor | None) -> float:
    return 0.0 if tensor is None else float(torch.linalg.vector_norm(tensor, dtype=torch.float64))


def _errors(outcome: Outcome, truth: Outcome) -> Errors:
    whole = math.hypot(*map(_norm, truth.gradients.values())) or 1.0
    by_weight = {}
    for name in {**truth.gradients, **outcome.gradients}:
        got, wanted = outcome.gradients.get(name), truth.gradients.get(name)
        apart = _norm(got) + _norm(wanted) if got is None or wanted is None else _norm(got - wanted)
        by_weight[name] = apart / whole
    loss = abs(outcome.loss - truth.loss) / max(abs(truth.loss), _SMALLEST_LOSS)
    return Errors(loss, math.hypot(*by_weight.values()), by_weight)


def _in_pytorch(
    question: Question, least: torch.dtype | None, half: torch.dtype | None = None
) -> Outcome:
    """With `least`, on the host and in no narrower floats, whatever the module has.

    With `half`, under autocast to that type.
    """

    graph = question.graph

    def leaf(tensor: torch.Tensor) -> torch.Tensor:
        if least is None or not tensor.is_floating_point():
            return tensor
        return tensor.to(torch.promote_types(tensor.dtype, least))

    def model_loss(weights: Tensors, inputs: Tensors, norm_group: int | None) -> torch.Tensor:
        own = {id(p): weights.get(name, p) for name, p in graph._module.named_parameters()}
        with NormGroups(norm_group, len(next(iter(inputs.values())))), Substitutes(own):
            return graph._torch_loss(inputs, weights, question.target)

    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
        # The forward pass may write to buffers and inputs.
        buffers = graph._module.named_buffers(remove_duplicate=False)
        tensors = {name: leaf(buffer.cpu()).clone() for name, buffer in buffers}
        trained = {}
        for weight, values in question.state:
            tensor = leaf(values).clone()
            tensors |= dict.fromkeys([weight.name, *weight.aliases], tensor)
            if weight.trainable:
                trained[weight.name] = tensor.requires_grad_()
        inputs = {name: leaf(tensor).clone() for name, tensor in question.inputs.items()}
        with (
            torch.compiler.set_stance("force_eager"),
            NoRandomness(),
            OnHost(least) if least else contextlib.nullcontext(),
            torch.autocast("cpu", half) if half else contextlib.nullcontext(),
            # PyTorch's fused attention has no second derivative.
            sdpa_kernel(SDPBackend.MATH) if question.unroll else contextlib.nullcontext(),
        ):
            weights = question.unroll(model_loss, tensors) if question.unroll else tensors
            loss = model_loss(weights, inputs, question.norm_group)
        if not loss.requires_grad:
            return Outcome(float(loss), {})
        gradients = torch.autograd.grad(loss, list(trained.values()), allow_unused=True)
    used = {name: g for name, g in zip(trained, gradients, strict=True) if g is not None}
    return Outcome(float(loss.detach()), {name: g.to_dense() for name, g in used.items()})


def _message(ours: Outcome, truth: Outcome, errors: Errors, limits: tuple[float, float]) -> str:
    worst = sorted(errors.by_weight.items(), key=lambda item: (item[1] == item[1], -item[1]))
    lines = [
        "the loss or the gradients differ from PyTorch's by more than rounding explains.",
        f"  loss: {ours.loss:.8g} here and {truth.loss:.8g} in PyTorch, an error of "
        f"{errors.loss:.2g} (the limit is {limits[0]:.2g})",
        f"  gradient: an error of {errors.gradient:.2g} of its norm (the limit is {limits[1]:.2g}),"
        " most of it in",
        *(f"    {name}: {error:.2g}" for name, error in worst[:_WEIGHTS_NAMED]),
        "Has the module changed since its capture, or does it act on anything but its tensors? If "
        "not, this is a fault in pipefit.",
    ]
    return "\n".join(lines)


def compare(ours: Outcome, question: Question, precision: str) -> dict[str, float]:
    graph, state = question.graph, question.state
    is_single = any(tensor.dtype == torch.float32 and w.trainable for w, tensor in state)
    dtype = torch.float32 if is_single else torch.float64
    own = itertools.chain(graph._module.parameters(), graph._module.buffers())
    must_move = any(not x.is_cpu or (x.is_floating_point() and x.dtype.itemsize < 4) for x in own)
    least = torch.float32 if must_move else None
    truth = _in_pytorch(question, least)
    if not math.isfinite(truth.loss):
        raise Error(
            f"PyTorch's loss on this batch is {truth.loss}, so there is nothing to compare."
        )

    errors, limits = _errors(ours, truth), (_TOLERANCES[dtype], _TOLERANCES[dtype])
    if not (errors.loss <= limits[0] and errors.gradient <= limits[1]):
        # Batch norm, for one, can amplify rounding a thousandfold.
        if half := _HALVES.get(precision):
            rounded = _in_pytorch(question, least, half)
            limits = (torch.finfo(half).eps, torch.finfo(half).eps)
        else:
            rounded, truth = truth, _in_pytorch(question, torch.float64)
        errors, theirs = _errors(ours, truth), _errors(rounded, truth)
        limits = (
            max(limits[0], _TIMES_PYTORCHS_ERROR * theirs.loss),
            max(limits[1], _TIMES_PYTORCHS_ERROR * theirs.gradient),
        )
        if not (errors.loss <= limits[0] and errors.gradient <= limits[1]):
            raise Error(_message(ours, truth, errors, limits))
    return {"loss_error": errors.loss, "gradient_error": errors.gradient}
