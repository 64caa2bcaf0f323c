"""The built-in seq2seq is transformers' Pegasus, on padded batches too."""

import json

import pytest
import torch
from command import train
from test_against_pytorch import weights_in
from torch.nn.utils.rnn import pad_sequence
from transformers import PegasusConfig, PegasusForConditionalGeneration

LAYERS, WIDTH, HEADS, FFN, VOCAB = 2, 15, 3, 20, 30
MODEL = f"seq2seq:layers={LAYERS},width={WIDTH},heads={HEADS},ffn={FFN},vocab={VOCAB},dropout=0"
LENGTHS = [(9, 2), (1, 1), (70, 5), (4, 7), (13, 3)]


def pegasus(weights):
    sizes = {"layers": LAYERS, "attention_heads": HEADS, "ffn_dim": FFN}
    config = PegasusConfig(
        vocab_size=VOCAB,
        d_model=WIDTH,
        activation_function="relu",
        scale_embedding=True,
        dropout=0.0,
        use_cache=False,
        **{f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()},
    )
    model = PegasusForConditionalGeneration(config).double()
    missing, unexpected = model.load_state_dict(weights, strict=False)
    assert not unexpected
    tied_or_computed = ("embed_positions.weight", "embed_tokens.weight", "lm_head.weight")
    assert all(name.endswith(tied_or_computed) for name in missing)
    return model


def test_a_step_is_pegasuss(tmp_path):
    torch.manual_seed(0)
    sources = [torch.randint(1, VOCAB, (length,)) for length, _ in LENGTHS]
    targets = [torch.randint(1, VOCAB, (length,)) for _, length in LENGTHS]
    data = tmp_path / "pairs.jsonl"
    data.write_text(
        "".join(
            json.dumps({"input_ids": source.tolist(), "labels": target.tolist()}) + "\n"
            for source, target in zip(sources, targets, strict=True)
        )
    )
    job = [MODEL, "--data", data, "--no-shuffle", "--batch", len(LENGTHS), "--threads", 1]
    job += ["--dim", "source=1..80", "--dim", "target=1..8", "--optimizer", "sgd", "--lr", 1]
    train(tmp_path / "start", *job, "--devices", "cpu", "--steps", 0)
    start = weights_in(tmp_path / "start")

    model = pegasus(start)
    ids = pad_sequence(sources, batch_first=True)
    labels = pad_sequence(targets, batch_first=True, padding_value=-100)
    loss = model(input_ids=ids, attention_mask=ids != 0, labels=labels).loss
    loss.backward()

    for index, layout in enumerate(["cpu", "4xcpu --stages 2 --replicas 2"]):
        [line] = train(tmp_path / str(index), *job, "--devices", *layout.split(), "--steps", 1)
        assert line["loss"] == pytest.approx(loss.item(), rel=1e-6), layout
        end = weights_in(tmp_path / str(index))
        for name, weight in model.named_parameters():
            if "embed_positions" in name:
                continue
            # The change is only as exact as the float32 weight that took it.
            allowed = 1e-4 * weight.grad.norm() + 2e-7 * weight.norm() + 1e-10
            assert (start[name] - end[name] - weight.grad).norm() <= allowed, f"{name}, {layout}"
