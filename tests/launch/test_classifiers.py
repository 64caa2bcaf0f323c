"""The built-in lenet and resnet have PyTorch's loss, gradients and running statistics."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from command import column, pipefit, train
from test_against_pytorch import weights_in
from torch_classifiers import lenet, resnet

BATCH, CLASSES = 11, 10
ONE = "--devices cpu"
FOUR = "--devices 4xcpu --stages 2 --replicas 2"


def fold_key(key, value):
    """As in ir/random.h."""
    x = key + np.uint64(0x9E3779B97F4A7C15) * (np.array(value, np.uint64, ndmin=1) + 1)
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def first_batch(channels, size):
    """As runtime/data/synthetic.cpp makes it for seed 0."""

    def image(keys):
        return (fold_key(keys[:, None], range(channels * size * size)) >> 40) * 2.0**-23 - 1

    root = fold_key(0, 0)
    examples = fold_key(fold_key(root, 1), range(BATCH))
    labels = fold_key(fold_key(examples, 1), 0) % CLASSES
    images = (image(fold_key(fold_key(root, 2), labels)) + image(fold_key(examples, 0))) / 2
    return torch.tensor(images).view(BATCH, channels, size, size), torch.tensor(labels).long()


def pytorch_step(forward, start, images, labels, group):
    """The loss, and what plain SGD at rate 1 takes from each weight. All in float64."""
    loss, changes = 0, dict.fromkeys(start, 0)
    for x, y in zip(images.split(group), labels.split(group), strict=True):
        weights = {
            name: w.double().requires_grad_("running" not in name) for name, w in start.items()
        }
        group_loss = F.cross_entropy(forward(weights, x), y)
        group_loss.backward()
        share = len(x) / BATCH
        loss += share * group_loss.item()
        for name, w in weights.items():
            changes[name] += share * (w.grad if w.requires_grad else start[name] - w)
    return loss, changes


# A ReLU's input that rounding puts on the other side of 0 moves all gradients before it. At depth
# 50, PyTorch's own float32 gradients are 0.7% from its float64 ones.
@pytest.mark.parametrize(
    ("model", "channels", "size", "group", "layouts", "tolerance"),
    [
        ("lenet:", 1, 28, BATCH, [ONE, FOUR], 1e-3),
        ("resnet:", 3, 12, BATCH, [ONE, "--devices 2xcpu --stages 2"], 0.02),
        ("resnet:se=1,", 2, 65, 4, [ONE, FOUR], 0.02),
        ("resnet:depth=50,se=1,", 3, 12, 4, [FOUR], 0.05),
    ],
)
def test_a_step_is_pytorchs(model, channels, size, group, layouts, tolerance, tmp_path):
    job = [f"{model}channels={channels},size={size}", "--data", "synthetic", "--no-shuffle"]
    job += ["--seed", 0, "--batch", BATCH, "--optimizer", "sgd", "--lr", 1, "--threads", 1]
    job += ["--norm-group", group] if group < BATCH else []
    train(tmp_path / "start", *job, *ONE.split(), "--steps", 0)
    start = weights_in(tmp_path / "start")
    counters = [name for name in start if name.endswith("num_batches_tracked")]
    assert all(start.pop(name) == 0 for name in counters)
    forward = lenet if model.startswith("lenet") else resnet
    loss, changes = pytorch_step(forward, start, *first_batch(channels, size), group)

    for index, layout in enumerate(layouts):
        log = train(tmp_path / str(index), *job, *layout.split(), "--steps", 1)
        assert column(log, "loss") == pytest.approx([loss], rel=1e-4), layout
        end = weights_in(tmp_path / str(index))
        assert all(end[name] == 1 for name in counters), layout
        for name, change in changes.items():
            error = (start[name] - end[name] - change).norm()
            allowed = 1e-4 if "running" in name else tolerance
            assert error <= allowed * change.norm(), f"{name} with {layout}"


@pytest.mark.parametrize(
    "override",
    [
        "--devices cpu --micro-batches 2",
        "--devices 2xcpu --replicas 2",
        "--devices cpu --norm-group 4 --micro-batches 4",
        f"{FOUR} --norm-group 4 --micro-batches 3",
    ],
)
def test_an_override_cannot_split_a_norm_group(override):
    result = pipefit("plan", "resnet", "--batch", BATCH, *override.split(), status=2)
    assert "--norm-group" in result.stderr


def test_synthetic_images_can_be_learned(tmp_path):
    job = ["lenet", "--data", "synthetic", *ONE.split(), "--threads", 1, "--steps", 300]
    losses = column(train(tmp_path, *job), "loss")
    assert losses[0] > 2
    assert max(losses[-10:]) < 0.5
