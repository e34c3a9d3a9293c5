import gymnasium as gym
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.envs.sources import source_on
from tests.probes import Catch
from tfrl.envs.factory import open_envs
from tfrl.replay import Replay
from tfrl.replay.journal import Journal


@settings(max_examples=25)
@given(st.integers(5, 60), st.lists(st.integers(0, 40), min_size=1, max_size=6))
def test_a_restored_buffer_is_the_same_whenever_it_was_written(tmp_path_factory, capacity, gaps):
    """0 stands for clearing it."""
    folder = tmp_path_factory.mktemp("journal")
    with open_envs(lambda: gym.wrappers.FrameStackObservation(Catch(), 4), num_envs=3) as envs:
        source, replay = source_on(envs), Replay(envs.spaces, capacity)
        journal = Journal(folder, replay)
        for steps in [*gaps, 1]:
            replay.append(*source.rows(steps, at_random=True)) if steps else replay.clear()
            journal.extend()
    Journal(folder, restored := Replay(envs.spaces, capacity)).restore(journal.entries)
    found, wanted = restored.to_episodes()._fields(), replay.to_episodes()._fields()
    np.testing.assert_equal(found, wanted)
    for name, *_ in journal.entries:  # An empty screen, or a ball and a paddle.
        assert len(np.load(folder / name)["observations_0_frames"]) <= 4 * 4 * 4
