"""What torch.export stops at or silently gets wrong, and what cannot be captured."""

import inspect
import random
from dataclasses import replace

import pipefit
import pytest
import torch
import torch.nn.functional as F
import transformers as tf
from safetensors.torch import load_file
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.capture import oracle
from tests.capture.oracle import Wrapped, assert_same_step
from tests.capture.zoo import SMALL_BART, SMALL_ENCODER, ZOO

X = (torch.randn(4, 3),)


def linear_then(function, **parts):
    return Wrapped(lambda m, x: function(m, m.fc(x)).square().mean(), fc=nn.Linear(3, 3), **parts)


def refusal(model, example=X, **arguments):
    with pytest.raises(pipefit.Error) as caught:
        pipefit.capture(model, example, **arguments)
    return str(caught.value)


def place_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if text in line)}"


def test_layer_drop_is_refused_by_the_name_of_its_setting():
    config = tf.BartConfig(vocab_size=61, **SMALL_BART, encoder_layerdrop=0.1)
    message = refusal(tf.BartForConditionalGeneration(config), ZOO["bart"].batch(2))
    assert "model.encoder: layers are skipped at random" in message
    assert "Set encoder_layerdrop to 0" in message


def test_a_test_for_overflow_is_taken_to_pass_with_a_warning():
    def guarded(m, x):
        return x if torch.isfinite(x).all() and not x.isnan().any() else x.clamp(-0.01, 0.01)

    with pytest.warns(UserWarning, match=f"{place_of(guarded, 'isfinite')} are taken to be finite"):
        assert_same_step(linear_then(guarded), X)


def test_the_model_is_left_as_it_was():
    model = ZOO["gpt2"].small().eval()
    pipefit.capture(model, ZOO["gpt2"].batch(2))
    assert model.config.use_cache
    assert not any(layer.training for layer in model.modules())
    assert "len" not in vars(inspect.getmodule(model))


def test_an_example_of_one_pins_no_size():
    model = Wrapped(lambda m, x: m.fc(x).squeeze(-1).square().mean(), fc=nn.Linear(3, 1))
    assert_same_step(
        model,
        (torch.randn(4, 5, 3),),
        dynamic={0: {1: "length"}},
        example=(torch.randn(1, 1, 3),),
        dims={"length": (1, 8)},
    )


def test_one_tensor_as_ids_and_labels_feeds_both():
    ids, other = torch.randint(61, (2, 4, 7))
    example = {"input_ids": ids, "labels": ids}
    batch = {"input_ids": ids, "labels": other}
    assert_same_step(ZOO["gpt2"].small(), batch, example=example, limit=1e-6)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def test_a_custom_backward_is_refused_and_the_advice_works():
    message = refusal(linear_then(lambda m, x: Reversal.apply(x)))
    assert "Reversal would lose its backward" in message
    assert "2 * x.detach() - x" in message
    model = linear_then(lambda m, x: 2 * x.detach() - x)
    ours = oracle.pipefit_step(pipefit.capture(model, X), X, devices="cpu")
    model.function = lambda m, x: Reversal.apply(m.fc(x)).square().mean()
    assert oracle.errors(ours, oracle.torch_step(model, X))["gradient"] < 1e-6


def test_a_parameter_outside_the_model_is_refused():
    outside = nn.Parameter(torch.ones(3))
    assert "not a parameter of the model" in refusal(linear_then(lambda m, x: x * outside))


def test_hooks_on_gradients_are_refused():
    model = linear_then(lambda m, x: x)
    model.fc.weight.register_hook(lambda gradient: gradient * 0)
    assert "fc.weight: a hook" in refusal(model)
    assert "a hook" in refusal(linear_then(lambda m, x: (x.register_hook(torch.neg), x)[1]))


def test_no_gradient_passes_through_no_grad():
    def taught(m, x):
        with torch.no_grad():
            target = m.fc(x).tanh()
        return x - target

    assert_same_step(linear_then(taught), X)


def test_no_gradient_passes_through_inference_mode_or_a_frozen_twin():
    def taught(m, x):
        with torch.inference_mode():
            target = m.fc(x)
        return x - target.clone() + x @ m.twin

    model = linear_then(taught).double()
    model.twin = nn.Parameter(model.fc.weight.data, requires_grad=False)
    batch = (X[0].double(),)
    ours = oracle.pipefit_step(pipefit.capture(model, batch), batch, devices="cpu")
    model(*batch).backward()
    torch.testing.assert_close(ours.gradients["fc.weight"], model.fc.weight.grad)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda m, x: (setattr(x, "data", x.data.round()), x)[1], "assigning to .data"),
        (lambda m, x: m.fc.requires_grad_(False)(x), "requires_grad_"),
        (lambda m, x: m.norm(x) + m.norm.running_mean, "norm.running_mean: this buffer is read"),
    ],
)
def test_what_the_export_would_forget_is_refused(function, cause):
    assert cause in refusal(linear_then(function, norm=nn.BatchNorm1d(3)))


