"""The distill command, and plans of distillations."""

import numpy as np
import pytest
from command import column, pipefit, plan, the_error
from jobs_under_way import logged
from PIL import Image
from safetensors.numpy import load_file


def unroll(steps, epochs, images=1):
    return ["--inner-steps", steps, "--inner-epochs", epochs, "--images-per-class", images]


SMALL = ["lenet:classes=3,size=16", *unroll(2, 2, 2), "--data", "synthetic", "--batch", 8]


def distill(folder, *flags, ranks=None):
    said = pipefit("distill", *flags, "--out", folder, "--log", folder / "log", ranks=ranks)
    return [line for line in logged(folder / "log") if "loss" in line], said.stdout


def test_it_writes_the_images_and_reports_their_accuracy(tmp_path):
    _, said = distill(tmp_path, *SMALL, "--steps", 3)
    result, state = (load_file(tmp_path / f"{name}.safetensors") for name in ("distilled", "model"))
    assert result["labels"].tolist() == [0, 1, 2] * 2
    assert np.array_equal(result["images"][1], state["distilled.images.1"])
    rates = [np.log1p(np.exp(state[f"distilled.rates.{n}"])) for n in range(4)]
    np.testing.assert_allclose(result["learning_rates"], np.reshape(rates, (2, 2)), rtol=1e-5)

    sheet, last = np.asarray(Image.open(tmp_path / "distilled.png")), result["images"][1, 5, 0]
    assert sheet.shape == (2 + 2 * 18, 2 + 6 * 18)
    np.testing.assert_allclose(
        sheet[-18:-2, -18:-2], 255 * (last - last.min()) / np.ptp(last), atol=0.51
    )
    accuracy = logged(tmp_path / "log")[-1]["eval"]["accuracy"]
    assert f"accuracy {accuracy:.2%}" in said.splitlines()[-1]
    assert said.splitlines()[-1].startswith("The mean of 5 networks trained on them")


def test_it_resumes_on_another_layout_under_mpirun(tmp_path):
    expected, _ = distill(tmp_path / "whole", *SMALL, "--devices", "cpu", "--steps", 4)
    distill(tmp_path / "parts", *SMALL, "--devices", "3xcpu", "--stages", 3, "--steps", 2)
    layout = ["--devices", "4xcpu", "--stages", 2, "--replicas", 2]
    log, _ = distill(tmp_path / "parts", *SMALL, *layout, "--steps", 4, "--resume", ranks=4)
    for name in ("loss", "grad_norm"):
        assert column(log, name) == pytest.approx(column(expected, name), rel=1e-4)


def test_fixed_weights_are_kept_and_can_be_given(tmp_path):
    fixed = [*SMALL, "--steps", 1, "--init", "fixed"]
    distill(tmp_path / "first", *fixed, "--seed", 1)
    distill(tmp_path / "second", *fixed, "--weights", tmp_path / "first")
    first, second = (load_file(tmp_path / run / "model.safetensors") for run in ("first", "second"))
    assert np.array_equal(first["conv1.weight"], second["conv1.weight"])
    pipefit("train", SMALL[0], "--data", "synthetic", "--steps", 1, "--out", tmp_path / "plain")
    said = pipefit(
        "distill", *SMALL, "--steps", 1, "--weights", tmp_path / "plain", status=2
    ).stderr
    assert "--weights needs --init fixed" in the_error(said)


def test_a_new_run_can_start_from_the_images_of_an_old_one(tmp_path):
    distill(tmp_path / "old", *SMALL, "--steps", 3)
    changed = [*SMALL, "--steps", 4, "--inner-epochs", 5, "--out", tmp_path / "old", "--resume"]
    said = the_error(pipefit("distill", *changed, status=2).stderr)
    assert "--inner-epochs 5" in said
    assert "--freeze" not in said
    distill(
        tmp_path / "new",
        *SMALL,
        "--steps",
        1,
        "--lr",
        0,
        "--batch",
        4,
        "--weights",
        tmp_path / "old",
    )
    old, new = (load_file(tmp_path / run / "distilled.safetensors") for run in ("old", "new"))
    for name in ("images", "learning_rates"):
        assert np.array_equal(old[name], new[name])


def test_images_are_neither_replaced_unasked_nor_left_beside_another_model(tmp_path):
    (tmp_path / "distilled.safetensors").write_text("precious")
    train = ["train", SMALL[0], "--data", "synthetic", "--steps", 1, "--out", tmp_path]
    assert "holds distilled images" in the_error(pipefit(*train, status=2).stderr)
    pipefit(*train, "--overwrite")
    assert not (tmp_path / "distilled.safetensors").exists()


@pytest.mark.slow
def test_ten_by_five_steps_of_a_resnet_fit_one_k80():
    assert plan("resnet:classes=2,size=224", *unroll(10, 5, 10), "--devices", "K80")["fits"]


@pytest.mark.slow
def test_the_smallest_arena_grows_no_faster_than_the_root_of_the_unroll():
    def smallest(epochs):
        flags = ["--batch", 10, "--devices", "cpu:1MiB", "--offload", "none"]
        return plan("lenet", *unroll(10, epochs), *flags, status=3)["devices"][0]["arena_bytes"]

    assert smallest(16) <= 2 * smallest(4)
