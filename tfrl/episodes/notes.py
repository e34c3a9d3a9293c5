"""What a reader has found out about its episodes besides their fields, and the text that describes them."""

import itertools
import re
from typing import Any, NamedTuple, Self

import numpy as np

from tfrl.core import Nest, Space
from tfrl.core.nests import walk
from tfrl.core.text import is_text
from tfrl.episodes.words import Words

_TITLES = {
    "log_probs": "log-probabilities",
    "labels": "episode labels",
    "dones": "ends",
    "starts": "first steps",
    "lasts": "last steps",
    "counters": "step numbers",
}


class Origin(NamedTuple):
    """Where in a table the observations stood. `columns` has a list of names in the place of each leaf."""

    source: str
    rows: np.ndarray
    columns: Nest


class Notes(NamedTuple):
    guessed_words: bool = False
    """The order of the action words is merely alphabetical."""
    unasked_rewards: bool = False
    """The rewards are from a column that the caller did not name."""
    origin: Origin | None = None
    observation_words: Words | None = None
    columns: list[str] | None = None
    """The names of a table's observations and actions, in the order in which they were taken."""
    checked_against: Space | None = None
    """The observation space about whose bounds any warning has been given."""
    roles: dict[str, list[str]] | None = None
    """The columns or arrays that had each role, and under "unread" the others."""
    other_rows: int = 0
    """How many rows were no steps: final observations, padding, or rows with empty cells."""
    feature_names: Words | None = None
    """For each feature of a LeRobot dataset that has them, the names of its numbers."""

    def with_names_of(self, other: Any) -> Self:
        """Takes the words and columns that these lack from other `Notes`, or from `Spaces`."""
        words = self.observation_words or other.observation_words
        return self._replace(observation_words=words, columns=self.columns or other.columns)

    def with_roles(self, names: list[str], roles: dict[str, list[str]], other_rows: int) -> Self:
        read = {name for each in roles.values() for name in each}
        roles = roles | {"unread": [name or '""' for name in names if name not in read]}
        return self._replace(roles={role: each for role, each in roles.items() if each}, other_rows=other_rows)


def describe(episodes: Any, notes: Notes, short: bool) -> str:
    """Returns a line for each fact, or in short one for the episodes and one for the columns."""
    lengths, returns, terminated = episodes.lengths, episodes.returns, episodes.terminations
    unmarked = np.zeros_like(terminated) if episodes.unmarked_ends is None else episodes.unmarked_ends
    truncated = episodes.truncations & ~terminated & ~unmarked
    kinds = {"terminated": terminated.sum(), "truncated": truncated.sum(), "for no stated reason": unmarked.sum()}
    kinds["unfinished"] = len(lengths) - sum(kinds.values())
    facts = {
        "episodes": f"{len(lengths):,} of length {_span(lengths, ',')}, with {len(episodes):,} steps",
        "ending": ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count),
        "return": "no rewards" if returns is None else f"mean {returns.mean():.5g}, range {_span(returns, '.5g')}",
    }
    if returns is not None and (unknown := np.isnan(episodes.rewards).sum()):
        facts["return"] = f"unknown, since {unknown:,} steps have no reward"
    roles = {_TITLES.get(role, role): _listed(names) for role, names in (notes.roles or {}).items()}
    if short:
        lines = ["; ".join(f"{name}: {fact}" for name, fact in each.items()) for each in (facts, roles) if each]
        return "\n".join(f"{line[0].upper()}{line[1:]}." for line in lines)
    facts |= _shapes("observation", episodes.observations) | _shapes("action", episodes.actions)
    for name, words in ((notes.observation_words or {}) | (episodes.action_words or {})).items():
        facts[f"words of {name}"] = _listed(words)
    facts |= {f"names in {name}": _listed(names) for name, names in (notes.feature_names or {}).items()}
    facts["final observations"] = "unknown" if episodes.final_observations is None else "known"
    known = 0 if episodes.log_probs is None else np.isfinite(episodes.log_probs).sum()
    facts["probabilities"] = f"known for {known:,} steps" if known else "unknown"
    if notes.other_rows:
        facts["other rows"] = f"{notes.other_rows:,} final observations, padding or rows with empty cells"
    width = max(map(len, facts | roles)) + 1
    blocks = ["\n".join(f"{name + ':':<{width}} {fact}" for name, fact in each.items()) for each in (facts, roles)]
    return "\n\nColumns\n".join(filter(None, blocks))


def _span(values: np.ndarray, style: str) -> str:
    return " to ".join(dict.fromkeys(format(each, style) for each in (values.min(), values.max())))


def _shapes(name: str, field: Nest) -> dict[str, str]:
    return {name + "".join(f"[{key!r}]" for key in path): _summary(leaf) for path, leaf in walk(field)}


def _summary(values: np.ndarray) -> str:
    if is_text(values):
        return f"strings {values.shape[1:]}, {len(set(values.flat)):,} different, such as {values.flat[0][:40]!r}"
    return f"{values.dtype} {values.shape[1:]}, range {_span(values, '.5g')}"


def _listed(names: list[str]) -> str:
    """Lists names, with only the first and the last of a long run that differ in their numbers alone."""
    runs = [list(run) for _, run in itertools.groupby(names, lambda name: re.sub(r"\d+", "", name))]
    listed = [text for run in runs for text in ([f"{run[0]} to {run[-1]} ({len(run)})"] if len(run) > 3 else run)]
    return ", ".join(listed[:30]) + f" and {len(listed) - 30:,} more" * (len(listed) > 30)
