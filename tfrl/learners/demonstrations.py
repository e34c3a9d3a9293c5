"""Episodes to imitate, checked against an agent's spaces."""

import numpy as np

from tfrl.core import InputError, Space, Spaces
from tfrl.episodes.checking import checked_steps, outside
from tfrl.episodes.episodes import Episodes, EpisodeSource, as_episodes


class Demonstrations:
    """The leaves of observations and actions as a policy has them, with one row a step.

    Where the demonstrations name their actions by words, `spaces` gets those words.
    """

    def __init__(self, source: EpisodeSource, spaces: Spaces) -> None:
        episodes = as_episodes(source, spaces)
        observations, actions = checked_steps(spaces, episodes.observations, episodes.actions)
        check_within_bounds(spaces.action, actions)
        episodes.warn_outside(spaces.observation)
        episodes.lend_names(spaces)
        self.observations = spaces.observation.as_tensors(observations)
        self.actions = spaces.action.as_tensors(spaces.action.from_tensors(actions))
        self.ends, self.terminations, self.lengths = episodes.ends, episodes.terminations, episodes.lengths
        self.may_lack_terminations = not (self.terminations.any() or _ended_by_time(episodes))

    def __len__(self) -> int:
        return len(self.ends)


def _ended_by_time(episodes: Episodes) -> bool:
    """Whether a common length points to a time limit. Recordings from an env may have been cut in more places."""
    is_longest = episodes.lengths == episodes.lengths.max()
    if episodes.spaces is not None and episodes.final_observations is not None and not episodes.is_from_table():
        return bool(np.average(is_longest, weights=episodes.lengths) >= 0.5)
    return len(is_longest) > 1 and bool(is_longest[:-1].all())


def check_within_bounds(space: Space, leaves: list[np.ndarray]) -> None:
    for leaf, label, actions in zip(space.leaves, space.labels, leaves, strict=True):
        if len(steps := outside(leaf, actions).nonzero()[0]):
            raise InputError(
                f"The demonstrations' {label} is {actions[steps[0]]} at step {steps[0]}, which is outside {leaf}. "
                "Convert the actions to the env's units, or clip them as the env does."
            )
