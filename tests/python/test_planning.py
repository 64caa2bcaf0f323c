import pickle
import re

import pipefit
import pytest
from pipefit._settings import Settings

from tests.launch import command
from tests.python.jobs import GPT, SEQ2SEQ, losses, trainer


def test_a_plan_is_the_commands():
    plan = pipefit.plan(
        SEQ2SEQ,
        devices=["K80", "T4"],
        batch=8,
        dims={"source": (4, 64), "target": [8, 16]},
        freeze=["*.encoder"],
        weight_decay=0.5,
        micro_batches=2,
        stages=None,
    )
    flags = "--devices K80,T4 --batch 8 --dim source=4..64 --dim target=8,16 --freeze *.encoder"
    words = [SEQ2SEQ, *flags.split(), "--weight-decay", 0.5, "--micro-batches", 2]
    assert plan.to_dict() == command.plan(*words)
    assert f"{plan}\n" == f"{plan!r}\n" == command.pipefit("plan", *words).stdout
    assert (plan.fits, plan.micro_batches, plan["micro_batches"]) == (True, 2, 2)


def test_every_flag_of_the_command_is_a_keyword():
    flags = set(re.findall(r"^ +--([a-z-]+)", command.pipefit("plan", "--help").stdout, re.M))
    keywords = {name.replace("_", "-") for name in Settings.__annotations__}
    assert "micro-batches" in flags
    assert flags - keywords <= {"help", "json", "no-shuffle", "dim", "param-group"}


def test_the_page_is_the_commands(tmp_path):
    ours, theirs = tmp_path / "ours.html", tmp_path / "theirs.html"
    pipefit.plan(GPT, devices="2xK80", host_memory="1GiB", report=ours)
    command.plan(GPT, "--devices", "2xK80", "--host-memory", "1GiB", "--report", theirs)
    assert ours.read_bytes() == theirs.read_bytes()
    with pytest.raises(pipefit.Error, match="it is a folder"):
        pipefit.plan(GPT, devices="2xK80", report=tmp_path)


def test_only_a_trainer_raises_if_the_job_does_not_fit():
    job = {"devices": "cpu:64KiB", "batch": 4, "threads": 1}
    plan = pipefit.plan(GPT, **job)
    assert not plan.fits
    assert plan.shortfall_bytes > 0
    with pytest.raises(pipefit.DoesNotFit) as raised:
        pipefit.Trainer(GPT, **job)
    error = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(error, pipefit.Error)
    assert str(error) == str(plan)
    assert error.report.advice == plan.advice


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"microbatches": 2}, "no setting microbatches. Did you mean micro_batches?"),
        ({"learning_rate": 0.1}, "Did you mean lr?"),
        ({"batch": 2.5}, "`batch` must be a whole number"),
        ({"batch": True}, "`batch` must be a whole number"),
        ({"lr": -1}, "`lr` must be a number of at least 0"),
        ({"optimizer": "adamv"}, "`optimizer` cannot be 'adamv'"),
        ({"momentum": 0.9}, "`momentum` goes with `optimizer` sgd"),
        ({"dims": {"sequenc": 4}}, "has no dimension 'sequenc'"),
        ({"dims": {"sequence": (1, 2, 3)}}, "a tuple (least, most) or a list"),
        ({"dims": 4}, "dims must be a dict"),
        ({"freeze": "nothing"}, "`freeze` 'nothing' matches no parameter"),
        ({"lr_schedule": "cosine"}, "needs steps="),
        ({"steps": 0}, "steps must be a whole number"),
        ({"stages": 2}, "needs 2 devices, but `devices` has 1"),
        ({"weights": "absent.safetensors"}, "absent.safetensors"),
        ({"model": "absent/folder"}, "there is no model folder 'absent/folder'"),
        ({"model": object()}, "what pipefit.capture(model, example) returns"),
    ],
)
def test_a_bad_setting_is_named_as_a_keyword(settings, message):
    with pytest.raises(pipefit.Error, match=re.escape(message)):
        trainer(**settings)


def test_a_trainer_follows_a_saved_plan_on_a_cluster_file(tmp_path):
    cluster, path = tmp_path / "cluster.json", tmp_path / "plan.json"
    cluster.write_text('{"nodes": {"devices": "cpu:64MiB"}}')
    job = {"devices": cluster, "nodes": 2, "host_memory": 2**20, "stages": 2, "micro_batches": 3}
    pipefit.plan(GPT, batch=4, save=path, **job)
    with trainer(devices=None, plan=path) as saved, trainer(**job) as searched:
        assert (saved.plan.stages, saved.plan.micro_batches) == (2, 3)
        assert losses(saved) == losses(searched)
    with pytest.raises(pipefit.Error, match="a job with `batch` 4, but this job has `batch` 2"):
        trainer(plan=path, batch=2)
    with pytest.raises(pipefit.Error, match=r"only pipefit.plan\(\) saves"):
        trainer(save=path)
