"""The score by which trials are compared."""

import dataclasses

from tfrl.envs.factory import EnvSource, open_envs
from tfrl.envs.scores import Episode
from tfrl.envs.vector import VectorEnvs
from tfrl.evaluation.random_play import LONG, RandomPlay, has_time_limit, registered_limit


@dataclasses.dataclass
class Scoring:
    """How to score an episode of an env so that failing early does not pay, as found by random play.

    Attributes:
        limit: Where episodes are cut, unless the env does that itself.
        length: The steps of a whole episode. `episode_seconds` is the time that the env takes for them.
        failure: A termination that pays less than this is a failure. It is None where the return is the score.
        lost_step: What each step counts as that a failure cuts off.
    """

    limit: int | None
    length: int
    episode_seconds: float
    failure: float | None = None
    lost_step: float = 0.0

    @classmethod
    def of(cls, env: EnvSource, seed: int, limit: int | None) -> "Scoring":
        with open_envs(env, max_episode_steps=limit) as envs:
            play = RandomPlay(envs, seed, steps=5000, seconds=3)
            longest, truncates = play.longest, play.truncations > 0
            length = limit or registered_limit(envs) or (longest if truncates else max(LONG, 2 * longest))
            if not (truncates or has_time_limit(envs) or isinstance(envs, VectorEnvs)):
                limit = length
        scoring = cls(limit, length, max(length * play.step_seconds, 1e-6))
        if play.may_gain_by_ending() and play.others.mean() < 0 and len(penalties := play.penalties()):
            scoring.lost_step = float(play.others.min())
            scoring.failure = (float(penalties.max()) + scoring.lost_step) / 2
        return scoring

    def score(self, episode: Episode) -> float:
        final = episode.terminal_reward
        has_failed = final is not None and self.failure is not None and final < self.failure
        return episode.total_reward + has_failed * self.lost_step * max(0, self.length - episode.length)

    def __str__(self) -> str:
        text = f"The score is the return{f' of up to {self.limit:,} steps' if self.limit else ''}."
        charge = f" A failure adds {self.lost_step:.3g} for each of the {self.length:,} steps that it cuts off."
        return text + charge * (self.failure is not None)