@pytest.mark.parametrize("length", [1, 3, 8, 12])
def test_a_slice_may_reach_beyond_its_axis(length):
    def windows(m, x):
        x = m.fc(x).tanh()
        return (x[:, -8:].mean(1) + x[:, :8].cumsum(1).sum(1) + x[:, 2:5].sum(1)).square().mean()

    assert_same_step(
        Wrapped(windows, fc=nn.Linear(3, 3)),
        (torch.randn(2, length, 3),),
        dynamic={0: {1: "length"}},
        example=(torch.randn(2, 6, 3),),
        dims={"length": (1, 12)},
    )


def test_a_branch_for_one_example_is_not_lost():
    graph = pipefit.capture(linear_then(lambda m, x: x * 2 if len(x) > 1 else x), X)
    with oracle.trainer_for(graph, X, devices="cpu") as trainer:
        trainer.check((X[0][:2],))
        with pytest.raises(pipefit.Error, match=r"test_traps\.py"):
            trainer.step((X[0][:1],))


@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_transformers_take_one_short_example(name):
    entry = ZOO[name]
    example, batch = entry.batch(1, lengths=(2, 2)), entry.batch(1, lengths=(2, 1))
    graph = pipefit.capture(entry.small(), example, dynamic=entry.dynamic)
    with oracle.trainer_for(graph, batch, devices="cpu") as trainer:
        trainer.check(batch)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_model_with_checkpointing_is_captured_without(reentrant):
    assert_same_step(linear_then(lambda m, x: checkpoint(m.fc, x, use_reentrant=reentrant)), X)

    block = nn.Sequential(nn.Linear(3, 3), nn.Dropout(), nn.Tanh())
    model = linear_then(lambda m, x: checkpoint(m.block, x, use_reentrant=reentrant), block=block)
    with oracle.trainer_for(pipefit.capture(model, X), X, devices="cpu", lr=0.5) as trainer:
        trainer.step(X)
        trainer.check(X)


