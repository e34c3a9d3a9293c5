import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium import spaces
from keras import ops

import tfrl
from tests.probes import Aim, Counter, Sampled
from tests.roster import assert_same, differ, small
from tfrl.backend.batch import Batch


class Target(tfrl.RewardModel):
    """Pays for an action near `goal`, whatever the env pays."""

    def __init__(self, goal=0.0, **kwargs):
        super().__init__(**kwargs)
        self.goal = goal

    def compute_rewards(self, batch):
        misses = ops.abs(batch.actions[:, 0] - self.goal)
        return -misses, {"miss": misses}


def test_a_users_model_replaces_the_reward_for_learning_alone(tmp_path):
    agent = small("a2c", Aim(0, 1000), reward_model=Target(400.0))
    history = agent.fit(lambda: Aim(0, 1000), 6000, verbose=0).history
    assert agent.act([5, 0])[0] == pytest.approx(400, abs=80)
    assert history["miss"][-1] < history["miss"][0] / 2
    assert history["episode_return"][-1] == pytest.approx(-0.25, abs=0.05)
    agent.save(tmp_path / "agent.keras")
    assert tfrl.load(tmp_path / "agent.keras", {"Target": Target}).reward_models[0].goal == 400


def test_a_reward_of_the_wrong_shape_is_named():
    class Column(tfrl.RewardModel):
        def compute_rewards(self, batch):
            return batch.rewards[:, None], {}

    with pytest.raises(tfrl.InputError, match=r"Column.compute_rewards returned shape \(64, 1\)"):
        small("a2c", Counter(), reward_model=Column()).fit(Counter, 64)
    with pytest.raises(tfrl.InputError, match=r"curiosity is True, but must be a tfrl\.RewardModel"):
        small("a2c", Counter(), curiosity=True)
    with pytest.raises(tfrl.InputError, match="beta is 2, but must be a number from 0 to 1"):
        tfrl.ICM(beta=2)


def test_icms_reward_and_loss_match_a_hand_calculation():
    both = tfrl.Spaces(spaces.Box(-9, 9, (2,)), spaces.Tuple([spaces.Discrete(4), spaces.Box(0, 10, (1,))]))
    curiosity = tfrl.ICM(scale=0.1, beta=0.2, network=())  # The features are the observation.
    (icm,) = small("a2c", both, curiosity=curiosity, normalize_observations=False).reward_models
    icm.set_weights([np.zeros_like(weight) for weight in icm.get_weights()])  # Predicts zeros, and even odds.
    batch = Batch(
        observations=np.float32([[1, 1]]),
        actions=(np.int32([2]), np.float32([[7.5]])),
        rewards=np.float32([1]),
        next_observations=np.float32([[3, 4]]),
    ).map(ops.convert_to_tensor)
    assert np.array(icm.encode_actions(batch.actions)).tolist() == [[0, 0, 1, 0, 0.5]]
    assert float(icm.compute_rewards(batch)[0][0]) == pytest.approx(1 + 0.1 / 2 * 25)
    inverse = np.log(4) + 0.5**2 / 2 + np.log(2 * np.pi) / 2
    assert float(icm.compute_loss(batch)[0]) == pytest.approx(0.8 * inverse + 0.2 * 25 / 2)


