"""Times what users call besides training, beside a floor: `python benchmarks/breadth.py [PART ...]`.

The parts are this file's public functions. Each runs at a small size and at ten times that, and yields the name of a
call, the call, and its floor: the least that a library which tfrl builds on does for the same job.
"""

import contextlib
import io
import os
import statistics
import subprocess
import sys
import tempfile
import timeit

import gymnasium as gym
import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import tfrl

ENV = "CartPole-v1"
OBSERVATION = np.float32([0, 0, 0.1, 1])


def _width(scale):
    """The weights grow with the square of the width."""
    return round(64 * scale**0.5)


def _agent(scale):
    return tfrl.PPO(ENV, seed=0, network=(_width(scale),) * 2)


def _model(scale):
    hidden = [keras.layers.Dense(_width(scale), "tanh") for _ in range(2)]
    model = keras.Sequential([keras.Input((4,)), *hidden, keras.layers.Dense(2)])
    model.compile("adam", "mse", jit_compile=True)
    return model


def _table(rows):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, 4)).astype("float32"), columns=[f"obs_{i}" for i in range(4)])
    ends = np.arange(rows) % 20 == 19
    return table.assign(action=random.integers(2, size=rows), probability=0.5, reward=1.0, terminated=ends)


def agents(scale):
    agent, model, rows = _agent(scale), _model(scale), np.zeros((64, 4), "float32")
    yield "making PPO", lambda: _agent(scale), lambda: _model(scale)
    yield (
        "making PPO, and its first update",
        lambda: _agent(scale).fit(ENV, 1, verbose=0),
        lambda: _model(scale).train_on_batch(rows, rows[:, :2]),
    )
    yield "act", lambda: agent.act(OBSERVATION), lambda: model.predict_on_batch(OBSERVATION[None])
    yield "save", lambda: agent.save("agent.keras"), lambda: model.save("model.keras")
    yield "load", lambda: tfrl.load("agent.keras"), lambda: keras.saving.load_model("model.keras")


def playing(scale):
    agent, env = tfrl.PPO(ENV, seed=0), gym.make("Pendulum-v1")
    swinger, torque = tfrl.PPO("Pendulum-v1", seed=0), np.float32([0])

    def bare():
        for _ in range(10 * scale):
            env.reset()
            for _ in range(200):
                env.step(torque)

    yield "evaluate", lambda: swinger.evaluate("Pendulum-v1", 10 * scale), bare
    yield "record", lambda: tfrl.record(swinger, "Pendulum-v1", 10 * scale), bare
    rows = np.zeros((10_000 * scale, 4), "float32")
    model = _model(1)
    yield "predict", lambda: agent.predict(rows), lambda: model.predict_on_batch(rows)


def exports(scale):
    agent, model = _agent(scale), _model(scale)
    agent.fit(ENV, 1, verbose=0)
    loosely = {"calibration": tfrl.record(agent, ENV, steps=1000), "min_agreement": 0.5}
    convert = lambda: tf.lite.TFLiteConverter.from_keras_model(model).convert()  # noqa: E731
    yield "a SavedModel", lambda: agent.export("served"), lambda: model.export("plain")
    yield "a .tflite file", lambda: agent.export("policy.tflite"), convert
    yield "a full int8 file", lambda: agent.export("int8.tflite", quantize="full_int8", **loosely), convert
    yield "ONNX", lambda: agent.export("policy.onnx"), convert
    yield "plain C", lambda: agent.export("policy.c"), convert
    plain, logged = tfrl.runtime.load("policy.tflite"), tfrl.runtime.load("policy.tflite", log=f"decided-{scale}")
    yield "a logged decide", lambda: logged.decide(OBSERVATION), lambda: plain.act(OBSERVATION, deterministic=False)


