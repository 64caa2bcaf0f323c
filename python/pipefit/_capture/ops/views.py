"""Ops that rearrange, cut, join, copy or convert tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._native.draft import Condition, minimum
from ..aliases import replaced
from ..problems import Unsupported
from ..sizes import Size
from ..values import Value, concat, with_size
from .registry import Call, Operand, handles, whole


@handles("alias", "clone", "contiguous", "lift_fresh", "lift_fresh_copy", "positive")
@handles("resolve_conj", "resolve_neg", "_to_copy", "to", "type_as", "prims.convert_element_type")
def _same(call: Call, x: Value, *_: Any, **__: Any) -> Value:
    return x.cast(call.dtype)


@handles("detach")
def _detach(call: Call, x: Value) -> Value:
    return (
        x.apply("detach") if x.is_float else x
    )  # Even without a gradient yet: a write may follow.


@handles("copy")
def _copy(call: Call, x: Value, source: Operand, non_blocking: bool = False) -> Value:
    value = call.value(source)
    return value.reshape(*value.shape[max(value.rank - x.rank, 0) :]).broadcast(x.shape)


@handles("view", "_unsafe_view", "reshape", "view_as", "reshape_as", "flatten", "unflatten")
@handles("squeeze", "unsqueeze", "ravel", "prims.view_of")
def _reshape(call: Call, x: Value, *_: Any, **__: Any) -> Value:
    return x.reshape(*call.shape)


@handles("view.dtype")
def _reinterpret(call: Call, *_: Any) -> Value:
    raise Unsupported("as another type")


@handles("expand", "expand_as", "broadcast_to")
def _expand(call: Call, x: Value, *_: Any, **__: Any) -> Value:
    return x.broadcast(call.shape)


@handles("prims.broadcast_in_dim")
def _broadcast_in(call: Call, x: Value, shape: Sequence[Size], axes: Sequence[int]) -> Value:
    sizes = dict(zip(axes, x.shape, strict=True))
    return x.reshape(*(sizes.get(axis, 1) for axis in range(len(shape)))).broadcast(call.shape)


@handles("permute", "prims.transpose")
def _permute(call: Call, x: Value, dims: Sequence[int]) -> Value:
    return x.permute(*dims)


@handles("transpose", "swapaxes", "swapdims", "mT")
def _transpose(call: Call, x: Value, dim0: int = -2, dim1: int = -1) -> Value:
    return x.transpose(dim0, dim1)


@handles("t", "numpy_T")
def _reverse_axes(call: Call, x: Value) -> Value:
    return x.permute(*reversed(range(x.rank)))


def _place(call: Call, index: Size, size: Size) -> Size:
    """Where an index points, if it is inside the axis."""
    if call.sketch.at_example(index) >= 0:
        return index
    call.sketch.require(Condition.NOT_NEGATIVE, -1 - index)
    return index + size


def _sliced(call: Call, x: Value, dim: int, start: Size | None, step: Size, length: Size) -> Value:
    """`length` is PyTorch's, which allows for a slice that reaches beyond the axis."""
    size = x.shape[dim]
    first = _place(call, start or 0, size)
    if first != 0 and first + length != size:
        first = minimum(first, size) if first == start else first - minimum(first, 0)
    if step == 1:
        return x.narrow(dim, first, length)
    rest = x.narrow(dim, first, size - first)
    return rest.apply("every", axis=x.axis(dim), step=whole(step)).narrow(dim, 0, length)


@handles("slice")
def _slice(
    call: Call, x: Value, dim: int = 0, start: Size | None = None, end: Any = None, step: Size = 1
) -> Value:
    return _sliced(call, x, dim, start, step, call.shape[dim])


@handles("narrow.default")
def _narrow(call: Call, x: Value, dim: int, start: Size, length: Size) -> Value:
    return x.narrow(dim, _place(call, start, x.shape[dim]), length)


@handles("select")
def _select(call: Call, x: Value, dim: int, index: Size) -> Value:
    return _narrow(call, x, dim, index, 1).squeeze(dim)


@handles("slice_scatter")
def _slice_scatter(
    call: Call,
    x: Value,
    source: Value,
    dim: int = 0,
    start: Size | None = None,
    end: Any = None,
    step: Size = 1,
) -> Value:
    return replaced(x, _sliced(call, x, dim, start, step, source.shape[dim]), source)


@handles("select_scatter")
def _select_scatter(call: Call, x: Value, source: Value, dim: int, index: Size) -> Value:
    return replaced(x, _select(call, x, dim, index), source)


@handles("split", "split_with_sizes", "chunk", "unsafe_split", "unsafe_chunk")
def _split(call: Call, x: Value, how: Any, dim: int = 0) -> list[Value]:
    sizes = [call.sizes.size(piece.shape[dim]) for piece in call.fake_result]
    return x.coerce(with_size(x.shape, dim, sum(sizes))).split(dim, sizes)


@handles("unbind")
def _unbind(call: Call, x: Value, dim: int = 0) -> list[Value]:
    count = len(call.fake_result)
    pieces = x.coerce(with_size(x.shape, dim, count)).split(dim, [1] * count)
    return [piece.squeeze(dim) for piece in pieces]


@handles("cat", "concat", "concatenate")
def _cat(call: Call, tensors: Sequence[Value], dim: int = 0) -> Value:
    pieces = [x for x in tensors if x.shape != (0,)] or tensors[:1]  # That shape goes with any.
    return concat([call.value(piece) for piece in pieces], dim)


