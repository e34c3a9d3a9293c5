"""gymnax's and Playground's envs: step by step on TensorFlow, and a rollout at a time on JAX."""

import os
import subprocess
import sys

import gymnasium as gym
import gymnax
import gymnax.wrappers
import h5py
import keras
import numpy as np
import pytest

import tfrl
from tests.envs.pure import Blast, BraxAutoResetWrapper, Countdown, Params
from tests.evaluation.test_recording import Script
from tests.roster import BOX_ONLY, SMALL, assert_same, small
from tfrl.agents.env_sources import EnvOptions, open_source
from tfrl.backend.cache import Cache
from tfrl.cli import main

pytestmark = pytest.mark.backends
IS_JAX = keras.backend.backend() == "jax"


def source_of(agent, env, limit=None):
    return open_source(agent.policy, EnvOptions(env, agent.env_spaces, 3, 8, limit, False, 0), Cache(), jit=True)


@pytest.mark.parametrize(("given", "limit"), [(None, 4), (3, 3)])
def test_steps_have_their_true_outcomes_and_memory_starts_anew(given, limit):
    agent = small("ppo", env := Countdown(), memory=keras.layers.SimpleRNNCell(3))
    with source_of(agent, env, given) as source:
        assert type(source).__name__ == ("CompiledSource" if IS_JAX else "LocalSource")
        source.restart(np.random.default_rng(0))
        parts = [source.rollouts(15, may_lag=False)[0].transitions for _ in range(2)]
        finished = source.pop_finished()
    steps = type(parts[0]).joined(parts, axis=0)
    (time, length), (next_time, next_length) = steps.observations[0].T, steps.next_observations[0].T
    ends = (steps.terminations | steps.truncations).T
    np.testing.assert_array_equal([next_time, next_length], [time + 1, length])
    np.testing.assert_array_equal(steps.terminations.T, next_time == length)
    np.testing.assert_array_equal(steps.truncations.T, (next_time == limit) & (length > limit))
    np.testing.assert_array_equal(time[:, 1:], np.where(ends, 0, next_time)[:, :-1])
    np.testing.assert_array_equal(steps.states[0][1:], np.where(ends.T[..., None], 0, steps.next_states[0])[:-1])
    assert steps.truncations.any() and steps.next_states[0].any() and len(set(length.ravel())) == 5
    assert len(finished) == ends.sum()
    assert all(each.total_reward == each.length == min(limit, each.info["length"]) for each in finished)


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_a_truncation_bootstraps_from_the_final_observation(algorithm):
    """The limit cuts an episode of length 6 after 4 steps. The last of them is worth more than its own reward."""
    agent = small(algorithm, env := (Countdown(), Params(reward=2.0)), gamma=0.9, network=(32, 32))
    history = agent.fit(env, 8192, info_keys=["length"], verbose=0).history
    terminated, truncated = agent.value([[3, 4], [3, 6]])
    assert terminated == pytest.approx(2, abs=0.7)
    assert truncated > 3.5
    assert history["episode_return"][-1] == pytest.approx(2 * 3.4, abs=0.3)
    assert history["length"][-1] == pytest.approx(4, abs=0.3)


@pytest.mark.verify
@pytest.mark.parametrize("algorithm", sorted(SMALL.keys() - {"bc", "flowbc", "gail", "iql"}))
def test_every_agent_trains_on_an_id_and_repeats_its_run(algorithm):
    env = "gymnax:Pendulum-v1" if algorithm in {"sac", *BOX_ONLY} else "gymnax:CartPole-v1"
    runs = [small(algorithm, env).fit(env, 512, max_episode_steps=30, verbose=0).history for _ in range(2)]
    assert runs[0]["loss"] == runs[1]["loss"]
    assert 8 <= runs[0]["episode_length"][-1] <= 30


def test_ids_take_parameters_and_seed_each_episode():
    env = tfrl.envs.make("gymnax:Pendulum-v1", g=0.0, max_episode_steps=300)
    first, _ = env.reset(seed=1)
    outcomes = [env.step(np.zeros(1, "float32")) for _ in range(300)]
    assert outcomes[-1][0][2] == pytest.approx(first[2])
    assert [each[2:4] for each in outcomes] == [(False, False)] * 299 + [(False, True)]
    agent = small("ppo", pair := gymnax.make("CartPole-v1"))
    scores = [tfrl.evaluate(agent, pair, 4, seed=0, num_envs=count)["episode_returns"] for count in (1, 4)]
    assert scores[0] == scores[1] == tfrl.record(agent, "gymnax:CartPole-v1", 4, seed=0).returns.tolist()


class OwnHorizon(Countdown):
    """Never reads `max_steps_in_episode`, which is 1 unless an env sets it."""

    default_params = Params(max_steps_in_episode=1)

    def step_env(self, key, state, action, params):
        return super().step_env(key, state, action, params.replace(max_steps_in_episode=99))


class OwnTruncation(OwnHorizon):
    def is_truncated(self, state, params):
        """gymnax 1.0 asks this apart from the step."""
        return state.time >= 3


@pytest.mark.parametrize(("env", "limit"), [(OwnHorizon, 6), (OwnTruncation, 3)])
def test_an_episode_ends_where_it_does_in_gymnax(env, limit):
    with source_of(small("ppo", env := env()), env) as source:
        source.restart(np.random.default_rng(0))
        steps = source.rollouts(40, may_lag=False)[0].transitions
    time, length = steps.next_observations[0].T
    assert time.max() == limit
    np.testing.assert_array_equal(steps.terminations.T, time == length)
    np.testing.assert_array_equal(steps.truncations.T, (time == limit) & (length > limit))


