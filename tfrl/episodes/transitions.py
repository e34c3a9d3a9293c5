"""From recorded episodes to the transitions that agents learn from."""

import numpy as np

from tfrl.core import InputError, Spaces, Transitions
from tfrl.core.leaf import first_unusable_row
from tfrl.episodes.checking import checked_leaves, checked_steps
from tfrl.episodes.episodes import Episodes


def transitions_of(
    episodes: Episodes, spaces: Spaces, *, needs_rewards: bool = True, needs_costs: bool = False
) -> Transitions:
    """Checks episodes against the spaces, and returns one row a step.

    Without final observations, the last step of an episode that did not terminate has no outcome. It is left out, and
    the step before it ends in a truncation.
    """
    rewards = checked_rewards(episodes, needs_rewards=needs_rewards)
    if needs_costs and (episodes.costs is None or first_unusable_row(episodes.costs) is not None):
        raise InputError(
            "cost_limit needs the cost of every step, but these episodes lack some or all. Record them in an env that "
            "gives costs, with its cost_key, or give costs= to tfrl.Episodes."
        )
    costs = [episodes.costs] if needs_costs else []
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
    transitions = Transitions(observations, actions, [], rewards, next_observations, *flags, [], [], costs)
    return transitions.map(lambda array: array[~unknown]) if unknown.any() else transitions


def checked_rewards(episodes: Episodes, *, needs_rewards: bool = True) -> np.ndarray:
    """Returns a finite reward for each step. Unless they are needed, an unknown one is 0."""
    if needs_rewards and episodes.rewards is None:
        raise InputError("These episodes have no rewards, so nothing can be learned from them. Give rewards=.")
    rewards = np.zeros(len(episodes)) if episodes.rewards is None else episodes.rewards
    if (is_unknown := np.isnan(rewards)).any() and needs_rewards:
        raise InputError(
            f"The reward at step {is_unknown.argmax()} is unknown (NaN). For an actor's log, say what a step without "
            "a reward means: Episodes.load(path, missing_reward=0), or missing_reward='skip' to leave such steps out "
            "(--missing-reward at the command line). Otherwise replace it with a finite number."
        )
    rewards = np.where(is_unknown, 0.0, rewards)
    if (step := first_unusable_row(rewards)) is not None:
        raise InputError(f"The reward at step {step} is {rewards[step]}. Replace it with a finite number.")
    return rewards
