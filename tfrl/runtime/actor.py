"""The interface through which agents and exported policies act."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from tfrl.core import InputError, Nest, Spaces, internal
from tfrl.core.candidates import given_count
from tfrl.core.costs import CostRule
from tfrl.core.noise import Noise, NoiseShape
from tfrl.runtime.description import GREEDY, SAMPLE, SAMPLE_WITH_LOG_PROB, SCORES
from tfrl.runtime.logbook import DecisionLog, Logbook, new_id

_REMEMBERED_COUNTS = 256


class Decision(NamedTuple):
    """What `decide` returns.

    Attributes:
        action: A member of the action space. With candidates it is the chosen one's place in the list.
        probability: How likely that action was. For a Box it is a density.
        id: The string under which `reward` takes the outcome.
    """

    action: Any
    probability: float
    id: str


class Actor:
    """Anything that holds a policy: an agent, a `.tflite` file, a SavedModel or a served model.

    Attributes:
        spaces: The observation and action spaces.
        state_size: The width of the memory's state, or 0 without memory.
        noise_size: How many uniform numbers one sampled action takes.
        noise_steps: For how many steps of an episode one draw of noise is held. It is more than 1 only with gSDE.
        model_version: The number that a log records for the model: the version of a served or numbered SavedModel,
            or else a checksum of the file. An agent has −1.
    """

    spaces: Spaces
    state_size = 0
    noise_size = 0
    noise_steps = 1
    model_version = -1
    logbook: Logbook | None = None
    decision_log: DecisionLog | None = None
    gives_log_probs = gives_scores = False
    any_count = True
    """Whether it takes another number of candidates than its spaces have."""
    _carried: np.ndarray | None = None
    _noise: Noise | None = None
    _stacks: dict[str, np.ndarray] | None = None
    noise_generator: np.random.Generator

    @internal
    def cost_rule(self) -> CostRule:
        """Returns how to read an env's costs, and any limit that an agent has learned to keep."""
        return CostRule()

    @property
    def action_words(self) -> dict[str, list[str]] | None:
        """For each action tensor whose choices the demonstrations named, the words in order. Otherwise None."""
        return self.spaces.action_words

    @property
    def saturated_steps(self) -> int:
        """How many observations an 8-bit export has had beyond the ranges that it was calibrated on."""
        return 0

    def act(self, observation: Nest, deterministic: bool = True) -> Nest:
        """Returns the action for one observation, as a member of the action space. Memory lasts until `reset`.

        A policy that was trained behind `FrameStackObservation` also takes single frames, and then keeps the stack.
        """
        spaces, logbook, stacks, state = self.spaces, self.logbook, None, None
        if logbook and logbook.has_ended:
            self.reset()
        if spaces.frame_stacks:
            observation, stacks = self._stacked(observation)
        if spaces.candidates is not None and (spaces := self._fitted(observation, 0)) is not self.spaces and logbook:
            raise InputError(f"act logs only {self.spaces.action} candidates. Use decide, which logs any number.")
        inputs = tensors = spaces.observation.to_row(observation)
        if spaces.mask:
            spaces.mask.check(tensors, "Row {} of the observations")
        if has_memory := self.state_size:
            inputs = self._with_state(tensors, self._carried)
        if deterministic:
            actions, log_prob = self.run_policy(inputs, GREEDY, True), None
        elif logbook and self.gives_log_probs:
            actions = self.run_policy([*inputs, self._draw_noise(spaces)], SAMPLE_WITH_LOG_PROB, True)
            log_prob = actions.pop().item()
        else:
            actions, log_prob = self.run_policy([*inputs, self._draw_noise(spaces)], SAMPLE, True), math.nan
        if has_memory:
            state = actions.pop()
        if logbook:
            logbook.add_step(tensors + actions, log_prob, self.model_version)
        if has_memory or spaces.frame_stacks:
            vars(self).update(_carried=state, _stacks=stacks)  # Past an agent's tracking of attributes, which is slow.
        return spaces.action.from_row(actions)

    def decide(self, observation: Nest, session: str | int | None = None) -> Decision:
        """Samples an action for one request, and logs it if the actor has a log. Any number of threads may call it.

        Args:
            observation: As for `act`.
            session: Decisions with the same session become one episode, in the order of their times, whichever actors
                made them. Without one, the decision is an episode by itself.
        """
        if self.state_size:
            raise InputError("decide keeps no memory for each session. Use sample_batch, and keep the states yourself.")
        if not isinstance(session, str | int | np.integer | None):
            raise InputError(f"session is {session!r}, but must be a string or a whole number.")
        actor = self.newest()
        actor._check_gives_log_probs()
        spaces = actor._fitted(observation, 0)
        tensors = spaces.observation.to_row(observation)
        if spaces.mask:
            spaces.mask.check(tensors, "Row {} of the observations")
        noise = self.noise_generator.random((1, actor._noise_width(spaces)), "float32")
        *actions, log_prob = actor.run_policy([*tensors, noise], SAMPLE_WITH_LOG_PROB, True)
        decision = Decision(spaces.action.from_row(actions), math.exp(log_prob.item()), new_id())
        if self.decision_log:
            about = decision.id, log_prob.item(), actor.model_version, None if session is None else str(session)
            self.decision_log.add_decision(spaces, observation, tensors + actions, *about)
        return decision

    @internal
    def newest(self) -> "Actor":
        """Returns an actor for the latest version of the model, which then stays on that version."""
        return self

    def _fitted(self, observations: Nest, axis: int) -> Spaces:
        """Returns the spaces for as many candidates as an observation has, or with `axis=1` a batch."""
        spaces = self.spaces
        key = spaces.candidates
        count = None if key is None else given_count(observations, spaces.observation, key, axis)
        if count is None or count == spaces.action.leaves[0].high + 1:
            return spaces
        if not self.any_count:
            raise InputError(
                f"There are {count} candidates, but this export takes exactly {spaces.action.leaves[0].high + 1}. A "
                "SavedModel and ONNX take any number, and so does a .tflite file without portable or int8."
            )
        known, place = vars(self).setdefault("_by_count", {}), count % _REMEMBERED_COUNTS
        if (entry := known.get(place)) is None or entry[0] is not spaces or entry[1] != count:
            entry = known[place] = spaces, count, spaces.for_count(count)
        return entry[2]

    def _noise_width(self, spaces: Spaces) -> int:
        if spaces is self.spaces:
            return self.noise_size
        return self.noise_size + int(spaces.action.leaves[0].high) - int(self.spaces.action.leaves[0].high)

    def _draw_noise(self, spaces: Spaces) -> np.ndarray:
        if spaces is not self.spaces:
            return self.noise_generator.random((1, self._noise_width(spaces)), "float32")
        if (noise := self._noise) is None:
            noise = vars(self)["_noise"] = Noise(self.noise_generator, 1, NoiseShape.of(self))
        return noise.draw()

    def reward(
        self, reward: float, terminated: bool = False, truncated: bool = False, *, id: str | None = None
    ) -> None:
        """Logs the outcome of the decision with this `id`, or else of the latest `act`. Rewards for one step add up.

        Any thread may call it. With an `id`, so may any actor whose log has the same folder, at any later time.

        A step that gets none has an unknown reward, unless `Episodes.load` is given `missing_reward`. Either flag ends
        the episode, as `reset` does.
        """
        if self.logbook is None or self.decision_log is None:
            raise InputError("This actor keeps no log to add a reward to. Open it with tfrl.runtime.load(..., log=).")
        if id is not None:
            self.decision_log.add_outcome(id, reward, terminated, truncated)
        elif self.decision_log.has_decisions and not self.logbook.has_steps:
            raise InputError("reward must say which decision it is for. Give id=decision.id.")
        else:
            self.logbook.add_outcome(reward, terminated, truncated)

    def scores(self, observations: Nest) -> np.ndarray:
        """Returns (batch, choices): the reward that a bandit expects from each choice, masked or not."""
        if not self.gives_scores:
            raise InputError("Only a Bandit gives scores, and so do its SavedModel and its plain .tflite file.")
        return self.run_policy(self._fitted(observations, 1).observation.to_tensors(observations), SCORES)[0]

    def act_batch(
        self,
        observations: Nest,
        state: np.ndarray | None = None,
        *,
        deterministic: bool = True,
        seed: int | np.random.Generator | None = None,
        noise: np.ndarray | None = None,
    ) -> tuple[Nest, np.ndarray | None]:
        """Returns `(actions, next_state)` for many episodes at once.

        Args:
            observations: A list of the env's observations, or an array of them. For a Dict or Tuple it may have an
                array for each part, which is how the actions come back.
            state: The `next_state` of the call before. None, or a row of zeros, starts an episode.
            deterministic: Whether to take the likeliest action or to sample one.
            seed: Where sampling draws its noise, in place of the actor's own generator.
            noise: Samples with these `noise_size` numbers in [0, 1] a row. With gSDE, give the same for `noise_steps`.
        """
        signature = GREEDY if deterministic and noise is None else SAMPLE
        return self._act_batch(observations, state, signature, seed, noise)[:2]

    def sample_batch(
        self,
        observations: Nest,
        state: np.ndarray | None = None,
        *,
        seed: int | np.random.Generator | None = None,
        noise: np.ndarray | None = None,
    ) -> tuple[Nest, np.ndarray | None, np.ndarray]:
        """Samples as `act_batch` does, and returns `(actions, next_state, log_probs)`.

        For a Box, `log_probs` is the log of a density in the env's units, before the action is clipped to its bounds.
        """
        self._check_gives_log_probs()
        return self._act_batch(observations, state, SAMPLE_WITH_LOG_PROB, seed, noise)

    def _check_gives_log_probs(self) -> None:
        if not self.gives_log_probs:
            raise InputError(
                "This policy gives no probabilities. Export it again, as a SavedModel or a .tflite file. FlowBC has "
                "none in any form, so sample it with act_batch(..., deterministic=False)."
            )

    def _act_batch(
        self, observations: Nest, state: Any, signature: str, seed: Any, noise: Any
    ) -> tuple[Nest, np.ndarray | None, Any]:
        if self.logbook:
            warnings.warn("Only act writes to the log. Batches, as in tfrl.evaluate, are left out of it.", stacklevel=1)
        spaces = self._fitted(observations, 1)
        inputs = self.with_checked_state(spaces.observation.to_tensors(observations), state)
        shape = len(inputs[0]), self._noise_width(spaces)
        if noise is not None:
            noise = np.ascontiguousarray(noise, "float32")
            if noise.shape != shape or not 0 <= noise.min(initial=0) <= noise.max(initial=0) <= 1:
                raise InputError(f"noise has shape {noise.shape}, but must be {shape}, and uniform in [0, 1].")
        elif signature != GREEDY:
            noise = (self.noise_generator if seed is None else np.random.default_rng(seed)).random(shape, "float32")
        if spaces.mask:
            spaces.mask.check(inputs, "Row {} of the observations")
        if len(inputs[0]):
            actions = self.run_policy(inputs if noise is None else [*inputs, noise], signature)
            log_probs = actions.pop() if signature == SAMPLE_WITH_LOG_PROB else None
            next_state = actions.pop() if self.state_size else None
        else:  # The policy is not asked, since JSON cannot give the shape of an array with no rows.
            actions = [np.empty((0, *leaf.shape), leaf.tensor_dtype) for leaf in self.spaces.action.leaves]
            log_probs, next_state = np.empty(0, "float32"), inputs[-1] if self.state_size else None
        return self.spaces.action.unflatten(self.spaces.action.from_tensors(actions)), next_state, log_probs

    def reset(self) -> None:
        """Starts a new episode for `act`, with an empty memory and frame stack, and ends the logged one."""
        self._carried = self._noise = self._stacks = None
        self.begin_episodes()
        if self.logbook:
            self.logbook.begin_episode()

    @internal
    def for_many_steps(self) -> "Actor":
        """Returns an actor that takes longer to start, and then acts as this one does, but sooner."""
        return self

    @internal
    def begin_episodes(self) -> None:
        """Marks the start of episodes, at which an actor may move to newer weights or a newer version."""

    def _stacked(self, observation: Nest) -> tuple[Nest, dict[str, np.ndarray]]:
        """Returns the observation with a stack in place of each single frame, and those stacks."""
        space, stacks = self.spaces.observation, {}
        parts = dict(zip(space.tensor_names, space.flatten(observation), strict=True))
        for name, leaf in zip(space.tensor_names, space.leaves, strict=True):
            stack = self.spaces.frame_stacks.get(name)
            if stack and np.shape(parts[name]) == stack.shape:
                pushed = stack.pushed((self._stacks or {}).get(name), parts[name])
                parts[name] = stacks[name] = pushed.reshape(leaf.shape)
        return space.unflatten(parts.values()), stacks

    @internal
    def with_checked_state(self, tensors: list[np.ndarray], state: np.ndarray | None) -> list[np.ndarray]:
        """Returns the observations' leaves, then with memory the state that a caller gave for them."""
        shape = len(tensors[0]), self.state_size
        if not self.state_size:
            check_no_state(state)
        elif state is not None and (np.shape(state) != shape or not np.isfinite(state).all()):
            raise InputError(
                f"state has shape {np.shape(state)}, but must be {shape}, and finite. "
                "Give the next_state of the call before, with one row for each observation."
            )
        return self._with_state(tensors, state)

    def _with_state(self, tensors: list[np.ndarray], state: np.ndarray | None) -> list[np.ndarray]:
        if not self.state_size:
            return tensors
        if state is None:
            state = np.zeros((len(tensors[0]), self.state_size), "float32")
        return [*tensors, np.ascontiguousarray(state, "float32")]

    @internal
    def run_policy(self, inputs: list[np.ndarray], signature: str, fixed_rows: bool = False) -> list[np.ndarray]:
        """Runs the policy on a batch. This is the one method that each kind of actor defines.

        Args:
            inputs: The observations' leaves, then with memory the state, and then the noise of a sampled action.
            signature: `GREEDY`, `SAMPLE`, or `SAMPLE_WITH_LOG_PROB` if the actor `gives_log_probs`.
            fixed_rows: Whether many calls with this number of rows will follow, so that it pays to compile for it.

        Returns:
            A new list of the actions' leaves, then with memory the next state, and then any log-probabilities.
        """
        raise NotImplementedError


def check_no_state(state: object) -> None:
    """Refuses a state, which is most often another argument in the wrong place."""
    if state is not None:
        raise InputError("state was given, but this policy has no memory. Leave it out.")
