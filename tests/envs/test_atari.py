import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

import tfrl
from tests.envs.sources import rollout_of, source_on
from tests.episodes.test_episodes import Guess
from tests.evaluation.test_recording import Script
from tfrl.envs.atari import STANDARD, NativeGames
from tfrl.envs.factory import open_envs, spaces_of

NOOP, FIRE = 0, 1


@pytest.mark.parametrize(
    ("id", "options", "frames", "sticky"),
    [
        ("BreakoutNoFrameskip-v4", {}, 4, 0),
        ("ALE/Breakout-v5", {}, 4, 0.25),
        ("ale_py:Breakout-v4", {"frameskip": 3}, 3, 0),
    ],
)
def test_frames_are_skipped_once_and_a_limit_counts_steps(id, options, frames, sticky):
    env = tfrl.envs.make(id, max_episode_steps=5, **options)
    observation, start = env.reset(seed=0)
    steps = [env.step(NOOP) for _ in range(5)]
    assert (observation.shape, observation.dtype) == ((4, 84, 84), "uint8")
    assert steps[-1][4]["episode_frame_number"] - start["episode_frame_number"] == 5 * frames
    assert [step[3] for step in steps] == [False] * 4 + [True]
    assert env.unwrapped.ale.getFloat("repeat_action_probability") == sticky


def test_a_policy_that_fires_meets_gymnasiums_own_preprocessing():
    ours = tfrl.record(Guess(gym.spaces.Discrete(4)), "BreakoutNoFrameskip-v4", 1, seed=0)
    plain = FrameStackObservation(AtariPreprocessing(gym.make("BreakoutNoFrameskip-v4")), 4)
    theirs = tfrl.record(Guess(gym.spaces.Discrete(4)), plain, 1, seed=0)
    np.testing.assert_array_equal(ours.observations, theirs.observations)
    assert (
        ours.spaces.preprocessing == theirs.spaces.preprocessing == {"atari": STANDARD | {"full_action_space": False}}
    )


def test_a_policy_that_never_fires_still_finishes_its_game():
    episodes = tfrl.record(Script([NOOP] * 1000), "ALE/Breakout-v5", 1, seed=0)
    assert episodes.terminations[-1]


def test_a_game_in_which_nothing_happens_is_truncated(monkeypatch):
    monkeypatch.setattr("tfrl.envs.atari.STALL_FRAMES", 400)
    episodes = tfrl.record(Script([FIRE] + [NOOP] * 1000), "ALE/Breakout-v5", 1, seed=0)
    assert episodes.terminations[-1]  # Each lost life starts the count again.
    episodes = tfrl.record(Script([NOOP] * 1000), "ALE/Freeway-v5", 1, seed=0)
    assert (len(episodes), episodes.truncations[-1]) == (100, True)


@pytest.mark.parametrize("kind", ["plain", "sync", "native"])
def test_lost_lives_are_marked_but_scores_are_of_whole_games(kind):
    source = {
        "plain": "ALE/Breakout-v5",
        "sync": lambda: gym.vector.SyncVectorEnv([lambda: tfrl.envs.make("ALE/Breakout-v5")]),
        "native": lambda: gym.make_vec("ale_py:ALE/Breakout-v5", reward_clipping=False),
    }[kind]
    with open_envs(source) as envs:
        rollout = rollout_of(source_on(envs), 400)
        game = envs.pop_finished()[0]
    ales = {"padding_type": "zero", "use_fire_reset": True} if kind == "native" else {}
    assert envs.spaces.preprocessing == {"atari": STANDARD | {"full_action_space": False} | ales}
    assert rollout.lives_lost[: game.length].sum() == 5
    assert rollout.terminations[: game.length].sum() == 1
    assert rollout.rewards[: game.length].sum() == game.total_reward


def test_ales_vector_env_reports_whole_games_whatever_it_would_do_itself():
    def returns(**options):
        env = gym.make_vec("ale_py:ALE/SpaceInvaders-v5", **options)
        return tfrl.evaluate(Script([FIRE] * 2000), env, 1, seed=0)["episode_returns"]

    whole = returns(reward_clipping=False)
    for options in {}, {"episodic_life": True}, {"max_num_frames_per_episode": 0}:
        assert returns(**options) == whole > [100], options


def test_scores_that_cannot_be_made_whole_are_refused():
    with pytest.raises(tfrl.InputError, match=r"within a wrapper.*'reward_clipping': False"):
        spaces_of(gym.vector.VectorWrapper(gym.make_vec("ale_py:ALE/Breakout-v5")))
    with pytest.raises(tfrl.InputError, match=r"terminal_on_life_loss=True.*end_on_life_loss"):
        spaces_of(AtariPreprocessing(gym.make("BreakoutNoFrameskip-v4"), terminal_on_life_loss=True))


