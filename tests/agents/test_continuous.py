"""What SAC and TD3 must get right beyond the conformance suite."""

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.conformance.test_state import Traced
from tests.probes import Aim, Sampled, observations_of
from tests.roster import assert_same, differ, small, state_of
from tfrl.backend.batch import Batch


class Bowl(gym.Env):
    """One step, whose reward is 3 − 4 × the squared distance from (0.5, −0.25), where the bounds are ±1."""

    observation_space = spaces.Box(1, 1, (1,))
    action_space = spaces.Box(0, 20, (2,))

    def reset(self, *, seed=None, options=None):
        return np.ones(1, "float32"), {}

    def step(self, action):
        return np.ones(1, "float32"), 3 - 4 * np.square(action / 10 - 1 - [0.5, -0.25]).sum(), True, False, {}


@pytest.mark.backends
@pytest.mark.verify
def test_sacs_entropy_settles_at_its_target_and_its_critics_learn_the_reward():
    gaussian = tfrl.Gaussian("full", "diagonal")
    options = {"network": (32, 32), "entropy_weight": None, "target_entropy": -1, "updates_per_step": 1}
    agent = small("sac", Bowl, gaussian=gaussian, learning_rate=tfrl.schedules.Linear(1e-2, 3e-4, 8000), **options)
    history = agent.fit(Bowl, 8000, verbose=0).history
    assert history["entropy"][-1] == pytest.approx(-1, abs=0.05)
    assert float(agent.policy.distribution([[1]]).entropy()[0]) == pytest.approx(-1, abs=0.1)
    # The best policy is N(best, α / 8), whose entropy is log(2 π e α / 8). The squash bends that a little.
    assert history["temperature"][-1] == pytest.approx(8 / (2 * np.pi * np.e**2), rel=0.2)
    values = agent.critic(np.ones((2, 1), "float32"), np.float32([[0.5, -0.25], [0.3, -0.05]]))
    np.testing.assert_allclose(values * agent.value_unit, [[3, 2.68]] * 2, atol=0.05)
    assert agent.act([1]) == pytest.approx([15, 7.5], abs=0.5)


def batch_for(agent, **fields):
    ones = np.ones((4, 1), "float32")
    noise = np.float32([[0, 0], [1, -1], [9, 0.5], [-9, 9]])
    given = {"rewards": ones[:, 0], "discounts": np.float32([0.9, 0.9, 0.81, 0]), "noise": noise, "next_noise": noise}
    for weight in agent.trainable_weights:  # So that the lagging weights are not the present ones.
        weight.assign_add(np.random.default_rng(0).normal(0, 0.2, weight.shape).astype("float32"))
    return Batch(observations=ones, next_observations=2 * ones, actions=noise / 10, **given | fields)


def assert_loss_has_targets(agent, batch, next_values):
    errors = np.array(agent.critic(batch.observations, batch.actions)) - (1 + batch.discounts * next_values)
    assert float(agent.compute_loss(batch)[0]) == pytest.approx(np.square(errors).mean(axis=1).sum() / 2, rel=1e-4)


def test_sacs_target_is_the_lagging_minimum_less_the_present_log_probability():
    agent, lagging = (small("sac", Bowl, entropy_weight=0.3, normalized_critic=False) for _ in range(2))
    batch = batch_for(agent, next_noise=np.float32([[0, 0], [1, -1], [0.3, 0.5], [-1, 1]]))
    distribution = agent.policy.distribution(batch.next_observations)
    normal = distribution.distribution
    actions = np.tanh(np.array(normal.mean() + normal.stddev() * batch.next_noise))
    values = np.min(lagging.critic(batch.next_observations, actions), axis=0)
    assert_loss_has_targets(agent, batch, values - 0.3 * np.array(distribution.log_prob(actions)))


def test_a_saturated_sample_keeps_its_exact_density():
    agent = small("sac", Bowl)
    _, log_prob, _ = agent.policy.propose(np.zeros((1, 1), "float32"), np.float32([[30, 0]]))
    assert float(log_prob[0]) == pytest.approx(-450 - np.log(2 * np.pi) + 60 - 2 * np.log(2), abs=0.01)


def test_td3s_target_smooths_the_lagging_policys_action():
    agent, lagging = (small("td3", Bowl) for _ in range(2))
    batch = batch_for(agent)
    actions = lagging.predict(batch.next_observations) / 10 - 1 + np.clip(0.2 * batch.next_noise, -0.5, 0.5)
    assert_loss_has_targets(agent, batch, np.min(lagging.critic(batch.next_observations, actions), axis=0))


@pytest.mark.backends
@pytest.mark.parametrize(
    ("settings", "policy_steps"), [({"policy_delay": 3}, 64), ({"policy_delay": 1, "critics": 1}, 192)]
)
def test_td3_delays_the_policy_and_its_targets(settings, policy_steps):
    still = {"learning_rate": 0, "reward_scale": 1}
    agent = small("td3", Bowl, warmup_steps=0, updates_per_step=3, update_every=8, tau=0.01, **still, **settings)
    for target in agent.target, agent.policy_target:
        target.copy = lambda: None
        for copy in target.copies:
            copy.assign_add(1)
    agent.fit(Bowl, 64, verbose=0)
    assert {name: int(part.iterations) for name, part in agent.optimizer.parts.items()} == {
        "policy": policy_steps,
        "critic": 192,
    }
    for target in agent.target, agent.policy_target:
        assert target.copies[-1].numpy() == pytest.approx(0.99**policy_steps, rel=1e-3)  # A bias that starts at 0.


