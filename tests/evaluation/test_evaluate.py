import functools

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import tfrl
from tests.probes import Counter
from tests.roster import small
from tfrl.runtime import Actor


class Idle(Actor):
    def __init__(self, env):
        self.spaces = tfrl.Spaces(env.observation_space, env.action_space)

    def run_policy(self, observations, *_):
        return [np.zeros(len(observations[0]), "int32")]


class Controller:
    def __init__(self):
        self.steps = []

    def reset(self):
        self.steps.append(0)

    def act(self, observation):
        self.steps[-1] += 1
        return 0


@pytest.mark.parametrize("mode", AutoresetMode)
def test_several_envs_do_not_favour_short_episodes(mode):
    envs = SyncVectorEnv([functools.partial(Counter, length) for length in (1, 9)], autoreset_mode=mode)
    scores = tfrl.evaluate(Idle(Counter()), gym.vector.VectorWrapper(envs), 5, info_keys=["is_success"])
    assert scores.pop("episode_returns") == [1, 45, 1, 45, 1]
    wanted = {"episode_return": 18.6, "episode_length": 4.2, "is_success": 0.6, "episode_return_std": 21.5555}
    assert scores == pytest.approx(wanted, abs=1e-4)


def test_a_seed_gives_the_same_episodes_however_they_are_played():
    env, controller = gym.make("CartPole-v1"), Controller()
    batched = tfrl.evaluate(Idle(env), "CartPole-v1", 23, seed=7)
    assert batched == tfrl.evaluate(Idle(env), env, 23, seed=7) == tfrl.evaluate(controller, "CartPole-v1", 23, seed=7)
    assert controller.steps == batched["episode_returns"]
    assert len(set(controller.steps)) > 1


def test_a_robot_is_not_reset_after_its_last_episode():
    robot = Counter()
    tfrl.evaluate(Controller(), robot, 3)
    assert (robot.episode, robot.steps, robot.closed) == (2, 15, False)


def test_a_cap_replaces_an_ids_own_limit():
    class Still(Controller):
        def act(self, observation):
            return [0.0]

    assert tfrl.evaluate(Still(), "Pendulum-v1", 1, max_episode_steps=230)["episode_length"] == 230


def test_an_episode_that_seems_endless_gets_a_warning(monkeypatch):
    monkeypatch.setattr("tfrl.evaluation.rollouts.PATIENCE", 8)
    with pytest.warns(UserWarning, match="give max_episode_steps"):
        tfrl.evaluate(Controller(), Counter(9), 1)


def test_render_draws_every_step(monkeypatch):
    frames = []
    monkeypatch.setattr(CartPoleEnv, "render", lambda self: frames.append(self.render_mode))
    scores = tfrl.evaluate(Idle(CartPoleEnv()), "CartPole-v1", 2, seed=0, render=True)
    assert frames == ["human"] * int(sum(scores["episode_returns"]) + 2)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("policy.tflite", Counter), {}, "tfrl.runtime.load"),
        ((Controller(), Counter, 0), {}, "episodes is 0"),
        ((Controller(), Counter), {"info_keys": ["success"]}, r"keys are \['is_success'\]"),
        ((Controller(), SyncVectorEnv([Counter] * 2)), {}, "Give a single env"),
        ((Idle(Counter()), "CartPole-v1"), {}, "but the policy was made for"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.evaluate(*arguments, **options)


@pytest.mark.backends
def test_a_long_recording_goes_on_in_the_agents_quicker_form_with_the_same_steps(monkeypatch):
    agent = small("ppo", "Pendulum-v1", memory=keras.layers.GRUCell(2))
    slow = tfrl.record(agent, "Pendulum-v1", steps=40, seed=0, deterministic=False)
    calls, run_policy = [], agent.run_policy
    monkeypatch.setattr(agent, "run_policy", lambda *arguments: calls.append(1) or run_policy(*arguments))
    monkeypatch.setattr("tfrl.evaluation.rollouts._MANY_STEPS", 10)
    quick = tfrl.record(agent, "Pendulum-v1", steps=40, seed=0, deterministic=False)
    assert len(calls) == 10
    np.testing.assert_allclose([quick.actions[:, 0], quick.log_probs], [slow.actions[:, 0], slow.log_probs], atol=1e-4)
