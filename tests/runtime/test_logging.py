"""An actor that writes down what it does."""

import contextlib
import copy
import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfrl
from tests.probes import Counter
from tests.roster import STORED, small
from tests.runtime.batches import FIRST_OBSERVATION, FIRST_RELEASE
from tfrl.cli import main
from tfrl.episodes.log import record_type
from tfrl.runtime import logbook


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


def count_up(actor, steps):
    """Each step observes its number, and is paid that."""
    for step in steps:
        actor.act([0, step])
        actor.reward(step)


def counted(path, **options):
    """Returns the numbers of the steps that `count_up` logged, by episode."""
    log = tfrl.Episodes.load(path, **options)
    assert log.rewards.tolist() == log.observations[:, 1].tolist()
    return [each.rewards.astype(int).tolist() for each in log.split()]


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
    np.testing.assert_equal((log.rewards, log.lengths), ([np.nan, np.nan, 1.5, 7], [3, 1]))
    actor.reset()
    np.testing.assert_equal(tfrl.Episodes.load(tmp_path).rewards, [np.nan, np.nan, 1.5, 7, np.nan])
    with pytest.warns(UserWarning, match="Only act writes to the log"):
        actor.act_batch([[0, 0]])
    with pytest.raises(tfrl.InputError, match="keeps no log"):
        tfrl.runtime.load(exported[1]).reward(1)


@pytest.fixture
def costs_with_a_gap(exported, tmp_path):
    """Two episodes of four steps that cost 9, of which the first lacks its second step's cost."""
    actor = tfrl.runtime.load(exported[1], log=tmp_path / "log")
    for step in range(8):
        actor.act([0, step])
        if step != 1:
            actor.reward(-9, terminated=step % 4 == 3)
    return tmp_path / "log"


@pytest.mark.parametrize(
    ("missing_reward", "returns", "lengths"),
    [
        (None, [np.nan, -36], [4, 4]),
        (0, [-27, -36], [4, 4]),
        (-5.0, [-32, -36], [4, 4]),
        ("skip", [-9, -18, -36], [1, 2, 4]),
    ],
)
def test_a_step_without_a_reward_is_unknown_unless_the_user_says(missing_reward, returns, lengths, costs_with_a_gap):
    log = tfrl.Episodes.load(costs_with_a_gap, missing_reward=missing_reward)
    np.testing.assert_equal((log.returns, log.lengths), (returns, lengths))
    assert (log.terminations.sum(), log.truncations.sum()) == (2, len(lengths) - 2)


def test_an_unknown_reward_is_refused_with_the_way_out(exported, costs_with_a_gap, capsys):
    with pytest.raises(tfrl.InputError, match="missing_reward=0"):
        exported[0].update(costs_with_a_gap)
    for wrong in "zero", np.nan, 1e30:
        with pytest.raises(tfrl.InputError, match=r"must be a number below 1e\+18 in size, or 'skip'"):
            tfrl.Episodes.load(costs_with_a_gap, missing_reward=wrong)
    assert main(["estimate", str(exported[1]), str(costs_with_a_gap)]) == 2
    assert "The reward at step 1 is" in capsys.readouterr().err
    assert main(["inspect", str(costs_with_a_gap), "--missing-reward", "0"]) == 0
    assert "-31.5" in capsys.readouterr().out


def test_a_kill_among_sparse_rewards_would_lose_only_the_step_that_waits(exported, tmp_path):
    actor = tfrl.runtime.load(exported[1], log=tmp_path)
    count_up(actor, [1])
    for step in range(1, 4):
        actor.act([0, 0])
        assert tfrl.Episodes.load(tmp_path, missing_reward=0).rewards.tolist() == [1, 0, 0][:step]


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


