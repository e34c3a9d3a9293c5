"""Generative adversarial imitation learning."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl.agents.discriminator import Discriminator
from tfrl.agents.ppo import PPO
from tfrl.core import InputError, Nest, internal
from tfrl.envs.factory import EnvSource
from tfrl.episodes.episodes import EpisodeSource
from tfrl.learners.demonstrations import Demonstrations
from tfrl.networks.blueprint import Blueprint
from tfrl.settings import Setting


@keras.saving.register_keras_serializable("tfrl")
class GAIL(PPO):
    """PPO on the reward of a discriminator (Ho and Ermon 2016, arXiv:1606.03476), with absorbing states.

    ```python
    agent = tfrl.GAIL("Pendulum-v1", seed=0)
    agent.fit("Pendulum-v1", steps=300_000, demonstrations="expert.npz")
    ```
    """

    learning_rate = PPO.learning_rate.with_default(3e-4)
    gae_lambda = PPO.gae_lambda.with_default(0.95, atari=0.9)
    end_on_life_loss = PPO.end_on_life_loss.with_default(False)  # Demonstrations do not mark lost lives.
    discriminator_network = Setting(
        None, "Widths or a Keras layer, on the observation and action side by side.", kind=Blueprint.of, fixed=True
    )
    discriminator_learning_rate = Setting(1e-3, "The rate of the discriminator's Adam optimizer.", minimum=0)
    discriminator_passes = Setting(1, "How many times the discriminator learns from each step.", minimum=1)
    gradient_penalty = Setting(0.1, "The weight of the discriminator's squared input gradient.", minimum=0)
    env_reward_weight = Setting(0.0, "How much of the env's reward is added to the discriminator's.")
    expert_never_terminates = Setting(False, "Confirms that demonstrations without a termination really have none.")

    _demonstrations: Demonstrations | None = None

    def build_networks(self) -> None:
        if self.discriminator_network and self.discriminator_network.parts is not None:
            raise InputError("discriminator_network is a dict, but its input is one vector. Give widths or a layer.")
        super().build_networks()
        discriminator = Discriminator(self.setting_values)
        discriminator.attach(self.policy)
        self.reward_models.insert(0, discriminator)

    def fit(
        self, env: EnvSource, steps: int | None = None, *, demonstrations: EpisodeSource | None = None, **options: Any
    ) -> keras.callbacks.History:
        """`Agent.fit`, with the `tfrl.Episodes` to imitate, or their path. A later call may leave them out."""
        self._take(demonstrations)
        return super().fit(env, steps, **options)

    def update(self, episodes: EpisodeSource, *, demonstrations: EpisodeSource | None = None) -> dict[str, float]:
        """One round of both networks, on the agent's own steps. They need rewards only for `env_reward_weight`."""
        self._take(demonstrations)
        return super().update(episodes)

    def discriminate(self, observations: Nest, actions: Nest) -> np.ndarray:
        """Returns the probability of "expert" for each row of observations and actions, in the env's units."""
        seen, taken = self.spaces.observation.to_tensors(observations), self.spaces.action.to_tensors(actions)
        if len(seen[0]) != len(taken[0]):
            raise InputError(
                f"There are {len(seen[0])} observations and {len(taken[0])} actions. Give as many of each."
            )
        logits = self.reward_models[0].logits(
            self.spaces.observation.unflatten(seen), self.spaces.action.unflatten(taken)
        )
        return ops.convert_to_numpy(ops.sigmoid(logits))

    @internal
    def needs_rewards(self) -> bool:
        return self.env_reward_weight != 0

    @internal
    def extra_rollout_fields(self, terminations: np.ndarray, rows: int, random: np.random.Generator) -> dict[str, Any]:
        """Puts a random step of the expert's beside each of the agent's."""
        expert: Any = self._demonstrations
        if terminations.any() and expert.may_lack_terminations and not self.expert_never_terminates:
            raise InputError(
                "The agent's episodes terminate, but no demonstration is marked as terminated, so GAIL would learn to "
                "avoid every ending. If they end at a goal or a failure, mark that (for a table, with "
                "termination_column). If all were merely cut off, set expert_never_terminates=True."
            )
        shape = terminations.shape
        drawn = random.integers(len(expert), size=shape)
        return super().extra_rollout_fields(terminations, rows, random) | {
            "expert_observations": self.spaces.observation.unflatten(leaf[drawn] for leaf in expert.observations),
            "expert_actions": self.spaces.action.unflatten(leaf[drawn] for leaf in expert.actions),
            "expert_ending_rate": np.full(shape, expert.terminations.mean(), "float32"),
            "agent_ending_rate": np.full(shape, terminations.ravel()[:rows].mean(), "float32"),
            "expert_share": random.random(shape, "float32"),
        }

    def _take(self, source: EpisodeSource | None) -> None:
        if source is not None:
            self._demonstrations = Demonstrations(source, self.spaces)
        elif self._demonstrations is None:
            raise InputError(
                "GAIL needs demonstrations=, a tfrl.Episodes or the path of one. They are not saved with the agent."
            )

    @internal
    def change_settings(self, settings: Mapping[str, Any]) -> None:
        super().change_settings(settings)
        self.reward_models[0].follow_settings()
