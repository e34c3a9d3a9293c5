"""What the loop of epochs drives: something that learns a little more each time that it is called."""

import abc
from collections.abc import Callable, Sequence

from tfrl.envs.scores import mean_scores
from tfrl.envs.source import Source


class Trainer(abc.ABC):
    """Lasts for one call of `fit`.

    Attributes:
        steps_per_update: The unit in which epochs are planned.
        latest_steps: What the latest update took. That differs where an update waits for the end of an episode.
        env: The innermost env object that it steps, if that is in this process.
        fingerprint: Returns what tells its envs or episodes from others, so that a backup of another run is refused.
    """

    steps_per_update: int
    latest_steps: int
    env: object = None
    fingerprint: Callable[[], dict[str, str]] = dict

    def plan(self, steps: int) -> None:  # noqa: B027
        """Called before training with the number of steps planned."""

    @abc.abstractmethod
    def restart(self) -> None:
        """Gets ready for the first update, or for the next one after something else has used its envs."""

    @abc.abstractmethod
    def update(self) -> dict[str, float]:
        """Learns from more steps, and returns the logs."""

    def scores(self, *, new_epoch: bool) -> dict[str, float]:
        """Returns the figures of the epoch's episodes so far."""
        return {}


class EnvTrainer(Trainer):
    """A trainer that steps envs, and reports the episodes that they finish."""

    def __init__(self, source: Source, info_keys: Sequence[str], steps_per_env: int) -> None:
        self.source, self.env, self.fingerprint = source, source.origin, source.fingerprint
        self.steps_per_update = self.latest_steps = steps_per_env * source.size
        self._info_keys = info_keys
        self._episodes = 0
        self._means: dict[str, float] = {}

    def scores(self, *, new_epoch: bool) -> dict[str, float]:
        """An epoch without a finished episode keeps the last means. Before any, they are those of the running ones."""
        if new_epoch:
            self._episodes = 0
        if finished := self.source.pop_finished():
            self._episodes += len(finished)
            share = len(finished) / self._episodes
            for name, mean in mean_scores(finished, self._info_keys).items():
                self._means[name] = (1 - share) * self._means.get(name, 0.0) + share * mean
        scores = self._means or mean_scores(self.source.running(), ()) | dict.fromkeys(self._info_keys, 0.0)
        return {**scores, "episodes": self._episodes}
