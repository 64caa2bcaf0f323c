"""Unmodified models from transformers and torchvision."""

import pipefit
import pytest
import torch

from tests.capture import oracle
from tests.capture.zoo import ZOO


@pytest.mark.slow
@pytest.mark.parametrize("name", ZOO)
def test_captures_at_full_size_on_the_meta_device_and_plans(name):
    entry = ZOO[name]
    with torch.device("meta"):
        model = entry.full()
    graph = pipefit.capture(model, entry.batch(2, full=True), entry.loss, entry.dynamic)
    dims = {"source": (16, 512), "target": (4, 256)}
    dims = {key: dims[key] for axes in entry.dynamic.values() for key in axes.values()}
    plan = pipefit.plan(graph, devices="8xA100", batch=32, dims=dims, norm_group=4)
    assert plan.fits
    assert plan.parameters == entry.parameters
    assert plan.replicas * plan.micro_batches > 1  # So nothing was taken to mix the examples.


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=["float64", "float32"])
@pytest.mark.parametrize(
    "name", [pytest.param(k, marks=[pytest.mark.slow] * bool(ZOO[k].pixels)) for k in ZOO]
)
def test_a_step_matches_pytorch(name, dtype):
    entry = ZOO[name]
    model, batch = entry.small(), entry.batch(8 if entry.pixels else 7, lengths=(21, 18))
    group = 2 if entry.pixels else None
    wide = [oracle.in_type(thing, torch.float64) for thing in (model, batch)]
    exact = oracle.torch_step(*wide, entry.loss, group)
    model, batch = oracle.in_type(model, dtype), oracle.in_type(batch, dtype)
    if dtype == torch.float64:
        limit = 1e-6 if entry.casts_to_float32 else 1e-8
        limits = dict.fromkeys(["loss", "gradient", "statistics"], limit)
    else:
        own = oracle.errors(oracle.torch_step(model, batch, entry.loss, group), exact)
        limits = {what: max(1e-4, 4 * error) for what, error in own.items()}

    graph = pipefit.capture(model, oracle.in_type(entry.batch(2), dtype), entry.loss, entry.dynamic)
    dims = {key: (2, 32) for axes in entry.dynamic.values() for key in axes.values()}
    for layout in (oracle.ONE_DEVICE, {**oracle.TWO_BY_TWO, "micro_batches": 2}):
        ours = oracle.pipefit_step(graph, batch, dims=dims, norm_group=group, **layout)
        found = oracle.errors(ours, exact)
        print(f"{name} {dtype} on {layout['devices']}: {found}, limits {limits}")
        assert all(found[what] <= limits[what] for what in found)
    oracle.assert_same_evaluation(
        graph, model, batch, entry.loss, limits["loss"], dims=dims, norm_group=group, **layout
    )
