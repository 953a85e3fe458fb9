import numpy as np
import pytest

import umaxent_bench as ub
from tests.oracles import random_model
from tests.support import ROOT, mdp_of, python

torch = pytest.importorskip("torch")
MODEL = random_model(0)


@pytest.mark.parametrize("shape", [(3,), (3, 2)])
@pytest.mark.parametrize("form", [lambda logs: logs, lambda logs: [logs[0], logs[1, :2]]])
def test_gradients_in_the_reward_and_the_evidence(shape, form):
    torch.manual_seed(0)
    inputs = [torch.randn(size, dtype=torch.float64, requires_grad=True) for size in (shape, (2, 4, 3))]

    def twice(reward, logs):
        return 2 * ub.torch.log_likelihood(mdp_of(MODEL), reward, form(logs), sample_weight=[1, 3])

    assert torch.autograd.gradcheck(twice, inputs)


def test_the_value_is_the_log_likelihood():
    tracks, reward = MODEL.sample(np.ones(3), 5, np.random.default_rng(0))[2], MODEL.features.sum(axis=2)
    value = ub.torch.log_likelihood(
        mdp_of(MODEL), torch.tensor(reward).float(), torch.tensor(tracks), MODEL.channel
    )
    assert (value.dtype, value.item()) == (
        torch.float32,
        pytest.approx(MODEL.infer(np.ones(3), tracks)[0], rel=1e-6),
    )
    with pytest.raises(ValueError, match="channel requires a gradient"):
        ub.torch.log_likelihood(
            mdp_of(MODEL), reward, tracks, torch.tensor(MODEL.channel, requires_grad=True)
        )


def test_a_network_learns_what_no_linear_reward_can():
    linear, network = (
        float(line.split()[-1]) for line in python((ROOT / "examples/network.py").read_text()).splitlines()
    )
    assert abs(linear) < 0.5 < 0.95 < network


def test_a_float16_reward_gets_a_float64_total():
    mdp, reward = ub.grid("A . B").mdp(horizon=100), torch.zeros(3, dtype=torch.float16, requires_grad=True)
    tracks = ub.simulate(mdp, [0, 0, 0], 2000, seed=0).states
    total = ub.torch.log_likelihood(mdp, reward, tracks)
    total.backward()
    assert total.item() == pytest.approx(ub.log_likelihood(mdp, [0, 0, 0], tracks), rel=1e-12)
    assert (total.item() < -65504, reward.grad.dtype) == (True, torch.float16)
