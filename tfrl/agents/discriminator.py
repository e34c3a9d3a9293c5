"""GAIL's reward: how much a step looks like the expert's."""

import keras
from keras import ops

from tfrl import backend
from tfrl.agents.reward_model import RewardModel
from tfrl.backend import Logs, Tensor, modes
from tfrl.backend.batch import Batch
from tfrl.core import Nest
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.layers import dense
from tfrl.networks.torsos import DEFAULT_WIDTHS, functional_model
from tfrl.settings import Settings

LONGEST_HORIZON = 1000
_SMOOTHING = 1e-3
"""Added to the shares of time in the absorbing state, so that their ratio is finite."""


class Discriminator(RewardModel):
    """Tells the expert's steps from the agent's. Batches also have the fields that GAIL adds.

    The reward is the log of how much more time the expert spends on a step than the agent does. A termination leads
    to an absorbing state (Kostrikov et al. 2019) that lasts for the horizon, 1 / (1 − γ) steps, and is rewarded by the
    same rule: so neither living nor dying pays as such. That state is one point, and its shares of the time follow
    from how often episodes terminate, so the network only has to tell the other steps apart.

    Args:
        settings: GAIL's, which may change as it is loaded.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(name="discriminator", learning_rate=settings.value("discriminator_learning_rate"))
        self._settings = settings
        self.follow_settings()

    def follow_settings(self) -> None:
        self.passes = self._settings.value("discriminator_passes")
        if self.built:
            self.optimizer.learning_rate = self._settings.value("discriminator_learning_rate")

    def build_networks(self) -> None:
        self.torso = self.make_torso(())
        network = self._settings.value("discriminator_network") or Blueprint(DEFAULT_WIDTHS)
        features = inputs = keras.Input((self.torso.output_shape[-1] + self.action_width,))
        if network.widths is None:
            features = keras.layers.Flatten()(network.apply_layer(inputs))
        for width in network.widths or ():
            features = dense(width, "tanh")(features)
        logits = keras.layers.Dense(1, kernel_initializer="zeros", dtype="float32")(features)
        self.judge = functional_model(inputs, logits)

    def logits(self, observations: Nest, actions: Nest) -> Tensor:
        """Returns the log-odds of "expert"."""
        return self.judge(self._inputs(observations, actions))[:, 0]

    def compute_rewards(self, batch: Batch) -> tuple[Tensor, Logs]:
        gamma = self._settings.value("gamma")
        horizon = 1 / max(1 - gamma, 1 / LONGEST_HORIZON)
        # For each step that they live, each side spends this long in the absorbing state.
        expert, agent = horizon * batch.expert_ending_rate, horizon * batch.agent_ending_rate
        alive = ops.log((1 + agent) / (1 + expert))
        absorbed = ops.log((expert / (1 + expert) + _SMOOTHING) / (agent / (1 + agent) + _SMOOTHING))
        rewards = self.logits(batch.observations, batch.actions) + alive
        ending = ops.where(batch.terminations, gamma * horizon * absorbed, 0.0)
        return rewards + ending + self._settings.value("env_reward_weight") * batch.rewards, {
            "imitation_reward": rewards
        }

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """Binary cross-entropy, and a penalty on the logit's gradient between the two sides' steps."""
        expert, agent = (
            self._inputs(batch.expert_observations, batch.expert_actions),
            self._inputs(batch.observations, batch.actions),
        )
        expert_logits, agent_logits = ops.split(modes.run(self, self.judge, ops.concatenate([expert, agent])), 2)
        loss = (ops.mean(ops.softplus(-expert_logits)) + ops.mean(ops.softplus(agent_logits))) / 2
        logs = {"discriminator_loss": loss, "expert_accuracy": expert_logits > 0, "agent_accuracy": agent_logits < 0}
        if weight := self._settings.value("gradient_penalty"):
            between = agent + batch.expert_share[:, None] * (expert - agent)
            slopes = backend.input_gradient(lambda inputs: ops.sum(self.judge(inputs)), between)
            loss = loss + weight * ops.mean(ops.sum(ops.square(slopes), axis=-1))
        return loss, logs

    def _inputs(self, observations: Nest, actions: Nest) -> Tensor:
        return ops.concatenate([self.torso(self.encode_observations(observations)), self.encode_actions(actions)], -1)