@pytest.mark.filterwarnings("ignore:.*damaged steps")
def test_copies_share_a_folder_and_damage_costs_only_its_own_steps(exported, tmp_path):
    actor = tfrl.runtime.load(exported[1], log=tmp_path)
    play(actor, Counter(5), 2)
    (file,), size = tmp_path.iterdir(), record_type(actor.spaces).itemsize
    content = file.read_bytes()
    file.write_bytes(content[: -8 * size] + bytes(size) + content[-7 * size : -3] + bytes(4096))
    with pytest.warns(UserWarning, match="has 2 damaged steps"):
        assert tfrl.Episodes.load(tmp_path).lengths.tolist() == [2, 2, 4]
    (tmp_path / "cut.steps").write_bytes(bytes(500))
    play(copy.deepcopy(actor), Counter(7), 1)
    assert sorted(tfrl.Episodes.load(tmp_path).lengths) == [2, 2, 4, 7]
    tfrl.runtime.load(STORED / "cartpole" / "policy.tflite", log=tmp_path).act([0, 0, 0, 0])
    with pytest.raises(tfrl.InputError, match="Give each its own folder"):
        tfrl.Episodes.load(tmp_path)


@pytest.mark.parametrize(
    ("damage", "message", "left"),
    [
        (lambda content: content[:40], "damaged at its start", []),
        (lambda content: bytes(range(256)) * 9, "damaged at its start", []),
        (lambda content: b"[]\n" + content, "damaged at its start", []),
        (lambda content: content.replace(b"1000000", b"7000000"), "has 4 damaged steps", []),
        (lambda content: content.replace(np.float32(12).tobytes(), b"\0\0\0\1"), "has 1 damaged", [[10, 11], [13]]),
    ],
)
def test_a_damaged_file_is_a_warning_and_the_others_open(damage, message, left, exported, tmp_path):
    count_up(tfrl.runtime.load(exported[1], log=tmp_path), range(10, 14))
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    count_up(tfrl.runtime.load(exported[1], log=tmp_path), range(3))
    with pytest.warns(UserWarning, match=f"{file.name}.*{message}"):
        assert sorted(counted(tmp_path)) == [[0, 1, 2], *left]


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "new.steps").write_text('{"format_version": 3}\n')
    with pytest.raises(tfrl.InputError, match=r"format version 3.*Upgrade tfrl"):
        tfrl.Episodes.load(tmp_path)


def test_in_the_first_format_a_step_without_a_reward_has_0(tmp_path):
    (stored,) = (FIRST_RELEASE.parent / "2" / "log").iterdir()
    line, _, content = stored.read_bytes().partition(b"\n")
    rows = np.frombuffer(content, "uint8").reshape(12, -1).copy()
    rows[[1, 11], 4:12] = np.array([np.nan]).view("uint8")
    rows[7, -1] = 0
    (tmp_path / stored.name).write_bytes(line + b"\n" + rows.tobytes())
    with pytest.warns(UserWarning, match="has 1 damaged steps"):
        log = tfrl.Episodes.load(tmp_path)
    assert [each.rewards.tolist() for each in log.split()] == [[0, 0, 2], [0, 1, 2], [0], [2], [0, 1]]


@contextlib.contextmanager
def files_limited_to(size):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("room", [0, 40])
def test_a_full_disk_does_not_stop_the_actor_and_logging_resumes(room, exported, tmp_path):
    with pytest.warns(UserWarning, match="Steps are missing from the log"), files_limited_to(room):
        actor = tfrl.runtime.load(exported[1], log=tmp_path)
        count_up(actor, range(3))
    assert not list(tmp_path.iterdir())
    count_up(actor, range(3, 6))
    with pytest.warns(UserWarning, match="Steps are missing from the log") as caught, files_limited_to(room):
        count_up(actor, range(6, 9))
        actor.act([0, 9])
    assert len(caught) == 1
    assert [file.suffix for file in tmp_path.iterdir()] == [".steps"]
    actor.reward(9)
    count_up(actor, [10])
    assert counted(tmp_path) == [[2, 3, 4, 5], [9, 10]]


def test_a_step_that_only_half_fits_is_written_again_in_another_file(exported, tmp_path):
    actor = tfrl.runtime.load(exported[1], log=tmp_path)
    count_up(actor, range(3))
    with pytest.warns(UserWarning, match="missing"), files_limited_to(next(tmp_path.iterdir()).stat().st_size + 20):
        count_up(actor, [3])
    count_up(actor, [4])
    assert counted(tmp_path) == [[0, 1, 2, 3, 4]]


def test_a_folder_that_cannot_be_made_is_refused_at_once(exported, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError):
        tfrl.runtime.load(exported[1], log=tmp_path / "file" / "log")


