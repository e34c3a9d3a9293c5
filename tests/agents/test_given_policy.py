"""An agent that is given a policy acts from it from the first step."""

import copy

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium.spaces import Box

import tfrl
from tests.probes import Counter
from tests.roster import assert_same, differ, small, under_verify

pytestmark = pytest.mark.filterwarnings("ignore:Nothing will be learned")


class Motor(gym.Env):
    """Notes the highest voltage that it has been given."""

    observation_space, action_space, peak = Box(-1, 1, (1,)), Box(-24, 24, (1,)), 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype("float32"), {}

    def step(self, action):
        self.peak = max(self.peak, abs(float(action[0])))
        return self.reset()[0], 0.0, False, False, {}


def peak(agent):
    agent.fit(motor := Motor(), 200, verbose=0)
    return motor.peak


def test_sac_drives_a_motor_as_its_clone_does_also_after_a_save(tmp_path):
    seen = np.linspace(-1, 1, 512, dtype="float32")[:, None]
    clone = small("bc", Motor(), gaussian=tfrl.Gaussian(squash=True))
    clone.fit(tfrl.Episodes(seen, 3 * seen), 60, verbose=0)
    options = {"batch_size": 8, "update_every": 50}
    tfrl.SAC(Motor(), seed=0, policy=clone.policy, **options).save(tmp_path / "agent.keras")
    assert 2.5 < peak(tfrl.load(tmp_path / "agent.keras")) < 6


@pytest.fixture(scope="module")
def clone():
    """A default policy, whose actions pass their bounds, and which has next to no noise."""
    seen = np.linspace(-1, 1, 2048, dtype="float32")[:, None]
    agent = tfrl.BC(Motor(), seed=0, learning_rate=1e-2)
    agent.fit(tfrl.Episodes(seen, np.clip(40 * seen, -24, 24)), 5, verbose=0)
    agent.policy.head.parts[0].outputs.free.assign([[-9]])
    return agent


SEEN = np.linspace(-1, 1, 9, dtype="float32")[:, None]


@pytest.mark.parametrize("algorithm", [tfrl.PPO, tfrl.SAC, tfrl.TD3, tfrl.TD7])
def test_a_default_clone_acts_the_same_in_its_new_agent_and_explores(clone, algorithm):
    agent = algorithm(Motor(), policy=clone.policy)
    np.testing.assert_allclose(agent.predict(SEEN), clone.predict(SEEN), atol=1e-5)
    sampled = agent.act_batch(np.zeros((500, 1), "float32"), deterministic=False, seed=0)[0]
    assert 0.03 < sampled.std() / 24 < 0.09


@pytest.mark.parametrize("algorithm", ["td3", *under_verify("sac", "td7")])
def test_the_policy_waits_for_its_critics_and_then_moves_slowly(clone, algorithm, tmp_path):
    def motor():
        return gym.wrappers.TransformObservation(gym.wrappers.TransformReward(Motor(), lambda _: 1), abs, None)

    options = {"batch_size": 16, "warmup_steps": 64, "update_every": 64, "critic_steps": 256, "final_decay": False}
    agent = getattr(tfrl, algorithm.upper())(Motor(), seed=0, policy=clone.policy, **options)
    before, critic = agent.policy.get_weights(), agent.critic.get_weights()
    agent.fit(motor, 256, verbose=0)
    assert_same(agent.policy.get_weights(), before)  # So the statistics have stayed too, though the inputs are others.
    assert differ(agent.critic.get_weights(), critic)
    agent.fit(motor, 512, verbose=0)
    assert 0 < abs(agent.predict(SEEN) - clone.predict(SEEN))[4:].max() < 2
    agent.save(tmp_path / "agent.keras")
    assert_same(tfrl.load(tmp_path / "agent.keras").get_weights(), agent.get_weights())


def test_a_td7_policy_keeps_its_embedding_in_fine_tuning():
    agent = small("td7", Motor(), policy=small("td7", Motor()).policy)
    before, frozen = agent.policy.get_weights(), agent.critic.embeddings.get_weights()
    for variable in agent.embeddings.trainable_variables:
        variable.assign(variable + 1)
    agent.move_targets(None)
    assert_same(agent.policy.get_weights(), before)
    assert differ(agent.critic.embeddings.get_weights(), frozen)


@pytest.mark.verify
@pytest.mark.parametrize("algorithm", [tfrl.SAC, tfrl.TD3, tfrl.TD7])
@pytest.mark.parametrize("options", [{}, {"memory": keras.layers.GRUCell(4), "gaussian": tfrl.Gaussian(squash=True)}])
def test_an_iql_policy_goes_in_too_and_on_into_an_export(algorithm, options, tmp_path):
    offline = tfrl.IQL(Motor(), seed=0, **options)
    offline.policy.set_weights([each + 0.01 for each in offline.policy.get_weights()])
    quick = {"batch_size": 32, "warmup_steps": 32, "critic_steps": 0, "update_every": 32}
    agent = algorithm(Motor(), policy=offline.policy, **quick)
    learns = not (options or agent.prioritized)  # A device keeps no priorities, which TD7 has.
    np.testing.assert_allclose(agent.predict(SEEN), offline.predict(SEEN), atol=1e-5)
    agent.fit(Motor, 128, verbose=0)
    exported = tfrl.runtime.load(agent.export(tmp_path / "policy.tflite", trainable=learns))
    np.testing.assert_allclose(exported.act_batch(SEEN)[0], agent.predict(SEEN), atol=1e-3)


def test_a_policy_that_clips_needs_fine_tuning(clone):
    with pytest.raises(tfrl.InputError, match="only with fine_tuning=True"):
        tfrl.SAC(Motor(), policy=clone.policy, fine_tuning=False)


@pytest.mark.parametrize("algorithm", [tfrl.A2C, tfrl.IMPALA])
def test_an_actor_critic_without_a_clip_refuses_to_fine_tune_boxes(clone, algorithm):
    with pytest.raises(tfrl.InputError, match=f"{algorithm.__name__} would ruin .* PPO or SAC"):
        algorithm(Motor(), policy=clone.policy)
    agent = algorithm(Motor(), policy=clone.policy, fine_tuning=False)
    assert_same(agent.policy.get_weights(), clone.policy.get_weights())


def test_weights_that_are_set_count_as_given_and_a_blank_policy_warms_up_at_random():
    agent = small("td3", Motor(), warmup_steps=1000, exploration_noise=0.01)
    assert peak(agent) > 23
    agent.policy.set_weights([0 * each for each in agent.policy.get_weights()])
    assert peak(agent) < 1.2


@pytest.mark.parametrize(("algorithm", "last"), [(tfrl.DQN, 0.15), (tfrl.C51, 0.05), (tfrl.PQN, 0.2)])
def test_a_default_epsilon_skips_its_random_start(algorithm, last):
    trained = algorithm(Counter(), network=2)
    trained.policy.set_weights([each + 1 for each in trained.policy.get_weights()])
    agent, own = (
        algorithm(Counter(), policy=trained, **options) for options in ({}, {"epsilon": tfrl.schedules.Linear(1, 0, 9)})
    )
    assert (trained.epsilon, agent.epsilon, agent.policy.epsilon, own.epsilon) == (1, last, last, 1)
    assert agent.learning_rate == trained.learning_rate and getattr(agent, "v_min", None) is None


def test_a_copy_of_a_new_agent_is_still_new():
    inputs = keras.Input((2,))
    agent = tfrl.DQN(Counter(), network=keras.Model(inputs, keras.layers.Dense(2)(inputs)))
    assert copy.deepcopy(agent).has_blank_policy()
