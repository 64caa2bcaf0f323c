"""The built-in unet has PyTorch's loss and gradients, with its skips across stages."""

import pytest
import torch
import torch.nn.functional as F
from command import train
from safetensors.torch import save_file
from test_against_pytorch import weights_in

CONVS = 2


def unet(weights, x):
    def units(name, x):
        for i in range(CONVS):
            x = F.leaky_relu(F.instance_norm(F.conv2d(x, weights[f"{name}.{i}.weight"], padding=1)))
        return x

    skips = []
    for level in range(5):
        skips.append(units(f"encoder.{level}", x))
        x = F.max_pool2d(skips[-1], 2)
    x = units("middle", x)
    for level in reversed(range(5)):
        x = units(
            f"decoder.{level}", torch.cat([F.interpolate(x, scale_factor=2), skips[level]], 1)
        )
    return F.conv2d(x, weights["head.weight"])[:, 0]


def test_a_step_is_pytorchs(tmp_path):
    torch.manual_seed(0)
    images, masks = torch.randn(4, 3, 96, 96), torch.randint(2, (4, 96, 96))
    save_file({"images": images, "masks": masks}, tmp_path / "data.safetensors")
    job = [f"unet:convs={CONVS},channels=4,size=96,dropout=0", "--batch", 4, "--threads", 1]
    job += ["--data", tmp_path / "data.safetensors", "--optimizer", "sgd", "--lr", 1]
    train(tmp_path / "start", *job, "--devices", "cpu", "--steps", 0)
    start = {
        name: x.double().requires_grad_() for name, x in weights_in(tmp_path / "start").items()
    }
    loss = F.binary_cross_entropy_with_logits(unet(start, images.double()), masks.double())
    loss.backward()

    [step] = train(tmp_path / "end", *job, "--devices", "3xcpu", "--stages", 3, "--steps", 1)
    assert step["loss"] == pytest.approx(loss.item(), rel=1e-5)
    end = weights_in(tmp_path / "end")
    error = sum((x - end[name] - x.grad).square().sum() for name, x in start.items())
    # In float32, a few of the ReLUs and pools fall the other way.
    assert error.sqrt() < 0.02 * step["grad_norm"]
