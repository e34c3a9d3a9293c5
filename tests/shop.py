"""A tiny env with strings, a large category and candidates, whose best choice is known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Shop(gym.Env):
    """Ann is paid a candidate's first feature, and Bob its opposite. An episode has `length` steps."""

    def __init__(self, count=4, *, masked=False, length=1):
        self.count, self.masked, self.length = count, masked, length
        items = spaces.Dict(x=spaces.Box(-9, 9, (count, 2)), name=spaces.Tuple([spaces.Text(4)] * count))
        entries = {"user": spaces.Text(4), "age": spaces.Box(0, 99, ()), "zone": spaces.Discrete(2000), "items": items}
        self.observation_space = spaces.Dict(entries | ({"action_mask": spaces.MultiBinary(count)} if masked else {}))
        self.action_space = spaces.Discrete(count)

    def draw(self):
        random = self.np_random
        names = tuple(f"i{each}" for each in random.integers(5, size=self.count))
        items = {"x": random.normal(size=(self.count, 2)).astype("float32"), "name": names}
        self.seen = {"user": ["ann", "bob"][random.integers(2)], "age": np.array(random.uniform(20, 60), "float32")}
        self.seen |= {"zone": 1000 * int(random.integers(2)), "items": items}
        if self.masked:
            self.seen["action_mask"] = (np.arange(self.count) <= random.integers(self.count)).astype("int8")
        return self.seen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), {}

    def step(self, action):
        reward, self.steps = float(worth(self.seen)[action]), self.steps + 1
        return self.draw(), reward, self.steps == self.length, False, {}


def worth(observation):
    return observation["items"]["x"][:, 0] * (1 if observation["user"] == "ann" else -1)


def requests(rows, count=4, **options):
    env = Shop(count, **options)
    return [env.reset(seed=seed)[0] for seed in range(rows)]


def share_of_best(actor, count=4, **options):
    seen = requests(200, count, **options)
    values = np.array([np.where(each.get("action_mask", 1), worth(each), -np.inf) for each in seen])
    return values[np.arange(200), actor.act_batch(seen)[0]].sum() / values.max(axis=1).sum()


class AtRandom:
    def __init__(self):
        self.random = np.random.default_rng(0)

    def act(self, observation):
        assert observation["user"] in ("ann", "bob")
        return self.random.choice(np.flatnonzero(observation.get("action_mask", np.ones(len(worth(observation))))))

    def probability(self, observation, action):
        return 1 / np.sum(observation.get("action_mask", np.ones(len(worth(observation)))))

    def reset(self):
        pass
