"""Losses that run in PyTorch, between the forward and the backward tasks."""

import copy

import pipefit
import pytest
import torch
from torch import nn

from tests.launch.command import pipefit as command
from tests.python.jobs import trainer
from tests.python.test_processes import emulated_gpus, said


class Finder(nn.Module):
    """Its outputs have the examples on all kinds of axis, and come from its start and its end."""

    def __init__(self, mixes=False):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(6, 6) for _ in range(6))
        self.norm, self.drop = nn.BatchNorm1d(6), nn.Dropout(0)
        self.temperature, self.mixes = nn.Parameter(torch.ones(2)), mixes

    def forward(self, x):
        states = [self.norm(x.transpose(1, 2)).transpose(1, 2)]
        for layer in self.layers:
            states.append(self.drop(layer(states[-1]).tanh()))
        last = states[-1]
        output = {
            "early": states[1] + 1,
            "stacked": torch.stack(states[-2:]),
            "by_place": last.transpose(0, 1).flatten(0, 1),
            "temperature": self.temperature * 2,
            "others": [last.argmax(-1).int(), x.sum(-1) > 0, "text", None],
        }
        return output | (
            {"pairs": last[:, 0] @ last[:, 1].T, "mean": last.mean()} if self.mixes else {}
        )


def nearest(output, targets):
    """Each target point draws its nearest state, so the loss depends on data in its very shape."""
    best, positive, *others = output["others"]
    assert (best.dtype, others) == (torch.int32, ["text", None])
    output["early"] *= positive[..., None]
    loss = output["early"].square().mean() + output["by_place"].cumsum(0).sin().mean()
    if "pairs" in output:
        loss = loss + output["pairs"].softmax(0).diagonal().sum() + output["mean"]
    for states, points in zip(output["stacked"][1], targets, strict=False):
        for point in points:
            loss = loss + (states - point).square().sum(-1).min() * output["temperature"][1]
    return loss + best.sum() / 100


def batch(examples=5, length=4, dtype=torch.float64):
    points = [list(torch.randn((n + 1) % 3, 6, dtype=dtype)) for n in range(examples)]
    return torch.randn(examples, length, 6, dtype=dtype), points


def captured(model, loss=nearest):
    example = batch(2, 4, model.temperature.dtype)
    return pipefit.capture(model, example, pipefit.in_python(loss), {0: {1: "length"}})


def job_for(graph, **settings):
    return trainer(graph, **{"batch": 5, "dims": {"length": (2, 6)}} | settings)


@pytest.fixture(scope="module")
def plain():
    torch.manual_seed(0)
    model = Finder().double()
    model.norm.eval()
    return model, captured(model)


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"micro_batches": 3, "recompute": "all"},
        {"devices": "3xcpu", "stages": 3, "micro_batches": 5},
        {"devices": "5xcpu", "stages": 2, "replicas": 2, "micro_batches": 2},
    ],
)
def test_training_follows_pytorch(layout, plain):
    twin = copy.deepcopy(plain[0])
    optimizer = torch.optim.AdamW(twin.parameters(), lr=0.01)
    with job_for(plain[1], lr=0.01, **layout) as job:
        assert job.plan.schedule == "gpipe"
        for x, targets in (batch(), batch(1, 6), batch(4, 2)):
            job.check((x, targets))
            optimizer.zero_grad()
            (loss := nearest(twin(x), targets)).backward()
            optimizer.step()
            assert job.step((x, targets)) == pytest.approx(loss.item(), rel=1e-9)
        torch.testing.assert_close(job.state_dict(), twin.state_dict())

        large, small = batch(12), batch(2)
        losses = [nearest(twin.eval()(x), targets).item() for x, targets in (large, small)]
        mean = pytest.approx((12 * losses[0] + 2 * losses[1]) / 14)
        assert job.evaluate([large, small]) == {"loss": mean, "examples": 14}


def test_outputs_in_which_examples_meet_keep_the_batch_whole():
    model = Finder(mixes=True).double()
    with job_for(captured(model), devices="2xcpu", stages=2) as job:
        assert job.plan.mixing
        assert job.check(batch(4))["gradient_error"] < 1e-9


def test_dropout_and_statistics_do_not_depend_on_the_plan():
    model, data = Finder().double(), batch(4)
    model.drop.p = 0.3
    graph, results = captured(model), []
    for layout in ({}, {"devices": "2xcpu", "stages": 2, "micro_batches": 2, "recompute": "all"}):
        with job_for(graph, norm_group=2, **layout) as job:
            results.append(([job.step(data) for _ in range(2)], job.state_dict()))
    torch.testing.assert_close(*results)
    assert results[0][1]["norm.num_batches_tracked"] == 2


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_halves_match_autocast(precision):
    def steep(output, targets):  # The first loss scale overflows.
        return 100 * output["stacked"].square().sum()

    with job_for(captured(Finder(), steep), precision=precision, devices="2xcpu", stages=2) as job:
        data = batch(dtype=torch.float32)
        assert 1e-6 < job.check(data)["gradient_error"] < 0.05
        assert job.step(data) > job.step(data)


