"""An actor that writes down what it does."""

import copy
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import tfrl
from tests.probes import Counter
from tests.roster import STORED, small
from tests.runtime.batches import FIRST_OBSERVATION, FIRST_RELEASE
from tfrl.episodes.log import LogFile, record_type


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    agent = small("dqn", Counter())
    return agent, agent.export(tmp_path_factory.mktemp("logging") / "policy.tflite")


def play(actor, env, episodes, *, deterministic=False):
    for _ in range(episodes):
        observation, ended = env.reset()[0], False
        while not ended:
            observation, reward, *flags, _ = env.step(actor.act(observation, deterministic))
            actor.reward(reward, *flags)
            ended = any(flags)


def test_the_log_has_each_step_its_probability_and_its_model(exported, tmp_path):
    agent, path = exported
    actor = tfrl.runtime.load(path, seed=0, log=tmp_path / "log")
    play(actor, Counter(5), 8)
    play(actor, Counter(3, (False, True)), 1, deterministic=True)
    log = tfrl.Episodes.load(tmp_path / "log")
    assert (log.lengths.tolist(), log.returns.tolist()) == ([5] * 8 + [3], [15] * 8 + [6])
    assert (log.terminations.sum(), log.truncations.sum(), log.spaces) == (8, 1, agent.spaces)
    assert log.observations[:7].tolist() == [[0, 0], [0, 1], [0, 2], [0, 3], [0, 4], [1, 0], [1, 1]]
    is_greedy = log.actions == agent.predict(log.observations)
    assert 0 < is_greedy[:40].mean() < 1
    assert np.exp(log.log_probs) == pytest.approx([*np.where(is_greedy[:40], 0.85, 0.15), 1, 1, 1])
    assert set(log.model_versions) == {actor.model_version} != {tfrl.runtime.load(STORED / "cartpole").model_version}


def test_rewards_add_up_and_a_last_step_without_its_outcome_is_left_out(exported, tmp_path):
    actor = tfrl.runtime.load(exported[1], log=tmp_path)
    with pytest.raises(tfrl.InputError, match="Call act first"):
        actor.reward(1)
    with pytest.raises(tfrl.InputError, match="holds no whole step yet"):
        tfrl.Episodes.load(tmp_path)
    for step in range(3):
        actor.act([0, step])
    assert tfrl.Episodes.load(tmp_path).rewards is None
    actor.reward(1)
    actor.reward(np.float32([0.5]))
    with pytest.raises(tfrl.InputError, match="must be one finite number"):
        actor.reward(np.nan)
    actor.reset()
    actor.act([1, 0])
    actor.reward(7)
    actor.act([1, 1])
    log = tfrl.Episodes.load(tmp_path)
    assert (log.rewards.tolist(), log.lengths.tolist()) == ([0, 0, 1.5, 7], [3, 1])
    actor.reset()
    assert tfrl.Episodes.load(tmp_path).rewards.tolist() == [0, 0, 1.5, 7, 0]
    with pytest.warns(UserWarning, match="Only act writes to the log"):
        actor.act_batch([[0, 0]])
    with pytest.raises(tfrl.InputError, match="keeps no log"):
        tfrl.runtime.load(exported[1]).reward(1)


def test_the_end_of_an_episode_clears_the_memory_and_older_exports_log_no_probability(tmp_path):
    actor, seen = tfrl.runtime.load(FIRST_RELEASE / "ppo.tflite", log=tmp_path), FIRST_OBSERVATION
    states = []
    for _ in range(2):
        for _ in range(3):
            actor.act(seen, deterministic=False)
            states.append(actor._carried.tolist())
        actor.reward(1, truncated=True)
    assert states[:3] == states[3:] != states[:1] * 3
    assert np.isnan(tfrl.Episodes.load(tmp_path).log_probs).all()


def test_copies_share_a_folder_and_damage_costs_only_its_own_steps(exported, tmp_path):
    actor = tfrl.runtime.load(exported[1], log=tmp_path)
    play(actor, Counter(5), 2)
    (file,), size = tmp_path.iterdir(), record_type(actor.spaces).itemsize
    content = file.read_bytes()
    file.write_bytes(content[: -8 * size] + bytes(size) + content[-7 * size : -3] + bytes(4096))
    assert tfrl.Episodes.load(tmp_path).lengths.tolist() == [2, 2, 4]
    (tmp_path / "cut.steps").write_bytes(bytes(500))
    play(copy.deepcopy(actor), Counter(7), 1)
    assert sorted(tfrl.Episodes.load(tmp_path).lengths) == [2, 2, 4, 7]
    tfrl.runtime.load(STORED / "cartpole" / "policy.tflite", log=tmp_path)
    with pytest.raises(tfrl.InputError, match="Give each its own folder"):
        tfrl.Episodes.load(tmp_path)


def test_a_full_disk_does_not_stop_the_actor(exported, tmp_path):
    actor = tfrl.runtime.load(exported[1], log=tmp_path)
    play(actor, Counter(5), 1)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with pytest.warns(UserWarning, match="Steps are missing from the log"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (next(tmp_path.iterdir()).stat().st_size + 90, limits[1]))
        try:
            play(actor, Counter(5), 1)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
    play(actor, Counter(4), 1)
    assert tfrl.Episodes.load(tmp_path).returns.tolist() == [15, 3, 10]


LOGGER = """
import itertools, sys, tfrl
actor = tfrl.runtime.load(sys.argv[1], log=sys.argv[2])
for step in itertools.count():
    actor.act([int(sys.argv[3]), step], deterministic=False)
    actor.reward(step + 1)
    print(step, flush=True)
"""


def test_twenty_kills_lose_no_step_that_had_its_reward(exported, tmp_path):
    done = []
    for number, wait in enumerate(np.random.default_rng(0).uniform(0, 0.03, 20)):
        command = [sys.executable, "-c", LOGGER, exported[1], tmp_path, str(number)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            time.sleep(wait)
            process.kill()
            done.append(1 + process.stdout.read().count(b"\n"))
    episodes = {int(each.observations[0, 0]): each for each in tfrl.Episodes.load(tmp_path).split()}
    for number, count in enumerate(done):
        assert len(episodes[number]) in (count, count + 1)
        assert episodes[number].rewards.tolist() == list(range(1, len(episodes[number]) + 1))


def test_policies_that_number_their_words_differently_are_not_mixed(exported, tmp_path):
    for words in ["heat", "off"], ["cool", "heat"]:
        spaces = copy.copy(exported[0].spaces)
        spaces.action_words = {"action": words}
        LogFile(tmp_path, spaces).append()
    with pytest.raises(tfrl.InputError, match="other spaces or words"):
        tfrl.Episodes.load(tmp_path)
