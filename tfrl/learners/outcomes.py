"""The rewards and terminations that are learned from, which may differ from those that are reported."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class LearnedOutcomes:
    clip_rewards: bool
    end_on_life_loss: bool
    reward_scale: float = 1.0

    def __call__(
        self, rewards: np.ndarray, terminations: np.ndarray, lives_lost: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return (
            self.reward_scale * (np.clip(rewards, -1, 1) if self.clip_rewards else rewards),
            terminations | lives_lost if self.end_on_life_loss else terminations,
        )
