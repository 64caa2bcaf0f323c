"""Functions that the export cannot trace as they are, or only by fixing a size."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional


def _covers(x: torch.Tensor, axes: int, kernel_size: Any) -> bool:
    """Whether the window is written as the input's own size, which varies."""
    sizes = [kernel_size] * axes if isinstance(kernel_size, int | torch.SymInt) else kernel_size
    if all(isinstance(size, int) for size in sizes):
        return False
    return all(a == b for a, b in zip(sizes, x.shape[-axes:], strict=True))


def _lifted(setting: Any, neutral: int) -> Any:
    return neutral, setting[0] if isinstance(setting, list | tuple) else setting


def _max_pool2d(input: torch.Tensor, kernel_size: Any, *args: Any, **kwargs: Any) -> Any:
    padding = args[1] if len(args) > 1 else kwargs.get("padding")
    if not padding and _covers(input, 2, kernel_size):
        return functional.adaptive_max_pool2d(input, 1)
    return functional.max_pool2d(input, kernel_size, *args, **kwargs)


def _max_pool1d(
    input: torch.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,  # With True, PyTorch calls another function.
) -> Any:
    if not padding and _covers(input, 1, kernel_size):
        return functional.adaptive_max_pool1d(input, 1)
    window = _lifted(kernel_size, 1), _lifted(stride or kernel_size, 1), _lifted(padding, 0)
    pooled = functional.max_pool2d(input.unsqueeze(-2), *window, _lifted(dilation, 1), ceil_mode)
    return pooled.squeeze(-2)


def _avg_pool(axes: int, original: Callable[..., Any]) -> Callable[..., Any]:
    def pool(input: torch.Tensor, kernel_size: Any, *args: Any, **kwargs: Any) -> Any:
        if not args[1:] and kwargs.keys() <= {"stride"} and _covers(input, axes, kernel_size):
            return input.mean(tuple(range(-axes, 0)), keepdim=True)
        return original(input, kernel_size, *args, **kwargs)

    return pool


def _take_along_dim(input: torch.Tensor, indices: torch.Tensor, dim: int | None = None) -> Any:
    if dim is None:
        return input.flatten().gather(0, indices.flatten())
    sizes = [b if a == 1 else a for a, b in zip(input.shape, indices.shape, strict=True)]
    sizes[dim] = -1
    indices = torch.where(indices < 0, indices + input.shape[dim], indices)
    return input.expand(sizes).gather(dim, indices.expand(sizes))


def _varies(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return any(map(_varies, data))
    return isinstance(data, torch.SymInt | torch.SymFloat)


def _stacked(data: Any, **options: Any) -> torch.Tensor:
    if isinstance(data, list | tuple):
        return torch.stack([_stacked(item, **options) for item in data])
    return torch.full((), data, **options)


def _from_numbers(original: Callable[..., Any]) -> Callable[..., Any]:
    def make(data: Any, dtype: torch.dtype | None = None, *args: Any, **kwargs: Any) -> Any:
        if not _varies(data):
            return (
                original(data, dtype, *args, **kwargs)
                if args
                else original(data, dtype=dtype, **kwargs)
            )
        return _stacked(data, dtype=dtype, device=args[0] if args else kwargs.get("device"))

    return make


def _linspace(start: Any, end: Any, steps: Any, **options: Any) -> Any:
    if not _varies([start, end, steps]):
        return torch.linspace(start, end, steps, **options)
    wide: dict[str, Any] = {"dtype": torch.float64, "device": options.get("device")}
    first, last, count = (torch.ones((), **wide) * number for number in (start, end, steps))
    points = first + torch.arange(steps, **wide) * ((last - first) / (count - 1).clamp(min=1))
    return points.to(options.get("dtype") or torch.get_default_dtype())


REWRITES: dict[Any, Callable[..., Any]] = {
    torch.Tensor.data.__get__: torch.Tensor.detach,  # type: ignore[attr-defined]
    functional.max_pool1d: _max_pool1d,
    functional.max_pool2d: _max_pool2d,
    functional.avg_pool1d: _avg_pool(1, functional.avg_pool1d),
    functional.avg_pool2d: _avg_pool(2, functional.avg_pool2d),
    torch.as_tensor: _from_numbers(torch.as_tensor),
    torch.tensor: _from_numbers(torch.tensor),
    torch.linspace: _linspace,
    torch.take_along_dim: _take_along_dim,
    torch.Tensor.take_along_dim: _take_along_dim,
}
