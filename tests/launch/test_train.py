"""What a user sees of a run."""

import contextlib
import json
import os
import pty
import subprocess

import pytest
from command import TINY, command_line, pipefit, train
from safetensors import safe_open


def on_a_terminal(command):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # Raised once the last writer has gone.
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    return shown.decode()


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_terminal_gets_a_bar_and_a_log_gets_lines(ranks, text):
    job = ["train", TINY, "--data", text, "--steps", 3, "--devices", "2xcpu"]
    shown = on_a_terminal(command_line(*job, ranks=ranks))
    for part in ("###]", "\x1b[A", "step 3/3", "loss", "examples/s", "left"):
        assert part in shown

    result = pipefit(*job, ranks=ranks)
    assert "\x1b" not in result.stderr
    assert result.stderr.count("step 3/3  loss") == 1
    assert result.stdout.startswith("Trained for 3 steps")


def test_a_tied_weight_is_saved_once_under_both_names(tmp_path):
    layout = ["--devices", "2xcpu", "--stages", 2]
    train(tmp_path, TINY + ",tied=1", "--data", "synthetic", "--steps", 1, *layout)
    with safe_open(tmp_path / "model.safetensors", "numpy") as file:
        assert file.metadata()["5.1.weight"] == "0.tokens.weight"
        assert "5.1.weight" not in file.keys()  # noqa: SIM118
        assert file.get_tensor("0.tokens.weight").shape == (256, 32)


@pytest.mark.parametrize(("ranks", "steps"), [(None, 9), (3, 9), (3, 1)])
def test_a_run_that_diverges_fails_once_and_keeps_the_old_weights(ranks, steps, text, tmp_path):
    (tmp_path / "model.safetensors").write_text("old")
    job = [TINY, "--data", text, "--optimizer", "sgd", "--lr", 1e39, "--steps", steps]
    layout = ["--devices", "3xcpu", "--stages", 2]
    result = pipefit(
        "train", *job, *layout, "--out", tmp_path, "--overwrite", ranks=ranks, status=1
    )
    assert result.stderr.count("training diverged") == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_failure_on_one_rank_ends_them_all(ranks, text):
    job = [TINY, "--data", text, "--devices", "2xcpu", "--stages", 2, "--log", "/dev/full"]
    result = pipefit("train", *job, ranks=ranks, status=1)
    assert result.stderr.count("error:") == 1
    assert "No space left" in result.stderr


@pytest.mark.parametrize("ranks", [None, 2])
def test_bench_reports_its_measurements(ranks):
    job = [TINY, "--devices", "2xcpu", "--stages", 2, "--batch", 8, "--steps", 3, "--json"]
    report = json.loads(pipefit("bench", *job, ranks=ranks).stdout)
    assert report["examples_per_second"] * report["step_seconds"] == pytest.approx(8)
    assert report["predicted_step_seconds"] > 0
    assert 0 < report["bubble"] < 1
    assert len(report["peak_rss_bytes"]) == (ranks or 1)
