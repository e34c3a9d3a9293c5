"""Costs are summed wherever an env gives them, and `cost_limit` bounds their mean."""

import itertools
import re
import warnings

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import tfrl
from tests.envs.relay import SHIFTS, Relay
from tests.probes import Counter
from tests.roster import assert_same, small, state_of, under_verify
from tfrl.agents.limits import Multiplier
from tfrl.cli import main
from tfrl.cli.callbacks import SaveBest
from tfrl.export.check import Mismatch, Returns

pytestmark = pytest.mark.filterwarnings("ignore:This run")


class Toll(gym.Env):
    """Four steps, each of which pays its action from 0 to 1, and costs `unit` times as much."""

    observation_space = Box(0, 4, (1,))

    def __init__(self, unit=1.0, key="cost", choices=False):
        self.unit, self.key, self.action_space = unit, key, Discrete(2) if choices else Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.float32([0]), {}

    def step(self, action):
        effort, self.steps = np.asarray(action).item(), self.steps + 1
        return np.float32([self.steps]), effort, False, self.steps == 4, {self.key: self.unit * effort}


class Closed(Toll):
    """It terminates. After a truncation, a critic would have to guess the value of a step that it never sees."""

    def step(self, action):
        observation, reward, _, is_over, info = super().step(action)
        return observation, reward, is_over, False, info


class Flat:
    def __init__(self, effort):
        self.act, self.reset = lambda _: np.float32([effort]), lambda: None


def vector(mode):
    return lambda: gym.vector.SyncVectorEnv([lambda: Toll(3)] * 2, autoreset_mode=mode)


@pytest.fixture(scope="module")
def trained():
    agent = small("ppo", Toll, cost_limit=1)
    return agent, agent.fit(Toll, 8192, epochs=8, validation_env=Toll, verbose=0).history


def test_evaluate_and_record_sum_the_costs_of_each_episode(tmp_path):
    scores = tfrl.evaluate(Flat(0.5), Toll(3), 2, info_keys=["cost"])
    assert (scores["episode_cost"], scores["episode_costs"], scores["cost"]) == (6, [6, 6], 1.5)
    tfrl.record(Flat(0.5), Toll(3, "heat"), 2, cost_key="heat").save(tmp_path / "steps.npz")
    episodes = tfrl.Episodes.load(tmp_path / "steps.npz")
    assert (episodes.costs.tolist(), episodes[1].episode_costs.tolist()) == ([1.5] * 8, [6])
    plain = tfrl.record(Flat(0.5), Toll(3, "heat"), 1)
    assert plain.costs is None and "episode_cost" not in tfrl.evaluate(Flat(0.5), Toll(3, "heat"))
    np.testing.assert_array_equal(tfrl.Episodes.concatenate([episodes, plain]).episode_costs, [6, 6, np.nan])
    with pytest.raises(tfrl.InputError, match=r"info\['haet'\] is missing"):
        tfrl.evaluate(Flat(0.5), Toll(3, "heat"), cost_key="haet")


def test_a_cost_that_is_no_number_is_left_alone_unless_it_is_limited(trained):
    assert "episode_cost" not in tfrl.evaluate(Flat(1), Toll(np.ones(2)))
    for env, found in (Toll(np.ones(2)), r"is \["), (Toll(np.nan), "is nan"), (Toll(key="heat"), "is missing"):
        with pytest.raises(tfrl.InputError, match=rf"info\['cost'\] {found}.*cost_key"):
            trained[0].fit(env, 100, num_envs=1, verbose=0)


def test_checkpoints_that_would_ignore_the_limit_are_refused():
    with pytest.raises(tfrl.InputError, match="over cost_limit"):
        small("td7", Toll, cost_limit=1, checkpoints=True, update_every="episode")


def test_costs_that_a_vector_env_would_cut_to_whole_numbers_are_refused():
    class Excess(Toll):
        def step(self, action):
            *outcome, info = super().step(action)
            return *outcome, {"cost": max(0, info["cost"] - 0.5)}

    envs = gym.vector.SyncVectorEnv([Excess] * 2)
    with pytest.raises(tfrl.InputError, match=r"float\(cost\)"):
        small("ppo", envs, cost_limit=1).fit(envs, 64, verbose=0)


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_a_vector_env_gives_the_same_sums(trained, mode):
    scores = tfrl.evaluate(trained[0], vector(mode), 4, deterministic=False, seed=0)
    np.testing.assert_allclose(scores["episode_costs"], np.multiply(3, scores["episode_returns"]))


@pytest.mark.verify
@pytest.mark.backends
@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_compiled_env_gives_its_costs_to_the_logs_and_the_critic(algorithm):
    from tests.envs.pure import Countdown

    agent = small(algorithm, env := Countdown(), cost_limit=1, cost_key="length")
    history = agent.fit(env, 512, epochs=1, max_episode_steps=2, info_keys=["length"], verbose=0).history
    assert history["episode_cost"] == pytest.approx(np.multiply(2, history["length"]))
    assert agent.cost_model.multiplier.value.numpy() > 1.5 and history["cost_loss"][0] > 0
    with pytest.raises(tfrl.InputError, match=r"info\['cost'\] is missing"):
        small(algorithm, env, cost_limit=1).fit(env, 512, verbose=0)


