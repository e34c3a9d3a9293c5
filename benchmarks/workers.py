"""Steps a second by the number of Ray workers, for an env that sleeps 5 ms a step: `python benchmarks/workers.py`."""

import time

import gymnasium as gym
import keras

import tfrl


class Slow(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        time.sleep(0.005)
        return self.env.step(action)


def speed(agent, steps, workers):
    """After the first third, which holds the start of Ray and the compilation."""
    marks = []
    watch = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_: marks.append((agent.env_steps, time.time())))
    agent.fit(Slow, steps, workers=workers, num_envs=8, callbacks=[watch], verbose=0)
    (first, begun), (last, ended) = marks[(len(marks) - 1) // 3], marks[-1]
    return (last - first) / (ended - begun)


for algorithm in tfrl.PPO, tfrl.IMPALA:
    agent = algorithm(Slow, seed=0)
    one, eight = speed(agent, 4096, 1), speed(agent, 16_384, 8)
    print(f"{algorithm.__name__}: {one:,.0f} steps/s with one worker, {eight:,.0f} with eight: {eight / one:.1f} times")
