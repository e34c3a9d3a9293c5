import keras
import numpy as np
import pytest
from keras import ops

import tfrl
from tests.probes import Aim, Counter
from tests.roster import small
from tfrl.backend.batch import Batch

pytestmark = pytest.mark.backends


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_learning_starts_from_the_policy_that_acted(env):
    """The ratio is 1 before any gradient step, and the actions are true samples of the learner's distribution."""

    class Watched(tfrl.PPO):
        def compute_loss(self, batch):
            loss, logs = super().compute_loss(batch)
            return loss, {**logs, "surprise": -batch.log_probs}

    agent = small(Watched, env, passes=1, rollout_steps=512, batch_size=4096, learning_rate=0.0)
    kernel = next(weight for weight in agent.policy.head.weights if weight.name == "kernel")
    kernel.assign(kernel * 200)  # So that the actions depend on the observation.
    history = agent.fit(env, 3 * 4096, verbose=0).history
    assert history["approx_kl"] == pytest.approx([0] * 3, abs=1e-7)
    assert history["clip_fraction"] == [0] * 3
    assert history["surprise"] == pytest.approx(history["entropy"], abs=0.04)


def test_the_loss_matches_a_hand_calculation():
    agent = small("ppo", Counter(), entropy_weight=0.1, value_weight=0.25)
    agent.set_weights([np.zeros_like(weight) for weight in agent.get_weights()])  # Even odds, and values of 0.
    ratios = np.array([1.5, 0.5, 1.1, 0.5])
    batch = Batch(
        observations=np.zeros((4, 2), "float32"),
        state=None,
        actions=np.zeros(4, "int32"),
        log_probs=np.log(0.5 / ratios).astype("float32"),
        advantages=np.array([1, 1, -2, -2], "float32"),
        returns=np.array([1, 2, 3, 4], "float32"),
    )
    loss, logs = agent.compute_loss(batch.map(ops.convert_to_tensor))
    policy_loss = -(1.2 + 0.5 - 2.2 - 1.6) / 4
    assert float(logs["policy_loss"]) == pytest.approx(policy_loss)
    assert float(loss) == pytest.approx(policy_loss + 0.25 * 7.5 - 0.1 * np.log(2))


@pytest.mark.parametrize("eager", [False, True])
def test_target_kl_ends_an_update_early(eager):
    agent = small("ppo", Aim(), target_kl=1e-6, learning_rate=0.05)
    agent.compile(run_eagerly=eager)
    agent.fit(Aim, 256, verbose=0)
    assert int(agent.optimizer.iterations.numpy()) == 2  # Of 16. The first minibatch's KL is 0.


def test_a_scheduled_clip_range_reaches_the_compiled_loss():
    agent = small("ppo", Aim(), clip_range=tfrl.schedules.Linear(1e6, 0, 256), batch_size=64)
    fractions = agent.fit(Aim, 512, verbose=0).history["clip_fraction"]
    assert fractions[0] == 0
    assert fractions[1] > 0.9


def test_the_compiled_update_is_the_eager_one():
    fused, eager = small("ppo", Aim()), small("ppo", Aim())
    fused.compile(keras.optimizers.SGD(0.1))
    eager.compile(keras.optimizers.SGD(0.1), run_eagerly=True)
    histories = [agent.fit(Aim, 256, verbose=0).history for agent in (fused, eager)]
    assert histories[0]["loss"] == pytest.approx(histories[1]["loss"], rel=1e-4)
    for a, b in zip(fused.get_weights(), eager.get_weights(), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)