def test_td3_explores_around_its_action_also_at_a_bound():
    agent = small("td3", Bowl, exploration_noise=tfrl.schedules.Linear(0.1, 0.2, 10))
    agent.policy.head.weights[-1].assign([0, 50])
    agent.set_env_steps(10)
    actions = agent.act_batch(np.ones((10_000, 1)), deterministic=False)[0]
    assert (actions[:, 0].std(), (actions[:, 1] < 20).mean()) == pytest.approx((2, 0.5), rel=0.04)


def test_each_part_has_its_optimizer_and_all_are_saved(tmp_path):
    agent = small("sac", Bowl, entropy_weight=None)
    agent.compile({"policy": keras.optimizers.SGD(0.0), "critic": keras.optimizers.RMSprop(1e-2)})
    before = agent.policy.trainable_weights[-1].numpy(), agent.critic.trainable_weights[-1].numpy()
    agent.fit(Bowl, 256, verbose=0)
    assert not differ(before[:1], [agent.policy.trainable_weights[-1].numpy()])
    assert differ(before[1:], [agent.critic.trainable_weights[-1].numpy()])
    agent.save(tmp_path / "a.keras")
    loaded = tfrl.load(tmp_path / "a.keras")
    assert [type(part).__name__ for part in loaded.optimizer.parts.values()] == ["SGD", "RMSprop", "Adam"]
    assert_same(state_of(loaded), state_of(agent))
    assert all(np.any(part.variables[-1].numpy()) for part in list(loaded.optimizer.parts.values())[1:])
    tuned = tfrl.load(tmp_path / "a.keras", learning_rate=0.25)
    assert {float(part.learning_rate.numpy()) for part in tuned.optimizer.parts.values()} == {0.25}


def test_what_they_refuse():
    with pytest.raises(tfrl.InputError, match=r"is Discrete\(2\), but TD3 needs a Box.*Use DQN"):
        tfrl.TD3("CartPole-v1")
    with pytest.raises(tfrl.InputError, match="TD3 squashes actions, which needs finite bounds, but dimension 1"):
        tfrl.TD3(tfrl.Spaces(spaces.Discrete(1), spaces.Box(np.float32([0, 0]), np.float32([1, np.inf]))))
    with pytest.raises(tfrl.InputError, match="would act differently"):
        small("sac", Bowl, policy=small("td3", Bowl))
    agent, adam = small("sac", Bowl), keras.optimizers.Adam()
    with pytest.raises(tfrl.InputError, match=r"key 'actor'.*Choose from: critic, policy, temperature"):
        agent.compile({"actor": adam})
    with pytest.raises(tfrl.InputError, match="same object for two parts"):
        agent.compile({"policy": adam, "critic": adam})
    with pytest.raises(tfrl.InputError, match='unless it is "episode"'):
        small("sac", Bowl, update_every="episodes")
    with pytest.raises(tfrl.InputError, match="is for one env, but there are 2"):
        small("sac", Bowl, update_every="episode").fit(Bowl, 10, num_envs=2)


def test_sac_starts_from_a_squashed_clone():
    clone = small("bc", Aim(), gaussian=tfrl.Gaussian(squash=True))
    observations = observations_of(Aim())
    assert_same([small("sac", Aim(), policy=clone).predict(observations)], [clone.predict(observations)])


@pytest.mark.verify
def test_a_robot_is_never_kept_waiting_and_goes_on_the_next_day(tmp_path):
    seen = []

    class Robot(Sampled):
        def __init__(self):
            super().__init__(Bowl.observation_space, Bowl.action_space)

        def reset(self, **options):
            seen.append(("reset", Traced.calls, int(agent.optimizer.iterations)))
            return super().reset(**options)

        def step(self, action):
            seen.append(("step", Traced.calls, int(agent.optimizer.iterations)))
            return super().step(action)

    agent = small("sac", Robot(), network=Traced(8), update_every="episode", warmup_steps=6, updates_per_step=2)
    robot = Robot()
    history = agent.fit(robot, 14, epochs=2, validation_env=robot, validation_episodes=1, verbose=0).history
    assert {traces for _, traces, _ in seen} == {Traced.calls}
    by_episode = [{learned for *_, learned in seen[start : start + 4]} for start in range(0, len(seen), 4)]
    assert by_episode == [{0}, {0}, {6}, {12}, {12}, {18}, {24}]  # The fourth and the last are validations.
    assert history["env_steps"] == [9, 15]

    agent.save(tmp_path / "agent.keras")
    agent.replay.to_episodes().save(tmp_path / "replay.npz")
    agent = tfrl.load(tmp_path / "agent.keras", {"Traced": Traced})
    agent.replay.add(tmp_path / "replay.npz")
    agent.fit(robot, 3, verbose=0)
    assert (len(agent.replay), agent.env_steps, int(agent.optimizer.iterations)) == (18, 18, 30)


@pytest.mark.verify
def test_mixed_bfloat16_learns_and_exports_what_acts(tmp_path):
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        agent = small("sac", Aim())
    finally:
        keras.config.set_dtype_policy("float32")
    agent.fit(Aim, 3000, verbose=0)
    assert {each.compute_dtype for each in agent.policy.torso.layers if each.weights} == {"bfloat16"}
    assert {weight.dtype for weight in agent.weights} == {"float32"}
    assert agent.evaluate(Aim, 50, seed=0)["episode_return"] > -0.05
    agent.export(tmp_path / "a.tflite", min_agreement=1)
    assert agent.export_report.max_error < 1e-6
