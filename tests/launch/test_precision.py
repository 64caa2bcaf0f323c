"""Training in bf16 and fp16."""

import numpy as np
import pytest
import torch
from command import MIB, TINY, column, evaluate, pipefit, plan, the_error, train
from safetensors.numpy import load_file, save_file
from safetensors.torch import load_file as load_tensors

from benchmarks import torch_peer

STEPS, BATCH, LENGTH, LAYERS = 100, 2, 16, 2


def losses_in_pytorch(start, text, autocast):
    model = torch_peer.make_model("gpt", nhwc=False)
    model.load_state_dict(load_tensors(start / "model.safetensors"))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    tokens = torch.tensor(list(text.read_bytes()[: STEPS * BATCH * LENGTH + 1]))
    losses = []
    for rows in tokens.unfold(0, LENGTH + 1, LENGTH).split(BATCH):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = torch_peer.mean_loss(model(rows[:, :-1]), rows[:, 1:])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return np.array(losses)


@pytest.mark.slow
def test_bf16_follows_fp32_as_closely_as_autocast_does(text, tmp_path, monkeypatch):
    monkeypatch.setattr(torch_peer, "LAYERS", LAYERS)
    job = [f"gpt:layers={LAYERS}", "--data", text, "--no-shuffle", "--batch", BATCH]
    job += ["--dim", f"sequence={LENGTH}"]
    job += ["--lr", 1e-4, "--devices", "2xcpu", "--stages", 2, "--precision", "bf16"]
    train(tmp_path / "start", *job, "--steps", 0)
    ours = column(train(tmp_path / "end", *job, "--steps", STEPS), "loss")
    exact, theirs = (losses_in_pytorch(tmp_path / "start", text, on) for on in (False, True))
    # Each is one draw of the rounding errors.
    assert 0.1 < np.linalg.norm(ours - exact) / np.linalg.norm(theirs - exact) < 1.5


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize(
    "model",
    [
        [TINY],
        ["resnet:size=16,width=8", "--norm-group", 8, "--optimizer", "sgd"],
        [
            "seq2seq:layers=1,width=16,heads=2,ffn=32,vocab=50",
            "--dim",
            "source=9",
            "--dim",
            "target=7",
        ],
    ],
    ids=["gpt", "resnet", "seq2seq"],
)
def test_halves_stay_near_fp32_and_weights_stay_fp32(model, precision, tmp_path):
    job = [*model, "--data", "synthetic", "--steps", 3, "--clip", 1, "--devices", "4xcpu"]
    exact = train(tmp_path, *job)
    log = train(tmp_path, *job, "--precision", precision, "--stages", 2, "--replicas", 2)
    assert column(log, "loss") != column(exact, "loss")
    assert column(log, "loss") == pytest.approx(column(exact, "loss"), rel=0.01)
    assert column(log, "grad_norm") == pytest.approx(column(exact, "grad_norm"), rel=0.1)
    assert ("loss_scale" in log[0]) == (precision == "fp16")
    types = {str(w.dtype) for w in load_file(tmp_path / "model.safetensors").values()}
    assert types <= {"float32", "int64"}


def test_an_overflow_lowers_the_scale_on_all_ranks_and_loses_no_batch(tmp_path):
    # With one target, the gradient of its logit is about the scale, which fp16 cannot hold.
    job = [f"{TINY},vocab=50000", "--data", "synthetic", "--steps", 4, "--batch", 1]
    job += ["--dim", "sequence=1"]
    job += ["--optimizer", "sgd", "--lr", 0.01, "--devices", "2xcpu", "--stages", 2]
    exact = train(tmp_path, *job)
    log = train(tmp_path, *job, "--precision", "fp16", ranks=2)
    assert 1 < log[-1]["loss_scale"] < 65536
    assert column(log, "loss") == pytest.approx(column(exact, "loss"), rel=1e-3)
    assert column(log, "grad_norm") == pytest.approx(column(exact, "grad_norm"), rel=1e-2)


def test_activations_too_large_for_fp16_are_named_as_a_cause(tmp_path):
    job = [TINY, "--data", "synthetic", "--devices", "cpu"]
    train(tmp_path, *job, "--steps", 0)
    weights = load_file(tmp_path / "model.safetensors")
    save_file({name: 1e3 * w for name, w in weights.items()}, tmp_path / "large.safetensors")
    job += ["--steps", 1, "--weights", tmp_path / "large.safetensors", "--precision"]
    assert "overflow in fp16" in pipefit("train", *job, "fp16", status=1).stderr
    pipefit("train", *job, "bf16")


def test_evaluation_takes_a_precision(text):
    job = [TINY, "--data", text, "--devices", "cpu", "--batch", 256]
    exact, rounded = evaluate(*job)["loss"], evaluate(*job, "--precision", "bf16")["loss"]
    assert 0 < abs(rounded - exact) < 0.01


@pytest.mark.parametrize(
    ("devices", "precision", "words"),
    [("2xK80", "fp16", "a K80 has no fp16"), ("A100,V100", "bf16", "Use --precision fp16 or fp32")],
)
def test_a_card_without_the_format_is_refused_by_the_planner(devices, precision, words):
    result = pipefit("plan", TINY, "--devices", devices, "--precision", precision, status=2)
    assert words in the_error(result.stderr)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_weights_that_are_prepared_once_a_step_give_the_same_bits(precision, tmp_path):
    job = ["gpt:layers=2,width=128,heads=2,context=16,tied=1", "--precision", precision]
    job += ["--micro-batches", 4, "--threads", 1, "--recompute", "none", "--offload", "none"]
    # Devices below 16 MiB all get the same scratch space, which has a say in the order of sums.
    roomy = plan(*job, "--devices", "cpu:15MiB")["devices"][0]["arena_bytes"]
    logs, traces = [], []
    for memory in (15 * MIB, roomy - MIB // 4):
        flags = ["--devices", f"cpu:{memory}B", "--data", "synthetic", "--steps", 3]
        log = train(tmp_path, *job, *flags, "--trace", tmp_path / "trace.json")
        logs.append(column(log, "loss"))
        traces.append((tmp_path / "trace.json").read_text())
    assert "prepare the weights" in traces[0]
    assert traces[0].count("fused") != traces[1].count("fused")
    assert logs[0] == logs[1]


def test_halves_save_memory_and_time_and_are_advised():
    job = ["gpt:layers=4,context=2048", "--micro-batches", 1, "--recompute", "none"]
    wide, narrow = (plan(*job, "--devices", "V100", "--precision", p) for p in ("fp32", "fp16"))
    arenas = [report["devices"][0]["arena_bytes"] for report in (wide, narrow)]
    assert arenas[1] < 0.75 * arenas[0]
    assert narrow["step_seconds"] < wide["step_seconds"]
    between = f"V100:{2**30 + sum(arenas) // 2}B"
    advice = plan(*job, "--devices", between, status=3)["advice"]
    assert ["--precision", "fp16"] in [one["flags"] for one in advice]
