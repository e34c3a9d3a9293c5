"""A penalty on jerky continuous actions: CAPS (Mysore et al. 2021, arXiv:2012.06644)."""

from typing import Any

from keras import ops

from tfrl.backend import Tensor, modes
from tfrl.backend.batch import Batch
from tfrl.backend.engine import Engine
from tfrl.core import InputError, Nest, internal
from tfrl.core.noise import NoiseField
from tfrl.networks.memory import State
from tfrl.policies import Policy
from tfrl.settings import Setting

_TINY = 1e-8
"""Added under the root, whose slope at 0 is infinite."""


class Smoothing:
    """The settings of the penalty, and what a family of algorithms calls to apply it."""

    smoothness = Setting(0.0, "The weight of a penalty on how far continuous actions move in a step.", minimum=0)
    sensor_noise = Setting(
        0.0, "`smoothness` also penalises the effect of this much noise on the standardised observation.", minimum=0
    )

    policy: Policy
    engine: Engine

    @internal
    def check_smoothing(self) -> None:
        space, has_batch_norm = self.policy.spaces.action, self.policy.constructor_options()["batch_norm"]
        if self.smoothness and all(leaf.kind != "Box" for leaf in space.leaves):
            raise InputError(f"smoothness is for Box actions, but action_space is {space}. Leave it out.")
        if self.smoothness and has_batch_norm and self.policy not in self.engine.in_inference:
            raise InputError(
                "smoothness would flatten a policy with batch_norm=True, whose loss does not see what its penalty "
                "sees. Make a new agent with smoothness, and without batch_norm or a policy that has it."
            )
        if self.sensor_noise and not self.smoothness:
            raise InputError(
                f"sensor_noise is {self.sensor_noise}, but only the penalty reads it. Give smoothness too."
            )

    @internal
    def sensor_noise_fields(self) -> dict[str, Any]:
        """Returns what to add to each step: noise for each leaf of `encoder.encode`, which is zero on choices."""
        if not self.sensor_noise:
            return {}
        encoder = self.policy.encoder
        shapes: list[Any] = encoder.compute_output_shape()
        return {
            "sensor_shifts": [
                NoiseField(own[1:], self.sensor_noise * (leaf.kind == "Box"))
                for leaf, own in zip(encoder.seen.leaves, shapes, strict=True)
            ]
        }

    @internal
    def one_step_on(self, batch: Batch) -> tuple[Nest, State]:
        """Returns the observations that directly follow the batch's, and their recurrent state."""
        return batch.next_observations, batch.next_state

    @internal
    def smoothed(self, result: Any, batch: Batch, unit: Tensor = 1.0) -> Any:
        """Adds any penalty to a policy's loss, or to a loss and its logs. The loss counts in this unit."""
        if not self.smoothness:
            return result
        successors, successor_state = self.one_step_on(batch)
        loss, logs = result if isinstance(result, tuple) else (result, {})
        policy, encoded = self.policy, self.policy.encoder.encode(batch.observations)
        with modes.inference():  # Dropout would look like jerks.
            actions = policy.greedy_box_samples(encoded, batch.state)
            others = [policy.greedy_box_samples(policy.encoder.encode(successors), successor_state)]
            if self.sensor_noise:
                others.append(policy.greedy_box_samples(list(map(ops.add, encoded, batch.sensor_shifts)), batch.state))
        moves = [ops.mean(ops.sqrt(ops.sum(ops.square(actions - each), axis=-1) + _TINY)) for each in others]
        return loss + self.smoothness * sum(moves) / unit, {**logs, "smoothness_loss": sum(moves)}
