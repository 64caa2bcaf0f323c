"""Detection transformers, with their losses in Python and on images of varying size."""

import copy
import runpy
from pathlib import Path

import pipefit
import pytest
import torch
import transformers as tf
from PIL import Image

pytestmark = pytest.mark.slow

ANY_SIZE = {"pixel_values": {2: "height", 3: "width"}, "pixel_mask": {1: "height", 2: "width"}}


def own_loss(model):
    def loss(output, labels):
        return model.loss_function(output.logits, labels, "cpu", output.pred_boxes, model.config)[0]

    return pipefit.in_python(loss)


def objects(count, dtype=torch.float32):
    boxes = torch.rand(count, 4, dtype=dtype) * 0.3 + 0.2
    return {"class_labels": torch.randint(3, (count,)), "boxes": boxes}


def padded_batch(height, width, counts):
    mask = torch.ones(len(counts), height, width, dtype=torch.int64)
    mask[1:, :, width * 2 // 3 :] = 0
    images = torch.randn(len(counts), 3, height, width) * mask[:, None]
    return {"pixel_values": images, "pixel_mask": mask, "labels": list(map(objects, counts))}


def test_pretrained_detr_follows_pytorch(tmp_path):
    name = "facebook/detr-resnet-50"
    try:
        processor = tf.AutoImageProcessor.from_pretrained(name)
        model = tf.DetrForObjectDetection.from_pretrained(name, dropout=0.0)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    model.train().requires_grad_()

    batches = []
    photos = [
        ("RGB", 200, 160, 2),
        ("L", 150, 230, 1),
        ("RGB", 170, 170, 0),
        ("RGB", 260, 140, 3),
        ("L", 131, 197, 5),
    ]
    for mode, width, height, count in photos:
        fractal = Image.effect_mandelbrot((width, height), (-2, -1, 1, 1), 30)
        fractal.convert(mode).save(tmp_path / "photo.jpg")
        image = Image.open(tmp_path / "photo.jpg").convert("RGB")
        batches.append(
            {**processor(image, do_resize=False, return_tensors="pt"), "labels": [objects(count)]}
        )

    graph = pipefit.capture(model, batches[0], own_loss(model), ANY_SIZE)
    job = {"batch": 1, "lr": 1e-5, "clip": 0.1, "param_groups": {"model.backbone": {"lr": 1e-6}}}
    dims = {"height": (128, 260), "width": (128, 260)}
    with pipefit.Trainer(graph, devices="2xcpu", stages=2, dims=dims, **job) as trainer:
        ours = [trainer.step(batch) for batch in batches]
        trained = trainer.state_dict()

    first, weight = next(model.model.backbone.named_parameters())
    assert not torch.equal(trained[f"model.backbone.{first}"], weight)
    groups = [
        {"params": [p], "lr": 1e-6 if "backbone" in n else 1e-5}
        for n, p in model.named_parameters()
    ]
    optimizer, theirs = torch.optim.AdamW(groups), []
    for batch in batches:
        (loss := model(**batch).loss).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad()
        theirs.append(loss.item())
    print(ours, theirs)
    assert ours == pytest.approx(theirs, rel=1e-3)


def deformable(backbone, **settings):
    stages = tf.ResNetConfig(out_features=["stage2", "stage3", "stage4"], **backbone)
    config = tf.DeformableDetrConfig(backbone_config=stages, num_labels=3, **settings)
    return tf.DeformableDetrForObjectDetection(config).train().requires_grad_()


@pytest.mark.parametrize("two_stage", [False, True])
def test_a_small_deformable_detr_has_pytorchs_gradients_at_any_size(two_stage):
    model = deformable(
        {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4},
        **dict.fromkeys(["d_model", "encoder_ffn_dim", "decoder_ffn_dim"], 64),
        **dict.fromkeys(["num_queries", "two_stage_num_proposals"], 7),
        **{"encoder_layers": 1, "decoder_layers": 2, "dropout": 0.0},
        **dict.fromkeys(["two_stage", "with_box_refine"], two_stage),
    )
    with torch.no_grad():  # Many start as zeros, with the samples right on the pixels' edges.
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    graph = pipefit.capture(model, padded_batch(96, 120, [2]), own_loss(model), ANY_SIZE)
    dims = {"height": (65, 140), "width": (65, 140)}
    with pipefit.Trainer(
        graph, devices="2xcpu", stages=2, micro_batches=2, batch=2, dims=dims
    ) as trainer:
        for batch in padded_batch(71, 133, [3, 0]), padded_batch(140, 65, [1]):
            assert trainer.check(batch)["gradient_error"] < 1e-4
        assert trainer.step(batch) == pytest.approx(
            copy.deepcopy(model)(**batch).loss.item(), rel=1e-4
        )


def test_the_dino_example_has_pytorchs_gradients():
    folder = Path(__file__).parents[2] / "examples" / "dino"
    parts = runpy.run_path(folder / "model.py") | runpy.run_path(folder / "loss.py")
    model = parts["Dino"](parts["Settings"](3, "resnet18", width=32, heads=2, layers=2, queries=6))

    def batch(height, width, count):
        target = {"labels": torch.randint(3, (count,)), "boxes": objects(count)["boxes"]}
        noisy = parts["noisy_queries"](target, 3, 14)
        return *(x[None] for x in (torch.randn(3, height, width), *noisy)), [target]

    noisy = {place: {1: "noisy"} for place in (1, 2, 3)}
    loss = pipefit.in_python(parts["dino_loss"])
    graph = pipefit.capture(model, batch(96, 80, 2), loss, {0: {2: "height", 3: "width"}, **noisy})
    dims = {"height": (65, 100), "width": (65, 100), "noisy": (1, 14)}
    with pipefit.Trainer(graph, devices="2xcpu", stages=2, batch=1, dims=dims) as trainer:
        for data in batch(65, 99, 1), batch(100, 70, 0), batch(77, 77, 5):
            assert trainer.check(data)["gradient_error"] < 1e-4
        assert trainer.evaluate(data)["loss"] > 0


def test_deformable_detr_fits_small_cards_at_large_sizes():
    with torch.device("meta"):
        model = deformable({})
    graph = pipefit.capture(model, padded_batch(800, 1333, [1]), own_loss(model), ANY_SIZE)
    for devices, height, width in ("V100:8GiB", 800, 1333), ("2xV100:16GiB", 2000, 2500):
        dims = {"height": (480, height), "width": (480, width)}
        plan = pipefit.plan(graph, devices=devices, batch=1, dims=dims, offload="none")
        print(plan)
        assert plan.fits
        assert plan.parameters > 39e6