def test_tied_weights_are_one_on_two_stages():
    entry = ZOO["gpt2"]
    model, batch = entry.small(), entry.batch(4)
    graph = pipefit.capture(model, batch)
    with oracle.trainer_for(graph, batch, devices="2xcpu", stages=2, lr=0.1) as trainer:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            trainer.step(batch)
            model(**batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        state = trainer.state_dict()
    assert torch.equal(state["lm_head.weight"], state["transformer.wte.weight"])
    torch.testing.assert_close(state, model.state_dict())


def test_running_statistics_follow_also_when_a_norm_runs_twice():
    model = linear_then(lambda m, x: m.norm(m.norm(x).tanh() + 1), norm=nn.BatchNorm1d(3))
    assert_same_step(model, (torch.randn(7, 3),), norm_group=4)


def test_a_norm_over_tokens_keeps_examples_together():
    def by_token(m, x):
        return m.norm(m.fc(x).transpose(0, 1).flatten(0, 1)).tanh().mean()

    model = Wrapped(by_token, fc=nn.Linear(3, 3), norm=nn.BatchNorm1d(3))
    graph = assert_same_step(model, (torch.randn(4, 5, 3),), micro_batches=1)
    assert pipefit.plan(graph, devices="cpu", batch=4, norm_group=2, micro_batches=2).fits


def test_a_norm_in_eval_mode_stays_so():
    model = linear_then(lambda m, x: m.norm(x), norm=nn.BatchNorm1d(3).eval())
    model.norm.running_mean.normal_()
    assert_same_step(model, X)


def test_other_state_is_refused():
    def remember(m, x):
        m.seen.add_(x.detach().mean(0))
        return x

    message = refusal(linear_then(remember, seen=nn.Buffer(torch.zeros(3))))
    assert "changes seen in the forward pass" in message
    assert place_of(remember, "add_") in message

    def assign(m, x):
        m.seen = x.detach().mean(0)
        return x

    assert "seen" in refusal(linear_then(assign, seen=nn.Buffer(torch.zeros(3))))
    assert "momentum=None" in refusal(
        linear_then(lambda m, x: m.norm(x), norm=nn.BatchNorm1d(3, momentum=None))
    )


def test_what_python_does_on_the_side_is_not_baked_in_silently():
    assert "Python's or NumPy's" in refusal(linear_then(lambda m, x: x * random.random()))

    def annealed(m, x):
        m.temperature *= 0.5
        return x / m.temperature

    with pytest.warns(UserWarning, match="changes temperature from"):
        pipefit.capture(linear_then(annealed, temperature=2.0), X)


@pytest.mark.parametrize("rows", [1, 10_000], ids=["inline", "stored"])
def test_buffers_outside_the_state_dict_are_kept_but_not_listed(rows, tmp_path):
    table = nn.Buffer(torch.randn(rows, 3), persistent=False)
    model = linear_then(
        lambda m, x: x * m.table.sum(0) + m.plain, table=table, plain=torch.randn(3)
    )
    pipefit.capture(model, X).save(tmp_path)
    assert load_file(tmp_path / "model.safetensors").keys() == model.state_dict().keys()
    with pipefit.Trainer(tmp_path, devices="cpu", batch=4) as trainer:
        assert trainer.step(X) == pytest.approx(model(*X).item(), rel=1e-4)
        model.load_state_dict(trainer.state_dict())


def test_a_dimension_that_the_model_pins_is_refused():
    def by_steps(m, x):
        return sum(m.fc(x[:, step]) for step in range(x.shape[1])).mean()

    model = Wrapped(by_steps, fc=nn.Linear(3, 3))
    message = refusal(model, (torch.randn(2, 5, 3),), dynamic={0: {1: "length"}})
    assert "'length' cannot vary" in message
    assert place_of(by_steps, "range") in message


def test_a_branch_on_a_size_holds_only_for_its_sizes():
    def by_parity(m, x):
        return (m.fc(x) if x.shape[1] % 2 == 0 else -m.fc(x)).mean()

    model = Wrapped(by_parity, fc=nn.Linear(3, 3))
    graph = pipefit.capture(model, (torch.randn(2, 4, 3),), dynamic={0: {1: "length"}})
    with pipefit.Trainer(graph, devices="cpu", batch=2, dims={"length": (2, 8)}) as trainer:
        with pytest.raises(pipefit.Error, match=place_of(by_parity, "% 2")):
            trainer.step((torch.randn(2, 5, 3),))
        trainer.check((torch.randn(2, 6, 3),))


OPT = tf.OPTConfig(vocab_size=61, ffn_dim=8, word_embed_proj_dim=16, **SMALL_ENCODER)


@pytest.mark.parametrize("name", ["gpt2", "bart", "bert", "opt"])
def test_a_table_of_positions_limits_the_length(name):
    entry = ZOO.get(name) or replace(ZOO["gpt2"], small=lambda: tf.OPTForCausalLM(OPT))
    graph = pipefit.capture(entry.small(), entry.batch(2), dynamic=entry.dynamic)
    assert pipefit.plan(graph, devices="cpu", dims={"source": (2, 64)}).fits
    with pytest.raises(pipefit.Error, match="64"):
        pipefit.plan(graph, devices="cpu", dims={"source": (2, 65)})


def test_a_model_that_pins_the_batch_takes_only_that_batch():
    model = linear_then(lambda m, x: torch.stack([row.softmax(0) for row in x]))
    with pytest.warns(UserWarning, match="must have 4 examples"):
        graph = assert_same_step(model, X, micro_batches=1)
    with pytest.raises(pipefit.Error, match="4"):
        pipefit.plan(graph, devices="cpu", batch=6)


def test_evaluation_takes_its_own_branches():
    def heads(m, x):
        x = m.drop(m.norm(m.fc(x)))
        return x + m.auxiliary(x) if m.training else x

    layers = {"norm": nn.BatchNorm1d(3), "drop": nn.Dropout(), "auxiliary": nn.Linear(3, 3)}
    model = Wrapped(heads, fc=nn.Linear(3, 3), **layers)
    x, y = torch.randn(11, 3), torch.randint(3, (11,))
    graph = pipefit.capture(model, (x, y), F.cross_entropy)
    with pipefit.Trainer(graph, devices="2xcpu", stages=2, batch=4) as trainer:
        trainer.step((x[:4], y[:4]))
        result = trainer.evaluate(zip(x.split(4), y.split(4), strict=True))
        model.load_state_dict(trainer.state_dict())
    logits = model.eval()(x)
    assert result["examples"] == 11
    assert result["loss"] == pytest.approx(F.cross_entropy(logits, y).item(), rel=1e-5)
    assert result["accuracy"] == pytest.approx((logits.argmax(1) == y).double().mean().item())


@pytest.mark.parametrize(
    "layer",
    [
        nn.Dropout(0.3),
        nn.Dropout1d(0.3),
        Wrapped(lambda m, x: F.dropout(x.transpose(0, 1).flatten(0, 1), 0.3)),
        Wrapped(lambda m, x: x * x.new_empty(len(x), 1, 1).bernoulli_(0.7).div_(0.7)),
        Wrapped(lambda m, x: F.scaled_dot_product_attention(x * 0, x, x, dropout_p=0.3)),
        Wrapped(lambda m, x: x * (0.7 + torch.rand(len(x), 1, 1)).floor_() / 0.7),
        Wrapped(lambda m, x: (x + 2 * torch.randn_like(x)).abs().sqrt()),
        Wrapped(lambda m, x: x * torch.empty_like(x).uniform_(-1, 3)),
    ],
    ids=["plain", "channels", "time first", "depth", "attention", "rand", "randn", "uniform"],
)
def test_draws_follow_their_distribution_and_are_the_same_on_any_plan(layer):
    model = Wrapped(
        lambda m, x: m.layer(x * m.gain).square().mean(),
        layer=layer,
        gain=nn.Parameter(torch.ones(1)),
    )
    batch = (torch.ones(4000, 2, 3),)
    graph = pipefit.capture(model, batch)
    whole, parts = (
        oracle.pipefit_step(graph, batch, devices="cpu", micro_batches=count).loss
        for count in (1, 3)
    )
    assert whole == pytest.approx(parts, rel=1e-5)
    assert whole == pytest.approx(model(*batch).item(), rel=0.05)
    with oracle.trainer_for(graph, batch, devices="cpu") as trainer:
        trainer.check(batch)


def test_all_that_is_unsupported_is_reported_at_once():
    def spectrum(m, x):
        return torch.fft.rfft(x, 4).abs()

    def largest(m, x):
        torch.lgamma(x)  # Nothing reads it.
        if x.sum() > 0:
            x = -x
        return torch.special.i0(x)

    def positive(m, x):
        return x[x > 0].mean()

    blocks = [nn.Linear(3, 3), Wrapped(spectrum), Wrapped(largest), Wrapped(positive)]
    message = refusal(nn.Sequential(nn.Sequential(*blocks[:3]), blocks[3]))
    for path, what, place in [
        ("0.1", "aten.fft_rfft", place_of(spectrum, "rfft")),
        ("0.2", "Python branches on a tensor", place_of(largest, "if x")),
        ("0.2", "aten.special_i0", place_of(largest, "i0")),
        ("1", "aten.index gives a size", place_of(positive, "x > 0")),
    ]:
        [entry] = [entry for entry in message.split("\n- ") if entry.startswith(f"{path}: {what}")]
        assert place in entry
    assert "lgamma" not in message


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: x - x.mean(0),
        lambda m, x: (x @ x.T).softmax(1),
        lambda m, x: x.flip(0) * x.tanh(),
        lambda m, x: x * torch.arange(len(x))[:, None],
        lambda m, x: x.square().mean().sqrt(),
    ],
    ids=["centred", "contrastive", "flipped", "numbered", "root of a mean"],
)
def test_a_model_that_mixes_examples_gets_one_micro_batch(function):
    graph = assert_same_step(linear_then(function), X, devices="2xcpu", micro_batches=None)
    plan = pipefit.plan(graph, devices="8xK80", batch=64)
    assert (plan.replicas, plan.micro_batches) == (1, 1)
    assert "one micro-batch" in str(plan)


