"""Collecting on a real Ray cluster of two nodes on this machine."""

import contextlib
import ctypes
import importlib
import ipaddress
import multiprocessing
import os
import sys
import threading

import gymnasium as gym
import keras
import numpy as np
import psutil
import pytest

import tfrl
from tests.probes import Broken, Counter, Cue, Pick
from tests.roster import small, under_verify
from tfrl.envs.ray_cluster import on_loopback


@pytest.fixture(scope="module")
def cluster():
    import ray
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "resources": {"TPU": 0}, "object_store_memory": 10**8}
    with on_loopback():
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        cluster.add_node(**node)
        ray.init(cluster.address)
    yield ray
    ray.shutdown()
    cluster.shutdown()


def reporting(folder):
    """Returns a function that makes an env which says where it runs."""

    def make():
        import ray

        heavy = {"tensorflow", "keras", "jax"} & sys.modules.keys()
        (folder / str(os.getpid())).write_text(f"{ray.get_runtime_context().get_node_id()} {sorted(heavy)}")
        return Pick()

    return make


@pytest.mark.parametrize("algorithm", ["impala", *under_verify("ppo", "dqn")])
def test_it_learns_on_two_nodes_and_outlives_a_worker(cluster, algorithm, tmp_path):
    def kill(epoch, logs):
        if epoch == 2:
            psutil.Process(int(next(tmp_path.iterdir()).name)).kill()

    agent, killer = small(algorithm, Pick), keras.callbacks.LambdaCallback(on_epoch_begin=kill)
    with pytest.warns(UserWarning, match="A worker died"):
        history = agent.fit(reporting(tmp_path), 6144, workers=2, callbacks=[killer], verbose=0).history
    places = [path.read_text().split(" ", 1) for path in tmp_path.iterdir()]
    assert (len(places), len({node for node, _ in places}), {heavy for _, heavy in places}) == (3, 2, {"[]"})
    assert agent.env_steps == sum(history["episodes"]) == 6144
    assert agent.evaluate(Pick, 50, seed=0)["episode_return"] > -0.05
    assert cluster.is_initialized()
    if algorithm == "impala":
        assert min(history["ratio_error"]) > 0 and max(history["ratio_error"]) < 0.3


@pytest.mark.verify
@pytest.mark.filterwarnings("ignore:This run")
@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_workers_send_their_costs(cluster, algorithm):
    class Heated(gym.Wrapper):
        def step(self, action):
            observation, reward, *ends, _ = self.env.step(action)
            return observation, reward, *ends, {"heat": -reward}

    def make():
        return Heated(gym.make("Pendulum-v1", max_episode_steps=8))

    agent = small(algorithm, make, cost_limit=1, cost_key="heat")
    history = agent.fit(make, 512, epochs=1, workers=2, verbose=0).history
    assert history["episode_cost"][0] == pytest.approx(-history["episode_return"][0])
    assert agent.cost_model.multiplier.value.numpy() > 1.5 and history["cost_loss"][0] > 0


@pytest.fixture(scope="module")
def agent():
    """The tests give each of its workers two envs, so that its policy is converted once."""
    return small("dqn", Counter)


def test_the_replay_gets_whole_episodes_from_an_id_that_only_the_learner_knows(cluster, agent):
    gym.register("OnlyHere-v0", Counter, kwargs={"length": 7})
    agent.replay.clear()
    agent.fit("OnlyHere-v0", 640, workers=2, num_envs=4, verbose=0)
    episodes = agent.replay.to_episodes().split()
    assert all((each.observations[:, 1] == np.arange(len(each))).all() for each in episodes)
    assert sum(len(each) < 7 for each in episodes) <= 4
    with pytest.raises(tfrl.InputError, match="returned NaN"):
        agent.fit(lambda: Broken("reward", np.nan), 640, workers=2, num_envs=4, verbose=0)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (threading.Lock, "cannot pickle '_thread.lock'"),
        (multiprocessing.Lock, "through inheritance"),
        (lambda: ctypes.pointer(ctypes.c_int()), "containing pointers"),
    ],
)
def test_an_env_function_that_cannot_be_pickled(cluster, agent, make, cause):
    held = make()
    with pytest.raises(tfrl.InputError, match=f"env function cannot be sent.*{cause}"):
        agent.fit(lambda: held and Counter(), 64, workers=1, num_envs=2, verbose=0)


def test_an_env_function_from_a_module_that_the_workers_lack(cluster, agent, tmp_path, monkeypatch):
    (tmp_path / "only_on_the_learner.py").write_text("def make(): ...")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(tfrl.InputError, match=r"could not unpickle.*No module named 'only_on_the_learner'"):
        agent.fit(importlib.import_module("only_on_the_learner").make, 64, workers=1, num_envs=2, verbose=0)


@pytest.mark.verify
def test_the_cpus_asked_of_a_growing_cluster_are_given_back(cluster, agent, monkeypatch):
    monkeypatch.setattr("tfrl.envs.ray_cluster._may_grow", lambda ray: True)
    monkeypatch.setattr("tfrl.envs.ray_cluster._GROWING_SECONDS", 0.1)
    before = agent.env_steps
    with pytest.warns(UserWarning, match="Waiting up to|stayed at 2 CPUs"):
        agent.fit(Counter, 48, workers=3, num_envs=6, verbose=0)
    assert agent.env_steps >= before + 48
    assert [group["state"] for group in cluster.util.placement_group_table().values()] == ["REMOVED"] * 3


@pytest.mark.verify
def test_a_worker_that_keeps_dying_ends_the_run(cluster, agent):
    with pytest.warns(UserWarning, match="died"), pytest.raises(RuntimeError, match="died 4 times"):
        agent.fit(lambda: os._exit(1), 640, workers=1, num_envs=2, verbose=0)


@pytest.mark.verify
def test_memory_and_curiosity_have_no_lag_where_nothing_is_learned(cluster):
    options = {"memory": keras.layers.GRUCell(4), "curiosity": tfrl.ICM(), "normalize_observations": False}
    history = small("impala", Cue, learning_rate=0, **options).fit(Cue, 256, workers=2, verbose=0).history
    assert max(history["ratio_error"]) < 1e-6 < min(history["intrinsic_reward"])


def test_nothing_listens_or_talks_beyond_loopback(cluster):
    commands, ends = [], []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):  # The last test's workers may be ending.
            commands.append(" ".join(process.cmdline()))
            ends += [end for link in process.net_connections() for end in (link.laddr, link.raddr) if end]
    assert any("raylet" in command for command in commands)
    assert not any("dashboard.py" in command for command in commands)
    assert {ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback for end in ends} == {True}


def test_bad_arguments():
    agent = small("ppo", Counter())
    for env, options, message in [
        (Counter(), {}, "an id or a function"),
        (Counter, {"num_envs": 3}, "cannot share evenly"),
        (Counter, {"render": True}, "cannot be shown"),
    ]:
        with pytest.raises(tfrl.InputError, match=message):
            agent.fit(env, 100, workers=2, **options)


def test_workers_report_true_returns_and_keep_to_their_own_backup(cluster, tmp_path):
    def fit(make):
        backup = tfrl.callbacks.Backup(tmp_path, keep=True)
        return agent.fit(make, 64, epochs=1, workers=1, num_envs=2, callbacks=[backup], verbose=0).history

    agent = small("ppo", Counter)
    assert fit(lambda: gym.wrappers.NormalizeReward(Counter(3)))["episode_return"] == [6]
    with pytest.raises(tfrl.InputError, match="its env's length is 3, not 4"):
        fit(lambda: gym.wrappers.NormalizeReward(Counter(4)))
