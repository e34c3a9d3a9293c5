"""Tiny envs, each of which isolates one ability and has answers known in closed form."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box, Discrete


class Counter(gym.Env):
    """Observes (episode, step), pays the step's number, and ends after `length` steps in the way that `ending` says."""

    observation_space = Box(0, 1e6, (2,))
    action_space = Discrete(2)

    def __init__(self, length=5, ending=(True, False)):
        self.length, self.ending = length, ending
        self.episode, self.steps, self.closed = -1, 0, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.t = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        assert self.t < self.length, "stepped after the episode's end"
        assert self.action_space.contains(action)
        self.t, self.steps = self.t + 1, self.steps + 1
        ending = self.ending if self.t == self.length else (False, False)
        return self.observe(), self.reward(), *ending, {"is_success": self.t == self.length and self.episode % 2 == 0}

    def observe(self):
        return np.array([self.episode, self.t], "float32")

    def reward(self):
        return float(self.t)

    def close(self):
        self.closed = True


class Constant(Counter):
    """Always the same observation, and a reward of 1."""

    def observe(self):
        return np.ones(2, "float32")

    def reward(self):
        return 1.0


class Untidy(gym.Wrapper):
    """Legal but unusual: one float64 buffer and one info dict for all steps, and arrays and ints for scalars."""

    def __init__(self, env):
        super().__init__(env)
        self.buffer, self.info = np.zeros(env.observation_space.shape), {}

    def reset(self, **kwargs):
        self.buffer[:] = self.env.reset(**kwargs)[0]
        self.info.clear()
        return self.buffer, self.info

    def step(self, action):
        self.buffer[:], reward, terminated, truncated, info = self.env.step(action)
        self.info.update(info, note="text", nested={"ragged": [1] * int(self.buffer[1])}, episode=None)
        reward = np.array([reward]) if terminated else int(reward)
        return self.buffer, reward, np.array([terminated]), int(truncated), self.info


class Broken(Counter):
    """Puts `value` in one field at its third step."""

    def __init__(self, field, value):
        super().__init__()
        self.field, self.value = field, value

    def observe(self):
        return super().observe() + (self.value if (self.field, self.steps) == ("observation", 3) else 0)

    def reward(self):
        return self.value if (self.field, self.steps) == ("reward", 3) else 1.0


