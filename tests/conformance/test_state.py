"""What every agent keeps, across calls, files and processes."""

import gc
import os
import subprocess
import sys
import tracemalloc

import gymnasium as gym
import keras
import numpy as np
import pytest

import tfrl
from tests.probes import Counter, observations_of
from tests.roster import assert_same, differ, forget_replay, small, state_of

ENV = "Pole-v0"
OBSERVATIONS = observations_of(gym.make(ENV)) * 10
SCHEDULE = tfrl.schedules.Linear(1e-2, 0.0, 4096)


def scheduled_agent(algorithm):
    agent = small(algorithm, ENV, learning_rate=SCHEDULE)
    agent.fit(ENV, 1024, verbose=0)
    return agent


IN_A_NEW_PROCESS = """
import sys
import numpy as np
import tfrl
from tests.conformance.test_state import ENV, OBSERVATIONS, scheduled_agent
from tests.conformance.conftest import probes_for
from tests.roster import state_of

algorithm, folder = sys.argv[1:]
patch = probes_for(algorithm)
np.savez(f"{folder}/retrained.npz", *state_of(scheduled_agent(algorithm)))
agent = tfrl.load(f"{folder}/agent.keras")
np.savez(f"{folder}/loaded.npz", *state_of(agent), agent.predict(OBSERVATIONS), agent.env_steps, agent.learning_rate)
agent.fit(ENV, 1024, verbose=0)
np.savez(f"{folder}/continued.npz", *state_of(agent))
"""


@pytest.fixture(scope="module")
def two_processes(algorithm, tmp_path_factory):
    """What this process and a new one got from the same calls."""
    folder = tmp_path_factory.mktemp("state")
    agent = scheduled_agent(algorithm)
    agent.save(folder / "agent.keras")
    here = {"retrained": state_of(agent)}
    here["loaded"] = [*state_of(agent), agent.predict(OBSERVATIONS), 1024, SCHEDULE(1024)]
    forget_replay(agent)
    agent.fit(ENV, 1024, verbose=0)
    here["continued"] = state_of(agent)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", IN_A_NEW_PROCESS, algorithm, folder], env=environment, check=True)
    return {name: (values, list(np.load(folder / f"{name}.npz").values())) for name, values in here.items()}


@pytest.mark.verify
def test_the_same_seed_gives_the_same_weights_in_a_new_process(two_processes):
    assert_same(*two_processes["retrained"])


@pytest.mark.verify
def test_a_loaded_agent_has_the_same_actions_statistics_slots_steps_and_schedule(two_processes):
    assert_same(*two_processes["loaded"])


@pytest.mark.verify
def test_a_loaded_agent_trains_on_like_the_original(two_processes):
    assert_same(*two_processes["continued"])
    assert differ(two_processes["continued"][0], two_processes["retrained"][0])


def test_another_seed_gives_other_weights(algorithm):
    assert differ(small(algorithm, ENV, seed=1).get_weights(), small(algorithm, ENV, seed=2).get_weights())


class Traced(keras.layers.Dense):
    """Counts how often Python runs it. Compiled code does not."""

    calls = 0

    def call(self, inputs):
        Traced.calls += 1
        return super().call(inputs)


@pytest.mark.backends
def test_a_second_fit_goes_on_with_the_schedule_and_compiles_nothing(algorithm):
    agent = small(algorithm, ENV, network=Traced(8), learning_rate=SCHEDULE)
    rates = []
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: rates.append(
            (agent.env_steps, float(agent.optimizer.learning_rate.numpy()))
        )
    )
    agent.fit(ENV, 1024, callbacks=[watch], verbose=0)
    calls = Traced.calls
    agent.fit(lambda: gym.make(ENV, sutton_barto_reward=True), 1024, callbacks=[watch], verbose=0)
    assert Traced.calls == calls
    assert agent.env_steps == 2048
    starts = [0, *(steps for steps, _ in rates[:-1])]
    assert [rate for _, rate in rates] == pytest.approx([SCHEDULE(steps) for steps in starts])


@pytest.mark.parametrize("calls", [2000, pytest.param(100_000, marks=pytest.mark.verify)])
def test_acting_neither_retraces_nor_grows(algorithm, calls):
    agent = small(algorithm, ENV, network=Traced(8))
    kinds = [OBSERVATIONS[0], OBSERVATIONS[1].astype("float64"), [0, 0, 0, 0]]

    def act(count):
        for call in range(count):
            agent.act(kinds[call % 3], deterministic=call % 2 == 0)

    act(2)
    traces = Traced.calls
    tracemalloc.start()
    act(calls)
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert Traced.calls == traces
    assert kept < 25_000


@pytest.mark.backends
def test_sizes_that_do_not_divide(algorithm):
    agent = small(algorithm, Counter(), batch_size=37)
    history = agent.fit(Counter, 1000, epochs=7, num_envs=3, validation_env=Counter, validation_episodes=11, verbose=0)
    assert history.epoch == list(range(7))
    assert 1000 <= agent.env_steps < 1100
    assert history.history["val_episode_return"] == [15] * 7
    assert np.isfinite(history.history["loss"]).all()


def test_evaluating_changes_nothing(algorithm):
    agent, twin = small(algorithm, ENV), small(algorithm, ENV)
    scores = agent.evaluate(ENV, 3, deterministic=False, seed=1)
    assert scores == agent.evaluate(ENV, 3, deterministic=False, seed=1)
    assert_same(state_of(agent), state_of(twin))
    assert agent.env_steps == 0
    assert_same(*(actor.act_batch(OBSERVATIONS, deterministic=False)[:1] for actor in (agent, twin)))
