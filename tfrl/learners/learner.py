"""What all learners share, and `Trainable`, which is all that they know of the agent or the file that they train."""

import abc
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tfrl.core import Spaces, Transitions
from tfrl.core.noise import NoiseShape
from tfrl.core.outliers import RewardLimit
from tfrl.episodes import Episodes
from tfrl.replay import Replay
from tfrl.replay.samplers import PrioritizedSampler

if TYPE_CHECKING:
    from tfrl.envs.scores import Episode
    from tfrl.envs.source import Source

Figures: TypeAlias = dict[str, float]
"""The logs of an update as plain numbers."""
Leaves: TypeAlias = list[np.ndarray]
Moments: TypeAlias = list[Leaves]
"""The count, the means and the variances of some observations, for each of a model's normalisers."""
Parts: TypeAlias = Callable[[], Iterable[Episodes]]
"""Makes one pass over a log that comes in parts."""
SettingsT = TypeVar("SettingsT")
ArraysT = TypeVar("ArraysT")


class Trainable(abc.ABC, Generic[SettingsT, ArraysT]):
    """Weights that learn from arrays. A Keras agent's engine implements this, and so does a trainable file.

    Attributes:
        spaces: The policy's spaces. `env_spaces` also have the entries that only critics see.
        rate_share: The factor by which the loop lowers the learning rate at the end of `fit`.
    """

    spaces: Spaces
    env_spaces: Spaces
    noise: NoiseShape
    state_size: int
    reward_limit: RewardLimit
    rate_share = 1.0

    @property
    @abc.abstractmethod
    def settings(self) -> SettingsT:
        """The learner's settings. They are read when needed, since a backup may change them as `fit` begins."""

    @property
    @abc.abstractmethod
    def seed(self) -> int: ...

    @property
    @abc.abstractmethod
    def env_steps(self) -> int: ...

    @abc.abstractmethod
    def update(self, arrays: ArraysT) -> tuple[Figures, Leaves]:
        """Runs `train_step` on each minibatch in the arrays. Returns the means of the logs, and any further results."""

    @abc.abstractmethod
    def advance(self, steps: int, learn: Callable[[], Figures]) -> Figures:
        """Calls `learn`, which makes the updates for so many new env steps, and then counts those steps."""

    @abc.abstractmethod
    def changing_nothing(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context whose updates are taken back when it ends."""

    @abc.abstractmethod
    def moments(self, observations: Leaves, envs: int = 1) -> Moments:
        """Sums up observations for the normalisers. So many envs take turns in their rows."""

    @abc.abstractmethod
    def add_moments(self, moments: Moments) -> None:
        """Adds what `moments` returned to the normalisers' statistics."""

    @abc.abstractmethod
    def has_blank_policy(self) -> bool:
        """Returns whether the policy still has the random weights that it was made with."""

    @abc.abstractmethod
    def sample(self, *inputs_and_noise: np.ndarray) -> Leaves:
        """Returns the policy's sampled actions, any next state, and the actions in the units of its distribution."""

    @abc.abstractmethod
    def to_samples(self, actions: Leaves) -> Leaves:
        """Converts actions from the env's units to those of the policy's distribution."""

    @abc.abstractmethod
    def surprise(self, inputs: Leaves, samples: Leaves) -> np.ndarray:
        """Returns −log p of each sample, less the entropy. `inputs` are the observations, and then any state."""

    def observe(self, observations: Leaves, envs: int = 1) -> None:
        """Adds observations to the normalisers' statistics, and their strings to those that are known."""
        self.note_ids(observations)
        if moments := self.moments(observations, envs):
            self.add_moments(moments)

    def new_generator(self) -> np.random.Generator:
        """Returns a generator that is seeded by the step count too, so that there is no random state to save."""
        return np.random.default_rng([self.seed, self.env_steps, 1])

    # Only an agent or only a file needs each of the following.

    def note_ids(self, observations: Leaves) -> None:
        """Gives each new string in some observations a row in the embeddings."""

    def keep_observations(self, observations: Leaves) -> None:
        """Offers real observations, on which an agent will check its exports."""

    def note_steps(self, steps: Transitions | Episodes) -> None:
        """Shows the steps that the policy has taken, by whose returns a device tells that it has become worse."""

    def note_episodes(self, finished: Sequence["Episode"]) -> None:
        """Shows the episodes that have ended in `fit`, by whose costs an agent keeps its limit."""

    def minibatches_per_call(self, wanted: int, bytes_each: int) -> int:
        """Returns for how many minibatches of this size the arrays of one update should have room."""
        return wanted

    def states(self, observations: Leaves, ends: np.ndarray, first: np.ndarray | None = None) -> tuple[Leaves, Leaves]:
        """Returns the recurrent states before and after some consecutive steps. Without memory both lists are empty."""
        return [], []

    def log_probs_under(self, weights: Leaves, steps: Transitions) -> np.ndarray:
        """Returns the log-probabilities of the steps' samples under the older weights with which a worker took them."""
        raise NotImplementedError


class Training(NamedTuple):
    """What one call of `fit` learns from.

    Attributes:
        updates: Begins new episodes, and returns an endless iterator, each step of which learns and gives the logs.
        steps_per_update: The env steps of a usual update, which are the unit in which epochs are planned.
        source: The envs that it steps, if there are any.
    """

    updates: Callable[[], Iterator[Figures]]
    steps_per_update: int
    source: "Source | None" = None


class Learner(Generic[SettingsT, ArraysT]):
    """Gathers the experience of one family of algorithms into arrays, and decides when the model learns from them.

    Attributes:
        replay: The replay buffer, if the family has one. A backup keeps it and its `priorities` beside the weights.
    """

    default_num_envs = 8
    replay: Replay | None = None
    priorities: PrioritizedSampler | None = None

    def __init__(self, model: Trainable[SettingsT, ArraysT]) -> None:
        self.model = model

    @property
    def warmup_left(self) -> int:
        """How many more env steps it needs before it starts to learn."""
        return 0

    def in_envs(self, source: "Source") -> Training:
        """Prepares to learn from the steps of these envs."""
        raise NotImplementedError

    def on_episodes(self, episodes: Episodes) -> Training:
        """Prepares to learn from a fixed set of episodes, in updates that are each an epoch."""
        raise NotImplementedError

    def on_parts(self, parts: Parts) -> Training:
        """Prepares to learn from a log that is read anew in each epoch. A first pass checks and counts it."""
        steps = sum(self.on_episodes(part).steps_per_update for part in parts())

        def updates() -> Iterator[Figures]:
            while True:
                yield pooled_logs((next(self.on_episodes(part).updates()), len(part)) for part in parts())

        return Training(updates, steps)

    def learn_recorded(self, episodes: Episodes) -> Figures:
        """Learns once from steps that the user has collected, and returns the logs."""
        return next(self.on_episodes(episodes).updates())

    def fixed_settings(self) -> SettingsT:
        """Returns the settings with the shapes of all arrays fixed, as a trainable file needs them."""
        raise NotImplementedError

    def example_arrays(self, steps: Transitions, random: np.random.Generator) -> ArraysT:
        """Returns the arrays of a short update on made-up steps, with which a trainable file is traced and checked."""
        raise NotImplementedError


class LearnedOutcomes(NamedTuple):
    """Turns the rewards and terminations that are reported into those that are learned from."""

    clip_rewards: bool = False
    end_on_life_loss: bool = False
    reward_scale: float = 1.0

    def __call__(self, rewards: np.ndarray, terminations: np.ndarray, lives_lost: np.ndarray) -> tuple[Any, Any]:
        return (
            self.reward_scale * (np.clip(rewards, -1, 1) if self.clip_rewards else rewards),
            terminations | lives_lost if self.end_on_life_loss else terminations,
        )


def pooled_logs(parts: Iterable[tuple[Figures, int]]) -> Figures:
    """Returns the weighted means of several updates' logs. An update that was discarded has none, and is left out."""
    totals: Figures = {}
    weight = 0
    for logs, count in parts:
        totals |= {name: totals.get(name, 0.0) + value * count for name, value in logs.items()}
        weight += count * bool(logs)
    return {name: total / weight for name, total in totals.items()}
