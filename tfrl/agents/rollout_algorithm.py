"""What an agent declares in order to learn from rollouts."""

from typing import Any

import numpy as np

from tfrl.agents.setting_groups import RewardModelSettings
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.core import internal
from tfrl.core.noise import draw_fields
from tfrl.networks.normalizers import RewardScaler
from tfrl.settings import Setting


class RolloutAlgorithm(RewardModelSettings):
    """The settings and hooks that the learner needs of an agent, beyond those that every agent has."""

    normalize_rewards = Setting(True, "Scales rewards by the running size of the returns, for learning.", fixed=True)
    rollout_steps = Setting(None, "Steps of each env between updates. None makes 2,048 in all.", kind=int, minimum=1)
    passes = Setting(10, "How many times each step is learned from.", minimum=1)

    reward_scaler: RewardScaler | None
    corrects_for_lag = False
    """Whether it can learn from steps that a slightly older policy took."""
    needs_own_samples = True
    """Whether it learns correctly only from actions that its own policy has sampled."""

    def prepare(self, rollout: Batch) -> Batch:
        raise NotImplementedError

    @internal
    def extra_rollout_fields(self, terminations: np.ndarray, rows: int, random: np.random.Generator) -> dict[str, Any]:
        """Returns arrays from the host to add to a rollout with these terminations, whose first `rows` count."""
        return draw_fields(self.noise_fields(), terminations.shape, random)

    @internal
    def noise_fields(self) -> dict[str, Any]:
        """Returns those of them that are only noise, as nests of `NoiseField`."""
        return {}

    @internal
    def ends_update(self, logs: Logs) -> Tensor:
        """Whether to skip the rest of a rollout's minibatches, after one that gave these logs."""
        return False
