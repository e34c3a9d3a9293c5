"""One-step decisions: `python benchmarks/decisions.py PART [SEED ...]`. The parts are this file's public functions."""

import contextlib
import itertools
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import threading
import time
import timeit
from pathlib import Path

import numpy as np
from bandit_tasks import Basket, Catalogue, Curved, Labels, lin_ucb, user_rows, vowpal_wabbit
from gymnasium import spaces

import tfrl

ROUNDS = 5000


def online(seed):
    """The regret of 5,000 rounds. Each peer has the setting that did best on digits, on other seeds."""
    for name in "digits", "wine", "breast_cancer", "curved":
        envs = [Curved(seed) if name == "curved" else Labels(name, seed) for _ in range(3)]
        tfrl.Bandit(envs[0], seed=seed).fit(envs[0], ROUNDS, verbose=0)
        peers = lin_ucb(envs[1], ROUNDS, 0.25), vowpal_wabbit(envs[2], ROUNDS, "--squarecb")
        yield "{}: tfrl {:.0f}, LinUCB {:.0f}, Vowpal Wabbit {:.0f}".format(name, envs[0].regret, *peers)


def log(seed):
    """The accuracy on other digits, from 1,200 decisions of a policy that is right 35% of the time."""
    import keras

    env = Labels("digits", seed)
    seen, other = np.split(env.random.permutation(len(env.rows)), [1200])
    actions = np.where(env.random.random(1200) < 0.278, env.labels[seen], env.random.integers(10, size=1200))
    rewards = 1.0 * (actions == env.labels[seen])
    episodes = tfrl.Episodes(env.rows[seen], actions, rewards, np.ones(1200))
    agent = tfrl.Bandit(episodes, seed=seed)
    agent.fit(episodes, verbose=0)

    keras.utils.set_random_seed(seed)
    by_hand = keras.Sequential([*(keras.layers.Dense(64, "relu") for _ in range(2)), keras.layers.Dense(10)])
    by_hand.compile("adam", lambda y, scores: (keras.ops.sum(scores * y[:, 1:], -1) - y[:, 0]) ** 2)
    by_hand.fit(env.rows[seen] / 16, np.c_[rewards, np.eye(10)[actions]], epochs=50, verbose=0)
    choices = agent.predict(env.rows[other]), by_hand.predict(env.rows[other] / 16, verbose=0).argmax(1)
    yield "tfrl {:.3f}, Keras by hand {:.3f}".format(*((each == env.labels[other]).mean() for each in choices))


def catalogue(seed):
    """The share of the best reward, from 50,000 random decisions."""
    env, rows = Catalogue(seed), []
    for _ in range(50_000):
        action = env.random.integers(env.reset()[0]["action_mask"].sum())
        rows.append((env.observation, action, env.step(action)[1], True))
    episodes = tfrl.Episodes(*map(list, zip(*rows, strict=True)))
    agent = tfrl.Bandit(episodes, candidates="items", seed=seed)
    agent.fit(episodes, verbose=0)
    for name, env.items in ("known", np.arange(300)), ("new", np.arange(300, 600)):
        observations, means = zip(*(env.draw() for _ in range(3000)), strict=True)
        taken = np.array(means)[np.arange(3000), agent.predict(list(observations))]
        yield f"{name} items {taken.sum() / np.max(means, axis=1).sum():.3f}"


def basket(seed):
    """PPO's share of the best return after 60,000 steps, with candidates and a reward at the episode's end."""
    env = Basket(seed)
    agent = tfrl.PPO(env, candidates="items", seed=seed)
    agent.fit(env, 60_000, verbose=0)
    env.best = env.earned = 0.0
    agent.evaluate(env, 500)
    yield f"{env.earned / env.best:.3f}"


def million(seed):
    """A million rows with 100,000 user ids, from a CSV file to a trained bandit."""
    with tempfile.TemporaryDirectory() as folder:
        user_rows(10**6, seed)[0].to_csv(path := Path(folder, "log.csv"), index=False)
        started = time.process_time()
        episodes = tfrl.Episodes.load(path, one_step=True)
        agent = tfrl.Bandit(episodes, seed=seed)
        epochs = len(agent.fit(episodes, verbose=0).epoch)
    yield f"{time.process_time() - started:.0f} s, {epochs} epochs, {_gigabytes():.2f} GB, {_share_of_best(agent)}"


