"""What a Trainer does with a captured module: its weights, state_dict, check and folder."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pipefit
import pytest
import torch
from torch import nn

from tests.python.jobs import trainer


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.again, self.unused = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(2, 2)
        self.again.weight = self.first.weight
        self.norm, self.dropout, self.head = nn.BatchNorm1d(6), nn.Dropout(0.5), nn.Linear(6, 3)
        self.head.weight.data = torch.randn(6, 3).T
        self.register_buffer("scale", torch.rand(6) + 1, persistent=False)
        self.register_buffer("table", torch.rand(3, 20_000), persistent=False)
        self.register_buffer("notes", torch.arange(3, dtype=torch.int32))
        self.also_head = self.head
        self.gain = 1.0

    def forward(self, x):
        x = self.norm(self.first(x * self.scale).tanh())
        return self.head(self.dropout(self.again(x).tanh())) * self.table[:, 7] * self.gain


BATCH = torch.randn(8, 6, generator=torch.Generator().manual_seed(0)), torch.arange(8) % 3


@pytest.fixture(scope="module")
def captured():
    torch.manual_seed(0)
    model = Net()
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 3.0]))
    return model, pipefit.capture(model, BATCH, loss=loss)


def test_the_state_dict_loads_strictly_and_is_what_was_evaluated(captured):
    model, graph = captured
    with trainer(graph, batch=8, devices="2xcpu", stages=2, lr=0.05) as job:
        torch.testing.assert_close(job.state_dict(), dict(model.state_dict()), rtol=0, atol=0)
        for _ in range(3):
            job.step(BATCH)
        state, result = job.state_dict(), job.evaluate(BATCH)
    assert list(state) == list(model.state_dict())
    assert state["first.weight"].data_ptr() == state["again.weight"].data_ptr()
    assert (state["norm.num_batches_tracked"], model.norm.num_batches_tracked) == (3, 0)
    trained = copy.deepcopy(model).eval()
    trained.load_state_dict(state, strict=True)
    loss = nn.functional.cross_entropy(trained(BATCH[0]), BATCH[1], torch.tensor([1.0, 2.0, 3.0]))
    assert result["loss"] == pytest.approx(loss.item(), rel=1e-5)


def test_check_follows_the_job_and_changes_nothing(captured):
    model, graph = captured
    settings = {"batch": 8, "norm_group": 4, "freeze": "head.bias", "lr": 0.05}
    parameters = list(model.parameters())
    before, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with trainer(graph, **settings) as job, trainer(graph, **settings) as unchecked:
        for _ in range(2):
            with torch.no_grad():
                errors = job.check((BATCH[0].double().numpy(), BATCH[1].int()))
            assert 0 < errors["gradient_error"] < 1e-4
            assert "head.bias" not in job._gradients()
            assert job.step(BATCH) == unchecked.step(BATCH)
        torch.testing.assert_close(job.state_dict(), unchecked.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random)
    assert all(
        a is b and a.grad is None for a, b in zip(parameters, model.parameters(), strict=True)
    )


def test_check_catches_a_small_difference_and_names_the_weights(captured, monkeypatch):
    model, graph = captured
    monkeypatch.setattr(model, "gain", 1.001)
    with trainer(graph, batch=8) as job, pytest.raises(pipefit.Error, match=r"head\.weight: "):
        job.check(BATCH)


def test_a_folder_saved_by_several_at_once_trains_as_the_graph(captured, tmp_path):
    _, graph = captured
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(graph.save, [tmp_path / "net"] * 3))
    files = sorted(path.name for path in (tmp_path / "net").iterdir())
    assert files == ["constants.safetensors", "graph.json", "model.safetensors"]
    with trainer(graph, batch=8) as live, trainer(tmp_path / "net", batch=8) as saved:
        assert [saved.step(BATCH) for _ in range(2)] == [live.step(BATCH) for _ in range(2)]


def test_a_meta_model_needs_weights_and_a_half_one_gets_its_type_back(tmp_path):
    def capture(model, x):
        return pipefit.capture(model, (x, BATCH[1].to(x.device)), loss=nn.CrossEntropyLoss())

    half = nn.Linear(6, 3).bfloat16()
    graph = capture(half, BATCH[0].bfloat16())
    graph.save(tmp_path)
    meta = capture(nn.Linear(6, 3, device="meta"), BATCH[0].to("meta"))
    with pytest.raises(pipefit.Error, match="meta device"):
        trainer(meta, batch=8)
    with trainer(graph, batch=8) as live, trainer(meta, batch=8, weights=tmp_path) as loaded:
        torch.testing.assert_close(live.state_dict(), dict(half.state_dict()), rtol=0, atol=0)
        assert live.check(BATCH)["gradient_error"] < 1e-4
        assert loaded.step(BATCH) == live.step(BATCH)


def test_a_trainer_starts_from_the_module_as_it_is_now_or_says_what_changed():
    model = nn.Linear(6, 3)
    graph = pipefit.capture(model, BATCH, loss=nn.CrossEntropyLoss())
    other = nn.Linear(6, 3).state_dict()
    model.load_state_dict(other, assign=True)
    with trainer(graph, batch=8) as job:
        torch.testing.assert_close(job.state_dict(), other, rtol=0, atol=0)
    model.bias.requires_grad_(False)
    with pytest.raises(pipefit.Error, match="bias was frozen after the capture"):
        trainer(graph, batch=8)
    model.bias = None
    with pytest.raises(pipefit.Error, match="bias was removed"):
        trainer(graph, batch=8)


def test_check_reaches_parameters_that_the_loss_holds_and_compiles_nothing():
    def refuse(*_):
        raise AssertionError("check() compiled the model")

    model = nn.Linear(6, 3)
    decayed = [model.weight]

    def loss(logits, labels):
        return nn.functional.cross_entropy(logits, labels) + decayed[0].square().sum()

    graph = pipefit.capture(torch.compile(model, backend=refuse), BATCH, loss=loss)
    with trainer(graph, batch=8, lr=0.1) as job:
        job.step(BATCH)
        assert job.check(BATCH)["gradient_error"] < 1e-4


def test_an_axis_that_was_not_declared_says_how_to_declare_it(captured):
    with trainer(captured[1], batch=8) as job, pytest.raises(pipefit.Error, match=r'"x": {1: '):
        job.step((torch.ones(8, 7), BATCH[1]))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_check_in_halves_allows_their_rounding_and_no_more(precision):
    torch.manual_seed(0)
    model = Net()
    graph = pipefit.capture(model, BATCH, loss=nn.CrossEntropyLoss())
    with trainer(graph, batch=8, precision=precision) as job:
        assert 1e-4 < job.check(BATCH)["gradient_error"] < 0.05
        model.gain = 1.5
        with pytest.raises(pipefit.Error, match="differ from PyTorch"):
            job.check(BATCH)
