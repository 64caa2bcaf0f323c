"""What a release has stored opens in every later one. Never write tests/stored again."""

import json
import shutil
from pathlib import Path

import pytest
from command import column, evaluate, pipefit, plan, train
from jobs_under_way import logged

STORED = Path(__file__).parents[1] / "stored" / "version1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
JOB = [STORED / "model", "--batch", 4]
TRAINING = [*JOB, "--data", STORED / "data.jsonl", "--steps", 8, "--lr", 0.01]


def test_a_model_folder_gives_its_results():
    found = evaluate(*JOB, "--data", STORED / "data.jsonl")
    assert found == pytest.approx(EXPECTED["evaluation"], rel=1e-5)


def test_a_plan_gives_its_layout_and_the_losses(tmp_path):
    report = plan(*JOB, "--plan", STORED / "plan.json")
    assert {key: report[key] for key in EXPECTED["layout"]} == EXPECTED["layout"]
    log = train(tmp_path, *TRAINING, "--plan", STORED / "plan.json")
    assert column(log, "loss") == pytest.approx(EXPECTED["losses"], rel=1e-4)


def test_a_checkpoint_goes_on_as_the_run_that_wrote_it(tmp_path):
    shutil.copytree(STORED / "checkpoints", tmp_path / "checkpoints")
    log = tmp_path / "log.jsonl"
    said = pipefit("train", *TRAINING, "--out", tmp_path, "--log", log, "--resume").stderr
    assert "warning" not in said
    assert column(logged(log), "loss") == pytest.approx(EXPECTED["losses"][3:], rel=1e-4)