class Aim(gym.Env):
    """One step: the action should be a quarter or three quarters of the way through its range, as a badly scaled
    observation says. Rewards are the same for every range."""

    observation_space = Box(-np.inf, np.inf, (2,), "float64")

    def __init__(self, low=-1.0, high=1.0):
        self.action_space = Box(low, high, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(2)
        self.observation = np.array([5 + 0.01 * self.side, 1000 * self.np_random.normal()])
        return self.observation, {}

    def step(self, action):
        assert self.action_space.contains(action)
        share = (action[0] - self.action_space.low[0]) / (self.action_space.high[0] - self.action_space.low[0])
        return self.observation, -abs(float(share) - (0.25 + 0.5 * self.side)), True, False, {}


class Pick(Aim):
    """`Aim` with five choices, which start at 5. The second and the fourth hit."""

    def __init__(self):
        self.action_space = Discrete(5, start=5)

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation, -abs((action - 5) / 4 - (0.25 + 0.5 * self.side)), True, False, {}


class Catch(gym.Env):
    """A paddle must get under a falling ball, in 8×8 pixels. Chance gets -0.5."""

    observation_space = Box(0, 255, (8, 8), "uint8")
    action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column, self.paddle = 3, self.np_random.integers(4), self.np_random.integers(4)
        return self.observe(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, np.clip(self.paddle + action - 1, 0, 3)
        landed = self.row == 6
        return self.observe(), landed * (1.0 if self.paddle == self.column else -1.0), landed, False, {}

    def observe(self):
        screen = np.zeros((8, 4), "uint8")
        screen[self.row, self.column] = screen[7, self.paddle] = 255
        return screen.repeat(2, axis=1)


class Cue(gym.Env):
    """Shows one of two cues, then nothing. `delay` steps later the action must name it. Chance gets 0."""

    observation_space = Box(-1, 1, (2,))
    action_space = Discrete(2)

    def __init__(self, delay=10):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        asked, self.t = self.t == self.delay, self.t + 1
        return np.float32([0, self.t == self.delay]), asked * (1.0 if action == self.cue else -1.0), asked, False, {}


class Pole(gym.Env):
    """CartPole, whose action may also be a number that rounds to a choice."""

    observation_space = CartPoleEnv().observation_space
    action_space = Discrete(2)

    def __init__(self, **options):
        self.pole = CartPoleEnv(**options)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.pole.reset(seed=seed)

    def step(self, action):
        return self.pole.step(int(action > 0.5))


gym.register("Pole-v0", Pole, max_episode_steps=500)


def without_velocities():
    env = gym.make("CartPole-v1")
    space = Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return gym.wrappers.TransformObservation(env, lambda observation: observation[::2], space)


def observations_of(env, count=64):
    """Draws a batch of first observations."""
    return np.array([env.reset(seed=seed)[0] for seed in range(count)])


class Words(Counter):
    observation_space = gym.spaces.Sequence(gym.spaces.Discrete(5))


gym.register("Words-v0", Words, max_episode_steps=9)
gym.register("Broken-v0", lambda: Broken("reward", np.nan), max_episode_steps=9, disable_env_checker=True)


class Sampled(gym.Env):
    """Any spaces: random observations, and three steps in which every action must be in its space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = copy.deepcopy(observation_space), action_space

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        return self.observation_space.sample(), 1.0, self.t == 3, False, {}


class Menu(gym.Env):
    """One choice among a few legal ones of 1,400. Nothing is legal afterwards."""

    observation_space = gym.spaces.Dict(hunger=Box(0, 1, (1,)), action_mask=gym.spaces.MultiBinary(1400))
    action_space = Discrete(1400, start=10)

    def __init__(self, legal=3):
        self.legal = legal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = np.zeros(1400, "int8")
        self.mask[self.np_random.choice(1400, self.legal, replace=False)] = 1
        return {"hunger": [1.0], "action_mask": self.mask}, {}

    def step(self, action):
        assert self.mask[action - 10]
        return {"hunger": [0.0], "action_mask": 0 * self.mask}, float(action % 2), True, False, {}


def stacked(values):
    """Makes a batch of nested values."""
    if isinstance(values[0], dict):
        return {key: stacked([value[key] for value in values]) for key in values[0]}
    return tuple(map(stacked, zip(*values, strict=True))) if isinstance(values[0], tuple) else np.array(values)


class Dock(gym.Env):
    """Four pushes must bring a cart to 0, and only the last step pays: `pay` × (1 − the distance). Chance gets 0.3.

    `glitch` is a field, the lifetime step at which it is replaced, and the value that it then has.
    """

    observation_space = Box(-np.inf, np.inf, (2,))

    def __init__(self, continuous=False, pay=1.0, glitch=(None, None, None)):
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(3)
        self.continuous, self.pay, self.glitch, self.steps = continuous, pay, glitch, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.t = self.np_random.choice([-0.75, -0.5, 0.5, 0.75]), 0
        return np.float32([self.place, 0]), {}

    def step(self, action):
        self.place += 0.25 * (float(action[0]) if self.continuous else int(action) - 1)
        self.t, self.steps = self.t + 1, self.steps + 1
        fields = {"reading": self.place, "reward": self.pay * (1 - abs(self.place)) * (self.t == 4)}
        if self.steps == self.glitch[1]:
            fields[self.glitch[0]] = self.glitch[2]
        return np.float32([fields["reading"], self.t]), fields["reward"], self.t == 4, False, {}
