"""Steps whose loss or gradient is a NaN or infinite."""

import numpy as np
import pytest
from command import TINY, column, pipefit, the_error, train
from safetensors.numpy import load_file, save_file
from toy_folder import SQUARES

LAYOUT = ["--devices", "5xcpu", "--stages", 2, "--replicas", 2]


def test_a_bad_batch_is_skipped_as_if_it_were_not_there(tmp_path):
    dice = np.random.default_rng(0)
    images, labels = dice.random((16, 3, 16, 16), np.float32), dice.integers(10, size=16)
    images[5] = 3e38
    job = ["resnet:size=16,width=2", "--batch", 4, "--norm-group", 2, "--no-shuffle", *LAYOUT]
    logs = {}
    for name, rows in {"all": np.r_[:16], "good": np.r_[:4, 8:16]}.items():
        data = tmp_path / f"{name}.safetensors"
        save_file({"images": images[rows], "labels": labels[rows]}, data)
        train(tmp_path / name, *job, "--data", data, "--steps", 3)
        logs[name] = train(tmp_path / name, *job, "--data", data, "--resume")

    skipped = logs["all"].pop(1)
    assert skipped["skipped"]
    assert skipped["grad_norm"] is None
    assert column(logs["all"], "loss") == column(logs["good"], "loss")
    with_it, without = ((tmp_path / name / "model.safetensors").read_bytes() for name in logs)
    assert with_it == without


@pytest.mark.parametrize(("ranks", "layer"), [(None, 0), (5, 3)])
def test_a_repeat_stops_the_run_and_names_the_layer(ranks, layer, toy, tmp_path):
    toy.state[SQUARES[layer]][0, 0] = np.nan
    save_file(toy.state, toy.folder / "model.safetensors")
    job = [toy.folder, "--data", toy.data, "--batch", 4, *LAYOUT, "--save-every", 1]
    said = pipefit("train", *job, "--out", tmp_path / "run", ranks=ranks, status=1).stderr
    assert said.count("so its update is skipped") == 2
    assert "3 steps in a row" in the_error(said)
    assert f"The first NaN comes from body.layers.{layer} (matmul, in the task 'forward" in said
    assert f"input {SQUARES[layer]} is not finite" in said
    assert not list((tmp_path / "run").iterdir())


@pytest.mark.parametrize(("rate", "steps"), [(1e25, 9), (1e25, 3), (1e39, 9), (1e39, 1)])
def test_no_checkpoint_holds_a_number_that_is_not_finite(rate, steps, tmp_path):
    job = [TINY, "--data", "synthetic", "--optimizer", "sgd", "--lr", rate, *LAYOUT]
    flags = ["--steps", steps, "--save-every", 1, "--out", tmp_path]
    assert "training diverged" in the_error(pipefit("train", *job, *flags, status=1).stderr)
    files = list(tmp_path.rglob("model.safetensors"))
    assert [file.parent.name for file in files] == ["step-00000001"] * (rate < 1e39)
    for file in files:
        assert all(np.isfinite(tensor).all() for tensor in load_file(file).values())
