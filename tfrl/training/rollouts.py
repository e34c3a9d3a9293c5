"""The host's side of an on-policy update: from envs, or from a caller's steps, to the arrays of one compiled call."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from tfrl import backend
from tfrl.collection import Transitions
from tfrl.collection.source import Rollout, Source
from tfrl.evaluation.replaying import replay
from tfrl.training.learner import Learner
from tfrl.training.minibatches import draw_minibatches

DEFAULT_ROLLOUT = 2048
_SHORTEST_PADDING = 256
_STALE_POLICY = 0.1
"""In nats, how far the samples of a policy that is an update or two behind may be off."""
_STANDARD_ERRORS = 4
_UNCLIPPING_DRAWS = 16
"""An element that none of these clips is far in the tail, and so was near the bound."""


class RolloutLearner(Learner):
    def __init__(self, agent: Any, source: Source, info_keys: Sequence[str]) -> None:
        super().__init__(agent, source, info_keys, agent.rollout_steps or math.ceil(DEFAULT_ROLLOUT / source.size))

    def restart(self) -> None:
        super().restart()
        self._returns = np.zeros(self._source.size, "float32")

    def update(self) -> dict[str, float]:
        agent = self._agent
        parts = self._source.rollouts(self._steps, may_lag=agent._learns_from_older_policies)
        rollout = Transitions.joined([part.transitions for part in parts], axis=1)
        envs = np.concatenate([np.arange(self._source.size)[part.envs] for part in parts])
        acted = None if parts[0].weights is None else np.concatenate(list(map(self._acted_log_probs, parts)), axis=1)
        logs, self._returns[envs] = _learn(
            agent, rollout, self.steps_per_update, self._returns[envs], self._random, acted
        )
        agent._set_env_steps(agent.env_steps + self.steps_per_update)
        return logs

    def _acted_log_probs(self, part: Rollout) -> np.ndarray:
        """Computed here, with the weights that acted: LiteRT has no ops for some densities."""
        agent, steps = self._agent, part.transitions
        rows = steps.map(lambda array: array.reshape(-1, *array.shape[2:]))
        inputs = [*agent.spaces.observation.as_tensors(rows.observations), *rows.states]
        _, (log_probs,) = agent._run_update(agent._log_probs_under, part.weights, inputs, rows.samples)
        return log_probs.reshape(steps.rewards.shape)


class CallerRollouts:
    """Makes rollouts of the steps that `update` is given."""

    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self._unfinished: Transitions | None = None
        """The last step of the call before, if its episode went on."""

    def learn(self, transitions: Transitions, steps: int) -> dict[str, float]:
        """Each length would compile anew, so the steps are repeated up to a power of two. No minibatch has a repeat."""
        agent, rows = self._agent, len(transitions.rewards)
        samples = agent.policy.head.to_samples(agent.spaces.action.as_tensors(transitions.actions))
        transitions = transitions._replace(samples=list(map(ops.convert_to_numpy, samples)))
        ends = transitions.terminations | transitions.truncations
        if agent.state_size:
            _, states, next_states = replay(agent, transitions.observations, ends, self._first_state(transitions))
            transitions = transitions._replace(states=states, next_states=next_states)
        self._unfinished = None if ends[-1] else transitions.map(lambda array: array[-1].copy())
        cut = np.append(transitions.truncations[:-1], not transitions.terminations[-1])
        padded = np.arange(max(_SHORTEST_PADDING, 1 << (rows - 1).bit_length())) % rows
        rollout = transitions._replace(truncations=cut).map(lambda array: array[padded, None])
        random = agent._generator()
        self._unclip(rollout, random)
        self._check_own(rollout, rows)
        logs, _ = _learn(agent, rollout, rows, np.zeros(1, "float32"), random)
        agent._set_env_steps(agent.env_steps + steps)
        return logs

    def _check_own(self, rollout: Transitions, rows: int) -> None:
        """The policy's own samples have a mean −log p that equals its entropy. Warns of actions that are far off."""
        agent, steps = self._agent, rollout.map(lambda array: array[:, 0])
        inputs = [*agent.spaces.observation.as_tensors(steps.observations), *steps.states]
        excess = agent._run_update(agent._excess_surprise, inputs, steps.samples)[1][0][:rows].astype("float64")
        spread = max(excess.std(), math.sqrt(sum(leaf.size for leaf in agent.spaces.action.leaves)))
        if abs(excess.mean()) > _STALE_POLICY + _STANDARD_ERRORS * spread * math.sqrt(agent.noise_steps / rows):
            warnings.warn(
                f"These actions are too {'unlikely' if excess.mean() > 0 else 'regular'} to be the agent's own "
                f"samples, and {type(agent).__name__} learns rightly from no others. Collect them with "
                "act(observation, deterministic=False) since the last update. To learn from another controller's "
                "steps, use BC, or an agent with a replay buffer.",
                stacklevel=1,
            )

    def _unclip(self, rollout: Transitions, random: np.random.Generator) -> None:
        """Replaces the sample of each clipped element by one of the policy's own that clips alike.

        Taken for a sample at the bound, a bad action would push a mean that is beyond the bound further out.
        """
        agent, policy, space = self._agent, self._agent.policy, self._agent.spaces.action
        actions = [leaf[:, 0] for leaf in rollout.actions]
        clipped = [
            (leaf.kind == "Box") & ((part <= leaf.low) | (part >= leaf.high))
            for leaf, part in zip(space.leaves, actions, strict=True)
        ]
        inputs = [leaf[:, 0] for leaf in [*agent.spaces.observation.as_tensors(rollout.observations), *rollout.states]]

        def make() -> backend.HostFunction:
            return backend.live_function(policy._flat_samples, policy.variables, policy._input_specs(noise=True))

        for _ in range(_UNCLIPPING_DRAWS):
            if not any(map(np.any, clipped)):
                return
            noise = random.random((len(actions[0]), policy.noise_size), "float32")
            outputs = agent._inference.get("unclip", make)(*inputs, noise)
            for index, drawn in enumerate(space.from_tensors(outputs[: len(actions)])):
                alike = clipped[index] & (drawn == actions[index])
                clipped[index] &= ~alike
                sample = outputs[index - len(actions)]
                np.copyto(rollout.samples[index][:, 0], sample, where=alike.reshape(sample.shape))

    def _first_state(self, transitions: Transitions) -> np.ndarray | None:
        """Steps that start where the last call's stopped go on with its memory."""
        last, first = self._unfinished, (leaf[0] for leaf in transitions.observations)
        return last.next_states[0] if last and all(map(np.array_equal, last.next_observations, first)) else None