def test_a_loss_that_fails_changes_nothing(plain):
    model = plain[0]
    faults = {
        "raises": lambda loss: loss + 1 / 0,
        "vector": lambda loss: loss.expand(2),
        "parameter": lambda loss: loss + model.temperature.sum(),
        "nan": lambda loss: loss + torch.nan,
        "none": lambda loss: loss,
    }
    graph = captured(model, lambda output, fault: faults[fault](output["early"].sum()))
    x = batch()[0]
    with job_for(graph, devices="2xcpu", stages=2) as job:
        with pytest.raises(ZeroDivisionError):
            job.step((x, "raises"))
        with pytest.raises(pipefit.Error, match=r"returned the shape \[2\]"):
            job.step((x, "vector"))
        with pytest.raises(pipefit.Error, match="the loss in Python reads temperature"):
            job.step((x, "parameter"))
        with pytest.warns(UserWarning, match="update is skipped"):
            job.step((x, "nan"))
        torch.testing.assert_close(job.state_dict(), model.state_dict(), rtol=0, atol=0)
        assert job.step((x, "none")) > job.step((x, "none"))


def test_its_folder_can_be_planned_but_not_trained(plain, tmp_path):
    plain[1].save(tmp_path)
    settings = {"devices": "2xcpu", "stages": 2, "batch": 4}
    assert pipefit.plan(tmp_path, **settings).devices == pipefit.plan(plain[1], **settings).devices
    assert "loss in Python" in command("train", tmp_path, "--data", "synthetic", status=2).stderr
    with pytest.raises(pipefit.Error, match="Give Trainer the capture"):
        trainer(tmp_path)
    with pytest.raises(pipefit.Error, match="`schedule` cannot be 1f1b"):
        pipefit.plan(tmp_path, schedule="1f1b")


def test_under_mpirun_all_ranks_follow_the_loss_of_the_first():
    script = """
        import torch
        from tests.python.test_python_loss import Finder, batch, captured, job_for, nearest
        def loss(output, targets):
            if targets is None and RANK == 1:
                raise KeyError("only here")
            return nearest(output, targets or []) * (1 + RANK)
        torch.manual_seed(0)
        model, data = Finder().double(), batch()
        model.norm.eval()
        layout = {"devices": "3xcpu", "stages": 1, "replicas": 2}
        with job_for(captured(model, loss), optimizer="sgd", **layout) as job:
            try:
                job.step((data[0], None))
            except (KeyError, pipefit.Error) as error:
                assert "only here" in str(error)
            ours = [job.step(data), job.step(data), job.steps_taken]
            job.evaluate([data])
        (first := nearest(model(data[0]), data[1])).backward()
        torch.optim.SGD(model.parameters(), lr=1e-3).step()
        say([ours, [first.item(), nearest(model(data[0]), data[1]).item(), 2]])
    """
    results = said(script, ranks=3)
    assert len(results) == 3
    for ours, theirs in results:
        assert ours == pytest.approx(theirs, rel=1e-9)


def test_on_gpus_the_outputs_arrive_in_any_stream_order():
    script = """
        import torch
        from tests.python.test_python_loss import Finder, batch, captured, job_for
        graph = captured(Finder())
        with job_for(graph, devices="auto", stages=2, micro_batches=3, norm_group=2) as job:
            say([job.plan.devices[0]["kind"], job.check(batch(dtype=torch.float32))])
    """
    [[kind, errors]] = said(script, PIPEFIT_EMULATOR_SEED="3", **emulated_gpus())
    assert kind != "cpu"
    assert errors["gradient_error"] < 1e-4


def test_a_batch_whose_examples_meet_is_not_split_for_evaluation():
    batch = (torch.randn(6, 3, 6), [[]] * 6)
    graph = pipefit.capture(Finder(mixes=True), batch, loss=pipefit.in_python(nearest))
    with trainer(graph, batch=4) as job, pytest.raises(pipefit.Error, match="cannot be split"):
        job.evaluate(batch)


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_check_leaves_the_gradients_of_the_loss_alone(is_constant):
    gain, batch = torch.ones((), requires_grad=True), (torch.randn(4, 2), None)
    loss = pipefit.in_python(lambda y, _: torch.ones(()) if is_constant else gain * y.sum())
    with trainer(pipefit.capture(nn.Linear(2, 2), batch, loss=loss), batch=4) as job:
        job.check(batch)
    assert gain.grad is None
