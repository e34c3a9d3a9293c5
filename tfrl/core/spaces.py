"""An observation space and an action space together, with the entries that are stacked or privileged."""

import copy
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from tfrl.core import candidates
from tfrl.core.action_mask import KEY, Mask
from tfrl.core.errors import InputError, suggest
from tfrl.core.internal import internal
from tfrl.core.leaf import Leaf
from tfrl.core.nests import Nest
from tfrl.core.space import Space, read_space

Preprocessing: TypeAlias = dict[str, dict[str, Any]] | None
"""For an Atari game, `{"atari": the keywords of tfrl.envs.make}`."""
_OPTIONAL = "action_words", "observation_words", "frame_stacks", "columns", "env_options", "candidates"
"""The attributes of `Spaces` that a description has only where they hold something."""


class FrameStack(NamedTuple):
    """How `FrameStackObservation` stacks one tensor: the oldest frame first. The stack may have been flattened."""

    size: int
    shape: tuple[int, ...]
    """The shape of one frame."""
    padding: np.ndarray | None
    """The frame that fills the stack when an episode starts. None repeats the episode's first."""

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        padding = None if data["padding"] is None else np.broadcast_to(data["padding"], data["shape"])
        return cls(data["size"], tuple(data["shape"]), padding)

    def to_json(self) -> dict[str, Any]:
        padding = self.padding
        if padding is not None:
            padding = (padding.flat[0] if len(np.unique(padding)) == 1 else padding).tolist()
        return {"size": self.size, "shape": list(self.shape), "padding": padding}

    def pushed(self, stack: np.ndarray | None, frame: Any) -> np.ndarray:
        """Returns the stack after one more frame, with the frames along its first axis. None starts an episode."""
        if stack is None:
            stack = np.broadcast_to(frame if self.padding is None else self.padding, (self.size, *self.shape))
        return np.concatenate([stack.reshape(self.size, *self.shape)[1:], [frame]])


