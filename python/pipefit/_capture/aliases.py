"""Writes in place, on a graph whose values never change.

Tensors that share memory in PyTorch share a Storage here. Each is a chain of views of the storage's
current value. A write goes back up the chain, and makes a new value for the whole storage.
"""

from __future__ import annotations

from dataclasses import dataclass

from .problems import Unsupported
from .values import VIEWS, Step, Value, concat, with_size


@dataclass(eq=False)
class Storage:
    value: Value


class Alias:
    """A PyTorch tensor."""

    def __init__(self, value: Value) -> None:
        self.storage = Storage(value)
        self._chain: tuple[Step, ...] | None = ()  # None if it is not made by views alone.
        self._value = self._source = value

    def view(self, value: Value) -> Alias:
        """Another tensor on this memory, with a value that was made from this one's."""
        alias = Alias(value)
        alias.storage, alias._source = self.storage, self.storage.value
        steps: list[Step] = []
        while value is not self._value and value.step.op in VIEWS:
            steps.insert(0, value.step)
            value = value.inputs[0]
        known = self._chain is not None and value is self._value
        alias._chain = (*(self._chain or ()), *steps) if known else None
        return alias

    def read(self) -> Value:
        if self._source is not self.storage.value:
            self._value, self._source = self._along_chain()[-1], self.storage.value
        return self._value

    def write(self, value: Value) -> None:
        whole = value
        parents = self._along_chain()[:-1]
        for parent, step in reversed(list(zip(parents, self._chain or (), strict=True))):
            whole = _put_back(parent, step, whole)
        self._value = value
        self._source = self.storage.value = whole

    def _along_chain(self) -> list[Value]:
        if self._chain is None:
            raise Unsupported("on memory that is shared with a strided view and changed in place")
        values = [self.storage.value]
        for step in self._chain:
            outputs = values[-1].sketch.apply_all(step.op, values[-1:], **step.attributes)
            values.append(outputs[step.output])
        return values


def replaced(x: Value, view: Value, contents: Value) -> Value:
    """x, with new contents in a view of it."""
    alias = Alias(x)
    alias.view(view).write(contents.cast(x.dtype).broadcast(view.shape))
    return alias.read()


def _put_back(parent: Value, step: Step, part: Value) -> Value:
    """The parent, with new contents in one of its views."""
    settings = step.attributes
    if step.op == "reshape":
        return part.reshape(*parent.shape)
    if step.op == "permute":
        return part.permute(*(settings["axes"].index(axis) for axis in range(part.rank)))
    if step.op == "split":
        pieces = parent.split(settings["axis"], settings["sizes"])
        pieces[step.output] = part
        return concat(pieces, settings["axis"])
    if step.op == "every":
        axis, spacing = settings["axis"], settings["step"]
        spread = part.unsqueeze(axis + 1)
        spread = spread.broadcast(with_size(spread.shape, axis + 1, spacing))
        spread = spread.reshape(*with_size(part.shape, axis, part.shape[axis] * spacing))
        places = parent.sketch.iota(parent.shape[axis])
        chosen = places.equals(places.combine("floor_div", spacing) * spacing)
        chosen = chosen.reshape(*with_size((1,) * part.rank, axis, parent.shape[axis]))
        return chosen.where(spread.narrow(axis, 0, parent.shape[axis]), parent)
    if step.op == "detach" and not parent.learned:
        return part.detach()
    raise Unsupported("in place on a tensor that is expanded, detached or outside autograd")
