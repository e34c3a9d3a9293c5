"""What `make test` asks of every agent, the imitators included. Each agent is compiled once for all of these."""

import numpy as np
import pytest

import tfrl
from tests.conformance.conftest import probes_for
from tests.probes import Constant, Counter
from tests.roster import SMALL, assert_same, differ, forget_replay, small, smooth_network, state_of

OBSERVATIONS = np.float32([[0, 0], [1, 1], [3, 4]])


@pytest.fixture(scope="module", params=SMALL)
def first_state(request, tmp_path_factory):
    """GAIL's discriminator stays at even odds, so that it learns the env's own rewards as the others do."""
    name, path = request.param, tmp_path_factory.mktemp("core") / "first.weights.h5"
    settings = {"bc": {}, "gail": {"gamma": 0.9, "discriminator_learning_rate": 0, "env_reward_weight": 1}}
    settings["bandit"] = settings["flowbc"] = {}
    with probes_for(name):
        agent = small(name, Counter(), **smooth_network(name), **settings.get(name, {"gamma": 0.9}))
        agent.save_weights(path)
        yield agent, path


@pytest.fixture
def agent(first_state):
    agent, path = first_state
    agent.load_weights(path)
    forget_replay(agent)
    return agent


def train(agent, env, steps):
    """The imitators get episodes of the same env that end in the same way, with actions that alternate."""
    if not isinstance(agent, tfrl.BC | tfrl.FlowBC | tfrl.GAIL | tfrl.IQL):
        return agent.fit(env, steps, num_envs=2, verbose=0).history
    played = tfrl.record(agent, env, 4, seed=0)
    if isinstance(agent, tfrl.IQL):
        played.actions = np.arange(len(played)) % 2
        return agent.fit(played, 3 if steps < 1000 else 40, verbose=0).history
    shown = tfrl.Episodes(
        played.observations, np.arange(len(played)) % 2, None, played.terminations, played.truncations
    )
    if isinstance(agent, tfrl.BC | tfrl.FlowBC):
        return agent.fit(shown, 3, verbose=0).history
    return agent.fit(env, steps, num_envs=2, demonstrations=shown, verbose=0).history


@pytest.mark.parametrize(
    ("ending", "length", "value"),
    [((False, True), 5, 10.0), pytest.param((True, False), 1, 1.0, marks=pytest.mark.verify), ((True, True), 1, 1.0)],
    ids=["truncation bootstraps", "termination does not", "both is termination"],
)
def test_value_of_a_constant_reward(agent, ending, length, value):
    if isinstance(agent, tfrl.BC | tfrl.FlowBC):
        train(agent, lambda: Constant(length, ending), None)
        assert agent.env_steps == 3 * 4 * length  # It learns from an episode's last step, however that ended.
        with pytest.raises(tfrl.InputError, match="BC learns no values"):
            agent.value([[1, 1]])
    elif isinstance(agent, tfrl.Bandit):
        train(agent, lambda: Constant(length, ending), 300)
        assert agent.value([[1, 1]])[0] == pytest.approx(1, rel=0.03)  # It never looks beyond a step.
    else:
        train(agent, lambda: Constant(length, ending), 8000)
        assert agent.value([[1, 1]])[0] == pytest.approx(value, rel=0.03)


def test_the_same_seed_and_steps_give_the_same_agent_and_finite_logs(agent, first_state):
    before, history, after = state_of(agent), train(agent, Counter, 256), state_of(agent)
    agent.load_weights(first_state[1])
    forget_replay(agent)
    train(agent, Counter, 256)
    assert_same(state_of(agent), after)
    assert differ(before, after)
    assert all(len(figures) == len(history["loss"]) and np.isfinite(figures).all() for figures in history.values())
    assert history["gradient_steps"][-1] == int(agent.optimizer.iterations.numpy()) > 0


def test_a_loaded_agent_has_the_same_state_and_actions(agent, tmp_path):
    train(agent, Counter, 256)
    agent.save(tmp_path / "agent.keras")
    loaded = tfrl.load(tmp_path / "agent.keras")
    assert (type(loaded), loaded.env_steps, loaded.get_config()) == (type(agent), agent.env_steps, agent.get_config())
    assert_same(state_of(loaded), state_of(agent))
    assert_same(*(each.act_batch(OBSERVATIONS, deterministic=False, seed=0)[:1] for each in (loaded, agent)))


def test_the_export_acts_and_samples_as_the_agent_does(agent, tmp_path):
    train(agent, Counter, 256)
    actor, observations = tfrl.runtime.load(agent.export(tmp_path / "policy.tflite")), OBSERVATIONS.repeat(20, axis=0)
    for deterministic in True, False:
        found, wanted = (
            each.act_batch(observations, deterministic=deterministic, seed=0)[0] for each in (actor, agent)
        )
        np.testing.assert_allclose(found, wanted, atol=1e-5)