class Flip(gym.Env):
    """One step, whose action sets the next observation. A reset gives a random one, which nothing could predict."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype("float32"), {}

    def step(self, action):
        return np.float32([2 * action - 1]), 0.0, True, False, {}


@pytest.mark.backends
def test_icm_learns_true_transitions_and_is_saved_but_not_exported(tmp_path):
    curiosity = tfrl.ICM(network=(8,), width=16, learning_rate=1e-2, passes=2)
    agent = small("ppo", Flip(), curiosity=curiosity, passes=3, batch_size=64)
    history = agent.fit(gym.vector.VectorWrapper(gym.vector.SyncVectorEnv([Flip] * 8)), 7680, verbose=0).history
    assert history["inverse_loss"][-1] < 0.01  # Across a reset it could not fall below log 2.
    assert history["intrinsic_reward"][-1] < max(history["intrinsic_reward"]) / 20
    assert history["episode_return"] == [0] * 10
    (icm,) = agent.reward_models
    assert [int(each.optimizer.iterations.numpy()) for each in (icm, agent)] == [30 * 4 * 2, 30 * 4 * 3]
    assert not curiosity.weights

    agent.save(tmp_path / "agent.keras")
    loaded = tfrl.load(tmp_path / "agent.keras")
    assert_same(*([variable.numpy() for variable in each.engine.state()] for each in (agent, loaded)))
    assert agent.policy.count_params() == small("ppo", Flip()).policy.count_params()


@pytest.mark.verify
def test_icm_takes_images_and_nested_spaces_beside_memory():
    observation = spaces.Dict(camera=spaces.Box(0, 255, (2, 9, 9), "uint8"), joints=spaces.Box(-1, 1, (3,)))
    action = spaces.Dict(arm=spaces.Box(-2, 2, (2,)), gears=spaces.MultiDiscrete([2, 3]), lamp=spaces.MultiBinary(2))
    env = Sampled(observation, action)
    agent = small("a2c", env, curiosity=tfrl.ICM(width=8), memory=keras.layers.GRUCell(4))
    weights = agent.reward_models[0].trainable_weights
    before = [weight.numpy() for weight in weights]
    history = agent.fit(env, 24, verbose=0).history
    assert min(history["intrinsic_reward"]) > 0
    assert all(differ([old], [new.numpy()]) for old, new in zip(before, weights, strict=True))


class Judged(tfrl.RewardModel):
    def __init__(self, judge, **kwargs):
        super().__init__(**kwargs)
        self.judge = judge

    def compute_rewards(self, batch):
        return self.judge(batch.observations)[:, 0], {}

    def get_config(self):
        return {**super().get_config(), "judge": keras.saving.serialize_keras_object(self.judge)}

    @classmethod
    def from_config(cls, config):
        return cls(**keras.saving.deserialize_keras_object(config))


def test_a_network_that_was_trained_elsewhere_goes_with_the_agent(tmp_path):
    judge = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    small("a2c", Counter(), reward_model=Judged(judge)).save(tmp_path / "agent.keras")
    assert_same(
        tfrl.load(tmp_path / "agent.keras", {"Judged": Judged}).reward_models[0].get_weights(), judge.get_weights()
    )


def test_icms_network_passes_its_weights_on():
    encoder = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    (model,) = small("ppo", "CartPole-v1", curiosity=tfrl.ICM(network=encoder)).reward_models
    assert_same(model.torso.get_weights(), encoder.get_weights())


@pytest.mark.parametrize(("pay", "features"), [(1.0, 1.0), (1.0, 100.0), (1e-4, 1.0)])
def test_icms_default_bonus_is_a_hundredth_of_a_rare_reward_however_large_its_errors_and_shrinks_with_them(
    pay, features
):
    both = tfrl.Spaces(spaces.Box(-999, 999, (2,)), spaces.Discrete(2))
    (icm,) = small("a2c", both, curiosity=tfrl.ICM(network=()), normalize_observations=False).reward_models

    def bonus(size, rewards):
        seen = size * np.random.default_rng(0).normal(size=(2, 40, 2)).astype("float32")
        fields = {"actions": np.zeros(40, "int32"), "rewards": np.float32(rewards)}
        batch = Batch(observations=seen[0], next_observations=seen[1], **fields).map(ops.convert_to_tensor)
        return np.mean(np.array(icm.compute_rewards(batch)[0]) - rewards) / pay

    assert bonus(features, pay * (np.arange(40) == 7)) == pytest.approx(0.01, rel=1e-3)
    assert 0 < bonus(features / 10, np.zeros(40)) < 0.001
