"""Agents that collect a rollout with the current policy, learn from it in minibatches, and throw it away."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Logs, Tensor
from tfrl.collection import Rollout, collect
from tfrl.distributions.gaussian import as_gaussian
from tfrl.envs.batch import EnvBatch
from tfrl.errors import InputError
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.normalizers import RewardScaler
from tfrl.ops import running_returns
from tfrl.policies import Critic, Policy
from tfrl.runtime.actor import check_no_state
from tfrl.spaces import Nest
from tfrl.training.agent import Agent
from tfrl.training.batch import Batch
from tfrl.training.settings import Setting

DEFAULT_ROLLOUT = 2048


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
        self.policy = Policy(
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

    def value(self, observations: Nest, state: np.ndarray | None = None) -> np.ndarray:
        """Returns the critic's values for a batch of observations, in the env's reward units."""
        check_no_state(state)
        space = self.spaces.observation

        def values(*leaves: Tensor) -> list[Tensor]:
            scale = 1.0 if self.reward_scaler is None else self.reward_scaler.scale
            return [self.critic(space.unflatten(leaves)) * scale]

        def make() -> backend.HostFunction:
            return backend.live_function(values, self.variables, self.policy.input_specs(noise=False))

        return self._inference.get("value", make)(*space.to_tensors(observations))[0]

    def _should_stop(self, logs: Logs) -> Tensor:
        """Whether to skip the rest of a rollout's minibatches, after one that gave these logs."""
        return False

    def _learner(self, envs: EnvBatch) -> "_OnPolicyLearner":
        return _OnPolicyLearner(self, envs)

    def _learn(self, arrays: Rollout, carried_returns: Tensor, minibatches: Tensor) -> tuple[Logs, Tensor]:
        """The whole of one update, which is one compiled call."""
        observations = self.spaces.observation.unflatten
        rollout = Batch(**arrays._asdict()).replace(
            observations=observations(arrays.observations),
            actions=self.spaces.action.unflatten(arrays.actions),
            next_observations=observations(arrays.next_observations),
        )
        if self.reward_scaler is not None:
            ends = ops.logical_or(rollout.terminations, rollout.truncations)
            returns, carried_returns = running_returns(rollout.rewards, ends, carried_returns, gamma=self.gamma)
            self.reward_scaler.update(ops.reshape(returns, (-1,)))
            rollout = rollout.replace(rewards=self.reward_scaler(rollout.rewards))
        batch = self.prepare(rollout)
        _check_rows(batch, math.prod(rollout.rewards.shape))

        def step(index: Tensor) -> tuple[Logs, Tensor]:
            rows = minibatches[index]
            logs = _scalars(self.train_step(batch.map(lambda tensor: backend.take(tensor, rows, axis=0))))
            return logs, ops.convert_to_tensor(self._should_stop(logs))

        repeat = backend.repeat_eagerly if self.run_eagerly else backend.repeat
        logs = repeat(step, minibatches.shape[0], self._state())
        # Last, so that learning sees the observations exactly as the policy that acted on them did.
        self.policy.encoder.update(rollout.flatten().observations)
        return logs, carried_returns


class _OnPolicyLearner:
    """The host's side of training: env steps, random numbers and counts."""

    def __init__(self, agent: OnPolicyAgent, envs: EnvBatch) -> None:
        self._agent = agent
        self._envs = envs
        self._steps = agent.rollout_steps or math.ceil(DEFAULT_ROLLOUT / envs.size)
        self.steps_per_update = self._steps * envs.size

    def restart(self) -> None:
        # Seeded by the step count too, so a later call, or a loaded agent, draws new numbers without any saved state.
        self._random = np.random.default_rng([self._agent.seed, self._agent.env_steps, 1])
        self._envs.start(int(self._random.integers(2**30)))
        self._carried_returns = np.zeros(self._envs.size, "float32")

    def update(self) -> dict[str, float]:
        agent, policy, size = self._agent, self._agent.policy, self._envs.size

        def make() -> Any:
            specs = policy.input_specs(size, noise=True)
            return backend.snapshot_function(policy.flat_samples, policy.variables, specs)

        sample = agent._inference.get(("collect", size), make)()
        rollout = collect(self._envs, sample, self._noise, self._steps)
        logs, carried = agent._run_update(agent._learn, rollout, self._carried_returns, self._minibatches())
        self._carried_returns = np.asarray(carried)
        agent.env_steps += self.steps_per_update
        agent._observations.add([leaf.reshape(-1, *leaf.shape[2:]) for leaf in rollout.observations])
        return {name: float(value) for name, value in logs.items()}

    def _noise(self, steps: int) -> np.ndarray:
        return self._random.random((steps, self._envs.size, self._agent.policy.noise_size), "float32")

    def _minibatches(self) -> np.ndarray:
        """Returns the rows of each minibatch. A pass's last one is filled up with rows from its first."""
        rows = self.steps_per_update
        size = min(self._agent.batch_size, rows)
        shape = math.ceil(rows / size), size
        passes = [np.resize(self._random.permutation(rows), shape) for _ in range(self._agent.passes)]
        return np.concatenate(passes, dtype="int32")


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


def _scalars(logs: Any) -> Logs:
    if not isinstance(logs, dict) or "loss" not in logs:
        raise InputError("train_step must return a dict of logs with 'loss' in it, as self.minimize does.")
    return {name: ops.mean(ops.cast(value, "float32")) for name, value in logs.items()}
