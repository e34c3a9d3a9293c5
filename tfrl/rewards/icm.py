"""Curiosity: a reward for outcomes that the agent cannot predict yet."""

from typing import Any, Self

import keras
from keras import ops

from tfrl.backend import Logs, Tensor
from tfrl.batch import Batch
from tfrl.distributions import ActionHead, Gaussian
from tfrl.errors import real_number, whole_number
from tfrl.networks import modes
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.layers import dense
from tfrl.rewards.model import RewardModel


@keras.saving.register_keras_serializable("tfrl")
class ICM(RewardModel):
    """The intrinsic curiosity module (Pathak et al. 2017, arXiv:1705.05363), for an agent's `curiosity`.

    An inverse model tells the action from the features of the observations before and after it, so the features hold
    what the agent can affect. A forward model predicts the features after it, and its error is added to the reward.

    Args:
        scale: The intrinsic reward is `scale` / 2 × the forward model's squared error.
        beta: The module's loss is (1 − `beta`) × the inverse model's + `beta` × the forward model's.
        network: The encoder, as an agent's `network`. The default follows the observation space.
        width: Of the hidden layer in each of the two models.
        **kwargs: `learning_rate` and `passes`, as for any `tfrl.RewardModel`.
    """

    def __init__(
        self, *, scale: float = 0.01, beta: float = 0.2, network: Any = None, width: int = 256, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.scale = real_number("scale", scale)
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

    def compute_rewards(self, batch: Batch) -> tuple[Tensor, Logs]:
        intrinsic = self.scale * self._forward_errors(batch, *self._features(batch))
        return batch.rewards + intrinsic, {"intrinsic_reward": intrinsic}

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        before, after = self._features(batch)
        head, space = self.inverse_head, self.spaces.action
        guess = head.distribution(self.inverse_hidden(ops.concatenate([before, after], -1)), None)
        inverse_loss = -ops.mean(guess.log_prob(space.unflatten(head.to_samples(space.flatten(batch.actions)))))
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