def _learn(
    agent: Any,
    rollout: Transitions,
    rows: int,
    carried_returns: np.ndarray,
    random: np.random.Generator,
    acted_log_probs: np.ndarray | None = None,
) -> tuple[dict[str, float], np.ndarray]:
    """Learns from the first `rows` steps of a rollout of shape (steps, envs, ...)."""
    space = agent.spaces.observation
    rewards, terminations = agent._outcomes(rollout.rewards, rollout.terminations, rollout.lives_lost)
    arrays = {
        "observations": space.as_tensors(rollout.observations),
        "actions": rollout.samples,
        "rewards": rewards.astype("float32"),
        "next_observations": space.as_tensors(rollout.next_observations),
        "terminations": terminations,
        "truncations": rollout.truncations,
        "state": rollout.states,
        "next_state": rollout.next_states,
        "acted_log_probs": [] if acted_log_probs is None else [acted_log_probs],
        **agent._more_fields(terminations, rows, random),
    }
    fresh = []
    if agent.state_size:  # By the env's own episodes: memory outlasts a lost life, as it does in play.
        ends = rollout.terminations | rollout.truncations
        fresh = [np.concatenate([np.ones_like(ends[:1]), ends[:-1]]).ravel()]
    drawn = draw_minibatches(
        rewards.shape, rows, size=agent.batch_size, length=agent._unroll_length, passes=agent.passes, random=random
    )
    seen = [leaf.reshape(-1, *leaf.shape[2:])[:rows] for leaf in arrays["observations"]]
    moments = agent.policy.encoder.moments(seen)
    logs, (carried_returns,) = agent._run_update(agent._learn, arrays, fresh, carried_returns, moments, drawn)
    agent._observations.add(seen)
    return logs, carried_returns