@pytest.mark.parametrize("before_reward", [False, True])
@pytest.mark.parametrize(
    "remove",
    [
        lambda file: file.unlink(),
        lambda file: file.rename(file.parents[1] / "moved"),
        lambda file: os.truncate(file, 0),
        lambda file: shutil.rmtree(file.parent),
    ],
)
def test_taking_the_open_file_loses_no_later_step(remove, before_reward, exported, tmp_path):
    actor = tfrl.runtime.load(exported[1], log=(folder := tmp_path / "log"))
    count_up(actor, range(3))
    if before_reward:
        actor.act([0, 3])
    taken = shutil.copytree(folder, tmp_path / "taken")
    remove(*folder.iterdir())
    actor.reward(3) if before_reward else count_up(actor, [3])
    count_up(actor, [4, 5])
    assert (counted(taken), counted(folder)) == ([[0, 1, 2]], [[3, 4, 5]])
    assert counted(shutil.copytree(folder, taken, dirs_exist_ok=True)) == [[0, 1, 2, 3, 4, 5]]


def test_files_that_are_taken_as_soon_as_they_are_made_lose_no_step(exported, tmp_path, monkeypatch):
    actor, thefts = tfrl.runtime.load(exported[1], log=tmp_path), iter(range(6))

    def take_files(folder, now):
        if next(thefts, None) is not None:
            shutil.rmtree(folder)

    monkeypatch.setattr(logbook, "_finish_abandoned_files", take_files)
    take_files(tmp_path, None)
    count_up(actor, [0])
    assert counted(tmp_path) == [[0]]


def test_a_reward_that_comes_after_its_file_was_taken_joins_its_step(exported, tmp_path):
    actor = tfrl.runtime.load(exported[1], log=tmp_path)
    actor.act([0, 7])
    actor.reward(3)
    next(tmp_path.iterdir()).rename(tmp_path / "z.steps")
    actor.reward(4)
    assert counted(tmp_path) == [[7]]


def test_files_rotate_between_episodes_and_finished_ones_never_change(exported, tmp_path, monkeypatch):
    actor = tfrl.runtime.load(exported[1], log=(folder := tmp_path / "log"))
    size = next(folder.iterdir()).stat().st_size + 8 * record_type(actor.spaces).itemsize
    monkeypatch.setattr(logbook, "MOST_BYTES", 2 * size)
    play(actor, Counter(5), 7)
    finished = {file: file.read_bytes() for file in folder.glob("*.steps")}
    assert [tfrl.Episodes.load(file).returns.tolist() for file in finished] == [[15, 15]] * 3
    count_up(actor, range(200))
    assert {file: file.read_bytes() for file in finished} == finished
    assert max(file.stat().st_size for file in folder.iterdir()) < 2 * size + record_type(actor.spaces).itemsize
    assert tfrl.Episodes.load(folder).lengths.tolist() == [5] * 7 + [200]
    assert len(list(folder.glob("*.steps.open"))) == 1
    del actor
    assert not list(folder.glob("*.open"))


def test_old_files_are_finished_also_those_of_a_killed_process(exported, tmp_path, monkeypatch):
    idle, busy = (tfrl.runtime.load(exported[1], log=tmp_path) for _ in range(2))
    count_up(idle, [10, 11])
    count_up(busy, [0, 1])
    for file in tmp_path.iterdir():
        os.utime(file, (0, time.time() - 3601))
    monkeypatch.setattr(time, "monotonic", lambda clock=time.monotonic: clock() + 3601)
    count_up(busy, [2])
    assert sorted(map(counted, tmp_path.glob("*.steps"))) == [[[0, 1]], [[10, 11]]]
    monkeypatch.undo()
    count_up(idle, [12])
    assert sorted(counted(tmp_path)) == [[0, 1, 2], [10, 11, 12]]


def test_rewards_from_a_second_thread_overwrite_nothing(exported, tmp_path, eager_switching):
    actor, done = tfrl.runtime.load(exported[1], log=tmp_path), threading.Event()

    def pay():
        for count in itertools.count(1):
            actor.reward(1)
            if done.is_set():
                return count

    actor.act([0, 0])
    with ThreadPoolExecutor(1) as thread:
        paid = thread.submit(pay)
        for step in range(1, 3000):
            actor.act([0, step])
        done.set()
    actor.reset()
    log = tfrl.Episodes.load(tmp_path)
    assert log.observations[:, 1].tolist() == list(range(3000))
    assert np.nansum(log.rewards) == paid.result()


