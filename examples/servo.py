"""From a PID to C: clone the controller, improve the clone under a limit on the current, and export it in 8 bits."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

import tfrl

VOLTS, AMPERES = 24.0, 6.0
RESISTANCE, INDUCTANCE, TORQUE_CONSTANT, INERTIA, FRICTION = 1.0, 4e-3, 0.05, 2e-4, 1e-4


class Servo(gym.Env):
    """A DC motor must turn to an angle against an unknown load, in 200 steps of 1 ms. Each step over 6 A costs 1.

    The driver applies a voltage one step late, so the observation has the waiting one beside the angle that is left,
    the speed and the current.
    """

    observation_space = Box(-np.float32([20, 500, 50, VOLTS]), np.float32([20, 500, 50, VOLTS]))
    action_space = Box(-VOLTS, VOLTS, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.5, 2)
        self.load = self.np_random.uniform(-0.03, 0.03)
        self.speed, self.current, self.voltage, self.steps = 0.0, 0.0, 0.0, 0
        return self.sensors(), {}

    def sensors(self):
        return np.float32([self.left, self.speed, self.current, self.voltage])

    def step(self, action):
        for dt in 5e-4, 5e-4:
            self.current += dt * (self.voltage - RESISTANCE * self.current - TORQUE_CONSTANT * self.speed) / INDUCTANCE
            self.speed += dt * (TORQUE_CONSTANT * self.current - FRICTION * self.speed - self.load) / INERTIA
            self.left -= dt * self.speed
        self.voltage, self.steps = float(action[0]), self.steps + 1
        return self.sensors(), -abs(self.left), False, self.steps == 200, {"cost": float(abs(self.current) > AMPERES)}


class PID:
    """A loop on the angle that asks for at most 5 A, around a loop on the current."""

    def reset(self):
        pass

    def act(self, observation):
        left, speed, current, _ = observation
        wanted = np.clip(14 * left - 0.45 * speed, -5, 5)
        voltage = RESISTANCE * wanted + TORQUE_CONSTANT * speed + (wanted - current)
        return np.float32([np.clip(voltage, -VOLTS, VOLTS)])


def report(name, actor):
    scores = tfrl.evaluate(actor, Servo, 50, seed=0)
    print(f"{name}: return {scores['episode_return']:.1f}, {scores['episode_cost']:.2f} steps over {AMPERES:g} A")


if __name__ == "__main__":
    report("PID", PID())

    clone = tfrl.BC(Servo, seed=0)
    clone.fit(Servo, steps=20_000, teacher=PID())
    report("Clone", clone)

    agent = tfrl.PPO(Servo, seed=0, policy=clone.policy, cost_limit=1)
    agent.fit(Servo, steps=300_000, validation_env=Servo)
    report("Fine-tuned", agent)

    report("C in 8 bits", tfrl.runtime.load(agent.export("servo.c", quantize="int8", validation_env=Servo)))
