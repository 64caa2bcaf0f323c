"""Distils a folder that has a folder of images for each class into a few synthetic images.

./run python examples/distill.py pets --out pets.pt
./run mpirun -np 4 python examples/distill.py pets --out pets.pt --size 224
"""

import argparse
import itertools

import pipefit
import torch
from torch.utils.data import DataLoader, random_split
from torchvision import datasets, models, transforms

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data")
parser.add_argument("--out", required=True, help="a file for torch.load")
parser.add_argument("--model", default="resnet18")
parser.add_argument("--size", type=int, default=64)
parser.add_argument("--devices", default="auto")
parser.add_argument("--batch", type=int, default=64, help="real images in an outer step")
parser.add_argument("--steps", type=int, default=1000, help="outer steps")
parser.add_argument("--inner-steps", type=int, default=10)
parser.add_argument("--inner-epochs", type=int, default=5)
parser.add_argument("--images-per-class", type=int, default=10, help="in each inner step")
args = parser.parse_args()

torch.manual_seed(0)  # Under mpirun, every rank must draw the same batches.
resized = [transforms.Resize(args.size), transforms.CenterCrop(args.size), transforms.ToTensor()]
images = datasets.ImageFolder(
    args.data, transforms.Compose([*resized, transforms.Normalize(0.45, 0.225)])
)
real, held_out = random_split(images, [0.9, 0.1])
if len(real) < args.batch:
    parser.error(f"{len(real)} images are left to learn from. Use a smaller --batch.")
loader = DataLoader(real, args.batch, shuffle=True, drop_last=True)

model = models.get_model(args.model, num_classes=len(images.classes))
graph = pipefit.capture(model, tuple(next(iter(loader))), loss=torch.nn.CrossEntropyLoss())
with pipefit.Distiller(
    graph,
    devices=args.devices,
    batch=args.batch,
    inner_steps=args.inner_steps,
    inner_epochs=args.inner_epochs,
    images_per_class=args.images_per_class,
    init="fixed",
) as distiller:
    say = print if distiller.rank == 0 else lambda *_: None
    say(distiller.plan)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for step, batch in enumerate(itertools.islice(batches, args.steps), 1):
        loss = distiller.step(batch)
        if step % 100 == 0 or step == args.steps:
            accuracy = distiller.evaluate(DataLoader(held_out, args.batch))["accuracy"]
            say(f"step {step}: loss {loss:.4f}, held-out accuracy {accuracy:.1%}")
    result = {name: getattr(distiller, name) for name in ("images", "labels", "learning_rates")}

if distiller.rank == 0:
    torch.save(result | {"classes": images.classes, "start": model.state_dict()}, args.out)
