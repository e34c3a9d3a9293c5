import numpy as np
import pytest
from gymnasium import spaces
from scipy import special, stats

import tfrl
from tests.roster import small, tfp_seed

pytestmark = pytest.mark.backends

ACTION = spaces.Dict(
    [
        ("turn", spaces.MultiDiscrete([3, 4, 2])),
        ("rest", spaces.Tuple([spaces.Box(-10, 10, (1,)), spaces.MultiBinary(2), spaces.Discrete(2, start=4)])),
    ]
)
MASK = np.array([1, 0, 1, 1, 1, 1, 0, 1, 1, 0, 1])
LOGITS = np.array([0.5, 9, -0.5, 1, 0, -1, 9, 0.3, 0, 9, 0])
PROBS = [special.softmax(branch) for branch in np.split(np.where(MASK, LOGITS, -np.inf), [3, 7, 9])]
FLAGS = special.expit([1.0, -2.0])


def batch(rows):
    return {"x": np.zeros((rows, 1), "float32"), "action_mask": np.tile(MASK, (rows, 1))}


def agent_with(logits):
    """Its observation is 0, so each head's outputs are its biases."""
    observation = spaces.Dict(x=spaces.Box(-1, 1, (1,)), action_mask=spaces.MultiBinary(11))
    agent = small("ppo", tfrl.Spaces(observation, ACTION))
    turn, aim, flags, last = (part.outputs for part in agent.policy.head.parts)
    for layer, bias in (turn, logits[:9]), (aim.mean, [0.2]), (flags, [1.0, -2.0]), (last, logits[9:]):
        layer.bias.assign(np.float32(bias))
    return agent


@pytest.fixture(scope="module")
def agent():
    return agent_with(LOGITS)


def test_one_distribution_stands_for_the_whole_masked_action(agent):
    distribution = agent.policy.distribution(batch(1))
    action = {"turn": np.int32([[2, 1, 0]]), "rest": (np.float32([[0.7]]), np.int32([[1, 0]]), np.int32([1]))}
    wanted = PROBS[0][2] * PROBS[1][1] * PROBS[2][0] * stats.norm.pdf(0.5) * FLAGS[0] * (1 - FLAGS[1])
    assert float(distribution.prob(action)[0]) == pytest.approx(wanted, rel=1e-5)
    entropy = sum(map(stats.entropy, PROBS)) + stats.norm.entropy() + stats.bernoulli.entropy(FLAGS).sum()
    assert float(distribution.entropy()[0]) == pytest.approx(entropy, rel=1e-5)
    assert float(distribution.prob({**action, "turn": np.int32([[1, 1, 0]])})[0]) == 0
    assert np.array(distribution.mode()["turn"]).tolist() == [[0, 0, 0]]

    uniform = agent_with(0 * LOGITS).policy.distribution(batch(1))
    kl = sum(stats.entropy(branch, branch > 0) for branch in PROBS)
    assert float(distribution.kl_divergence(uniform)[0]) == pytest.approx(kl, rel=1e-4)
    samples = distribution.sample(300, seed=tfp_seed())
    assert set(np.array(samples["turn"])[:, 0, 1]) == {0, 1, 2}
    assert np.array(distribution.log_prob(samples)).shape == (300, 1)


def test_acting_samples_that_distribution(agent):
    actions = agent.act_batch(batch(40_000), deterministic=False, seed=0)[0]
    aim, flags, last = actions["rest"]
    for choices, wanted in zip([*actions["turn"].T, last - 4], PROBS, strict=True):
        found = np.bincount(choices, minlength=len(wanted)) / len(choices)
        assert found == pytest.approx(wanted, abs=0.01)
        assert not found[wanted == 0].any()
    assert flags.mean(axis=0) == pytest.approx(FLAGS, abs=0.01)
    assert np.quantile(aim, [0.5, 0.25]) == pytest.approx([2, 2 - 6.745], abs=0.2)
    correlations = np.corrcoef(np.column_stack([actions["turn"], aim, flags]).T)
    assert abs(correlations - np.eye(6)).max() < 0.02


@pytest.mark.parametrize("logit", [-1e9, 1e9])
@pytest.mark.parametrize("noise", [0.0, 1.0])
def test_no_logit_or_noise_gives_an_illegal_action(logit, noise):
    policy = agent_with(np.where(MASK, logit, 1e9)).policy
    action = policy(batch(1), noise=np.full((1, policy.noise_size), noise, "float32"))
    choices = [*np.array(action["turn"])[0], int(action["rest"][2][0]) - 4]
    assert all(branch[choice] > 0 for branch, choice in zip(PROBS, choices, strict=True))
