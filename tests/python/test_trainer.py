import json
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pipefit
import pytest
import torch
from pipefit._tensors import dense
from safetensors.torch import save_file

from tests.python.jobs import GPT, losses, tokens, trainer

LENET = "lenet:size=16"


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


@pytest.mark.parametrize(
    "layout",
    [
        {"devices": "4xcpu", "stages": 2, "replicas": 2},
        {"devices": "3xcpu", "stages": 2, "replicas": 1},
    ],
)
def test_several_devices_give_the_numbers_of_one(layout):
    model, job = GPT + ",tied=1,dropout=0.1", {"optimizer": "sgd", "lr": 0.1}
    with trainer(model, **job) as one, trainer(model, **job, **layout) as several:
        assert losses(several) == pytest.approx(losses(one), rel=1e-5)
        assert several.grad_norm == pytest.approx(one.grad_norm, rel=1e-4)
        for each in (several, one):
            each._session.trial(tokens(), 0.0, {})
        torch.testing.assert_close(several._gradients(), one._gradients())
        assert several.evaluate(tokens()) == pytest.approx(one.evaluate(tokens()), rel=1e-5)
        state = several.state_dict()
        torch.testing.assert_close(state, one.state_dict())
    assert len({tensor.data_ptr() for tensor in state.values()}) == len(state) - 1


def test_a_step_moves_the_weights_by_the_rate_that_was_set():
    with trainer(optimizer="sgd", lr=0.5, warmup=2, lr_schedule="linear", steps=4) as job:
        for peak, share in [(0.5, 0.5), (0.5, 1), (torch.tensor(0.25), 1), (np.float32(2), 0.5)]:
            before = job.state_dict()
            job.lr = peak
            job.step(tokens())
            moved = {k: before[k] - job.lr * share * g for k, g in job._gradients().items()}
            torch.testing.assert_close(job.state_dict(), moved)
        with pytest.raises(pipefit.Error, match="lr must be a number"):
            job.lr = float("nan")
        assert (job.lr, job.steps_taken) == (2, 4)


