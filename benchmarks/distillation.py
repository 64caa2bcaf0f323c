"""Distilled Fashion-MNIST beside real images, and an outer step beside PyTorch's."""

import gzip
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.nn import functional

DATA = Path("/usr/share/datasets/fashion-mnist")
MEAN, DEVIATION = 0.286, 0.353
STEPS, EPOCHS, CLASSES, BATCH = 10, 3, 10, 256
OUTER_STEPS, TRIALS = 1000, 5
RATES = (0.01, 0.03, 0.1, 0.15, 0.2, 0.3, 0.5)

Weights = dict[str, torch.Tensor]


def read_part(part: str) -> tuple[torch.Tensor, torch.Tensor]:
    def numbers(kind: str, header: int) -> torch.Tensor:
        data = gzip.decompress((DATA / f"{part}-{kind}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(data[header:]), dtype=torch.uint8)

    images = numbers("images-idx3", 16).view(-1, 1, 28, 28) / 255
    return (images - MEAN) / DEVIATION, numbers("labels-idx1", 8).long()


def lenet(weights: Weights, x: torch.Tensor) -> torch.Tensor:
    for name, padding in ("conv1", 2), ("conv2", 0):
        x = functional.conv2d(x, weights[f"{name}.weight"], weights[f"{name}.bias"], 1, padding)
        x = functional.max_pool2d(x.relu(), 2)
    for name in ("fc1", "fc2", "fc3"):
        x = functional.linear(
            x.flatten(1).relu(), weights[f"{name}.weight"], weights[f"{name}.bias"]
        )
    return x


def trained(start: Weights, images: torch.Tensor, rates: torch.Tensor) -> Weights:
    weights = {name: x.detach().requires_grad_() for name, x in start.items()}
    for update, rate in enumerate(rates):
        loss = functional.cross_entropy(
            lenet(weights, images[update % STEPS]), torch.arange(CLASSES)
        )
        slopes = torch.autograd.grad(loss, [*weights.values()], create_graph=images.requires_grad)
        weights = {
            name: x - rate * slope for (name, x), slope in zip(weights.items(), slopes, strict=True)
        }
    return weights


def drawn_like(start: Weights) -> Weights:
    """As PyTorch's layers and the built-in lenet start."""
    bounds = {name: start[name.replace("bias", "weight")][0].numel() ** -0.5 for name in start}
    return {
        name: torch.empty_like(x).uniform_(-bounds[name], bounds[name]) for name, x in start.items()
    }


def real_accuracy(starts: list[Weights]) -> tuple[float, float]:
    """The best mean over the rates, and that rate. Each start gets other images."""
    (images, labels), (tests, answers) = read_part("train"), read_part("t10k")
    by_class = [images[labels == label] for label in range(CLASSES)]
    draws = [torch.stack([x[torch.randperm(len(x))[:STEPS]] for x in by_class], 1) for _ in starts]

    def accuracy(start: Weights, draw: torch.Tensor, rate: float) -> float:
        weights = trained(start, draw, torch.full([STEPS * EPOCHS], rate))
        with torch.no_grad():
            return float((lenet(weights, tests).argmax(1) == answers).float().mean())

    return max(
        (statistics.mean(accuracy(*trial, rate) for trial in zip(starts, draws, strict=True)), rate)
        for rate in RATES
    )


def pytorch_step_seconds(start: Weights) -> float:
    images = torch.randn(STEPS, CLASSES, 1, 28, 28, requires_grad=True)
    raw = torch.full([STEPS * EPOCHS], -4.0, requires_grad=True)
    real, labels = torch.randn(BATCH, 1, 28, 28), torch.randint(CLASSES, [BATCH])
    optimizer, seconds = torch.optim.Adam([images, raw]), []
    for _ in range(50):
        began = time.perf_counter()
        loss = functional.cross_entropy(
            lenet(trained(start, images, functional.softplus(raw)), real), labels
        )
        images.grad, raw.grad = torch.autograd.grad(loss, [images, raw])
        optimizer.step()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def distill(init: str, out: Path) -> tuple[float, float]:
    """The accuracy, and the median seconds of a step."""
    flags = {"data": DATA, "mean": MEAN, "std": DEVIATION, "devices": "cpu", "threads": 1}
    flags |= {"inner-steps": STEPS, "inner-epochs": EPOCHS, "images-per-class": 1, "init": init}
    flags |= {"steps": OUTER_STEPS, "eval-networks": TRIALS, "out": out, "log": out / "log"}
    words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    subprocess.run(["pipefit", "distill", "lenet", *words], check=True, capture_output=True)
    *steps, last = map(json.loads, (out / "log").read_text().splitlines())
    return last["eval"]["accuracy"], statistics.median(step["seconds"] for step in steps)


def distillation_table() -> str:
    if not DATA.is_dir():
        raise SystemExit("--distillation needs Debian's package dataset-fashion-mnist.")
    torch.manual_seed(0)
    torch.set_num_threads(1)
    lines = [
        "| start | distilled | real images | their rate | ms a step | times PyTorch's speed |",
        "|---|---|---|---|---|---|",
    ]
    with tempfile.TemporaryDirectory() as folder:
        results = {init: distill(init, Path(folder, init)) for init in ("fixed", "fresh")}
        state = load_file(Path(folder, "fixed", "model.safetensors"))
    start = {name: x for name, x in state.items() if not name.startswith("distilled.")}
    theirs = pytorch_step_seconds(start)
    for init, (accuracy, seconds) in results.items():
        real, rate = real_accuracy(
            [start if init == "fixed" else drawn_like(start) for _ in range(TRIALS)]
        )
        cells = (
            init,
            f"{accuracy:.1%}",
            f"{real:.1%}",
            rate,
            round(1000 * seconds),
            f"{theirs / seconds:.2f}",
        )
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines)
