"""Each PyTorch op, with its gradient, on a batch that is split and not of the example's size."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.capture.oracle import Wrapped, assert_same_step


def places(x, size=None):
    """Integers that differ from example to example, shaped as x."""
    return (x.detach().abs() * 1000).long() % (size or x.shape[-1])


def written(x, write):
    y = x * 1
    view = y.transpose(1, 2)
    write(y)
    return y + view.transpose(1, 2) * 2  # The view must see the write.


def set_item(key, value):
    return lambda x: written(x, lambda y: y.__setitem__(key(x), value(x)))


def rows(x):
    return torch.arange(len(x))


# Functions of [batch, length, 6], where the length varies.
SEQUENCE_OPS = {
    "arithmetic": lambda x: (
        (2 - x) * x / (x * x + 1) - torch.add(x, x.sin(), alpha=3) + 1 / x.exp()
    ),
    "powers": lambda x: x**2 + x**3 + x.abs() ** 0.3 + 2**x + x.abs().pow(x) + x.square(),
    "roots": lambda x: x.abs().sqrt() + (x * x + 1).rsqrt() + x.abs().log() + x.abs().log2(),
    "arctangent": lambda x: x.atan() + torch.arctan(3 * x),
    "functions": lambda x: x.cos() + x.erf() + x.expm1() + x.abs().log1p() + x.sinh() + x.cosh(),
    "rounding": lambda x: x * (x.floor() + x.ceil() + x.round() + x.trunc() + x.sign()) + x % 0.7,
    "top_k": lambda x: x.topk(3, 1).values.sum(1, True) * x.topk(6, largest=False).indices,
    "sorting": lambda x: x.sort(1)[0] * x.argsort(descending=True) + x.sort(dim=1, stable=True)[1],
    "sizes_as_tensors": lambda x: (
        x * torch.tensor([[x.shape[1], 2.5]]).sum() + torch.as_tensor(x.shape[1:]).sum()
    ),
    "linspace": lambda x: x * torch.linspace(0.5, x.shape[1] - 0.5, x.shape[1]).to(x)[:, None],
    "clamps": lambda x: x.clamp(-0.5, 1) + x.clamp_min(0.1) + x.clamp(max=x.flip(-1) * 2),
    "extremes": lambda x: torch.maximum(x, x.flip(1)) + torch.min(x, x.roll(2, -1)),
    "activations": lambda x: sum(
        f(x) for f in (F.relu, F.relu6, F.gelu, F.silu, F.mish, F.elu, F.selu, F.celu, F.softplus)
    ),
    "more activations": lambda x: sum(
        f(x * 3)
        for f in (F.hardtanh, F.hardswish, F.logsigmoid, F.leaky_relu, F.softsign, F.tanhshrink)
    ),
    "gates": lambda x: F.glu(x) + F.gelu(x[..., :3], approximate="tanh") * x[..., 3:].sigmoid(),
    "comparisons": lambda x: x * ((x > 0) & (x <= 1) | (x < -1) ^ (x != x.flip(1))) + (x >= 0.5),
    "where": lambda x: torch.where(x > 0, x, 0.5).masked_fill(~(x < 1), -2) + x.nan_to_num(),
    "integers": lambda x: x * (places(x) // 2 - (-places(x)) % 4 + places(x).clamp(1, 3) ** 2),
    "bytes": lambda x: x * (places(x).byte() - 3) + ~(x > 0).byte(),
    "sizes as numbers": lambda x: x / x.shape[1] + x * x.shape[1] ** -0.5,
    "sums": lambda x: x.sum(1) + x.mean((1, 2), keepdim=True)[:, 0] + x.cumsum(1).mean(1),
    "moments": lambda x: x.var(1) + x.std(1, correction=0) + x.var(-1, False).sum(1, keepdim=True),
    "largest": lambda x: x.amax(1) + x.amin(1) + x.max(1).values * x.argmin(1) + x.min(1)[0],
    "any and all": lambda x: x * (x > 1).any(1, keepdim=True) + (x > -2).all(-1, keepdim=True),
    "norms": lambda x: F.normalize(x, dim=1) + x.norm(1, -1, True) + x.logsumexp(1, True),
    "similarity": lambda x: F.cosine_similarity(x, x.flip(1) + 1, dim=-1),
    "softmax": lambda x: x.softmax(1) + x.log_softmax(-1) + x.log_softmax(1),
    "layer norms": lambda x: (
        F.layer_norm(x, [6]) + F.rms_norm(x, [6]) + F.layer_norm(x, x.shape[1:])
    ),
    "reshapes": lambda x: x.view(len(x), -1, 2, 3).movedim(1, 3).flatten(2).unsqueeze(1).squeeze(1),
    "time first": lambda x: (
        x.transpose(0, 1).reshape(-1, 6).tanh().view(-1, len(x), 6).permute(1, 0, 2)
    ),
    "slices": lambda x: (
        x[:, 1:, ::2] * x[:, :-1, 1::2] + x[:, -1, None, -3:] + x[:, ::3].sum(1, True)[..., :3]
    ),
    "splits": lambda x: (
        torch.stack([*x.chunk(3, -1), x.split([2, 4], -1)[0]], 1) * x.unbind(2)[1][:, None, :, None]
    ),
    "joins": lambda x: torch.cat([x, x[:, :1].expand(-1, 2, -1), torch.zeros(0)], 1),
    "twins": lambda x: torch.sub(*torch.cat([x, x.sin()]).tanh().chunk(2)),
    "repeats": lambda x: x.repeat(1, 2, 1) + x.repeat_interleave(2, 1) + x.tile(2, 1),
    "padding": lambda x: (
        sum(F.pad(x, (2, 1), m) for m in ("reflect", "replicate", "circular"))[..., 1:]
        + F.pad(x, (-1, 3), value=0.5)
    ),
    "windows": lambda x: x.unfold(1, 3, 2),
    "triangles": lambda x: (x @ x.mT).tril(1) + (x @ x.mT).triu().diagonal(0, 1, 2)[..., None],
    "products": lambda x: (
        torch.baddbmm(x, x @ x.mT, x, beta=2, alpha=0.5) + (x @ x.new_ones(6))[..., None]
    ),
    "einsum": lambda x: torch.einsum("bik,bjk->bij", x, x.cos()),
    "creation": lambda x: (
        x * torch.linspace(0, 1, 6)
        + torch.arange(2, x.shape[1] + 2)[:, None]
        + x @ torch.eye(6).to(x)
    ),
    "one hot": lambda x: x * F.one_hot(places(x)[..., 0], 6),
    "gather": lambda x: x.gather(2, places(x)[..., :4]) + x.take_along_dim(places(x), 2)[..., 2:],
    "index": lambda x: x[:, :, [4, 0, -1]] + x.index_select(2, torch.tensor([1, 1, 3])),
    "index by example": lambda x: (
        x[rows(x), places(x, 3)[:, 0, 0]] + x[rows(x)[:, None], places(x, 3)[:, 0], places(x)[:, 1]]
    ),
    "index apart": lambda x: x.unflatten(2, (2, 3))[rows(x), :, places(x, 2)[:, 0, 0]],
    "scatter": lambda x: (
        x.scatter_add(2, places(x), x.sin()) + x.scatter(2, places(x)[..., :1], 2.0)
    ),
    "slice scatter": lambda x: (
        x.slice_scatter(x[..., :2].sin(), 2, 1, 3) + x.select_scatter(x[:, 0], 1, -1)
    ),
    "write a slice": set_item(lambda x: (slice(None), slice(1, None)), lambda x: x[:, :-1].sin()),
    "write with a step": set_item(lambda x: (..., slice(1, None, 2)), lambda x: x[..., :3].cos()),
    "write by mask": set_item(lambda x: x > 0.3, lambda x: -1.0),
    "write by index": set_item(lambda x: (rows(x), places(x, 3)[:, 0, 0]), lambda x: x[:, 2] * 3),
    "write in place": lambda x: written(x, lambda y: y[..., 2].mul_(3).add_(x[..., 0]).relu_()),
    "views in place": lambda x: written(x, lambda y: y[:, :6].transpose_(1, 2).unsqueeze_(0)),
    "write through einsum": lambda x: written(x, lambda y: torch.einsum("btc->bct", y).mul_(2)),
    "write to data": lambda x: x + (z := torch.zeros_like(x), z.data.copy_(x))[0].sin(),
    "detach": lambda x: x * x.detach() + x.data.sin(),
    "causal attention": lambda x: F.scaled_dot_product_attention(
        x, x.sin(), x.cos(), is_causal=True
    ),
    "masked attention": lambda x: F.scaled_dot_product_attention(x, x, x, x[..., :1].mT > 0.3),
    "biased attention": lambda x: F.scaled_dot_product_attention(
        x, x, x, x @ x.sin().mT, scale=0.2
    ),
    "narrow values": lambda x: F.scaled_dot_product_attention(x, x, x[..., :2], is_causal=True),
    "grouped queries": lambda x: F.scaled_dot_product_attention(
        x.unflatten(2, (6, 1)).transpose(1, 2),
        *[x[..., :2, None].transpose(1, 2)] * 2,
        enable_gqa=True,
    ),
    "1-d pools": lambda x: (
        F.max_pool1d(x.mT, 2) + F.avg_pool1d(x.mT, 2) + F.adaptive_max_pool1d(x.mT, 1)
    ),
    "pools over the length": lambda x: (
        F.max_pool1d(x.mT, x.size(1))
        + F.avg_pool1d(x.mT, x.size(1))
        + F.max_pool2d(x[:, None], x.shape[1:])[:, 0]
    ),
    "distances": lambda x: torch.cdist(x, x.sin() + 1),
    "ties": lambda x: (x - x.detach()).clamp(0, 1) + (x - x.detach()).abs() + F.relu6(x - x.data),
    "1-d resize": lambda x: F.interpolate(x.mT, size=7, mode="linear"),
}

# Layers on [batch, 4, height, width], where both sizes vary.
IMAGE_LAYERS = {
    "convolution": lambda: nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2),
    "same padding": lambda: nn.Conv2d(4, 3, (2, 3), padding="same"),
    "reflected padding": lambda: nn.Conv2d(4, 4, 3, padding=1, groups=4, padding_mode="reflect"),
    "transposed": lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2, dilation=2),
    "1-d": lambda: nn.Sequential(
        nn.Flatten(2), nn.Conv1d(4, 5, 3, 2, 1), nn.ConvTranspose1d(5, 2, 4, 2)
    ),
    "strides": lambda: nn.Sequential(*[nn.Conv2d(4, 4, 3, 2, 1) for _ in range(2)], nn.Flatten()),
    "max pool": lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True),
    "average pool": lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False),
    "adaptive pool": lambda: nn.AdaptiveAvgPool2d((3, 4)),
    "global pool": lambda: nn.AdaptiveAvgPool2d(1),
    "nearest": lambda: nn.Upsample(scale_factor=2),
    "bilinear": lambda: nn.Upsample(scale_factor=1.5, mode="bilinear"),
    "aligned": lambda: nn.UpsamplingBilinear2d((5, 20)),
    "bicubic": lambda: nn.Upsample((9, 7), mode="bicubic"),
    "pixel shuffle": lambda: nn.PixelShuffle(2),
    "group norm": lambda: nn.GroupNorm(2, 4),
    "instance norm": lambda: nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
    "prelu": lambda: nn.PReLU(4),
    "grid sample": lambda: Wrapped(
        lambda m, x: F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1).tanh(), align_corners=False)
    ),
}

# Layers on [batch, 5, 6].
SEQUENCE_LAYERS = {
    "encoder": lambda: nn.TransformerEncoderLayer(6, 2, 8, 0.0, batch_first=True),
    "time-first attention": lambda: Wrapped(
        lambda m, x: m.a(*[x.transpose(0, 1)] * 3)[0].transpose(0, 1), a=nn.MultiheadAttention(6, 2)
    ),
    "lstm": lambda: Wrapped(lambda m, x: m.a(x)[0], a=nn.LSTM(6, 3, batch_first=True)),
    "gru": lambda: Wrapped(
        lambda m, x: m.a(x)[0], a=nn.GRU(6, 3, batch_first=True, bidirectional=True)
    ),
    "embedding": lambda: Wrapped(lambda m, x: x * m.a(places(x)[..., 0]), a=nn.Embedding(6, 6, 2)),
    "table": lambda: Wrapped(
        lambda m, x: m.a[places(x)[..., 0]], a=nn.Parameter(torch.randn(6, 2))
    ),
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(6, 3)),
}

WEIGHTS = torch.tensor([0.5, 1, 2, 0.1, 3, 1], dtype=torch.float64)

# Functions of scores [batch, 6, length] and labels [batch, length], a quarter of them -100.
LOSSES = {
    "cross-entropy": F.cross_entropy,
    "class weights": lambda x, y: F.cross_entropy(x, y, WEIGHTS),
    "label smoothing": lambda x, y: F.cross_entropy(x, y, WEIGHTS, label_smoothing=0.1),
    "ignore_index": lambda x, y: F.cross_entropy(x, y.clamp_min(0), ignore_index=0),
    "sum": lambda x, y: F.cross_entropy(x, y, reduction="sum", label_smoothing=0.2),
    "soft targets": lambda x, y: F.cross_entropy(
        x, x.detach().flip(1).softmax(1), label_smoothing=0.1
    ),
    "a size as ignore_index": lambda x, y: F.cross_entropy(
        x[:, 0], y[:, 0].abs().clamp(0, x.shape[2]), ignore_index=x.shape[2]
    ),
    "nll": lambda x, y: F.nll_loss(x.log_softmax(1), y, WEIGHTS),
    "masked mean": lambda x, y: (x[:, 0].square() * (y >= 0)).sum() / (y >= 0).sum().clamp(min=1),
    "regression": lambda x, y: sum(
        f(x[:, 0], y / 50.0 + 0 * x[:, 0].detach())
        for f in (F.mse_loss, F.l1_loss, F.huber_loss, F.smooth_l1_loss)
    ),
    "binary": lambda x, y: (
        F.binary_cross_entropy(x[:, 0].sigmoid(), (y > 2).to(x))
        + F.binary_cross_entropy_with_logits(x.mT, (x.mT > 0).to(x), pos_weight=WEIGHTS)
    ),
    "divergence": lambda x, y: F.kl_div(
        x.log_softmax(1), x.detach().cos().softmax(1), reduction="batchmean"
    ),
}


def scored(m, x):
    """A loss that tells every element of the layer's output from the others."""
    y = m.layer(x * m.gain).flatten(1)
    return (y * torch.arange(y.shape[1]).to(y).cos()).mean() + math.pi


