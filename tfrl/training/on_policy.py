"""Agents that collect a rollout with the current policy, learn from it in minibatches, and throw it away."""

import math

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Logs, Tensor
from tfrl.collection import Transitions, collect
from tfrl.distributions.gaussian import as_gaussian
from tfrl.envs.batch import EnvBatch
from tfrl.errors import InputError
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.normalizers import RewardScaler
from tfrl.ops import running_returns
from tfrl.policies import Critic, StochasticPolicy
from tfrl.spaces import Nest
from tfrl.training.agent import Agent
from tfrl.training.batch import Batch
from tfrl.training.learner import Learner
from tfrl.training.settings import Setting

DEFAULT_ROLLOUT = 2048
_SHORTEST_PADDING = 256


class OnPolicyAgent(Agent):
    """An actor and a critic. An algorithm adds `prepare` and `compute_loss`.

    Attributes:
        critic: The Keras model from observations to values, in the units of the scaled rewards.
    """

    value_network = Setting(None, "The critic's torso. None copies `network`.", kind=Blueprint.of, fixed=True)
    normalize_rewards = Setting(True, "Scales rewards by the running size of the returns, for learning.", fixed=True)
    rollout_steps = Setting(None, "Steps of each env between updates. None makes 2,048 in all.", kind=int, minimum=1)
    passes = Setting(10, "How many times each step is learned from.", minimum=1)
    gaussian = Setting(
        None, "The `tfrl.Gaussian` of Box actions. None is the default one.", kind=as_gaussian, fixed=True
    )

    def build_networks(self) -> None:
        self.policy = StochasticPolicy(
            self.spaces,
            network=self.network,
            gaussian=self.gaussian,
            normalize_observations=self.normalize_observations,
        )
        self.critic = Critic(self.policy.encoder, self.value_network or self.network)
        self.reward_scaler = RewardScaler() if self.normalize_rewards else None

    def prepare(self, rollout: Batch) -> Batch:
        """Computes what is needed once a rollout.

        Args:
            rollout: `observations`, `actions`, `rewards`, `next_observations`, `terminations` and `truncations`, of
                shape (steps, envs, ...). Rewards are scaled, and actions are samples of `policy.distribution`.

        Returns:
            A batch with one row for each step of each env, from which minibatches are drawn.
        """
        return rollout.flatten()

    def _values(self, observations: Nest) -> Tensor:
        return self.critic(observations) * (1.0 if self.reward_scaler is None else self.reward_scaler.scale)

    def _learner(self, envs: EnvBatch) -> Learner:
        return _OnPolicyLearner(self, envs)

    def _learn_from_caller(self, transitions: Transitions, steps: int) -> dict[str, float]:
        """Each length would compile anew, so the steps are repeated up to a power of two. No minibatch has a repeat."""
        rows = len(transitions.rewards)
        samples = self.policy.head.to_samples(self.spaces.action.as_tensors(transitions.actions))
        cut = transitions.truncations | ((np.arange(rows) == rows - 1) & ~transitions.terminations)
        transitions = transitions._replace(samples=list(map(ops.convert_to_numpy, samples)), truncations=cut)
        padded = np.arange(max(_SHORTEST_PADDING, 1 << (rows - 1).bit_length())) % rows
        rollout = transitions.map(lambda array: array[padded, None])
        logs, _ = self._digest(rollout, rows, np.zeros(1, "float32"), self._generator())
        self._set_env_steps(self.env_steps + steps)
        return logs

    def _digest(
        self, rollout: Transitions, rows: int, carried_returns: np.ndarray, random: np.random.Generator
    ) -> tuple[dict[str, float], np.ndarray]:
        """Learns from the first `rows` steps of a rollout of shape (steps, envs, ...)."""
        space = self.spaces.observation
        rewards, terminations = self._outcomes(rollout.rewards, rollout.terminations, rollout.lives_lost)
        arrays = {
            "observations": space.as_tensors(rollout.observations),
            "actions": rollout.samples,
            "rewards": rewards.astype("float32"),
            "next_observations": space.as_tensors(rollout.next_observations),
            "terminations": terminations,
            "truncations": rollout.truncations,
        }
        seen = [leaf.reshape(-1, *leaf.shape[2:])[:rows] for leaf in arrays["observations"]]
        minibatches = self._minibatches(rows, rewards.size, random)
        logs, (carried_returns,) = self._run_update(
            self._learn, arrays, carried_returns, self.policy.encoder.moments(seen), *minibatches
        )
        self._observations.add(seen)
        return logs, carried_returns

    def _minibatches(self, rows: int, room: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows of each minibatch, in an array whose shape depends on `room` alone, and how many there are.

        A pass's last one is filled up with rows from its first.
        """
        size = min(self.batch_size, room)
        shape = math.ceil(rows / size), size
        passes = np.concatenate([np.resize(random.permutation(rows), shape) for _ in range(self.passes)], dtype="int32")
        return np.resize(passes, (self.passes * math.ceil(room / size), size)), np.array(len(passes), "int32")

    def _learn(
        self,
        arrays: dict[str, Tensor],
        carried_returns: Tensor,
        moments: list[Tensor],
        minibatches: Tensor,
        count: Tensor,
    ) -> tuple[Logs, Tensor]:
        """The whole of one update, which is one compiled call."""
        observations = self.spaces.observation.unflatten
        rollout = Batch(**arrays).replace(
            observations=observations(arrays["observations"]),
            actions=self.spaces.action.unflatten(arrays["actions"]),
            next_observations=observations(arrays["next_observations"]),
        )
        if self.reward_scaler is not None:
            ends = ops.logical_or(rollout.terminations, rollout.truncations)
            returns, carried_returns = running_returns(rollout.rewards, ends, carried_returns, gamma=self.gamma)
            self.reward_scaler.observe(returns)
            rollout = rollout.replace(rewards=self.reward_scaler(rollout.rewards))
        batch = self.prepare(rollout)
        _check_rows(batch, math.prod(rollout.rewards.shape))

        def step(index: Tensor) -> Logs:
            rows = minibatches[index]
            return self.train_step(batch.map(lambda tensor: backend.take(tensor, rows, axis=0)))

        logs = self._repeat(step, count, minibatches.shape[0])
        # Last, so that learning sees the observations exactly as the policy that acted on them did.
        self.policy.encoder.update(moments)
        return logs, carried_returns


class _OnPolicyLearner(Learner):
    def __init__(self, agent: OnPolicyAgent, envs: EnvBatch) -> None:
        super().__init__(agent, envs, agent.rollout_steps or math.ceil(DEFAULT_ROLLOUT / envs.size))

    def restart(self) -> None:
        super().restart()
        self._carried_returns = np.zeros(self._envs.size, "float32")

    def update(self) -> dict[str, float]:
        rollout = collect(self._envs, self._sampler(), self._noise, self._steps)
        logs, self._carried_returns = self._agent._digest(
            rollout, self.steps_per_update, self._carried_returns, self._random
        )
        self._agent._set_env_steps(self._agent.env_steps + self.steps_per_update)
        return logs


def _check_rows(batch: Batch, rows: int) -> None:
    """XLA would quietly clamp the minibatches' indices to a field that is too short."""
    if not isinstance(batch, Batch):
        raise InputError(f"prepare returned a {type(batch).__name__}, but must return a batch. Use batch.replace.")
    for name, field in vars(batch).items():
        for tensor in keras.tree.flatten(field):
            if tuple(tensor.shape[:1]) != (rows,):
                raise InputError(
                    f"prepare returned {name} of shape {tuple(tensor.shape)}, but every field needs {rows} rows, "
                    "one for each step of each env. rollout.flatten() merges those two axes."
                )