def test_frozen_parameters_stay():
    model = nn.Sequential(nn.Linear(3, 3).requires_grad_(False), linear_then(lambda m, x: x))
    graph = assert_same_step(model, X, devices="2xcpu", stages=2)
    state = oracle.pipefit_step(graph, X, devices="cpu", optimizer="adamw").buffers
    assert torch.equal(state["0.weight"].float(), model[0].weight)
    assert not torch.equal(state["1.fc.weight"].float(), model[1].fc.weight)


def test_half_precision_weights_are_trained_in_float32():
    model = linear_then(lambda m, x: x).bfloat16()
    batch = (X[0].bfloat16(),)
    ours = oracle.pipefit_step(pipefit.capture(model, batch), batch, devices="cpu")
    assert ours.loss == pytest.approx(model.float()(batch[0].float()).item(), rel=1e-5)


@pytest.mark.parametrize(
    ("example", "arguments", "cause"),
    [
        (X, {}, "neither a scalar nor"),
        (X, {"loss": F.mse_loss}, "and then the target"),
        ((X[0], X[0]), {"loss": torch.sub}, "one number"),
        ((X[0], X[0][:2]), {"loss": F.mse_loss}, "batch as dimension 0"),
        ((torch.randn(4, 5),) * 2, {"loss": F.mse_loss}, "RuntimeError"),
        ({"input": [[1.0, 2.0, 3.0]], "y": X[0]}, {"loss": F.mse_loss}, "return_tensors"),
        (X, {"dynamic": {"inptu": {1: "n"}}}, "no input 'inptu'"),
        (X, {"dynamic": {0: {2: "n"}}}, "no axis 2"),
        (X, {"dynamic": {0: {1: "my size"}}}, "cannot name a dimension"),
    ],
)
def test_bad_arguments_name_the_cause(example, arguments, cause):
    assert cause in refusal(nn.Linear(3, 3), example, **arguments)