@pytest.mark.verify
@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_each_agent_of_a_team_has_its_own_costs(algorithm):
    """The cost is the time after the step, and the three agents work at different times."""
    agent = small(algorithm, Relay, cost_limit=1, cost_key="time")
    sums = {name: sum(range(start + 1, stop + 1)) for name, (start, stop, _) in SHIFTS.items() if start < stop}
    assert {name: own["episode_cost"] for name, own in agent.evaluate(Relay, 1)["by_agent"].items()} == sums
    history = agent.fit(Relay, 512, epochs=1, verbose=0).history
    assert history["episode_cost"][0] == pytest.approx(np.mean(list(sums.values())), rel=0.15)


def test_ppo_earns_what_the_limit_allows_and_no_more(trained):
    history = trained[1]
    np.testing.assert_allclose(history["episode_cost"], history["episode_return"])
    assert history["episode_cost"][0] > 1.3 > history["episode_cost"][-1] > 0.5


@pytest.mark.parametrize("algorithm", under_verify("ppo", "a2c", "sac", "td3"))
def test_the_units_of_the_costs_change_nothing(algorithm):
    actions = []
    for unit in 2.0**-10, 2.0**10:
        agent = small(algorithm, Toll, cost_limit=unit, cost_key="heat")
        history = agent.fit(lambda unit=unit: Closed(unit, "heat"), 4096, epochs=2, verbose=0).history
        actions.append(agent.predict(np.float32([[0], [3]])))
    np.testing.assert_allclose(*actions, atol=1e-3)
    assert history["cost_multiplier"][-1] != 1 and actions[0].mean() < 0.4  # It starts at 0.5.


@pytest.mark.verify
@pytest.mark.backends
@pytest.mark.parametrize(
    ("algorithm", "choices", "options"),
    [
        ("ppo", True, {"memory": keras.layers.GRUCell(4), "sequence_length": 4}),
        ("a2c", True, {"share_network": True}),
        ("sac", True, {"prioritized": True, "n_step": 3}),
        ("sac", False, {"memory": keras.layers.GRUCell(4), "sequence_length": 4, "burn_in": 2}),
        ("td3", False, {"smoothness": 0.01}),
        ("td7", False, {}),
    ],
)
def test_the_families_spend_less_under_a_limit(algorithm, choices, options):
    agent = small(algorithm, lambda: Toll(choices=choices), cost_limit=1, **options)
    history = agent.fit(lambda: Closed(choices=choices), 16384, verbose=0).history
    assert np.mean(history["episode_cost"][5:]) < 1.5  # Without a limit, it is nearly 4.


def test_the_multiplier_counts_a_rare_large_cost_in_full():
    multiplier = Multiplier()
    for cost in [*[0] * 9, 12] * 20:
        multiplier.follow(np.array([cost]), 0.5)
    assert multiplier.value.numpy() > 3
    for _ in range(100):
        multiplier.follow(np.zeros(1), 4)
    assert multiplier.value.numpy() == 0


def test_an_off_policy_multiplier_answers_one_dear_episode_gently():
    rises = []
    for algorithm in "sac", "ppo":
        multiplier = small(algorithm, Toll, cost_limit=1).cost_model.multiplier
        multiplier.follow(np.ones(200), 0)
        multiplier.follow(np.array([1.5]), 0)
        rises.append(multiplier.value.numpy() - 1)
    assert 0 < 3 * rises[0] < rises[1]


def test_an_export_may_not_cost_more_than_both_the_limit_and_the_agent(tmp_path):
    agent, env = small("ppo", Toll, cost_limit=3, cost_key="heat"), Toll(1, "heat")
    agent.export(tmp_path / "policy.tflite", validation_env=env, validation_episodes=2)
    costs = agent.export_report.info["episode_cost"]
    assert costs["export"] == pytest.approx(costs["agent"]) and 1 < costs["agent"] < 3
    returns = Returns(agent, env, 2, ())
    assert returns.compare(Flat(0.75))["info"]["episode_cost"]["export"] == 3
    with pytest.raises(Mismatch, match=r"cost is 4, where the agent's is [12]\S* and cost_limit is 3"):
        returns.compare(Flat(1))
    assert Returns(agent, Toll(10, "heat"), 2, ()).compare(agent)["info"]["episode_cost"]["export"] > 10
    assert Returns(agent, Toll(1, "other"), 2, ()).compare(Flat(1))["info"] == {}


