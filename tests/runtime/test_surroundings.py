"""What surrounds an exported policy: stacked frames, calibrated ranges, and the report."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation, FrameStackObservation, TransformObservation

import tfrl
from tests.export.firmware import play_in_c
from tests.export.test_quantization import shaken
from tests.probes import Sampled
from tests.roster import STORED, small
from tfrl.envs.factory import spaces_of

AMOUNTS = spaces.Box(-1, 1, (2,))


def sensors():
    return Sampled(spaces.Dict(cell=spaces.Discrete(3, start=1), seen=spaces.Box(-1, 1, (2,))), AMOUNTS)


def pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=5)


STACKED = {
    "reset": (pendulum, lambda env: FrameStackObservation(env, 3)),
    "flat": (
        pendulum,
        lambda env: FlattenObservation(FrameStackObservation(env, 2, padding_type=np.float32([1, 0, 2]))),
    ),
    "zero": (sensors, lambda env: gym.wrappers.TimeLimit(FrameStackObservation(env, 2, padding_type="zero"), 9)),
}


@pytest.mark.parametrize("case", STACKED)
def test_single_frames_give_the_actions_of_gymnasiums_stacks(case, tmp_path):
    make, stack = STACKED[case]
    shaken(small("ppo", stack(make()))).save(tmp_path / "agent.keras")
    agent = tfrl.load(tmp_path / "agent.keras")
    actor = tfrl.runtime.load(agent.export(tmp_path / "policy.tflite"))
    frames, ends, wanted = [], [], []
    for seed in range(3):
        single, stacked, done = make(), stack(make()), False
        (frame, _), (observation, _) = single.reset(seed=seed), stacked.reset(seed=seed)
        actor.reset()
        while not done:
            wanted.append(action := agent.act(observation))
            assert actor.act(frame) == pytest.approx(action, abs=1e-5)
            frames.append(frame)
            (frame, *_), (observation, _, *flags, _) = single.step(action), stacked.step(action)
            ends.append(done := any(flags))
    leaves = agent.spaces.observation.columns(frames)
    _, (actions,) = play_in_c(agent.export(tmp_path / "policy.c"), agent.spaces, leaves, np.array(ends), frames=True)
    assert actions == pytest.approx(np.array(wanted), abs=1e-5)
    found, expected = (tfrl.record(actor, env, 2, seed=0).actions for env in (make, lambda: stack(make())))
    np.testing.assert_array_equal(found, expected)


def stacked_taxi():
    return tfrl.envs.with_action_mask(FrameStackObservation(gym.make("Taxi-v4"), 2))


@pytest.mark.verify
def test_a_stack_is_recorded_only_where_a_device_could_rebuild_it():
    recorded = {"observation_observation": {"size": 2, "shape": [], "padding": None}}
    for vector in gym.vector.SyncVectorEnv, lambda makers: gym.vector.AsyncVectorEnv(makers, context="spawn"):
        assert spaces_of(lambda vector=vector: vector([stacked_taxi])).to_json()["frame_stacks"] == recorded
    stacked = FrameStackObservation(pendulum(), 2)
    assert not spaces_of(TransformObservation(stacked, np.flipud, stacked.observation_space)).frame_stacks
    assert not spaces_of(FlattenObservation(FrameStackObservation(sensors(), 2))).frame_stacks


def test_a_refused_frame_stays_out_of_the_stack():
    agent = shaken(small("ppo", FrameStackObservation(pendulum(), 2)))
    agent.act([1, 0, 0])
    with pytest.raises(tfrl.InputError, match="NaN"):
        agent.act([np.nan, 0, 0])
    assert agent.act([0, 1, 0]) == agent.act([[1, 0, 0], [0, 1, 0]])


@pytest.mark.parametrize("mode", ["int8", "full_int8"])
def test_saturation_is_counted_and_warned_of_once(mode, tmp_path):
    env = Sampled(spaces.Box(-1, 1, (2,)), AMOUNTS)
    agent = shaken(small("ppo", env))
    episodes = tfrl.record(agent, env, steps=400, seed=0)
    actor = tfrl.runtime.load(agent.export(tmp_path / "policy.tflite", quantize=mode, calibration=episodes))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        actor.act([1.02, -1])
        assert actor.saturated_steps == 0
        actor.act([0, 3])
        actor.act_batch([[-2, 0], [0, 0], [2, 2]])
    assert (actor.saturated_steps, agent.saturated_steps) == (3, 0)
    assert [str(each.message)[:34] for each in caught] == ["Element 1 of observation is 3, but"]


def test_the_report_has_each_elements_error_and_the_info_keys(tmp_path):
    class Scored(gym.Wrapper):
        def step(self, action):
            *step, _ = self.env.step(action)
            return *step, {"is_success": not step[2]}

    agent = tfrl.load(STORED / "cartpole" / "agent.keras")
    options = {"validation_episodes": 2, "info_keys": "is_success"}
    agent.export(tmp_path / "policy.tflite", validation_env=lambda: Scored(gym.make("CartPole-v1")), **options)
    assert agent.export_report.info == {"is_success": {"export": 1, "agent": 1, "random": 0}}
    assert "Its is_success is 1, the agent's 1, and a random policy's 0." in str(agent.export_report)

    env = Sampled(
        AMOUNTS, spaces.Dict(aim=spaces.Box(np.float32([-1, 2]), np.float32([1, 2])), pick=spaces.Discrete(2))
    )
    agent = shaken(small("ppo", env))
    agent.export(tmp_path / "policy.tflite", quantize="float16")
    report = agent.export_report
    assert report.errors == {"action_aim": [report.max_error, 0], "action_pick": [0]}
    assert 0 < report.max_error < 1e-2
    assert "in action_aim[0]" in str(report)
