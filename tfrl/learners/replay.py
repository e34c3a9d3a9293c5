"""Off-policy learning: keep steps in a replay buffer, and take the gradient steps that are due on draws from it."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from tfrl.core import InputError, Transitions
from tfrl.core.noise import draw_actions, draw_fields
from tfrl.episodes import Episodes
from tfrl.episodes.transitions import transitions_of
from tfrl.learners.learner import Figures, LearnedOutcomes, Learner, Leaves, Trainable, Training, pooled_logs
from tfrl.learners.replay_feed import ReplayFeed
from tfrl.replay import Replay
from tfrl.replay.mixture import mixed
from tfrl.replay.samplers import Draw

if TYPE_CHECKING:
    from tfrl.envs.source import Source
    from tfrl.replay.hindsight import Hindsight

USUAL_EPISODE = 64
"""The env steps whose minibatches go into one update, where the number between updates is not known."""
_KEEP_OBSERVATIONS_EVERY = 256
_FIRST_OBSERVATIONS = 48
_EXAMPLE_MINIBATCHES = 2

Run = Callable[[Callable[[], Any]], Any]
"""Calls an update, as `Source.during` does."""


class Cadence(NamedTuple):
    """When gradient steps are due. They are numbered over the agent's lifetime, so fractions of one carry over."""

    updates_per_step: float
    policy_period: int
    target_update_every: int | None

    def gradient_steps(self, env_steps: int, more: int) -> range:
        """Returns the numbers of the gradient steps that `more` env steps allow."""
        return range(*(math.floor(count * self.updates_per_step + 1e-9) for count in (env_steps, env_steps + more)))

    def due(self, first: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns for so many gradient steps whether the policy learns, and whether the target weights move."""
        numbers = np.arange(first, first + size + 1)
        policy = numbers[1:] % self.policy_period == 0
        if not self.target_update_every:
            return policy, policy
        periods = (numbers / self.updates_per_step + 1e-6) // self.target_update_every
        return policy, periods[1:] > periods[:-1]


class ReplaySettings(NamedTuple):
    """The settings of a `ReplayLearner`. Most are the agent's of the same name, or described in `ReplayFeed`.

    Attributes:
        update_every: None learns between episodes.
        noise: Further fields of each minibatch, as a nest of `NoiseField`.
        minibatches: For how many each update has room, where that is fixed as in a trainable file.
        critic_steps: The env step before which the policy does not learn.
    """

    outcomes: LearnedOutcomes
    batch_size: int
    n_step: int
    gamma: float
    includes_successors: bool
    cadence: Cadence
    update_every: int | None
    replay_size: int
    warmup_steps: int
    noise: Any
    sequences: tuple[int, int] | None = None
    includes_steps: bool = False
    importance_exponent: float = 0.0
    checkpoint_episodes: int = 1
    minibatches: int | None = None
    critic_steps: int = 0
    demonstration_share: float = 0.5

    @property
    def feed(self) -> ReplayFeed:
        return ReplayFeed(
            self.outcomes,
            self.batch_size,
            self.n_step,
            self.gamma,
            self.sequences,
            self.includes_steps,
            self.includes_successors,
        )


class ReplayArrays(NamedTuple):
    """The input of an off-policy update. Trainable files name their inputs by their places here.

    Attributes:
        fields: Those of a `Batch` whose first axis counts minibatches. Its actions are in the env's units.
        targets_due: Whether the target weights move after each minibatch.
        minibatches: How many of them are learned from. The others are padding.
        trust: It is 0 if a reward that has passed is now known to be a glitch, and otherwise 1.
    """

    fields: dict[str, Any]
    targets_due: np.ndarray
    minibatches: np.ndarray
    trust: np.ndarray


class Checkpoint(Protocol):
    """A second set of the policy's weights, which acts except within `learning`."""

    def learning(self) -> contextlib.AbstractContextManager[None]: ...

    def assess(self, play_episode: Callable[[], float], episodes: int) -> None: ...


class ReplayLearner(Learner[ReplaySettings, ReplayArrays]):
    """Takes some steps of every env, or whole episodes of one, and then the gradient steps that those allow."""

    replay: Replay
    hindsight: "Hindsight | None" = None
    checkpoint: Checkpoint | None = None
    demonstrations: Replay | None = None

    def __init__(self, model: Trainable[ReplaySettings, ReplayArrays], replay: Replay) -> None:
        super().__init__(model)
        self.replay = replay
        if model.settings.update_every is None:
            self.default_num_envs = 1
        self._logs: Figures = {}
        self._measured_at = 0
        """How many steps the buffer had when the loss was last measured without learning."""

    @property
    def warmup_left(self) -> int:
        return max(0, min(self.model.settings.warmup_steps, self.replay.capacity) - len(self.replay))

    def take_demonstrations(self, episodes: Episodes) -> Transitions:
        """Keeps these steps in a buffer of their own, in place of any earlier ones, and returns them."""
        model, needs_costs = self.model, self.replay.has_costs
        if model.settings.feed.draws_per_minibatch < 2:
            raise InputError(
                "demonstrations take a share of each minibatch, but one has room for a single step or sequence. "
                "Raise batch_size, or lower sequence_length."
            )
        steps = transitions_of(episodes, model.env_spaces, needs_costs=needs_costs)
        self.demonstrations = self._new_buffer(len(steps.rewards))
        self.demonstrations.append_recorded(steps)
        return steps

    def _new_buffer(self, capacity: int) -> Replay:
        model = self.model
        return Replay(model.env_spaces, capacity, state_size=model.state_size, has_costs=self.replay.has_costs)

    def in_envs(self, source: "Source") -> Training:
        self.replay.check_fits()
        if every := self.model.settings.update_every:
            steps = math.ceil(every / source.size) * source.size
            return Training(lambda: self._updates(source, steps), steps, source)
        if source.size > 1 or source.origin is None:
            raise InputError(
                f'update_every="episode" is for one env, but there are {source.size}. '
                "Give one, without workers, or a number of steps."
            )
        return Training(lambda: self._updates(source, None), 1, source)

    def _updates(self, source: "Source", steps: int | None) -> Iterator[Figures]:
        """Yields the logs of each update, which takes about so many steps, or for None whole episodes."""
        model, settings, random = self.model, self.model.settings, self.model.new_generator()
        source.restart(random)
        self.replay.cut_episodes()
        is_blank, size = model.has_blank_policy(), self.minibatches_per_call(steps)
        ahead = 0  # Steps beyond those asked for so far. Envs that spend steps on resets do not make whole rows.
        added: list[Transitions] = []

        def collect(*, at_random: bool = False) -> float:
            transitions, envs = source.rows(steps and max(1, steps - ahead), at_random=at_random)
            self.replay.append(transitions, envs)
            model.note_steps(transitions)
            added.append(transitions)
            return float(transitions.rewards.sum())

        while True:
            warms_up = model.env_steps < settings.warmup_steps and self.warmup_left > 0
            checkpoint = None if warms_up else self.checkpoint
            with checkpoint.learning() if checkpoint else contextlib.nullcontext():
                if checkpoint:
                    checkpoint.assess(collect, model.settings.checkpoint_episodes)
                else:
                    collect(at_random=warms_up and is_blank)
                new = Transitions.joined(added, axis=0)
                logs = self._learn(new, len(new.rewards), size, random, source.during)
            ahead += len(new.rewards) - (steps or len(new.rewards))
            added.clear()
            yield logs

    def learn_recorded(self, episodes: Episodes) -> Figures:
        if self.checkpoint:
            raise InputError("With checkpoints=True, the policy that learns plays only within fit. Use fit instead.")
        if self.hindsight and not self.hindsight.rules:
            raise InputError(
                "hindsight=True needs an env's compute_reward, and this agent has seen no env since it was made from "
                "spaces or loaded. Make a new agent from the env, and give it any saved file with load_weights."
            )
        self.replay.append_recorded(
            steps := transitions_of(episodes, self.model.env_spaces, needs_costs=self.replay.has_costs)
        )
        self.model.note_steps(episodes)
        return self._learn(steps, len(episodes), self.minibatches_per_call(None), self.model.new_generator())

    def observe(self, observations: Leaves, envs: int = 1) -> None:
        """Adds observations to the normalisers' statistics, and with hindsight also those with their achieved goals."""
        self.model.observe(self.hindsight.for_statistics(observations) if self.hindsight else observations, envs)

    def minibatches_per_call(self, steps: int | None) -> int:
        """Returns for how many minibatches an update has room, if it follows so many env steps or an episode."""
        model, settings = self.model, self.model.settings
        wanted = math.ceil((steps or USUAL_EPISODE) * settings.cadence.updates_per_step)
        size = settings.feed.observations_per_minibatch * model.env_spaces.observation.tensor_nbytes
        return settings.minibatches or model.minibatches_per_call(wanted, size)

    def rehearse(self, observation: Leaves, size: int) -> None:
        """Runs an update on one made-up step and takes it back, so that all is compiled before the first env step."""
        model, no = self.model, np.zeros(1, bool)
        actions = draw_actions(model.env_spaces, observation, np.random.default_rng(0))
        scratch, zero = self._new_buffer(1), np.zeros(1)
        scratch.append(Transitions(observation, actions, [], zero, observation, no, no, no, [], [], [zero]), [0])
        with model.changing_nothing():
            model.observe(observation)
            model.update(self._one_minibatch(scratch, size))

    def fixed_settings(self) -> ReplaySettings:
        steps = min(self.model.settings.update_every or USUAL_EPISODE, USUAL_EPISODE)
        return self.model.settings._replace(minibatches=self.minibatches_per_call(steps))

    def example_arrays(self, steps: Transitions, random: np.random.Generator) -> ReplayArrays:
        """The last gradient step of the example is one on which the policy learns and the target weights move."""
        self.replay.append_recorded(steps)
        settings, size = self.model.settings, self.minibatches_per_call(None)
        count = min(_EXAMPLE_MINIBATCHES, size)
        arrays = _arrays(
            settings,
            self.replay,
            self._draw(settings, size, settings.feed.draws_per_minibatch, random),
            range(count),
            random,
        )
        last = np.arange(size) == count - 1
        return arrays._replace(fields=arrays.fields | {"policy_is_due": last}, targets_due=last)

    def _learn(
        self, added: Transitions, steps: int, size: int, random: np.random.Generator, run: Run = operator.call
    ) -> Figures:
        """Takes the gradient steps that so many env steps allow, once the buffer holds them. Returns the latest logs.

        During the warm-up the logs are measured on the buffer without learning from it, each time that it has doubled,
        since callbacks need every figure from the start.
        """
        model, settings = self.model, self.model.settings
        due = settings.cadence.gradient_steps(model.env_steps, steps)

        def learn() -> Figures:
            if observations := self._new_observations(added.observations):
                self.observe(observations, self.replay.envs)
            warms_up = len(self.replay) < min(settings.warmup_steps, self.replay.capacity)
            if due and not warms_up:
                keeps = model.env_steps % _KEEP_OBSERVATIONS_EVERY < steps or not self._logs
                calls = [due[start : start + size] for start in range(0, len(due), size)]
                return pooled_logs(
                    (self._update(settings, call, size, random, keeps and call is calls[0], run), len(call))
                    for call in calls
                )
            if self._logs and not (warms_up and len(self.replay) >= 2 * self._measured_at):
                return self._logs
            self._measured_at = len(self.replay)
            self._keep_observations(arrays := self._one_minibatch(self.replay, size))
            with model.changing_nothing():
                return model.update(arrays)[0]

        self._logs = model.advance(steps, learn)
        return self._logs

    def _update(
        self, settings: ReplaySettings, numbers: range, size: int, random: np.random.Generator, keeps: bool, run: Run
    ) -> Figures:
        """Takes the gradient steps with these numbers in one call that has room for `size`, and renews priorities."""
        own = width = settings.feed.draws_per_minibatch
        if self.demonstrations:
            own = int(np.clip(round(width * (1 - settings.demonstration_share)), 1, width - 1))
        replay, draw, count = self.replay, self._draw(settings, size, own, random), len(numbers)
        if self.demonstrations:
            replay, draw = mixed(replay, self.demonstrations, draw, own, random)
        arrays = _arrays(settings, replay, draw, numbers, random)
        if keeps:
            self._keep_observations(arrays)
        arrays = arrays._replace(trust=self.model.reward_limit.pop_trust())
        logs, errors = run(lambda: self.model.update(arrays))
        if self.priorities:
            self.priorities.update(draw.rows[:count, :own], errors[0][:count].reshape(count, -1, width)[..., :own])
        return logs

    def _draw(self, settings: ReplaySettings, size: int, own: int, random: np.random.Generator) -> Draw:
        """Draws `own` rows for each minibatch, and repeats them to fill the room that demonstrations will take."""
        if self.priorities:
            draw = self.priorities.draw((size, own), random, settings.importance_exponent)
        else:
            draw = Draw(random.integers(len(self.replay), size=(size, own)))
        if own < (width := settings.feed.draws_per_minibatch):
            columns = np.arange(width) % own
            draw = Draw(draw.rows[:, columns], None if draw.weights is None else draw.weights[:, columns])
        return draw._replace(relabelled=self.hindsight.relabel(draw.rows, random)) if self.hindsight else draw

    def _one_minibatch(self, replay: Replay, size: int) -> ReplayArrays:
        """Returns arrays of the usual shape, without touching the priorities or the generator that learning uses."""
        settings, random = self.model.settings, np.random.default_rng(0)
        shape = size, settings.feed.draws_per_minibatch
        draw = Draw(random.integers(len(replay), size=shape), np.ones(shape, "float32") if self.priorities else None)
        return _arrays(settings, replay, draw, range(1), random)

    def _keep_observations(self, arrays: ReplayArrays) -> None:
        leaves = self.model.spaces.observation.flatten(arrays.fields["observations"])
        self.model.keep_observations([leaf[0] for leaf in leaves])

    def _new_observations(self, added: Leaves) -> Leaves | None:
        """Returns the observations for the normalisers. The first few go in together, so that a glitch stands out."""
        replay, before = self.replay, self.model.env_steps
        if (total := before + len(added[0])) < _FIRST_OBSERVATIONS:
            return None
        if not 0 < before < _FIRST_OBSERVATIONS:
            return added
        rows = np.arange(replay.added - min(total, len(replay)), replay.added) % replay.capacity
        return replay.observations(rows, after=False)


def _arrays(
    settings: ReplaySettings, replay: Replay, draw: Draw, numbers: range, random: np.random.Generator
) -> ReplayArrays:
    fields = settings.feed.minibatches(replay, draw, random)
    fields |= draw_fields(settings.noise, fields["rewards"].shape, random)
    policy_due, targets_due = settings.cadence.due(numbers.start, len(draw.rows))
    fields["policy_is_due"] = policy_due & (numbers.start >= settings.critic_steps * settings.cadence.updates_per_step)
    return ReplayArrays(fields, targets_due, np.array(len(numbers), "int32"), np.ones((), "float32"))
