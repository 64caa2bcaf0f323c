"""The command reads data as Pillow and torchvision do, whatever the plan."""

import json
import shutil

import numpy as np
import pytest
import torch
from command import TINY, column, pipefit, the_error, train
from PIL import Image, ImageOps
from safetensors.torch import save_file
from torchvision import transforms
from torchvision.datasets import ImageFolder

LENET = "lenet:channels=3,size=16"
ONE = ["--devices", "cpu", "--threads", 1]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    random = np.random.default_rng(0)

    def save(name, mode, height, width, orientation=1, **options):
        noise = Image.fromarray(random.integers(0, 256, (height, width, 4), dtype=np.uint8))
        exif = Image.Exif()
        exif[0x0112] = orientation
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        noise.convert(mode).save(root / name, exif=exif, **options)

    for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]:
        save(f"b/{mode}.PNG", mode, 23, 37)
    for mode in ["L", "RGB", "CMYK"]:
        save(f"a/{mode}.jpg", mode, 90, 41)
        save(f"a/deep/{mode}.JPEG", mode, 9, 11, progressive=True)
    for orientation in range(2, 9):
        save(f"C/{orientation}.jpg", "RGB", 30, 47, orientation)
    (root / "a/.DS_Store").write_text("stray")
    return root


def upright(path):
    with Image.open(path) as image:
        return ImageOps.exif_transpose(image).convert("RGB")


@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
@pytest.mark.parametrize(
    ("flags", "size"), [([], 16), (["--resize", 21], 21), (["--resize", "17x40"], (17, 40))]
)
def test_images_are_those_of_torchvision(images, tmp_path, flags, size):
    steps = [
        transforms.ToTensor(),
        transforms.Resize(size, antialias=True),
        transforms.CenterCrop(16),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
    data = ImageFolder(images, transforms.Compose(steps), loader=upright)
    tensors = {"images": torch.stack([x for x, _ in data]), "labels": torch.tensor(data.targets)}
    save_file(tensors, tmp_path / "data.safetensors")

    job = [LENET, *ONE, "--batch", 1, "--lr", 0, "--no-shuffle", "--data"]
    expected = train(tmp_path, *job, tmp_path / "data.safetensors")
    actual = train(tmp_path, *job, images, "--normalize", "imagenet", *flags)
    assert len(actual) == len(data)
    assert column(actual, "grad_norm") == pytest.approx(column(expected, "grad_norm"), rel=1e-5)


def test_augmentation_does_not_depend_on_the_plan(images, tmp_path):
    job = [LENET, "--data", images, "--batch", 6, "--epochs", 2, "--threads", 1, "--resize", 20]
    plain = column(train(tmp_path, *job, *ONE), "grad_norm")
    job += ["--crop", 16, "--flip"]
    alone = column(train(tmp_path, *job, *ONE), "grad_norm")
    split = train(tmp_path, *job, "--devices", "4xcpu", "--stages", 2, "--replicas", 2)
    assert column(split, "grad_norm") == pytest.approx(alone, rel=1e-4)
    assert plain != pytest.approx(alone, rel=1e-3)


def test_the_weights_keep_the_names_of_their_classes(images, tmp_path):
    some, first, second = tmp_path / "some", tmp_path / "first", tmp_path / "second"
    shutil.copytree(images / "b", some / "b")
    train(first, LENET, *ONE, "--data", images)
    train(second, LENET, *ONE, "--data", some, "--weights", first)

    job = ["eval", LENET, *ONE, "--data", some, "--weights", second, "--json"]
    result = pipefit(*job).stdout
    assert result == pipefit(*job, "--classes", images).stdout
    assert result != pipefit(*job, "--classes", some).stdout

    (some / "b").rename(some / "é")
    assert "(C, a, b)" in the_error(pipefit(*job, status=2).stderr)
    train(second, LENET, *ONE, "--data", some, "--weights", first)
    assert pipefit(*job).stdout == pipefit(*job, "--classes", some).stdout


def test_padding_does_not_change_the_loss(tmp_path):
    data = tmp_path / "ids.jsonl"
    lengths = [3, 9, 2, 5, 4, 17, 6]
    data.write_text("".join(json.dumps(list(range(n, 2 * n))) + "\n" for n in lengths))
    job = [TINY, "--data", data, "--batch", 3, "--threads", 1]
    padded = train(tmp_path, *job, *ONE, "--dim", "sequence=16")
    split = ["--devices", "4xcpu", "--stages", 2, "--replicas", 2]
    varying = train(tmp_path, *job, *split, "--dim", "sequence=1..16")
    assert column(varying, "loss") == pytest.approx(column(padded, "loss"), rel=1e-4)

    error = the_error(pipefit("train", *job, *ONE, "--dim", "sequence=4..8", status=2).stderr)
    assert "ids.jsonl, line 6" in error
    assert "--dim sequence=4..16" in error
