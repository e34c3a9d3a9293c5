"""The models of a state's value and of an action's value."""

import keras
import numpy as np
from keras import ops

from tfrl.backend import Tensor, modes
from tfrl.backend.variables import Untracked
from tfrl.core import Nest, Spaces
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.candidates import pooled
from tfrl.networks.layers import dense
from tfrl.networks.memory import Memory, State
from tfrl.networks.torsos import Functional, build_action_torso, build_torso
from tfrl.ops import chosen
from tfrl.policies.action_head import Proposal
from tfrl.policies.policy import Policy
from tfrl.runtime.actor import check_no_state

_JOINING_WIDTH = 64


class Critic(keras.Model):
    """Maps a batch of observations to one value each, in the units of the rewards that it learns from.

    Args:
        spaces: The policy's own, or those with privileged entries, which only a torso of its own can read.
        shared: Makes it only a head on the policy's features, with no torso of its own.
        memory: A cell for a memory of its own, which starts each burn-in from zeros. Without one, it reads any memory
            of the policy's but does not train it, so the policy's state is all the state that there is.
        initializer: Makes the weights of the last layer.
    """

    def __init__(
        self,
        policy: Policy,
        spaces: Spaces,
        network: Blueprint | None,
        *,
        shared: bool = False,
        memory: Blueprint | None = None,
        initializer: str = "orthogonal",
        name: str = "critic",
    ) -> None:
        super().__init__(name=name, autocast=False)
        self.encoder, self._policy = policy.encoder_for(spaces), Untracked(policy)
        self.torso = None if shared else build_torso(self.encoder, network, policy.style.value)
        width = policy.width if self.torso is None else self.torso.output_shape[-1]
        width *= 1 if spaces.candidates is None else 2
        self.memory = self.joiner = None
        if memory is not None:
            self.memory = Memory(memory, (None, width), uses_stored_states=False)
            width += self.memory.width
        elif policy.state_size and not shared:
            self.joiner = dense(_JOINING_WIDTH, policy.style.value.activation)
            self.joiner.build((None, width + policy.width))
            width = _JOINING_WIDTH
        self.head = keras.layers.Dense(1, kernel_initializer=initializer, name="head", dtype="float32")
        self.head.build((None, width))
        self.build(self.encoder.space.batch_shapes())

    def compute_output_shape(self, input_shape: Nest) -> tuple[None]:
        return (None,)

    def call(self, observations: Nest, state: State = None) -> Tensor:
        reads_policy = self.torso is None or self.joiner is not None
        policy_features = self._policy.value.features(observations, state) if reads_policy else None
        return self.values(observations, policy_features, state)

    def values(self, observations: Nest, policy_features: Tensor, state: State = None) -> Tensor:
        """Returns what `call` does, for a caller that has the policy's features already."""
        features = policy_features if self.torso is None else self._embed(observations)
        if any(self.encoder.is_listed):
            features = pooled(features, self._policy.value.legal(observations))
        if self.memory is not None:
            features = ops.concatenate([features, self.memory.advance(features, state, self._embed)[0]], -1)
        if self.joiner is not None:
            features = self.joiner(ops.concatenate([features, ops.stop_gradient(policy_features)], -1))
        return ops.squeeze(self.head(features), -1)

    def _embed(self, observations: Nest) -> Tensor:
        assert self.torso is not None
        return modes.run(self, self.torso, self.encoder.encode(observations))


