"""Convolution, pooling and resizing. The kernels take [batch, channels, height, width] only."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..problems import Unsupported
from ..sizes import Size, product
from ..values import Value
from .registry import Call, handles, real, whole
from .views import pad

_NEAREST, _NEAREST_EXACT, _LINEAR, _CUBIC, _AREA = range(5)


def _as_image(x: Value, axes: int) -> Value:
    """From a tensor with that many spatial axes, with or without a batch."""
    if axes > 2:
        raise Unsupported("in three dimensions")
    lead = (1, *x.shape[:-axes])[-2:]
    return x.reshape(*lead, *(1, *x.shape[-axes:])[-2:])


def _pair(setting: int | Sequence[int], axes: int, neutral: int) -> tuple[int, ...]:
    values = [setting] if isinstance(setting, int) else list(map(whole, setting))
    return (neutral, *(values * axes)[:axes])[-2:]


def _window(axes: int, size: Any, stride: Any, padding: Any, dilation: Any) -> dict[str, Any]:
    return {
        "size": _pair(size, axes, 1),
        "stride": _pair(stride or size, axes, 1),
        "padding": _pair(padding, axes, 0),
        "dilation": _pair(dilation, axes, 1),
    }


def _from_image(call: Call, y: Value, axes: int, bias: Value | None = None) -> Value:
    if bias is not None:
        y = y + bias.reshape(y.shape[1], 1, 1)
    return y.reshape(*call.shape[:-axes], *y.shape[-axes:])


@handles("conv1d", "conv2d", "conv3d")
def _convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Value:
    axes = weight.rank - 2
    image, filters = _as_image(call.value(x), axes), _as_image(call.value(weight), axes)
    window = _window(
        axes, weight.shape[2:], stride, 0 if isinstance(padding, str) else padding, dilation
    )
    if padding == "same":
        reach = [
            gap * (size - 1) for gap, size in zip(window["dilation"], window["size"], strict=True)
        ]
        window["padding"] = tuple(each // 2 for each in reach)
        image = pad(call, image, (0, reach[1] % 2, 0, reach[0] % 2))
    y = call.sketch.apply("conv2d", image, filters, **window, groups=groups)
    return _from_image(call, y, axes, bias)


@handles("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def _transposed_convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Value:
    axes = weight.rank - 2
    image, filters = _as_image(call.value(x), axes), _as_image(call.value(weight), axes)
    window = _window(axes, weight.shape[2:], stride, padding, dilation)
    shape = (image.shape[0], call.shape[-axes - 1], *(1, *call.shape[-axes:])[-2:])
    y = call.sketch.apply("conv2d_backward", image, filters, **window, groups=groups, shape=shape)
    return _from_image(call, y, axes, bias)


@handles("convolution")
def _any_convolution(call: Call, x: Value, weight: Value, bias: Value | None, *rest: Any) -> Value:
    stride, padding, dilation, transposed, extra, groups = rest
    if transposed:
        return _transposed_convolution(
            call, x, weight, bias, stride, padding, extra, groups, dilation
        )
    return _convolution(call, x, weight, bias, stride, padding, dilation, groups)


def _max_pool(axes: int) -> Callable[..., Value]:
    def handler(
        call: Call,
        x: Value,
        kernel_size: Any,
        stride: Any = (),
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
    ) -> Value:
        window = _window(axes, kernel_size, stride, padding, dilation)
        return _from_image(
            call, _as_image(x, axes).apply("max_pool", **window, ceil=ceil_mode), axes
        )

    return handler


def _avg_pool(axes: int) -> Callable[..., Value]:
    def handler(
        call: Call,
        x: Value,
        kernel_size: Any,
        stride: Any = (),
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Value:
        if divisor_override:
            raise Unsupported("with divisor_override")
        window = _window(axes, kernel_size, stride, padding, 1)
        y = _as_image(x, axes).apply(
            "avg_pool", **window, ceil=ceil_mode, count_padding=count_include_pad
        )
        return _from_image(call, y, axes)

    return handler


def _resized(
    call: Call, x: Value, axes: int, mode: int, corners: bool = False, scales: Sequence[Any] = ()
) -> Value:
    height, width = (0.0, 0.0, *(real(scale or 0) for scale in scales))[-2:]
    y = _as_image(x, axes).apply(
        "resize",
        size=(1, *call.shape[-axes:])[-2:],
        mode=mode,
        align_corners=corners,
        scale_height=height,
        scale_width=width,
    )
    return _from_image(call, y, axes)


def _adaptive_avg_pool(axes: int) -> Callable[..., Value]:
    def handler(call: Call, x: Value, output_size: Sequence[Size]) -> Value:
        if product(call.shape[-axes:]) == 1:
            return x.mean(range(-axes, 0), keep=True)
        return x if call.shape == x.shape else _resized(call, x, axes, _AREA)

    return handler


def _adaptive_max_pool(axes: int) -> Callable[..., list[Value]]:
    def handler(call: Call, x: Value, output_size: Sequence[Size]) -> list[Value]:
        if product(call.shape[-axes:]) != 1:
            raise Unsupported("to a size other than 1")
        rows = x.reshape(*x.shape[:-axes], product(x.shape[-axes:]))
        places = rows.apply("argmax", begin=rows.rank - 1, end=rows.rank).unsqueeze(-1)
        largest = call.sketch.apply("gather", rows, places, axis=rows.rank - 1)
        return [largest.reshape(*call.shape), places.reshape(*call.shape)]

    return handler


def _upsample(axes: int, mode: int) -> Callable[..., Value]:
    def handler(call: Call, x: Value, output_size: Any, *rest: Any) -> Value:
        corners, *scales = rest if mode in (_LINEAR, _CUBIC) else (False, *rest)
        if scales and isinstance(scales[0], list):
            scales = scales[0]
        scales = [*scales, None, None][:axes]
        x = x if x.is_float else x.cast(call.sketch.real)
        return _resized(call, x, axes, mode, corners, scales)

    return handler


for _axes in (1, 2, 3):
    handles(f"max_pool{_axes}d")(_max_pool(_axes))
    handles(f"avg_pool{_axes}d")(_avg_pool(_axes))
    handles(f"adaptive_avg_pool{_axes}d", f"_adaptive_avg_pool{_axes}d")(_adaptive_avg_pool(_axes))
    handles(f"adaptive_max_pool{_axes}d")(_adaptive_max_pool(_axes))
    handles(f"upsample_nearest{_axes}d")(_upsample(_axes, _NEAREST))
    handles(f"_upsample_nearest_exact{_axes}d")(_upsample(_axes, _NEAREST_EXACT))
handles("upsample_linear1d")(_upsample(1, _LINEAR))
handles("upsample_bilinear2d")(_upsample(2, _LINEAR))
handles("upsample_bicubic2d")(_upsample(2, _CUBIC))


@handles("grid_sampler", "grid_sampler_2d")
def _grid_sample(
    call: Call, x: Value, grid: Value, mode: int, padding: int, align_corners: bool
) -> Value:
    if x.rank != 4 or mode > 1:
        raise Unsupported("in three dimensions, or bicubic,")
    grid = call.value(grid).coerce((x.shape[0], *grid.shape[1:]))
    return call.sketch.apply(
        "grid_sample", x, grid, mode=mode, padding=padding, align_corners=align_corners
    )
