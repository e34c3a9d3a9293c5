"""A backup belongs to a run on one env."""

import keras
import pytest

import tfrl
from tests.envs.test_fingerprint import ID, pendulum, scaled
from tests.probes import Counter
from tests.roster import assert_same, small, state_of
from tfrl.callbacks import Backup


def test_a_backup_of_another_env_is_refused_and_left_as_it_is(tmp_path):
    def fit(agent, env, any_env=False, **options):
        backup = Backup(tmp_path, keep=True, any_env=any_env)
        return agent.fit(env, 64, epochs=1, num_envs=2, callbacks=[backup], verbose=0, **options).history

    def files():
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    history, other = fit(small("ppo", ID), ID), small("ppo", ID)
    other.check_can_learn()
    before, kept = state_of(other), files()
    with pytest.raises(tfrl.InputError, match=r"another run: its env's g is 10, not 1\.6"):
        fit(other, lambda: pendulum(g=1.6))
    with pytest.raises(tfrl.InputError, match="its time limit is 200, not 50"):
        fit(other, ID, max_episode_steps=50)
    assert_same(state_of(other), before)
    assert files() == kept
    assert fit(other, pendulum) == fit(other, scaled(2), any_env=True) == history
    other.compile(keras.optimizers.SGD())
    with pytest.raises(tfrl.InputError, match="its optimizer is Adam, not SGD"):
        fit(other, ID)


def test_a_backup_of_other_episodes_is_refused(tmp_path):
    def fit(actions):
        episodes = tfrl.Episodes([[0.0, 1.0], [1.0, 0.0]], actions)
        return agent.fit(episodes, epochs=1, callbacks=[Backup(tmp_path, keep=True)], verbose=0).history

    agent = small("bc", Counter)
    assert fit([0, 1]) == fit([0, 1])
    with pytest.raises(tfrl.InputError, match=r"another run: its episodes\.actions"):
        fit([1, 0])
