"""What an env step costs a worker and what it costs the learner: `python benchmarks/learner_load.py`."""

import time

import keras

import tfrl
from tfrl.envs.ray_cluster import connected
from tfrl.envs.ray_workers import WorkerPool

ENVS, ROLLOUT = 8, 20
UPDATES = {"CartPole-v1": 200, "BreakoutNoFrameskip-v4": 10}
waits, wait = [], WorkerPool._next_ready


def timed_wait(pool):
    started = time.perf_counter()
    ready = wait(pool)
    waits.append(time.perf_counter() - started)
    return ready


def waiting_and_busy(algorithm, env):
    """The learner's milliseconds for each env step, after two updates that hold the compilation."""
    marks = []
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_: marks.append((time.perf_counter(), sum(waits)))
    )
    steps = UPDATES[env] * ENVS * ROLLOUT
    agent = algorithm(env, seed=0, rollout_steps=ROLLOUT)
    agent.fit(env, steps + 2 * ENVS * ROLLOUT, epochs=1, num_envs=ENVS, workers=1, callbacks=[watch], verbose=0)
    total, waiting = (1000 * (last - first) / steps for first, last in zip(marks[1], marks[-1], strict=True))
    return waiting, total - waiting


WorkerPool._next_ready = timed_wait
with connected(1):
    for env in UPDATES:
        # A2C's learner waits through all of its worker's time. IMPALA's worker goes on meanwhile.
        worker, learner = waiting_and_busy(tfrl.A2C, env)[0], waiting_and_busy(tfrl.IMPALA, env)[1]
        print(f"{env}: {worker:.3f} ms on a worker, {learner:.3f} ms on the learner", flush=True)
