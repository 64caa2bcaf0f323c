"""Trains a DINO detector on COCO-style data, at batch 1 and on images of varying size.

./run python examples/dino/train.py train2017 instances_train2017.json --out dino.pt
./run mpirun -np 2 python examples/dino/train.py train2017 instances_train2017.json --out dino.pt
"""

import argparse
import collections
import json
import random
from pathlib import Path
from typing import Any

import pipefit
import torch
from loss import Target, dino_loss, noisy_queries
from model import Dino, Settings
from PIL import Image
from torchvision.ops import box_convert
from torchvision.transforms import functional

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("images", type=Path)
parser.add_argument("annotations", type=Path)
parser.add_argument("--out", required=True, help="a file for torch.load")
parser.add_argument("--devices", default="auto")
parser.add_argument("--epochs", type=int, default=12)
parser.add_argument(
    "--sides",
    type=int,
    nargs=3,
    default=[480, 800, 1333],
    help="the shorter side's least and most, and the longer's most",
)
parser.add_argument("--denoising", type=int, default=200, help="the most noisy queries")
parser.add_argument("--from-scratch", action="store_true", help="download no pretrained backbone")
for name in ("backbone", "width", "layers", "queries"):
    parser.add_argument(f"--{name}", type=type(usual := getattr(Settings, name)), default=usual)
args = parser.parse_args()

random.seed(0)  # Under mpirun, every rank must draw the same batches.
torch.manual_seed(0)
data = json.loads(args.annotations.read_text(encoding="utf-8-sig"))
classes = {category["id"]: label for label, category in enumerate(data["categories"])}
objects = collections.defaultdict(list)
for annotation in data["annotations"]:
    if not annotation.get("iscrowd") and min(annotation["bbox"][2:]) > 0:
        objects[annotation["image_id"]].append(annotation)
least, most, longest = args.sides


def batch_of(entry: dict[str, Any]) -> tuple[torch.Tensor | list[Target], ...]:
    image = Image.open(args.images / entry["file_name"]).convert("RGB")
    own = objects[entry["id"]]
    boxes = torch.tensor([x["bbox"] for x in own]).view(-1, 4) / torch.tensor(image.size * 2)
    labels = torch.tensor([classes[x["category_id"]] for x in own], dtype=torch.int64)
    target = {"labels": labels, "boxes": box_convert(boxes, "xywh", "cxcywh")}

    zoom = min(random.randint(least, most) / min(image.size), longest / max(image.size))
    image = image.resize([max(least, round(side * zoom)) for side in image.size])
    pixels = functional.normalize(
        functional.to_tensor(image), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    )
    return *(x[None] for x in (pixels, *noisy_queries(target, len(classes), args.denoising))), [
        target
    ]


settings = Settings(
    len(classes), args.backbone, args.width, layers=args.layers, queries=args.queries
)
model = Dino(settings, pretrained=not args.from_scratch)
noisy = {name: {1: "noisy"} for name in ("noisy_labels", "noisy_boxes", "groups")}
graph = pipefit.capture(
    model,
    batch_of(data["images"][0]),
    loss=pipefit.in_python(dino_loss),
    dynamic={"images": {2: "height", 3: "width"}, **noisy},
)
with pipefit.Trainer(
    graph,
    devices=args.devices,
    batch=1,
    dims={"height": (least, longest), "width": (least, longest), "noisy": (1, args.denoising)},
    lr=1e-4,
    weight_decay=1e-4,
    clip=0.1,
    param_groups={"backbone.st*": {"lr": 1e-5}, "@1d": {"weight_decay": 0}},
) as trainer:
    say = print if trainer.rank == 0 else lambda *_: None
    say(trainer.plan)
    for epoch in range(1, args.epochs + 1):
        random.shuffle(data["images"])
        losses = [trainer.step(batch_of(entry)) for entry in data["images"]]
        say(f"epoch {epoch}: loss {sum(losses) / len(losses):.4f}")
    model.load_state_dict(trainer.state_dict())

if trainer.rank == 0:
    torch.save({"settings": vars(settings), "state_dict": model.state_dict()}, args.out)
