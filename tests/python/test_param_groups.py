"""Learning rates and weight decay by parameter group."""

import copy

import pipefit
import pytest
import torch
from torch import nn

from tests.python.jobs import trainer

GROUPS = {
    "0": {"lr": 0.002},
    "@1d": {"weight_decay": 0},
    "3.weight": {"lr": 0, "weight_decay": 0.5},
}
OPTIMIZERS = {
    "adamw": torch.optim.AdamW,
    "sgd": torch.optim.SGD,
    "adafactor": torch.optim.Adafactor,
}


@pytest.mark.parametrize(
    ("optimizer", "layout"),
    [
        ("adamw", {}),
        ("adamw", {"devices": "4xcpu", "stages": 2, "replicas": 2}),
        ("sgd", {"devices": "2xcpu", "stages": 2}),
        ("adafactor", {}),
    ],
)
def test_groups_follow_pytorchs(optimizer, layout):
    torch.manual_seed(0)
    layers = nn.Linear(4, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 8), nn.Linear(8, 1)
    model = nn.Sequential(*layers).double()
    batch = torch.randn(4, 4).double(), torch.randn(4, 1).double()
    graph, twin = pipefit.capture(model, batch, nn.MSELoss()), copy.deepcopy(model)
    own = {
        name: {"lr": 0.01, "weight_decay": 0.3 * (p.dim() > 1)}
        for name, p in twin.named_parameters()
    }
    own["0.weight"]["lr"] = own["0.bias"]["lr"] = 0.002
    own["3.weight"] = GROUPS["3.weight"]
    theirs = OPTIMIZERS[optimizer](
        [{"params": [p], **own[name]} for name, p in twin.named_parameters()]
    )

    settings = {"optimizer": optimizer, "lr": 0.01, "weight_decay": 0.3, "param_groups": GROUPS}
    with trainer(graph, **settings, **layout) as job:
        for _ in range(3):
            job.step(batch)
            theirs.zero_grad()
            nn.MSELoss()(twin(batch[0]), batch[1]).backward()
            theirs.step()
            job.lr /= 2
            for group in theirs.param_groups:
                group["lr"] /= 2
        torch.testing.assert_close(job.state_dict(), twin.state_dict(), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"param_groups": {"blokcs": {"lr": 1}}}, "`param_groups` 'blokcs' matches no parameter"),
        ({"param_groups": {"*": {"rate": 1}}}, "there is no setting 'rate'"),
        ({"param_groups": {"*": {"lr": -1}}}, "lr must be a number of at least 0"),
        ({"param_groups": {"*": {"lr": 1}}, "lr": 0}, "cannot be 0"),
        ({"param_groups": [{"params": [], "lr": 1}]}, "must be a dict of settings by glob"),
    ],
)
def test_a_bad_group_is_named(settings, cause):
    with pytest.raises(pipefit.Error, match=cause):
        trainer(**settings)


def test_a_resume_warns_if_a_group_has_another_rate_than_it_had_come_to(tmp_path):
    groups = {"0": {"lr": 0.01}}
    with trainer(lr=0.1, param_groups=groups, out=tmp_path) as job:
        job.lr = 0.01
    with pytest.warns(UserWarning, match="the groups' lr 0.001, but this job has"):
        trainer(lr=0.01, param_groups=groups, out=tmp_path, resume=True).close()
