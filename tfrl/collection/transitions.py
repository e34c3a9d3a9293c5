"""What agents learn from, whether it came from an env or from a recording."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.episodes import Episodes
from tfrl.episodes.checking import checked_leaves, checked_steps
from tfrl.errors import InputError
from tfrl.spaces import Spaces
from tfrl.spaces.leaf import first_unusable_row


class Transitions(NamedTuple):
    """Arrays that share their leading axes. Observations and actions are lists of leaves, as the env has them."""

    observations: list[Any]
    actions: list[Any]
    samples: list[Any]
    """The actions in the units of the policy's distribution, before any clipping. Empty where nobody knows them."""
    rewards: Any
    next_observations: list[Any]
    """What each action led to: at an episode's end, its final observation."""
    terminations: Any
    truncations: Any
    lives_lost: Any
    states: list[Any]
    """With memory, one array: the state that each action was taken with."""
    next_states: list[Any]
    """The state that belongs to each next observation, also where the episode ended there."""

    def map(self, function: Callable[[Any], Any]) -> "Transitions":
        fields: Any = (list(map(function, field)) if isinstance(field, list) else function(field) for field in self)
        return Transitions(*fields)

    @classmethod
    def joined(cls, parts: Sequence["Transitions"], axis: int) -> "Transitions":
        """Leaves that some of the parts lack, as random steps lack samples, are left out."""

        def join(fields: Sequence[Any]) -> Any:
            if isinstance(fields[0], list):
                return [np.concatenate(leaves, axis) for leaves in zip(*fields, strict=False)]
            return np.concatenate(fields, axis)

        return parts[0] if len(parts) == 1 else cls(*map(join, zip(*parts, strict=True)))


def transitions_of(episodes: Episodes, spaces: Spaces, *, needs_rewards: bool = True) -> Transitions:
    """Checks episodes against the spaces, and returns one row a step.

    Without final observations, the last step of an episode that did not terminate has no outcome. It is left out, and
    the step before it ends in a truncation.
    """
    if needs_rewards and episodes.rewards is None:
        raise InputError("These episodes have no rewards, so nothing can be learned from them. Give rewards=.")
    rewards = np.zeros(len(episodes)) if episodes.rewards is None else episodes.rewards
    if (step := first_unusable_row(rewards)) is not None:
        raise InputError(f"The reward at step {step} is {rewards[step]}. Replace it with a finite number.")
    observations, actions = checked_steps(spaces, episodes.observations, episodes.actions)
    ends, terminations = episodes.ends, episodes.terminations
    truncations = episodes.truncations & ~terminations
    following = np.arange(len(episodes)) + ~ends
    next_observations = [leaf[following] for leaf in observations]
    unknown = np.zeros_like(ends)
    if episodes.final_observations is None:
        unknown = ends & ~terminations
        truncations = truncations | (unknown[following] & ~ends)
    else:
        finals = checked_leaves(spaces.observation, episodes.final_observations)
        for leaf, final in zip(next_observations, finals, strict=True):
            leaf[ends] = final
    if unknown.all():
        raise InputError("No step of these episodes has a next observation to learn from. Give final_observations.")
    flags = terminations, truncations, np.zeros_like(ends)
    transitions = Transitions(observations, actions, [], rewards, next_observations, *flags, [], [])
    return transitions.map(lambda array: array[~unknown]) if unknown.any() else transitions