def test_playground_gets_a_reset_where_its_physics_blow_up():
    with source_of(small("ppo", env := Blast()), env) as source:
        source.restart(np.random.default_rng(0))
        steps = source.rollouts(6, may_lag=False)[0].transitions
        assert {(each.total_reward, each.length, float(each.info["height"])) for each in source.pop_finished()} == {
            (2, 3, 0)
        }
    assert steps.terminations[:, 0].tolist() == [False, False, True] * 2
    assert steps.observations[0][:, 0, 0].tolist() == [0, 1, 2] * 2
    assert steps.next_observations[0][:, 0, 0].tolist() == [1, 2, 2] * 2


def test_playgrounds_privileged_state_goes_to_the_critic_alone():
    agent = small("ppo", Blast)
    assert (list(agent.spaces.observation.entries), agent.privileged) == (["state"], ("privileged_state",))
    assert len(small("ppo", Blast, privileged=[]).spaces.observation.entries) == 2


def test_weights_from_when_it_went_to_the_policy_too_open_with_no_extra_argument(tmp_path):
    (earlier := small("ppo", Blast, privileged=[], seed=1)).save_weights(path := tmp_path / "a.weights.h5")
    with h5py.File(path, "r+") as file:
        file["vars/format_version"][...] = 2
    (agent := small("ppo", Blast)).load_weights(path)
    assert agent.spaces == earlier.spaces
    assert_same(agent.get_weights(), earlier.get_weights())


def test_a_longer_limit_replaces_that_of_an_id():
    """Without gravity or a push, the pole stays up."""
    options = {"gravity": 0.0, "force_mag": 0.0, "theta_threshold_radians": 9.0}
    env = tfrl.envs.make("gymnax:CartPole-v1", max_episode_steps=600, **options)
    assert tfrl.evaluate(Script([0] * 600), env, 1, seed=0)["episode_returns"] == [600]


def test_a_gymnasium_wrapper_applies():
    def make():
        return gym.wrappers.TransformReward(tfrl.envs.make("gymnax:CartPole-v1"), lambda reward: 2 * reward)

    history = small("a2c", make).fit(make, 512, epochs=1, verbose=0).history
    assert history["episode_return"] == pytest.approx([2 * history["episode_length"][0]])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: tfrl.envs.make("gymnax:CartPol"), "gymnax:CartPol"),
        (lambda: tfrl.envs.make("gymnax:CartPole-v1", gravty=1), "gravty"),
        (lambda: tfrl.envs.make("gymnax:CartPole-v1", render_mode="human"), "cannot draw"),
        (lambda: small("ppo", gymnax.wrappers.LogWrapper(Countdown())), "wrapped in gymnax's LogWrapper"),
        (lambda: small("ppo", BraxAutoResetWrapper(Blast())), "BraxAutoResetWrapper, as by wrap_for_brax_training"),
        (lambda: tfrl.record(small("ppo", Blast()), Blast(ends=False), 1), "returned NaN"),
        (lambda: small("a2c", Countdown()).fit((Countdown(), Params(reward=np.nan)), 64, verbose=0), "NaN.* reward"),
    ],
)
def test_what_cannot_work_is_refused(call, cause):
    with pytest.raises(tfrl.InputError, match=cause):
        call()


@pytest.mark.verify
def test_the_command_line(tmp_path, capsys):
    env = "gymnax:CartPole-v1"
    assert main(["train", "ppo", env, "--steps", "50000", "--seed", "1", "--out", str(tmp_path)]) == 0
    assert main(["evaluate", str(tmp_path / "policy.tflite"), env]) == 0
    assert "mean return 500.0" in capsys.readouterr().out


_ON_DEVICES = """
import sys, jax, keras, numpy as np, tfrl
from tests.evaluation.test_recording import Script
from tests.roster import small, state_of

if len(jax.devices()) > 1:
    keras.distribution.set_distribution(keras.distribution.DataParallel())
found = []
for algorithm, env in ("ppo", "gymnax:CartPole-v1"), ("sac", "Pendulum-v1"):
    agent = small(algorithm, env)
    agent.fit(env, 256, verbose=0)
    found += [*state_of(agent), agent.act(np.zeros(agent.spaces.observation.leaves[0].shape))]
np.savez(sys.argv[1], *found)
batch = jax.jit(lambda rows: tfrl.Batch(rows=rows).take(np.arange(8)).rows)(np.zeros((16, 3)))
print(batch.addressable_shards[0].data.shape, "tensorflow" in sys.modules)
"""


@pytest.mark.verify
def test_two_devices_share_the_work_and_learn_what_one_does(tmp_path):
    """It also shows that training on JAX loads no TensorFlow."""
    for count in 1, 2:
        variables = {"KERAS_BACKEND": "jax", "XLA_FLAGS": f"--xla_force_host_platform_device_count={count}"}
        command = [sys.executable, "-c", _ON_DEVICES, tmp_path / f"{count}.npz"]
        run = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert run.stdout.strip() == f"({8 // count}, 3) False", run.stderr[-3000:]
    for one, two in zip(*(np.load(tmp_path / f"{count}.npz").values() for count in (1, 2)), strict=True):
        np.testing.assert_allclose(two, one, rtol=1e-3, atol=1e-4)
