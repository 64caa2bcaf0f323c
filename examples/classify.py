"""Retrains a torchvision classifier on a folder that has a folder of images for each class.

./run python examples/classify.py flowers --out flowers.pt
./run mpirun -np 4 python examples/classify.py flowers --out flowers.pt --norm-group 8
"""

import argparse

import pipefit
import torch
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, models, transforms

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data")
parser.add_argument("--out", required=True, help="a file for torch.load")
parser.add_argument("--model", default="resnet50")
parser.add_argument("--from-scratch", action="store_true", help="download no pretrained weights")
parser.add_argument("--size", type=int, default=224)
parser.add_argument("--devices", default="auto")
parser.add_argument("--batch", type=int, default=32)
parser.add_argument("--norm-group", type=int, help="images that share batch-norm statistics")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--lr", type=float, default=0.01)
args = parser.parse_args()

torch.manual_seed(0)  # Under mpirun, every rank must draw the same batches.
finish = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
varied = [transforms.RandomResizedCrop(args.size), transforms.RandomHorizontalFlip()]
centred = [transforms.Resize(args.size * 8 // 7), transforms.CenterCrop(args.size)]
images = datasets.ImageFolder(args.data, transforms.Compose(varied + finish))
plain_images = datasets.ImageFolder(args.data, transforms.Compose(centred + finish))
order = torch.randperm(len(images)).tolist()
held_out = max(1, len(order) // 10)
if len(order) - held_out < args.batch:
    parser.error(f"{len(order) - held_out} images are left to train on. Use a smaller --batch.")
loader = DataLoader(Subset(images, order[held_out:]), args.batch, shuffle=True, drop_last=True)
validation = DataLoader(Subset(plain_images, order[:held_out]), args.batch)

# All that keeps its shape with the new number of classes starts from the pretrained weights.
model = models.get_model(args.model, num_classes=len(images.classes))
if not args.from_scratch:
    own = model.state_dict()
    pretrained = models.get_model(args.model, weights="DEFAULT").state_dict()
    kept = {k: v for k, v in pretrained.items() if k in own and v.shape == own[k].shape}
    model.load_state_dict(kept, strict=False)


def cross_entropy(output: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """In training mode, Inception and GoogLeNet also give the logits of their auxiliary heads."""
    logits, *auxiliary = output if isinstance(output, tuple) else [output]
    loss = torch.nn.functional.cross_entropy(logits, labels)
    for more in auxiliary:
        loss = loss + 0.3 * torch.nn.functional.cross_entropy(more, labels)
    return loss


graph = pipefit.capture(model, tuple(next(iter(loader))), loss=cross_entropy)
with pipefit.Trainer(
    graph,
    devices=args.devices,
    batch=args.batch,
    norm_group=args.norm_group,
    optimizer="sgd",
    momentum=0.9,
    weight_decay=1e-4,
    lr=args.lr,
    lr_schedule="cosine",
    steps=args.epochs * len(loader),
) as trainer:
    say = print if trainer.rank == 0 else lambda *_: None
    say(trainer.plan)
    for epoch in range(1, args.epochs + 1):
        loss = sum(trainer.step(batch) for batch in loader) / len(loader)
        accuracy = trainer.evaluate(validation)["accuracy"]
        say(f"epoch {epoch}: loss {loss:.4f}, held-out accuracy {accuracy:.1%}")
    model.load_state_dict(trainer.state_dict())

if trainer.rank == 0:
    torch.save({"classes": images.classes, "state_dict": model.state_dict()}, args.out)