def test_the_multiplier_is_saved_and_the_limit_may_move_but_not_go(trained, tmp_path):
    agent = trained[0]
    agent.save(tmp_path / "agent.keras")
    loaded = tfrl.load(tmp_path / "agent.keras", cost_limit=2)
    assert_same(*([*state_of(each), *each.cost_model.optimizer.variables] for each in (agent, loaded)))
    assert loaded.cost_limit == 2 and loaded.cost_model.multiplier.value.numpy() not in (0, 1)
    with pytest.raises(tfrl.InputError, match="neither gain nor lose"):
        tfrl.load(tmp_path / "agent.keras", cost_limit=None)
    with pytest.raises(tfrl.InputError, match="cannot learn with cost_limit"):
        agent.export(tmp_path / "policy.tflite", trainable=True)
    for algorithm in tfrl.IMPALA, tfrl.DQN:
        with pytest.raises(tfrl.InputError, match="no setting 'cost_limit'"):
            algorithm(Counter(), cost_limit=1)


@pytest.mark.verify
def test_a_backup_brings_back_the_multiplier_and_the_costs_in_the_buffer(tmp_path):
    agents = [small("sac", Toll, cost_limit=1) for _ in range(2)]
    for agent in agents:
        agent.fit(Toll, 512, callbacks=[tfrl.callbacks.Backup(tmp_path, keep=True)], verbose=0)
    assert_same(*map(state_of, agents))
    episodes = agents[1].replay.to_episodes()
    assert agents[1].cost_model.multiplier.value.numpy() != 1 and np.array_equal(episodes.costs, episodes.rewards)


@pytest.mark.parametrize("algorithm", under_verify("ppo", "sac"))
def test_update_needs_costs_and_moves_the_multiplier(algorithm):
    agent = small(algorithm, Toll, cost_limit=0.1)
    with pytest.raises(tfrl.InputError, match="cost of every step"):
        agent.update(tfrl.record(agent, Toll(key="heat"), 32, deterministic=False))
    agent.update(tfrl.record(agent, Toll, 32, deterministic=False))
    assert agent.cost_model.multiplier.value.numpy() > 1.5


def test_the_best_agent_is_the_best_within_the_limit(trained, tmp_path):
    def kept(*epochs):
        saver, exporter = SaveBest(tmp_path / f"{len(epochs)}.keras"), tfrl.callbacks.ExportBest(tmp_path / "p.tflite")
        stopper, calls = tfrl.callbacks.StopAtReturn(5), itertools.count()
        saver.keep = lambda _: next(calls) >= 0
        saver.standing = exporter.standing = lambda: None
        for callback in saver, stopper, *[exporter] * all(cost > 1 for _, cost in epochs):
            callback.set_model(trained[0])
            callback.set_params({"scores": True, "validates": True})
            for epoch, (score, cost) in enumerate(epochs):
                callback.on_epoch_end(epoch, {"val_episode_return": score, "val_episode_cost": cost})
        assert stopper.stopped_epoch is None and not exporter.paths
        return saver.summary({"env_steps": []}, 7)

    assert "within the limit: 2.0" in kept((9, 3), (1, 0), (2, 1), (8, 1.1))
    assert "No epoch met the cost limit of 1. The agent with the lowest cost was kept: 2 " in kept(
        (9, 3), (1, 2), (9, 4)
    )


def test_a_run_that_never_met_the_limit_says_so(trained, capsys):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trained[0].fit(lambda: Toll(1000), 256, verbose=2)
    assert "never met cost_limit=1: its lowest episode_cost was" in str(caught[-1].message)
    assert ", cost " in capsys.readouterr().out


@pytest.mark.verify
def test_the_command_line_trains_under_a_limit_and_prints_costs(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(gym.registry, "Toll-v0", gym.envs.registration.EnvSpec("Toll-v0", Toll))
    assert main(["train", "ppo", "Toll-v0", "--steps", "4096", "--set", "cost_limit=4", "--out", "run"]) == 0
    assert "within the limit" in capsys.readouterr().out
    for command in ["evaluate", "run/policy.tflite", "Toll-v0"], ["record", "run/agent.keras", "Toll-v0", "shown.npz"]:
        assert main(command) == 0
        assert "Mean cost of an episode" in capsys.readouterr().out
    assert main(["train", "bc", "Toll-v0", "--demonstrations", "shown.npz", "--epochs", "2", "--out", "clone"]) == 0
    options = ["--demonstrations", "shown.npz", "--policy", "clone/agent.keras", "--set", "cost_limit=1e-9"]
    assert main(["train", "sac", "Toll-v0", "--steps", "1100", *options]) == 1
    assert "No epoch met the cost limit" in capsys.readouterr().out


@pytest.mark.verify
def test_a_study_marks_the_seeds_that_are_over_the_limit(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = gym.envs.registration.EnvSpec("Toll-v0", Toll, kwargs={"key": "heat"})
    monkeypatch.setitem(gym.registry, "Toll-v0", spec)
    settings = ["--set", "cost_limit=1e-3", "--set", "cost_key=heat", "--jobs", "1"]  # Only this process has the env.
    assert main(["train", "ppo", "Toll-v0", "--steps", "256", "--seeds", "2", "--test-episodes", "2", *settings]) == 0
    found = re.findall(r"seed \d: (.*), at a cost of (.*), which is over the limit", capsys.readouterr().out)
    np.testing.assert_allclose(*np.array(found, float).reshape(2, 2).T, rtol=1e-3)
