"""Context managers under which PyTorch computes what a job does, to compare the two."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

Function = Callable[..., Any]

# The place and the keyword of the probability.
_DROPOUTS: dict[Function, tuple[int, str]] = {
    functional.scaled_dot_product_attention: (4, "dropout_p"),
    functional.multi_head_attention_forward: (10, "dropout_p"),
    torch.native_dropout: (1, "p"),
    **{getattr(functional, f"dropout{form}"): (1, "p") for form in ("", "1d", "2d", "3d")},
    **{getattr(functional, f"{kind}alpha_dropout"): (1, "p") for kind in ("", "feature_")},
    **{
        getattr(torch, f"{kind}dropout{in_place}"): (1, "p")
        for kind in ("", "feature_", "alpha_", "feature_alpha_")
        for in_place in ("", "_")
    },
}

# From the arguments of a draw.
_MEANS: dict[Function, Callable[..., float]] = {
    **dict.fromkeys([torch.rand, torch.rand_like], lambda *_, **__: 0.5),
    **dict.fromkeys([torch.randn, torch.randn_like], lambda *_, **__: 0.0),
    torch.Tensor.uniform_: lambda x, low=0, to=1, **named: (named.get("from", low) + to) / 2,
    torch.Tensor.normal_: lambda x, mean=0, *_, **__: mean,
}

_STATISTICS = ("running_mean", "running_var")
_BATCH_NORMS: dict[Function, tuple[str, ...]] = {
    functional.batch_norm: ("input", *_STATISTICS, "weight", "bias", "training", "momentum", "eps"),
    torch.batch_norm: ("input", "weight", "bias", *_STATISTICS, "training", "momentum", "eps"),
}


def _changed(change: Function, tree: Any) -> Any:
    if not any(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(tree)):
        return tree  # A torch.Size would come back as a tuple.
    return pytree.tree_map_only(torch.Tensor, change, tree)


def _on_changed(change: Function, func: Function, args: list[Any], kwargs: dict[str, Any]) -> Any:
    named = {name: _changed(change, value) for name, value in kwargs.items()}
    return func(*(_changed(change, value) for value in args), **named)


class _Mode(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Function,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        return self.call(func, list(args), dict(kwargs or {}))

    def call(self, func: Function, args: list[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


class Substitutes(_Mode):
    """Functions get other tensors for some, which are given by id.

    That reaches a parameter that a loss or a plain list holds, apart from its module.
    """

    def __init__(self, substitutes: Mapping[int, torch.Tensor]) -> None:
        super().__init__()
        self._substitutes = substitutes

    def call(self, func: Function, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return _on_changed(lambda x: self._substitutes.get(id(x), x), func, args, kwargs)


class NoRandomness(_Mode):
    """Dropout drops nothing, and any other draw gives its mean."""

    def call(self, func: Function, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if func in _DROPOUTS:
            place, keyword = _DROPOUTS[func]
            if place < len(args):
                args[place] = 0.0
            else:
                kwargs[keyword] = 0.0
        elif func in (torch.Tensor.bernoulli_, torch.Tensor.bernoulli, torch.bernoulli):
            named = dict(zip(("input", "p"), args, strict=False)) | kwargs
            x = named["input"]
            if func is torch.Tensor.bernoulli_:
                return x.copy_(torch.as_tensor(named.get("p", 0.5), dtype=x.dtype))
            return torch.full_like(x, named["p"]) if "p" in named else x.detach().clone()
        elif func in _MEANS:
            return func(*args, **kwargs).fill_(_MEANS[func](*args, **kwargs))
        return func(*args, **kwargs)


class NormGroups(_Mode):
    """Each `size` consecutive examples have batch-norm statistics of their own.

    The running statistics take one update, with the groups' mean weighted by size. Give the batch's
    `examples` if the model folds other axes into the first. A size of None changes nothing.
    """

    def __init__(self, size: int | None, examples: int | None = None) -> None:
        super().__init__()
        self._size, self._examples = size, examples

    def call(self, func: Function, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if self._size is None or func not in _BATCH_NORMS:
            return func(*args, **kwargs)
        named = dict(zip(_BATCH_NORMS[func], args, strict=False)) | kwargs
        if not named.get("training"):
            return func(*args, **kwargs)
        x = named["input"]
        groups = x.split(self._size * max(1, len(x) // (self._examples or len(x))))
        running = [named[name] for name in _STATISTICS]
        copies = [[None if r is None else r.clone() for r in running] for _ in groups]
        affine = named.get("weight"), named.get("bias")
        rates = named.get("momentum", 0.1), named.get("eps", 1e-5)
        outputs = [
            torch.batch_norm(group, *affine, mean, variance, True, *rates, False)
            for group, (mean, variance) in zip(groups, copies, strict=True)
        ]
        for statistic, updated in zip(running, zip(*copies, strict=True), strict=True):
            if statistic is not None:
                total = sum(each * len(group) for each, group in zip(updated, groups, strict=True))
                statistic.copy_(total / len(x))
        return torch.cat(outputs)


class OnHost(_Mode):
    """Every tensor that a function takes or gives is on the CPU, and no float is below `dtype`.

    That reaches what no state_dict does: a loss's class weights, plain attributes, `.float()`.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def _moved(self, x: torch.Tensor) -> torch.Tensor:
        is_narrow = x.is_floating_point() and x.dtype.itemsize < self._dtype.itemsize
        return x.to("cpu", self._dtype if is_narrow else x.dtype)

    def call(self, func: Function, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return _changed(self._moved, _on_changed(self._moved, func, args, kwargs))
