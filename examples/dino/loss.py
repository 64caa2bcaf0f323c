"""DINO's noisy queries and its loss, for one image at a time. Neither can be captured."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.ops import box_convert, generalized_box_iou, sigmoid_focal_loss

Target = dict[str, Tensor]  # "labels" and "boxes", and what noisy_queries() adds.
CLASS_WEIGHT, BOX_WEIGHT, OVERLAP_WEIGHT = 2, 5, 2


def noisy_queries(target: Target, classes: int, most: int) -> tuple[Tensor, Tensor, Tensor]:
    """Labels, boxes and groups. A group has each object once near its box and once further off.

    It notes in the target which queries are to restore which objects. An image without objects
    gets one query, which is to restore nothing.
    """
    count = min(len(target["labels"]), most // 2)
    places = torch.arange(most // (2 * count) * 2 * count if count else 0)
    objects, is_near = places % max(count, 1), places // max(count, 1) % 2 == 0
    target["near"], target["restored"] = places[is_near], objects[is_near]
    if count == 0:
        return torch.zeros(1).long(), torch.full((1, 4), 0.5), torch.ones(1).long()

    labels, boxes = target["labels"][objects], target["boxes"][objects]
    labels = labels.where(torch.rand(len(labels)) > 0.25, torch.randint_like(labels, classes))
    distances = (torch.rand_like(boxes) + ~is_near[:, None]) * torch.randn_like(boxes).sign()
    corners = box_convert(boxes, "cxcywh", "xyxy") + distances * boxes[:, 2:].repeat(1, 2) / 2
    return labels, box_convert(corners.clamp(0, 1), "xyxy", "cxcywh"), 1 + places // (2 * count)


def overlaps(boxes: Tensor, others: Tensor) -> Tensor:
    shares: Tensor = generalized_box_iou(
        *(box_convert(x, "cxcywh", "xyxy") for x in (boxes, others))
    )
    return shares


@torch.no_grad()
def match(logits: Tensor, boxes: Tensor, target: Target) -> tuple[Tensor, Tensor]:
    """The query for each object that makes the loss least, by the Hungarian method."""
    scores = logits[:, target["labels"]]
    as_object, as_nothing = (sigmoid_focal_loss(scores, torch.full_like(scores, y)) for y in (1, 0))
    costs = (
        CLASS_WEIGHT * (as_object - as_nothing)
        + BOX_WEIGHT * (boxes[:, None] - target["boxes"]).abs().sum(-1)
        - OVERLAP_WEIGHT * overlaps(boxes, target["boxes"])
    )
    queries, objects = linear_sum_assignment(costs)
    return torch.as_tensor(queries), torch.as_tensor(objects)


def set_loss(
    logits: Tensor, boxes: Tensor, target: Target, queries: Tensor, objects: Tensor
) -> Tensor:
    wanted = torch.zeros_like(logits)
    wanted[queries, target["labels"][objects]] = 1
    found, true = boxes[queries], target["boxes"][objects]
    focal: Tensor = sigmoid_focal_loss(logits, wanted, reduction="sum")
    return (
        CLASS_WEIGHT * focal
        + BOX_WEIGHT * (found - true).abs().sum()
        + OVERLAP_WEIGHT * (1 - overlaps(found, true).diagonal()).sum()
    ) / max(len(objects), 1)


def dino_loss(output: dict[str, list[tuple[Tensor, Tensor]]], targets: list[Target]) -> Tensor:
    losses = []
    for image, target in enumerate(targets):
        for logits, boxes in output["detections"]:
            own = logits[image], boxes[image], target
            losses.append(set_loss(*own, *match(*own)))
        for logits, boxes in output["denoised"]:
            own = logits[image], boxes[image], target
            losses.append(set_loss(*own, target["near"], target["restored"]))
    return torch.stack(losses).sum() / len(targets)
