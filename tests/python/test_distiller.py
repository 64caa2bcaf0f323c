"""Dataset distillation beside PyTorch's create_graph=True."""

import pipefit
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.capture.oracle import relative_error
from tests.launch.torch_classifiers import lenet

SIZES = {"inner_steps": 3, "inner_epochs": 2, "images_per_class": 2}
LAYOUTS = [
    {"devices": "cpu", "recompute": "none"},
    {"devices": "cpu", "recompute": "all", "micro_batches": 2},
    {"devices": "4xcpu", "stages": 4, "recompute": "none"},
    {"devices": "4xcpu", "stages": 2, "replicas": 2, "recompute": "all"},
]


def distiller(model, **settings):
    usual = {"devices": "cpu", "threads": 1, "batch": 8, "init": "fixed", "inner_lr": 0.1}
    return pipefit.Distiller(model, **SIZES | usual | settings)


def real_batch(shape, classes):
    torch.manual_seed(1)
    return torch.randn(8, *shape), torch.randint(classes, (8,))


def trained_on(job, forward, weights):
    """The leaves, and the weights after the inner steps. `forward` takes weights and images."""
    state = job.state_dict()
    leaves = {
        k: x.double().requires_grad_() for k, x in state.items() if k.startswith("distilled.")
    }
    weights = {name: state[name].double().requires_grad_() for name in weights}
    for update in range(SIZES["inner_steps"] * SIZES["inner_epochs"]):
        images = leaves[f"distilled.images.{update % SIZES['inner_steps']}"]
        loss = F.cross_entropy(forward(weights, images), job.labels)
        slopes = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
        rate = F.softplus(leaves[f"distilled.rates.{update}"])
        weights = {k: w - rate * g for (k, w), g in zip(weights.items(), slopes, strict=True)}
    return leaves, weights


def assert_same_gradients(job, forward, names, batch):
    leaves, weights = trained_on(job, forward, names)
    loss = F.cross_entropy(forward(weights, batch[0].double()), batch[1])
    loss.backward()
    ours, _ = job._session.trial(job._arrays(batch), 0.0, {})
    assert ours == pytest.approx(loss.item(), rel=1e-5)
    for kind in ("images", "rates"):
        theirs = {name: x.grad for name, x in leaves.items() if kind in name}
        assert relative_error(job._gradients(), theirs) < 1e-4, kind


@pytest.mark.parametrize("layout", LAYOUTS)
def test_lenets_gradients_are_pytorchs(layout):
    with distiller("lenet", **layout) as job:
        names = [name for name in job.state_dict() if not name.startswith("distilled.")]
        assert_same_gradients(job, lenet, names, real_batch((1, 28, 28), 10))


def cnn(norm, middle=None):
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), norm, nn.ReLU(), nn.MaxPool2d(2), middle or nn.Identity()),
        *(nn.Conv2d(8, 8, 3, stride=2, groups=2), nn.GELU(), nn.AvgPool2d(2), nn.Flatten()),
        nn.Linear(8, 3),
    )


def captured(model):
    return pipefit.capture(model, real_batch((3, 12, 12), 3), nn.CrossEntropyLoss())


@pytest.fixture(scope="module")
def plain_cnn():
    model = cnn(nn.GroupNorm(2, 8))
    return model, captured(model)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_captured_cnns_gradients_are_pytorchs(layout, plain_cnn):
    model, graph = plain_cnn
    with distiller(graph, **layout) as job:
        batch = real_batch((3, 12, 12), 3)
        job.step(batch)
        assert_same_gradients(
            job, lambda w, x: torch.func.functional_call(model, w, x), model.state_dict(), batch
        )
        assert job.check(batch)["gradient_error"] < 1e-4


def test_the_evaluation_is_of_a_network_trained_on_the_images():
    model, batch = cnn(nn.BatchNorm2d(8)), real_batch((3, 12, 12), 3)
    model[0].bias.requires_grad_(False)
    with distiller(captured(model), devices="2xcpu", stages=2, norm_group=4) as job:
        job.check(batch)
        job.step(batch)
        result = job.evaluate([batch, batch])
        images, labels, rates = job.images, job.labels, job.learning_rates
    for epoch in rates:
        for x, rate in zip(images, epoch, strict=True):
            model.zero_grad()
            F.cross_entropy(model(x), labels).backward()
            torch.optim.SGD(model.parameters(), lr=rate.item()).step()
    logits = model.eval()(batch[0])
    accuracy = (logits.argmax(1) == batch[1]).float().mean().item()
    loss = F.cross_entropy(logits, batch[1]).item()
    assert result == pytest.approx({"loss": loss, "accuracy": accuracy, "examples": 16}, rel=1e-5)


def test_fresh_weights_and_dropout_change_with_the_step_but_not_with_the_plan():
    graph, batch = captured(cnn(nn.GroupNorm(2, 8), nn.Dropout(0.2))), real_batch((3, 12, 12), 3)
    results = []
    for layout in LAYOUTS[0], LAYOUTS[3] | {"micro_batches": 2}:
        with distiller(graph, init="fresh", lr=0, **layout) as job:
            results.append(
                [job.step(batch), job.grad_norm, job.step(batch), job.evaluate(batch)["loss"]]
            )
    assert results[0] == pytest.approx(results[1], rel=1e-4)
    assert results[0][0] != pytest.approx(results[0][2], rel=1e-3)


def test_fresh_weights_have_the_spread_of_the_models_own():
    """With tiny inner steps and no bias, the mean squared logit is the weights' mean square."""
    model = nn.Linear(500, 40, bias=False)
    nn.init.normal_(model.weight, 0.3, 2)

    def squares(logits, labels):
        return logits.square().mean() + 0 * F.cross_entropy(logits, labels)

    batch = torch.eye(500), torch.zeros(500).long()
    with distiller(
        pipefit.capture(model, batch, squares), init="fresh", inner_lr=1e-12, batch=500
    ) as job:
        losses = [job.step(batch) for _ in range(2)]
    assert losses == pytest.approx([4.09] * 2, rel=0.04)
    assert losses[0] != losses[1]


def test_what_cannot_be_distilled_is_refused():
    with pytest.raises(pipefit.Error, match="only a classifier can be distilled"):
        distiller("gpt")
    with pytest.raises(pipefit.Error, match="needs `inner_steps`, `inner_epochs` and"):
        distiller("lenet", inner_epochs=None)
    with pytest.raises(pipefit.Error, match="can be at most"):
        distiller("lenet", inner_epochs=100_000)
    with pytest.raises(pipefit.Error, match=r"is for a pipefit\.Distiller"):
        pipefit.Trainer("lenet", **SIZES)


def test_a_model_with_attention_can_be_checked():
    block = nn.TransformerEncoderLayer(8, 2, 8, dropout=0, batch_first=True)
    model, batch = nn.Sequential(block, nn.Flatten(), nn.Linear(24, 2)), real_batch((3, 8), 2)
    with distiller(pipefit.capture(model, batch, loss=F.cross_entropy)) as job:
        assert job.check(batch)["gradient_error"] < 1e-4
