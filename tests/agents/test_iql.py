"""IQL on logs whose values are known, and the agents that take their spaces from a log."""

import keras
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import tfrl
from tests.agents.test_distillation import Rule
from tests.agents.test_privileged import WHOLE, Tip
from tests.evaluation.test_estimate import corridor
from tests.roster import assert_same, small, state_of
from tfrl.cli import main

pytestmark = pytest.mark.backends


@pytest.mark.verify
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-4, 0), (1e5, -1e7)], ids=str)
def test_it_improves_on_one_endless_run_whatever_the_units_of_its_rewards(scale, shift):
    log = corridor(2000, ends=False)
    log.rewards = scale * log.rewards + shift
    agent = small("iql", log, gamma=0.5, expectile=0.99, min_minibatches=200)
    agent.fit(log, 8, verbose=0)
    assert agent.predict(np.arange(5)).tolist() == [1] * 5
    best = [sum(min(place + step, 4) * 0.5**step for step in range(30)) for place in range(5)]
    assert (agent.value(np.arange(5)) - 2 * shift) / scale == pytest.approx(best, abs=0.15)


@pytest.mark.parametrize(("terminates", "value"), [(False, 10), (True, (1 - 0.9**4) / 0.1)])
def test_a_cut_off_episode_goes_on_in_its_value_and_a_terminated_one_does_not(terminates, value):
    steps, ends = np.arange(400) % 4, np.arange(400) % 4 == 3
    seen = steps if terminates else 0 * steps
    log = tfrl.Episodes(seen, np.arange(400) // 4 % 2, np.ones(400), ends & terminates, ends & (not terminates))
    agent = small("iql", log, gamma=0.9, min_minibatches=200, network=(32, 32), final_decay=True)
    agent.fit(log, 6, verbose=0)
    assert agent.value([0])[0] == pytest.approx(value, abs=0.05)


@pytest.mark.verify
def test_a_masked_hybrid_action_is_learned_exported_and_resumed(tmp_path):
    random, count = np.random.default_rng(0), 3000
    masks = np.where(random.random((count, 1)) < 0.5, [1, 1, 1], [1, 1, 0])
    actions = {"tool": random.integers(masks.sum(axis=1)), "force": random.uniform(0, 10, (count, 1))}
    seen = {"x": random.uniform(3, 7, (count, 1)), "action_mask": masks}
    rewards = actions["tool"] - abs(actions["force"] - seen["x"])[:, 0] / 2
    spaces = tfrl.Spaces(Dict(x=Box(0, 10), action_mask=MultiBinary(3)), Dict(tool=Discrete(3), force=Box(0, 10)))
    log = tfrl.Episodes(seen, actions, rewards, np.ones(count, bool), spaces=spaces)

    def run(agent, epochs):
        callbacks = [tfrl.callbacks.Backup(tmp_path / f"backup{epochs}", keep=True)]
        return agent.fit(log, epochs, validation_split=0.2, callbacks=callbacks, verbose=0).history

    agent, again = (small("iql", log, min_minibatches=100, network=(32, 32), final_decay=True) for _ in range(2))
    history = run(agent, 6)
    actor = tfrl.runtime.load(agent.export(tmp_path / "policy.tflite"))
    for mask, tool in ([1, 1, 1], 2), ([1, 1, 0], 1):
        action = actor.act({"x": [4.0], "action_mask": mask})
        assert (action["tool"], action["force"][0]) == (tool, pytest.approx(4, abs=0.6))
    assert history["val_estimated_low"][-1] > history["val_logged_return"][-1]
    assert history["val_estimated_low"][-1] < 1.4 < history["val_estimated_high"][-1]
    assert run(again, 6) == history
    assert_same(state_of(again), state_of(agent))


@pytest.mark.verify
def test_it_takes_privileged_entries_and_smoothness_and_hands_its_policy_on():
    random = np.random.default_rng(0)
    log = tfrl.record(Rule(lambda _: random.uniform(-1, 1, 1)), Tip(), 3000, seed=0)
    agent = small("iql", log, privileged=["a_tip"], smoothness=0.01, sensor_noise=0.1, min_minibatches=200)
    agent.fit(log, 5, validation_split=0.2, verbose=0)
    assert np.diff(agent.value(WHOLE))[0] == pytest.approx(2, abs=0.15)
    assert agent.act({"seen": [0.5]}) == pytest.approx(0.5, abs=0.15)
    assert_same([small("ppo", Tip, policy=agent).predict(WHOLE)], [agent.predict(WHOLE)])


def heating_table():
    """Heating pays in a cold room, and the logged controller knows that only most of the time."""
    random = np.random.default_rng(0)
    room = random.uniform(15, 25, 1500)
    heats = (room < 20) ^ (random.random(1500) < 0.2)
    columns = {"obs_room": room, "obs_sky": random.choice(["rain", "sun"], 1500)}
    return pd.DataFrame(columns | {"action": np.where(heats, "heat", "off"), "cost": 1.0 * (heats != (room < 20))})


def test_bc_takes_its_spaces_from_a_frame_and_reports_its_accuracy_on_the_end_of_the_run(tmp_path):
    table = heating_table()
    agent = tfrl.BC(table, seed=0)
    history = agent.fit(table, 10, validation_split=0.2, verbose=0).history
    held_out = tfrl.Episodes.load(table[1200:])
    right = (agent.predict(held_out.observations) == held_out.actions).mean()
    assert history["val_accuracy"][-1] == pytest.approx(right, abs=0.02)
    assert right > 0.75
    agent.save(tmp_path / "agent.keras")
    actor = tfrl.runtime.load(tfrl.load(tmp_path / "agent.keras").export(tmp_path / "policy.tflite"))
    assert actor.action_words == {"action": ["heat", "off"]}
    assert [actor.act({"obs_room": room, "obs_sky": "sun"}) for room in (16, 24)] == [0, 1]


@pytest.mark.verify
def test_the_command_line_goes_from_a_table_to_a_policy_and_on_from_that_policys_log(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    heating_table().to_csv("log.csv", index=False)
    options = ["--epochs", "3", "--seed", "0", "--max-episode-steps", "10"]
    assert main(["train", "iql", "log.csv", *options, "--set", "network=16", "--set", "gamma=0", "--out", "a"]) == 0
    assert "Best on the held-out log, after epoch" in capsys.readouterr().out
    actor = tfrl.runtime.load("a/saved_model", seed=0, log="served")
    for room in np.random.default_rng(1).uniform(15, 25, 600):
        heats = actor.act({"obs_room": room, "obs_sky": "rain"}, deterministic=False) == 0
        actor.reward(-float(heats != (room < 20)))
    assert set(tfrl.Episodes.load("served").model_versions) == {1}
    again = ["served", "--demonstrations", "log.csv", "--policy", "a/agent.keras", "--set", "gamma=0", "--out", "b"]
    again += ["--validation-split", "0"]
    assert main(["train", "iql", *again, *options]) == 0
    assert main(["estimate", "b/policy.tflite", "log.csv", "--max-episode-steps", "10"]) == 0
    assert float(capsys.readouterr().out.split("estimated mean return ")[1].split(",")[0]) > -0.5  # The log has -2.
    assert main(["train", "ppo", "log.csv"]) == 2
    assert "These take a log: bc, flowbc, iql, bandit" in capsys.readouterr().err


def test_what_an_offline_fit_cannot_do_is_named():
    log = corridor(200, ends=True)
    agent = small("iql", log, memory=keras.layers.GRUCell(2))
    for episodes, options, message in [
        (tfrl.Episodes(log.observations, log.actions), {}, "no rewards"),
        (log, {"steps": 100}, "has no argument 'steps'. Give epochs"),
        (log, {"time_column": "time"}, "Give it to tfrl.Episodes.load"),
        ("CartPole-v1", {}, "CartPole-v1"),
    ]:
        with pytest.raises((tfrl.InputError, FileNotFoundError), match=message):
            agent.fit(episodes, 1, **options)