@pytest.mark.parametrize("warm_up", [0, 3])
def test_threads_that_act_at_once_each_reward_their_own_step(warm_up, exported, tmp_path, eager_switching):
    actor, together = tfrl.runtime.load(exported[1], log=tmp_path), threading.Barrier(4)
    for _ in range(warm_up):
        actor.act([0, -1])

    def serve(first):
        for step in range(first, 800, 4):
            actor.act([0, step])
            together.wait(30)
            actor.reward(step, terminated=True)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(serve, range(4)))
    options = {"missing_reward": "skip"} if warm_up else {}
    assert sorted(counted(tmp_path, **options)) == [[step] for step in range(800)]


@pytest.mark.parametrize("paid", [range(12), [7, 10, 11]])
def test_threads_that_take_turns_reward_the_latest_step(paid, exported, tmp_path):
    actor, turns = tfrl.runtime.load(exported[1], log=tmp_path), np.random.default_rng(0)
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for step in range(12):
            turns.choice([first, second]).submit(actor.act, [0, step]).result()
            if step in paid:
                turns.choice([first, second]).submit(actor.reward, step).result()
    np.testing.assert_equal(
        tfrl.Episodes.load(tmp_path).rewards, [step if step in paid else np.nan for step in range(12)]
    )


FORKER = """
import os, sys, tfrl
actor = tfrl.runtime.load(sys.argv[1], log=sys.argv[2])
actor.act([0, 1]), actor.reward(1), actor.act([0, 2])
if not os.fork():
    actor.act([0, 10]), actor.reward(10)
    sys.exit()
os.wait()
assert len([name for name in os.listdir(sys.argv[2]) if name.endswith(".open")]) == 1
actor.reward(2)
"""


def test_a_forked_child_has_its_own_file_and_each_process_finishes_its_own_at_exit(exported, tmp_path):
    subprocess.run([sys.executable, "-c", FORKER, exported[1], tmp_path], check=True)
    assert sorted(map(counted, tmp_path.glob("*.steps"))) == [[[1, 2]], [[10]]]


@pytest.mark.parametrize(
    "reward", [1e30, -1e18, pytest.param(10**400, id="huge"), np.float32(1e30), np.inf, "1", None, [1, 2], 1j]
)
def test_a_reward_out_of_range_is_refused_at_once_with_the_limit(reward, exported, tmp_path):
    actor = tfrl.runtime.load(exported[1], log=tmp_path)
    actor.act([0, 0])
    actor.reward(6e17)
    with pytest.raises(tfrl.InputError, match=r"one finite number, below 1e\+18"):
        actor.reward(reward, terminated=True)
    with pytest.raises(tfrl.InputError, match=r"add up to 1\.2e\+18, but must stay below 1e\+18"):
        actor.reward(6e17, terminated=True)
    log = tfrl.Episodes.load(tmp_path)
    assert (log.rewards.tolist(), log.terminations.tolist()) == ([6e17], [False])


@pytest.mark.parametrize("number", [pytest.param(10**400, id="huge"), 1e30, -1e300])
def test_an_observation_out_of_range_is_refused_at_once_with_the_limit(number, exported, tmp_path):
    actor = tfrl.runtime.load(exported[1], log=tmp_path)
    count_up(actor, [0])
    with pytest.raises(tfrl.InputError, match=r"too large.*below 1e\+18"):
        actor.act([0, number])
    count_up(actor, [1])
    assert counted(tmp_path) == [[0, 1]]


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
        logbook.Logbook(tmp_path, spaces).add_step([np.float32([[0, 0]]), np.int32([0])], None, 1)
    with pytest.raises(tfrl.InputError, match="other spaces or words"):
        tfrl.Episodes.load(tmp_path)


def test_steps_without_any_reward_load_beside_decisions(tmp_path):
    actor = tfrl.runtime.load(STORED / "cartpole" / "policy.tflite", log=tmp_path)
    actor.reward(1, id=actor.decide([0, 0, 0, 0]).id)
    actor.act([0, 0, 0, 0])
    np.testing.assert_equal(tfrl.Episodes.load(tmp_path).rewards, [1, np.nan])
