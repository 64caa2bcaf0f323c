"""Training, one call at a time, on batches that the user's program makes."""

from __future__ import annotations

import os
import threading
import warnings
from collections import OrderedDict
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import DoesNotFit, Error
from ._plan import Plan
from ._settings import Settings, flags_of, path_of, rate_of, source_of, steps_of
from ._signals import StopSignals
from ._tensors import by_name, dense, dense_weight, is_batch

if TYPE_CHECKING:
    import torch
    from typing_extensions import Self, Unpack

    from ._check import Question
    from ._graph import Graph


def _require_as_captured(weight: _native.Weight, tensor: torch.Tensor | None) -> None:
    if tensor is None:
        change = "removed from the model"
    elif tensor.requires_grad != weight.trainable and _is_parameter(tensor):
        change = "frozen" if weight.trainable else "unfrozen"
    else:
        return
    raise Error(f"{weight.name} was {change} after the capture. Capture the model again.")


def _is_parameter(tensor: torch.Tensor) -> bool:
    import torch

    return isinstance(tensor, torch.nn.Parameter)


def _tensors_to_start_from(graph: Graph, has_file: bool) -> dict[str, torch.Tensor]:
    if graph._weights is None and not has_file:
        raise Error(
            "this model was captured on the meta device, so it has no weights to train. Capture "
            "one that has, or name a safetensors file with weights=."
        )
    # load_state_dict(assign=True) and to() put other tensors in place of the captured ones.
    captured, now = graph._weights or {}, graph._module.state_dict(keep_vars=True)
    tensors = {}
    for weight in graph._model.weights:
        if weight.constant:
            if weight.name in captured:
                tensors[weight.name] = captured[weight.name]
            continue
        _require_as_captured(weight, now.get(weight.name))
        if not has_file:
            tensors[weight.name] = now[weight.name]
    return tensors


