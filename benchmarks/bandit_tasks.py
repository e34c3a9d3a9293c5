"""One-step tasks whose best choice is known, and the two linear peers that play them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Rounds(gym.Env):
    """Each episode is one decision. `regret` sums what the choices were expected to lose against the best."""

    regret = 0.0

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def draw(self):
        """Returns an observation, and the mean reward of each choice."""
        raise NotImplementedError

    def pay(self, mean):
        return float(mean)

    def reset(self, *, seed=None, options=None):
        self.observation, self.means = self.draw()
        return self.observation, {}

    def step(self, action):
        self.regret += self.means.max() - self.means[action]
        return self.observation, self.pay(self.means[action]), True, False, {}


class Labels(Rounds):
    """One of scikit-learn's sets, whose right label pays 1. The regret counts the mistakes."""

    def __init__(self, name, seed):
        from sklearn import datasets

        super().__init__(seed)
        rows, self.labels = getattr(datasets, f"load_{name}")(return_X_y=True)
        self.rows = rows.astype("float32")
        self.observation_space = spaces.Box(-np.inf, np.inf, rows.shape[1:])
        self.action_space = spaces.Discrete(self.labels.max() + 1)

    def draw(self):
        row = self.random.integers(len(self.rows))
        return self.rows[row], 1.0 * (np.arange(self.action_space.n) == self.labels[row])


class Curved(Rounds):
    """Each of five choices pays a product of two mixtures of six numbers, under noise."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (6,)), spaces.Discrete(5)

    def __init__(self, seed):
        super().__init__(seed)
        self.mixtures = self.random.normal(size=(2, 5, 6)) / 6**0.5

    def draw(self):
        row = self.random.normal(size=6).astype("float32")
        return row, np.tanh((self.mixtures @ row).prod(axis=0))

    def pay(self, mean):
        return float(mean + self.random.normal(0, 0.3))


class Catalogue(Rounds):
    """A visitor with a taste and a city is shown one of 5 to 20 items, and may click. `items` are those in stock."""

    CITIES, MOST = ("Oslo", "Lima", "Kyoto", "Accra"), 20
    action_space = spaces.Discrete(MOST)
    observation_space = spaces.Dict(
        city=spaces.Text(8),
        taste=spaces.Box(-np.inf, np.inf, (3,)),
        items=spaces.Dict(name=spaces.Tuple([spaces.Text(12)] * MOST), features=spaces.Box(-np.inf, np.inf, (MOST, 6))),
        action_mask=spaces.MultiBinary(MOST),
    )

    def __init__(self, seed, items=range(300)):
        super().__init__(seed)
        self.features, self.items = self.random.normal(size=(600, 6)).astype("float32"), np.array(items)
        self.liking = self.random.normal(size=(4, 2))

    def visit(self):
        return self.random.integers(4), self.random.normal(size=3).astype("float32")

    def draw(self, visitor=None):
        city, taste = visitor or self.visit()
        shown = self.random.choice(self.items, self.MOST, replace=False)
        mask = (np.arange(self.MOST) < self.random.integers(5, self.MOST + 1)).astype("int8")
        rows = self.features[shown]
        logits = 0.7 * rows[:, :3] @ taste + 0.7 * rows[:, 3:5] @ self.liking[city] - 0.5 * rows[:, 5] - 1.5
        items = {"name": tuple(f"item-{each}" for each in shown), "features": rows}
        observation = {"city": self.CITIES[city], "taste": taste, "items": items, "action_mask": mask}
        return observation, mask / (1 + np.exp(-logits))

    def pay(self, mean):
        return float(self.random.random() < mean)


def scaled(env):
    """Returns a function that scales features for a linear peer, by the whole set, which a real user would not have."""
    rows = getattr(env, "rows", np.array([[-1.0], [1.0]]))
    if rows.shape[1] == 64:  # Pixels do best as shares of the brightest.
        return lambda row: row / 16
    mean, deviation = rows.mean(axis=0), rows.std(axis=0)
    return lambda row: (row - mean) / deviation


def lin_ucb(env, rounds, alpha):
    scale, width, choices = scaled(env), env.observation_space.shape[0] + 1, env.action_space.n
    inverses, sums = np.tile(np.eye(width), (choices, 1, 1)), np.zeros((choices, width))
    for _ in range(rounds):
        x = np.append(scale(env.reset()[0]), 1)
        spread = inverses @ x
        action = ((spread * sums).sum(axis=1) + alpha * np.sqrt(spread @ x)).argmax()
        inverses[action] -= np.outer(spread[action], spread[action]) / (1 + spread[action] @ x)
        sums[action] += env.step(action)[1] * x
    return env.regret


def vowpal_wabbit(env, rounds, flags):
    import vowpalwabbit

    scale, choices, random = scaled(env), env.action_space.n, np.random.default_rng(0)
    model = vowpalwabbit.Workspace(f"--cb_explore_adf {flags} -q sa --quiet")
    for _ in range(rounds):
        shared = "shared |s " + " ".join(f"{i}:{x:.5g}" for i, x in enumerate(scale(env.reset()[0])))
        lines = [f"|a c{each}" for each in range(choices)]
        probabilities = np.array(model.predict([shared, *lines]))
        action = random.choice(choices, p=probabilities / probabilities.sum())
        lines[action] = f"0:{-env.step(action)[1]}:{probabilities[action]} {lines[action]}"
        model.learn([shared, *lines])
    return env.regret


class Basket(Catalogue):
    """Three picks make an episode, which pays at its end. A pick's worth depends on the visitor, who stays the same."""

    observation_space = spaces.Dict(**Catalogue.observation_space.spaces, picks=spaces.Discrete(3))
    best = earned = 0.0

    def _offer(self):
        observation, self.means = self.draw(self.visitor)
        return observation | {"picks": self.picks % 3}

    def reset(self, *, seed=None, options=None):
        self.visitor, self.picks, self.total = self.visit(), 0, 0.0
        return self._offer(), {}

    def step(self, action):
        self.picks, self.total = self.picks + 1, self.total + self.means[action]
        self.best, self.earned = self.best + self.means.max(), self.earned + self.means[action]
        return self._offer(), self.total * (self.picks == 3), self.picks == 3, False, {}


def user_rows(rows, seed, users=100_000):
    """Returns a log of random offers to users who each like one of four, and a function for an offer's mean reward."""
    import pandas as pd

    likes, random = np.random.default_rng(0).integers(4, size=users), np.random.default_rng(seed)
    user, hour, offer = random.integers(users, size=rows), random.uniform(0, 24, rows), random.integers(4, size=rows)

    def mean(offers):
        return 0.1 + 0.6 * (offers == likes[user]) + 0.1 * (offers == hour // 6)

    names = pd.Categorical.from_codes(user, [f"user-{each}" for each in range(users)])
    log = {"obs_user": names, "obs_hour": hour, "action": offer, "reward": 1 * (random.random(rows) < mean(offer))}
    return pd.DataFrame(log), mean
