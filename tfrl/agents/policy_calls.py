"""What `RecordedRollouts` asks of a Keras policy."""

from typing import Any

import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend.cache import Cache
from tfrl.evaluation.actors import replay
from tfrl.policies import FlatPolicy, Policy
from tfrl.runtime import Actor


class KerasPolicyCalls:
    """`actor` plays the policy."""

    def __init__(self, policy: Policy, actor: Actor) -> None:
        self._policy, self._actor, self._compiled = policy, actor, Cache()

    def to_samples(self, actions: list[np.ndarray]) -> list[np.ndarray]:
        return list(map(ops.convert_to_numpy, self._policy.head.to_samples(actions)))

    def sample(self, *inputs_and_noise: np.ndarray) -> list[np.ndarray]:
        def make() -> backend.HostFunction:
            flat = FlatPolicy(self._policy)
            return backend.live_function(flat.actions_and_samples, flat.variables, flat.input_specs(noise=True))

        return self._compiled.get("sample", make)(*inputs_and_noise)

    def surprise(self, inputs: list[np.ndarray], samples: list[np.ndarray]) -> np.ndarray:
        def make() -> backend.HostFunction:
            flat = FlatPolicy(self._policy)
            return backend.compiled(flat.surprise, flat.variables, jit=False)

        return self._compiled.get("surprise", make)(inputs, samples)[0]

    def states(self, observations: list[np.ndarray], ends: np.ndarray, first: np.ndarray | None) -> tuple[Any, Any]:
        return replay(self._actor, observations, ends, first)[1:] if self._actor.state_size else ([], [])
