"""The scripts in examples/, on tiny data, with nothing downloaded."""

import json
import runpy
import sys
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.slow


def run(monkeypatch, script, *words):
    path = str(Path(__file__).parents[2] / "examples" / script)
    monkeypatch.setattr(sys, "argv", [path, *map(str, words), "--devices", "2xcpu"])
    runpy.run_path(path)


def test_classify_saves_a_trained_model(monkeypatch, tmp_path):
    from PIL import Image
    from torchvision import models

    for name in ("red", "blue"):
        (tmp_path / name).mkdir()
        for number in range(5):
            Image.new("RGB", (40 + number, 40), name).save(tmp_path / name / f"{number}.png")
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