def logs(scale):
    table = _table(20_000 * scale)
    table.to_csv("log.csv", index=False)
    table.to_parquet("log.parquet")
    episodes = tfrl.Episodes.load(table)
    episodes.save("log.npz")
    yield "reading CSV", lambda: tfrl.Episodes.load("log.csv"), lambda: pd.read_csv("log.csv")
    yield "reading Parquet", lambda: tfrl.Episodes.load("log.parquet"), lambda: pd.read_parquet("log.parquet")
    yield "reading .npz", lambda: tfrl.Episodes.load("log.npz"), lambda: dict(np.load("log.npz"))
    actor = tfrl.runtime.load(tfrl.PPO(ENV, seed=0).export("policy.tflite"), log=f"acted-{scale}")
    deciding = tfrl.runtime.load("policy.tflite", log=f"late-{scale}")
    for row, ends in zip(episodes.observations, table.terminated, strict=True):
        actor.act(row, deterministic=False)
        actor.reward(1.0, terminated=ends)
        deciding.reward(1.0, id=deciding.decide(row).id)
    yield "reading an actor's log", lambda: tfrl.Episodes.load(f"acted-{scale}"), lambda: pd.read_csv("log.csv")
    yield "reading decisions", lambda: tfrl.Episodes.load(f"late-{scale}"), lambda: pd.read_csv("log.csv")
    judged, model, rows = tfrl.runtime.load("policy.tflite"), _model(1), episodes.observations
    fitting = lambda: model.fit(rows, rows[:, :2], batch_size=256, epochs=10, verbose=0)  # noqa: E731
    yield "estimate", lambda: tfrl.estimate(judged, episodes), fitting


def choices(scale):
    """The floor is DQN."""

    class Choices(gym.ActionWrapper):
        def __init__(self):
            super().__init__(gym.make(ENV))
            self.action_space = gym.spaces.Discrete(1000 * scale)

        def action(self, action):
            return action % 2

    c51, dqn = (algorithm(Choices, seed=0, warmup_steps=64) for algorithm in (tfrl.C51, tfrl.DQN))
    name = "64 steps of C51 with 1,000 actions"
    yield name, lambda: c51.fit(Choices, 64, verbose=0), lambda: dqn.fit(Choices, 64, verbose=0)


def _python(*arguments, times=1):
    return lambda: [subprocess.run([sys.executable, *arguments], capture_output=True, check=True) for _ in range(times)]


def tuning(scale):
    """Two trials and six runs on fresh seeds. The floor is eight processes that only train for as many steps."""
    steps = 10_240 * scale
    fitting = _python("-c", f"import tfrl; tfrl.PPO({ENV!r}, seed=0).fit({ENV!r}, {steps}, verbose=0)", times=8)
    yield "tune", lambda: tfrl.tune("ppo", ENV, 30, workers=1, trials=2, steps=steps), fitting


def commands(scale):
    """The floor is a process that imports what the command needs."""
    _agent(scale).save("agent.keras")
    _table(20_000 * scale).to_csv("log.csv", index=False)
    for command, needs in {
        "export agent.keras policy.tflite": "keras",
        f"evaluate policy.tflite {ENV} --episodes {10 * scale}": "gymnasium, ai_edge_litert.interpreter",
        f"check {ENV}": "gymnasium",
        "inspect log.csv": "pandas",
    }.items():
        yield f"tfrl {command.split()[0]}", _python("-m", "tfrl", *command.split()), _python("-c", f"import {needs}")


def _seconds(call):
    """Returns the median processor time of three rounds after a first, with that of any child processes.

    A call of over 20 seconds is timed only once.
    """
    timer = timeit.Timer(call, timer=lambda: sum(os.times()[:4]))
    if (once := timer.timeit(1)) > 20:
        return once
    count, first = timer.autorange()
    return statistics.median([first, *timer.repeat(2, count)]) / count


def _cell(seconds):
    factor, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * factor:.3g} {unit}"


if __name__ == "__main__":
    print("| call | small | × its floor | ten times as large | × its floor |\n" + "| --- " * 5 + "|")
    for part in sys.argv[1:] or ["agents", "playing", "exports", "logs", "choices", "tuning", "commands"]:
        rows = {}
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(folder),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            for scale in 1, 10:
                for name, call, floor in globals()[part](scale):
                    seconds = _seconds(call)
                    rows.setdefault(name, [name]).extend([_cell(seconds), f"{seconds / _seconds(floor):.2g}"])
        print("\n".join(f"| {' | '.join(row)} |" for row in rows.values()), flush=True)