def test_frozen_weights_stay_and_saved_ones_come_back(tmp_path):
    with trainer() as job:
        start = job.state_dict()
    frozen = next(iter(start))
    with trainer(freeze=frozen) as job:
        losses(job)
        state = job.state_dict()
    assert [name for name in state if torch.equal(state[name], start[name])] == [frozen]
    save_file(state | {"spare": torch.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.warns(UserWarning, match="spare"), trainer(weights=tmp_path) as job:
        assert same(job.state_dict(), state)


def test_any_form_of_a_batch_gives_the_same_loss():
    pixels = torch.randint(0, 4, (4, 1, 16, 16), generator=torch.Generator().manual_seed(0))
    images, labels = pixels.float(), torch.tensor([3, 1, 4, 1])
    read_only = images.numpy().copy()
    read_only.flags.writeable = False
    forms = [
        {"labels": labels, "images": images},
        [read_only, labels.numpy().astype(">i2")],
        (pixels.to(torch.uint8), labels.int()),
        (images.double().requires_grad_(), labels.float()),
        (images.mT.contiguous().mT.bfloat16(), labels.repeat_interleave(2)[::2]),
        (np.asfortranarray(pixels.numpy()), labels.numpy()[::-1].copy()[::-1]),
    ]
    with trainer(LENET, lr=0) as job:
        expected = job.step((images, labels))
        assert [job.step(form) for form in forms] == [expected] * len(forms)
    assert dense("x", images, "float32").data_ptr() == images.data_ptr()
    assert dense("x", read_only, "float32") is read_only


def with_label(example, label):
    batch = tokens()
    batch["labels"][example, 5] = label
    return batch


BAD_BATCHES = [
    ({"input_ids": tokens()["input_ids"]}, "lacks 'labels'"),
    (tokens() | {"label": 1}, "has 'label', which is no input. Did you mean labels?"),
    ((tokens()["labels"],), "a dict or a tuple of input_ids, labels"),
    (tokens() | {"labels": [[1] * 12] * 4}, "labels must be a tensor"),
    (tokens() | {"labels": np.zeros(4, int)}, "labels has the shape [4], but the model takes"),
    (tokens() | {"labels": np.zeros((4, 11), int)}, "in this batch sequence is 12"),
    (tokens() | {"labels": np.zeros((3, 12), int)}, "has 4 examples, but labels has 3"),
    (tokens() | {"labels": np.full((4, 12), 0.5)}, "It takes whole numbers"),
    (tokens() | {"labels": torch.zeros(4, 12, device="meta")}, "on the meta device"),
    (tokens(length=13), "13"),
    (tokens(length=3), "dims"),
    (tokens(examples=5), "5 examples"),
    (tokens(examples=0), "no examples"),
    (with_label(2, 32), "example 2 of the batch has 32 in labels, but the model takes 0 to 31"),
    (with_label(3, -1), "example 3 of the batch has -1 in labels"),
]


def test_training_goes_on_after_a_bad_batch():
    settings = {"devices": "2xcpu", "stages": 2, "dims": {"sequence": (4, 12)}}
    with trainer(**settings) as job, trainer(**settings) as undisturbed:
        for seed, (batch, message) in enumerate(BAD_BATCHES):
            with pytest.raises(pipefit.Error, match=re.escape(message)):
                job.step(batch)
            good = tokens(seed, examples=1 + seed % 4, length=4 + seed % 9)
            assert job.step(good) == undisturbed.step(good)


def test_a_nan_is_refused_and_divergence_is_reported():
    images, labels = torch.ones(4, 1, 16, 16), torch.zeros(4, dtype=torch.long)
    with trainer(LENET, optimizer="sgd") as job:
        with pytest.raises(pipefit.Error, match=r"example 1 .* NaN in images"):
            job.step((images.index_fill(0, torch.tensor(1), torch.nan), labels))
        assert job.step((images, labels)) > 0
        before = job.state_dict()
        for step in (2, 3):
            with pytest.warns(UserWarning, match=f"step {step} has loss nan .* skipped"):
                assert np.isnan(job.step((images * torch.inf, labels)))
        with pytest.raises(pipefit.Error, match=r"(?s)diverged: step 4 .* comes from conv1"):
            job.step((images * torch.inf, labels))
        torch.testing.assert_close(job.state_dict(), before, rtol=0, atol=0)
        assert job.step((images, labels)) > 0


def test_evaluation_counts_every_example_once_and_changes_nothing():
    everything = tokens(examples=11)
    ones = [{k: v[i : i + 1] for k, v in everything.items()} for i in range(11)]
    with trainer(GPT + ",dropout=0.5") as job, trainer(GPT + ",dropout=0.5") as undisturbed:
        alone = [job.evaluate(one) for one in ones]
        expected = {k: np.mean([each[k] for each in alone]) for k in ("loss", "accuracy")}
        uneven = [{k: v[part] for k, v in everything.items()} for part in (slice(9), slice(9, 11))]
        for batches in (everything, tuple(everything.values()), iter(ones), uneven):
            result = job.evaluate(batches)
            assert result == pytest.approx(expected | {"examples": 11}, rel=1e-5)
        json.dumps(result)
        with pytest.raises(pipefit.Error, match="no batch to evaluate"):
            job.evaluate(iter([]))
        assert losses(job) == losses(undisturbed)


def test_python_threads_take_turns():
    with trainer(devices="2xcpu", stages=2) as job, trainer(devices="2xcpu", stages=2) as serial:
        with ThreadPoolExecutor(4) as pool:
            got = list(pool.map(lambda _: (job.step(tokens()), job.state_dict())[0], range(12)))
        assert sorted(got) == sorted(serial.step(tokens()) for _ in range(12))


def test_the_gil_is_free_during_a_step():
    # With so long an interval, the other thread runs only when this one lets go by itself.
    ran, interval, batch = [], sys.getswitchinterval(), tokens()
    go = threading.Event()
    other = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
    with trainer() as job:
        other.start()
        sys.setswitchinterval(1000)
        try:
            go.set()
            assert any(job._session.step(batch, 0.0, 0.0, {}) and ran for _ in range(2000))
        finally:
            sys.setswitchinterval(interval)
    other.join()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_loaders_workers_may_fork():
    data = torch.utils.data.TensorDataset(*map(torch.from_numpy, tokens(examples=10).values()))
    with trainer(devices="2xcpu", stages=2) as job, trainer(devices="2xcpu", stages=2) as plain:
        forking = torch.utils.data.DataLoader(
            data, 4, num_workers=1, multiprocessing_context="fork"
        )
        expected = [plain.step(batch) for batch in torch.utils.data.DataLoader(data, 4)]
        assert [job.step(batch) for batch in forking] == expected
        assert job.evaluate(forking)["examples"] == 10


def test_a_closed_trainer_says_so():
    with trainer() as job, pytest.raises(pipefit.Error, match="needs PyTorch's model"):
        job.check(tokens())
    job.close()
    for call in (lambda: job.step(tokens()), lambda: job.evaluate(tokens()), job.state_dict):
        with pytest.raises(pipefit.Error, match="is closed"):
            call()