@handles("stack")
def _stack(call: Call, tensors: Sequence[Value], dim: int = 0) -> Value:
    return concat([call.value(piece).unsqueeze(dim) for piece in tensors], dim)


def _repeat_axis(x: Value, axis: int, times: Size, each: bool) -> Value:
    """The whole axis again and again, or else `each` element."""
    if times == 1:
        return x
    new = x.axis(axis) + each
    spread = x.unsqueeze(new)
    spread = spread.broadcast(with_size(spread.shape, new, times))
    return spread.reshape(*with_size(x.shape, axis, x.shape[axis] * times))


@handles("repeat")
def _repeat(call: Call, x: Value, repeats: Sequence[Size]) -> Value:
    x = x.reshape(*[1] * (len(repeats) - x.rank), *x.shape)
    for axis, times in enumerate(repeats):
        x = _repeat_axis(x, axis, times, each=False)
    return x


@handles("repeat_interleave.self_int")
def repeat_interleave(
    call: Call, x: Value, repeats: Size, dim: int | None = None, output_size: Any = None
) -> Value:
    if dim is None:
        return _repeat_axis(x.flatten(), 0, repeats, each=True)
    return _repeat_axis(x, dim, repeats, each=True)


def take(x: Value, axis: int, places: Value) -> Value:
    """The slices of x at a list of places."""
    index = places.reshape(*with_size((1,) * x.rank, axis, places.shape[0]))
    index = index.broadcast(with_size(x.shape, axis, places.shape[0]))
    return x.sketch.apply("gather", x, index, axis=x.axis(axis))


def _flipped(x: Value, axis: int) -> Value:
    size = x.shape[axis]
    return x if size == 1 else take(x, axis, -x.sketch.iota(size) + (size - 1))


@handles("flip")
def _flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    for axis in dims if x.rank else ():
        x = _flipped(x, axis)
    return x


@handles("roll")
def _roll(call: Call, x: Value, shifts: Sequence[Size], dims: Sequence[int] = ()) -> Value:
    if not dims:
        return _roll(call, x.flatten(), shifts, [0]).reshape(*x.shape)
    for shift, axis in zip(shifts, dims, strict=True):
        size = x.shape[axis]
        shift = shift - call.sketch.at_example(shift // size) * size
        x = concat(x.split(axis, (size - shift, shift))[::-1], axis)
    return x


def _border(x: Value, axis: int, width: Size, mode: str, at_end: bool) -> Value:
    size = x.shape[axis]
    if mode == "replicate":
        return x.narrow(axis, size - 1 if at_end else 0, 1).broadcast(
            with_size(x.shape, axis, width)
        )
    if mode == "circular":
        return x.narrow(axis, 0 if at_end else size - width, width)
    return _flipped(x.narrow(axis, size - 1 - width if at_end else 1, width), axis)


@handles("pad")
def pad(
    call: Call, x: Value, pad: Sequence[Size], mode: str = "constant", value: Operand | None = None
) -> Value:
    for pair in range(len(pad) // 2):
        axis = x.rank - 1 - pair
        widths = pad[2 * pair : 2 * pair + 2]
        cut = [0 - width if call.sketch.at_example(width) < 0 else 0 for width in widths]
        x = x.narrow(axis, cut[0], x.shape[axis] - cut[0] - cut[1])
        pieces = [x]
        for at_end, width in enumerate(w + c for w, c in zip(widths, cut, strict=True)):
            if width == 0:
                continue
            if mode == "constant":
                shape = with_size(x.shape, axis, width)
                border = call.sketch.constant(0 if value is None else value, x.dtype, shape)
            else:
                border = _border(x, axis, width, mode, bool(at_end))
            pieces.insert(len(pieces) if at_end else 0, border)
        x = concat(pieces, axis)
    return x


@handles("constant_pad_nd")
def _constant_pad(call: Call, x: Value, widths: Sequence[Size], value: Operand = 0) -> Value:
    return pad(call, x, widths, "constant", value)


@handles("unfold")
def _unfold(call: Call, x: Value, dimension: int, size: int, step: int) -> Value:
    axis = x.axis(dimension)
    count = call.shape[axis]
    places = (call.sketch.iota(count) * step).unsqueeze(1) + call.sketch.iota(size)
    windows = take(x, axis, places.flatten())
    return windows.reshape(*x.shape[:axis], count, size, *x.shape[axis + 1 :]).move(axis + 1, -1)


def _columns_less_rows(x: Value) -> Value:
    return x.sketch.iota(x.shape[-1]) - x.sketch.iota(x.shape[-2]).unsqueeze(1)


@handles("tril")
def _tril(call: Call, x: Value, diagonal: Size = 0) -> Value:
    return (_columns_less_rows(x) > diagonal).where(0, x)


@handles("triu")
def _triu(call: Call, x: Value, diagonal: Size = 0) -> Value:
    return (_columns_less_rows(x) < diagonal).where(0, x)


@handles("diagonal")
def _diagonal(call: Call, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    rows, columns = x.axis(dim1), x.axis(dim2)
    x = x.permute(*(axis for axis in range(x.rank) if axis not in (rows, columns)), rows, columns)
    width = x.shape[-1]
    first = offset if offset >= 0 else -offset * width
    places = call.sketch.iota(call.shape[-1]) * (width + 1) + first
    return take(x.reshape(*x.shape[:-2], x.shape[-2] * width), -1, places)
