"""The user's batches: their tensors by name, and which of their sizes vary."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._errors import Error
from .._native import draft
from .._python_loss import InPython

Dynamic = Mapping[Any, Mapping[int, str]]  # By an input's name or place.


def _as_tensor(leaf: Any) -> Any:
    is_array = hasattr(leaf, "__dlpack__") and not isinstance(leaf, torch.Tensor)
    return torch.as_tensor(leaf) if is_array else leaf


def _flatten(name: str, item: Any) -> tuple[dict[str, Any], pytree.TreeSpec]:
    """What is nested is named by its keys and places, as in `targets.boxes` or `features.0`."""
    leaves, spec = pytree.tree_flatten_with_path(dict(item) if isinstance(item, Mapping) else item)
    named = {}
    for path, leaf in leaves:
        keys = [str(getattr(k, "key", getattr(k, "idx", getattr(k, "name", "")))) for k in path]
        named[".".join([name, *keys])] = _as_tensor(leaf)
    return named, spec


def _positional_names(model: torch.nn.Module, count: int) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"input{place}" for place in range(len(names), count)]


class Inputs:
    """The form of a batch, as the example shows it."""

    def __init__(self, model: torch.nn.Module, example: Any, loss: object) -> None:
        has_target = loss is not None
        self._has_free_target = isinstance(loss, InPython)  # It is no input, so it may be anything.
        self.by_keyword = isinstance(example, Mapping)
        items = [example] if isinstance(example, torch.Tensor) else example
        if not isinstance(items, Mapping | tuple | list):
            raise Error(f"the example must be a dict or a tuple of tensors, not {type(example)}.")
        if has_target and len(items) < 2:
            raise Error("with loss=, the example needs the model's inputs and then the target.")
        if isinstance(items, Mapping):
            self.keys = list(items)
        else:
            self.keys = _positional_names(model, len(items) - has_target)
            if has_target:
                self.keys.append("loss_target" if "target" in self.keys else "target")
        self._forms = [_flatten(key, item) for key, item in self._captured_items(items)]
        leaves = {name: leaf for named, _ in self._forms for name, leaf in named.items()}
        self.example = {k: leaf for k, leaf in leaves.items() if isinstance(leaf, torch.Tensor)}
        self._fixed = {k: leaf for k, leaf in leaves.items() if k not in self.example}
        # Only the names are kept, so as not to hold the example's memory twice.
        self._forms = [(dict.fromkeys(named), spec) for named, spec in self._forms]
        try:
            self._check_example()
        except Error as error:
            if not (has_target and self.by_keyword):
                raise
            raise Error(f"{error} The target is the last item, here '{self.keys[-1]}'.") from None

    def _check_example(self) -> None:
        if not self.example:
            raise Error("the example holds no tensor.")
        for name, leaf in self._fixed.items():
            if name.partition(".")[0] != name and isinstance(leaf, int | float):
                raise Error(
                    f"the example's '{name}' is a Python number, so it would be the same in every "
                    'step. Give tensors; a tokenizer does with return_tensors="pt".'
                )
        first, size = next((name, x.shape[:1]) for name, x in self.example.items())
        for name, tensor in self.example.items():
            if tensor.dim() == 0 or tensor.shape[:1] != size or len(tensor) == 0:
                raise Error(
                    f"the example's '{name}' has the shape {list(tensor.shape)}, and '{first}' has "
                    f"{list(self.example[first].shape)}. Each input must have the batch as "
                    "dimension 0, with at least one example."
                )

    def _items(self, batch: Any) -> Sequence[Any]:
        batch = [batch] if isinstance(batch, torch.Tensor) else batch
        if isinstance(batch, Mapping):
            missing = [key for key in self.keys if key not in batch]
            extra = [key for key in batch if key not in self.keys]
            if missing or extra:
                fault = f"lacks '{missing[0]}'" if missing else f"has '{extra[0]}'"
                raise Error(f"the batch {fault}, but the model was captured with {self.keys}.")
            return [batch[key] for key in self.keys]
        if not isinstance(batch, tuple | list) or len(batch) != len(self.keys):
            raise Error(f"a batch must be a dict or a tuple of {self.keys}, as the example was.")
        return batch

    def _captured_items(self, batch: Any) -> list[tuple[str, Any]]:
        items = list(zip(self.keys, self._items(batch), strict=True))
        return items[:-1] if self._has_free_target else items

    def target(self, batch: Any) -> Any:
        return self._items(batch)[-1]

    def tensors(self, batch: Any) -> dict[str, torch.Tensor]:
        leaves: dict[str, Any] = {}
        for key, item in self._captured_items(batch):
            leaves |= _flatten(key, item)[0]
        for name in self.example:
            if not isinstance(leaves.get(name), torch.Tensor):
                raise Error(f"the batch's '{name}' must be a tensor, as it was in the example.")
        for name, leaf in leaves.items():
            if name in self.example or (
                isinstance(leaf, str) and name not in self.keys
            ):  # Files' names.
                continue
            if isinstance(leaf, torch.Tensor) or leaf != self._fixed.get(name):
                raise Error(
                    f"the batch's '{name}' is not what the example had. Only the example's "
                    "tensors can change from step to step."
                )
        return {name: leaves[name] for name in self.example}

    def rebuild(self, tensors: Sequence[torch.Tensor]) -> list[Any]:
        """An item for each captured key, from tensors in the order of the example's."""
        leaves = self._fixed | dict(zip(self.example, tensors, strict=True))
        return [spec.unflatten([leaves[name] for name in names]) for names, spec in self._forms]

    def dynamic_axes(self, dynamic: Dynamic) -> dict[tuple[str, int], str]:
        """The name of the dimension of each (input, axis) that the user declared."""
        axes: dict[tuple[str, int], str] = {}
        sizes: dict[str, tuple[str, int]] = {}
        for key, declared in dynamic.items():
            name = self.keys[key] if isinstance(key, int) and key < len(self.keys) else str(key)
            if name not in self.example:
                raise Error(f"dynamic: there is no input {key!r}. There are {list(self.example)}.")
            if not isinstance(declared, Mapping):
                raise Error(f"dynamic: write {key!r}: {{axis: name}}, such as {{1: 'length'}}.")
            shape = self.example[name].shape
            for axis, dimension in declared.items():
                if not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
                    raise Error(f"dynamic: '{name}' {list(shape)} has no axis {axis!r}.")
                if axis % len(shape) == 0:  # The batch always varies.
                    continue
                _check_name(dimension)
                other, size = sizes.setdefault(dimension, (name, shape[axis]))
                if size != shape[axis]:
                    raise Error(
                        f"dynamic: '{dimension}' is {size} in '{other}' but {shape[axis]} in "
                        f"'{name}'. Give the two axes different names."
                    )
                axes[name, axis % len(shape)] = dimension
        return axes


def _check_name(dimension: Any) -> None:
    reserved = (draft.BATCH, draft.NORM_GROUP, "floor", "min")
    is_word = isinstance(dimension, str) and dimension.isascii() and dimension.isidentifier()
    if not is_word or dimension in reserved:
        raise Error(
            f"dynamic: {dimension!r} cannot name a dimension. Use letters, digits and "
            f"underscores, and none of {', '.join(reserved)}."
        )
