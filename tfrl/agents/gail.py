"""Generative adversarial imitation learning."""

from collections.abc import Mapping
from typing import Any, cast

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.agents.ppo import PPO
from tfrl.agents.reward_model import RewardModel
from tfrl.backend import Logs, Tensor, modes
from tfrl.backend.batch import Batch
from tfrl.core import InputError, Nest, internal
from tfrl.envs.factory import EnvSource
from tfrl.episodes.episodes import EpisodeSource
from tfrl.learners.dataset import Demonstrations
from tfrl.learners.rollouts import RolloutLearner
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.layers import dense
from tfrl.networks.torsos import DEFAULT_WIDTHS, functional_model
from tfrl.policies import Policy
from tfrl.settings import Setting, Settings

LONGEST_HORIZON = 1000
_SMOOTHING = 1e-3
"""Added to the shares of time in the absorbing state, so that their ratio is finite."""


@keras.saving.register_keras_serializable("tfrl")
class GAIL(PPO):
    """PPO on the reward of a discriminator (Ho and Ermon 2016, arXiv:1606.03476), with absorbing states.

    ```python
    agent = tfrl.GAIL("Pendulum-v1", seed=0)
    agent.fit("Pendulum-v1", steps=300_000, demonstrations="expert.npz")
    ```
    """

    learning_rate = PPO.learning_rate.with_default(3e-4)
    batch_size = PPO.batch_size.with_default(64, atari=256)
    entropy_weight = PPO.entropy_weight.with_default(0.0, atari=0.01)
    end_on_life_loss = PPO.end_on_life_loss.with_default(False)  # Demonstrations do not mark lost lives.
    discriminator_network = Setting(
        None, "Widths or a Keras layer, on the observation and action side by side.", kind=Blueprint.of, fixed=True
    )
    discriminator_learning_rate = Setting(1e-3, "The rate of the discriminator's Adam optimizer.", minimum=0)
    discriminator_passes = Setting(1, "How many times the discriminator learns from each step.", minimum=1)
    gradient_penalty = Setting(0.1, "The weight of the discriminator's squared input gradient.", minimum=0)
    env_reward_weight = Setting(0.0, "How much of the env's reward is added to the discriminator's.")
    expert_never_terminates = Setting(False, "Confirms that demonstrations without a termination really have none.")

    _expert: Demonstrations | None = None

    def build_networks(self) -> None:
        if self.discriminator_network and self.discriminator_network.parts is not None:
            raise InputError("discriminator_network is a dict, but its input is one vector. Give widths or a layer.")
        super().build_networks()
        discriminator = Discriminator(self.setting_values)
        discriminator.attach(self.policy)
        self.reward_models.insert(0, discriminator)

    def train_step(self, batch: Batch) -> Logs:
        """Takes PPO's step, which is the second half of the paper's algorithm 1.

        The first half comes once for each rollout: `Discriminator` below rewards it, and then learns from it.
        """
        return self.minimize(lambda: self.smoothed(self.compute_loss(batch), batch))

    def fit(
        self, env: EnvSource, steps: int | None = None, *, demonstrations: EpisodeSource | None = None, **options: Any
    ) -> keras.callbacks.History:
        """`Agent.fit`, with the `tfrl.Episodes` to imitate, or their path. A later call may leave them out."""
        self.check_can_learn(options.get("callbacks"))  # This comes first, since it may build the agent anew.
        self._take_expert(demonstrations)
        return super().fit(env, steps, **options)

    def update(self, episodes: EpisodeSource, *, demonstrations: EpisodeSource | None = None) -> dict[str, float]:
        """One round of both networks, on the agent's own steps. They need rewards only for `env_reward_weight`."""
        self._take_expert(demonstrations)
        return super().update(episodes)

    def discriminate(self, observations: Nest, actions: Nest) -> np.ndarray:
        """Returns the probability of "expert" for each row of observations and actions, in the env's units."""
        seen, taken = self.spaces.observation.to_tensors(observations), self.spaces.action.to_tensors(actions)
        if len(seen[0]) != len(taken[0]):
            raise InputError(
                f"There are {len(seen[0])} observations and {len(taken[0])} actions. Give as many of each."
            )
        logits = cast(Discriminator, self.reward_models[0]).logits(
            self.spaces.observation.unflatten(seen), self.spaces.action.unflatten(taken)
        )
        return ops.convert_to_numpy(ops.sigmoid(logits))

    @classmethod
    @internal
    def settings_from(cls, policy: Policy) -> dict[str, Any]:
        """A clone's statistics know only the expert's steps, and the discriminator must tell the others apart too."""
        return super().settings_from(policy) | {"fine_tuning": False}

    @internal
    def needs_rewards(self) -> bool:
        return self.env_reward_weight != 0

    @internal
    def make_learner(self) -> RolloutLearner:
        return RolloutLearner(super().make_learner().model, self._draw_expert)

    @internal
    def change_settings(self, settings: Mapping[str, Any]) -> None:
        super().change_settings(settings)
        self.reward_models[0].passes = self.discriminator_passes
        self.reward_models[0].optimizer.learning_rate = self.discriminator_learning_rate

    def _take_expert(self, source: EpisodeSource | None) -> None:
        if source is not None:
            self._expert = Demonstrations(source, self.spaces)
        elif self._expert is None:
            raise InputError(
                "GAIL needs demonstrations=, a tfrl.Episodes or the path of one. They are not saved with the agent."
            )

    def _draw_expert(self, terminations: np.ndarray, rows: int, random: np.random.Generator) -> dict[str, Any]:
        """Puts a random step of the expert's beside each of the agent's, of which the first `rows` count."""
        expert = self._expert
        assert expert is not None
        if terminations.any() and expert.may_lack_terminations and not self.expert_never_terminates:
            raise InputError(
                "The agent's episodes terminate, but no demonstration is marked as terminated, so GAIL would learn to "
                "avoid every ending. If they end at a goal or a failure, mark that (for a table, with "
                "termination_column). If all were merely cut off, set expert_never_terminates=True."
            )
        shape = terminations.shape
        drawn = random.integers(len(expert), size=shape)
        return {
            "expert_observations": self.spaces.observation.unflatten(leaf[drawn] for leaf in expert.observations),
            "expert_actions": self.spaces.action.unflatten(leaf[drawn] for leaf in expert.actions),
            "expert_ending_rate": np.full(shape, expert.terminations.mean(), "float32"),
            "agent_ending_rate": np.full(shape, terminations.ravel()[:rows].mean(), "float32"),
            "expert_share": random.random(shape, "float32"),
        }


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
        rate, passes = settings.value("discriminator_learning_rate"), settings.value("discriminator_passes")
        super().__init__(name="discriminator", learning_rate=rate, passes=passes)
        self._settings = settings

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
        own = self._settings.value("env_reward_weight") * batch.rewards
        return rewards + ending + own, {"imitation_reward": rewards}

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """Binary cross-entropy, and a penalty on the logit's gradient between the two sides' steps."""
        expert = self._inputs(batch.expert_observations, batch.expert_actions)
        agent = self._inputs(batch.observations, batch.actions)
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
