"""SIGKILL at random moments. PIPEFIT_KILLS=100 makes it a long test."""

import os
import random
import re
import time

import pytest
from command import command_line, train
from jobs_under_way import Job, logged

KILLS = int(os.environ.get("PIPEFIT_KILLS", 4))
JOB = ["gpt:layers=2,width=128,context=4,dropout=0.1", "--data", "synthetic", "--batch", 2]
JOB += ["--devices", "2xcpu", "--stages", 2, "--save-every", 1]


def entries(run):
    return [path.name for path in run.glob("checkpoints/step-*")]


def finished(run):
    return sorted(int(name[5:]) for name in entries(run) if re.fullmatch(r"step-\d+", name))


@pytest.mark.parametrize("ranks", [None, 2])
def test_no_kill_loses_a_finished_checkpoint(ranks, tmp_path, record_property):
    dice = random.Random(ranks or 0)
    run, log = tmp_path / "run", tmp_path / "run" / "log.jsonl"
    command = ["train", *JOB, "--steps", 10**6, "--out", run, "--log", log, "--resume"]
    newest = during_saves = 0
    for _ in range(KILLS // 2):
        with Job(command_line(*command, ranks=ranks)) as job:
            if dice.random() < 0.8:  # The others hit the start-up.
                job.wait_for_steps(log, max(newest + 1, len(logged(log)) + 1))
            time.sleep(dice.uniform(0, 0.15))
            assert job.process.poll() is None, job.output()
            job.kill()
            said = job.output()
        assert "damaged" not in said
        assert newest == 0 or "Data:" not in said or f"Resuming after step {newest}." in said
        # A step is logged before its save, so all but the last were saved.
        assert max(finished(run), default=0) >= max(newest, len(logged(log)) - 1)
        newest = max(finished(run), default=0)
        during_saves += any(name.endswith(".partial") for name in entries(run))
    record_property("kills during a save", during_saves)

    train(run, *JOB, "--steps", newest + 2, "--resume", ranks=ranks)
    train(tmp_path / "whole", *JOB[:-2], "--steps", newest + 2, ranks=ranks)
    model = (run / "model.safetensors").read_bytes()
    assert model == (tmp_path / "whole" / "model.safetensors").read_bytes()
    assert [line["step"] for line in logged(log)] == list(range(1, newest + 3))
    assert len(entries(run)) == 2
