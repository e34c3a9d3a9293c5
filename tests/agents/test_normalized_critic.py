"""SAC's normalised critic, and the defaults that follow from the spaces."""

import json
import shutil

import keras
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import tfrl
from tests.agents.test_continuous import Bowl, batch_for
from tests.roster import assert_same, small, state_of
from tests.stored.pin import HERE
from tfrl.cli.config import Config
from tfrl.cli.settings import ALGORITHMS
from tfrl.policies.normalized_critic import SUPPORT


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("lower", [0, 1])
def test_the_target_is_the_lower_lagging_critic_under_the_statistics_of_the_minibatch(lower):
    agent, lagging = (small("sac", Bowl, entropy_weight=0.3) for _ in range(2))
    for each in agent, lagging:
        each.critic.heads[lower].bias.assign(-SUPPORT / 5)
    agent.target.copy()
    batch = batch_for(agent, next_noise=np.float32([[0, 0], [1, -1], [0.3, 0.5], [-1, 1]]))
    actions, log_probs, _ = agent.policy.propose(batch.next_observations, batch.next_noise)
    values = []
    for torso, head in zip(lagging.critic.torsos, lagging.critic.heads, strict=True):
        kernel, (outputs, bias) = torso.get_weights()[0], head.get_weights()
        before = np.hstack([batch.observations, batch.actions]) @ kernel
        after = np.hstack([batch.next_observations, actions]) @ kernel
        hidden = np.maximum((after - before.mean(axis=0)) / np.sqrt(before.var(axis=0) + 1e-3), 0)
        values.append(softmax(hidden @ outputs + bias) @ SUPPORT)
    assert (np.argmin(values, axis=0) == lower).all()
    expected = 1 + batch.discounts * (np.min(values, axis=0) - 0.3 * np.array(log_probs))
    np.testing.assert_allclose(agent.compute_loss(batch)[1]["q_target"], expected, atol=1e-4)


def test_units_keep_their_length_and_the_policy_learns_from_every_second_minibatch():
    agent = small("sac", Bowl, entropy_weight=None)
    history = agent.fit(Bowl, 256, verbose=0).history
    for torso in agent.policy.torso, *agent.critic.torsos:
        np.testing.assert_allclose(np.linalg.norm(torso.get_weights()[0], axis=0), 1, atol=1e-5)
    steps = {name: int(part.iterations) for name, part in agent.optimizer.parts.items()}
    assert steps == {"critic": 64, "policy": 32, "temperature": 32}
    assert {"policy_loss", "entropy", "temperature"} <= history.keys()


def test_a_new_unit_keeps_the_values_and_their_targets():
    agent = small("sac", Bowl)
    agent.reward_unit.follow(1.0, 1, 1.0)
    for head in agent.critic.heads:
        head.set_weights([np.zeros(head.kernel.shape), -0.5 * np.square((SUPPORT - 2) / 0.6)])
    agent.target.copy()
    agent.rescale_values(agent.reward_unit.follow(2.0, 1, 1.0))
    with agent.target.applied():
        lagging = float(agent.state_values(np.ones((1, 1), "float32"), None)[0])
    assert [float(agent.value_unit), agent.value([[1.0]])[0], lagging] == pytest.approx([3, 2, 2], abs=0.01)


def test_smoothness_does_without_the_policys_batch_normalisation():
    assert not small("sac", Bowl, smoothness=1).batch_norm
    with pytest.raises(tfrl.InputError, match="smoothness would flatten a policy with batch_norm=True"):
        small("sac", Bowl, smoothness=1, policy=small("sac", Bowl).policy, fine_tuning=False)


def test_the_defaults_follow_the_spaces_and_the_critic():
    def made(cls, size, action=Box(-1, 1, (1,)), **settings):  # noqa: B008
        agent = cls(tfrl.Spaces(Box(-1, 1, (size,)), action), **settings)
        return agent.normalized_critic, agent.batch_norm, agent.policy.width, agent.batch_size, agent.policy_delay

    class Mine(tfrl.SAC):
        pass

    normalized, plain = (True, True, 128, 128, 2), (False, False, 256, 256, 1)
    assert made(tfrl.SAC, 3) == (True, True, 64, 128, 2)
    assert made(tfrl.SAC, 17) == made(Mine, 17, normalized_critic=True) == normalized
    assert made(tfrl.SAC, 3, normalized_critic=False) == made(Mine, 3) == made(tfrl.SAC, 3, Discrete(33)) == plain


def test_ppos_defaults_follow_the_actions_but_not_with_memory():
    agents = [tfrl.PPO(env) for env in ("CartPole-v1", "Pendulum-v1")]
    agents.append(tfrl.PPO("CartPole-v1", memory=keras.layers.GRUCell(2)))
    assert [(each.batch_size, each.entropy_weight) for each in agents] == [(256, 0.01), (128, 0), (64, 0)]


def test_batch_normalisation_refuses_minibatches_of_one_step():
    for settings in {}, {"batch_norm": False}, {"normalized_critic": False, "batch_norm": True}:
        with pytest.raises(tfrl.InputError, match="batch_size is 1, but batch normalisation"):
            small("sac", Bowl, batch_size=1, **settings)


def test_weights_of_a_plain_critic_go_into_an_agent_made_by_the_same_call():
    agent, path = small("sac", "Pendulum-v1", network=4, gamma=0.9), HERE / "3" / "sac.keras"
    agent.load_weights(path)
    assert (agent.normalized_critic, agent.policy_delay) == (False, 1)
    assert_same(state_of(agent), state_of(tfrl.load(path)))


def test_a_backup_of_format_version_3_goes_on_with_the_plain_critic_and_its_defaults(tmp_path):
    def trained(folder, steps, **settings):
        agent = tfrl.SAC(Bowl, seed=0, warmup_steps=64, update_every=64, updates_per_step=0.05, **settings)
        backup = tfrl.callbacks.Backup(tmp_path / folder, keep=True)
        agent.fit(Bowl, steps, epochs=steps // 64, callbacks=[backup], verbose=0)
        return agent

    first = trained("new", 128, normalized_critic=False)
    manifest = json.loads((file := shutil.copytree(tmp_path / "new", tmp_path / "old") / "backup.json").read_text())
    for name in "normalized_critic", "batch_norm", "policy_delay":
        del manifest["identity"][name]
    file.write_text(json.dumps(manifest | {"format_version": 3}))
    for steps in 192, 256:  # The second goes on from the backup that the first has written.
        agent = trained("old", steps)
        assert (agent.env_steps, agent.tau, agent.count_params()) == (steps, 0.005, first.count_params())


@pytest.mark.parametrize(
    ("algorithm", "keys", "policy", "expected"),
    [
        ("sac", "", None, {"normalized_critic": False, "batch_norm": False}),
        ("ppo", "", None, {"batch_size": 64, "entropy_weight": 0, "learning_rate": 6e-4, "gae_lambda": 0.98}),
        ("ppo", 'memory = "GRUCell(4)"', None, {"batch_size": 64, "learning_rate": None}),
        ("ppo", "", {"memory": "a cell"}, {"batch_size": 64, "learning_rate": None}),
    ],
)
def test_a_run_of_format_version_3_keeps_its_defaults(algorithm, keys, policy, expected, tmp_path):
    (path := tmp_path / "a.toml").write_text(f'{keys}\n[run]\nformat_version = 3\nalgorithm = "{algorithm}"')
    found = Config(path).choose(ALGORITHMS, algorithm, None, "Mine-v0", policy=policy)
    assert {name: found.get(name) for name in expected} == expected
