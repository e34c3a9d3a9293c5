"""From a simulator to a microcontroller: randomised dynamics, a privileged teacher, a recurrent student, int8 and C.

It needs `tfrl[mujoco]` and a C compiler. Give a seed as the argument.
"""

import sys

import gymnasium as gym
import keras
import numpy as np
from gymnasium import spaces

import tfrl


class Rig(gym.Wrapper):
    """MuJoCo's inverted pendulum, with another pole, motor and friction in each episode, and with gusts of wind.

    The real machine has two noisy encoders and no velocities: `sensors`. Only the simulator knows `truth`.
    """

    def __init__(self):
        super().__init__(gym.make("InvertedPendulum-v5", max_episode_steps=500))
        self.observation_space = spaces.Dict(
            sensors=spaces.Box(-np.inf, np.inf, (2,)), truth=spaces.Box(-np.inf, np.inf, (8,))
        )
        model = self.unwrapped.model
        self.parts = model.body_mass[-1:], model.actuator_gear[0, :1], model.dof_damping[:1]
        self.nominal = np.concatenate(self.parts)

    def reset(self, *, seed=None, options=None):
        state, info = self.env.reset(seed=seed, options=options)
        self.factors = self.np_random.uniform([0.5, 0.6, 0.2], [2.0, 1.4, 5.0])
        for part, value in zip(self.parts, self.nominal * self.factors, strict=True):
            part[:] = value
        self.wind = 0.0
        return self.observe(state), info

    def step(self, action):
        self.unwrapped.data.qfrc_applied[1] = self.wind
        state, *outcome = self.env.step(action)
        self.wind = 0.9 * self.wind + self.np_random.normal(0, 0.2)
        return self.observe(state), *outcome

    def observe(self, state):
        sensors = state[:2] + self.np_random.normal(0, 0.005, 2)
        return {"sensors": np.float32(sensors), "truth": np.float32([*state, *self.factors, self.wind])}


def main(seed):
    teacher = tfrl.PPO(Rig, seed=seed, key_torsos=False)
    teacher.fit(Rig, steps=150_000)

    student = tfrl.BC(Rig, seed=seed, privileged=["truth"], network=32, memory=keras.layers.GRUCell(32))
    student.fit(Rig, steps=100_000, teacher=teacher)

    device = tfrl.runtime.load(student.export("rig.c", quantize="int8", validation_env=Rig))
    actors = {"teacher": teacher, "student": student, "int8 C": device}
    returns = {name: tfrl.evaluate(actor, Rig, 50, seed=1000)["episode_return"] for name, actor in actors.items()}
    print("Mean return:", returns)
    return returns


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
