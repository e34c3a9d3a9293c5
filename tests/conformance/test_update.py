"""Every agent learns from steps that the caller collected."""

import keras
import numpy as np
import pytest

import tfrl
from tests.probes import Aim, Constant, Pick
from tests.roster import BOX_ONLY, DISCRETE_ONLY, SQUASHING, assert_same, small


@pytest.mark.backends
def test_it_learns_from_any_number_of_steps_without_compiling_again(algorithm, monkeypatch):
    env = Pick() if algorithm in DISCRETE_ONLY else Aim(0, 1000)
    spaces = tfrl.Spaces(env.observation_space, env.action_space)
    # With no random steps to start from, a higher rate than TD7's default can leave its policy stuck at a bound.
    settings = {"learning_rate": 3e-4, "network": (64, 64)} if algorithm == "td7" else {}
    if algorithm not in SQUASHING:  # After a Keras layer, those agents' critics would add two layers of 256.
        settings["network"] = keras.layers.Dense(16, "tanh")
    agent = small(algorithm, spaces, batch_size=64, **settings)
    observations = [env.reset(seed=seed)[0] for seed in range(256)]

    def update(steps):
        actions = agent.act_batch(observations, deterministic=False)[0][:steps]
        rewards = []
        for seed, action in enumerate(actions):
            env.reset(seed=seed)
            rewards.append(env.step(action)[1])
        return agent.update(tfrl.Episodes(observations[:steps], actions, rewards, terminations=[True] * steps))

    update(30)
    lengths = range(256, 136, -2)
    with monkeypatch.context() as patch:  # Compiled code does not run a layer's Python.
        patch.setattr(keras.layers.Dense, "call", lambda *_, **__: pytest.fail("A layer was traced again."))
        logs = [update(steps) for steps in lengths]
    assert logs[-1]["env_steps"] == agent.env_steps == 30 + sum(lengths)
    assert np.isfinite([each["loss"] for each in logs]).all()
    assert agent.evaluate(env, 50, seed=1000)["episode_return"] > -0.05  # Ignoring the observation gets -0.25.


def test_an_episode_without_its_final_observation_is_not_taken_for_terminated(algorithm):
    agent = small(algorithm, Constant(), gamma=0.9, normalize_observations=False)
    steps = 253
    for _ in range(60):
        actions = agent.act_batch(np.ones((steps, 2)), deterministic=False)[0]
        agent.update(tfrl.Episodes(np.ones((steps, 2)), actions, np.ones(steps), None, np.arange(steps) % 5 == 4))
    assert agent.value([[1, 1]])[0] == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": None}, "have no rewards"),
        ({"rewards": [1, np.nan]}, "reward at step 1 is unknown"),
        ({"observations": np.ones((2, 3))}, r"observation has shape \(3,\), but its space is Box"),
        ({"observations": [[1, 1], [1, np.inf]]}, "NaN or infinity in row 1"),
        ({"actions": [0, 2]}, r"action is 2 in row 1, which is not in Discrete\(2\)"),
        ({"truncations": [True, True]}, "Give final_observations"),
    ],
)
def test_bad_episodes_are_refused_before_they_reach_a_weight(algorithm, change, message):
    if algorithm in BOX_ONLY and "actions" in change:
        change, message = {"actions": [0, np.nan]}, "NaN or infinity in row 1"
    agent = small(algorithm, Constant())
    before = agent.get_weights()
    fields = {"observations": np.ones((2, 2)), "actions": [0, 1], "rewards": [1, 1]}
    with pytest.raises(tfrl.InputError, match=message):
        agent.update(tfrl.Episodes(**fields | change))
    assert_same(before, agent.get_weights())
    assert agent.env_steps == agent.optimizer.iterations.numpy() == 0
