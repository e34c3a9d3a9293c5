"""Limits, clones and demonstrations, with default settings: `python -m benchmarks.limits TASK ALGORITHM SEED...`.

The tasks are `servo`, `haul`, `cheetah` and `dock`. Every score is that of greedy episodes which training never saw.
"""

import functools
import math
import sys
import tempfile
import time

import gymnasium as gym
import keras

import tfrl
from benchmarks.limit_tasks import Dock, Haul, Pilot, SpeedLimit
from examples.servo import PID, Servo

LONGEST_DOCKING = 40_000


def scored(actor, env, episodes):
    scores = tfrl.evaluate(actor, env, episodes, seed=0)
    return {"return": scores["episode_return"], "cost": scores["episode_cost"]}


def servo(algorithm, seed):
    """Odd seeds clone a log of the PID, and even ones learn from it in the env.

    `gain` is over the PID. `lowest` is the worst of 20 validations, against the clone on the same 20 episodes.
    """
    clone = tfrl.BC(Servo, seed=seed)
    if seed % 2:
        clone.fit(tfrl.record(PID(), Servo, 50, seed=1000 * seed), verbose=0)
    else:
        clone.fit(Servo, 20_000, teacher=PID(), verbose=0)
    agent, returns = algorithm(Servo, seed=seed, policy=clone.policy, cost_limit=1), []
    validate = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: returns.append(scored(agent, Servo, 20)["return"])
    )
    agent.fit(Servo, 300_000 if algorithm is tfrl.PPO else 40_000, epochs=20, callbacks=[validate], verbose=0)
    found, pid = scored(agent, Servo, 200), scored(PID(), Servo, 200)["return"]
    return found | {"gain": 1 - found["return"] / pid, "lowest": 1 - min(returns) / scored(clone, Servo, 20)["return"]}


def haul(algorithm, seed):
    """Returns the shares of the best return and of the limit, with the costs multiplied by each of two factors."""
    figures = {}
    for unit in 1e-3, 1e3:
        env, limit = functools.partial(Haul, unit), unit * Haul.LIMIT
        agent = algorithm(env, seed=seed, cost_limit=limit)
        agent.fit(env, 100_000 if algorithm is tfrl.PPO else 12_000, verbose=0)
        found = scored(agent, env, 200)
        figures |= {f"return at {unit:g}": found["return"] / Haul.BEST, f"cost at {unit:g}": found["cost"] / limit}
    return figures


def cheetah(algorithm, seed):
    """Scores the last policy, and the one that `ExportBest` kept from ten validations."""

    def env():
        return SpeedLimit(gym.make("HalfCheetah-v5"))

    agent = algorithm(env, seed=seed, cost_limit=25)
    with tempfile.TemporaryDirectory() as folder:
        best = tfrl.callbacks.ExportBest(path := f"{folder}/best.tflite")
        history = agent.fit(env, 1_000_000, epochs=10, validation_env=env, callbacks=[best], verbose=0).history
        kept = {f"kept {name}": value for name, value in scored(tfrl.runtime.load(path), env, 20).items()}
    return scored(agent, env, 20) | kept | {"cost in training": history["episode_cost"][-1]}


def steps_to_dock(algorithm, seed, demonstrations, most=LONGEST_DOCKING):
    """Returns the steps after which 18 of 20 validation episodes first dock, to the next 400, or else infinity."""
    agent, stop = algorithm(Dock, seed=seed), tfrl.callbacks.StopAtReturn(0.9)
    options = {"validation_env": Dock, "validation_episodes": 20, "callbacks": [stop], "verbose": 0}
    agent.fit(Dock, most, epochs=most // 400, demonstrations=demonstrations, **options)
    return math.inf if stop.stopped_epoch is None else agent.env_steps


def dock(algorithm, seed):
    shown = tfrl.record(Pilot(seed), Dock, 20, seed=1000 * seed)
    return {"with": steps_to_dock(algorithm, seed, shown), "without": steps_to_dock(algorithm, seed, None)}


if __name__ == "__main__":
    task, name, *seeds = sys.argv[1:]
    for seed in seeds:
        started = time.process_time()
        figures = globals()[task](getattr(tfrl, name.upper()), int(seed))
        text = ", ".join(f"{key} {value:.5g}" for key, value in figures.items())
        print(f"{task}, {name}, seed {seed}: {text}, in {time.process_time() - started:.0f} s", flush=True)
