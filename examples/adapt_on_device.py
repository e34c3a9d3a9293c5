"""A policy from a simulator meets a pendulum of another mass, and adapts to it with NumPy, LiteRT and Gymnasium alone.

`ship` needs Keras, and `adapt` is the part that runs on the device.
"""

import functools

import gymnasium as gym

import tfrl


def pendulum(mass):
    env = gym.make("Pendulum-v1")
    env.unwrapped.m = mass
    return env


def ship(path):
    agent = tfrl.SAC("Pendulum-v1", seed=0, network=(64, 64), batch_size=128, update_every=32)
    agent.fit("Pendulum-v1", 12_000, verbose=0)
    agent.export(path, trainable=True)


def adapt(path, mass, steps):
    actor, machine = tfrl.runtime.load(path), functools.partial(pendulum, mass)
    before = tfrl.evaluate(actor, machine, 20, seed=0)["episode_return"]
    actor.fit(machine, steps)
    after = tfrl.evaluate(actor, machine, 20, seed=0)["episode_return"]
    if after < before:
        actor.revert()
    actor.save(path)
    print(f"Mean return on the real pendulum: {before:.0f} as shipped, and {after:.0f} after {steps:,} steps there")


if __name__ == "__main__":
    ship("learner.tflite")
    adapt("learner.tflite", mass=0.05, steps=15_000)
