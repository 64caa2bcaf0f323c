"""One step in pipefit beside the same step in eager PyTorch, which knows nothing of the capture."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from unittest import mock

import pipefit
import pytest
import torch
import torch.nn.functional as F

ONE_DEVICE = {"devices": "cpu", "threads": 1}
TWO_BY_TWO = {"devices": "4xcpu", "stages": 2, "replicas": 2}


@dataclass
class Step:
    loss: float
    gradients: dict
    buffers: dict


def in_type(thing, dtype):
    if isinstance(thing, torch.nn.Module):
        return copy.deepcopy(thing).to(dtype)
    return torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, thing
    )


def loss_of(model, batch, loss=None):
    if isinstance(batch, Mapping):
        output = model(**batch)
    elif loss:
        output = loss(model(*batch[:-1]), batch[-1])
    else:
        output = model(*batch)
    return getattr(output, "loss", output)


def in_groups(size):
    """Batch norm on each group, with one update by the size-weighted mean of the groups'."""
    whole = F.batch_norm

    def batch_norm(x, mean, variance, weight, bias, training, momentum, eps):
        if not training:
            return whole(x, mean, variance, weight, bias, training, momentum, eps)
        pieces, change = [], [0, 0]
        for group in x.split(size):
            own = [mean.clone(), variance.clone()]
            pieces.append(whole(group, *own, weight, bias, True, momentum, eps))
            change = [c + o * len(group) / len(x) for c, o in zip(change, own, strict=True)]
        mean.copy_(change[0])
        variance.copy_(change[1])
        return torch.cat(pieces)

    return mock.patch.object(F, "batch_norm", batch_norm if size else whole)


def torch_step(model, batch, loss=None, norm_group=None):
    model = copy.deepcopy(model)
    with in_groups(norm_group):
        value = loss_of(model, batch, loss)
    value.backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    parameters = dict(model.named_parameters(remove_duplicate=False))
    buffers = {name: x for name, x in model.state_dict().items() if name not in parameters}
    return Step(value.item(), gradients, buffers)


def trainer_for(graph, batch, **flags):
    size = len(torch.utils._pytree.tree_leaves(batch)[0])
    return pipefit.Trainer(graph, **{"batch": size, "optimizer": "sgd", **flags})


def pipefit_step(graph, batch, **flags):
    with trainer_for(graph, batch, **flags) as trainer:
        if flags.get("replicas", 1) == 1:
            return Step(trainer.step(batch), trainer._gradients(), trainer.state_dict())
        # A step leaves a replica only its own shard of the gradients.
        trainer._session.trial(trainer._arrays(batch), 0.0, {})
        gradients = trainer._gradients()
        return Step(trainer.step(batch), gradients, trainer.state_dict())


def relative_error(ours, theirs):
    """The L2 error of all the tensors together, over the norm of theirs."""
    error = sum(
        (ours.get(name, torch.zeros(())).double() - x.double()).square().sum()
        for name, x in theirs.items()
    )
    norm = sum(x.double().square().sum() for x in theirs.values())
    return float((error / norm).sqrt()) if norm else float(error)


def errors(ours, theirs):
    unexpected = {name for name, x in ours.gradients.items() if x.any()} - theirs.gradients.keys()
    assert not unexpected
    floats = {name: x for name, x in theirs.buffers.items() if x.is_floating_point()}
    for name in theirs.buffers.keys() - floats.keys():
        assert torch.equal(ours.buffers[name], theirs.buffers[name]), name
    return {
        "loss": abs(ours.loss - theirs.loss) / abs(theirs.loss),
        "gradient": relative_error(ours.gradients, theirs.gradients),
        "statistics": relative_error(ours.buffers, floats),
    }


def assert_same_evaluation(graph, model, batch, loss, limit, **flags):
    with trainer_for(graph, batch, **flags) as trainer, torch.no_grad():
        theirs = loss_of(copy.deepcopy(model).eval(), batch, loss).item()
        assert trainer.evaluate([batch])["loss"] == pytest.approx(theirs, rel=limit)


def assert_same_step(model, batch, loss=None, dynamic=None, example=None, limit=1e-9, **flags):
    """In float64, on two micro-batches unless the flags say otherwise. Returns the graph."""
    model, batch = in_type(model, torch.float64), in_type(batch, torch.float64)
    graph = pipefit.capture(model, in_type(example or batch, torch.float64), loss, dynamic)
    flags = {**ONE_DEVICE, "micro_batches": 2, **flags}
    theirs = torch_step(model, batch, loss, flags.get("norm_group"))
    found = errors(pipefit_step(graph, batch, **flags), theirs)
    assert all(error <= limit for error in found.values()), found
    assert_same_evaluation(graph, model, batch, loss, limit, **flags)
    return graph


class Wrapped(torch.nn.Module):
    """A model from a function of itself and its inputs, and the layers and tensors that it uses."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)
