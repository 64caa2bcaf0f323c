"""`pipefit eval`, and evaluation during training."""

import json
from pathlib import Path

import numpy as np
import pytest
from command import TINY, column, evaluate, pipefit, the_error, train
from PIL import Image
from safetensors.numpy import load_file, save_file
from toy_folder import TABLE

FASHION = Path("/usr/share/datasets/fashion-mnist")


@pytest.mark.parametrize(
    ("flags", "ranks"),
    [
        ("--batch 64", None),
        ("--batch 1", None),
        ("--batch 11 --devices 4xcpu --stages 2 --replicas 2 --micro-batches 3", None),
        ("--batch 5 --devices 3xcpu --stages 1 --replicas 2", None),
        ("--batch 7 --devices 3xcpu --stages 2", 3),
    ],
)
def test_every_example_counts_once_on_any_layout(flags, ranks, toy):
    result = evaluate(toy.folder, "--data", toy.data, *flags.split(), ranks=ranks)
    assert result == pytest.approx(toy.evaluation(), rel=1e-5)


def test_a_model_without_logits_has_no_accuracy(toy):
    del toy.graph["evaluation"]["logits"], toy.graph["evaluation"]["targets"]
    toy.save_graph()
    assert evaluate(toy.folder, "--data", toy.data)["accuracy"] is None
    assert "accuracy" not in pipefit("eval", toy.folder, "--data", toy.data).stdout


def test_a_model_without_an_evaluation_graph_only_trains(toy):
    toy.graph["evaluation"] = {"nodes": [], "loss": []}
    toy.save_graph()
    job = [toy.folder, "--data", toy.data]
    pipefit("train", *job)
    for command in (["eval", *job], ["train", *job, "--eval-data", toy.data]):
        assert "no evaluation graph" in the_error(pipefit(*command, status=2).stderr)


def test_a_loss_that_is_not_finite_is_a_failure(toy):
    save_file({**toy.state, TABLE: toy.state[TABLE] * np.nan}, toy.folder / "model.safetensors")
    layout = ["--devices", "3xcpu", "--stages", 2]
    result = pipefit("eval", toy.folder, "--data", toy.data, *layout, "--json", status=1)
    assert "nan" in the_error(result.stderr)
    assert result.stdout == ""


def test_evaluations_are_logged_and_leave_training_as_it_was(text, tmp_path):
    held_out = tmp_path / "held out.txt"
    held_out.write_bytes(text.read_bytes()[-500:])
    model = TINY + ",dropout=0.2"
    job = [model, "--data", text, "--steps", 6, "--devices", "3xcpu", "--stages", 2, "--batch", 6]
    plain = train(tmp_path / "plain", *job)
    log = train(tmp_path / "run", *job, "--eval-data", held_out, "--eval-every", 3, ranks=3)

    assert column(log, "step") == [1, 2, 3, 3, 4, 5, 6, 6]
    assert [line["loss"] for line in log if "eval" not in line] == column(plain, "loss")
    assert log[3]["eval"]["loss"] > log[-1]["eval"]["loss"]
    alone = evaluate(model, "--data", held_out, "--weights", tmp_path / "run")
    assert log[-1] == {"step": 6, "eval": pytest.approx(alone, rel=1e-5)}


def test_a_builtin_without_weights_is_evaluated_as_it_starts(tmp_path):
    job = ["lenet", "--data", "synthetic", "--seed", 3]
    [start] = train(tmp_path, *job, "--steps", 0, "--eval-data", "synthetic")
    result = pipefit("eval", *job, "--json")
    assert "untrained" in result.stderr
    assert json.loads(result.stdout) == pytest.approx(start["eval"], rel=1e-5)


def test_bad_evaluation_data_is_found_before_the_first_step(toy, tmp_path):
    bad, log = tmp_path / "bad.jsonl", tmp_path / "log.jsonl"
    bad.write_text(toy.data.read_text() + '{"input_ids": [1, 99], "labels": [1, 2]}\n')
    job = [toy.folder, "--data", toy.data, "--eval-data", bad, "--log", log]
    error = the_error(pipefit("train", *job, ranks=2, status=2).stderr)
    assert "bad.jsonl" in error
    assert "24" in error
    assert not log.exists()


def test_a_damaged_image_to_evaluate_is_found_before_the_first_step(tmp_path):
    images, log = tmp_path / "images", tmp_path / "log.jsonl"
    for name in ("a", "b"):
        (images / name).mkdir(parents=True)
        Image.effect_noise((28, 28), 50).save(images / name / "1.png")
    damaged = images / "b" / "1.png"
    damaged.write_bytes(damaged.read_bytes()[:200])
    job = ["lenet:classes=2", "--data", "synthetic", "--steps", 1, "--eval-data", images]
    result = pipefit("train", *job, "--log", log, ranks=2, status=2)
    assert "b/1.png" in the_error(result.stderr)
    assert not log.exists()


@pytest.mark.parametrize("ranks", [None, 3])
def test_a_batch_that_the_model_cannot_take_stops_all_ranks_with_one_error(ranks, toy, tmp_path):
    toy.graph["conditions"] = [{"size": "batch - 2", "is": "not negative", "origin": "toy.py:7"}]
    toy.save_graph()
    job = [toy.folder, "--data", toy.data, "--batch", 11, "--devices", "3xcpu", "--stages", 2]
    job += ["--micro-batches", 1, "--replicas", 1]
    error = the_error(pipefit("eval", *job, ranks=ranks, status=2).stderr)
    assert "evaluation batch 3 has 1 example" in error
    assert "toy.py:7" in error

    log = tmp_path / "log.jsonl"
    error = the_error(pipefit("train", *job, "--log", log, ranks=ranks, status=2).stderr)
    assert "the last batch of each epoch" in error
    assert not log.exists()


def test_the_out_folder_is_a_model_folder(toy, tmp_path):
    out = tmp_path / "out"
    layout = ["--devices", "2xcpu", "--stages", 2]
    train(out, toy.folder, "--data", toy.data, "--steps", 5, "--lr", 0.05, *layout, ranks=2)
    state = load_file(out / "model.safetensors")
    assert state.keys() == toy.state.keys()
    assert state["steps"] == 45
    result = evaluate(out, "--data", toy.data)
    assert result == pytest.approx(toy.evaluation(state), rel=1e-5)
    assert result["loss"] < toy.evaluation()["loss"]


@pytest.mark.slow
@pytest.mark.skipif(not FASHION.is_dir(), reason="needs Debian's package dataset-fashion-mnist")
def test_lenet_learns_fashion_mnist(tmp_path):
    job = "lenet --batch 128 --epochs 3 --lr 0.005 --warmup 100 --lr-schedule cosine"
    data = ["--data", FASHION, "--eval-data", FASHION, "--mean", 0.286, "--std", 0.353]
    result = train(tmp_path, *job.split(), *data, ranks=2)[-1]["eval"]
    assert result["examples"] == 10_000
    assert result["accuracy"] >= 0.88
