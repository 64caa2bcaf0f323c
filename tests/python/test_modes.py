import copy

import torch
from pipefit._modes import NoRandomness, NormGroups, OnHost
from torch import nn
from torch.nn import functional


def test_without_randomness_training_mode_is_eval_mode():
    layers = [nn.TransformerEncoderLayer(8, 2, 16, 0.5), nn.Dropout1d(), nn.AlphaDropout()]
    model, x = nn.Sequential(*layers), torch.randn(3, 4, 8)
    with NoRandomness():
        trained = model(x)
        attended = functional.scaled_dot_product_attention(x, x, x, None, 0.5)
        draws = torch.empty(2).bernoulli_(0.25), torch.bernoulli(torch.empty(2), p=0.25)
    torch.testing.assert_close(trained, model.eval()(x))
    torch.testing.assert_close(attended, functional.scaled_dot_product_attention(x, x, x))
    assert torch.cat(draws).tolist() == [0.25] * 4


def test_norm_groups_are_batches_of_their_own_with_one_update():
    norm, x = nn.BatchNorm1d(2), torch.randn(5, 2, 3)
    apart = [copy.deepcopy(norm) for _ in range(2)]
    with NormGroups(3):
        y = norm(x)
    torch.testing.assert_close(y, torch.cat([apart[0](x[:3]), apart[1](x[3:])]))
    for name in ("running_mean", "running_var"):
        first, second = (getattr(each, name) for each in apart)
        torch.testing.assert_close(getattr(norm, name), 0.6 * first + 0.4 * second)
    assert norm.num_batches_tracked == 1


def test_on_host_widens_what_no_state_dict_holds():
    weight, x = torch.rand(3), torch.randn(4, 3, dtype=torch.float64)
    labels = torch.tensor([0, 1, 2, 0])
    with OnHost(torch.float64):
        loss = functional.cross_entropy(x, labels, weight)
        assert isinstance(x.shape, torch.Size)
        assert x.max(1).values.dtype == torch.zeros(1).dtype == torch.float64
    assert loss == functional.cross_entropy(x, labels, weight.double())
