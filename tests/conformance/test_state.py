"""What every agent keeps, from one call to the next."""

import gc
import tracemalloc

import gymnasium as gym
import keras
import numpy as np
import pytest

import tfrl
from tests.conformance.conftest import REWARDED
from tests.probes import Counter, observations_of
from tests.roster import assert_same, differ, small, state_of

ENV = "Pole-v0"
OBSERVATIONS = observations_of(gym.make(ENV)) * 10
SCHEDULE = tfrl.schedules.Linear(1e-2, 0.0, 4096)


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


@pytest.mark.parametrize(
    ("algorithm", "calls"),
    [
        *((name, 2000) for name in REWARDED),
        *(pytest.param(name, 100_000, marks=pytest.mark.verify) for name in ("ppo", "dqn", "td3")),
    ],
    indirect=["algorithm"],
)
def test_acting_neither_retraces_nor_grows(algorithm, calls):
    """The long run takes each kind of policy once: a stochastic one, one of values, and a deterministic one."""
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