def stream(seed):
    """One epoch over ten million rows from a `PyDataset`, and the memory's peak after one and after ten million."""
    import keras

    class Rows(keras.utils.PyDataset):
        def __len__(self):
            return parts

        def __getitem__(self, index):
            return user_rows(125_000, (seed, index))[0]

    for parts in 8, 80:
        started, agent = time.process_time(), tfrl.Bandit(Rows(), seed=seed)
        agent.fit(Rows(), epochs=1, verbose=0)
        seconds = time.process_time() - started
        yield f"{parts * 125_000:,} rows: {seconds:.0f} s, {_gigabytes():.2f} GB, {_share_of_best(agent)}"


def _gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _share_of_best(agent):
    rows, mean = user_rows(200_000, 10**6)
    choices = agent.predict({name: rows[name].to_numpy() for name in ("obs_user", "obs_hour")})
    return f"{mean(choices).mean() / np.max([mean(each) for each in range(4)], axis=0).mean():.3f} of the best reward"


@contextlib.contextmanager
def _exported(seed, **entries):
    """Yields an untrained bandit's .tflite file for 100 candidates, and an observation."""
    space = spaces.Dict(user=spaces.Text(12), number=spaces.Box(0, 1e7, ()), items=spaces.Dict(**entries), seed=seed)
    agent = tfrl.Bandit(tfrl.Spaces(space, spaces.Discrete(100)), candidates="items", seed=seed)
    with tempfile.TemporaryDirectory() as folder:
        yield agent.export(Path(folder, "bandit.tflite"), verbose=False), space.sample()


def latency(seed):
    """The median time of a logged decision among 100 candidates of six numbers, without and with a string each."""
    features, names = spaces.Box(-1, 1, (100, 6)), spaces.Tuple([spaces.Text(12)] * 100)
    for entries in {"features": features}, {"features": features, "names": names}:
        with _exported(seed, **entries) as (path, observation):
            actor = tfrl.runtime.load(path, log=path.with_name("log"))
            times = timeit.repeat(lambda: actor.decide(observation), number=1, repeat=3000)  # noqa: B023
        yield f"{' and '.join(entries)} {np.median(times) * 1e6:.0f} µs"


def _serve(path, observation, numbers, answers):
    """Decides on four threads, and notes each id in a file, as a server would send it to its client."""
    actor, file = tfrl.runtime.load(path, log=path.with_name("log")), answers.open("ab", buffering=0)

    def work():
        for number in numbers:
            request = observation | {"number": number, "user": f"user-{number}"}
            file.write(f"{actor.decide(request).id} {number:7}\n".encode())

    for thread in [threading.Thread(target=work) for _ in range(4)]:
        thread.start()


def joins(seed):
    """100,000 decisions from two processes of four threads, which are killed twenty times. Rewards come shuffled."""
    random, context, starts = np.random.default_rng(seed), multiprocessing.get_context("spawn"), itertools.count()
    with _exported(seed, features=spaces.Box(-1, 1, (100, 2))) as (path, observation):
        (answers := path.with_name("answers")).touch()

        def start():
            first = 200_000 * next(starts)
            arguments = path, observation, iter(range(first, first + 200_000)), answers
            (process := context.Process(target=_serve, args=arguments)).start()
            return process

        servers = [start(), start()]
        for kill in range(22):
            while answers.stat().st_size < 41 * 5000 * min(kill + 1, 20):
                time.sleep(0.01)
            os.kill(servers[kill % 2].pid, signal.SIGKILL)
            servers[kill % 2].join()
            servers[kill % 2] = start() if kill < 20 else None
        numbers = {line[:32]: int(line[33:]) for line in answers.read_text().splitlines()}
        late = tfrl.runtime.load(path, log=path.with_name("log"))
        for id in random.permutation(list(numbers)):
            late.reward(numbers[id], id=id)
        episodes = tfrl.Episodes.load(path.with_name("log"), missing_reward="skip")
    seen = episodes.observations
    is_right = (episodes.rewards == seen["number"]) & (seen["user"] == [f"user-{n:.0f}" for n in episodes.rewards])
    yield f"{len(numbers):,} answered, {len(episodes):,} joined, {(~is_right).sum()} misplaced"


if __name__ == "__main__":
    for seed in map(int, sys.argv[2:] or range(101, 106)):
        print(f"{sys.argv[1]}, seed {seed}:", "; ".join(globals()[sys.argv[1]](seed)), flush=True)
