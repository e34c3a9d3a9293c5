"""What TD7 adds to TD3."""

import keras
import numpy as np
import pytest
from keras import ops

import tfrl
from tests.agents.test_continuous import Bowl, batch_for
from tests.agents.test_smoothness import Flicker
from tests.roster import assert_same, differ, small
from tfrl.policies.target import PolicyCheckpoint

pytestmark = pytest.mark.backends


def test_the_next_value_is_clipped_to_the_earlier_targets_and_the_loss_is_hubers():
    agent = small("td7", Bowl)
    batch = batch_for(agent)
    agent.target_range.assign([7.0, 9.0])
    loss, logs = agent.compute_loss(batch)
    targets = np.array(batch.rewards + 7 * batch.discounts)
    errors = abs(np.array(agent.critic(batch.observations, batch.actions)) - targets)
    np.testing.assert_allclose(logs["td_error"], errors.max(axis=0), rtol=1e-5)
    assert float(loss) == pytest.approx(np.where(errors < 1, errors**2 / 2, errors - 0.5).sum(axis=0).mean(), rel=1e-5)


def test_embeddings_have_a_mean_size_of_one_and_are_handed_down_one_period_at_a_time():
    agent = small("td7", Flicker, target_update_every=128, updates_per_step=1 / 16, warmup_steps=0)
    sizes = ops.mean(ops.abs(agent.embeddings.state(np.float32([[0.3], [-900]]))), axis=-1)
    np.testing.assert_allclose(sizes, 1, rtol=1e-5)

    def generations():
        old = []
        for target, model in zip((agent.policy_target, agent.target), frozen, strict=True):
            with target.applied():
                old.append([np.array(each.value) for each in model.weights])
        return agent.embeddings.of_state.get_weights(), [each.get_weights() for each in frozen], old

    frozen = agent.policy.embedding, agent.critic.embeddings.of_state
    first = generations()[0]
    for period in range(2):
        agent.fit(Flicker, 64, verbose=0)
        learned, fixed, _ = generations()
        assert differ(learned, first)
        assert_same(fixed[0] + fixed[1], first * 2)
        assert period or not np.any(agent.target_range.numpy())
        agent.fit(Flicker, 64, verbose=0)
        learned, fixed, old = generations()
        assert_same(fixed[0] + fixed[1] + old[0] + old[1], learned * 2 + first * 2)
        first = learned
    assert agent.target_range.numpy()[0] == agent.seen_range.numpy()[0] < 0


def test_the_checkpoint_is_the_policy_with_the_best_worst_return():
    policy = small("td3", Bowl).policy
    checkpoint, weight = PolicyCheckpoint(policy), policy.trainable_weights[-1]

    def try_policy(number, returns, episodes):
        """Returns the number of the policy that users then get, and how many of the returns were not needed."""
        with checkpoint.learning():
            assert np.all(weight.numpy() == number - 1)
            weight.assign(np.full(weight.shape, number, "float32"))
            checkpoint.assess(lambda: returns.pop(0), episodes)
        return weight.numpy()[0], len(returns)

    assert try_policy(1, [-100], 1) == (1, 0)
    assert try_policy(2, [-101], 1) == (1, 0)
    assert try_policy(3, [-90], 1) == (3, 0)
    assert try_policy(4, [0, -100, 0], 3) == (3, 1)
    assert try_policy(5, [0, -98, 0], 3) == (5, 0)  # The record was lowered by a tenth.
    assert try_policy(6, [-99, 0, 0], 3) == (5, 2)


@pytest.mark.verify
def test_with_checkpoints_a_fit_never_hands_over_a_worse_policy_and_a_file_keeps_both(tmp_path):
    """Without exploration the policy that learns gets worse, until its actions are ±1 and its return is -2.5."""
    settings = {"update_every": "episode", "exploration_noise": 0, "updates_per_step": 1}
    agent, plain = (small("td7", Flicker, checkpoints=checkpoints, **settings) for checkpoints in (True, False))
    scores, without = (
        each.fit(Flicker, 1000, validation_env=Flicker, verbose=0).history["val_episode_return"]
        for each in (agent, plain)
    )
    assert np.diff(without[1:]).min() < -0.02 < np.diff(scores[1:]).min()
    assert scores[-1] > max(scores[0], without[-1]) + 1
    agent.save(tmp_path / "agent.keras")
    assert_same(tfrl.load(tmp_path / "agent.keras").get_weights(), agent.get_weights())
    with pytest.raises(tfrl.InputError, match='Give update_every="episode" too'):
        small("td7", Flicker, checkpoints=True)


@pytest.mark.verify
def test_it_learns_with_memory_and_curiosity(tmp_path):
    parts = {"memory": keras.layers.GRUCell(8), "curiosity": tfrl.ICM(network=4, width=4), "sequence_length": 4}
    agent = small("td7", Flicker, gamma=0.5, learning_rate=3e-3, **parts)
    agent.fit(Flicker, 6000, verbose=0)
    actor = tfrl.runtime.load(agent.export(tmp_path / "policy.tflite"))
    assert tfrl.evaluate(actor, Flicker, 2)["episode_return"] > -0.5  # Standing still gets -2.5.
