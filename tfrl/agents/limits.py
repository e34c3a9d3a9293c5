"""A limit on the mean cost of an episode, kept by a Lagrange multiplier (Stooke et al. 2020, arXiv:2007.03964)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from tfrl.backend import Logs, Tensor
from tfrl.backend.engine import Engine, SelfTrainedLayer
from tfrl.core import InputError
from tfrl.core.costs import COST_KEY
from tfrl.envs.scores import Episode
from tfrl.networks.normalizers import RewardScaler, RewardUnit, RunningSpread
from tfrl.policies import Target
from tfrl.settings import Setting

_PROPORTIONAL, _INTEGRAL = 0.5, 0.05
_LEAST_SCATTER, _MARGIN = 0.3, 0.25
"""The bound on the scatter that the gain follows, and the share of the scatter by which the aim is below the limit."""
_LARGEST_ERROR, _LARGEST_BACKLOG = 2.0, 20.0
_REMEMBERED_EPISODES, _SCATTER_KEPT, _MOST_PERIODS = 4, 0.97, 4
_LEARNING_RATE = 1e-3


def _as_key(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise InputError(f'{name} is {value!r}, but must be a key of the env\'s info, such as "cost".')
    return value


cost_limit = Setting(None, "The most that an episode's costs may sum to, on average.", kind=float, above=0)
cost_key = Setting(COST_KEY, "The entry of each step's info that holds its cost.", kind=_as_key)


class _State(NamedTuple):
    """What the controller remembers. `mean` is that of the latest `episodes`, and `scatter` their distance from it."""

    integral: float = 1.0
    backlog: float = 0.0
    mean: float = 0.0
    scatter: float = 1.0
    episodes: float = 0.0


class Multiplier(keras.layers.Layer):
    """A PI controller of how much the costs count against the rewards. At 1, both pull on the policy equally hard.

    Costs count as shares of the limit, so their units do not matter. Where episodes cost much the same, it answers a
    small error firmly. Where they scatter, it is gentle, and aims further below the limit.

    Args:
        off_policy: Keeps the proportional term gentle. Such a policy answers within an episode or two, sooner than
            the mean cost shows it, so a firm term makes it swing ever wider.
    """

    def __init__(self, *, off_policy: bool = False) -> None:
        super().__init__(name="multiplier", dtype="float32")
        self._off_policy = off_policy
        self.value = self.add_weight(shape=(), initializer="ones", trainable=False, name="value")
        self.state = self.add_weight(shape=(len(_State()),), initializer="zeros", trainable=False, name="state")
        self.state.assign(np.array(_State(), "float32"))
        self.built = True

    def follow(self, shares: np.ndarray, periods: float) -> None:
        """Takes the costs of some episodes as shares of the limit. Together they lasted so many periods."""
        old, count = _State(*self.state.numpy().tolist()), len(shares)
        known, kept = min(old.episodes, _REMEMBERED_EPISODES), _SCATTER_KEPT**count
        mean = (known * old.mean + shares.sum()) / (known + count)
        scatter = kept * old.scatter + (1 - kept) * min(abs(shares - mean).mean(), _LARGEST_ERROR)
        aim, gain = 1 - _MARGIN * min(scatter, 1), 1 / np.clip(scatter, _LEAST_SCATTER, 1)
        # What the clip leaves over counts later, or a rare and large cost would be taken for a small one.
        excess = old.backlog + gain * (shares - aim).sum()
        error = np.clip(excess / count, -1, _LARGEST_ERROR)
        backlog = np.clip(excess - error * count, 0, _LARGEST_BACKLOG)
        integral = max(0.0, old.integral + _INTEGRAL * min(periods, _MOST_PERIODS) * error)
        present = (1 if self._off_policy else gain) * (mean - aim)
        value = max(0.0, integral + _PROPORTIONAL * np.clip(present, -1, _LARGEST_ERROR))
        self.value.assign(np.float32(value))
        self.state.assign(np.array(_State(integral, backlog, mean, scatter, known + count), "float32"))


class CostModel(SelfTrainedLayer):
    """All that an agent has learned about its costs.

    Args:
        period: The env steps in which the policy changes noticeably, which set the pace of the multiplier.

    Attributes:
        critic: The model of the discounted sum of the costs, in the unit that `unit` keeps.
        spread: How much the choice of action moves that sum.
    """

    def __init__(self, critic: Any, period: int, *, off_policy: bool) -> None:
        super().__init__(name="cost_model", autocast=False)
        self.critic, self.multiplier = critic, Multiplier(off_policy=off_policy)
        self.spread, self._period = RunningSpread(), period
        self.unit: Any = RewardUnit() if off_policy else RewardScaler()
        for head in critic.heads if off_policy else [critic.head]:  # Before the first cost, nothing is to be avoided.
            head.set_weights([0 * weight for weight in head.get_weights()])
        self.target: Any = Target(critic) if off_policy else None
        self.built = True
        self.optimizer = keras.optimizers.Adam(_LEARNING_RATE)

    def follow(self, finished: Sequence[Episode], limit: float) -> None:
        """Moves the multiplier by the costs of some episodes of training."""
        periods = sum(episode.length for episode in finished) / self._period
        self.multiplier.follow(np.array([episode.cost for episode in finished]) / limit, periods)

    def learn(self, engine: Engine, values: Callable[[], Tensor], targets: Tensor) -> Logs:
        """Takes one step on the squared error of the critic's values."""
        targets, variables = ops.stop_gradient(targets), self.critic.trainable_variables
        logs = engine.minimize(lambda: ops.mean(ops.square(values() - targets)), variables, self.optimizer)
        return {"cost_loss": logs["loss"], "cost_multiplier": self.multiplier.value.value}

    def penalty(self, costs: Tensor, reward_spread: Tensor) -> Tensor:
        """Converts values or advantages of the costs into those of the rewards that they outweigh."""
        return self.multiplier.value * reward_spread * costs / self.spread.value


def check_limit(limit: float | None, model: CostModel | None) -> None:
    """Refuses a limit that `tfrl.load` has added or taken away."""
    if (limit is None) != (model is None):
        raise InputError(
            "A saved agent can take another cost_limit, but can neither gain nor lose one, which has a critic of "
            "its own. Make a new agent with policy=agent.policy."
        )
