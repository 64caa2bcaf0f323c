"""The model's parameters, buffers and constants, and how a step changes its buffers."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch

from .._native.draft import Kind
from .problems import Unsupported
from .values import Sketch, Value, widened

# A constant up to this size is part of the graph, so it survives a model saved without weights.
_INLINE_BYTES = 64 * 1024


@dataclass(eq=False)
class _Weight:
    value: Value
    tensor: torch.Tensor
    kind: Kind
    names: list[str]
    increment: int = 0
    # Each is a sum over the examples, with its momentum, in the order of the forward pass.
    updates: list[tuple[Value, float]] = field(default_factory=list)


def _identity(tensor: torch.Tensor) -> object:
    """Equal for tied weights, also for two Parameters on the same memory."""
    if tensor.is_meta or tensor.numel() == 0:
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


class State:
    def __init__(self, sketch: Sketch, model: torch.nn.Module) -> None:
        self._sketch = sketch
        self._weights: dict[object, _Weight] = {}
        self._by_value: dict[Value, _Weight] = {}
        self._names: set[str] = set()
        self._starts: dict[object, tuple[str, torch.Tensor]] = {}  # By address.
        state = model.state_dict(keep_vars=True).items()
        tensors = [(name, tensor) for name, tensor in state if isinstance(tensor, torch.Tensor)]
        # Of the names of one tensor, one that is trained comes first.
        for name, tensor in sorted(tensors, key=lambda item: not item[1].requires_grad):
            if _identity(tensor) in self._weights:
                self._weights[_identity(tensor)].names.append(name)
                self._names.add(name)
            else:
                is_parameter = isinstance(tensor, torch.nn.Parameter)
                self._add(name, tensor, Kind.PARAMETER if is_parameter else Kind.BUFFER)

    def _add(self, name: str, tensor: torch.Tensor, kind: Kind) -> _Weight:
        if not tensor.is_meta and tensor.numel():
            other = self._starts.setdefault((tensor.device, tensor.data_ptr()), (name, tensor))
            if other[1] is not tensor and (tensor.requires_grad or other[1].requires_grad):
                raise Unsupported(f"{name} and {other[0]} are different views of the same memory")
        value = self._sketch.weight(name, tensor, kind == Kind.PARAMETER and tensor.requires_grad)
        weight = _Weight(value, tensor, kind, [name])
        self._weights[_identity(tensor)] = self._by_value[value] = weight
        self._names.add(name)
        return weight

    def value_of(self, tensor: torch.Tensor, name: str) -> Value:
        """A tensor that is not in the state_dict becomes a constant, under a name like this."""
        if _identity(tensor) in self._weights:
            value = self._weights[_identity(tensor)].value
            return value if tensor.requires_grad else value.detach()
        if tensor.requires_grad:
            raise Unsupported(
                f"it uses a tensor {list(tensor.shape)} that needs a gradient, but is not a "
                "parameter of the model"
            )
        if tensor.numel() == 1 and not tensor.is_meta:
            number = self._sketch.constant(tensor.item(), widened(tensor.dtype))
            return number.reshape(*tensor.shape)
        while name in self._names:
            name += "_"
        return self._add(name, tensor, Kind.CONSTANT).value

    def follow(self, buffer: Value, total: Value, momentum: float) -> None:
        """Makes the buffer a running average of `total` / examples."""
        weight = self._by_value.get(buffer)
        if weight is None or weight.kind != Kind.BUFFER:
            raise Unsupported("with running statistics that are not buffers in the state_dict")
        weight.updates.append((total, momentum))

    def count_steps(self, before: Value, after: Value) -> None:
        """Takes a change in place, which must be that of a counter."""
        weight = self._by_value.get(before)
        increment = 0
        while after.step.op == "add" and after.inputs[1].step.op == "fill":
            increment += int(after.inputs[1].step.attributes["value"])
            after = after.inputs[0]
        if weight is None or after is not before or before.dtype != torch.int64:
            raise Unsupported
        weight.increment = increment

    def untrained(self) -> list[int]:
        return [value.number for value in self._by_value if not value.learned]

    def read_after_change(self, readers: set[Value]) -> list[str]:
        """The buffers that PyTorch would give those with this step's update, and we without."""
        names = []
        for reader in readers:
            for weight in filter(None, map(self._by_value.get, reader.inputs)):
                if weight.increment or any(x.number < reader.number for x, _ in weight.updates):
                    names.append(weight.names[0])
        return names

    def declare_averages(self) -> list[Value]:
        """Returns the sums. A layer that runs twice has two updates, which make one average."""
        sums = []
        for weight in self._weights.values():
            kept = 1.0
            shares = []
            for total, momentum in reversed(weight.updates):
                shares.append((total, momentum * kept))
                kept *= 1 - momentum
            if kept == 1:
                continue
            momentum = weight.updates[0][1] if len(shares) == 1 else 1 - kept
            total, *others = (total * (share / momentum) for total, share in shares)
            for other in others:
                total += other
            if total.step.op != "group_total" or total.dtype != weight.value.dtype:
                total = total.cast(weight.value.dtype).apply("copy")
            self._sketch.draft.declare_average(weight.value.number, total.number, momentum)
            sums.append(total)
        return sums

    def declare_weights(self, needed: set[Value]) -> dict[str, torch.Tensor] | None:
        """Returns the tensors that are not in the graph, or None if they are on the meta device."""
        stored = {}
        for weight in self._weights.values():
            tensor, given = weight.tensor, None
            is_constant = weight.kind == Kind.CONSTANT
            if is_constant and weight.value not in needed:
                continue
            if is_constant and tensor.nbytes <= _INLINE_BYTES and not tensor.is_meta:
                given = tensor.to("cpu", weight.value.dtype).numpy().tobytes()
            else:
                stored[weight.names[0]] = tensor
            self._sketch.draft.declare_weight(
                weight.value.number,
                given,
                weight.value.learned,
                weight.names[1:],
                weight.kind,
                weight.increment,
            )
        return None if any(tensor.is_meta for tensor in stored.values()) else stored
