"""Checkpoints from Python."""

import copy
import os
import signal

import pipefit
import pytest
import torch
from safetensors.torch import load_model

from tests.launch.command import pipefit as command
from tests.python.jobs import GPT, losses, tokens, trainer
from tests.python.test_processes import said


def steps_saved(folder):
    return sorted(int(path.name[5:]) for path in folder.glob("checkpoints/step-*"))


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(4, 8),
            torch.nn.BatchNorm1d(8),
            torch.nn.Dropout(),
            torch.nn.Linear(8, 1),
        )
        self.register_buffer("scale", torch.rand(4), persistent=False)

    def forward(self, x):
        return self.layers(x * self.scale).square().mean()


def test_a_captured_model_resumes_on_other_devices(tmp_path):
    torch.manual_seed(0)
    model, batches = Scaled().double(), [(torch.randn(4, 4).double(),) for _ in range(6)]
    graph = pipefit.capture(model, batches[0])
    with trainer(graph) as whole:
        expected, state = [whole.step(batch) for batch in batches], whole.state_dict()

    with pytest.raises(IndexError), trainer(graph, out=tmp_path, save_every=2) as job:
        [job.step(batches[index]) for index in (0, 1, 2, 3, 4, 99)]
    assert steps_saved(tmp_path) == [2, 4]
    with pytest.raises(pipefit.Error, match="Continue it with `resume`"):
        trainer(graph, out=tmp_path)
    with trainer(graph, devices="2xcpu", stages=2, out=tmp_path, resume=True) as job:
        assert job.steps_taken == 4
        assert [job.step(batch) for batch in batches[4:]] == pytest.approx(expected[4:], rel=1e-9)

    assert steps_saved(tmp_path) == [4, 6]
    trained = copy.deepcopy(model)
    load_model(trained, tmp_path / "model.safetensors")
    torch.testing.assert_close(trained.state_dict(), state)


def test_the_command_and_python_resume_each_other(tmp_path):
    with trainer(out=tmp_path, lr=0.01) as job:
        losses(job)
    flags = ["--data", "synthetic", "--batch", 4, "--lr", 0.01, "--out", tmp_path, "--resume"]
    assert "Resuming after step 3" in command("train", GPT, *flags, "--steps", 5).stderr
    with pytest.warns(UserWarning, match="saved with `lr` 0.01, but this job has `lr` 0.001"):
        assert trainer(out=tmp_path, resume=True).steps_taken == 5


def test_a_trainer_outlives_a_save_that_fails(tmp_path):
    with pytest.raises(pipefit.Error, match="`out`"):
        trainer().save()
    with trainer(out=tmp_path) as job:
        job.step(tokens())
        obstacle = tmp_path / "checkpoints" / "step-00000001"
        obstacle.write_text("in the way")
        with pytest.raises(pipefit.Error, match="cannot save step 1"):
            job.save()
        obstacle.unlink()
        assert job.save() == obstacle
        assert (obstacle / "run.json").exists()


def test_signals_save_a_process_that_is_alone(tmp_path):
    script = """
        job = trainer(out=os.environ["RUN"])
        losses(job, 2)
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            say("interrupted")
        losses(job, 1)
        signal.raise_signal(signal.SIGTERM)
        say("went on")
    """
    start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    assert said(script, before=start, RUN=os.fspath(tmp_path)) == ["interrupted"]
    assert steps_saved(tmp_path) == [2, 3]


def test_a_signal_to_one_rank_saves_and_ends_all(tmp_path):
    script = """
        with trainer(devices="2xcpu", stages=2, out=os.environ["RUN"]) as job:
            losses(job, 2)
            if RANK == 1:
                signal.raise_signal(signal.SIGUSR1)
            losses(job, 5)
            say("went on")
    """
    assert said(script, ranks=2, RUN=os.fspath(tmp_path)) == []
    assert steps_saved(tmp_path) == [3]


def test_all_ranks_run_the_handler_of_one_ranks_signal(tmp_path):
    script = """
        signal.signal(signal.SIGUSR1, lambda *_: say("handled"))
        with trainer(devices="2xcpu", stages=2, out=os.environ["RUN"]) as job:
            if RANK == 1:
                signal.raise_signal(signal.SIGUSR1)
            losses(job, 2)
    """
    assert said(script, ranks=2, RUN=os.fspath(tmp_path)) == ["handled"] * 2
    assert steps_saved(tmp_path) == [1, 2]


def test_a_forked_worker_outlives_sigusr1(tmp_path):
    script = """
        job = trainer(out=os.environ["RUN"])
        if (worker := os.fork()) == 0:
            signal.raise_signal(signal.SIGUSR1)
            os._exit(7)
        say(str(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])))
    """
    assert said(script, RUN=os.fspath(tmp_path)) == ["7"]


def test_the_folder_stays_when_the_script_moves(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    with trainer(out="run") as job:
        monkeypatch.chdir("elsewhere")
        job.step(tokens())
    assert steps_saved(tmp_path / "run") == [1]


def test_a_changed_graph_is_reported(tmp_path):
    model, batch = Scaled(), (torch.randn(4, 4),)
    with trainer(pipefit.capture(model, batch), out=tmp_path) as job:
        job.step(batch)
    model.layers[2] = torch.nn.Tanh()
    with pytest.warns(UserWarning, match="saved with the graph"):
        trainer(pipefit.capture(model, batch), out=tmp_path, resume=True)


def test_closing_gives_the_signals_back(tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    with trainer(out=tmp_path):
        assert signal.getsignal(signal.SIGTERM) != before
    assert signal.getsignal(signal.SIGTERM) == before