def test_ales_vector_env_is_described_as_it_was_made_and_made_again_so():
    options = {"noop_max": 0, "maxpool": False, "use_fire_reset": False, "repeat_action_probability": 0.0}
    native = gym.make_vec("ale_py:ALE/Breakout-v5", reward_clipping=False, **options)
    remembered = spaces_of(native).preprocessing["atari"]
    assert remembered == STANDARD | {
        "full_action_space": False,
        "noop_max": 0,
        "maxpool": False,
        "padding_type": "zero",
    }
    again = tfrl.envs.make("ALE/Breakout-v5", repeat_action_probability=0.0, **remembered)
    assert spaces_of(again).preprocessing["atari"] == remembered
    theirs, ours = (tfrl.record(Script([FIRE] + [2] * 9), env, steps=10, seed=0) for env in (native, again))
    np.testing.assert_allclose(ours.observations.astype(int), theirs.observations.astype(int), atol=1)


def test_two_of_ales_vector_envs_keep_their_own_autoreset_modes():
    def make(mode):
        options = {"reward_clipping": False, "max_num_frames_per_episode": 20, "noop_max": 0, "use_fire_reset": False}
        return gym.make_vec("ale_py:ALE/Breakout-v5", autoreset_mode=mode, **options)

    for env in make("NextStep"), make("SameStep"), make("NextStep"):
        assert tfrl.record(Script([NOOP] * 99), env, 3, seed=0).lengths.tolist() == [5] * 3


def test_ales_vector_env_without_a_spec_and_one_that_steps_in_parts_are_refused():
    from ale_py.vector_env import AtariVectorEnv

    with pytest.raises(tfrl.InputError, match=r"does not say how it was made.*make_vec"):
        spaces_of(AtariVectorEnv("breakout", 1))
    with pytest.raises(tfrl.InputError, match="has a batch_size"):
        spaces_of(gym.make_vec("ale_py:ALE/Breakout-v5", 2, batch_size=1, reward_clipping=False))


def test_without_ale_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    monkeypatch.setattr(gym, "registry", {})
    with pytest.raises(tfrl.InputError, match="needs tfrl's 'atari' extra"):
        tfrl.envs.make("ALE/Breakout-v5")


def test_what_is_remembered_makes_the_same_env_again():
    game = gym.make("ale_py:ALE/Breakout-v5", full_action_space=True)  # It skips four frames itself.
    own = AtariPreprocessing(game, frame_skip=1, screen_size=(30, 40), grayscale_obs=False)
    spaces = spaces_of(own)
    again = tfrl.envs.make("ALE/Breakout-v5", **spaces.preprocessing["atari"])
    assert spaces_of(again) == spaces
    for env in own, again:
        start = env.reset(seed=0)[1]["episode_frame_number"]
        assert env.step(NOOP)[4]["episode_frame_number"] == start + 4


def both_ways(id, steps, choose, **options):
    """Steps two games through the wrappers, and through ALE's vector env, and returns all that each way reported."""
    found = []
    for native in False, True:
        with open_envs(lambda: tfrl.envs.make(id, noop_max=0, **options), num_envs=2, native=native) as envs:
            assert isinstance(envs, NativeGames) == native
            envs.start(0)
            random = np.random.default_rng(0)
            seen = [(envs.observe(), *envs.step([choose(random)])) for _ in range(steps)]
            found.append((envs.spaces.to_json(), seen, [each[:3] for each in envs.pop_finished()]))
    return found


@pytest.mark.parametrize("options", [{"screen_size": [40, 50], "stack_size": 2}, {"max_episode_steps": 70}])
def test_ales_vector_env_gives_the_wrappers_frames_rewards_lives_and_ends(options):
    wrapped, native = both_ways("BreakoutNoFrameskip-v4", 300, lambda random: random.integers(4, size=2), **options)
    np.testing.assert_equal(native, wrapped)
    assert len(native[2]) >= 2


@pytest.mark.parametrize(("frames", "ends"), [(0, 0), (None, 0), (40, 4)])
def test_a_limit_on_frames_or_none_is_the_same_in_ales_vector_env(frames, ends):
    options = {"max_num_frames_per_episode": frames}
    wrapped, native = both_ways("BreakoutNoFrameskip-v4", 25, lambda random: np.ones(2, int), **options)
    assert [each[2] for each in native[2]] == [each[2] for each in wrapped[2]] == [10] * ends


def test_ales_vector_env_is_served_and_cut_short_as_the_wrappers_are(monkeypatch):
    monkeypatch.setattr("tfrl.envs.atari.STALL_FRAMES", 200)
    wrapped, native = both_ways("BreakoutNoFrameskip-v4", 120, lambda random: np.zeros(2, int))
    np.testing.assert_equal(native, wrapped)
    assert native[2]


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.wrappers.ClipReward(tfrl.envs.make("PongNoFrameskip-v4"), 0, 1),
        lambda: tfrl.envs.make("PongNoFrameskip-v4", grayscale_obs=False),
        lambda: tfrl.envs.make("PongNoFrameskip-v4", difficulty=1),
    ],
    ids=["a wrapper", "colour", "difficulty"],
)
def test_what_ales_vector_env_lacks_keeps_the_wrappers(make):
    with open_envs(make, num_envs=2, native=True) as envs:
        assert not isinstance(envs, NativeGames)
