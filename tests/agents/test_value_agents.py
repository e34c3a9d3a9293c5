"""DQN and C51."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from keras import ops

import tfrl
from tests.probes import Catch, Constant, Counter
from tests.roster import assert_same, differ, small
from tfrl import backend
from tfrl.backend.batch import Batch

BOTH = pytest.mark.parametrize("algorithm", ["dqn", "c51"])
MASKED = tfrl.Spaces(Dict(action_mask=MultiBinary(3), x=Box(0, 1, (1,))), Discrete(3))


def with_outputs(agent, online, target):
    """Makes the policy and its target weights give these outputs for every observation."""
    for bias in target, online:
        agent.target.copy()
        agent.policy.set_weights([*map(np.zeros_like, agent.policy.get_weights()[:-1]), np.ravel(bias)])
    return agent


def one_step(legal_next, reward=1.0, discount=0.5):
    observations = [{"action_mask": np.int32([legal]), "x": np.float32([[0]])} for legal in ([1, 1, 1], legal_next)]
    fields = {"actions": np.int32([0]), "rewards": np.float32([reward]), "discounts": np.float32([discount])}
    return Batch(observations=observations[0], next_observations=observations[1], **fields).map(ops.convert_to_tensor)


@pytest.mark.backends
@pytest.mark.parametrize(
    ("double_q", "legal", "next_value"),
    [(True, [1, 1, 1], 10), (False, [1, 1, 1], 30), (True, [1, 1, 0], 20), (False, [0, 1, 1], 20)],
)
def test_dqns_target_takes_the_best_legal_action(double_q, legal, next_value):
    agent = with_outputs(small("dqn", MASKED, double_q=double_q), online=[1, 2, 3], target=[30, 20, 10])
    loss, _ = agent.compute_loss(one_step(legal))
    assert float(loss) == pytest.approx((1 - (1 + 0.5 * next_value)) ** 2 / 2)


@pytest.mark.backends
@pytest.mark.parametrize(("double_q", "wanted"), [(True, [0.5, 0.5, 0]), (False, [0, 0.5, 0.5])])
def test_c51s_target_takes_the_best_legal_action(double_q, wanted):
    agent = small("c51", MASKED, double_q=double_q, atoms=3, v_min=-1, v_max=1)
    lowest, middle, highest = 50 * np.eye(3)
    predicted = np.log([0.5, 0.3, 0.2])
    with_outputs(agent, online=[predicted, middle, highest], target=[highest, lowest, highest + 1])
    loss, _ = agent.compute_loss(one_step([1, 1, 0], reward=0.0))
    assert float(loss) == pytest.approx(-np.dot(wanted, predicted))


class Coin(Constant):
    """One step. Action 1 pays 4 three times in ten and otherwise -2, which is worse on average than action 0's 0."""

    def step(self, action):
        return self.observe(), action * (4.0 if self.np_random.random() < 0.3 else -2.0), True, False, {}


@pytest.mark.backends
def test_c51_learns_the_distribution_of_a_reward():
    agent = small("c51", Coin(), epsilon=1.0, learning_rate=tfrl.schedules.Linear(3e-2, 0, 8000), replay_size=8000)
    agent.fit(Coin, 8000, verbose=0)
    distribution = agent.policy.value_distribution([[1, 1]])
    probs = np.array([distribution.prob(np.float32(value))[0] for value in (-2, 0, 4)]).T
    np.testing.assert_allclose(probs, [[0, 1, 0], [0.7, 0, 0.3]], atol=0.03)
    np.testing.assert_allclose(agent.policy.q_values([[1, 1]]), distribution.mean(), atol=1e-5)
    assert agent.act([1, 1]) == 0


def test_so_does_it_on_a_support_of_its_own():
    agent = small(
        "c51",
        Coin(),
        v_min=None,
        v_max=None,
        atoms=5,
        replay_size=8000,
        epsilon=1.0,
        learning_rate=3e-2,
        final_decay=True,
    )
    agent.fit(Coin, 8000, verbose=0)
    distribution, unit = agent.policy.value_distribution([[1, 1]]), float(agent.value_unit)
    found = unit * np.array([distribution.mean()[0], distribution.stddev()[0]])
    np.testing.assert_allclose(found, [[0, -0.2], [0, 7.56**0.5]], atol=0.3)


@pytest.mark.verify
@pytest.mark.parametrize(("algorithm", "settings"), [("dqn", {"dueling": True}), ("c51", {"v_min": -1, "v_max": 1})])
def test_it_learns_from_stacked_pixels(algorithm, settings):
    def make():
        return gym.wrappers.FrameStackObservation(Catch(), 2)

    options = {"network": None, "normalize_observations": False, "batch_size": 32, "n_step": 1, **settings}
    agent = small(algorithm, make, **options)
    agent.fit(make, 4000, verbose=0)
    assert agent.evaluate(make, 100, seed=0)["episode_return"] > 0.9