def around(layer, channels):
    return Wrapped(scored, layer=layer, gain=nn.Parameter(torch.randn(channels)))


@pytest.mark.parametrize("name", SEQUENCE_OPS)
def test_op(name):
    model = around(Wrapped(lambda m, x: SEQUENCE_OPS[name](x)), [6])
    assert_same_step(
        model,
        (torch.randn(5, 11, 6),),
        dynamic={0: {1: "length"}},
        example=(torch.randn(2, 8, 6),),
        dims={"length": (8, 12)},
        limit=1e-7 if name == "creation" else 1e-9,
    )


@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_image_layer(name):
    assert_same_step(
        around(IMAGE_LAYERS[name](), [4, 1, 1]),
        (torch.randn(3, 4, 11, 14),),
        dynamic={0: {2: "height", 3: "width"}},
        example=(torch.randn(2, 4, 10, 13),),
        dims={"height": (10, 16), "width": (13, 16)},
    )


@pytest.mark.parametrize("name", SEQUENCE_LAYERS)
def test_sequence_layer(name):
    model = around(SEQUENCE_LAYERS[name](), [6])
    assert_same_step(model, (torch.randn(3, 5, 6),), example=(torch.randn(2, 5, 6),))


@pytest.mark.parametrize("name", LOSSES)
def test_loss(name):
    labels = torch.randint(6, (5, 7)).masked_fill(torch.rand(5, 7) < 0.25, -100)
    labels[3:] = -100  # A whole micro-batch counts nothing.
    batch = torch.randn(5, 3, 7), labels
    assert_same_step(nn.Conv1d(3, 6, 1), batch, LOSSES[name], dynamic={0: {2: "length"}})
