"""The user's tensors, as the dense host arrays that the extension module takes by DLPack."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from . import _native
from ._errors import Error
from ._settings import suggestion


def is_tensor(item: object) -> bool:
    return hasattr(item, "__dlpack__")


def is_batch(item: object, inputs: int) -> bool:
    """Whether it is one batch of a model with that many inputs, rather than an iterable of them."""
    if isinstance(item, tuple | list):
        tensors = sum(map(is_tensor, item))
        return tensors == 1 if inputs == 1 else tensors > 0
    return isinstance(item, Mapping) or is_tensor(item)


def by_name(batch: Any, names: list[str]) -> dict[str, Any]:
    """For a model that has no example to go by. A tuple has the inputs in their order."""
    if isinstance(batch, Mapping):
        for key in batch:
            if key not in names:
                raise Error(f"the batch has {key!r}, which is no input. {suggestion(key, names)}")
        for name in names:
            if name not in batch:
                raise Error(f"the batch lacks {name!r}. The model takes {', '.join(names)}.")
        return dict(batch)
    items = [batch] if is_tensor(batch) else batch
    if not isinstance(items, tuple | list) or len(items) != len(names):
        raise Error(f"a batch must be a dict or a tuple of {', '.join(names)}.")
    return dict(zip(names, items, strict=True))


def _require_exact(name: str, tensor: Any, result: Any, dtype: str) -> None:
    if not dtype.startswith("float") and tensor.dtype != result.dtype and (tensor != result).any():
        takes = "only 0 and 1" if dtype == "bool" else "whole numbers"
        raise Error(
            f"{name} is {tensor.dtype}, with values that are not {dtype}. It takes {takes}."
        )


def _from_torch(name: str, tensor: Any, dtype: str) -> Any:
    if tensor.is_meta:
        raise Error(f"{name} is on the meta device, so it has no values.")
    if tensor.is_complex() or tensor.is_nested or tensor.is_quantized:
        raise Error(f"{name} must be a plain tensor of real numbers.")
    tensor = tensor.detach().cpu().to_dense().resolve_neg()
    result = tensor.to(getattr(sys.modules["torch"], dtype)).contiguous()
    _require_exact(name, tensor, result, dtype)
    return result


def _from_other(name: str, tensor: Any, dtype: str) -> Any:
    import numpy

    array = numpy.asarray(tensor) if hasattr(tensor, "__array__") else numpy.from_dlpack(tensor)
    if array.dtype.kind not in "biuf":
        raise Error(f"{name} must be an array of real numbers, not of {array.dtype}.")
    with numpy.errstate(invalid="ignore", over="ignore"):
        result = numpy.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])
    _require_exact(name, array, result, dtype)
    return result


def dense(name: str, tensor: Any, dtype: str) -> Any:
    """It shares the tensor's memory if that is dense, on the host and of this type already."""
    if not is_tensor(tensor):
        raise Error(
            f"{name} must be a tensor of PyTorch or NumPy, not a {type(tensor).__name__}. A "
            'tokenizer gives those with return_tensors="pt".'
        )
    is_torch = "torch" in sys.modules and isinstance(tensor, sys.modules["torch"].Tensor)
    return _from_torch(name, tensor, dtype) if is_torch else _from_other(name, tensor, dtype)


def dense_weight(weight: _native.Weight, tensor: Any) -> Any:
    if list(tensor.shape) != weight.shape:
        raise Error(
            f"{weight.name} has the shape {list(tensor.shape)}, but had {weight.shape} when the "
            "model was captured. Capture it again."
        )
    return dense(weight.name, tensor, weight.dtype)