@pytest.mark.backends
def test_c51_tells_apart_values_that_float32_cannot():
    """A trained agent's mass is nearly all on the top atom, and there each runtime would round a tie its own way."""
    logits = np.zeros((3, 51))
    logits[:, -1] = 25, 25.2, 25.1
    agent = with_outputs(small("c51", MASKED, atoms=51, v_min=-100, v_max=100), logits, logits)
    observation = {"action_mask": [1, 1, 1], "x": [0.0]}
    assert np.ptp(np.array(agent.policy.q_values({key: [part] for key, part in observation.items()}))) == 0
    assert agent.act(observation) == 1


def test_c51_refuses_a_given_support_at_whose_end_the_targets_pile_up():
    agent = small("c51", Constant(), v_min=-2, v_max=2, gamma=0.9)
    assert agent.fit(lambda: Constant(1), 1024, verbose=0).history["clipped_targets"][-1] == 0
    with pytest.raises(tfrl.InputError, match=r"beyond its support, \[-2, 2\].* without v_min, v_max"):
        agent.fit(lambda: Constant(50), 2048, verbose=0)


def test_samples_are_epsilon_greedy_over_legal_actions_and_follow_the_schedule(tmp_path):
    agent = with_outputs(small("dqn", MASKED, epsilon=tfrl.schedules.Linear(1, 0.2, 100)), [1, 2, 3], [0, 0, 0])
    observations = {"action_mask": np.tile([1, 1, 0], (4000, 1)), "x": np.zeros((4000, 1))}

    def shares(actor):
        return np.bincount(actor.act_batch(observations, deterministic=False, seed=0)[0], minlength=3) / 4000

    assert shares(agent) == pytest.approx([0.5, 0.5, 0], abs=0.02)
    agent.set_env_steps(100)
    agent.save(tmp_path / "agent.keras")
    for actor in (
        agent,
        tfrl.load(tmp_path / "agent.keras"),
        tfrl.runtime.load(agent.export(tmp_path / "policy.tflite")),
    ):
        assert shares(actor) == pytest.approx([0.1, 0.9, 0], abs=0.02)
    assert shares(tfrl.load(tmp_path / "agent.keras", epsilon=0)).tolist() == [0, 1, 0]
    assert np.array(agent.policy.distribution(observations).probs_parameter())[0] == pytest.approx([0.1, 0.9, 0])
    assert agent.value(observations)[0] == 2


def test_dueling_values_average_to_the_states_value():
    agent = small("dqn", Counter(), dueling=True)
    outputs, observations = agent.policy.head.parts[0].outputs, np.float32([[1, 2], [3, 4]])
    by_state = outputs.by_state(agent.policy.features(observations))
    np.testing.assert_allclose(
        np.mean(agent.policy.q_values(observations), axis=1), np.array(by_state)[:, 0], atol=1e-6
    )


def test_weights_and_pixel_statistics_come_in_from_elsewhere():
    spaces = tfrl.Spaces(Box(0, 255, (4, 84, 84), "uint8"), Discrete(4))
    random = np.random.default_rng(0)
    shapes = [
        (8, 8, 4, 32),
        (32,),
        (4, 4, 32, 64),
        (64,),
        (3, 3, 64, 64),
        (64,),
        (3136, 512),
        (512,),
        (512, 204),
        (204,),
    ]
    weights = [random.normal(0, 0.05, shape).astype("float32") for shape in shapes]
    plain, normalized = tfrl.C51(spaces), tfrl.C51(spaces, normalize_observations=True)
    plain.policy.set_weights(weights)
    normalized.policy.set_weights(normalized.policy.normalizer.get_weights() + weights)
    normalized.policy.normalizer.set(np.reshape([0, 10, 20, 30], (4, 1, 1)), 255**2)
    pixels = random.integers(200, size=(2, 4, 84, 84))
    brighter = pixels + np.reshape([0, 10, 20, 30], (4, 1, 1))
    np.testing.assert_allclose(normalized.policy.q_values(brighter), plain.policy.q_values(pixels), atol=1e-3)
    for wrong, message in (pixels / 255, "holds fractions"), (np.moveaxis(pixels, 1, -1), r"shape \(84, 84, 4\)"):
        with pytest.raises(tfrl.InputError, match=message):
            plain.policy.q_values(wrong)
    with pytest.raises(tfrl.InputError, match=r"mean has shape \(3,\), but must fit the shape \(4, 84, 84\)"):
        normalized.policy.normalizer.set([1, 2, 3], 1)


