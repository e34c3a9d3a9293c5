"""The model of a continuous action's value."""

import keras
from keras import ops

from tfrl.backend import Tensor
from tfrl.networks import modes
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.memory import Memory, State
from tfrl.networks.torsos import build_action_torso, build_torso
from tfrl.policies.policy import Policy
from tfrl.runtime.actor import check_no_state
from tfrl.spaces import Nest


class ActionCritic(keras.Model):
    """Independent critics. From observations, and actions where the bounds are ±1, to (critics, batch) values.

    With memory, the critics share one recurrent state, which is not the policy's. It is made from observations alone,
    and joins each critic beside the action, so trying another action leaves it as it is (Ni et al. 2022).

    Args:
        outputs: Makes the values (critics, batch, outputs), as for quantiles of the return.
    """

    def __init__(
        self,
        policy: Policy,
        network: Blueprint | None,
        count: int,
        *,
        memory: Blueprint | None = None,
        outputs: int | None = None,
    ) -> None:
        super().__init__(name="critic", autocast=False)
        self.encoder, self._action_space, self._output_count = policy.encoder, policy.spaces.action, outputs
        width = sum(leaf.size for leaf in self._action_space.leaves)
        self.memory = None
        if memory is not None:
            self.memory_torso = build_torso(self.encoder, network, policy.style.value)
            self.memory = Memory(memory, self.memory_torso.output_shape, uses_stored_states=False)
            width += self.memory.width
        self.torsos = [build_action_torso(self.encoder, network, policy.style.value, width) for _ in range(count)]
        self.heads = [keras.layers.Dense(outputs or 1, dtype="float32") for _ in range(count)]
        for torso, head in zip(self.torsos, self.heads, strict=True):
            head.build(torso.output_shape)
        self.build(self.encoder.space.batch_shapes())

    def build(self, input_shape: Nest) -> None:
        """The layers are built already. Keras notes the shape, for `summary`."""

    def compute_output_shape(self, input_shape: Nest) -> tuple[int | None, ...]:
        return (len(self.heads), None, self._output_count) if self._output_count else (len(self.heads), None)

    def call(self, observations: Nest, actions: Nest, state: State = None) -> Tensor:
        beside = self._action_space.flatten(actions)
        if self.memory is None:
            check_no_state(state)
        else:
            beside.append(self.memory.advance(self._embed(observations), state, self._embed)[0])
        inputs = [*self.encoder.encode(observations), ops.concatenate(beside, -1)]
        values = [head(modes.run(self, torso, inputs)) for torso, head in zip(self.torsos, self.heads, strict=True)]
        return ops.stack(values if self._output_count else [each[:, 0] for each in values])

    def _embed(self, observations: Nest) -> Tensor:
        return modes.run(self, self.memory_torso, self.encoder.encode(observations))