class Spaces:
    """What a policy sees and does. Give an agent `Spaces(observation, action)` when there is no env to give.

    Args:
        observation: A Gymnasium space.
        action: A Gymnasium space.
        preprocessing: What tfrl found around an Atari game, so that its id alone makes the same env again.

    Attributes:
        action_words: None, or for each action tensor whose choices the demonstrations named, the words in order.
        observation_words: None, or for each column of a log whose observations were words, those in order.
        columns: None, or the names of the columns of the table that the policy learned from, in the order that it took.
        frame_stacks: For each observation tensor that `FrameStackObservation` made, the stack's `size`, one frame's
            `shape`, and the `padding` of a new stack.
        candidates: None, or the key of the observation's entry that has a row of features for each choice.
        env_options: None, or the wrappers and arguments with which the command line made the training env.
    """

    def __init__(self, observation: Any, action: Any, *, preprocessing: Preprocessing = None) -> None:
        self.preprocessing = preprocessing
        self.observation = observation if isinstance(observation, Space) else read_space("observation", observation)
        self.action = action if isinstance(action, Space) else read_space("action", action)
        self.action_words: dict[str, list[str]] | None = None
        self.observation_words: dict[str, list[str]] | None = None
        self.columns: list[str] | None = None
        self.frame_stacks: dict[str, FrameStack] = {}
        self.env_options: dict[str, Any] | None = None
        self.candidates: Any = None
        masked = any(path[:1] == (KEY,) for path in self.observation.paths)
        self.mask = Mask(self.observation, self.action) if masked else None

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """The inverse of `to_json`."""
        pair = (Space.from_json(name, data[name]) for name in ("observation", "action"))
        spaces = cls(*pair, preprocessing=data["preprocessing"])
        vars(spaces).update({name: data.get(name) for name in _OPTIONAL})
        spaces.frame_stacks = {name: FrameStack.from_json(each) for name, each in data.get("frame_stacks", {}).items()}
        return spaces

    def to_json(self) -> dict[str, Any]:
        """Returns the spaces as an export's description has them."""
        pair = {space.name: space.to_json() for space in (self.observation, self.action)}
        stacks = {name: each.to_json() for name, each in self.frame_stacks.items()}
        optional = {name: getattr(self, name) for name in _OPTIONAL} | {"frame_stacks": stacks}
        optional = {name: each for name, each in optional.items() if each not in (None, {}, [])}
        return {**pair, "preprocessing": self.preprocessing, **optional}

    @internal
    def with_candidates(self, key: Any) -> "Spaces":
        """Returns these spaces with that entry as the candidates, or for None with none."""
        if key is not None:
            candidates.check_action(self.action, candidates.count_in(self.observation, key))
        spaces = copy.copy(self)
        spaces.candidates = key
        return spaces

    @internal
    def listed_leaves(self) -> list[bool]:
        """Returns for each leaf of the observation whether its first axis counts the candidates, as a mask's does."""
        keys = () if self.candidates is None else ((self.candidates,), (KEY,))
        return [path[:1] in keys for path in self.observation.paths]

    @internal
    def for_count(self, count: int, *, masked: bool = False) -> "Spaces":
        """Returns these spaces for another number of candidates. With `masked` they have a mask, if they had none."""
        entries = self.observation.entries
        resized = {self.candidates: candidates.with_rows(entries[self.candidates], count)}
        if masked or self.mask:
            flags = entries.get(KEY, Leaf("MultiBinary", np.zeros(1, "int8"), np.ones(1, "int8")))
            resized[KEY] = candidates.with_rows(flags, count)
        action = Leaf("Discrete", *(np.array(end, self.action.leaves[0].dtype) for end in (0, count - 1)))
        return self._with_entries(entries | resized, self, Space(self.action.name, action))

    @internal
    def for_steps(self, observations: Nest) -> "Spaces":
        """Returns these spaces for as many candidates as some recorded observations have, and for any mask of those."""
        key = self.candidates
        if key is None or not (count := candidates.given_count(observations, self.observation, key, axis=1)):
            return self
        return self.for_count(count, masked=KEY in observations)

    @internal
    def laid_out_like(self, equal: "Spaces") -> "Spaces":
        """Returns these spaces with the order of keys, the dtypes and the words of equal ones."""
        spaces = copy.copy(equal)
        spaces.preprocessing, spaces.frame_stacks = self.preprocessing, self.frame_stacks or equal.frame_stacks
        spaces.env_options = equal.env_options if self.env_options is None else self.env_options
        return spaces

    @internal
    def keys_beyond(self, policy: "Spaces") -> list[Any]:
        """Returns the keys of this Dict observation that a policy's lacks. A mask is never optional, and not listed."""
        known = policy.observation.entries
        return [key for key in self.observation.entries if known and key not in known and key != KEY]

    @internal
    def without(self, keys: Collection[Any]) -> "Spaces":
        """Returns the spaces of a policy that does not see these entries of the observation."""
        kept = {key: part for key, part in self.observation.entries.items() if key not in keys}
        return self._with_entries(kept, self) if keys else self

    @internal
    def extended_to(self, env: "Spaces") -> "Spaces":
        """Returns these spaces with any further entries of an env's observation. Their leaves come last."""
        further = {key: env.observation.entries[key] for key in env.keys_beyond(self)}
        return self._with_entries(self.observation.entries | further, env) if further else self

    def _with_entries(self, entries: dict[Any, Nest], stacked_like: "Spaces", action: Space | None = None) -> "Spaces":
        spaces = Spaces(Space(self.observation.name, entries), action or self.action, preprocessing=self.preprocessing)
        stacks, names = stacked_like.frame_stacks | self.frame_stacks, spaces.observation.tensor_names
        vars(spaces).update({name: getattr(self, name) for name in _OPTIONAL})
        spaces.frame_stacks = {name: stacks[name] for name in names if name in stacks}
        return spaces

    @internal
    def check_env(self, env: "Spaces") -> None:
        """Refuses an env with other spaces than these."""
        advice = "Use an env with the policy's spaces, wrappers included, or make a new agent for this one."
        if self.mask and not env.mask:
            advice = "It needs the mask: use tfrl.envs.with_action_mask, or --mask-actions at the command line."
        for ours, theirs in (self.observation, env.observation), (self.action, env.action):
            if ours != theirs:
                raise InputError(
                    f"The env's {ours.name}_space is {theirs}, but the policy was made for {ours}. {advice}"
                )
        if self._masked_paths() != env._masked_paths():
            raise InputError(
                f"The env's action_space is {env.action}, but the policy was made for {self.action}. A mask follows "
                "the order of those keys, so give the env's Dict the policy's order."
            )

    def _masked_paths(self) -> list[tuple[Any, ...]]:
        """The branches of the action, in the order in which a mask lays them out."""
        leaves = zip(self.action.paths, self.action.leaves, strict=True)
        return [path for path, leaf in leaves if leaf.branches and self.mask]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Spaces) or (self.observation, self.action) != (other.observation, other.action):
            return False
        return self._masked_paths() == other._masked_paths()

    def __repr__(self) -> str:
        return f"Spaces({self.observation}, {self.action})"


def as_keys(value: Any, name: str) -> tuple[Any, ...]:
    """Checks a setting that names one or more entries of a Dict observation."""
    keys = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(key, str | int) and not isinstance(key, bool) for key in keys):
        raise InputError(f'{name} is {value!r}, but must be a list of the observation\'s keys, such as ["friction"].')
    return keys


def policy_spaces(env: Spaces, privileged: Sequence[Any]) -> Spaces:
    """Returns what is left of an env's spaces without the privileged entries."""
    entries = env.observation.entries
    if privileged and not entries:
        raise InputError(
            f"privileged names entries of a Dict, but observation_space is {env.observation}. "
            "Split the observation into a Dict, as with gymnasium.wrappers.TransformObservation."
        )
    for key in privileged:
        if key not in entries:
            advice = suggest(str(key), map(str, entries))
            raise InputError(f"privileged has {key!r}, which is no key of the observation. {advice}")
        if key == KEY:
            raise InputError(f"privileged has {key!r}, but the policy needs the mask to act. Leave it out.")
    if privileged and entries.keys() <= {*privileged, KEY}:
        raise InputError(f"privileged is {list(privileged)}, which leaves the policy nothing to see. Keep one entry.")
    return env.without(privileged)