class Trainer:
    """Plans a job, takes all the memory that it will use, and copies the weights to the devices.

    The model is a captured graph, a model folder or a built-in. Raises DoesNotFit if no plan fits.
    Under mpirun every rank makes the same calls with the same global batches, starts from rank 0's
    weights, and gets the same results.
    """

    __module__ = "pipefit"

    def __init__(self, model: Graph | str | os.PathLike[str], **settings: Unpack[Settings]) -> None:
        source, flags = source_of(model), flags_of(settings, trains=True)
        self._check_kind(settings)
        if settings.get("save") is not None:
            raise Error("only pipefit.plan() saves a plan. A Trainer follows one with plan=.")
        file = b"" if settings.get("weights") is None else path_of(settings["weights"], "weights")
        out = b"" if settings.get("out") is None else path_of(settings["out"], "out")
        out = out and os.fsencode(Path(os.fsdecode(out)).absolute())  # The script may move on.
        self._graph = None if isinstance(model, str | bytes | os.PathLike) else model
        given = _tensors_to_start_from(self._graph, bool(file)) if self._graph else {}
        self._session = _native.start(source, flags, file, out, steps_of(settings), set(given))
        self._outputs = self._graph._outputs_of(self._session) if self._graph else None
        self._signals: StopSignals | None = None  # For as long as it has a run folder.
        # A call of ours may be several of the session's, and another thread must not come between.
        self._lock = threading.RLock()
        self._plan = Plan(*self._session.plan)
        self._inputs = self._session.model.inputs
        self._weights = self._session.model.weights
        self._lr = self._session.lr
        self._grad_norm: float | None = None
        self._precision = str(settings.get("precision")).lower()
        try:
            if not self._plan.fits:
                raise DoesNotFit(self._plan)
            if self._session.model.has_outputs and not self._graph:
                raise Error("a folder does not hold a loss in Python. Give Trainer the capture.")
            for weight in self._weights:
                if weight.name in given and (weight.constant or not self._session.is_resumed):
                    values = dense_weight(weight, given[weight.name]) if self.rank == 0 else None
                    self._session.write_weight(weight.name, values)
        except BaseException:
            self._release()  # A notebook keeps the traceback, and with it this object.
            raise
        if out:
            agree = self._first_signal if self._session.processes > 1 else None
            self._signals = StopSignals(self.save, agree)
        if self.rank == 0:
            for note in os.fsdecode(self._session.note).splitlines():
                warnings.warn(note, stacklevel=2)

    @property
    def plan(self) -> Plan:
        return self._plan

    @property
    def rank(self) -> int:
        """This process's rank under mpirun, or else 0."""
        return self._session.rank

    @property
    def steps_taken(self) -> int:
        return self._session.steps_taken

    @property
    def grad_norm(self) -> float | None:
        """The norm of the latest step's whole gradient, before clipping."""
        return self._grad_norm

    @property
    def lr(self) -> float:
        """The learning rate of the steps to come. `warmup` and `lr_schedule` scale it."""
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = rate_of(value)

    def step(self, batch: Any) -> float:
        """Updates the weights, and returns the loss before that. A bad batch changes nothing.

        Nor does a step whose loss or gradient is not finite. That warns, and from the third in a
        row on raises an Error that names the layer.
        """
        with self._lock:
            arrays = self._arrays(batch)
            given = self._loss_in_python(_native.Occasion.STEP, arrays, batch)
            (loss, self._grad_norm), warning = self._session.step(arrays, self._lr, *given)
            if self._signals:
                self._signals.after_step()
        if warning and self.rank == 0:
            warnings.warn(warning, stacklevel=2)
        return loss

    def save(self) -> Path:
        """Writes a checkpoint into `out`, and returns its folder. Every rank must call this."""
        with self._lock:
            return Path(os.fsdecode(self._session.save(self._lr)))

    def evaluate(self, batches: Any) -> dict[str, Any]:
        """The `loss`, the `examples` and, if the model has logits, the `accuracy`, in eval mode.

        It takes an iterable of batches or one batch, of any numbers of examples. The result is that
        of a single batch of them all; but a loss in Python gives the mean over the examples of each
        batch's loss.
        """
        if is_batch(batches, len(self._inputs)) or not _is_iterable(batches):
            batches = [batches]
        totals, losses, count = _native.Totals(), [], 0
        with self._lock:
            for batch in batches:
                arrays = self._arrays(batch)
                if self._outputs:
                    losses.append(self._outputs.evaluate(arrays, batch))
                else:
                    self._session.evaluate(arrays, totals)
                count += 1
            if count == 0:
                self._session.refuse("there is no batch to evaluate. Is the iterator used up?")
            if not losses:
                return self._session.result(totals)
        examples = sum(size for _, size in losses)
        return {"loss": sum(loss * size for loss, size in losses) / examples, "examples": examples}

    def check(self, batch: Any) -> dict[str, float]:
        """Compares the loss and gradients with PyTorch's, at the current weights, without dropout.

        Raises Error if they differ by more than rounding explains. Otherwise returns the relative
        errors, `loss_error` and `gradient_error`. It changes neither the trainer nor the module.
        """
        if self._graph is None or self._graph._weights is None:
            raise Error(
                "check() needs PyTorch's model: give Trainer a capture of one with weights."
            )
        from ._check import Outcome, compare
        from ._modes import NoRandomness

        with self._lock:
            arrays = self._arrays(batch)
            question = self._question(self._graph, arrays, batch)
            with NoRandomness():
                given = self._loss_in_python(_native.Occasion.TRIAL, arrays, batch)
            loss, _ = self._session.trial(arrays, *given)
            ours = Outcome(loss, self._gradients())
        return compare(ours, question, self._precision)

    def state_dict(self) -> dict[str, torch.Tensor]:
        """A copy of the parameters and buffers on the host, for `load_state_dict`.

        The names of a tied weight share one tensor. Under mpirun every rank must call this.
        """
        own = self._graph._module.state_dict() if self._graph else {}
        state: dict[str, torch.Tensor] = {}
        with self._lock:
            for weight in self._weights:
                if not weight.constant:
                    tensor = self._read(weight)
                    if weight.name in own:
                        tensor = tensor.to(own[weight.name].dtype)
                    state |= dict.fromkeys([weight.name, *weight.aliases], tensor)
        # In the module's order, with what its get_extra_state() methods give.
        kept = {k: v for k, v in own.items() if k in state or k.endswith("_extra_state")}
        result = OrderedDict(kept | state)
        vars(result).update(getattr(own, "__dict__", {}))  # Some modules ask for their version.
        return result

    def close(self) -> None:
        """Gives back the devices' memory, and with it the trained weights.

        With `out` it first writes a checkpoint and model.safetensors, so every rank must call it.
        If that fails, the trainer stays open.
        """
        if self._signals:
            with self._lock:
                self._session.finish(self._lr)
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.close()
        else:
            self._release()

    def __repr__(self) -> str:
        plan = self._plan
        return (
            f"<pipefit.{type(self).__name__} of {self._session.model.name}: stages={plan.stages}, "
            f"replicas={plan.replicas}, steps_taken={self.steps_taken}>"
        )

    def _check_kind(self, settings: Settings) -> None:
        if settings.get("inner_steps") is not None:
            raise Error("inner_steps is for a pipefit.Distiller, not a Trainer.")

    def _question(self, graph: Graph, arrays: dict[str, Any], batch: Any) -> Question:
        from ._check import Question

        state = [(weight, self._read(weight)) for weight in self._weights if not weight.constant]
        return Question(graph, state, arrays, graph._form.target(batch), self._session.norm_group)

    def _loss_in_python(
        self, occasion: _native.Occasion, arrays: dict[str, Any], batch: Any
    ) -> tuple[float, dict[int, torch.Tensor]]:
        return self._outputs.differentiate(occasion, arrays, batch) if self._outputs else (0.0, {})

    def _release(self) -> None:
        if self._signals:
            self._signals.release()
            self._signals = None
        self._session.close()

    def _first_signal(self, mine: int) -> int:
        return self._session.first_signal(mine)

    def _arrays(self, batch: Any) -> dict[str, Any]:
        try:
            named = self._graph._inputs(batch) if self._graph else by_name(batch, [*self._inputs])
            return {name: dense(name, named[name], dtype) for name, dtype in self._inputs.items()}
        except Error as error:
            fault = str(error)
        self._session.refuse(fault)  # On every rank, so that they stay in step.

    def _read(self, weight: _native.Weight) -> torch.Tensor:
        tensor = _empty_like(weight)
        self._session.read_weight(weight.name, tensor)
        return tensor

    def _gradients(self) -> dict[str, torch.Tensor]:
        """Of the latest check, or step if the plan has no shards, before clipping.

        A tied weight is there under one name.
        """
        gradients = {}
        with self._lock:
            for weight in self._weights:
                if weight.trainable:
                    gradient = _empty_like(weight)
                    if self._session.read_gradient(weight.name, gradient):
                        gradients[weight.name] = gradient
        return gradients


def _is_iterable(item: object) -> bool:
    return isinstance(item, Iterable) or hasattr(item, "__getitem__")


def _empty_like(weight: _native.Weight) -> torch.Tensor:
    import torch

    return torch.empty(weight.shape, dtype=getattr(torch, weight.dtype), device="cpu")
