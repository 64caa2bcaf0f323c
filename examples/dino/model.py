"""A detector in the form of DINO (Zhang et al. 2022, arXiv 2203.03605), in plain PyTorch.

A deformable encoder proposes boxes, the best of which are the decoder's anchors. Each decoder layer
refines them. In training it also gets noised copies of the true boxes to restore.
"""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision import models
from torchvision.ops import FrozenBatchNorm2d

LEVELS, POINTS = 4, 4
Sizes = list[tuple[int, int]]  # The height and width of each level.


@dataclass
class Settings:
    classes: int
    backbone: str = "resnet50"
    width: int = 256
    heads: int = 8
    layers: int = 6
    queries: int = 900


def mlp(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise(widths):
        layers += [nn.Linear(before, after), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def waves(coordinates: Tensor, features: int) -> Tensor:
    """That many sines and cosines of each coordinate, which is between 0 and 1."""
    steps = torch.arange(features // 2).to(coordinates)
    angles = coordinates[..., None] * (2 * math.pi / 10_000 ** (2 * steps / features))
    return torch.cat([angles.sin(), angles.cos()], -1).flatten(-2)


def moved(boxes: Tensor, change: Tensor) -> Tensor:
    boxes = boxes.clamp(1e-3, 1 - 1e-3)
    return ((boxes / (1 - boxes)).log() + change).sigmoid()


class DeformableAttention(nn.Module):
    """Each head reads a few points of each level, which it places around the query's box."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.offsets = nn.Linear(width, heads * LEVELS * POINTS * 2)
        self.shares = nn.Linear(width, heads * LEVELS * POINTS)
        self.values, self.output = nn.Linear(width, width), nn.Linear(width, width)
        angles = torch.arange(heads) * (2 * math.pi / heads)
        rays = torch.stack([angles.cos(), angles.sin()], -1)[:, None, None]
        points = rays * torch.arange(1, POINTS + 1)[:, None].expand(LEVELS, POINTS, 1)
        self.offsets.bias.data.copy_(points.flatten())
        nn.init.zeros_(self.offsets.weight)

    def forward(self, queries: Tensor, boxes: Tensor, memory: Tensor, sizes: Sizes) -> Tensor:
        batch, count, width = queries.shape
        offsets = self.offsets(queries).view(batch, count, self.heads, LEVELS, POINTS, 2)
        boxes = boxes[:, :, None, None, None]
        grids = 2 * (boxes[..., :2] + offsets * boxes[..., 2:] / (2 * POINTS)) - 1
        shares = self.shares(queries).view(batch, count, self.heads, -1).softmax(-1)
        shares = shares.transpose(1, 2).reshape(-1, 1, count, LEVELS, POINTS)
        levels = self.values(memory).split([rows * columns for rows, columns in sizes], 1)
        total = queries.new_zeros(())
        for level, (values, size) in enumerate(zip(levels, sizes, strict=True)):
            maps = values.transpose(1, 2).reshape(-1, width // self.heads, *size)
            grid = grids[:, :, :, level].transpose(1, 2).flatten(0, 1)
            samples = functional.grid_sample(maps, grid, align_corners=False)
            total = total + (samples * shares[:, :, :, level]).sum(-1)
        x: Tensor = self.output(total.view(batch, width, count).transpose(1, 2))
        return x


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention, self.mlp = DeformableAttention(width, heads), mlp(width, 8 * width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(
        self, x: Tensor, places: Tensor, boxes: Tensor, memory: Tensor, sizes: Sizes
    ) -> Tensor:
        x = self.norms[0](x + self.attention(x + places, boxes, memory, sizes))
        x = self.norms[1](x + self.mlp(x))
        return x


class DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.queries_and_keys = nn.Linear(width, 2 * width)
        self.values, self.output = nn.Linear(width, width), nn.Linear(width, width)
        self.norm, self.rest = nn.LayerNorm(width), EncoderLayer(width, heads)

    def forward(
        self,
        x: Tensor,
        places: Tensor,
        boxes: Tensor,
        memory: Tensor,
        sizes: Sizes,
        sees: Tensor | None,
    ) -> Tensor:
        parts = *self.queries_and_keys(x + places).chunk(2, -1), self.values(x)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(q, k, v, sees).transpose(1, 2).flatten(2)
        x = self.rest(self.norm(x + self.output(mixed)), places, boxes, memory, sizes)
        return x


class Backbone(nn.Module):
    """Feature maps at strides of 8, 16, 32 and 64."""

    def __init__(self, name: str, width: int, pretrained: bool) -> None:
        super().__init__()
        weights = "DEFAULT" if pretrained else None
        net = models.get_model(name, weights=weights, norm_layer=FrozenBatchNorm2d)
        self.stem = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool, net.layer1)
        self.stages = nn.ModuleList([net.layer2, net.layer3, net.layer4])
        last = net.fc.in_features
        convolutions = [nn.Conv2d(last // part, width, 1) for part in (4, 2, 1)]
        convolutions.append(nn.Conv2d(last, width, 3, stride=2, padding=1))
        self.necks = nn.ModuleList(
            nn.Sequential(c, nn.GroupNorm(width // 8, width)) for c in convolutions
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return [neck(x) for neck, x in zip(self.necks, [*maps[1:], maps[-1]], strict=True)]


class Dino(nn.Module):
    """Boxes are (centre x, centre y, width, height), as shares of the image."""

    def __init__(self, settings: Settings, pretrained: bool = False) -> None:
        super().__init__()
        width, heads, layers = settings.width, settings.heads, settings.layers
        self.backbone = Backbone(settings.backbone, width, pretrained)
        self.levels = nn.Parameter(torch.randn(LEVELS, width))
        self.encoder = nn.ModuleList(EncoderLayer(width, heads) for _ in range(layers))
        self.proposer = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.contents = nn.Parameter(torch.randn(settings.queries, width))
        self.labels = nn.Embedding(settings.classes, width)
        self.places = mlp(2 * width, width, width)
        self.decoder = nn.ModuleList(DecoderLayer(width, heads) for _ in range(layers))
        # The first of each is the encoder's, and the decoder's layers share the second.
        classifiers = [nn.Linear(width, settings.classes) for _ in range(2)]
        self.classifiers = nn.ModuleList(classifiers)
        self.refiners = nn.ModuleList(mlp(width, width, width, 4) for _ in range(2))
        for classifier in classifiers:
            nn.init.constant_(classifier.bias, -math.log(99))

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor, Sizes]:
        """The features of all levels in a row, a box for each, and the levels' sizes."""
        maps = self.backbone(images)
        sizes = [(x.shape[2], x.shape[3]) for x in maps]
        boxes, places = [], []
        for level, (rows, columns) in enumerate(sizes):
            y, x = ((torch.arange(n).to(images) + 0.5) / n for n in (rows, columns))
            centres = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).flatten(0, 1)
            boxes.append(torch.cat([centres, torch.full_like(centres, 0.05 * 2**level)], -1))
            places.append(waves(centres, self.levels.shape[1] // 2) + self.levels[level])
        memory = torch.cat([x.flatten(2).transpose(1, 2) for x in maps], 1)
        anchors, place = torch.cat(boxes).expand(len(images), -1, -1), torch.cat(places)
        for layer in self.encoder:
            memory = layer(memory, place, anchors, memory, sizes)
        return memory, anchors, sizes

    def forward(
        self, images: Tensor, noisy_labels: Tensor, noisy_boxes: Tensor, groups: Tensor
    ) -> dict[str, list[tuple[Tensor, Tensor]]]:
        """The logits and boxes of the encoder and each decoder layer, and those of the denoising.

        A noisy query sees its own group, numbered from 1, and the detections. They see no group.
        """
        memory, anchors, sizes = self.encode(images)
        proposals = self.proposer(memory)
        logits = self.classifiers[0](proposals)
        best = logits.amax(-1).topk(len(self.contents)).indices[..., None]
        boxes = moved(
            anchors.take_along_dim(best, 1), self.refiners[0](proposals.take_along_dim(best, 1))
        )
        output = {"detections": [(logits.take_along_dim(best, 1), boxes)], "denoised": []}

        x, boxes, sees = self.contents.expand(len(images), -1, -1), boxes.detach(), None
        if self.training:
            x, boxes = (
                torch.cat([x, self.labels(noisy_labels)], 1),
                torch.cat([boxes, noisy_boxes], 1),
            )
            groups = functional.pad(groups, (len(self.contents), 0))[:, None, None]
            sees = (groups == 0) | (groups == groups.transpose(2, 3))
        for layer in self.decoder:
            anchors = boxes.detach()
            x = layer(x, self.places(waves(anchors, x.shape[2] // 2)), anchors, memory, sizes, sees)
            change = self.refiners[1](x)
            # A layer's loss also reaches the refinement of the layer before it, but no further.
            logits, found, boxes = (
                self.classifiers[1](x),
                moved(boxes, change),
                moved(anchors, change),
            )
            own = len(self.contents)
            output["detections"].append((logits[:, :own], found[:, :own]))
            if self.training:
                output["denoised"].append((logits[:, own:], found[:, own:]))
        return output