class ActionCritic(keras.Model):
    """Independent critics that map observations, and actions whose bounds are ±1, to (critics, batch) values.

    With memory, the critics share one recurrent state, which is not the policy's. It is made from observations alone,
    and joins each critic beside the action, so trying another action leaves it as it is (Ni et al. 2022).

    Where the action has choices, a critic gives a value for each choice of one branch, and takes the rest of the action
    as its input. It runs once for each branch, so the cost grows with the branches and not with their combinations.
    Each of those runs counts as one more critic in the result.

    Args:
        spaces: The policy's own, or those with privileged entries.
        outputs: Makes the values (critics, batch, outputs), as for quantiles of the return.
    """

    def __init__(
        self,
        policy: Policy,
        spaces: Spaces,
        network: Blueprint | None,
        count: int,
        *,
        memory: Blueprint | None = None,
        outputs: int | None = None,
    ) -> None:
        super().__init__(name="critic", autocast=False)
        self.encoder, self._head, self._output_count = policy.encoder_for(spaces), Untracked(policy.head), outputs
        self.action_space = policy.spaces.action
        counts, style = policy.head.choice_counts, policy.style.value
        self.branches = np.repeat(np.eye(len(counts), dtype="float32"), counts, axis=1)[:, None]
        """A mask of shape (branches, 1, choices) that marks the choices of each branch."""
        width = sum(sum(part.choice_counts) or part.leaf.size for part in policy.head.parts)
        self.memory = None
        if memory is not None:
            self.memory_torso = build_torso(self.encoder, network, style)
            self.memory = Memory(memory, self.memory_torso.output_shape, uses_stored_states=False)
            width += self.memory.width
        self.torsos = self.make_torsos(policy, network, count, width)
        self.heads = [self.make_head(outputs or sum(counts) or 1) for _ in range(count)]
        for torso, head in zip(self.torsos, self.heads, strict=True):
            head.build(torso.output_shape)
        self.build(self.encoder.space.batch_shapes())

    def make_torsos(self, policy: Policy, network: Blueprint | None, count: int, width: int) -> list[Functional]:
        """Returns new models from `torso_inputs`, whose last tensor has this width, to features."""
        return [build_action_torso(self.encoder, network, policy.style.value, width) for _ in range(count)]

    def make_head(self, values: int) -> keras.Layer:
        return keras.layers.Dense(values, dtype="float32")

    def torso_inputs(self, observations: Nest, actions: Nest, state: State) -> list[Tensor]:
        """Returns the encoder's outputs, and then one tensor with the action's Boxes and what the memory holds."""
        parts = zip(self._head.value.parts, self.action_space.flatten(actions), strict=True)
        beside = [sample for part, sample in parts if not part.choice_counts]
        if self.memory is None:
            check_no_state(state)
        else:
            beside.append(self.memory.advance(self._embed(observations), state, self._embed)[0])
        if len(self.branches):
            beside.append(self.picked(actions))
        return [*self.encoder.encode(observations), ops.concatenate(beside, -1)]

    def compute_output_shape(self, input_shape: Nest) -> tuple[int | None, ...]:
        shape = len(self.heads) * max(1, len(self.branches)), None
        return (*shape, self._output_count) if self._output_count else shape

    def call(self, observations: Nest, actions: Nest, state: State = None) -> Tensor:
        if len(self.branches):
            taken = self._choice_values(observations, actions, state) * self.picked(actions)
            return ops.concatenate(ops.unstack(ops.sum(taken, axis=-1)))
        values = self.run_heads(self.torso_inputs(observations, actions, state))
        return ops.stack(values if self._output_count else [each[:, 0] for each in values])

    def lowest_expected(self, observations: Nest, proposal: Proposal, state: State) -> Tensor:
        """Returns each row's value by the lowest critic: at the sampled Boxes, and summed over the choices' odds.

        Each branch's sum, with the other branches as sampled, estimates the whole value. So the value is their mean,
        but each branch's odds get the full gradient of its own sum.
        """
        if proposal.choice_log_probs is None:
            return ops.min(self(observations, proposal.actions, state), axis=0)
        values = ops.min(ops.sum(self._choice_values(observations, proposal.actions, state), axis=1), axis=0)
        odds = ops.exp(proposal.choice_log_probs)
        fixed = ops.stop_gradient(odds)
        return ops.sum(fixed * values / len(self.branches) + (odds - fixed) * ops.stop_gradient(values), axis=-1)

    def _choice_values(self, observations: Nest, actions: Nest, state: State) -> Tensor:
        """Returns (critics, branches, batch, choices), with zeros for the choices of other branches."""
        values, (count, _, choices) = self.run_heads(self.rows(observations, actions, state)), self.branches.shape
        return ops.reshape(ops.stack(values), (len(values), count, -1, choices)) * self.branches

    def rows(self, observations: Nest, actions: Nest, state: State) -> list[Tensor]:
        """Returns `torso_inputs`, with the rows repeated for each branch and that branch's choice hidden in them."""
        *encoded, beside = self.torso_inputs(observations, actions, state)
        count, _, choices = self.branches.shape
        if not count:
            return [*encoded, beside]
        shown = np.pad(1 - self.branches, [(0, 0), (0, 0), (beside.shape[-1] - choices, 0)], constant_values=1)
        tiled = [ops.concatenate([each] * count) for each in encoded]
        return [*tiled, ops.reshape(beside * shown, (-1, beside.shape[-1]))]

    def picked(self, actions: Nest) -> Tensor:
        parts = zip(self._head.value.parts, self.action_space.flatten(actions), strict=True)
        return ops.concatenate([part.picked(sample) for part, sample in parts if part.choice_counts], -1)

    def run_heads(self, inputs: list[Tensor]) -> list[Tensor]:
        return [head(modes.run(self, torso, inputs)) for torso, head in zip(self.torsos, self.heads, strict=True)]

    def _embed(self, observations: Nest) -> Tensor:
        return modes.run(self, self.memory_torso, self.encoder.encode(observations))


class CandidateCritic(ActionCritic):
    """Critics that value a choice by its candidate's features and the rest of the observation."""

    def make_torsos(self, policy: Policy, network: Blueprint | None, count: int, width: int) -> list[Functional]:
        return [build_torso(self.encoder, network, policy.style.value) for _ in range(count)]

    def make_head(self, values: int) -> keras.Layer:
        return super().make_head(1)

    def call(self, observations: Nest, actions: Nest, state: State = None) -> Tensor:
        check_no_state(state)
        return ops.stack([chosen(each[..., 0], actions) for each in self.run_heads(self.encoder.encode(observations))])
