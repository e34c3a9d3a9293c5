"""Curiosity: a reward for outcomes that the agent cannot predict yet."""

from typing import Any, Self

import keras
from keras import ops

from tfrl.agents.reward_model import RewardModel
from tfrl.backend import Logs, Tensor, modes
from tfrl.backend.batch import Batch
from tfrl.core import migrations, real_number, whole_number
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.layers import dense
from tfrl.networks.normalizers import typical_size
from tfrl.policies.action_head import ActionHead
from tfrl.policies.gaussian import Gaussian

_SHARE = 0.01
"""The mean bonus, as a share of the size of the env's rewards."""


class _BonusScale(keras.layers.Layer):
    """Makes the mean bonus a small share of the rewards. It shrinks as the errors fall below their lifetime mean."""

    def __init__(self) -> None:
        super().__init__(name="bonus_scale", dtype="float32")
        self.count, self.mean_error, self.reward_size = (
            self.add_weight(shape=(), initializer=start, trainable=False) for start in ("zeros", "zeros", "ones")
        )
        self.built = True

    def updated(self, errors: Tensor, rewards: Tensor) -> Tensor:
        is_fixed, error, size = self.count.value == migrations.UNUSED, ops.mean(errors), typical_size(ops.abs(rewards))
        self.count.assign_add(ops.where(is_fixed, 0.0, 1.0))
        self.mean_error.assign_add((error - self.mean_error) / ops.abs(self.count.value))
        self.reward_size.assign(ops.where(size > 0, size, self.reward_size.value))
        scale = ops.divide_no_nan(_SHARE * self.reward_size, ops.maximum(error, self.mean_error.value))
        return ops.where(is_fixed, migrations.ICM_SCALE, scale)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(migrations.bonus_scale(store))


@keras.saving.register_keras_serializable("tfrl")
class ICM(RewardModel):
    """The intrinsic curiosity module (Pathak et al. 2017, arXiv:1705.05363), for an agent's `curiosity`.

    An inverse model tells the action from the features of the observations before and after it, so the features hold
    what the agent can affect. A forward model predicts the features after it, and its error is added to the reward.

    Args:
        scale: The intrinsic reward is `scale` / 2 × the forward model's squared error. None keeps its mean within a
            hundredth of the size of the env's rewards.
        beta: The module's loss is (1 − `beta`) × the inverse model's + `beta` × the forward model's.
        network: The encoder, as an agent's `network`. The default follows the observation space.
        width: Of the hidden layer in each of the two models.
        **kwargs: `learning_rate` and `passes`, as for any `tfrl.RewardModel`.
    """

    def __init__(
        self, *, scale: float | None = None, beta: float = 0.2, network: Any = None, width: int = 256, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.scale = None if scale is None else real_number("scale", scale)
        self.beta = real_number("beta", beta, maximum=1)
        self.network = None if network is None else Blueprint.of(network, "network")
        self.width = whole_number("width", width)

    def build_networks(self) -> None:
        self.torso = self.make_torso(self.network)
        features, action = self.torso.output_shape[-1], self.spaces.action
        has_box = any(leaf.kind == "Box" for leaf in action.leaves)
        self.inverse_hidden = dense(self.width, "relu")
        self.inverse_hidden.build((None, 2 * features))
        # With a fixed deviation, a Box's negative log-likelihood is half its squared error.
        self.inverse_head = ActionHead.of(action, Gaussian(covariance="fixed") if has_box else None)
        self.inverse_head.build((None, self.width))
        self.forward_model = keras.Sequential(
            [keras.layers.Dense(self.width, "relu"), keras.layers.Dense(features, dtype="float32")]
        )
        self.forward_model.build((None, features + self.action_width))
        self.bonus_scale = _BonusScale() if self.scale is None else None

    def compute_rewards(self, batch: Batch) -> tuple[Tensor, Logs]:
        errors = self._forward_errors(batch, *self._features(batch))
        intrinsic = errors * (
            self.scale if self.bonus_scale is None else self.bonus_scale.updated(errors, batch.rewards)
        )
        return batch.rewards + intrinsic, {"intrinsic_reward": intrinsic}

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        before, after = self._features(batch)
        guess = self.inverse_head.distribution(self.inverse_hidden(ops.concatenate([before, after], -1)), None)
        inverse_loss = -ops.mean(guess.log_prob(self.inverse_head.samples_of(batch.actions)))
        # The forward model must not make its own task easier by flattening the features.
        forward_loss = ops.mean(self._forward_errors(batch, ops.stop_gradient(before), ops.stop_gradient(after)))
        loss = (1 - self.beta) * inverse_loss + self.beta * forward_loss
        return loss, {"inverse_loss": inverse_loss, "forward_loss": forward_loss}

    def _features(self, batch: Batch) -> tuple[Tensor, Tensor]:
        before, after = (self.encode_observations(each) for each in (batch.observations, batch.next_observations))
        return modes.run(self, self.torso, before), modes.run(self, self.torso, after)

    def _forward_errors(self, batch: Batch, before: Tensor, after: Tensor) -> Tensor:
        predicted = self.forward_model(ops.concatenate([before, self.encode_actions(batch.actions)], -1))
        return ops.sum(ops.square(predicted - after), axis=-1) / 2

    def get_config(self) -> dict[str, Any]:
        network = keras.saving.serialize_keras_object(self.network)
        return {**super().get_config(), "scale": self.scale, "beta": self.beta, "network": network, "width": self.width}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config))
