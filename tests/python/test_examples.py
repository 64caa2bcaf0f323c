"""The scripts in examples/, on tiny data, with nothing downloaded."""

import json
import runpy
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

pytestmark = pytest.mark.slow


def run(monkeypatch, script, *words):
    path = str(Path(__file__).parents[2] / "examples" / script)
    monkeypatch.setattr(sys, "argv", [path, *map(str, words), "--devices", "2xcpu"])
    monkeypatch.syspath_prepend(Path(path).parent)
    runpy.run_path(path)


def paint_classes(folder):
    for name in ("red", "blue"):
        (folder / name).mkdir()
        for number in range(5):
            Image.new("RGB", (40 + number, 40), name).save(folder / name / f"{number}.png")


def test_distill_saves_images_and_rates(monkeypatch, tmp_path):
    paint_classes(tmp_path)
    sizes = ["--inner-steps=2", "--inner-epochs=1", "--images-per-class=2", "--size=32"]
    run(
        monkeypatch,
        "distill.py",
        tmp_path,
        "--out",
        tmp_path / "out.pt",
        "--batch=4",
        "--steps=2",
        *sizes,
    )
    saved = torch.load(tmp_path / "out.pt")
    assert (saved["images"].shape, saved["labels"].tolist()) == ((2, 4, 3, 32, 32), [0, 1, 0, 1])
    assert 1e-6 < (saved["learning_rates"] - 0.02).abs().max() < 1e-3


def test_dino_trains_on_images_as_they_come(monkeypatch, tmp_path):
    images = [{"id": n, "file_name": f"{n}.jpg"} for n in range(3)]
    for n, (mode, size) in enumerate([("RGB", (90, 70)), ("L", (60, 200)), ("RGB", (80, 80))]):
        Image.effect_noise(size, 60).convert(mode).save(tmp_path / f"{n}.jpg")
    boxes = [
        {"image_id": n, "category_id": 7, "bbox": [5 + k, 9, 20, 30]}
        for k, n in enumerate([1, 1, 1, 2])
    ]
    coco = {"images": images, "annotations": boxes, "categories": [{"id": 7}, {"id": 9}]}
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    small = ["--from-scratch", "--backbone=resnet18", "--width=32", "--layers=1", "--queries=9"]
    flags = ["--out", tmp_path / "out.pt", "--epochs=1", "--denoising=14", "--sides", 65, 96, 130]
    run(monkeypatch, "dino/train.py", tmp_path, tmp_path / "coco.json", *small, *flags)
    offsets = torch.load(tmp_path / "out.pt")["state_dict"]["encoder.0.attention.offsets.weight"]
    assert 0 < offsets.abs().max() < 1e-3  # They start as zeros.


def test_classify_saves_a_trained_model(monkeypatch, tmp_path):
    from torchvision import models

    paint_classes(tmp_path)
    out = tmp_path / "out.pt"
    flags = ["--model=resnet18", "--from-scratch", "--size=32", "--batch=4", "--epochs=1"]
    run(monkeypatch, "classify.py", tmp_path, "--out", out, *flags)
    saved, model = torch.load(out), models.resnet18(num_classes=2)
    model.load_state_dict(saved["state_dict"])
    assert (saved["classes"], model.bn1.num_batches_tracked) == (["blue", "red"], 2)


def test_summarise_saves_a_trained_model(monkeypatch, tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import AutoModelForSeq2SeqLM, PreTrainedTokenizerFast, T5Config

    words = Tokenizer(models.WordLevel({"<pad>": 0, "?": 1, "a": 2, "b": 3}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    start, out, data = tmp_path / "start", tmp_path / "out", tmp_path / "data.jsonl"
    PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>").save_pretrained(start)
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    before = AutoModelForSeq2SeqLM.from_config(
        T5Config(vocab_size=4, decoder_start_token_id=0, **sizes)
    )
    before.save_pretrained(start)
    records = [{"text": "a b " * n, "summary": "b " * n} for n in range(2, 8)]
    data.write_text("\n".join(map(json.dumps, records)))
    flags = ["--source", "12", "--target", "5", "--batch", "2"]
    run(monkeypatch, "summarise.py", data, "--out", out, "--model", start, *flags)
    after = AutoModelForSeq2SeqLM.from_pretrained(out)
    assert 0 < (after.shared.weight - before.shared.weight).abs().max() < 1e-2