@BOTH
@pytest.mark.parametrize("space", [Box(-1, 1, (2,)), MultiDiscrete([2, 2]), Dict(a=Discrete(2))], ids=str)
def test_other_actions_than_discrete_are_refused(algorithm, space):
    with pytest.raises(
        tfrl.InputError, match=f"action_space is .*, but {algorithm.upper()} needs Discrete. Use SAC, TD3 or PPO"
    ):
        small(algorithm, tfrl.Spaces(Discrete(2), space))


class TestTheOffPolicyLoop:
    def test_the_counts_of_gradient_steps_and_target_copies(self):
        agent = small("dqn", Counter(), warmup_steps=20, update_every=5, updates_per_step=0.3, target_update_every=50)
        first = agent.get_weights()[3:]
        with pytest.warns(UserWarning, match="Nothing will be learned in these 15 steps"):
            history = agent.fit(Counter(), 15, verbose=0).history
        assert np.isfinite(history["loss"]).all()
        assert_same(first, agent.get_weights()[3:])  # Only the normaliser has changed.
        for total, copied in (45, False), (50, True), (55, False), (100, True):
            agent.fit(Counter(), total - agent.env_steps, verbose=0)
            assert int(agent.optimizer.iterations.numpy()) == int(total * 0.3) - 4
            assert differ(agent.target.get_weights(), agent.policy.get_weights()[3:]) != copied

    @pytest.mark.backends
    def test_a_soft_update_follows_each_gradient_step(self):
        agent = small("dqn", Counter(), warmup_steps=0, update_every=4, target_update_every=1, tau=0.25)
        agent.policy.set_weights([weight + 1 for weight in agent.policy.get_weights()])
        before = agent.policy.get_weights()[3:]
        agent.fit(Counter(), 4, verbose=0)
        for target, old, new in zip(agent.target.get_weights(), before, agent.policy.get_weights()[3:], strict=True):
            np.testing.assert_allclose(target, 0.75 * old + 0.25 * new, atol=1e-6)

    def test_a_new_agent_warms_up_at_random_and_a_loaded_one_with_its_policy(self, tmp_path):
        agent = small("dqn", Counter(), warmup_steps=512, epsilon=0, learning_rate=0)
        agent.fit(Counter, 512, verbose=0)
        assert agent.replay.to_episodes().actions.mean() == pytest.approx(0.5, abs=0.1)
        with_outputs(agent, [0, 1], [0, 1]).save(tmp_path / "agent.keras")
        loaded = tfrl.load(tmp_path / "agent.keras", replay_size=1000)
        with pytest.warns(UserWarning, match="needs 512 more"):
            loaded.fit(Counter, 448, verbose=0)
        assert (loaded.replay.to_episodes().actions.tolist(), loaded.replay.capacity) == ([1] * 448, 1000)
        assert loaded.optimizer.iterations.numpy() == agent.optimizer.iterations.numpy()
        loaded.replay.add(agent.replay.to_episodes())
        loaded.fit(Counter, 64, verbose=0)
        assert loaded.optimizer.iterations.numpy() == agent.optimizer.iterations.numpy() + 16

    def test_a_buffer_that_cannot_fit_is_refused_before_any_step(self):
        env = Counter()
        with pytest.raises(tfrl.InputError, match=r"10,000,000,000,000 steps needs 520,000\.0 GB.* Set replay_size"):
            small("dqn", env, replay_size=1e13).fit(env, 100)
        assert env.steps == 0


@pytest.mark.parametrize("dueling", [False, True])
def test_many_actions_have_the_outputs_values_and_gradients_of_the_whole_last_layer(dueling):
    policy = tfrl.C51(tfrl.Spaces(Box(-1, 1, (2,)), Discrete(700)), network=4, dueling=dueling).policy
    random, layer, choices = np.random.default_rng(0), policy.value_head().outputs, np.int32([699, 0, 5, 5])
    layer.set_weights([random.normal(size=each.shape) for each in layer.weights])
    features, weights = (ops.array(random.normal(size=shape), "float32") for shape in [(4, 4), (4, 51)])

    def results(outputs):
        loss = lambda: (ops.sum(weights * outputs()), {})  # noqa: E731
        return [outputs(), *backend.gradients(loss, layer.weights, layer.weights)[0]]

    whole = results(lambda: tfrl.ops.chosen(layer(features), choices))
    for ours, theirs in zip(results(lambda: layer.of_choices(features, choices)), whole, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    values = np.array(ops.softmax(layer(features))) @ policy.support
    np.testing.assert_allclose(policy.value_head().values(features), values, atol=1e-3)


@pytest.mark.verify
def test_the_update_of_many_actions_converts_for_a_device(tmp_path):
    agent = small("c51", tfrl.Spaces(Box(-1, 1, (2,)), Discrete(400)))
    assert tfrl.runtime.load(agent.export(tmp_path / "policy.tflite", trainable=True)).act([0, 1]) == agent.act([0, 1])
